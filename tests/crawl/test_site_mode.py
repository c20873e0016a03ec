import gzip
import hashlib
import random
import re
import threading

import pytest

from crawl_pipeline.crawl.explore import discoveries, explorer
from crawl_pipeline.demo.answers import in_turn, page, redirect, reply, robots, slowly
from crawl_pipeline.errors import BadInput, Interrupted
from tests.trial import first_pass, seed_list, wave_comparison

WORDS = [a + b + c for a in "bdfgklmnprst" for b in "aeiou" for c in ("ll", "nt", "rk", "sp", "ve")]
HOME = "http://a.test/"


def prose(seed):
    return " ".join(random.Random(seed).choices(WORDS, k=60))


def urlset(*entries, tag="url", root="urlset"):
    return reply(f"<{root}>{''.join(f'<{tag}>{entry}</{tag}>' for entry in entries)}</{root}>", Content_Type="text/xml")


def tree(hit):
    """Endless, and every page is different."""
    number = int(hit.path.rpartition("/")[2] or 0)
    return page(prose(hit.path), *(f"/article/{3 * number + n}" for n in (1, 2, 3)))


def pages_of(web, host="a.test"):
    return [path for path in web.paths(host) if "sitemap" not in path]


@pytest.fixture
def crawl(study):
    return lambda seeds=(HOME,), **settings: study(seeds, **{"mode": "site", "extract": False} | settings).crawl()


def test_links_are_followed_once_breadth_first_and_within_scope(web, crawl):
    web.site("a.test", {"/": redirect("http://www.a.test/")})
    links = ("/one", "/two#top", "/./one", "http://[oops", "http://b.test/", "http://sub.a.test/", "/doc.pdf", "/")
    web.site("www.a.test", {"/": page("home", *links), "/one": page("1", "/deep", "/two"), "*": page("leaf")})
    web.site("b.test", {"*": page("elsewhere")})
    wave = crawl()

    assert pages_of(web, "www.a.test") == ["/", "/one", "/two", "/deep"]
    assert {hit.host for hit in web.hits} == {"a.test", "www.a.test"}
    assert wave.reasons() == {"ok": 4, "file": 1}
    deep, cited = wave.row("http://www.a.test/deep"), wave.row("http://www.a.test/doc.pdf")
    assert (deep["depth"], deep["referrer"], deep["seed_row"], deep["input"]) == (2, "http://www.a.test/one", 1, None)
    assert (cited["label"], cited["link_text"], cited["attempts"]) == ("pdf", "/doc.pdf", 0)
    (site,) = wave.table("sites").to_dicts()
    assert (site["scope"], site["pages"], site["stopped_by"], site["remaining"]) == ("a.test", 4, "exhausted", 0)
    assert wave.problems() == []


@pytest.mark.parametrize(
    ("scope", "fetched"),
    [
        ({"within": "site"}, {"a.test/docs/x", "a.test/docs/print", "a.test/docs-old", "sub.a.test/docs/y"}),
        ({"within": "path"}, {"a.test/docs/x", "a.test/docs/print"}),
        ({"include": ["/docs/*"], "exclude": ["*print"]}, {"a.test/docs/x"}),
    ],
)
def test_scope_settings(web, crawl, scope, fetched):
    links = ("/docs/x", "/docs/print", "/docs-old", "http://sub.a.test/docs/y")
    web.site("a.test", {"/docs/": page("start", *links), "*": page("leaf")})
    web.site("sub.a.test", {"*": page("leaf")})
    found = crawl(["http://a.test/docs/"], scope=scope).table("outcomes").filter(kind="page")
    assert {url.removeprefix("http://") for url in found["url"]} == fetched


@pytest.mark.parametrize("widen", [False, True])
def test_a_seed_that_moved_widens_the_scope_only_if_asked(web, crawl, widen):
    web.site("a.test", {"/": redirect("http://b.test/")})
    web.site("b.test", {"/": page("new home", "/more"), "/more": page("more")})
    assert crawl(scope={"follow_redirects": widen}).row(HOME)["final_site"] == "b.test"
    assert pages_of(web, "b.test") == (["/", "/more"] if widen else ["/"])


