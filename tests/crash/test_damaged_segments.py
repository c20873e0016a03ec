"""A damaged segment is never published. What it held is fetched again, and no more."""

import asyncio
import random
import shutil
import signal
from collections import Counter
from unittest.mock import patch

import pytest

from crawl_pipeline.crawl import recorder
from crawl_pipeline.crawl.explore.files import FileExplorer
from crawl_pipeline.crawl.scheduler import NotNow
from crawl_pipeline.demo.answers import in_turn, page, redirect, reply
from crawl_pipeline.errors import Interrupted, NotDue, OwnFault
from crawl_pipeline.stages import passes
from crawl_pipeline.stages.repair import MOST_REPAIRS
from crawl_pipeline.storage.ledger.journal import SegmentDamaged
from crawl_pipeline.storage.store import disk
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.storage.wave.heads import read_head
from tests.crash import victim
from tests.crash.damage import (
    HARMS,
    fetched,
    harm,
    harm_record,
    records_of,
    repair_without_packing,
    repairs_in,
    segments_of,
)
from tests.crash.scene import assert_all_fetched_once, essence, leftovers, mixed_seeds, page_hits, plain_seeds
from tests.crash.test_recovery import die_after, journal_of
from tests.crawl.test_spellings import by_scheme, hang_up
from tests.trial import first_pass, retry_passes, seed_list, warc_files

RETRIED = ("http://busy.test/", "http://tree.test/8")


@pytest.fixture
def small_segments(monkeypatch):
    victim.hurry(monkeypatch.setattr)
    monkeypatch.setattr(recorder, "SEAL_CAPTURES", 2)


@pytest.mark.parametrize("store_url", ["local", "moto"], indirect=True)
def test_only_the_damaged_page_is_fetched_again(web, study, store_url, caplog):
    seeds = plain_seeds(web, sites=2, pages=3)
    trial = study(seeds, store=store_url)
    harm_record(fetched(trial), seeds[1])

    wave = trial.crawl()

    assert_all_fetched_once(wave, seeds)
    assert page_hits(web) == Counter([*seeds, seeds[1]])
    (repair,) = wave.interruptions()
    assert (repair["shards"], repair["in_flight"]) == ([0], 1)
    assert "0000000-1.warc.gz is damaged" in repair["cause"] and repair["cause"] in caplog.text


def test_robots_txt_and_a_superseded_attempt_cost_no_request(web, study):
    web.site("a.test", {"/": in_turn(reply(status=503), page("at last"))})
    trial = study(["http://a.test/"], retry={"attempts": 2})
    store = fetched(trial)
    harm_record(store, "http://a.test/robots.txt")
    harm_record(store, "http://a.test/")
    web.hits.clear()

    wave = trial.crawl()

    assert (web.hits, wave.problems()) == ([], [])
    assert wave.table("attempts")["reason"].to_list() == ["http_503", "ok"]
    assert wave.table("index")["fetch_status"].to_list() == [200]
    assert repairs_in(wave)[0]["cause"].endswith("records dropped: 2; URLs taken back: 0")


def test_a_repaired_url_has_all_its_attempts(web, study):
    web.site("a.test", {"/": in_turn(page("lost"), reply(status=503), page("again"))})
    trial = study(["http://a.test/"], retry={"attempts": 2})
    harm_record(fetched(trial), "http://a.test/")
    wave = trial.crawl()
    assert wave.table("attempts").select("pass", "reason").rows() == [(1, "http_503"), (2, "ok")]
    assert b"again" in wave.body("http://a.test/") and wave.problems() == []


def test_packing_waits_for_a_distant_pass_and_can_be_repeated_alone(web, study):
    web.site("a.test", {"/": in_turn(page("lost"), reply(status=503))})
    trial = study(["http://a.test/"], retry={"attempts": 2, "wait": "1h"})
    harm_record(fetched(trial), "http://a.test/")
    for _ in range(2):  # as a backfill does
        with pytest.raises(NotDue):
            warc_files(trial.context(), "w1", 0)
    assert web.paths("a.test") == ["/", "/"]


@pytest.mark.parametrize("limit", [{"pages_per_site": 2}, {"time_per_site": "0.001s"}])
def test_a_spent_budget_neither_refuses_a_repaired_page_nor_grows(web, study, limit):
    web.site("a.test", {"/sitemap.xml": reply(status=404), "*": page("any", "/1", "/2", "/3")})
    undisturbed, trial = (study(["http://a.test/"], mode="site", extract=False, limits=limit) for _ in range(2))
    harm_record(fetched(trial), "http://a.test/")
    assert essence(trial.crawl()) == essence(undisturbed.crawl())


