"""What earlier waves tell this one: the captures to revisit, the items and pages still owed, and which URLs are due.

A shard's history is a SQLite file. What it says of captures and reached URLs is a rollup, handed from wave to wave.
"""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import polars as pl

from crawl_pipeline.archive.reader import ArchiveReader, Damaged
from crawl_pipeline.crawl.not_due import not_due_key
from crawl_pipeline.net.content import StoredResponse
from crawl_pipeline.outcomes import RETRYABLE, Reason
from crawl_pipeline.storage.ledger.changes import Original
from crawl_pipeline.storage.store.base import Missing, Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.storage.wave.records import WaveStart
from crawl_pipeline.storage.wave.rollups import Arrears, Rollup
from crawl_pipeline.study import StudySettings
from crawl_pipeline.tables.wave_files import WaveFiles, scan_stored

# `began` is the start of the wave that a row comes from. The wave that began last wins, whenever it finished.
_ROLLED_UP = """
CREATE TABLE IF NOT EXISTS reached (  -- when each URL was last reached, and where it led if that was elsewhere
    url TEXT PRIMARY KEY, began REAL, final_url TEXT, time REAL
) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS last_reached BEFORE INSERT ON reached BEGIN
    DELETE FROM reached WHERE url = new.url AND began < new.began;
END;

CREATE TABLE IF NOT EXISTS captures (  -- the latest whole 200 of each URL
    url TEXT, began REAL, body_began REAL, kind TEXT, etag TEXT, last_modified TEXT,
    wave TEXT, filename TEXT, offset INTEGER, length INTEGER, record_id TEXT, time REAL, digest TEXT,
    content_type TEXT, size INTEGER, PRIMARY KEY (url, began)
) WITHOUT ROWID;
-- Where waves overlapped, an earlier capture may have the later body. It is kept, for when the older body is deleted.
CREATE TRIGGER IF NOT EXISTS last_captured BEFORE INSERT ON captures BEGIN
    SELECT raise(IGNORE) FROM captures WHERE url = new.url AND began >= new.began AND body_began >= new.body_began;
    DELETE FROM captures WHERE url = new.url AND began < new.began AND body_began <= new.body_began;
END;
"""
_FOR_THIS_WAVE = """
CREATE TABLE owed (feed TEXT, url TEXT, title TEXT, PRIMARY KEY (feed, url));  -- feed items that are still wanted
CREATE TABLE known (scope TEXT, url TEXT, depth INTEGER, is_alive INTEGER, PRIMARY KEY (scope, url)) WITHOUT ROWID;
CREATE TABLE not_due (url TEXT PRIMARY KEY);
"""

#: A feed item that failed, or a page that was once reached, is asked for in this many waves though nothing names it.
OWED_FOR_WAVES = 5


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
        row = self._db.execute("SELECT * FROM captures WHERE url = ? ORDER BY began DESC", (url,)).fetchone()
        if not row:
            return None
        original = Original(**{name: row[name] for name in Original.__struct_fields__})
        return Earlier(row["etag"], row["last_modified"], original)

    def reached(self, url: str) -> Reached | None:
        row = self._db.execute("SELECT final_url, time FROM reached WHERE url = ?", (url,)).fetchone()
        return Reached(row["final_url"] or url, row["time"]) if row else None

    def owed(self, feed: str) -> list[tuple[str, str | None]]:
        """Lists the URL and title of each item of a feed that is still wanted."""
        return [(row["url"], row["title"]) for row in self._db.execute("SELECT * FROM owed WHERE feed = ?", (feed,))]

    def pages_of(self, scope: str, limit: int = -1) -> list[tuple[str, int]]:
        """Lists the URL and depth of each page or file of a scope that was there when last heard of."""
        query = "SELECT url, depth FROM known WHERE scope = ? AND is_alive LIMIT ?"
        return [(url, depth) for url, depth in self._db.execute(query, (scope, limit))]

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


@contextmanager
def open_history(study: StudySettings, store: Store, start: WaveStart, shard: int, folder: Path) -> Iterator[History]:
    """Opens a shard's history, which is built once per machine. That of a pilot, or of a plain study, is empty."""
    path, draft = folder / "history-2.sqlite", folder / "history-2.draft"  # those of 1.0 have other columns
    if not path.exists():
        if (study.revisit or study.mode == "feed" or study.freshness.budget) and not layout.is_pilot(start.wave):
            _build(study, store, start, shard, draft)
        else:
            draft.unlink(missing_ok=True)
            with _writing(draft) as db:
                db.executescript(_FOR_THIS_WAVE)
        if study.mode == "site" and not layout.is_pilot(start.wave):
            _add_known_pages(store, start, shard, draft)
        draft.rename(path)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        yield History(db, store)


def _build(study: StudySettings, store: Store, start: WaveStart, shard: int, draft: Path) -> None:
    """Builds on the waves that were finished when this one began. A restart thus sees the same ones."""
    # A site keeps its shard from wave to wave. A feed's items need not, since the feed may move, so all share theirs.
    is_shared, catalogue = study.mode == "feed", Catalogue(store)
    last_waves = _last_waves(catalogue, start)
    rollup = Rollup(catalogue, f"urls/{layout.part_name(None if is_shared else shard)}", start.started_at)
    arrears = rollup.fetch(draft)
    catalogue.save()
    with _writing(draft) as db:
        _catch_up(db, store, arrears, mine=pl.lit(True) if is_shared else pl.col("shard") == shard)
        db.commit()
        if arrears and (shard == 0 or not is_shared):
            asked_again = "kind IN ('seed', 'feed')" if is_shared else "TRUE"
            originals = db.execute(f"SELECT DISTINCT wave FROM captures WHERE {asked_again}").fetchall()
            rollup.keep(draft, arrears.waves, points_into=(wave for (wave,) in originals))

        db.executescript(_FOR_THIS_WAVE)
        if study.mode == "feed":
            for wave in last_waves:
                _insert(db, "owed", _owed(WaveFiles.named(store, wave).scan("outcomes")))
            db.execute("DELETE FROM owed WHERE EXISTS (SELECT 1 FROM reached WHERE reached.url = owed.url)")
        if study.freshness.budget and arrears.waves:
            not_due = scan_stored(store, [not_due_key(start.shards[0].key)])
            _insert(db, "not_due", not_due.filter(shard=shard).select("url"))


