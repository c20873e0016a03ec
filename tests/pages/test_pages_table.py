"""Which responses become rows of `pages`, `links` and `items`, and what the rows say."""

import gzip
import random

import polars as pl
import pytest

from crawl_pipeline.api import open_study
from crawl_pipeline.demo.answers import page, redirect, reply, robots
from crawl_pipeline.policy.sites import shard_of

NOTICE = "This notice stands on every page of the site, and says nothing about any of them."
RSS = """<rss version="2.0"><channel><item><link>/one</link><title>One</title><author>Ada</author>
<pubDate>Fri, 01 Mar 2024 10:00:00 GMT</pubDate><description>First</description></item>
<item><link>/two</link></item></channel></rss>"""


def words(seed, count=200):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("abcdefghij", k=6)) for _ in range(count))


def paragraphs(*texts):
    return reply("".join(f"<p>{text}</p>" for text in texts))


def by_url(wave, column):
    return dict(wave.table("pages").select("url", column).rows())


def hosts_in_shards(shards):
    """One host for each shard."""
    hosts = {shard_of(f"site{number}.test", shards): f"site{number}.test" for number in range(50)}
    return [hosts[shard] for shard in range(shards)]


def test_a_page_gives_its_row_and_its_links(web, study):
    html = """<html lang=en><title>Tides</title><nav><a href="/">Home</a></nav><h1>On tides</h1>
    <p>The sea rises and falls twice a day, because the moon and the sun pull at the water of the whole earth.
    <p>See <a rel=nofollow href="//other.test/x?utm_source=a#top">elsewhere</a>.<img src=sea.png alt=Sea>
    <script type="application/ld+json">{"@type": "Article"}</script>"""
    web.site(
        "a.test", {"/": redirect("/tides"), "/tides": reply(gzip.compress(html.encode()), content_encoding="gzip")}
    )
    wave = study(["http://a.test/"], extract=True, fetch={"strip_params": ["utm_*"]}).crawl()

    (row,), outcome = wave.table("pages").to_dicts(), wave.row("http://a.test/")
    assert row.pop("duplicate_group")
    assert row == {
        "url": "http://a.test/tides",
        "url_id": outcome["url_id"],
        "site": "a.test",
        "fetched_at": outcome["fetched_at"],
        "title": "Tides",
        "text": "On tides\n\nThe sea rises and falls twice a day, because the moon and the sun pull at the water of "
        "the whole earth.\n\nSee elsewhere.",
        "language": "en",
        "json_ld": ['{"@type":"Article"}'],
        "noindex": False,
        "inherited": False,
        "truncated": False,
        "author": None,
        "published": None,
        "description": None,
        "reservations": [],
    }
    assert wave.table("links").drop("target_site", "third_party").rows() == [
        ("http://a.test/tides", "http://a.test/", "Home", "link", False, False),
        ("http://a.test/tides", "http://other.test/x", "elsewhere", "link", True, False),
        ("http://a.test/tides", "http://a.test/sea.png", "Sea", "image", False, False),
    ]
    folders = {path.partition("/")[0] for path in wave.files.keys}
    assert not folders & {"drafts", "signatures", "items"} and wave.problems() == []


def test_without_extract_there_are_no_such_tables(web, study):
    web.site("a.test", {"/": page("Hello")})
    wave = study(["http://a.test/"]).crawl()
    assert not any(map(wave.files.has, ("pages", "links", "items")))


def test_a_wave_without_pages_still_has_the_tables(web, study):
    web.site("a.test", {})
    wave = study(["http://a.test/"], extract=True, shards=2).crawl()
    assert wave.table("pages").is_empty() and wave.table("links").is_empty()


def test_what_is_not_a_page(web, study):
    routes = {
        "/page": page("A page"),
        "/notes": reply("Plain notes", content_type="text/plain"),
        "/untyped": reply("<html><p>Sniffed", content_type=""),
        "/untyped-bytes": reply(b"\x89PNG", content_type=""),
        "/gone": reply("<p>Not here", 404),
        "/nothing": reply("", 204),
        "/image": reply(b"<p>", content_type="image/png"),
        "/feed": reply(RSS),
        "/challenge": reply("<p>Wait", cf_mitigated="challenge"),
    }
    web.site("a.test", routes)
    wave = study([f"http://a.test{path}" for path in routes], extract=True).crawl()
    assert by_url(wave, "text") == {
        "http://a.test/page": "A page",
        "http://a.test/notes": "Plain notes",
        "http://a.test/untyped": "Sniffed",
    }


