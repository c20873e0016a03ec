import json

import pytest

from crawl_pipeline.api import open_study
from crawl_pipeline.crawl.explore import feeds
from crawl_pipeline.demo.answers import in_turn, page, reply
from crawl_pipeline.tables import writing
from crawl_pipeline.tables.writing import write_part
from tests.trial import SHARD_STAGES, seed_list

SOUND = reply(b"ID3" * 2000, Content_Type="audio/mpeg")


def rss(*items):
    return f"<rss><channel>{''.join(f'<item>{item}</item>' for item in items)}</channel></rss>"


def naming(*links):
    return reply("".join(f'<link rel=alternate type=application/rss+xml title="{t}" href={href}>' for t, href in links))


def test_enclosures_are_fetched_once_if_wanted_and_otherwise_cited(web, study):
    feed = rss(
        "<title>One</title><link>/notes</link><enclosure url='/by-name.mp3' type='application/octet-stream'/>",
        "<link>/by-type</link><enclosure url='/by-type' type='audio/mpeg'/>",
        "<enclosure url='/sound.mp4' type='audio/mp4'/><enclosure url='/unsaid'/>",
        "<enclosure url='/film' type='video/mp4'/><media:content url='/cover' medium='image'/>",
        "<media:content url='/player' type='text/html'/>",
    )
    web.site("pod.test", {"/feed": reply(feed), "/notes": page("notes"), "*": SOUND})
    trial = study(["http://pod.test/feed"], mode="feed", files={"fetch": ["audio"]}, fetch={"max_body": "1kB"})
    wanted, cited = (
        ("by-name.mp3", "by-type", "sound.mp4", "unsaid"),
        {"film": "video", "cover": "image", "player": "other"},
    )

    def files(wave):
        rows = wave.table("outcomes").filter(kind="file", truncated=False).select("url", "label", "reason").rows()
        return {url.rpartition("/")[2]: (label, reason) for url, label, reason in rows}

    only_cited = {name: (kind, "file") for name, kind in cited.items()}
    assert files(first := trial.crawl("w1")) == dict.fromkeys(wanted, ("audio", "ok")) | only_cited
    assert first.table("items").filter(title="One")["enclosures"].to_list() == [["http://pod.test/by-name.mp3"]]
    assert trial.crawl("w2").reasons() == {"ok": 1, "seen_before": 5, "file": 3}
    assert sorted(web.paths("pod.test")) == sorted(f"/{name}" for name in (*wanted, "notes", "feed", "feed"))


def test_feeds_are_asked_for_read_whole_and_said_to_be_cut(web, study, monkeypatch):
    monkeypatch.setattr(feeds, "MAX_FEED_BYTES", 50_000)
    log = rss(*(f"<guid>same</guid><link>/log?utm_source=x#v{n}</link>" for n in range(3)))
    long = [{"id": n, "content_text": "x" * 1000} for n in range(100)]
    routes = {
        "/negotiated": lambda hit: reply(log) if hit.headers["accept"].startswith("application/rss") else page("no"),
        "/large": reply(rss(*(f"<title>{n}</title><description>{'x' * 1000}</description>" for n in range(40)))),
        "/cut": reply(
            json.dumps({"version": "https://jsonfeed.org/version/1", "items": long}), Content_Type="application/json"
        ),
    }
    web.site("a.test", routes | {"/log": lambda hit: page(f"Asked for as {hit.headers['accept']}")})
    fetch = {"max_body": "10kB", "strip_params": ["utm_source"]}
    trial = study([f"http://a.test{path}" for path in routes], mode="feed", fetch=fetch, files={"fetch": ["pdf"]})
    wave = trial.crawl()
    counts = wave.table("items").group_by("feed", "truncated").len().sort("feed").drop("feed").rows()
    assert counts == [(True, 48), (False, 40), (False, 3)]
    assert wave.row("http://a.test/cut")["detail"] == "the feed was read only in part (items read: 48)"
    assert b"1 feed only in part" in wave.read("methods.md") and b"Feeds read only in part" in wave.read("report.html")
    joined = open_study(trial.file).query("SELECT fragment, text FROM items JOIN latest USING (url) ORDER BY 1")
    assert joined["fragment"].to_list() == ["v0", "v1", "v2"] and "as text/html" in joined["text"][0]