def _add_known_pages(store: Store, start: WaveStart, shard: int, draft: Path) -> None:
    """Adds what the last waves say of each discovered URL. The latest that could tell comes first, and stands."""
    reason = pl.col("reason")
    is_alive = reason.is_in([Reason.OK.value, Reason.NOT_DUE.value])
    is_untold = reason.is_in([*RETRYABLE, Reason.OVER_BUDGET.value, Reason.NOT_ATTEMPTED.value])
    with _writing(draft) as db:
        for wave in _last_waves(Catalogue(store), start):
            outcomes = WaveFiles.named(store, wave).scan("outcomes")
            told = outcomes.filter(pl.col("kind").is_in(["page", "file"]), ~is_untold, shard=shard)
            # A page is asked for where it landed, which is its URL in `latest`. A file may be on any host.
            landed = pl.when(pl.col("kind") == "page").then("final_url").fill_null(pl.col("url"))
            told = told.drop_nulls("scope")
            _insert(db, "known", told.filter(is_alive).select("scope", "depth", url=landed, is_alive=True))
            _insert(db, "known", told.select("scope", "url", "depth", is_alive=False))


def _last_waves(catalogue: Catalogue, start: WaveStart) -> list[str]:
    """Names the waves whose pages and items may still be owed, the latest first."""
    confirmed: list[str] = []
    while (last := [wave.name for wave in catalogue.finished_by(start.started_at)[-OWED_FOR_WAVES:]]) != confirmed:
        catalogue.confirm(confirmed := last)  # which drops any that has been deleted
    return last[::-1]


def _catch_up(db: sqlite3.Connection, store: Store, arrears: Arrears, mine: pl.Expr) -> None:
    if arrears.to_drop:
        last_dropped = (arrears.to_drop[-1].started_at.timestamp(),)
        db.execute("DELETE FROM captures WHERE min(began, body_began) <= ?", last_dropped)
        db.execute("DELETE FROM reached WHERE began <= ?", last_dropped)
    starts = {wave.name: wave.started_at.timestamp() for wave in arrears.waves if wave.has_archive}
    archives = pl.LazyFrame(list(starts.items()), {"wave": pl.String, "body_began": pl.Float64}, orient="row")
    for wave in reversed(arrears.to_add):  # so that few rows are written twice
        files, began = WaveFiles.named(store, wave.name), pl.lit(wave.started_at.timestamp())
        outcomes = files.scan("outcomes").filter(mine, reason="ok")
        _insert(db, "reached", _reached(outcomes).with_columns(began=began))
        if wave.has_archive:  # or else its rows are not kept true when the records that they point at move
            _insert(db, "captures", _captures(files, outcomes).join(archives, on="wave").with_columns(began=began))


@contextmanager
def _writing(draft: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(draft)) as db, db:
        db.executescript(f"PRAGMA journal_mode = OFF; {_ROLLED_UP}")  # a draft that is cut off is not used again
        yield db


def _insert(db: sqlite3.Connection, table: str, rows: pl.LazyFrame) -> None:
    names = rows.collect_schema().names()
    statement = f"INSERT OR IGNORE INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
    for batch in rows.collect_batches():
        db.executemany(statement, batch.sort("url", maintain_order=True).iter_rows())


def _reached(outcomes: pl.LazyFrame) -> pl.LazyFrame:
    elsewhere = pl.when(pl.col("final_url") != pl.col("url")).then("final_url")
    return outcomes.select("url", final_url=elsewhere, time=pl.col("fetched_at").dt.epoch("us") / 1e6)


def _captures(files: WaveFiles, outcomes: pl.LazyFrame) -> pl.LazyFrame:
    """Selects each whole page of a wave, with its validators and the place of its body, which a revisit passes on."""
    whole = outcomes.filter(pl.col("status").is_in([200, 304]), ~pl.col("truncated"))
    place = ["warc_filename", "warc_record_offset"]
    records = files.scan("index").with_columns(pl.col("warc_record_offset").cast(pl.Int64))
    rows = whole.select("url_id", "kind", "content_type", *place).join(records, on=place)
    for column, name in (("etag", "etag"), ("last_modified", "last-modified")):
        values = files.scan("headers").filter(final=True, name=name).unique("url_id", keep="first")
        rows = rows.join(values.select("url_id", pl.col("value").alias(column)), on="url_id", how="left")
    body = {"digest": "content_digest", "size": "content_size", **files.archive.body_columns()}
    return rows.select("url", "kind", "etag", "last_modified", "content_type", **body).drop("key")


def _owed(outcomes: pl.LazyFrame) -> pl.LazyFrame:
    """Selects the items that may do better another day. What is gone or forbidden is asked for only while listed."""
    final = pl.col("reason").is_in(["http_404", "http_410", "robots_denied", "invalid_url"])
    missed = (pl.col("state") == "failed") & ~final | pl.col("reason").is_in(["over_budget", "not_attempted"])
    is_item = pl.col("kind").is_in(["page", "file"])
    return outcomes.filter(missed, is_item).select("url", feed="referrer", title="link_text")
