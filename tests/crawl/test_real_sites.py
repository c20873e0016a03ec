"""Sites that behave as real software makes them. One wave crawls them all."""

import random
from urllib.parse import parse_qsl, urlencode

import pytest

from crawl_pipeline.crawl.explore import sitemaps
from crawl_pipeline.demo.answers import redirect, reply, robots
from crawl_pipeline.parse import sitemaps as parser
from crawl_pipeline.report.attrition import attrition_notes, read_attrition
from tests.trial import Trial
from tests.web import Web

WORDS = [a + b + c for a in "bdfgklmnprst" for b in "aeiou" for c in ("ll", "nt", "rk", "sp", "ve")]
NOINDEX = '<meta name="robots" content="noindex">'
MISSING = reply(status=404)


def prose(seed):
    return " ".join(random.Random(str(seed)).choices(WORDS, k=40))


def html(*parts, links=(), **headers):
    anchors = "".join(f'<a href="{link}">more</a>' for link in links)
    return reply(f"<!doctype html>{''.join(f'<p>{part}</p>' for part in parts)}{anchors}", **headers)


def article(hit):
    return html(prose(hit.path))


def listing(tag, root, *urls):
    entries = "".join(f"<{tag}><loc>{url}</loc></{tag}>" for url in urls)
    return reply(f"<{root}>{entries}</{root}>", Content_Type="text/xml")


def urlset(*urls):
    return listing("url", "urlset", *urls)


def wiki(hit):
    if "?" in hit.path:
        return html(NOINDEX, prose(hit.path))
    number = WORDS.index(name := hit.path.removeprefix("/wiki/") if hit.path != "/" else WORDS[0])
    tools = [f"/w?title={name}&{tool}" for tool in ("action=edit", "action=history", "oldid=1", "printable=yes")]
    return html(prose(name), links=[*tools, *(f"/wiki/{word}" for word in WORDS[number + 1 : min(number + 9, 40)])])


def shop(hit):
    """Its filters show goods that its pages show too, under a heading of their own."""
    path, _, query = hit.path.partition("?")
    if path != "/":
        return article(hit)
    filters = dict(parse_qsl(query))
    number = int(filters.pop("page", 0))
    goods = random.Random(query).sample(WORDS[:10], 3) if filters else WORDS[10 * number :][:10]
    views = [f"/?{urlencode(sorted({**filters, name: 'x'}.items()))}" for name in WORDS[:9] if name not in filters]
    following = [f"/?page={number + 1}"] * (not filters and number < 3)
    return html(f"Goods for {query}", *map(prose, goods), links=[*views, *following, *(f"/good/{g}" for g in goods)])


def store(hit):
    """Each of its filtered lists has pages of its own."""
    if hit.path.startswith("/good/"):
        return article(hit)
    query = dict(parse_qsl(hit.path.partition("?")[2]))
    number = int(query.get("p", 0))
    goods = random.Random(hit.path).sample(WORDS[:20], 5) if {*query} - {"p"} else WORDS[5 * number :][:5]
    changes = [{name: word} for name in ("colour", "size", "brand", "sort") for word in WORDS[:6]]
    views = [f"/?{urlencode(sorted((query | each).items()))}" for each in [*changes, {"p": min(number + 1, 3)}]]
    return html(*map(prose, goods), links=[*views, *(f"/good/{good}" for good in goods)])


def folders(hit):
    path, _, query = hit.path.partition("?")
    if path.endswith(".txt"):
        return reply(prose(path), Content_Type="text/plain")
    names = [f"{word}/" for word in WORDS[:20]] if path == "/" else [f"{path.strip('/')}-{n}.txt" for n in "ab"]
    rows = random.Random(query).sample(names, len(names))
    return html(f"Index of {path}", *rows, links=[*(f"?C={c};O={o}" for c in "NMS" for o in "AD"), *rows])


def printable(hit):
    name = hit.path.rpartition("/")[2]
    return html(prose(name), links=[f"/print/{name}"] * hit.path.startswith("/story/"))


def archive(hit):
    """Its pages say noindex, and lead to nothing new until the last has the oldest post."""
    number = int(hit.path.removeprefix("/page/") if hit.path != "/" else 0)
    return html(NOINDEX * bool(number), prose(number), links=[f"/page/{number + 1}" if number < 24 else "/oldest"])


def mirrored(hit):
    return html(prose(hit.path), links=["/x", "http://www.mirror.test/", "https://www.mirror.test/y", "/y"])


def guarded(hit):
    return article(hit) if "visit=1" in hit.headers.get("cookie", "") else redirect("/")


def each(prefix, count=60):
    return [f"{prefix}{word}" for word in WORDS[:count]]


