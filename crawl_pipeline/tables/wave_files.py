"""Reading a wave's tables and records, whether it is published or only committed."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import polars as pl

from crawl_pipeline.archive.cdxj import cdxj_lines, sorted_lines
from crawl_pipeline.archive.reader import ArchiveReader
from crawl_pipeline.errors import BadInput
from crawl_pipeline.outcomes import RETRYABLE
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import Manifest, finished_wave
from crawl_pipeline.tables.schemas import TABLES
from crawl_pipeline.tables.schemas.crawl import OUTCOMES

#: The folder with the rows of the records that a wave has taken over from another. They are as in `index`.
ORIGINALS = "originals"


class Pruned(BadInput):
    """The wave's archive has been removed."""


def scan_stored(store: Store, keys: Iterable[str]) -> pl.LazyFrame:
    return pl.scan_parquet([store.location(key) for key in keys], storage_options=store.scan_options(), glob=False)


@dataclass(frozen=True)
class WaveFiles:
    """A wave's files, or one shard's, wherever they lie in the store. It scans the tables and has the reader."""

    store: Store
    wave: str
    keys: Mapping[str, str]  #: by path in the wave's folder
    waves: str = f"{layout.WAVES}/"  #: what the keys of the study's published waves start with
    attempts_if_closed: int = 0  #: the `retry.attempts` of a wave that was closed
    is_pruned: bool = False

    @classmethod
    def of(cls, store: Store, manifest: Manifest, keys: Mapping[str, str]) -> "WaveFiles":
        attempts = manifest.closed and manifest.settings["retry.attempts"]
        return cls(store, manifest.wave, keys, attempts_if_closed=attempts, is_pruned=bool(manifest.pruned))

    @classmethod
    def published(cls, store: Store, manifest: Manifest) -> "WaveFiles":
        folder = layout.published(manifest.wave)
        return cls.of(store, manifest, {file.path: f"{folder}/{file.path}" for file in manifest.files})

    @classmethod
    def named(cls, store: Store, wave: str) -> "WaveFiles":
        return cls.published(store, finished_wave(store, wave))

    @cached_property
    def archive(self) -> ArchiveReader:
        return ArchiveReader(self.store, self.wave, self.keys, self.waves)

    def need_archive(self, to: str) -> None:
        if self.is_pruned:
            raise Pruned(f"Wave {self.wave} has been pruned or bundled, and has no archive to {to}.")

    def has(self, table: str) -> bool:
        return table in TABLES and bool(self.keys_in(table))

    def keys_in(self, folder: str) -> list[str]:
        return [key for path, key in sorted(self.keys.items()) if path.startswith(f"{folder}/")]

    def locations(self, folder: str) -> list[str]:
        return [self.store.location(key) for key in self.keys_in(folder)]

    def scan(self, table: str) -> pl.LazyFrame:
        if not self.has(table):
            known = ", ".join(name for name in TABLES if self.has(name))
            raise BadInput(f"Wave {self.wave} has no table {table!r}. It has: {known}.")
        return scan_stored(self.store, self.keys_in(table))

    def outcomes(self, part: pl.LazyFrame | None = None) -> pl.LazyFrame:
        """Scans `outcomes`, or one of its `parts`, with today's columns whichever release stored it."""
        rows = self.scan(OUTCOMES.name) if part is None else part
        stored = rows.collect_schema()
        rows = rows.with_columns(pl.lit(None, kind).alias(n) for n, kind in OUTCOMES.schema.items() if n not in stored)
        # Release 1.0 did not record it, but retried for just these reasons.
        was_due = pl.col("reason").is_in(RETRYABLE) & (pl.col("attempts") < self.attempts_if_closed)
        cancelled = pl.col("retry_cancelled").fill_null(was_due if self.attempts_if_closed else False)
        return rows.with_columns(cancelled, pl.col("forgotten").fill_null(False))

    def parts(self, folder: str) -> Iterator[pl.LazyFrame]:
        """Scans a folder's files one at a time. Each is small enough to collect."""
        return (scan_stored(self.store, [key]) for key in self.keys_in(folder))

    def records(self) -> Iterator[pl.LazyFrame]:
        """Scans the `parts` that list its response and revisit records: `index`, and those that it has taken over."""
        return chain(self.parts("index"), self.parts(ORIGINALS))

    def cdxj(self, scratch: Path) -> Iterator[bytes]:
        """Yields the lines of the CDXJ index of those records."""
        return sorted_lines((cdxj_lines(part.collect()) for part in self.records()), scratch)