def test_a_requisite_is_not_a_page_whatever_it_is_served_as(web, study):
    web.site("a.test", {"/": reply("<p>Home<img src=/logo.png>"), "/logo.png": page("Not an image")})
    wave = study(["http://a.test/"], extract=True, requisites=True).crawl()
    assert wave.row("http://a.test/logo.png")["reason"] == "ok"
    assert by_url(wave, "text") == {"http://a.test/": "Home"}


@pytest.mark.parametrize(("mode", "more"), [("list", []), ("site", ["http://real.test/about"])])
def test_a_path_is_no_page_unless_a_link_could_have_made_it_one(web, study, mode, more):
    home = page("Home", "/about", "http://www.real.test:81/a.pdf", "http://b.github.io/")
    web.site("real.test", {"/": home, "/about": page("About us"), "/ads.txt": reply("ads", content_type="text/plain")})
    web.site("any.test", {"/": page("Home"), "*": page("Sorry, we found nothing")})
    seeds = ["http://real.test/", "http://any.test/"]
    wave = study(seeds, extract=True, mode=mode, paths=["/about", "/ads.txt"]).crawl()
    assert set(by_url(wave, "text")) == {*seeds, *more}
    assert set(wave.table("links").select("target_site", "third_party").rows()) == {
        ("real.test", False),
        ("b.github.io", True),
    }


def test_noindex_keeps_the_row_and_the_links_and_leaves_the_text_out(web, study):
    body = "<title>T</title><p>Secret <a href=/x>x</a><script type=application/ld+json>[1]</script>"
    routes = {
        "/meta": reply("<meta name=robots content=noindex>" + body),
        "/header": reply(body, x_robots_tag="crawl-pipeline: none"),
        "/others": reply(body, x_robots_tag="otherbot: noindex"),
    }
    web.site("a.test", routes)
    wave = study([f"http://a.test{path}" for path in routes], extract=True).crawl()
    pages = wave.table("pages").sort("url")
    assert pages.select("noindex", "text", "json_ld").rows() == [*[(True, None, [])] * 2, (False, "Secret x", ["[1]"])]
    assert pages["duplicate_group"].null_count() == 0
    assert wave.table("links").sort("source")["nofollow"].to_list() == [True, False, False]


def test_seeds_of_several_shards_that_end_on_one_page_give_it_once(web, study):
    *others, home = hosts_in_shards(3)
    web.site(home, {"/": page("The one page", "/a", "/b"), "/old": redirect("/")})
    for host in others:
        web.site(host, {"/own": page(host, "/c"), "*": redirect(f"http://{home}/")})
    seeds = [f"http://{host}/{path}" for host in others for path in ("own", "x", "y")]
    wave = study([*seeds, f"http://{home}/old", f"http://{home}/"], extract=True, shards=3).crawl()

    pages, links = wave.table("pages"), wave.table("links")
    assert sorted(pages["url"]) == sorted([f"http://{home}/", *(f"http://{host}/own" for host in others)])
    assert by_url(wave, "url_id")[f"http://{home}/"] == wave.row(f"http://{home}/")["url_id"]
    assert links.height == links.unique().height == 4


def test_copies_share_a_group_across_shards(web, study):
    one, two = hosts_in_shards(2)
    text = words("original", 400)
    web.site(one, {"/a": paragraphs(text), "/other": paragraphs(words("other")), "/blank": reply("<img src=1>")})
    web.site(two, {"/copy": paragraphs(text), "/near": paragraphs(text + " more"), "/void": reply("<img src=2>")})
    seeds = [f"http://{one}/{path}" for path in ("a", "other", "blank")]
    seeds += [f"http://{two}/{path}" for path in ("copy", "near", "void")]
    wave = study(seeds, extract=True, shards=2).crawl()
    group = {url.rpartition("/")[2]: group for url, group in by_url(wave, "duplicate_group").items()}
    assert group["a"] == group["copy"] == group["near"]
    assert len({group[name] for name in ("a", "other", "blank", "void")}) == 4