def test_a_page_may_not_redirect_out_of_scope(web, crawl):
    web.site("a.test", {"/": page("home", "/out"), "/out": redirect("http://b.test/")})
    web.site("b.test", {"*": page("elsewhere")})
    assert crawl().row("http://a.test/out")["reason"] == "out_of_scope"
    assert not any(hit.host == "b.test" for hit in web.hits)


def test_nofollow_and_noindex_are_honoured_and_recorded(web, crawl):
    head = '<meta name=robots content="nofollow"><link rel=canonical href="/real">'
    web.site(
        "a.test",
        {
            "/": reply('<a href=/meta>a</a><a href=/header>b</a><a rel=nofollow href="/hidden">c</a>'),
            "/meta": reply(f"{head}<a href=/hidden>x</a>"),
            "/header": reply("<a href=/hidden>x</a>", X_Robots_Tag="none"),
        },
    )
    wave = crawl()
    meta, header = wave.row("http://a.test/meta"), wave.row("http://a.test/header")
    assert "/hidden" not in web.paths("a.test")
    assert (meta["nofollow"], meta["noindex"], meta["canonical_url"]) == (True, False, "http://a.test/real")
    assert (header["nofollow"], header["noindex"]) == (True, True)


def test_sitemaps_are_read_and_order_their_pages(web, crawl):
    index = urlset("<loc>http://a.test/sitemap-1.gz</loc>", tag="sitemap", root="sitemapindex")
    entries = ("<url><loc>http://a.test/minor</loc><priority>0.1</priority></url>",)
    entries += ("<url><loc>http://a.test/major</loc><priority>1</priority><changefreq>daily</changefreq></url>",)
    entries += ("<url><loc>http://b.test/foreign</loc></url>",)
    web.site(
        "a.test",
        {
            "/robots.txt": robots("Sitemap: http://a.test/sitemap-index\n"),
            "/sitemap-index": index,
            "/sitemap-1.gz": reply(gzip.compress(f"<urlset>{''.join(entries)}</urlset>".encode())),
            "/sitemap.xml": reply("http://a.test/plain\n", Content_Type="text/plain"),
            "*": page("leaf"),
        },
    )
    wave = crawl()
    assert pages_of(web) == ["/", "/major", "/plain", "/minor"]
    assert wave.reasons() == {"ok": 4} and wave.table("attempts").height == 4
    assert wave.row("http://a.test/major")["sitemap_changefreq"] == "daily"
    assert wave.table("sites")["sitemaps"].item() == wave.table("index").filter(role="sitemap").height == 3


def test_sitemaps_that_nest_without_end_are_cut_off(web, crawl):
    def deeper(hit):
        return urlset(f"<loc>http://a.test{hit.path}x</loc>", tag="sitemap", root="sitemapindex")

    web.site("a.test", {"/": page("home"), "*": deeper})
    crawl()
    assert len(web.paths("a.test")) == 1 + 4


@pytest.mark.parametrize(
    ("limits", "stopped_by", "pages", "remaining"),
    [
        ({"pages_per_site": 10}, "pages_per_site", 10, 21),
        ({"depth": 2}, "depth", 13, 27),
        ({"time_per_site": "0.000001s"}, "time_per_site", 1, 3),
        ({"pages_per_site": 10, "queue_per_site": 5}, "pages_per_site", 10, 21),
    ],
)
def test_limits_name_themselves_and_count_the_rest(web, crawl, limits, stopped_by, pages, remaining):
    web.site("a.test", {"/sitemap.xml": reply(status=404), "*": tree})
    wave = crawl(limits=limits)
    (site,) = wave.table("sites").to_dicts()
    assert (site["stopped_by"], site["pages"], site["remaining"]) == (stopped_by, pages, remaining)
    assert site["remaining"] == wave.reasons()["over_budget"] + site["past_queue_limit"]
    assert len(pages_of(web)) == pages
    assert wave.reasons()["over_budget"] <= limits.get("queue_per_site", remaining)


