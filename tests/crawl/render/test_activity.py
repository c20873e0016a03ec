"""One crawl of pages that do all that a page can, and what its tables and methods then say."""

import polars as pl
import pytest

from crawl_pipeline.crawl import lookups
from crawl_pipeline.crawl.render import traffic
from crawl_pipeline.demo.answers import hang, in_turn, page, redirect, reply, robots
from tests.trial import Trial, kill, wait_until
from tests.web import Web

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("chromium")]

BUSY = "https://www.busy.test/"
NEWS = [f"https://news{n}.test/" for n in range(2)]
SECRET = "hunter2"


def script(source="", **headers):
    return reply(source, Content_Type="text/javascript", **headers)


def reports(who):
    """A script that tells the server what it finds on `navigator`."""
    return f'fetch("{BUSY}saw/{who}/" + navigator.globalPrivacyControl + "/" + navigator.language);'


BUSY_PAGE = f"""<p>A busy page</p>
<img src="https://sync.test/start"><img src="https://circle.test/"><img src="https://circle.test/nowhere">
<img src="https://optout.test/x"><img src="https://inside.test/x"><img src="https://sync.test/to-forbidden">
<img src="https://gone.invalid/x"><img src="https://down.test/x"><img src="/{"long" * 3000}">
<video src="/film.mp4"></video><iframe src="https://frame.test/"></iframe>
<script src="http://mixed.test/a.js"></script><img src="https://me:{SECRET}@locked.test/x">
<a id="broken" target="_blank" href="https://popup.test:port/"></a>
<script>
{reports("page")}
fetch("/languages/" + navigator.languages);
document.cookie = "changed=by a script"; document.cookie = "odd=\\ud800é; Max-Age=60; Domain=busy.test";
fetch("https://api.test/put", {{method: "PUT"}});
fetch("https://api.test/old", {{headers: {{"X-Token": "t"}}}}).then(r => r.text()).then(text => fetch("/got/" + text));
new WebSocket("wss://socket.test/page"); new EventSource("/events"); navigator.serviceWorker.register("/sw.js");
new Worker("/worker.js"); new SharedWorker("/shared.js"); open("https://popup.test/"); broken.click();
</script>"""
TAGS = """new Image().src = "https://pixel.test/p.gif"; navigator.sendBeacon("https://beacon.test/", "x");
const load = src => document.head.append(Object.assign(document.createElement("script"), {src}));
load("https://forbidden.test/a.js"); setTimeout(() => load("https://late.test/a.js"), 1200);"""


def serve(web):
    def api(body=b"", status=200, **headers):
        return reply(body, status, Access_Control_Allow_Origin="*", **headers)

    web.site("moved.test", {"/": redirect(BUSY, Set_Cookie="on_the_way=1; HttpOnly")})
    busy = {
        "/": reply(BUSY_PAGE, Set_Cookie="changed=by a header"),
        "/worker.js": script(reports("worker") + 'new Worker("/inner.js"); new WebSocket("wss://socket.test/worker")'),
        "/inner.js": script(reports("inner")),
        "/shared.js": script('fetch("/from-shared/" + navigator.globalPrivacyControl)'),
    }
    web.site("www.busy.test", busy | {"*": api()})
    synced = redirect("https://partner.test/end", Set_Cookie="uid=7; SameSite=None; Secure; Max-Age=600")
    web.site("sync.test", {"/start": synced, "/to-forbidden": redirect("https://forbidden.test/b")})
    web.site("circle.test", {"/": redirect("/"), "/nowhere": reply(status=302)})
    web.site("api.test", {"/old": api(status=307, Location="https://partner.test/new")})
    web.site("partner.test", {"*": api("data")})
    web.site("frame.test", {"/": reply(f"<script>{reports('frame')}</script>")})
    web.site("inside.test", {}, address="127.0.0.2")
    web.site("down.test", {"/robots.txt": reply(status=503)})
    web.site("forbidden.test", {"/robots.txt": robots("User-agent: *\nDisallow: /\n")})
    web.site("tags.test", {"/t.js": script(TAGS)})
    web.site("pixel.test", {"*": reply(Content_Type="image/gif", Set_Cookie="id=1; SameSite=None; Secure")})
    web.site("late.test", {"*": script(Cache_Control="no-store")})
    for n in range(2):
        web.site(f"news{n}.test", {"/": reply('<p>News</p><script src="https://tags.test/t.js"></script>')})
    flood = "for (let n = 0; n < 90; n++) fetch('/' + n); location = '/elsewhere'"
    web.site("flood.test", {"/": reply(f"<p>A flood</p><script>{flood}</script>"), "*": reply()})


