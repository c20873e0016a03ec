import shutil

from crawl_pipeline.archive.reader import Place
from crawl_pipeline.demo.answers import in_turn, page, reply, robots

HOME = "http://a.test/"
NOT_MODIFIED = b"HTTP/1.1 304 Not Modified\r\nX-Fresh: new\r\n\r\n"


def tagged(body, **headers):
    return lambda hit: (
        NOT_MODIFIED if hit.headers.get("if-none-match") == '"v1"' else reply(body, ETag='"v1"', **headers)
    )


def rss(*names, extra="", host="blog.test"):
    items = "".join(f"<item><title>{name}</title><link>http://{host}/{name}</link></item>" for name in names)
    return f'<rss version="2.0"><channel>{extra}{items}</channel></rss>'


def warc_headers(wave, url):
    row = wave.row(url)
    place = wave.files.keys[row["warc_filename"]], row["warc_record_offset"], row["warc_record_length"]
    with wave.files.archive.read(Place(*place)).open() as record:
        return record.rec_headers


def test_revisits_point_at_the_original_several_waves_back(web, study):
    def dated(hit):
        return (
            NOT_MODIFIED
            if "if-modified-since" in hit.headers
            else reply("d", Last_Modified="Mon, 01 Jan 2024 00:00:00 GMT")
        )

    routes = {
        "/tagged": tagged("t", X_Old="kept"),
        "/dated": dated,
        "/same": page("s"),
        "/edited": in_turn(page("1"), page("2")),
    }
    web.site("a.test", routes)
    trial = study([f"http://a.test{path}" for path in routes], revisit=True)
    first, _, third = (trial.crawl(wave) for wave in ("w1", "w2", "w3"))

    rows = third.table("outcomes").sort("seed_row").select("reason", "status", "revisit_of").rows()
    assert rows == [("ok", 304, "w1"), ("ok", 304, "w1"), ("ok", 200, "w1"), ("ok", 200, "w2")]
    for path, profile in (("tagged", "server-not-modified"), ("same", "identical-payload-digest")):
        revisit, original = warc_headers(third, HOME + path), warc_headers(first, HOME + path)
        assert revisit["WARC-Type"] == "revisit" and revisit["WARC-Profile"].endswith(profile)
        assert (revisit["WARC-Refers-To"], revisit["WARC-Refers-To-Date"]) == (
            original["WARC-Record-ID"],
            original["WARC-Date"],
        )
    headers = third.table("headers").filter(url=f"{HOME}tagged").select("name", "value", "inherited").rows()
    assert {("x-fresh", "new", False), ("x-old", "kept", True)} <= set(headers)
    assert third.problems() == []

    shutil.rmtree(first.folder)
    assert "w1" in third.problems()[0].path
    fourth = trial.crawl("w4")
    assert fourth.body(f"{HOME}tagged") == b"t" and fourth.problems() == []


def test_a_page_whose_original_is_lost_is_captured_anew(web, study):
    web.site("a.test", {"/": tagged("body")})
    trial = study([HOME], revisit=True)
    next(trial.crawl("w1").folder.glob("warc/*")).unlink()
    wave = trial.crawl("w2")
    assert (wave.row(HOME)["status"], wave.body(HOME)) == (200, b"body")


def test_a_304_that_was_not_asked_for_is_no_success(web, study):
    web.site("a.test", {"/": NOT_MODIFIED})
    assert study([HOME], revisit=True).crawl().reasons() == {"http_304": 1}


def test_an_unchanged_site_gives_the_same_pages_twice(web, study):
    web.site("a.test", {"/": tagged("<a href=/a>a</a>"), "/a": tagged("<a href=/b>b</a>"), "/b": tagged("end")})
    trial = study([HOME], mode="site", revisit=True)
    first, second = trial.crawl("w1"), trial.crawl("w2")
    assert first.reason_by_url() == second.reason_by_url() and second.table("outcomes")["status"].to_list() == [304] * 3


def test_the_freshness_budget_goes_to_the_pages_that_change(web, study):
    for n in range(6):
        web.site(f"site{n}.test", {"/": (lambda hit: page(f"news {hit.nth}")) if n < 2 else page("still")})
    trial = study([f"http://site{n}.test/" for n in range(6)], shards=3)
    for wave in ("w1", "w2", "w3"):
        trial.crawl(wave)
    trial.configure(freshness={"budget": 2})
    reasons = trial.crawl("w4").reason_by_url()
    assert [reasons[f"http://site{n}.test/"] for n in range(6)] == ["ok"] * 2 + ["not_due"] * 4