def test_what_a_site_or_one_of_its_hosts_repeats_is_removed_and_other_sites_keep_it(web, study):
    def serve(host, count, *repeated):
        web.site(host, {"*": lambda hit: paragraphs(*repeated, words(hit.host + hit.path))})
        return [f"http://{host}/{number}" for number in range(count)]

    seeds = serve("www.uni.test", 12, NOTICE) + serve("lab.uni.test", 5, NOTICE, "The lab's motto.")
    seeds += serve("tiny.uni.test", 1, NOTICE)
    unrelated = [url for number in range(6) for url in serve(f"shop{number}.test", 1, NOTICE)]
    text = by_url(study(seeds + unrelated, extract=True).crawl(), "text")
    assert all(text[url] == words(url.removeprefix("http://")) for url in seeds)
    assert all(text[url].startswith(NOTICE) for url in unrelated)


@pytest.mark.parametrize("extract", [True, False])
def test_feed_mode_gives_each_item_once(web, study, extract):
    one, two = hosts_in_shards(2)
    web.site(one, {"/feed": reply(RSS, content_type="application/octet-stream"), "*": page("A post")})
    web.site(two, {"/moved": redirect(f"http://{one}/feed")})
    wave = study([f"http://{one}/feed", f"http://{two}/moved"], mode="feed", extract=extract, shards=2).crawl()

    first, second = wave.table("items").sort("url").to_dicts()
    assert (first["feed"], first["url"], second["url"]) == tuple(f"http://{one}/{p}" for p in ("feed", "one", "two"))
    assert (first["title"], first["author"], first["content"]) == ("One", "Ada", "First")
    assert first["published"].isoformat() == "2024-03-01T10:00:00+00:00"
    assert wave.files.has("pages") == extract
    assert not extract or f"http://{one}/feed" not in by_url(wave, "text")


@pytest.mark.parametrize("settings", [{"extract": True}, {"mode": "site", "text": "fast"}])
def test_a_page_says_who_wrote_it_and_what_is_reserved(web, study, settings):
    about = "<meta name=author content=Ada><meta name=date content=2024-03-01><meta name=description content=Tides>"
    signals = "User-agent: *\nContent-Signal: search=yes, ai-train=no\nContent-Signal: /open ai-train=yes\nAllow: /"
    web.site(
        "a.test",
        {
            "/robots.txt": redirect("/rules.txt"),
            "/rules.txt": robots(signals),
            "/": reply(f"{about}<meta name=robots content=noai><p>Home", tdm_reservation="1"),
            "/open": reply(f"{about}<p>Open", x_robots_tag="noindex"),
        },
    )
    web.site("b.test", {"/": page("Free")})
    trial = study(["http://a.test/", "http://a.test/open", "http://b.test/"], **settings)
    wave = trial.crawl()
    assert by_url(wave, "reservations") == {
        "http://a.test/": ["ai-train=no", "noai", "tdm-reservation"],
        "http://a.test/open": [],
        "http://b.test/": [],
    }
    rows = wave.table("pages").sort("url").select("author", pl.col("published").dt.to_string("%F"), "description")
    assert rows.rows() == [("Ada", "2024-03-01", "Tides"), ("Ada", "2024-03-01", None), (None, None, None)]
    assert open_study(trial.file).query("SELECT count(*) FROM latest WHERE len(reservations) = 0").item() == 1


def test_a_revisit_has_the_reservations_of_its_own_wave(web, study):
    trial = study(["http://a.test/"], extract=True, revisit=True)
    web.site("a.test", {"/": reply("<p>Same", x_robots_tag="noarchive")})
    trial.crawl("w1")
    signal = robots("Content-Signal: ai-input=no")
    web.site("a.test", {"/": reply("<p>Same", x_robots_tag="noai"), "/robots.txt": signal})
    assert trial.crawl("w2").table("pages").select("inherited", "reservations").rows() == [
        (True, ["ai-input=no", "noai"])
    ]
