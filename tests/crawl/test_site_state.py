"""What a site crawl carries from page to page, over a restart, and from wave to wave."""

import threading

import pytest

from crawl_pipeline.crawl.explore.cookies import MAX_COOKIE_BYTES
from crawl_pipeline.dataset.export.latest import latest
from crawl_pipeline.demo.answers import page, redirect, reply
from crawl_pipeline.errors import Interrupted
from tests.trial import wave_comparison

HOME = "http://a.test/"


def site(study, seeds=(HOME,), **settings):
    return study(seeds, **{"mode": "site", "extract": False, "scope": {"sitemaps": False}} | settings)


def cookies_sent(web):
    return {hit.path: hit.headers.get("cookie") for hit in web.hits if hit.path != "/robots.txt"}


def test_nofollow_can_be_ignored(web, study):
    home = reply('<meta name=robots content=nofollow><a href="/a">a</a><a rel=nofollow href="/b">b</a>')
    web.site("a.test", {"/": home, "*": page("leaf")})
    wave = site(study, scope={"nofollow": "ignore"}).crawl()
    assert wave.reasons() == {"ok": 3} and wave.table("sites").select("stopped_by", "nofollow").row(0) == (
        "exhausted",
        0,
    )
    assert "We ignored `nofollow`" in wave.read("methods.md").decode()


def test_patterns_with_any_letters_match(web, study):
    web.site("a.test", {"/": page("home", "/bücher/eins", "/läden/eins"), "*": page("leaf")})
    assert site(study, scope={"exclude": ["/läden/*"]}).crawl().reason_by_url() == {
        HOME: "ok",
        f"{HOME}b%C3%BCcher/eins": "ok",
    }


def test_cookies_outlast_a_restart_and_follow_their_own_rules(web, study):
    stop = threading.Event()

    def home(hit):
        stop.set()
        return reply(b'<a href="/a/in">1</a><a href="/drop">2</a><a href="/a/out">3</a>', Set_Cookie="id=1; Path=/a")

    web.site("a.test", {"/": home, "/drop": reply("", Set_Cookie="id=; Path=/a; Max-Age=0"), "*": page("leaf")})
    trial = site(study)
    with pytest.raises(Interrupted):
        trial.crawl(stop=stop)
    trial.crawl()
    assert cookies_sent(web) == {"/": None, "/a/in": "id=1", "/drop": None, "/a/out": None}


def test_scopes_on_one_host_do_not_share_cookies(web, study):
    routes = {f"/{n}/": reply('<a href="next">next</a>', Set_Cookie=f"{n}=1; Path=/") for n in "xy"}
    web.site("a.test", routes | {"*": page("leaf")})
    site(study, [f"{HOME}x/", f"{HOME}y/"], scope={"within": "path", "sitemaps": False}).crawl()
    assert cookies_sent(web) == {"/x/": None, "/y/": None, "/x/next": "x=1", "/y/next": "y=1"}


def test_a_site_that_sets_a_cookie_on_every_page_gets_only_the_latest(web, study):
    routes = {f"/{n}": reply(f"page {n}", Set_Cookie=f"c{n}={'x' * 1000}") for n in range(12)}
    web.site("a.test", {"/": page("home", *routes)} | routes)
    site(study).crawl()
    last = cookies_sent(web)[web.hits[-1].path]
    assert len(last) <= MAX_COOKIE_BYTES and f"c{web.hits[-2].path[1:]}=" in last


def test_long_paths_count_towards_a_jars_limit(web, study):
    paths = [f"/{letter * 2500}" for letter in "abc"]
    routes = {f"/{n}": reply(f"page {n}", Set_Cookie=f"c{n}=1; Path={path}") for n, path in enumerate(paths)}
    web.site("a.test", {"/": page("home", *routes, "/last"), "/last": page("last", *paths), "*": page("leaf")} | routes)
    site(study).crawl()
    assert [cookies_sent(web)[path] for path in paths] == [None, "c1=1", "c2=1"]