def test_a_page_that_is_not_due_still_leads_to_those_that_are(web, study):
    web.site(
        "a.test",
        {
            "/": page("home", "/news"),
            "/news": lambda hit: page(f"news {hit.nth}", f"/new-{'x' * hit.nth}"),
            "*": page("x"),
        },
    )
    trial = study([HOME], mode="site", extract=False, scope={"sitemaps": False})
    trial.crawl("w1")
    trial.crawl("w2")
    trial.configure(freshness={"budget": 1})
    not_due = dict.fromkeys([HOME, f"{HOME}new-x", f"{HOME}new-xx"], "not_due")
    assert trial.crawl("w3").reason_by_url() == not_due | {f"{HOME}news": "ok", f"{HOME}new-xxx": "ok"}


def test_a_feed_wave_fetches_new_items_and_those_that_failed(web, study):
    feed = in_turn(reply(rss("one", "flaky")), reply(rss("one", "two")))
    web.site(
        "blog.test", {"/feed": feed, "/flaky": in_turn(reply(status=500), page("ok")), "*": page("post", "/about")}
    )
    trial = study(["http://blog.test/feed"], mode="feed")
    trial.crawl("w1")
    reasons = {url.rpartition("/")[2]: reason for url, reason in trial.crawl("w2").reason_by_url().items()}
    assert reasons == {"feed": "ok", "one": "seen_before", "two": "ok", "flaky": "ok"}
    assert sorted(web.paths("blog.test")) == ["/feed", "/feed", "/flaky", "/flaky", "/one", "/two"]


def test_a_feed_is_found_from_a_home_page_and_asked_conditionally(web, study):
    home = reply('<link rel=alternate type="application/rss+xml" href=/feed><a href=/about>about</a>')
    web.site("blog.test", {"/": home, "/feed": tagged(rss("post", host="other.test"))})
    web.site("other.test", {"/post": page("post")})
    web.site("plain.test", {"/": page("no feed here")})
    trial = study(["http://blog.test/", "http://plain.test/"], mode="feed")
    assert trial.crawl("w1").row("http://other.test/post")["referrer"] == "http://blog.test/feed"
    second = trial.crawl("w2")
    assert (second.row("http://blog.test/feed")["status"], web.paths("other.test")) == (304, ["/post"])
    assert second.row("http://plain.test/")["detail"] == "not a feed, and it names none"


def test_a_feeds_ttl_is_kept(web, study):
    web.site("blog.test", {"/feed": reply(rss(extra="<ttl>60</ttl>"))})
    trial = study(["http://blog.test/feed"], mode="feed")
    trial.crawl("w1")
    assert trial.crawl("w2").reasons() == {"not_due": 1} and web.paths("blog.test") == ["/feed"]
    assert not trial.wave("w2").manifest.is_empty


def test_items_stay_known_when_their_feed_moves_in_a_repinned_list(web, study):
    web.site("blog.test", {"*": page("post")})
    for n in range(4):
        web.site(f"feeds{n}.test", {"/": reply(rss("one"))})
    trial = study([], mode="feed", shards=3)
    trial.configure(seeds={"source": "seeds.txt", "repin": True})
    for n in range(4):
        trial.write_seeds([f"http://feeds{n}.test/"])
        trial.crawl(f"w{n}")
    assert web.paths("blog.test") == ["/one"]


def test_the_feeds_alone(web, study):
    web.site("blog.test", {"/feed": reply(rss("one"))})
    wave = study(["http://blog.test/feed"], mode="feed", feeds={"fetch_items": False}).crawl()
    assert wave.reasons() == {"ok": 1} and web.paths("blog.test") == ["/feed"]


def test_the_sitemaps_in_robots_txt_are_read_though_the_seed_is_not_due(web, study):
    routes = {"/robots.txt": robots(f"Sitemap: {HOME}map.txt"), "/map.txt": robots(f"{HOME}news")}
    web.site("a.test", routes | {"/": page("home"), "/news": lambda hit: page(f"news {hit.nth}")})
    trial = study([HOME], mode="site", extract=False)
    trial.crawl("w1")
    trial.crawl("w2")
    trial.configure(freshness={"budget": 1})
    assert trial.crawl("w3").reason_by_url() == {HOME: "not_due", f"{HOME}news": "ok"}
