"""Whether the seeds that the gaps touched differ from the rest.

An attempt that is cut off leaves no row, and is made again after the gap. So what a gap does to a seed is to put off
its first attempt, or, if the wave is then closed, to prevent it. Those seeds are the ones that it touched.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import polars as pl

from crawl_pipeline.report.attrition import rows_of
from crawl_pipeline.report.counts import IS_DUE, IS_REACHED, IS_SEED
from crawl_pipeline.report.figures import ReportedWave
from crawl_pipeline.report.figures.statistics import (
    ChiSquared,
    Proportion,
    RankSum,
    median,
    same_distribution,
    same_proportions,
)
from crawl_pipeline.report.interruptions import Interruption
from crawl_pipeline.tables.bins import Bins, portions
from crawl_pipeline.tables.schemas.table import TIME
from crawl_pipeline.tables.wave_files import WaveFiles

#: Stricter than the customary 0.05, since three tests are made.
SIGNIFICANT = 0.01
HOURS_PER_BLOCK = 4
#: A range of ranks takes about this many seeds of each portion: 400,000 in all, of the longest list that is allowed.
SEEDS_PER_RANGE = 1000


class Group(NamedTuple):
    seeds: int
    median_rank: float | None
    first_attempts: Proportion  #: those that reached their seed


class Block(NamedTuple):
    """Some hours of the day, in UTC."""

    hour: int
    seconds_lost: float
    first_attempts: Proportion


class Bias(NamedTuple):
    """The seeds that gaps touched beside the others, and three tests of whether they differ."""

    touched: Group
    others: Group
    blocks: list[Block]
    by_rank: RankSum | None
    by_success: ChiSquared | None
    by_time_of_day: ChiSquared | None

    @property
    def was_tested(self) -> bool:
        """Whether a test is shown. That of the hour matters only if a seed was put off."""
        return bool(self.by_rank or self.by_success or (self.by_time_of_day and self.touched.first_attempts.whole))


def gap_bias(wave: ReportedWave) -> Bias:
    succeeded, ranks, partial = pl.col("succeeded"), _Ranks(wave.scratch), []
    counts = (
        pl.len().alias("seeds"),
        pl.col("rank").count().alias("ranked"),
        succeeded.sum(),
        succeeded.count().alias("made"),
    )
    for seeds in _due_seeds(wave):
        partial.append(seeds.group_by("touched", "hour").agg(counts))
        ranks.add(seeds)
    totals = pl.concat(partial)

    def group(touched: bool, side: str) -> Group:
        seeds, ranked, *made = totals.filter(touched=touched).drop("touched", "hour").sum().row(0)
        return Group(seeds, median(ranks, side, ranked), Proportion(*made))

    touched, others = group(True, "inside"), group(False, "outside")
    hours = totals.group_by("hour").agg(pl.col("succeeded", "made").sum())
    by_hour = {hour: Proportion(*made) for hour, *made in hours.rows()}
    lost = _seconds_lost([gap for gap in wave.attrition.interruptions if gap.resumed])
    blocks = [Block(hour, lost[hour], by_hour.get(hour, Proportion(0, 0))) for hour in lost]
    return Bias(
        touched=touched,
        others=others,
        blocks=[block for block in blocks if block.seconds_lost or block.first_attempts.whole],
        by_rank=same_distribution(ranks),
        by_success=same_proportions([touched.first_attempts, others.first_attempts]),
        by_time_of_day=_across([block.first_attempts for block in blocks]),
    )


class _Ranks:
    """The tallies of rank, with the touched seeds as `inside`. They are kept on disk, in bins by range."""

    def __init__(self, scratch: Path) -> None:
        self._bins = Bins(scratch)
        self._edges: pl.Series | None = None

    def add(self, seeds: pl.DataFrame) -> None:
        ranked = seeds.drop_nulls("rank").select(value="rank", inside="touched", outside=~pl.col("touched"))
        if self._edges is None:  # any portion is a fair sample, however the ranks are spread
            self._edges = ranked["value"].sort().gather_every(SEEDS_PER_RANGE)
        # Summed first, since a list may give one rank to millions.
        tally = ranked.group_by("value").sum()
        self._bins.spread(tally, pl.lit(self._edges.search_sorted(tally["value"])))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (self._bins.read(name).group_by("value").sum().sort("value") for name in self._bins.names())


def first_attempts(files: WaveFiles, gaps: Sequence[Interruption]) -> pl.LazyFrame:
    """Says of each `url_id`'s first attempt whether a gap `touched` it, whether it `succeeded`, and its `hour`."""
    attempts, began = files.scan("attempts").filter(pl.col("pass") == 1), pl.col("started_at")
    # A gap holds up the shards that it names, and those that were still waiting for a worker.
    held_since = {
        shard: min((gap.start for gap in gaps if shard in gap.shards or first >= gap.end), default=None)
        for shard, first in rows_of(attempts.group_by("shard").agg(began.min()))
    }
    since = pl.col("shard").replace_strict(held_since, default=None, return_dtype=TIME)
    touched = (began >= since).fill_null(False)
    return attempts.select("url_id", touched=touched, succeeded=IS_REACHED, hour=block_of_day(began))


def block_of_day(time: pl.Expr) -> pl.Expr:
    return time.dt.hour() // HOURS_PER_BLOCK * HOURS_PER_BLOCK


def _due_seeds(wave: ReportedWave) -> Iterator[pl.DataFrame]:
    """Yields the seeds that were to be tried, with their first attempts, a portion at a time."""
    attempts = first_attempts(wave.files, wave.attrition.interruptions)
    seeds = wave.files.scan("outcomes").filter(IS_SEED, IS_DUE).select("url_id", "rank")
    for listed, tried in portions(wave.scratch, "url_id", seeds, attempts):
        yield listed.join(tried, on="url_id", how="left").with_columns(pl.col("touched").fill_null(True)).collect()


def _across(blocks: list[Proportion]) -> ChiSquared | None:
    """Tests whether the blocks differ, without the thinnest ones if they are what forbids the test."""
    blocks = sorted(blocks, key=lambda block: block.whole)
    return next(filter(None, (same_proportions(blocks[thin:]) for thin in range(len(blocks)))), None)


def _seconds_lost(gaps: Sequence[Interruption]) -> dict[int, float]:
    lost = dict.fromkeys(range(0, 24, HOURS_PER_BLOCK), 0.0)
    for gap in gaps:
        moment = gap.start
        while moment < gap.end:
            hour = moment.hour - moment.hour % HOURS_PER_BLOCK
            block_end = moment.replace(hour=hour, minute=0, second=0, microsecond=0) + timedelta(hours=HOURS_PER_BLOCK)
            lost[hour] += (min(block_end, gap.end) - moment).total_seconds()
            moment = block_end
    return lost
