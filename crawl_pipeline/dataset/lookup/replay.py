"""The rows that an unpacked shard would have if it ended now.

The changes that concern one site are applied to a ledger in memory, and `Rows` makes of that what `warc_files` would.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from crawl_pipeline.dataset.lookup.segments import SegmentChanges, urls_in
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.policy.sites import shard_of, site_of
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.ledger.changes import Attempted, Captured, Change, Found, Noted, Revived, Settled
from crawl_pipeline.storage.ledger.ledger import SEED_COLUMNS, IllegalTransition, Ledger
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave.records import WaveStart
from crawl_pipeline.tables.rows import IDS_PER_SHARD, Rows
from crawl_pipeline.tables.schemas.connections import HOPS
from crawl_pipeline.tables.schemas.crawl import ATTEMPTS, HEADERS, INDEX, OUTCOMES, UNANSWERED
from crawl_pipeline.tables.wave_files import scan_stored
from crawl_pipeline.tables.writing import TableWriter

_TABLES = (OUTCOMES, ATTEMPTS, HOPS, HEADERS, INDEX, UNANSWERED)


def segment_path(shard: int, number: int) -> str:
    """Names a segment in the rows' `warc_filename`."""
    return f"segments/{shard}-{number}"


class Replay:
    """One shard's rows about a site, with those of the URLs that were led to it. With `site` None, all of its rows."""

    def __init__(
        self, store: Store, start: WaveStart, shard: int, segments: Sequence[SegmentChanges], site: str | None
    ) -> None:
        self._store, self._start, self._shard, self._segments, self._site = store, start, shard, segments, site
        # A ledger numbers its seeds from 1, and then the discoveries in order.
        first = 1 + sum(start.shards[shard].counts.values())
        self._first_ids = list(accumulate((segment.mentions.discoveries for segment in segments), initial=first))
        self._read: dict[int, list[tuple[int | None, Change]]] = {}

    def rows(self) -> dict[str, pl.DataFrame]:
        """Returns the rows by table, or nothing if the shard has had nothing to do with the site."""
        site = self._site
        self._read_segments(lambda number: site is None or self._segments[number].mentions.may_name(site))
        if site and not self._read and shard_of(site, len(self._start.shards)) != self._shard:
            return {}
        wanted = {url_id for url_id, change in self._changes() if url_id and self._concerns_site(change)}
        seeds = self._seeds(wanted)
        wanted.update(seeds["id"])
        self._read_segments(lambda number: self._touches(number, wanted))
        ids = sorted(wanted)
        changes = list(self._renumbered({url_id: place for place, url_id in enumerate(ids, 1)}))
        with closing(Ledger(Path(":memory:"))) as ledger:
            ledger.add_seeds(seeds.select(SEED_COLUMNS).iter_rows())
            try:
                with ledger.transaction():
                    ledger.apply(changes)
            except IllegalTransition:
                raise OwnFault(f"Shard {self._shard} of wave {self._start.wave} has a damaged segment.") from None
            tables = self._tables(ledger, changes)
        base = self._shard * IDS_PER_SHARD
        true_ids = pl.Series([0, *ids], dtype=pl.Int64) + base
        return {
            name: rows.with_columns(url_id=true_ids.gather(rows["url_id"] - base)) if "url_id" in rows else rows
            for name, rows in tables.items()
        }

    def _read_segments(self, is_needed: Callable[[int], bool]) -> None:
        for number, segment in enumerate(self._segments):
            if number not in self._read and is_needed(number):
                self._read[number] = list(_with_ids(segment.read(), self._first_ids[number]))

    def _changes(self) -> Iterator[tuple[int | None, Change]]:
        return (pair for number in sorted(self._read) for pair in self._read[number])

    def _concerns_site(self, change: Change) -> bool:
        site = self._site
        return any(not site or (site in url and site_of(split(url).host) == site) for url in urls_in(change))

    def _touches(self, number: int, url_ids: set[int]) -> bool:
        mentions, discovered = self._segments[number].mentions, range(*self._first_ids[number : number + 2])
        return mentions.has_revivals or not (url_ids.isdisjoint(mentions.url_ids) and url_ids.isdisjoint(discovered))

    def _seeds(self, url_ids: set[int]) -> pl.DataFrame:
        seeds = scan_stored(self._store, [self._start.shards[self._shard].key])
        seeds = seeds.rename({"problem": "reason"}).with_row_index("id", 1)
        if self._site:
            seeds = seeds.filter((pl.col("site") == self._site) | pl.col("id").is_in(list(url_ids)))
        return seeds.collect()

    def _renumbered(self, places: dict[int, int]) -> Iterator[Change]:
        """Yields the changes to apply, with each URL's place in the small ledger as its id."""
        found: set[str] = set()
        for url_id, change in self._changes():
            match change:
                case Attempted() | Settled() if url_id in places:
                    yield replace(change, url_id=places[change.url_id])
                case Found() if url_id in places:
                    found.add(change.url)
                    yield change
                case Revived() if change.found.url in found:
                    yield change
                case Captured() | Noted() if self._concerns_site(change):
                    yield change

    def _tables(self, ledger: Ledger, changes: list[Change]) -> dict[str, pl.DataFrame]:
        frames: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)

        def keep(name: str, path: Path) -> None:
            frames[name.partition("/")[0]].append(pl.read_parquet(path.read_bytes()))

        def place(capture: Captured) -> tuple[str, int]:
            return segment_path(self._shard, capture.segment), capture.offset

        with tempfile.TemporaryDirectory(prefix="crawl-pipeline-") as scratch:
            writers = {table.name: TableWriter(table, "replayed", Path(scratch), keep) for table in _TABLES}
            rows = Rows(ledger, self._start.wave, self._shard, place, writers)
            rows.add_captures([change for change in changes if isinstance(change, Captured)])
            rows.add_attempts([change for change in changes if isinstance(change, Attempted)])
            rows.finish()
        return {name: pl.concat(parts) for name, parts in frames.items()}


def _with_ids(changes: list[Change], next_id: int) -> Iterator[tuple[int | None, Change]]:
    """Pairs each change with the id of the URL that it discovers, attempts or settles, if it does."""
    for change in changes:
        if isinstance(change, Found):
            yield next_id, change
            next_id += 1
        else:
            yield change.url_id if isinstance(change, Attempted | Settled) else None, change
