import asyncio
import select
import socket
import threading

import psutil
import pytest

from crawl_pipeline.archive.reader import Place
from crawl_pipeline.crawl.render import browsers, tab
from crawl_pipeline.demo.answers import hang, in_turn, page, redirect, reply, robots
from crawl_pipeline.errors import Interrupted
from tests.trial import wait_until

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("chromium")]

HOME = "http://app.test/"


def shell(script):
    return reply(f'<!doctype html><title>App</title><body><div id="app"></div><script>{script}</script></body>')


def writes(text):
    return f"app.innerHTML = `<article><p>{text}</p></article>`;"


def script(source):
    return reply(source, Content_Type="text/javascript")


def text_of(wave, url=HOME):
    return wave.table("pages").filter(url=url)["text"].item()


def record(wave, row, kind):
    place = wave.files.keys[row[f"{kind}_filename"]], row[f"{kind}_offset"], row[f"{kind}_length"]
    with wave.files.archive.read(Place(*place)).open() as found:
        return found.rec_headers, found.raw_stream.read()


@pytest.fixture
def render(study):
    def make(seeds=(HOME,), browser=None, **settings):
        return study(seeds, **{"render": "auto", "extract": True, "browser": {"count": 1} | (browser or {})} | settings)

    return make


@pytest.fixture
def launched(monkeypatch):
    """Every browser that is started."""
    all_of_them, start = [], browsers.RunningBrowser.__init__
    monkeypatch.setattr(
        browsers.RunningBrowser, "__init__", lambda self, *a: all_of_them.append(self) or start(self, *a)
    )
    return all_of_them


def test_a_shell_is_rendered_under_the_same_rules_and_archived(web, render):
    app = """fetch("/private/x"); fetch("http://optout.test/"); fetch("/form", {method: "POST"});
        fetch("/old.json").then(r => r.json()).then(d => app.innerHTML = `<p>${d.text}</p><a href="/second">2</a>`)"""
    routes = {
        "/robots.txt": robots("User-agent: *\nDisallow: /private/\n"),
        "/": reply('<div id="app"></div><a href="/plain"></a><script src="/app.js"></script>'),
        "/app.js": script(app),
        "/old.json": redirect("/data.json"),
        "/data.json": reply('{"text": "written by a script"}', Content_Type="application/json"),
        "/second": reply('<div id="app"></div><script src="/app.js"></script>'),
        "/plain": page("an ordinary page, which needs no browser"),
    }
    web.site("app.test", routes)
    web.site("optout.test", {"*": page("no")})
    trial = render(mode="site", browser={"screenshot": True}, politeness={"opt_out": "opt-out.txt"})
    (trial.folder / "opt-out.txt").write_text("optout.test")
    wave = trial.crawl()

    assert "written by a script" in text_of(wave) and wave.reasons() == {"ok": 3}
    assert {f"{HOME}plain", f"{HOME}second"} <= set(wave.table("links").filter(source=HOME)["target"])
    paths = web.paths("app.test")
    assert paths.count("/") == paths.count("/app.js") == 1 and not {"/private/x", "/form"} & set(paths)
    assert "optout.test" not in web.lookups and wave.table("index").height == len(web.hits)
    home = wave.row(HOME)
    assert home["render_reason"] and not home["render_error"] and not wave.row(f"{HOME}plain")["render_reason"]
    response_id = wave.table("index").filter(url=HOME)["warc_record_id"].item()
    (dom_headers, dom), (shot_headers, shot) = record(wave, home, "dom"), record(wave, home, "screenshot")
    assert dom_headers["WARC-Refers-To"] == shot_headers["WARC-Concurrent-To"] == response_id
    assert b"<p>written by a script</p>" in dom and shot.startswith(b"\x89PNG") and wave.problems() == []
    assert wave.manifest.environment["browser"] in wave.read("methods.md").decode()