def test_stopped_by_follows_from_the_limits_and_not_from_the_wording_of_details(web, crawl, monkeypatch):
    for module in (discoveries, explorer):
        monkeypatch.setattr(module, "over_budget", lambda limit: "queue_per_site, in other words")
    web.site("a.test", {"/sitemap.xml": reply(status=404), "*": tree})
    for limits, stopped_by in (({"depth": 1}, "depth"), ({"depth": 1, "pages_per_site": 3}, "pages_per_site")):
        assert crawl(limits=limits).table("sites")["stopped_by"].item() == stopped_by


@pytest.mark.parametrize(
    ("limit", "was", "now"), [("depth", 1, 5), ("time_per_site", "0.000001s", "1h"), ("pages_per_site", 2, 9)]
)
def test_a_wave_that_is_closed_after_its_limits_changed_names_the_limit_that_it_met(web, study, limit, was, now):
    web.site("a.test", {"/sitemap.xml": reply(status=404), "*": tree})
    trial = study([HOME], mode="site", extract=False, limits={limit: was})
    seed_list(trial.context(), "w1")
    first_pass(trial.context(), "w1", 0)
    trial.configure(limits={"depth": 1} | {limit: now}, scope={"within": "site"})
    assert trial.command("close", "study.yaml", "--wave", "w1").returncode == 0
    assert trial.wave().table("sites").select("scope", "stopped_by").rows() == [("a.test", limit)]


def test_a_url_past_the_queue_limit_is_counted_once_and_not_if_it_is_stored_later(web, crawl):
    links = [f"/{word}" for word in WORDS[:6]]
    web.site("a.test", {"/": page("home", *links), links[0]: page("again", *links), "*": page("leaf")})
    (site,) = crawl(limits={"queue_per_site": 2}).table("sites").to_dicts()
    assert (site["stopped_by"], site["pages"], site["past_queue_limit"]) == ("queue_per_site", 4, 3)


def test_each_scope_has_a_budget_of_its_own_which_the_list_may_override(web, study):
    for host in ("one.gov.test", "two.gov.test"):
        web.site(host, {"/sitemap.xml": reply(status=404), "*": tree})
    seeds = ["url,Pages per site", "http://one.gov.test/,", "http://two.gov.test/,5"]
    sites = study(seeds, mode="site", limits={"pages_per_site": 3}).crawl().table("sites")
    assert dict(sites.select("scope", "pages").rows()) == {"one.gov.test": 3, "two.gov.test": 5}


def test_a_bad_override_is_refused_before_any_request(web, study):
    with pytest.raises(BadInput, match="Seed 2, column depth"):
        study(["url,depth", "http://a.test/,2", "http://b.test/,deep"], mode="site").crawl()
    assert web.hits == []


def test_a_page_recovered_in_a_retry_pass_has_its_links_followed_and_retried(web, crawl):
    broken = reply(status=500)
    web.site("a.test", {"/": in_turn(broken, page("home", "/next")), "/next": in_turn(broken, page("next"))})
    wave = crawl(retry={"attempts": 2})
    assert wave.reasons() == {"ok": 2} and wave.row("http://a.test/next")["attempts"] == 2


def test_files_are_fetched_only_if_their_kind_is_wanted(web, crawl):
    pdf, video = (
        reply(b"%PDF" + bytes(600_000), Content_Type="application/pdf"),
        reply(bytes(9000), Content_Type="video/mp4"),
    )
    web.site("a.test", {"/": page("home", "/a.pdf", "/get?id=1", "/clip", "/b.zip"), "/clip": video, "*": pdf})
    wave = crawl(files={"fetch": ["pdf"]}, fetch={"max_body": "5kB"}, scope={"sitemaps": False})
    for url in ("http://a.test/a.pdf", "http://a.test/get?id=1"):
        assert (wave.row(url)["kind"], wave.row(url)["truncated"], len(wave.body(url))) == ("file", False, 600_004)
    clip = wave.row("http://a.test/clip")
    assert (clip["reason"], clip["label"], clip["size"]) == ("file", "video", 0)
    assert wave.row("http://a.test/b.zip")["reason"] == "file" and "/b.zip" not in web.paths("a.test")


