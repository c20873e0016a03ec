"""History as it is handed from wave to wave, held against a plain reading of every wave's rows."""

import random
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from crawl_pipeline.crawl import not_due
from crawl_pipeline.crawl.history import open_history
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.formats import encode
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.storage.wave.records import ListedFile, Manifest, PinnedList
from crawl_pipeline.study import StudySettings
from crawl_pipeline.tables.schemas.crawl import HEADERS, INDEX, OUTCOMES

URLS = [f"http://a.test/{number}" for number in range(6)]


def hour(number):
    return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=number)


class Past:
    """A study whose waves are written as tables, without a crawl. Wave `wN` begins at hour N."""

    def __init__(self, store_url, folder, **settings):
        self.study = StudySettings(name="s", contact="mailto:a@b.test", seeds="s.txt", store=store_url, **settings)
        self.store, self.folder, self.waves = open_store(self.study), folder, {}

    def publish(self, number, bodies, hours=0.5, changefreq=None):
        """`bodies` names, for each URL that was reached, the wave that holds its body."""
        name, began = f"w{number}", hour(number)
        tables = {OUTCOMES: [], INDEX: [], HEADERS: []}
        for place, (url, holder) in enumerate(bodies.items()):
            row = {"url_id": place, "url": url, "warc_filename": "warc/0", "warc_record_offset": place}
            row |= {"final_url": url, "shard": 0, "kind": "seed", "reason": "ok", "status": 200, "truncated": False}
            row |= {"attempts": 1, "fetched_at": began, "fetch_time": began, "sitemap_changefreq": changefreq}
            row |= {"content_digest": holder, "original_wave": None if holder == name else holder}
            row |= {"final": True, "name": "etag", "value": name}
            for rows in tables.values():
                rows.append(row)
        for table, rows in tables.items():
            with self.store.writer(f"waves/{name}/{table.name}/0.parquet") as file:
                pl.from_dicts(rows, table.schema).write_parquet(file)
        paths = ["warc/0", *(f"{table.name}/0.parquet" for table in tables)]
        files, seeds = [ListedFile(path, 0, str(bodies)) for path in paths], PinnedList("", 0, "", "", {}, "", began)
        manifest = Manifest("s", name, began, hour(number + hours), False, seeds, 0, {}, "", {}, [], 0, {}, {}, files)
        self.store.put(layout.manifest(name), encode(manifest))
        self.waves[number] = bodies, hours

    def delete(self, number):
        self.store.delete_prefix(layout.published(f"w{number}"))
        return self.waves.pop(number)

    def seen_at(self, number):
        """What a wave that begins then is told of each URL: when it was reached, its ETag, and its body's wave."""
        start, seen = SimpleNamespace(wave=f"w{number}", started_at=hour(number)), {}
        with open_history(self.study, self.store, start, 0, Path(tempfile.mkdtemp(dir=self.folder))) as history:
            for url in URLS:
                reached, capture = history.reached(url), history.capture(url)
                seen[url] = reached and reached.time, capture and (capture.etag, capture.original.wave)
        return seen

    def true_at(self, number):
        waves = {n: bodies for n, (bodies, hours) in sorted(self.waves.items(), reverse=True) if n + hours <= number}
        names = {f"w{n}" for n in waves}
        return {
            url: (
                next((hour(n).timestamp() for n in waves if url in waves[n]), None),
                next(((f"w{n}", waves[n][url]) for n in waves if waves[n].get(url) in names), None),
            )
            for url in URLS
        }

    def crawl(self, number, urls, changed=(), **options):
        seen = self.seen_at(number)
        assert seen == self.true_at(number)
        bodies = {url: seen[url][1][1] if seen[url][1] and url not in changed else f"w{number}" for url in urls}
        self.publish(number, bodies, **options)

    def reads(self, action):
        """Counts the requests for each wave's files, and for the others."""
        counts, location, get = Counter(), self.store.location, self.store.get_versioned
        with pytest.MonkeyPatch.context() as patch:
            for name, method in (("location", location), ("get_versioned", get)):

                def counted(key="", method=method):
                    counts[key.split("/")[1] if key.startswith("waves/") else "other"] += 1
                    return method(key)

                patch.setattr(self.store, name, counted)
            action()
        return counts


@pytest.fixture
def past(tmp_path):
    return Past(str(tmp_path / "data"), tmp_path, revisit=True)


def test_whatever_befalls_the_waves_the_history_is_what_they_say(past):
    chance, deleted = random.Random(1), {}
    for number in range(18):
        match number % 6:
            case 3:
                oldest = min(past.waves)
                deleted[oldest] = past.delete(oldest)
            case 4 if number % 12 == 4:
                past.delete(chance.choice(sorted(past.waves)))
            case 5 if number % 12 == 5:
                put_back, (bodies, hours) = deleted.popitem()
                past.publish(put_back, bodies, hours)
        urls = chance.sample(URLS, 3)
        past.crawl(number, urls, changed=urls[:1], hours=chance.choice([0.5, 0.5, 2.5]))
    assert past.seen_at(12) == past.true_at(12)  # a wave that was left half done
    assert len(list(past.store.list(layout.HISTORY))) == 3


