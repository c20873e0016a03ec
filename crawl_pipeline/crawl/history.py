"""What earlier waves tell this one: the captures to revisit, the feed items still owed, and which URLs are due."""

import asyncio
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path

import msgspec
import polars as pl

from crawl_pipeline.archive.reader import ArchiveReader, Damaged
from crawl_pipeline.net.content import StoredResponse
from crawl_pipeline.policy.freshness import change_rate, expected_age, prior_rate
from crawl_pipeline.storage.ledger.changes import BUDGETED, Original
from crawl_pipeline.storage.store.base import Missing, Store
from crawl_pipeline.storage.wave.records import WaveStart, finished_waves
from crawl_pipeline.study import StudySettings
from crawl_pipeline.tables.wave_files import WaveFiles

SCHEMA = """
CREATE TABLE captures (  -- the latest whole 200 of each URL
    url TEXT PRIMARY KEY, etag TEXT, last_modified TEXT,
    wave TEXT, filename TEXT, offset INTEGER, length INTEGER, record_id TEXT, time REAL, digest TEXT,
    content_type TEXT, size INTEGER
);
CREATE TABLE reached (url TEXT PRIMARY KEY, final_url TEXT, time REAL);  -- when each URL was last reached
CREATE TABLE owed (feed TEXT, url TEXT, title TEXT, PRIMARY KEY (feed, url));  -- feed items that are still wanted
CREATE TABLE not_due (url TEXT PRIMARY KEY);
"""

#: A feed item that failed is asked for again in this many waves, even if its feed no longer lists it.
OWED_FOR_WAVES = 5

#: The visits of a URL that its change rate is estimated from.
MOST_VISITS = 20


class Earlier(msgspec.Struct):
    """A URL's latest whole capture, with the validators for a conditional request."""

    etag: str | None
    last_modified: str | None
    original: Original

    def conditions(self) -> list[tuple[str, str]]:
        wanted = (("If-None-Match", self.etag), ("If-Modified-Since", self.last_modified))
        return [(name, value) for name, value in wanted if value and value.isascii() and value.isprintable()]


class Reached(msgspec.Struct):
    """Where a URL led when it was last reached, and when that was."""

    final_url: str
    time: float


class History:
    """What the earlier waves know of one shard's URLs, in a local database that `open_history` builds."""

    def __init__(self, db: sqlite3.Connection, store: Store) -> None:
        self._db, self._archive = db, ArchiveReader(store)
        db.row_factory = sqlite3.Row

    def capture(self, url: str) -> Earlier | None:
        if not (row := self._db.execute("SELECT * FROM captures WHERE url = ?", (url,)).fetchone()):
            return None
        original = Original(**{name: row[name] for name in Original.__struct_fields__})
        return Earlier(row["etag"], row["last_modified"], original)

    def reached(self, url: str) -> Reached | None:
        row = self._db.execute("SELECT final_url, time FROM reached WHERE url = ?", (url,)).fetchone()
        return Reached(**row) if row else None

    def owed(self, feed: str) -> list[tuple[str, str | None]]:
        """Lists the URL and title of each item of a feed that is still wanted."""
        return [(row["url"], row["title"]) for row in self._db.execute("SELECT * FROM owed WHERE feed = ?", (feed,))]

    def is_due(self, url: str) -> bool:
        return self._db.execute("SELECT 1 FROM not_due WHERE url = ?", (url,)).fetchone() is None

    async def response(self, url: str) -> StoredResponse | None:
        """Reads a URL's latest capture. One that can no longer be read is forgotten, so that it is captured anew."""
        if not (earlier := self.capture(url)):
            return None
        place = self._archive.place_of_original(earlier.original)
        try:
            return await asyncio.to_thread(lambda: self._archive.read(place).response())
        except (Missing, Damaged):
            self._db.execute("DELETE FROM captures WHERE url = ?", (url,))
            return None


def earlier_waves(store: Store, start: WaveStart | None = None) -> list[WaveFiles]:
    """Lists the waves that were finished when this one began, newest first. A restart thus sees the same ones."""
    manifests = [m for m in finished_waves(store) if start is None or m.finished_at <= start.started_at]
    return [WaveFiles.published(store, manifest) for manifest in reversed(manifests)]


@contextmanager
def open_history(study: StudySettings, store: Store, start: WaveStart, shard: int, folder: Path) -> Iterator[History]:
    """Opens a shard's history, which is built once per machine. A study that needs none gets an empty one."""
    path, draft = folder / "history.sqlite", folder / "history.draft"
    if not path.exists():
        draft.unlink(missing_ok=True)
        with closing(sqlite3.connect(draft)) as db, db:
            db.executescript(SCHEMA)
            if study.revisit or study.mode == "feed" or study.freshness.budget:
                _fill(db, study, store, start, shard)
        draft.rename(path)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        yield History(db, store)


