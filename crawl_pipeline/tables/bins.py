"""Joins and distinct counts over tables of any length, in the memory of one portion."""

import io
import math
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

ROWS_PER_PORTION = 250_000


class Bins:
    """Rows sorted into named bins on disk. Each bin is one file in `scratch`, and keeps its rows in order."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._files: dict[Any, tuple[Path, list[int]]] = {}  # with the size of each piece in the file
        self._empty = pl.DataFrame()

    def add(self, rows: pl.DataFrame, name: Any) -> None:
        self._empty = rows.clear()
        if name not in self._files:
            self._files[name] = self._scratch / f"{uuid.uuid4().hex}.bin", []
        path, sizes = self._files[name]
        # Parquet, because a slice in Arrow's own format can drag along the text of the whole batch.
        data = io.BytesIO()
        rows.write_parquet(data, compression="lz4", statistics=False)
        with path.open("ab") as file:
            sizes.append(file.write(data.getbuffer()))

    def spread(self, rows: pl.DataFrame, name: pl.Expr) -> None:
        """Adds each row to the bin that the expression names."""
        self._empty = rows.clear()
        for (value,), some in rows.with_columns(_bin=name).partition_by("_bin", as_dict=True).items():
            self.add(some.drop("_bin"), value)

    def names(self) -> list[Any]:
        return sorted(self._files)

    def read(self, name: Any) -> pl.DataFrame:
        """Returns a bin's rows. One that got none has the columns of the others."""
        if name not in self._files:
            return self._empty
        path, sizes = self._files[name]
        with path.open("rb") as file:
            return pl.concat([pl.read_parquet(file.read(size)) for size in sizes], rechunk=True)

    def take(self, name: Any) -> pl.DataFrame:
        """Reads a bin, and frees its disk."""
        rows = self.read(name)
        if entry := self._files.pop(name, None):
            entry[0].unlink()
        return rows

    def drain(self) -> Iterator[pl.DataFrame]:
        """Takes each bin, in the order of their names."""
        return map(self.take, self.names())


def by_hash(column: str, bins: int) -> pl.Expr:
    return pl.col(column).hash() % bins


def portions(scratch: Path, key: str, *tables: pl.LazyFrame) -> Iterator[list[pl.LazyFrame]]:
    """Yields some rows of each table at a time, at least once. All the rows that share a `key` come together."""
    longest = max(table.select(pl.len()).collect(engine="streaming").item() for table in tables)
    if (count := math.ceil(longest / ROWS_PER_PORTION)) <= 1:
        yield [table.collect(engine="streaming").lazy() for table in tables]
        return
    binned = [_binned(table, by_hash(key, count), scratch) for table in tables]
    for number in range(count):
        yield [bins.take(number).lazy() for bins in binned]


def _binned(table: pl.LazyFrame, name: pl.Expr, scratch: Path) -> Bins:
    bins = Bins(scratch)
    bins.spread(table.clear().collect(), name)  # a table without rows has no batch to show its columns
    for batch in table.collect_batches(chunk_size=ROWS_PER_PORTION):
        bins.spread(batch, name)
    return bins
