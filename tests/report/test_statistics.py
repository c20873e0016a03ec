import itertools
import random
import statistics

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.report.figures.statistics import (
    Proportion,
    chi_squared_tail,
    median,
    same_distribution,
    same_proportions,
)


@pytest.mark.parametrize(("part", "whole"), [(81, 263), (15, 148), (1, 29), (880_000, 1_000_000)])
def test_wilson_limits_are_where_the_score_test_just_rejects(part, whole):
    low, high = Proportion(part, whole).interval
    scores = [(part / whole - limit) / (limit * (1 - limit) / whole) ** 0.5 for limit in (low, high)]
    assert scores == pytest.approx([1.959964, -1.959964])


def test_wilson_intervals_at_the_edges():
    assert Proportion(0, 20).interval == pytest.approx((0, 0.1611), abs=1e-4)
    assert Proportion(20, 20).interval == pytest.approx((0.8389, 1), abs=1e-4)
    assert Proportion(0, 0).interval == (0, 1)


@given(st.integers(0, 10**9), st.integers(0, 10**9))
def test_an_interval_holds_its_share_and_stays_in_range(part, rest):
    proportion = Proportion(part, part + rest)
    low, high = proportion.interval
    assert 0 <= low <= proportion.share <= high <= 1


@pytest.mark.parametrize(("freedom", "critical"), [(1, 3.841), (2, 5.991), (3, 7.815), (4, 9.488), (5, 11.070)])
def test_chi_squared_tails_match_the_tables(freedom, critical):
    assert chi_squared_tail(critical, freedom) == pytest.approx(0.05, abs=1e-4)
    assert (chi_squared_tail(0, freedom), chi_squared_tail(1e7, freedom)) == (1, 0)


def test_homogeneity_of_two_groups_matches_the_formula_for_a_two_by_two_table():
    test = same_proportions([Proportion(30, 50), Proportion(20, 60)])
    assert test.statistic == pytest.approx(110 * (30 * 40 - 20 * 20) ** 2 / (50 * 60 * 50 * 60))
    assert (test.freedom, test.p) == (1, pytest.approx(0.0052, abs=1e-4))


@pytest.mark.parametrize("groups", [[(5, 9), (50, 100)], [(100, 100), (100, 100)], [(50, 100)], [(0, 0), (0, 0)], []])
def test_thin_tables_are_not_tested(groups):
    assert same_proportions([Proportion(*group) for group in groups]) is None


def tallies(values, inside):
    rows = pl.DataFrame({"value": values, "inside": inside}).with_columns(outside=~pl.col("inside"))
    return list(rows.group_by("value").sum().sort("value").iter_slices(2))


@given(st.lists(st.tuples(st.integers(0, 20), st.booleans()), min_size=1))
def test_the_median_of_tallies_is_that_of_their_values(rows):
    members = [value for value, inside in rows if inside]
    found = median(tallies(*zip(*rows, strict=True)), "inside", len(members))
    assert found == (statistics.median(members) if members else None)


@pytest.mark.parametrize("spread", [3, 1000])
def test_rank_sum_agrees_with_counting_pairs_and_with_permutation(spread):
    dice = random.Random(1)
    values = [dice.randrange(spread) + (spread // 3 if nth < 8 else 0) for nth in range(60)]
    inside = [nth < 25 for nth in range(60)]
    test = same_distribution(tallies(values, inside))
    pairs = [(a > b) + (a == b) / 2 for a, b in itertools.product(values[:25], values[25:])]
    assert test.larger == pytest.approx(sum(pairs) / len(pairs))

    ranks = pl.Series(values).rank().to_list()
    seen = abs(sum(ranks[:25]) - 25 * 30.5)
    as_extreme = [abs(sum(dice.sample(ranks, 25)) - 25 * 30.5) >= seen for _ in range(3000)]
    assert test.p == pytest.approx(sum(as_extreme) / 3000, abs=0.04)


def test_rank_sum_needs_two_groups_and_some_spread():
    assert same_distribution(tallies(range(100), [True] * 9 + [False] * 91)) is None
    assert same_distribution(tallies([7] * 100, [True, False] * 50)) is None