def test_the_studys_own_cookie_is_not_replaced_and_stays_out_of_the_archive(web, study):
    home = reply('<a href="/a">a</a>', Set_Cookie="id=guest")
    web.site("a.test", {"/": home, "/a": reply('<a href="/b">b</a>', Set_Cookie="more=1"), "/b": page("leaf")})
    wave = site(study, fetch={"headers": {"Cookie": "id=member"}}).crawl()
    assert cookies_sent(web) == {"/": "id=member", "/a": "id=member", "/b": "id=member; more=1"}
    assert wave.problems() == []


def test_pages_that_nothing_links_to_now_are_tried_again_until_they_are_gone(web, study):
    def publish(*linked, **routes):
        posts = {f"/{name}": page(f"The post called {name}.") for name in ("kept", "orphan", "gone", "moved", "down")}
        web.site("a.test", {"/": page("Posts", *linked)} | posts | {f"/{name}": each for name, each in routes.items()})

    def corpus(*waves):
        return sorted(url.removeprefix(HOME) for url in latest(trial.context().study, waves).collect()["url"])

    trial, gone = site(study, extract=True), reply(status=404)
    publish("/kept", "/orphan", "/gone", "/moved", "/down")
    first = trial.crawl("w1")
    publish("/kept", gone=gone, moved=redirect("/"), down=reply(status=500))
    second = trial.crawl("w2")
    assert [second.row(HOME + name)["referrer"] for name in ("kept", "orphan")] == [HOME, None]
    assert wave_comparison(trial.context(), "w2")["lost"] == 2
    assert corpus(first.files, second.files) == ["", "down", "kept", "orphan"]
    assert "We also queued 4 URLs that an earlier wave had reached" in second.read("methods.md").decode()
    assert second.table("sites").select("stopped_by", "sitemaps").row(0) == ("exhausted", 0) and second.problems() == []

    publish("/kept", down=gone)
    third = trial.crawl("w3")
    assert sorted(url.removeprefix(HOME) for url in third.reason_by_url()) == ["", "down", "kept", "orphan"]
    assert corpus(first.files, second.files, third.files) == ["", "kept", "orphan"]


def current(trial, *waves):
    return sorted(latest(trial.context().study, [wave.files for wave in waves]).collect()["url"])


def test_a_deleted_post_that_was_reached_through_a_redirect_leaves_the_corpus(web, study):
    web.site("a.test", {"/": page("Posts", "/post"), "/post": redirect("/post/"), "/post/": page("A post.")})
    trial = site(study, extract=True)
    first = trial.crawl("w1")
    web.site("a.test", {"/": page("Posts"), "*": reply(status=404)})
    assert current(trial, first, trial.crawl("w2")) == [HOME]


def test_no_page_that_has_lost_its_links_is_dropped_as_a_trap(web, study):
    posts = {f"/post/{a}{b}": page(f"The post {a}{b}.") for a in "abcde" for b in "abcdef"}
    web.site("a.test", {"/": page("Posts", *posts)} | posts)
    trial = site(study, extract=True)
    first = trial.crawl("w1")
    web.site("a.test", {"/": page("Posts"), "*": reply("<meta name=robots content=noindex>Withdrawn")})
    assert current(trial, first, trial.crawl("w2")) == [HOME]


def test_a_site_that_moves_to_www_is_in_the_corpus_once(web, study):
    web.site("a.test", {"/": page("Posts", "/post"), "/post": page("A post.")})
    trial, moved = site(study, extract=True), "http://www.a.test/"
    first = trial.crawl("w1")
    web.site("www.a.test", {"/": page("Posts", "/post"), "/post": page("A post.")})
    web.site("a.test", {"/": redirect(moved), "/post": redirect(f"{moved}post")})
    assert current(trial, first, trial.crawl("w2")) == [moved, f"{moved}post"]


def test_a_mirror_is_known_for_one_after_a_restart(web, study):
    stop = threading.Event()

    def post(hit):
        stop.set()
        return page("A post.", "http://www.a.test/")

    for host in ("a.test", "www.a.test"):
        web.site(host, {"/": page("The home page has much to say. " * 9, "/post"), "/post": post})
    trial = site(study)
    with pytest.raises(Interrupted):
        trial.crawl(stop=stop)
    trial.crawl()
    assert web.paths("www.a.test") == ["/"]
