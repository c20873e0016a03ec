"""The buckets by which ranks are reported."""

import itertools
from typing import NamedTuple

import polars as pl

_EVEN_BUCKETS = 5


class Bounds(NamedTuple):
    first: int
    last: int


class RankBuckets(NamedTuple):
    bounds: list[Bounds]

    @classmethod
    def of(cls, seeds: pl.LazyFrame) -> "RankBuckets":
        """Buckets the ranks, if any, by powers of ten or, if they do not span three of those, in even steps."""
        extremes = seeds.select(lowest=pl.min("rank"), highest=pl.max("rank"))
        lowest, highest = extremes.collect(engine="streaming").row(0)
        if lowest is None:
            return cls([])
        edges = [10**power for power in range(1, 19) if lowest <= 10**power < highest]
        if len(edges) < 2:
            step = (highest - lowest) // _EVEN_BUCKETS + 1
            edges = list(range(lowest + step - 1, highest, step))
        return cls([Bounds(below + 1, last) for below, last in itertools.pairwise([lowest - 1, *edges, highest])])

    @property
    def number(self) -> pl.Expr:
        """The place in `bounds` of a row's `rank`. Null without a rank."""
        rank = pl.col("rank")
        passed = pl.sum_horizontal(rank.is_null(), *(rank > last for _, last in self.bounds)).cast(pl.Int32)
        return pl.when(rank.is_not_null()).then(passed)
