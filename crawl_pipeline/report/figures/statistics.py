"""Confidence intervals and significance tests."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

_Z_95 = 1.959963984540054
#: Below these, the approximations that give the p-values are poor.
_LEAST_EXPECTED, _LEAST_GROUP = 5, 10


class Proportion(NamedTuple):
    part: int
    whole: int

    @property
    def share(self) -> float:
        return self.part / self.whole if self.whole else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(self.part, self.whole)


def wilson(part: float, whole: float) -> tuple[float, float]:
    """Wilson's 95% score interval."""
    if not whole:
        return 0.0, 1.0
    square = _Z_95**2
    centre = (part + square / 2) / (whole + square)
    reach = _Z_95 * math.sqrt(part * (whole - part) / whole + square / 4) / (whole + square)
    return (centre - reach if part else 0.0), (centre + reach if part < whole else 1.0)


class ChiSquared(NamedTuple):
    statistic: float
    freedom: int
    p: float


def same_proportions(groups: Sequence[Proportion]) -> ChiSquared | None:
    """Pearson's test of homogeneity. None if a cell expects too few cases for it."""
    pooled = Proportion(sum(group.part for group in groups), sum(group.whole for group in groups)).share
    if len(groups) < 2 or min(group.whole for group in groups) * min(pooled, 1 - pooled) < _LEAST_EXPECTED:
        return None
    statistic = sum((part - whole * pooled) ** 2 / (whole * pooled * (1 - pooled)) for part, whole in groups)
    return ChiSquared(statistic, len(groups) - 1, chi_squared_tail(statistic, len(groups) - 1))


def chi_squared_tail(statistic: float, freedom: int) -> float:
    """Returns P(X > statistic), by the finite series that whole degrees of freedom allow."""
    half, odd = statistic / 2, freedom % 2
    if half <= 0:
        return 1.0
    powers = (step + odd / 2 for step in range(freedom // 2))
    series = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return min(series + odd * math.erfc(math.sqrt(half)), 1.0)


class RankSum(NamedTuple):
    larger: float  #: the chance that a member of the group has a larger value than an outsider, a tie counting half
    p: float


def same_distribution(tallies: Iterable[pl.DataFrame]) -> RankSum | None:
    """Runs a two-sided Mann-Whitney U test, by the normal approximation with ties. Returns None if it cannot tell.

    The tallies have a row for each distinct value, ascending throughout: how many `inside` and `outside` have it.
    """
    inside = outside = distinct = 0
    wins = cubes = 0.0
    for tally in tallies:
        members, others = tally["inside"].cast(pl.Float64), tally["outside"].cast(pl.Float64)
        wins += float((members * (outside + others.cum_sum() - others / 2)).sum())
        cubes += float(((members + others) ** 3).sum())
        inside, outside, distinct = inside + int(members.sum()), outside + int(others.sum()), distinct + tally.height
    if min(inside, outside) < _LEAST_GROUP or distinct < 2:
        return None
    total, pairs = inside + outside, inside * outside
    variance = pairs * (total**3 - cubes) / (12 * total * (total - 1))
    return RankSum(wins / pairs, math.erfc(abs(wins - pairs / 2) / math.sqrt(2 * variance)))


def median(tallies: Iterable[pl.DataFrame], side: str, count: int) -> float | None:
    """Finds the median of the `count` values on one side of such tallies, which also have the `value`."""
    places, middle = [(count + 1) // 2, count // 2 + 1], list[int]()
    for tally in tallies if count else ():
        so_far = tally[side].cast(pl.Int64).cum_sum()
        middle += [tally["value"][so_far.search_sorted(place, "left")] for place in places if 0 < place <= so_far[-1]]
        places = [place - so_far[-1] for place in places]
        if len(middle) == len(places):
            return sum(middle) / 2
    return None