def test_nothing_gets_round_the_door(web, render):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        direct, stun = f"127.0.0.1:{tcp.getsockname()[1]}", f"127.0.0.1:{udp.getsockname()[1]}"
        tries = [
            f'new WebSocket("ws://{direct}/")',
            f'new Worker(URL.createObjectURL(new Blob([`new WebSocket("ws://{direct}/")`])))',
            f'new SharedWorker(URL.createObjectURL(new Blob([`new WebSocket("ws://{direct}/")`])))',
            'new SharedWorker(URL.createObjectURL(new Blob([`fetch("${origin}/private/shared")`])))',
            f'new WebTransport("https://{stun}/")',
            'navigator.serviceWorker.register("/sw.js")',
            f'navigator.sendBeacon("http://{direct}/")',
            f'window.open("http://{direct}/")',
            'const frame = document.body.appendChild(document.createElement("iframe"));'
            "const c = new frame.contentWindow.RTCPeerConnection"
            f'({{iceServers: [{{urls: "stun:{stun}"}}]}}); c.createDataChannel("x"); c.setLocalDescription()',
            'Object.assign(document.createElement("a"), {href: "/private/file", download: "x"}).click()',
        ]
        hints = f'<link rel=preconnect href="http://{direct}"><link rel=prefetch href="/private/next">'
        hints += '<script type=speculationrules>{"prefetch": [{"urls": ["/private/guess"]}]}</script>'
        source = "".join(f"try {{ {line} }} catch (e) {{}}\n" for line in tries)
        body = f'{hints}<body><div id="app"></div><script>{source}{writes("tried everything")}</script>'
        web.site("app.test", {"/robots.txt": robots("User-agent: *\nDisallow: /private/\n"), "/": reply(body)})
        wave = render([f"https{HOME[4:]}"], render="always").crawl()

        assert "tried everything" in wave.table("pages")["text"].item() and web.paths("app.test") == ["/"]
        blocked = dict(wave.table("requests").select("url", "blocked_by").rows())
        assert [blocked[f"https://app.test/private/{name}"] for name in ("shared", "next")] == ["robots"] * 2
        assert select.select([tcp, udp], [], [], 0)[0] == []


def test_subresources_skip_the_delay_but_keep_a_cap_and_the_size_limit(web, render):
    at_once = [0, 0]

    async def image(hit):
        at_once[0] += 1
        at_once[1] = max(at_once)
        await asyncio.sleep(0.3)
        at_once[0] -= 1
        return reply(bytes(20_000), Content_Type="image/png")

    web.site("app.test", {"/": reply("".join(f'<img src="http://cdn.test/{n}.png">' for n in range(12)))})
    web.site("cdn.test", {"*": image})
    settings = {"politeness": {"delay": "1s"}, "fetch": {"max_body": "5kB"}}
    wave = render(render="always", browser={"per_host": 3, "max_requests": 9}, **settings).crawl()
    images = wave.table("index").filter(role="subresource")
    assert 1 < at_once[1] <= 3 and images.select("content_size", "content_truncated").rows() == [(5000, "length")] * 9


def test_each_page_has_a_fresh_context_and_browsers_are_replaced(web, render, launched):
    remembers = (
        "const n = (+localStorage.n || 0) + 1 + document.cookie.length; localStorage.n = n; document.cookie = 'a=b';"
    )
    web.site("app.test", {"*": shell(remembers + writes("visit number ${n}"))})
    wave = render([f"{HOME}{n}" for n in range(5)], browser={"pages_each": 2}).crawl()
    assert set(wave.table("pages")["text"]) == {"visit number 1"} and [browser.pages for browser in launched] == [
        2,
        2,
        1,
    ]
    launched.clear()
    render([f"{HOME}{n}" for n in range(2)], browser={"max_memory": "1MB"}).crawl()
    assert [(browser.pages, browser.memory()) for browser in launched] == [(1, 0), (1, 0)]


