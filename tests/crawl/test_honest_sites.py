"""Sites that look barren in one way or another, and must lose nothing. One wave crawls them all."""

import re

import pytest

from crawl_pipeline.demo.answers import redirect, reply
from tests.crawl.test_real_sites import NOINDEX, WORDS, article, each, html, prose, scope
from tests.trial import Trial
from tests.web import Web

SOME = WORDS[:40]


def name_in(hit):
    return next(word for word in re.findall("[a-z]+", hit.path) if word in WORDS)


def short(hit):
    return html(f"The entry {hit.path}")


def records(hit):
    """Each is another combination of a few values."""
    number = int(hit.path.partition("=")[2])
    return html(WORDS[number % 8], WORDS[8 + number // 8])


def forum(hit):
    """The second page of a thread names the first as canonical."""
    thread = hit.path.partition("?")[0]
    return html(f'<link rel=canonical href="{thread}">', prose(hit.path), links=[f"{thread}?start=15"])


def browse(hit):
    return html(NOINDEX, links=[f"/word/{name_in(hit)}-{end}" for end in "ab"]) if "browse" in hit.path else short(hit)


def tagged(hit):
    """The later pages of its tags say noindex, and those of its threads, which are found later, do not."""
    if hit.path.startswith("/tag/"):
        return html(NOINDEX, "Posts")
    return html(
        prose(hit.path), links=[f"/thread/{word}?page=2" for word in SOME[:3]] * (hit.path == f"/thread/{SOME[0]}")
    )


def portal(hit):
    """An entry's address is its list's with one more parameter, and it has a view for printing."""
    if "print" in hit.path:
        return html(NOINDEX, "Print")
    if "id" in hit.path:
        return html(f"The entry {hit.path}", links=[f"{hit.path}&print=1"])
    return html(prose("list"), links=each("/?list=1&id="))


def adverts(hit):
    """Most have expired, and lead to the home page."""
    return short(hit) if WORDS.index(name_in(hit)) % 15 == 14 else redirect("/")


def stubs(hit):
    return html(NOINDEX, "A stub") if WORDS.index(name_in(hit)) % 8 else short(hit)


def shop(hit):
    """Its goods have short pages, and its filters are folders without end."""
    if hit.path.startswith("/good/"):
        return short(hit)
    chosen = {*hit.path.split("/")[2:]}
    views = ["/".join(["/shop", *sorted({*chosen, word})]) for word in WORDS[:9]]
    return html(f"Goods for {hit.path}", links=[*views, *each("/good/")])


def mirror(hit):
    back = f"/login?next=http://{hit.host}{hit.path}"
    return html(prose(hit.path), links=["/a", "http://www.mirror.test/", *[back] * (hit.path == "/")])


#: Each site's routes, what the paths of its content have in them, and how many those are.
SITES = {
    "records": ({"/": html(links=[f"/record?id={n}" for n in range(64)]), "*": records}, "id=", 64),
    "notes": (
        {"/": html(links=["/all"]), "/all": html(*map(prose, SOME), links=each("/note/", 40))}
        | {f"/note/{word}": html(prose(word)) for word in SOME},
        "/note/",
        40,
    ),
    "shells": (
        {"/": html("Loading", links=each("/p/"))}
        | {path: reply(f"<p>Loading</p><script>show('{prose(path)}')</script>") for path in each("/p/")},
        "/p/",
        60,
    ),
    "forum": ({"/": html(links=each("/t/", 40)), "*": forum}, "start=", 40),
    "browse": ({"/": html(links=each("/browse/")), "*": browse}, "/word/", 120),
    "tagged": (
        {"/": html(links=[*(f"/tag/{word}?page=2" for word in WORDS), f"/thread/{SOME[0]}"]), "*": tagged},
        "/thread/",
        4,
    ),
    "portal": ({"/": html(links=["/?list=1"]), "*": portal}, r"id=\w+$", 60),
    "adverts": ({"/": html(links=each("/ad/", 150)), "*": adverts}, "/ad/", 10),
    "stubs": ({"/": html(links=each("/w/", 200)), "*": stubs}, "/w/", 200),
    "misled": (
        {"/": html(links=[f"/{word}/index.html" for word in SOME])}
        | {"*": lambda hit: html('<link rel=canonical href="/">', prose(hit.path))},
        "index",
        40,
    ),
    "shop": ({"/": html(links=["/shop"]), "*": shop}, "/good/", 60),
    "queue": (
        {"/": html(links=[*each("/e/", 9), "/rest"]), "/rest": html(prose(1), links=each("/e/")), "*": short},
        "/e/",
        60,
    ),
}
LIMITS = {"shop": "100,", "queue": ",70"}


@pytest.fixture(scope="module")
def web():
    with Web() as web:
        for name, (routes, _, _) in SITES.items():
            web.site(f"{name}.test", routes)
        for host in ("mirror.test", "www.mirror.test"):
            web.site(host, {"*": mirror})
        plain = {f"/story/{word}?plain=1": html(prose(word)) for word in SOME}
        full = {f"/story/{word}": html(prose(word), links=["?plain=1"]) for word in SOME}
        web.site("plain.test", {"/": html(links=full), "*": article} | plain | full)
        yield web


@pytest.fixture(scope="module")
def wave(web, tmp_path_factory):
    rows = [f"http://{name}.test/,{LIMITS.get(name, ',')}" for name in (*SITES, "mirror", "plain")]
    seeds = ["url,pages_per_site,queue_per_site", *rows]
    return Trial(
        tmp_path_factory.mktemp("honest"), web, seeds, mode="site", extract=False, scope={"sitemaps": False}
    ).crawl()


@pytest.mark.parametrize("name", SITES)
def test_all_its_content_is_reached(wave, name):
    _, content, count = SITES[name]
    assert wave.table("outcomes").filter(site=f"{name}.test", reason="ok")["url"].str.contains(content).sum() == count


def test_short_pages_keep_their_order(wave, web):
    assert web.paths("shells.test") == ["/", *each("/p/")]


def test_a_view_without_its_pages_menu_is_still_a_copy(wave):
    assert scope(wave, "plain")["traps"] > 20


def test_a_link_that_names_the_host_does_not_set_a_mirror_apart(wave, web):
    assert (web.paths("mirror.test") + web.paths("www.mirror.test")).count("/a") == 1