def test_the_studys_own_accept_stands(web, study):
    web.site("a.test", {"/": reply(rss())})
    study(["http://a.test/"], mode="feed", fetch={"headers": {"Accept": "text/xml"}}).crawl()
    assert {hit.headers["accept"] for hit in web.hits} == {"text/xml"}


def test_the_feed_of_posts_is_preferred(web, study):
    pages = {
        "title": [("Comments on: Hello", "/hello/feed"), ("Blog", "/wanted")],
        "path": [("", "/feeds/comments/default"), ("", "/wanted")],
        "query": [("", "/?feed=comments-rss2"), ("", "/wanted")],
        "german": [("Kommentar-Feed", "/k"), ("Feed", "/wanted")],
        "name": [("No Comment: Comments Feed", "/c"), ("No Comment: Feed", "/wanted")],
        "commentary": [("Commentary", "/wanted"), ("Podcast", "/p")],
        "only": [("Comments", "/wanted")],
    }
    for name, links in pages.items():
        web.site(f"{name}.test", {"/": naming(*links), "*": reply(rss())})
    study([f"http://{name}.test/" for name in pages], mode="feed").crawl()
    assert {name: web.paths(f"{name}.test") for name in pages} == {name: ["/", "/wanted"] for name in pages}


def test_items_that_an_older_release_drafted_get_the_later_columns(web, study):
    def without_them(rows, path):
        write_part(rows.drop("fragment", "enclosures", "truncated") if "feed" in rows else rows, path)

    for n in range(8):
        web.site(f"site{n}.test", {"/": reply(rss("<title>One</title>"))})
    trial = study([f"http://site{n}.test/" for n in range(8)], shards=2, mode="feed")
    seed_list(context := trial.context(), "w1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "write_part", without_them)
        for stage in SHARD_STAGES:
            stage(context, "w1", 0)
    items = trial.crawl().table("items")
    assert len(items) == 8 and set(items["truncated"]) == {None, False}


def test_an_episode_that_failed_is_asked_for_again_after_its_feed_dropped_it(web, study):
    feed = in_turn(reply(rss("<enclosure url='/1.mp3'/><enclosure url='/1.png'/>")), reply(rss()))
    web.site("pod.test", {"/feed": feed, "/1.mp3": in_turn(reply(status=500), SOUND)})
    trial = study(["http://pod.test/feed"], mode="feed", files={"fetch": ["audio"]})
    assert trial.crawl("w1").row("http://pod.test/1.mp3")["state"] == "failed"
    assert trial.crawl("w2").reason_by_url() == {"http://pod.test/feed": "ok", "http://pod.test/1.mp3": "ok"}


def test_an_item_whose_page_is_named_like_a_file_is_fetched(web, study):
    links = "/wiki/Node.js", "/wiki/File:Harbour.jpg", "/report.pdf"
    web.site("a.test", {"/feed": reply(rss(*(f"<link>{link}</link>" for link in links))), "*": page("About it")})
    wave = study(["http://a.test/feed"], mode="feed").crawl()
    assert [wave.row(f"http://a.test{link}")["reason"] for link in links] == ["ok", "ok", "file"]


def test_old_items_do_not_keep_new_ones_out_of_the_queue(web, study):
    web.site("a.test", {"/feed": reply(rss(*(f"<link>/{n}</link>" for n in range(6)))), "*": page("An item")})
    trial = study(["http://a.test/feed"], mode="feed", limits={"queue_per_site": 3})
    assert [trial.crawl(wave).reasons()["ok"] for wave in ("w1", "w2")] == [4, 4]
    assert sorted(web.paths("a.test")) == [*(f"/{n}" for n in range(6)), "/feed", "/feed"]