def test_a_bad_page_costs_only_its_own_rendering(web, render, launched, monkeypatch):
    def crashes(hit):
        for process in launched[-1]._family():
            if "--type=renderer" in " ".join(process.cmdline()):
                process.kill()
        return reply()

    monkeypatch.setattr(tab, "_GRACE_SECONDS", 4)
    routes = {
        "/loop": shell("while (true) {}"),
        "/hang": shell("fetch('/never')"),
        "/crash": shell("fetch('/boom')"),
        "/dialogs": shell(f"alert(1); confirm(2); prompt(3); {writes('fine')}"),
        "/leaves": shell(f"{writes('fine')} location = '/elsewhere'"),
        "/fine": shell(writes("fine")),
    }
    web.site("app.test", routes | {"/never": hang, "/boom": crashes})
    wave = render([f"http://app.test{path}" for path in routes], browser={"timeout": "6s"}).crawl()

    assert wave.reasons() == {"ok": 6} and all(b"<script>" in wave.body(f"http://app.test{path}") for path in routes)
    failed = wave.table("outcomes").drop_nulls("render_error")["url"]
    assert {url.removeprefix(HOME) for url in failed} == {"loop", "hang", "crash"}
    assert [text_of(wave, HOME + path) for path in ("dialogs", "leaves", "fine")] == ["fine"] * 3


def test_a_failed_rendering_is_tried_again_without_fetching_the_page_again(web, render):
    source = in_turn(hang, script(writes("at last") + "app.innerHTML += '<a href=/next>next</a>'"))
    web.site("app.test", {"/": reply('<div id="app"></div><script src="/app.js"></script>'), "/app.js": source})
    wave = render(mode="site", browser={"timeout": "5s"}, retry={"attempts": 2, "timeout_factor": 4}).crawl()
    first, second = wave.table("attempts").filter(url=HOME).sort("pass")["render_error"]
    assert "still loading after 5 s" in first and second is None and "at last" in text_of(wave)
    assert web.paths("app.test").count("/") == 1 and "/next" in web.paths("app.test")
    assert wave.attrition()["reached_by_pass"] == [1, 0] and wave.problems() == []


def test_pages_that_wait_for_the_browser_at_a_stop_are_not_fetched_twice(web, render):
    stop = threading.Event()
    for n in range(4):
        web.site(
            f"app{n}.test",
            {"/": shell(f"fetch('/data'); {writes('shown')}"), "/data": lambda hit: stop.set() or reply()},
        )
    trial = render([f"http://app{n}.test/" for n in range(4)])
    with pytest.raises(Interrupted):
        trial.crawl(stop=stop)
    wave = trial.crawl()
    assert wave.table("pages")["text"].to_list() == ["shown"] * 4 and wave.table("attempts").height == 4
    assert all(web.paths(f"app{n}.test") == ["/", "/data"] for n in range(4))


def test_no_browser_outlives_a_killed_worker(web, render):
    web.site("app.test", {"/": shell("fetch('/started').then(() => { while (true) {} })"), "/started": reply()})
    process = render(browser={"timeout": "10m"}).start("run", "study.yaml")
    wait_until(lambda: "/started" in web.paths("app.test"))
    family = psutil.Process(process.pid).children(recursive=True)
    assert any("chrom" in member.name() for member in family)
    workers = psutil.Process(process.pid).children()
    process.kill()
    for worker in workers:
        worker.kill()

    def is_gone(member):
        try:
            return member.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(is_gone, family)), 100)


def test_a_stylesheet_that_the_browser_loaded_still_brings_all_its_requisites(web, render):
    routes = {
        "/": reply("<link rel=stylesheet href=/a.css><div id=app></div><script src=/a.js></script>"),
        "/a.js": script(writes("Shown")),
        "/a.css": reply("#app { background: url(used) } a:hover { background: url(unused) }", content_type="text/css"),
        **dict.fromkeys(("/used", "/unused"), reply("image", content_type="image/png")),
    }
    web.site("app.test", routes)
    wave = render(requisites=True).crawl()
    assert wave.reason_by_url() == dict.fromkeys((HOME, f"{HOME}a.css", f"{HOME}unused"), "ok")
    assert {f"{HOME}a.js", f"{HOME}used"} <= set(wave.table("index")["url"])
