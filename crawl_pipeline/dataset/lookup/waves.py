"""A study's waves and pilots, and their tables, whether or not they are finished."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from crawl_pipeline.dataset.lookup.replay import Replay, segment_path
from crawl_pipeline.dataset.lookup.segments import shard_segments
from crawl_pipeline.errors import BadInput
from crawl_pipeline.storage.ledger.journal import ledger_path
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.storage.wave.heads import Head, Stage, read_heads
from crawl_pipeline.storage.wave.machine import Machine
from crawl_pipeline.storage.wave.records import (
    Manifest,
    WaveStart,
    finished_pilots,
    read_manifest,
    read_start,
    unfinished_pilots,
    unfinished_waves,
)
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.settings import NAME
from crawl_pipeline.tables.schemas import TABLES
from crawl_pipeline.tables.wave_files import WaveFiles

#: The most URLs of unpacked shards that are replayed in order to list them.
MAX_REPLAYED = 10_000
READS_AT_ONCE = 8


class NoSuchWave(BadInput, LookupError):
    """The study has no wave or pilot of that name."""


class ListedWave(NamedTuple):
    started_at: datetime
    name: str
    is_finished: bool

    @property
    def is_pilot(self) -> bool:
        return layout.is_pilot(self.name)


def list_waves(store: Store) -> list[ListedWave]:
    """Lists the waves and pilots, finished or not, oldest first."""
    # The unfinished come first, so that one that is published meanwhile is not missed.
    begun = {name: read_start(store, name) for name in (*unfinished_waves(store), *unfinished_pilots(store))}
    finished = {wave.name: wave.started_at for wave in Catalogue(store).finished_by(datetime.max.replace(tzinfo=UTC))}
    finished |= {pilot.wave: pilot.started_at for pilot in finished_pilots(store)}
    started = {name: start.started_at if start else datetime.now(UTC) for name, start in begun.items()} | finished
    return sorted(ListedWave(moment, name, name in finished) for name, moment in started.items())


@dataclass(frozen=True)
class Excerpt(WaveFiles):
    """A wave's stored tables, with rows that were replayed from its unpacked shards. They have today's columns."""

    replayed: Sequence[Mapping[str, pl.DataFrame]] = ()
    shards_left_out: int = 0

    def scan(self, table: str) -> pl.LazyFrame:
        schema, parts = TABLES[table].schema, [rows[table].lazy() for rows in self.replayed if table in rows]
        if locations := self.locations(table):
            options: dict[str, Any] = {"missing_columns": "insert", "extra_columns": "ignore", "glob": False}
            parts.append(pl.scan_parquet(locations, schema=schema, storage_options=self._scan_options, **options))
        return pl.concat(parts) if parts else pl.LazyFrame(schema=schema)

    @cached_property
    def _scan_options(self) -> dict[str, str] | None:
        return self.store.scan_options()


@dataclass(frozen=True)
class StoredWave:
    """A wave or pilot as the store has it now. One that is still reading its list has neither manifest nor start."""

    study: StudySettings
    store: Store
    name: str
    manifest: Manifest | None
    start: WaveStart | None

    @classmethod
    def named(cls, study: StudySettings, store: Store, name: str) -> "StoredWave":
        if NAME.fullmatch(name.removeprefix(layout.PILOT_PREFIX)):
            start = read_start(store, name)  # first, since publishing removes it
            if manifest := read_manifest(store, name):
                return cls(study, store, name, manifest, manifest.start())
            if start or any(store.list(layout.work(name))):
                return cls(study, store, name, None, start)
        raise NoSuchWave(f"Study {study.name} has no wave {name[:80]!r}.")

    @property
    def is_pilot(self) -> bool:
        return layout.is_pilot(self.name)

    def tables(self, site: str | None = None) -> Excerpt:
        """Returns tables that hold at least all that concerns the site.

        Without a site they hold everything, but for the unpacked shards that do not fit into `MAX_REPLAYED`.
        """
        if self.manifest:
            return Excerpt(**vars(WaveFiles.published(self.store, self.manifest)))
        if not (start := self.start):
            return Excerpt(self.store, self.name, {})
        heads, keys, unpacked = read_heads(self.store, self.name, range(len(start.shards))), dict[str, str](), []
        for shard, head in enumerate(heads):
            if packed := head.stages.get(Stage.WARC_FILES):
                keys |= {path: file.key for path, file in packed.files.items()}
            else:
                unpacked.append(shard)

        def replay(shard: int) -> dict[str, pl.DataFrame]:
            part = layout.part_name(shard)
            ledger = ledger_path(Machine(self.study).folder(self.name, part), heads[shard].ledger)
            sealed, segments = shard_segments(self.store, start, part, ledger)
            keys.update({segment_path(shard, segment.number): segment.warc for segment in sealed})
            return Replay(self.store, start, shard, segments, site).rows()

        taken = unpacked if site else _as_many_as_fit(unpacked, heads, start)
        with ThreadPoolExecutor(READS_AT_ONCE if self.store.is_remote else 1) as pool:
            replayed = list(pool.map(replay, taken))
        return Excerpt(self.store, self.name, keys, replayed=replayed, shards_left_out=len(unpacked) - len(taken))


def _as_many_as_fit(shards: list[int], heads: list[Head], start: WaveStart) -> list[int]:
    taken, room = [], MAX_REPLAYED
    for shard in shards:
        if (urls := sum((heads[shard].progress or start.shards[shard]).counts.values())) <= room:
            taken.append(shard)
            room -= urls
    return taken