@pytest.fixture(scope="module")
def crawled(tmp_path_factory):
    folder, guard = tmp_path_factory.mktemp("activity"), lookups.public_only
    with Web() as web, pytest.MonkeyPatch.context() as patch:
        patch.setattr(lookups, "public_only", lambda found: found if found == ("127.0.0.1",) else guard(found))
        patch.setattr(traffic, "MOST_REFUSALS_LISTED", 30)
        serve(web)
        (folder / "opt-out.txt").write_text("optout.test")
        headers = {"Sec-GPC": "1", "Accept-Language": "fr;q=0.5, de-CH", "X-Api-Key": SECRET}
        trial = Trial(
            folder,
            web,
            ["https://moved.test/", *NEWS, "https://flood.test/"],
            render="always",
            browser={"wait": "2s", "max_requests": 40},
            fetch={"headers": headers, "max_redirects": 3},
            politeness={"opt_out": "opt-out.txt"},
            network={"allow_private": False},
        )
        yield web, trial.crawl()


@pytest.fixture
def hits(crawled):
    return crawled[0]


@pytest.fixture
def wave(crawled):
    return crawled[1]


def rows(wave, table, seed="https://moved.test/"):
    return wave.table(table).filter(url_id=wave.row(seed)["url_id"])


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://sync.test/start", ("image", "GET", 302, None, None)),
        ("https://partner.test/end", ("image", "GET", 200, None, None)),
        ("https://forbidden.test/b", ("image", "GET", None, "robots", "robots_denied")),
        ("https://down.test/x", ("image", "GET", None, "robots", "robots_unreachable")),
        ("https://optout.test/x", ("image", "GET", None, "opt_out", "opted_out")),
        ("https://inside.test/x", ("image", "GET", None, "address", "address_blocked")),
        ("https://gone.invalid/x", ("image", "GET", None, None, "nxdomain")),
        ("https://circle.test/nowhere", ("image", "GET", 302, None, "bad_redirect")),
        (f"{BUSY}{'long' * 3000}"[:8192], ("image", "GET", None, "limit", "invalid_url")),
        ("http://mixed.test/a.js", ("script", "GET", None, None, "mixed-content")),
        ("https://api.test/put", ("fetch", "PUT", None, "method", None)),
        ("https://frame.test/", ("frame", "GET", 200, None, None)),
        ("https://popup.test/", ("popup", "GET", None, "type", None)),
        ("https://popup.test:port/", ("popup", "GET", None, "type", None)),
        ("https://locked.test/x", ("image", "GET", None, None, "origin")),
        ("wss://socket.test/page", ("websocket", "GET", None, "type", None)),
        ("wss://socket.test/worker", ("websocket", "GET", None, "type", None)),
        (f"{BUSY}film.mp4", ("media", "GET", None, "type", None)),
        (f"{BUSY}events", ("eventsource", "GET", None, "type", None)),
        (f"{BUSY}sw.js", ("serviceworker", "GET", None, "type", None)),
        (f"{BUSY}inner.js", ("other", "GET", 200, None, None)),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_each_request_is_listed_with_what_came_of_it(wave, url, expected):
    listed = rows(wave, "requests").filter(url=url)
    assert set(listed.select("type", "method", "status", "blocked_by", "error").rows()) == {expected}


def test_the_servers_got_just_what_is_listed_as_sent(wave, hits):
    sent = wave.table("requests").filter(pl.col("status").is_not_null(), from_cache=False)["url"]
    served = [f"https://{hit.host}{hit.path}" for hit in hits.hits if hit.path != "/robots.txt"]
    assert sorted(served) == sorted([*sent, *wave.table("outcomes")["url"], BUSY])
    assert wave.table("outcomes")["render_error"].null_count() == 4 and wave.problems() == []


def test_every_page_lists_what_it_shares_with_others(wave, hits):
    for seed in NEWS:
        assert dict(rows(wave, "requests", seed).select("site", "blocked_by").rows()) == {
            **dict.fromkeys(["tags.test", "pixel.test", "late.test"]),
            "beacon.test": "method",
            "forbidden.test": "robots",
        }
        assert rows(wave, "cookies", seed).select("name", "set_by", "third_party").rows() == [("id", "header", True)]
    assert wave.table("requests").filter("from_cache")["site"].to_list() == ["tags.test"]
    assert [len(hits.paths(f"{name}.test")) for name in ("tags", "pixel", "late")] == [1, 2, 2]


def test_redirects_are_rows_and_end_at_the_limit(wave, hits):
    requests = rows(wave, "requests")
    assert requests.filter(url="https://partner.test/end")["redirected_from"].item() == "https://sync.test/start"
    assert requests.filter(url="https://circle.test/")["blocked_by"].to_list() == [None] * 4 + ["limit"]
    tokens = {hit.path: hit.headers.get("x-token") for hit in hits.hits if hit.path in ("/old", "/new")}
    assert tokens == {"/old": "t", "/new": None} and "/got/data" in hits.paths("www.busy.test")


def test_a_third_party_is_another_site_than_the_final_one(wave):
    assert set(rows(wave, "requests").filter(third_party=False)["site"]) == {"busy.test"}
    assert rows(wave, "requests").filter(type="websocket")["site"].to_list() == ["socket.test"] * 2
    assert rows(wave, "requests").filter(pl.col("site").is_null())["third_party"].to_list() == [None]


