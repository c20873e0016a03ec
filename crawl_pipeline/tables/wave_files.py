"""Reading a wave's tables and records, whether it is published or only committed."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from crawl_pipeline.archive.reader import response_at
from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.net.content import StoredResponse
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.tables.schemas import TABLES

#: Records that are this close are read with one request, since on S3 a request costs more than the bytes between.
_GAP = 512 * 1024
_SPAN = 16 * 1024 * 1024


@dataclass(frozen=True)
class WaveFiles:
    store: Store
    wave: str
    keys: Mapping[str, str]  #: by path in the wave's folder
    waves: str = f"{layout.WAVES}/"  #: what the keys of the study's published waves start with

    @classmethod
    def published(cls, store: Store, manifest: Manifest) -> "WaveFiles":
        folder = layout.published(manifest.wave)
        return cls(store, manifest.wave, {file.path: f"{folder}/{file.path}" for file in manifest.files})

    def has(self, table: str) -> bool:
        return table in TABLES and bool(self.locations(table))

    def locations(self, folder: str) -> list[str]:
        return [self.store.location(key) for path, key in sorted(self.keys.items()) if path.startswith(f"{folder}/")]

    def scan(self, table: str) -> pl.LazyFrame:
        if not self.has(table):
            known = ", ".join(name for name in TABLES if self.has(name))
            raise BadInput(f"Wave {self.wave} has no table {table!r}. It has: {known}.")
        return self._scan(self.locations(table))

    def parts(self, folder: str) -> Iterator[pl.LazyFrame]:
        """One file at a time. Each is small enough to collect."""
        return (self._scan([location]) for location in self.locations(folder))

    def response(self, row: Mapping[str, Any]) -> StoredResponse:
        """The record that a row of `outcomes` or `index` points at. A revisit record has no body."""
        place = self.keys[row["warc_filename"]], row["warc_record_offset"], row["warc_record_length"]
        return response_at(self.store, *place)

    def payload(self, index_row: Mapping[str, Any]) -> StoredResponse:
        """As `response`, but for a revisit record the original, from whichever wave holds it."""
        if index_row["original_wave"] is None:
            return self.response(index_row)
        key = f"{self.waves}{index_row['original_wave']}/{index_row['original_filename']}"
        return response_at(self.store, key, index_row["original_offset"], index_row["original_length"])

    def _scan(self, locations: list[str]) -> pl.LazyFrame:
        return pl.scan_parquet(locations, storage_options=self.store.scan_options(), glob=False)


def members(store: Store, key: str, places: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    """The gzip members of many records of one WARC file, given their offsets and lengths in ascending order."""
    span: list[tuple[int, int]] = []
    for offset, length in places:
        if span and (offset - sum(span[-1]) > _GAP or offset + length - span[0][0] > _SPAN):
            yield from _read_span(store, key, span)
            span = []
        span.append((offset, length))
    if span:
        yield from _read_span(store, key, span)


def _read_span(store: Store, key: str, places: list[tuple[int, int]]) -> Iterator[bytes]:
    start, end = places[0][0], sum(places[-1])
    data = b"".join(store.read(key, start, end - start))
    if len(data) < end - start:
        raise OwnFault(f"{store.location(key)} is shorter than its index says. Restore it from a backup.")
    for offset, length in places:
        yield data[offset - start : offset - start + length]
