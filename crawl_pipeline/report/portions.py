"""Joins and distinct counts over tables of any length, in the memory of one portion."""

import math
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from crawl_pipeline.storage.piles import Piles, by_hash

ROWS_PER_PORTION = 250_000


def portions(scratch: Path, key: str, *tables: pl.LazyFrame) -> Iterator[list[pl.LazyFrame]]:
    """Some rows of each table at a time, at least once. All the rows that share a `key` come together."""
    longest = max(table.select(pl.len()).collect(engine="streaming").item() for table in tables)
    if (count := math.ceil(longest / ROWS_PER_PORTION)) <= 1:
        yield [table.collect(engine="streaming").lazy() for table in tables]
        return
    dealt = [_deal(table, by_hash(key, count), scratch) for table in tables]
    for number in range(count):
        yield [piles.take(number).lazy() for piles in dealt]


def _deal(table: pl.LazyFrame, pile: pl.Expr, scratch: Path) -> Piles:
    piles = Piles(scratch)
    piles.spread(table.clear().collect(), pile)  # a table without rows has no batch to show its columns
    for batch in table.collect_batches(chunk_size=ROWS_PER_PORTION):
        piles.spread(batch, pile)
    return piles
