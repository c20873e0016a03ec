"""Writing a table of any length in bounded memory, as numbered Parquet files."""

import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import polars as pl

from crawl_pipeline.tables.schemas.table import TIME, Table

_BATCH_ROWS = 5000
_BATCH_CHARACTERS = 4_000_000
_PART_BYTES = 32_000_000


class TableWriter:
    """Writes one table. It takes frames, and rows from the table's `new_row` with times in epoch seconds."""

    def __init__(self, table: Table, stem: str, scratch: Path, keep: Callable[[str, Path], None]) -> None:
        self._table, self._stem, self._scratch, self._keep = table, stem, scratch, keep
        self._rows: list[Sequence[Any]] = []
        self._frames: list[pl.DataFrame] = []
        self._written = self._characters = 0
        self.count = 0

    def add(self, row: Any, characters: int = 0) -> None:
        """Adds a row. Where rows can be long, `characters` says about how long this one is."""
        self._rows.append(msgspec.structs.astuple(row))
        self._characters += characters
        if len(self._rows) >= _BATCH_ROWS or self._characters > _BATCH_CHARACTERS:
            self._convert()

    def add_frame(self, frame: pl.DataFrame) -> None:
        self._frames.append(frame.select(self._table.schema.names()).cast(self._table.schema))
        self.count += frame.height
        if sum(frame.estimated_size() for frame in self._frames) > _PART_BYTES:
            self._write()

    def close(self) -> None:
        """Writes the rest. A table without rows still gets a file, so that globs and schemas work."""
        self._convert()
        if not self._written or any(frame.height for frame in self._frames):
            self._write()

    def _convert(self) -> None:
        schema, rows, self._rows, self._characters = self._table.schema, self._rows, [], 0
        times = [name for name, kind in schema.items() if kind == TIME]
        columns = list(zip(*rows, strict=True))  # Polars reads these twice as fast as rows
        frame = pl.DataFrame(columns or None, {**schema, **dict.fromkeys(times, pl.Float64())}, orient="col")
        self.add_frame(frame.with_columns((pl.col(name) * 1e6).round().cast(pl.Int64).cast(TIME) for name in times))

    def _write(self) -> None:
        path = self._scratch / f"{self._table.name}.parquet"
        write_part(pl.concat(self._frames), path)
        self._keep(f"{self._table.name}/{self._stem}-{self._written:05d}.parquet", path)
        self._frames, self._written = [], self._written + 1


def write_parts(table: Table, frames: Iterable[pl.DataFrame], scratch: Path, keep: Callable[[str, Path], None]) -> None:
    """Writes a whole table from its frames."""
    writer = TableWriter(table, "part", scratch, keep)
    for frame in frames:
        writer.add_frame(frame)
    writer.close()


def write_part(rows: pl.DataFrame | pl.LazyFrame, path: Path) -> None:
    with path.open("wb") as file:
        write_parquet(rows, file)


def write_parquet(rows: pl.DataFrame | pl.LazyFrame, file: BinaryIO) -> None:
    """Writes rows, and raises the disk's own error if that fails."""
    watched, write = _Watched(file), rows.write_parquet if isinstance(rows, pl.DataFrame) else rows.sink_parquet
    try:
        write(watched, row_group_size=50_000)
    finally:
        if watched.fault:
            raise watched.fault


class _Watched(io.BytesIO):
    """Passes writes on, and keeps the error that Polars would report as a malformed Parquet file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.fault: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return self._file.write(data)
        except OSError as fault:
            self.fault = fault
            raise