@pytest.mark.parametrize("mode", ["list", "feed"])
def test_a_wave_reads_no_more_for_having_more_before_it(tmp_path, mode):
    past, reads = Past(str(tmp_path / "data"), tmp_path, revisit=True, mode=mode), []
    past.publish(0, dict.fromkeys(URLS, "w0"))
    for last in (6, 14):
        for number in range(len(past.waves), last):
            past.publish(number, {URLS[0]: "w0"})
        past.crawl(last, URLS[:1])  # catches up
        reads.append(past.reads(lambda last=last: past.seen_at(last + 1)))
    assert reads[0].total() == reads[1].total() and "w0" not in reads[1]
    assert past.seen_at(15)[URLS[1]] == (hour(0).timestamp(), ("w0", "w0"))


def test_deleting_the_oldest_wave_costs_no_catching_up(past):
    for number in range(3):
        past.crawl(number, URLS[number : number + 2])
    past.delete(0)
    assert past.reads(lambda: past.crawl(3, URLS)).keys() == {"w2", "other"}


def test_an_old_wave_that_loses_its_manifest_or_is_crawled_again_is_noticed(store_url, tmp_path):
    past = Past(store_url, tmp_path, revisit=True)
    past.publish(0, {URLS[0]: "w0"})
    past.publish(1, {URLS[1]: "w1"})
    past.crawl(2, URLS[:2])
    past.store.delete([layout.manifest("w0")])
    del past.waves[0]
    past.publish(1, {URLS[2]: "w1"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("crawl_pipeline.crawl.history.OWED_FOR_WAVES", 1)  # or both would be read for being recent
        assert past.seen_at(3) == past.true_at(3)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:40] + b"?" + data[41:],
        lambda data: data[:-60] + bytes([data[-60] ^ 1]) + data[-59:],
    ],
)
def test_what_is_damaged_is_made_again(past, damage):
    past.publish(0, {URLS[0]: "w0"})
    past.crawl(1, URLS[:2])
    for key, _ in past.store.list(layout.HISTORY):
        past.store.put(key, damage(past.store.get(key)))
    assert past.seen_at(2) == past.true_at(2)
    assert past.reads(lambda: past.seen_at(2)).keys() == {"other"}


def test_a_wave_goes_on_though_its_rollup_cannot_be_stored(past, monkeypatch):
    def refuse(key):
        raise OwnFault("no room")

    past.publish(0, {URLS[0]: "w0"})
    monkeypatch.setattr(past.store, "writer", refuse)
    assert past.seen_at(1) == past.true_at(1)


def test_the_latest_waves_are_found_without_reading_the_others(past):
    for number in (9, 10, 8):
        past.publish(number, {URLS[0]: "w8"})
    Catalogue(past.store).save()
    assert [each.wave for each in Catalogue(past.store).newest_first()] == ["w10", "w9", "w8"]
    assert past.reads(lambda: next(Catalogue(past.store).newest_first(hour(10)))).keys() == {"w9", "other"}


def test_freshness_goes_by_the_last_visits_and_the_last_hint_however_old(past, tmp_path, monkeypatch):
    def costs(number):
        not_due.write_not_due(Catalogue(past.store), hour(number), seeds, budget=0, shards=1, target=tmp_path / "out")
        Catalogue(past.store).save()
        return dict(pl.read_parquet(tmp_path / "out").select("url", "cost").rows())

    monkeypatch.setattr(not_due, "MOST_VISITS", 3)
    pl.DataFrame({"url": URLS, "problem": None}).write_parquet(seeds := tmp_path / "seeds")
    past.publish(0, {URLS[0]: "w0", URLS[3]: "w0"}, changefreq="hourly")
    for number in range(1, 7):
        costs(number)
        past.publish(number, {URLS[0]: "w0", URLS[1]: "w1", URLS[2]: f"w{number}"})
    assert past.reads(lambda: costs(7)).keys() == {"w6", "other"}

    def cost(changed, changefreq, waited=1, visits=3):
        rate = not_due.change_rate([(3600, changed)] * (visits - 1), not_due.prior_rate(changefreq))
        return not_due.expected_age(rate, 3600 * waited)

    expected = [cost(False, "hourly"), cost(False, None), cost(True, None), cost(False, "hourly", 7, 1)]
    assert costs(7) == pytest.approx(dict(zip(URLS, expected, strict=False)))
    past.delete(0)
    assert costs(7) == pytest.approx({URLS[0]: expected[1], URLS[1]: expected[1], URLS[2]: expected[2]})
