"""How far the seeds got: step by step, pass by pass, and by rank."""

import itertools
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import polars as pl

from crawl_pipeline.outcomes import Reason, is_retryable
from crawl_pipeline.report.attrition import IS_REACHED, IS_SEED, Attrition, height, most_frequent_first, rows_of, tally
from crawl_pipeline.report.figures.statistics import Proportion
from crawl_pipeline.tables.bins import portions
from crawl_pipeline.tables.wave_files import WaveFiles

_EVEN_BUCKETS = 5


def funnel(files: WaveFiles, attrition: Attrition) -> dict[str, int]:
    """Each step is a subset of the one before it."""
    untried = files.scan("outcomes").filter(IS_SEED, attempts=0)
    unusable = untried.filter(pl.col("reason").is_in([Reason.DUPLICATE.value, Reason.INVALID_URL.value]))
    steps = {
        "Listed": attrition.seeds,
        "Valid and distinct": attrition.seeds - height(unusable),
        "Attempted": attrition.seeds - height(untried),
        "Answered, with any status": attrition.answered,
        "Reached": attrition.reached,
    }
    if attrition.challenged:
        steps["Reached, and no bot challenge"] = attrition.reached - attrition.challenged
    return steps


class Retries(NamedTuple):
    passes: dict[int, Proportion]  #: of the seeds tried in a pass, those first reached in it
    recovered: dict[str, Proportion]  #: by the reason that failed pass 1: those reached in the end


def retries(files: WaveFiles, attrition: Attrition, scratch: Path) -> Retries:
    seeds = files.scan("outcomes").filter(IS_SEED, pl.col("attempts") > 0)
    made = dict(rows_of(seeds.group_by("attempts").len()))
    passes = {
        number: Proportion(reached, sum(count for attempts, count in made.items() if attempts >= number))
        for number, reached in enumerate(attrition.reached_by_pass, 1)
    }
    failures = files.scan("attempts").filter(~IS_REACHED, pl.col("pass") == 1).select("url_id", "reason")
    again = seeds.filter(pl.col("attempts") > 1).select("url_id", mended=IS_REACHED)
    retried, mended = Counter[str](), Counter[str]()
    for failed, ended in portions(scratch, "url_id", failures, again):
        both = failed.join(ended, on="url_id")
        retried.update(tally(both, "reason"))
        mended.update(tally(both.filter("mended"), "reason"))
    recovered = {
        reason: Proportion(mended[reason], count)
        for reason, count in most_frequent_first(retried).items()
        if is_retryable(reason)
    }
    return Retries({number: each for number, each in passes.items() if each.whole}, recovered)


class RankBucket(NamedTuple):
    first: int
    last: int
    reach: Proportion


def reach_by_rank(files: WaveFiles) -> list[RankBucket]:
    """By powers of ten or, if the ranks do not span three of those, in even steps. Empty for a list without ranks."""
    rank = pl.col("rank")
    ranked = files.scan("outcomes").filter(IS_SEED, rank.is_not_null())
    ((lowest, highest),) = rows_of(ranked.select(lowest=rank.min(), highest=rank.max()))
    if lowest is None:
        return []
    edges = [10**power for power in range(1, 19) if lowest <= 10**power < highest]
    if len(edges) < 2:
        step = (highest - lowest) // _EVEN_BUCKETS + 1
        edges = list(range(lowest + step - 1, highest, step))
    bucket = pl.sum_horizontal(rank.is_null(), *(rank > edge for edge in edges)).cast(pl.Int32)
    counts = ranked.group_by(bucket=bucket).agg(reached=IS_REACHED.sum(), seeds=pl.len()).sort("bucket")
    bounds = list(itertools.pairwise([lowest - 1, *edges, highest]))
    return [RankBucket(bounds[at][0] + 1, bounds[at][1], Proportion(*reach)) for at, *reach in rows_of(counts)]