def test_requests_past_the_limits_are_listed_and_then_counted(wave):
    flood = rows(wave, "requests", "https://flood.test/")
    assert flood["position"].to_list() == list(range(70)) and flood["blocked_by"].null_count() == 40
    assert flood["unlisted"].to_list() == [0] * 69 + [21] and "limit" in flood["blocked_by"]


def test_cookies_say_who_set_them(wave):
    cookies = rows(wave, "cookies").with_columns(lasts=pl.col("expires").is_not_null())
    assert set(cookies.select("name", "domain", "third_party", "set_by", "lasts", "secure", "http_only").rows()) == {
        ("on_the_way", "moved.test", True, "header", False, False, True),
        ("changed", "www.busy.test", False, "script", False, False, False),
        ("odd", ".busy.test", False, "script", True, False, False),
        ("uid", "sync.test", True, "header", True, True, False),
    }
    assert cookies.filter(name="uid").select("value", "same_site").row(0) == ("7", "None")


def test_scripts_are_told_what_the_headers_say(hits):
    paths = set(hits.paths("www.busy.test"))
    assert {f"/saw/{who}/true/de-CH" for who in ("page", "frame", "worker", "inner")} <= paths
    assert {"/languages/de-CH,fr", "/from-shared/true"} <= paths
    assert {(hit.headers["sec-gpc"], hit.headers["accept-language"]) for hit in hits.hits} == {("1", "fr;q=0.5, de-CH")}


def test_the_methods_name_the_treatment_and_what_is_unseen(wave):
    methods, requests = wave.read("methods.md").decode(), wave.table("requests")
    for words in [
        "`Sec-GPC: 1`",
        "`X-Api-Key: (secret)`",
        "`navigator.globalPrivacyControl` as true",
        "at least 2s after it had loaded",
        "only GET requests, only where robots.txt allowed them",
        f"listed {requests.height} requests that the pages made",
        f"our rules kept {requests['blocked_by'].count()} from being sent (`limit`: ",
        "only counted 21 further unsent requests",
    ]:
        assert words in methods
    assert SECRET not in methods


def test_an_empty_shell_gets_another_pass_and_the_rows_are_of_the_last(web, study):
    shell = '<div id="app"></div><script src="/{}.js"></script>'
    fills = "app.innerHTML = '<p>at last</p>'; document.cookie = 'filled=1'"
    routes = {f"/{name}": reply(shell.format(name)) for name in ("again", "never", "slow")}
    routes["/again.js"] = in_turn(reply(status=500), script(fills))
    routes["/slow.js"] = script(f"setTimeout(() => {{ {fills} }}, 1200)")
    routes["/forwards"] = reply("<script>location = '/elsewhere'</script>")
    web.site("app.test", routes)
    seeds = [f"http://app.test/{name}" for name in ("again", "never", "slow", "forwards")]
    wave = study(seeds, render="auto", browser={"timeout": "10s"}, retry={"attempts": 2, "timeout_factor": 1}).crawl()

    ends = [(wave.row(seed)["attempts"], wave.row(seed)["render_error"]) for seed in seeds]
    assert ends == [(2, None), (2, "it was still an empty shell at the end"), (1, None), (1, None)]
    assert rows(wave, "requests", seeds[0])["status"].to_list() == [200] and rows(wave, "cookies", seeds[0]).height == 1
    assert "The rendering of 1 page failed" in wave.read("methods.md").decode()


def test_a_revisited_page_has_the_cookies_of_its_own_wave(web, study):
    first = reply("<p>A page</p>", ETag='"1"', Set_Cookie="id=old")
    web.site("a.test", {"/": in_turn(first, reply(status=304, Set_Cookie="id=new"), reply(status=304))})
    trial = study(["http://a.test/"], render="always", revisit=True)
    assert [trial.crawl(name).table("cookies")["value"].item() for name in ("w1", "w2", "w3")] == ["old", "new", "old"]


def test_a_page_that_may_run_no_scripts_is_rendered(web, study):
    web.site("a.test", {"/": reply('<p>A page</p><img src="/a.gif">', Content_Security_Policy="sandbox")})
    wave = study(["http://a.test/"], render="always").crawl()
    assert wave.row("http://a.test/")["render_error"] is None and wave.table("requests")["status"].to_list() == [404]


def test_the_rows_survive_a_kill(web, study):
    def tracked(source):
        return reply(f"<p>A page</p><script>document.cookie = 'a=b'; fetch('{source}')</script>")

    web.site("app.test", {"/1": tracked("/quick"), "/2": tracked("/held"), "/held": in_turn(hang, page("at last"))})
    trial = study(["http://app.test/1", "http://app.test/2"], render="always")
    process = trial.start("run", "study.yaml", "--wave", "w1")
    wait_until(lambda: "/held" in web.paths("app.test"))
    kill(process)
    wave = trial.crawl()
    assert sorted(wave.table("requests").select("url", "status").rows()) == [
        ("http://app.test/held", 200),
        ("http://app.test/quick", 404),
    ]
    assert wave.table("cookies")["url_id"].sort().to_list() == wave.table("outcomes")["url_id"].sort().to_list()