def test_requisites_come_from_any_host_outside_the_budget(web, crawl):
    css = reply('@import "more.css"; @font-face {src: url(f.woff2)}', Content_Type="text/css")
    image = reply(b"image", Content_Type="image/png")
    home = (
        '<link rel=stylesheet href="http://cdn.test/s.css"><img src=gone.png><a href=/big.png>big</a><a href=/two>2</a>'
    )
    web.site(
        "a.test", {"/": reply(home), "/two": reply('<img srcset="/big.png 2x"><a href=/three>3</a>'), "/big.png": image}
    )
    web.site("cdn.test", {"/s.css": css, "/more.css": reply("p {}" * 1000, Content_Type="text/css"), "/f.woff2": image})
    wave = crawl(requisites=True, limits={"pages_per_site": 2}, fetch={"max_body": "2kB"})

    assert sorted(web.paths("cdn.test")) == ["/f.woff2", "/more.css", "/s.css"]
    assert (wave.row("http://a.test/big.png")["kind"], wave.body("http://a.test/big.png")) == ("requisite", b"image")
    (site,) = wave.table("sites").to_dicts()
    assert (site["pages"], site["requisites"], site["requisites_missing"], site["requisites_truncated"]) == (2, 5, 1, 1)
    assert wave.manifest.counts["done"] == wave.reasons()["ok"] == 6


def test_traps_are_dropped_and_an_honest_numbered_site_is_not(web, crawl):
    def calendar(hit):
        month = int(hit.path.partition("=")[2])
        return page(f"No events in month {month}. {prose('same')}", f"/calendar?month={month + 1}")

    def numbered(hit):
        number = int(hit.path.rpartition("/")[2] or 0)
        return page(prose(hit.path), *([f"/article/{number + 1}"] if number < 40 else []))

    links = ("/calendar?month=1", "/x/y/x/y/x/y/", "/cart?PHPSESSID=" + "a1" * 16)
    web.site("a.test", {"/": page("home", *links), "/cart": page("cart"), "*": calendar})
    web.site("honest.test", {"*": numbered})
    wave = crawl([HOME, "http://honest.test/"], limits={"depth": 0}, scope={"sitemaps": False})
    assert len(web.paths("a.test")) < 30 and wave.reasons()["trap"] == 3
    assert wave.row("http://a.test/cart")["reason"] == "ok"
    assert len(web.paths("honest.test")) == 41


def test_focus_follows_promising_links_first_and_skips_the_rest(web, crawl):
    home = '<a href=/shop>Shop</a><a href=/later>More</a><a href="/honey">Honey</a><a href=/bees>Bees and honey</a>'
    web.site(
        "a.test",
        {
            "/": reply(f"<nav>{home}</nav><main><p>{prose(1)}</main>"),
            "/honey": reply("<a href=/later>Bees</a>"),
            "*": page("x"),
        },
    )
    wave = crawl(focus={"terms": ["bees", "honey"]})
    assert pages_of(web) == ["/", "/bees", "/honey", "/later"]
    assert wave.row("http://a.test/shop")["reason"] == "off_topic"


def test_focus_by_the_users_own_function(web, study):
    web.site("a.test", {"/": page("home", "/no", "/yes", "/error"), "*": page("leaf")})
    trial = study([HOME], mode="site", focus={"function": "score.py:score"})
    with pytest.raises(BadInput, match=r"cannot load score\.py"):
        trial.crawl()
    (trial.folder / "score.py").write_text(
        "def score(url, text, page):\n    return {'yes': 1, 'no': 0}[url.split('/')[-1]]\n"
    )
    assert trial.crawl().reason_by_url() == {
        HOME: "ok",
        f"{HOME}yes": "ok",
        f"{HOME}error": "ok",
        f"{HOME}no": "off_topic",
    }