IMAGE, SCRIPT = reply(b"image", Content_Type="image/jpeg"), reply("draw()", Content_Type="text/plain")
SITES = {
    "wiki": {"*": wiki},
    "shop": {"*": shop},
    "store": {"*": store},
    "folders": {"*": folders},
    "print": {"/": html(links=each("/story/")), "*": printable},
    # Honest sites that look barren in one way or another.
    "short": {"/": html(links=each("/item?id=")), "*": lambda hit: html(prose("same"), hit.path)},
    "gallery": {"/": html(links=each("/photo/")), "*": lambda hit: html(f'<img src="{hit.path}.jpg">')},
    "hidden": {"/": html(NOINDEX, links=each("/")), "*": lambda hit: html(NOINDEX, prose(hit.path))},
    "misled": {"/": html(links=each("/")), "*": lambda hit: html('<link rel=canonical href="/">', prose(hit.path))},
    "emptied": {"/": html(links=each("/post/")), f"/post/{WORDS[59]}": article, "*": html("This post was deleted.")},
    "listed": {"/sitemap.xml": urlset(*each("http://listed.test/")), "/": article, "*": html(NOINDEX, "A shell")},
    "archive": {"/oldest": article, "*": archive},
    # One page under several URLs.
    "mirror": {"*": mirrored},
    "moved": {
        "/": html(links=["/a", "/old-a", "/old-b", "/b"]),
        "/old-a": redirect("/a"),
        "/old-b": redirect("/b"),
        "*": article,
    },
    "broken": {"/": html(links=["http://www.broken.test/a", "/a", "https://broken.test/b", "/b"]), "*": article},
    "splash": {"/": html("Enter", links=["http://www.splash.test/", "/about"]), "/about": html("A holding page")},
    "circle": {"/": html(links=["/a", "/b"]), "/a": redirect("/b"), "/b": redirect("/a")},
    # What is missed.
    "repos": {"/": html('<meta name=robots content="index, nofollow">', links=["/one", "/two", "http://other.test/"])},
    "polite": {
        "/": html('<a rel=nofollow href="/login">in</a><a rel=nofollow href="/a">a</a>', links=["/b"]),
        "/b": html(links=["/a"]),
        "/a": article,
    },
    "app": {"/": html(links=["#/one", "/#!/two", "#/", "#top"])},
    "maps": {"/sitemap.xml": listing("sitemap", "sitemapindex", *(f"/{n}.xml" for n in range(10))), "*": urlset("/")},
    "long": {"/": article, "/sitemap.xml": urlset(*each("/", 101)), "*": MISSING},
    "failing": {
        "/": article,
        "/robots.txt": robots("Sitemap: /down.xml\nSitemap: /gone.xml"),
        "/down.xml": reply(status=500),
        "/gone.xml": MISSING,
    },
    "named": {
        "/": html('<link rel=sitemap href="/m.xml"><link rel=sitemap href="/map">'),
        "/m.xml": urlset("/a"),
        "/map": html(links=["/b"]),
        "*": article,
    },
    "names": {
        "/": html(
            links=[
                "/wiki/Node.js",
                "/wiki/File:Harbour.jpg",
                "/wiki/Raw:Harbour.jpg",
                "/a.pdf",
                *(f"{path}.js" for path in each("/src/", 9)),
            ]
        ),
        "/wiki/Node.js": article,
        "/wiki/File:Harbour.jpg": article,
        "/wiki/Raw:Harbour.jpg": IMAGE,
        "*": SCRIPT,
    },
    "session": {
        "/": html('<img src="http://cdn.test/a.jpg"><img src="/own.jpg">', links=["/inside"], Set_Cookie="visit=1"),
        "/inside": guarded,
        "/own.jpg": IMAGE,
    },
}
OTHER_SEEDS = ["http://seed.test/maps/news.xml", "http://folder.test/docs/intro.html"]


@pytest.fixture(scope="module")
def web():
    with Web() as web:
        for name, routes in SITES.items():
            schemes = ("http",) if name == "broken" else ("http", "https")
            web.site(f"{name}.test", {"/sitemap.xml": MISSING} | routes, schemes=schemes)
        web.site("www.mirror.test", {"*": mirrored})
        web.site("www.splash.test", {"/": html(prose("real"), links=["/about"]), "/about": article})
        web.site("cdn.test", {"*": IMAGE})
        web.site("seed.test", {"/maps/news.xml": urlset("http://seed.test/story"), "/story": article})
        web.site("folder.test", {"/docs/sitemap.xml": urlset("/docs/orphan"), "/sitemap.xml": MISSING, "*": article})
        yield web


@pytest.fixture(scope="module")
def wave(web, tmp_path_factory):
    rows = [f"http://{name}.test/,{80 if name == 'wiki' else ''}" for name in SITES]
    seeds = ["url,pages_per_site", *rows, *(f"{url}," for url in OTHER_SEEDS)]
    trial = Trial(tmp_path_factory.mktemp("sites"), web, seeds, mode="site", extract=False, requisites=True)
    trial.configure(limits={"depth": 0})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parser, "MAX_URLS", 100)
        patch.setattr(sitemaps, "MAX_SITEMAPS", 5)
        return trial.crawl()


def scope(wave, name):
    return wave.table("sites").filter(site=f"{name}.test").row(0, named=True)


def asked(web, name, prefix=""):
    return [path for path in web.paths(f"{name}.test") if path.startswith(prefix) and "sitemap" not in path]