@pytest.mark.parametrize(("damaged", "fetches"), [("/robots.txt", 1), ("/", 2)])
def test_a_page_that_is_carried_over_to_the_next_attempt(web, study, damaged, fetches):
    web.site("a.test", {"/": by_scheme([hang_up], [page("plain")])})
    trial = study(["a.test"], retry={"attempts": 2})
    seed_list(context := trial.context(), "w1")
    first_pass(context, "w1", 0)
    harm_record(context.store, f"http://a.test{damaged}")
    with patch.object(passes, "_crawl", side_effect=[SegmentDamaged, Interrupted]), pytest.raises(Interrupted):
        retry_passes(context, "w1", 0)  # repairs the shard while the page is being carried over
    wave = trial.crawl()
    assert (wave.problems(), wave.row("a.test")["attempts"]) == ([], 2) and b"plain" in wave.body("a.test")
    assert sum(hit.path == "/" and not hit.tls for hit in web.hits) == fetches


def test_a_revisit_record_is_made_again(web, study):
    seeds = plain_seeds(web, sites=1, pages=2)
    trial = study(seeds, revisit=True)
    trial.crawl("w0")
    harm_record(fetched(trial), seeds[0])
    wave = trial.crawl()
    assert (wave.problems(), wave.table("outcomes")["revisit_of"].to_list()) == ([], ["w0", "w0"])


def test_a_parked_page_that_cannot_be_read_back_is_fetched_again(web, study, monkeypatch):
    async def stop(explorer, visit):
        """As the renderer does when the pass stops."""
        context.stop.set()
        await asyncio.sleep(0.2)
        raise NotNow(visit.pending.host)

    seeds = plain_seeds(web, sites=1, pages=1)
    trial = study(seeds, files={"fetch": ["pdf"]})
    seed_list(context := trial.context(), "w1")
    with monkeypatch.context() as patches, pytest.raises(Interrupted):
        patches.setattr(FileExplorer, "inspect", stop)
        first_pass(context, "w1", 0)
    harm_record(context.store, seeds[0])
    first_pass(trial.context(), "w1", 0)
    assert page_hits(web).total() == 2
    assert_all_fetched_once(trial.crawl(), seeds)


@pytest.mark.parametrize("file", ["warc", "changes"])
def test_close_fetches_nothing(web, study, file):
    seeds = plain_seeds(web, sites=1, pages=2)
    trial = study(seeds)
    store = fetched(trial)
    if file == "warc":
        harm_record(store, seeds[0])
    else:
        harm(store, records_of(store, seeds[0])[0][0].changes, "changed")
    web.hits.clear()
    wave = trial.crawl(closing=True)
    assert (web.hits, wave.problems(), wave.manifest.closed) == ([], [], True)
    assert wave.row(seeds[0])["reason"] == "not_attempted"
    assert repairs_in(wave)[0]["in_flight"] == wave.reasons()["not_attempted"]