def test_an_edit_to_the_focus_function_is_refused_within_a_wave_and_shown_between_waves(web, study):
    web.site("a.test", {"/": page("home")})
    trial, first = study([HOME], mode="site", focus={"function": "score.py:score"}), b"def score(*_): return 1"
    (file := trial.folder / "score.py").write_bytes(first)
    seed_list(trial.context(), "w1")
    file.write_text("def score(*_): return 0")
    with pytest.raises(BadInput, match=r"focus\.function_sha256") as refusal:
        first_pass(trial.context(), "w1", 0)

    file.write_bytes(trial.context().store.get(re.search(r"code/\w+\.py", str(refusal.value))[0]))
    assert hashlib.sha256(first).hexdigest() in trial.crawl().read("methods.md").decode()
    file.write_text("def score(*_): return 0")
    trial.crawl("w2")
    assert [each["key"] for each in wave_comparison(trial.context(), "w2")["differences"]] == ["focus.function_sha256"]


def test_a_crawl_that_is_stopped_often_ends_with_the_same_pages_each_fetched_once(web, study):
    stop = threading.Event()

    def stopping(hit):
        if len(web.hits) % 7 == 0:
            stop.set()
        return tree(hit)

    web.site("a.test", {"/sitemap.xml": urlset(*(f"<loc>{HOME}article/{n}</loc>" for n in (900, 901))), "*": stopping})
    settings = {"mode": "site", "extract": False, "limits": {"pages_per_site": 30}}
    expected = study([HOME], **settings).crawl().reason_by_url()
    web.hits.clear()
    trial, stops = study([HOME], **settings), 0
    while True:
        stop.clear()
        try:
            wave = trial.crawl(stop=stop)
            break
        except Interrupted:
            stops += 1
    assert stops >= 4 and wave.reason_by_url() == expected
    assert len(web.paths("a.test")) == len(set(web.paths("a.test"))) == 31


@pytest.mark.parametrize("detour", ["/sitemap.xml", "/missing.png", "/other-seed"])
def test_a_page_is_not_lost_because_something_else_redirected_to_it(web, crawl, detour):
    routes = {"/": reply("<img src=/missing.png><a href=/one>1</a>"), "/one": slowly(0.5, page("1", "/map"))}
    web.site("a.test", routes | {"/map": page("map", "/deep"), "/deep": page("deep"), detour: redirect("/map")})
    web.site("b.test", {"/": redirect("http://a.test/other-seed")})
    wave = crawl(["http://b.test/", HOME], requisites=True)
    assert wave.reason_by_url().get(f"{HOME}deep") == "ok"


def test_a_shorter_way_that_a_retry_finds_brings_a_page_within_the_depth_limit(web, crawl):
    flaky = in_turn(reply(status=500), page("flaky", "/far"))
    routes = {"/": page("home", "/flaky", "/one"), "/one": page("1", "/two"), "/two": page("2", "/far")}
    web.site("a.test", routes | {"/flaky": flaky, "/far": page("far")})
    wave = crawl(limits={"depth": 2}, retry={"attempts": 2})
    assert wave.reasons() == {"ok": 5} and wave.row(f"{HOME}far")["depth"] == 2
    assert wave.table("sites")["stopped_by"].item() == "exhausted" and wave.problems() == []


def test_tiny_numbered_pages_are_a_trap_only_if_identical_or_a_calendar(web, crawl):
    def chain(text):
        def answer(hit):
            stem, _, number = hit.path.rpartition("/")
            onward = f"<a href={stem}/{int(number) + 1}>Next</a>" if int(number) < 40 else ""
            return reply(text.format(number) + onward)

        return answer

    texts = {"article": "Article {}", "empty": "No results", "calendar": "Nothing on {} May"}
    for name, text in texts.items():
        web.site(f"{name}.test", {"*": chain(text)})
    crawl([f"http://{name}.test/{name}/1" for name in texts], limits={"depth": 0}, scope={"sitemaps": False})
    assert [len(web.paths(f"{name}.test")) for name in texts] == [40, 22, 22]


def test_real_pages_after_a_run_of_placeholders_have_their_links_followed(web, crawl):
    routes = {"/": page("index", *(f"/article/{n}" for n in range(26))), "/article/25": page(prose(1), "/article/99")}
    web.site("a.test", routes | {"*": page("This article was withdrawn")})
    assert crawl().reasons() == {"ok": 28}