def test_articles_come_before_their_tool_pages(wave, web):
    paths = asked(web, "wiki")
    assert sum(path.startswith("/wiki/") for path in paths[:50]) == 39 and len(paths) == 80


@pytest.mark.parametrize(
    ("name", "prefix", "content", "most"),
    [
        ("shop", "/good/", 40, 220),
        ("store", "/good/", 20, 300),
        ("folders", "/", 61, 130),
        ("print", "/story/", 60, 90),
    ],
)
def test_views_that_keep_giving_nothing_are_dropped_as_traps(wave, web, name, prefix, content, most):
    assert sum("?" not in path for path in asked(web, name, prefix)) == content
    site = scope(wave, name)
    assert site["pages"] <= most and site["traps"] > 0 and site["stopped_by"] == "exhausted"


@pytest.mark.parametrize("name", ["short", "gallery", "hidden", "misled", "emptied", "listed"])
def test_an_honest_site_loses_nothing(wave, name):
    assert (scope(wave, name)["reached"], scope(wave, name)["traps"]) == (61, 0)


def test_a_list_that_says_noindex_is_followed_to_its_last_page(wave):
    assert wave.row("http://archive.test/oldest")["reason"] == "ok"


def test_a_page_is_fetched_once_under_www_and_both_schemes(wave, web):
    assert sorted(asked(web, "mirror") + asked(web, "www.mirror")) == ["/", "/", "/x", "/y"]
    row = wave.row("http://mirror.test/y")
    assert (row["reason"], row["detail"]) == ("duplicate", "the same page as https://www.mirror.test/y")


def test_a_page_is_fetched_once_before_or_after_a_redirect_to_it(wave, web):
    assert asked(web, "moved") == ["/", "/a", "/old-a", "/old-b", "/b"]
    reasons = [wave.row(f"http://moved.test/{path}")["reason"] for path in ("a", "old-a", "old-b", "b")]
    assert reasons == ["ok", "duplicate", "ok", "duplicate"]


def test_a_twin_takes_the_place_of_a_url_that_fails(wave):
    for url in ("http://broken.test/a", "http://broken.test/b"):
        assert (wave.row(url)["reason"], wave.row(url)["referrer"]) == ("ok", "http://broken.test/")


def test_a_host_that_proves_to_be_no_mirror_is_crawled_too(wave):
    assert {wave.row(f"http://{host}/about")["reason"] for host in ("splash.test", "www.splash.test")} == {"ok"}


def test_a_circle_of_redirects_is_no_duplicate(wave):
    assert {wave.row(f"http://circle.test/{path}")["reason"] for path in "ab"} == {"too_many_redirects"}


@pytest.mark.parametrize(
    ("name", "stopped_by", "column", "count"),
    [
        ("repos", "nofollow", "nofollow", 2),
        ("polite", "exhausted", "nofollow", 1),
        ("app", "routes", "routes", 2),
        ("maps", "sitemaps", "sitemaps_unread", 6),
        ("long", "sitemaps", "sitemaps_unread", 1),
        ("failing", "sitemaps", "sitemaps_unread", 1),
    ],
)
def test_what_was_missed_is_named_and_counted(wave, name, stopped_by, column, count):
    assert (scope(wave, name)["stopped_by"], scope(wave, name)[column]) == (stopped_by, count)


def test_the_documents_say_what_was_missed(wave):
    methods, report = wave.read("methods.md").decode(), wave.read("report.html").decode()
    assert all(words in methods for words in ("left out 3 known URLs", "2 routes", "8 sitemaps failed", "cookies"))
    assert "1 scope ended early, at pages that say nofollow" in report and "3 scopes ended early, at sitemaps" in report
    assert any("1 by nofollow" in note for note in attrition_notes(read_attrition(wave.store, "w1")))
    assert wave.problems() == []


@pytest.mark.parametrize("url", ["seed.test/story", "folder.test/docs/orphan", "named.test/a", "named.test/b"])
def test_a_sitemap_is_read_wherever_it_is_to_be_found(wave, url):
    assert wave.row(f"http://{url}")["reason"] == "ok" and scope(wave, url.partition(".")[0])["sitemaps"] == 1


def test_where_a_name_leaves_doubt_the_response_decides(wave, web):
    rows = [
        wave.row(f"http://names.test/{path}")
        for path in ("wiki/Node.js", "wiki/File:Harbour.jpg", "wiki/Raw:Harbour.jpg")
    ]
    assert [(row["kind"], row["reason"]) for row in rows] == [("page", "ok"), ("page", "ok"), ("file", "file")]
    scripts = wave.table("outcomes").filter(site="names.test", kind="file", label="code", reason="file")
    assert scripts.height == 9 and len(asked(web, "names", "/src/")) == 3 and "/a.pdf" not in asked(web, "names")


def test_a_scopes_cookies_last_and_go_to_no_other_site(wave, web):
    assert wave.row("http://session.test/inside")["reason"] == "ok"
    assert {hit.host for hit in web.hits if "cookie" in hit.headers} == {"session.test"}