def _fill(db: sqlite3.Connection, study: StudySettings, store: Store, start: WaveStart, shard: int) -> None:
    def insert(table: str, rows: pl.LazyFrame) -> None:  # the newest wave comes first, and wins
        names = rows.collect_schema().names()
        statement = f"INSERT OR IGNORE INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        for batch in rows.collect_batches():
            db.executemany(statement, batch.iter_rows())

    waves = earlier_waves(store, start)
    for age, files in enumerate(waves):
        # A site keeps its shard from wave to wave. A feed's items need not: the feed may move.
        mine = pl.lit(True) if study.mode == "feed" else pl.col("shard") == shard
        outcomes = files.scan("outcomes").filter(mine)
        insert("reached", outcomes.filter(reason="ok").select("url", "final_url", time=_seconds("fetched_at")))
        insert("captures", _captures(files, outcomes).filter(pl.col("wave").is_in([each.wave for each in waves])))
        if study.mode == "feed" and age < OWED_FOR_WAVES:
            insert("owed", _owed(outcomes))
    db.execute("DELETE FROM owed WHERE url IN (SELECT url FROM reached)")
    if study.freshness.budget and waves:
        not_due = pl.scan_parquet(
            store.location(not_due_key(start.shards[0].key)), storage_options=store.scan_options(), glob=False
        )
        insert("not_due", not_due.filter(shard=shard).select("url"))


def _captures(files: WaveFiles, outcomes: pl.LazyFrame) -> pl.LazyFrame:
    """Selects each whole page of a wave, with its validators and the place of its body, which a revisit passes on."""
    whole = outcomes.filter(pl.col("status").is_in([200, 304]), ~pl.col("truncated"), reason="ok")
    place = ["warc_filename", "warc_record_offset"]
    records = files.scan("index").with_columns(pl.col("warc_record_offset").cast(pl.Int64))
    rows = whole.select("url_id", "content_type", *place).join(records, on=place)
    for column, name in (("etag", "etag"), ("last_modified", "last-modified")):
        values = files.scan("headers").filter(final=True, name=name).unique("url_id", keep="first")
        rows = rows.join(values.select("url_id", pl.col("value").alias(column)), on="url_id", how="left")
    body = {"digest": "content_digest", "size": "content_size", **files.archive.body_columns()}
    return rows.select("url", "etag", "last_modified", "content_type", **body).drop("key")


def _owed(outcomes: pl.LazyFrame) -> pl.LazyFrame:
    """Selects the items that may do better another day. What is gone or forbidden is asked for only while listed."""
    final = pl.col("reason").is_in(["http_404", "http_410", "robots_denied", "invalid_url"])
    missed = (pl.col("state") == "failed") & ~final | pl.col("reason").is_in(["over_budget", "not_attempted"])
    return outcomes.filter(missed, kind="page").select("url", feed="referrer", title="link_text")


def not_due_key(beside_seeds: str) -> str:
    """Returns the key of the URLs that the freshness budget leaves out. They are committed with the shards' seeds."""
    return f"{beside_seeds.rpartition('/')[0]}/not-due.parquet"


def write_not_due(waves: list[WaveFiles], seeds: Path, *, budget: int, shards: int, target: Path) -> None:
    """Writes the URLs that the freshness budget leaves out: those whose waiting costs least.

    `waves` are the earlier ones, newest first. A URL that none of them attempted is always due.
    """
    now, parts = time.time(), [target.with_suffix(f".{shard}") for shard in range(shards)]
    latest = waves[0].scan("outcomes")
    # Only what this wave can be expected to meet competes: its seeds, and what their last crawl led to.
    current = pl.scan_parquet(seeds, glob=False).filter(pl.col("problem").is_null()).select("url")
    roots = latest.filter(kind="seed").join(current, on="url", how="semi").select("seed_row")
    found = latest.filter(pl.col("kind") != "seed", pl.col("reason") != "seen_before").join(
        roots, on="seed_row", how="semi"
    )
    expected = pl.concat([current, found.select("url")])
    for shard, part in enumerate(parts):
        _costs(waves, expected, shard, now).write_parquet(part)
    pl.scan_parquet(parts, glob=False).sort("cost", "url", descending=[True, False]).slice(budget).sink_parquet(target)


def _costs(waves: list[WaveFiles], expected: pl.LazyFrame, shard: int, now: float) -> pl.DataFrame:
    visits = pl.concat(
        files.scan("outcomes")
        .filter(pl.col("attempts") > 0, pl.col("kind").is_in([str(kind) for kind in BUDGETED]), shard=shard)
        .select(
            "url",
            changefreq="sitemap_changefreq",
            time=_seconds("fetched_at"),
            # A failure is something seen too, so that a dead site comes to be visited rarely.
            saw=pl.when(reason="ok").then("content_digest").otherwise("reason").hash(),
        )
        for files in waves
    ).join(expected, on="url", how="semi")
    newest_first = pl.col("time", "saw").sort_by("time", descending=True).head(MOST_VISITS)
    histories = visits.group_by("url").agg(newest_first, pl.col("changefreq").drop_nulls().first()).collect()
    costs = []
    for times, seen, changefreq in histories.select("time", "saw", "changefreq").iter_rows():
        intervals = [(a[0] - b[0], a[1] != b[1]) for a, b in pairwise(zip(times, seen, strict=True))]
        costs.append(expected_age(change_rate(intervals, prior_rate(changefreq)), now - times[0]))
    return histories.select("url", shard=pl.lit(shard)).with_columns(cost=pl.Series(costs, dtype=pl.Float64))


def _seconds(column: str) -> pl.Expr:
    return pl.col(column).dt.epoch("us") / 1e6
