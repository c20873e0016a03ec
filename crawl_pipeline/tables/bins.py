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
    """Each pile is one file in `scratch`, and keeps its rows in the order in which they came."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._piles: dict[Any, tuple[Path, list[int]]] = {}  # with the size of each piece in the file
        self._empty = pl.DataFrame()

    def add(self, rows: pl.DataFrame, name: Any) -> None:
        self._empty = rows.clear()
        if name not in self._piles:
            self._piles[name] = self._scratch / f"{uuid.uuid4().hex}.pile", []
        path, sizes = self._piles[name]
        # Parquet, because a slice in Arrow's own format can drag along the text of the whole batch.
        data = io.BytesIO()
        rows.write_parquet(data, compression="lz4", statistics=False)
        with path.open("ab") as file:
            sizes.append(file.write(data.getbuffer()))

    def spread(self, rows: pl.DataFrame, name: pl.Expr) -> None:
        self._empty = rows.clear()
        for (pile,), some in rows.with_columns(_pile=name).partition_by("_pile", as_dict=True).items():
            self.add(some.drop("_pile"), pile)

    def names(self) -> list[Any]:
        return sorted(self._piles)

    def read(self, name: Any) -> pl.DataFrame:
        """A pile that got no rows has the columns of the others."""
        if name not in self._piles:
            return self._empty
        path, sizes = self._piles[name]
        with path.open("rb") as file:
            return pl.concat([pl.read_parquet(file.read(size)) for size in sizes], rechunk=True)

    def take(self, name: Any) -> pl.DataFrame:
        """As `read`, and frees the pile's disk."""
        rows = self.read(name)
        if pile := self._piles.pop(name, None):
            pile[0].unlink()
        return rows

    def drain(self) -> Iterator[pl.DataFrame]:
        """Takes each pile, in the order of their names."""
        return map(self.take, self.names())


def by_hash(column: str, piles: int) -> pl.Expr:
    return pl.col(column).hash() % piles


def portions(scratch: Path, key: str, *tables: pl.LazyFrame) -> Iterator[list[pl.LazyFrame]]:
    """Some rows of each table at a time, at least once. All the rows that share a `key` come together."""
    longest = max(table.select(pl.len()).collect(engine="streaming").item() for table in tables)
    if (count := math.ceil(longest / ROWS_PER_PORTION)) <= 1:
        yield [table.collect(engine="streaming").lazy() for table in tables]
        return
    dealt = [_deal(table, by_hash(key, count), scratch) for table in tables]
    for number in range(count):
        yield [piles.take(number).lazy() for piles in dealt]


def _deal(table: pl.LazyFrame, pile: pl.Expr, scratch: Path) -> Bins:
    piles = Bins(scratch)
    piles.spread(table.clear().collect(), pile)  # a table without rows has no batch to show its columns
    for batch in table.collect_batches(chunk_size=ROWS_PER_PORTION):
        piles.spread(batch, pile)
    return piles