def test_a_local_segment_that_is_damaged_between_runs(web, study):
    seeds = plain_seeds(web, sites=1, pages=8, seconds=0.02)
    trial = study(seeds)
    assert victim.run(trial, die_after, 4) == -signal.SIGKILL
    (segment,) = journal_of(trial).glob("*.warc.gz")
    harm(LocalStore(segment.parent), segment.name, "changed", segment.stat().st_size // 2)
    wave = trial.crawl()
    assert_all_fetched_once(wave, seeds)
    assert repairs_in(wave)[0]["in_flight"] in (1, 2)


def a_list(web):
    web.site("parked.test", {"/": redirect("http://lot.test/")})
    web.site("lot.test", {"/": page("for sale"), "/ads.txt": reply("none", content_type="text/plain")})
    return [*mixed_seeds(web), "parked.test"], {"paths": ["/ads.txt"]}


def a_site(web):
    tree = {f"/{n}": page(f"page {n}", "/0", *(f"/{2 * n + k}" for k in (1, 2) if n < 5)) for n in range(11)}
    tree["/2"] = reply('<a href="/5">5</a> <a href="/6">6</a> <a href="/logo.png">logo</a>')
    tree["/6"] = reply('<img src="/logo.png">')
    tree |= {"/7": redirect("/new"), "/new": page("new"), "/8": reply(status=503)}
    web.site("tree.test", tree | {"/logo.png": reply("image", content_type="image/png")})
    web.site("other.test", {f"/{n}": page(f"other {n}", f"/{min(n + 1, 3)}") for n in range(4)})
    return ["http://tree.test/0", "http://other.test/0"], {"mode": "site", "requisites": True, "extract": False}


def a_feed(web):
    items = "".join(f"<item><link>http://news.test/{n}</link></item>" for n in range(6))
    feed = reply(f'<rss version="2.0"><channel>{items}</channel></rss>', content_type="application/rss+xml")
    web.site("news.test", {"/feed": feed, "*": lambda hit: page(hit.path)})
    return ["http://news.test/feed"], {"mode": "feed", "extract": False}


def lasting(wave):
    """The essence, less what a repair may drop or repeat: the records of superseded attempts, and probes."""
    found = essence(wave)
    found["captures"] = {
        (kind, url): 1 <= count <= 2 if url in RETRIED else count
        for (kind, url), count in found["captures"].items()
        if "/no-such-page" not in url
    }
    return found


@pytest.mark.parametrize(("scene", "rounds"), [(a_list, 3), (a_site, 5), (a_feed, 2)])
def test_any_damage_leaves_the_wave_as_it_would_have_been(web, study, small_segments, scene, rounds):
    seeds, settings = scene(web)
    trial = study(seeds, retry={"attempts": 2}, **settings)
    store = fetched(trial)
    shutil.copytree(trial.folder, sound := trial.folder.with_name("sound"))
    expected = lasting(trial.crawl())
    assert expected["problems"] == []
    for seed in range(rounds):
        chance = random.Random(f"{scene.__name__} {seed}")
        shutil.rmtree(trial.folder)
        shutil.copytree(sound, trial.folder)
        segments, done = segments_of(store), []
        for segment in chance.sample([segments[0], chance.choice(segments), segments[-1]], chance.randint(1, 3)):
            key, how = chance.choice(segment[1:]), chance.choice(list(HARMS))
            harm(store, key, how, int(chance.random() * len(store.get(key) or b"")))
            done.append((key, how))
        if chance.random() < 0.5:
            shutil.rmtree(journal_of(trial))
        wave = trial.crawl()
        assert lasting(wave) == expected, done
        assert len(repairs_in(wave)) <= 1 and leftovers(trial) == []


def test_pages_found_after_lost_changes_are_kept_under_their_new_ids(web, study, small_segments):
    async def once_the_other_site_is_sealed(hit):
        while not records_of(trial.context().store, "http://a.test/1"):
            await asyncio.sleep(0.05)
        return page("b", "/1")

    web.site("a.test", {"/": page("a", "/1"), "/1": redirect("/2"), "/2": page("a2")})
    web.site("b.test", {"/": once_the_other_site_is_sealed, "/1": page("b1")})
    trial = study(["http://a.test/", "http://b.test/"], mode="site", extract=False, scope={"sitemaps": False})
    store = fetched(trial)
    harm(store, records_of(store, "http://a.test/")[0][0].changes, "deleted")
    web.hits.clear()
    wave = trial.crawl()
    assert (wave.problems(), wave.reasons(), web.paths("b.test")) == ([], {"ok": 4}, [])
    assert b"b1" in wave.body("http://b.test/1") and repairs_in(wave)[0]["in_flight"] == 2


def test_discoveries_are_not_lost_with_the_changes_of_a_page_that_was_repaired_before(web, study):
    seeds, settings = a_feed(web)
    trial = study(seeds, **settings)
    harm_record(store := fetched(trial), seeds[0])
    repair_without_packing(trial)
    harm(store, segments_of(store)[0].changes, "deleted")
    assert trial.crawl().reasons() == {"ok": 7}


def die_at_write(context, number):
    writes = iter(range(number, -(10**6), -1))

    def count(side, _, target):
        if side == "after" and "/segments/" in str(target) and next(writes) == 0:
            victim.die()

    victim.around(disk, "move", count)
    victim.around(context.store, "delete", lambda side, keys: side == "before" and victim.die())


def test_a_kill_after_each_write_of_a_repair(web, study):
    seeds = plain_seeds(web, sites=1, pages=3)
    trial = study(seeds)
    store, kills = fetched(trial), 0
    harm_record(store, seeds[0])
    while read_head(store, "w1", "shard-0").repaired_at is None:
        assert victim.run(trial, die_at_write, kills) == -signal.SIGKILL
        kills += 1
    wave = trial.crawl()
    assert_all_fetched_once(wave, seeds)
    assert kills >= 5 and len(repairs_in(wave)) == 1 and page_hits(web) == Counter([*seeds, seeds[0]])
    assert leftovers(trial) == []


def test_a_store_that_keeps_damaging_ends_in_an_error_until_it_is_mended(web, study, monkeypatch):
    seeds = plain_seeds(web, sites=1, pages=1)
    trial, put_file = study(seeds), LocalStore.put_file

    def put_badly(store, key, path):
        put_file(store, key, path)
        if "/segments/" in key:
            harm(store, key, "emptied")

    with monkeypatch.context() as patches:
        patches.setattr(LocalStore, "put_file", put_badly)
        for _ in range(2):  # the second try asks the site for nothing
            with pytest.raises(OwnFault, match="keeps damaging or losing files"):
                trial.crawl()
            assert page_hits(web).total() == 1 + MOST_REPAIRS
    assert_all_fetched_once(trial.crawl(command="another"), seeds)
