"""What became of every kind of URL, and which of those besides the seeds were not reached."""

from collections import defaultdict
from typing import NamedTuple

import polars as pl

from crawl_pipeline.outcomes import Reason, State, state_of
from crawl_pipeline.report.attrition import rows_of
from crawl_pipeline.report.counts import IS_DUE, IS_LEFT_OPEN, IS_REACHED, IS_SEED, KINDS
from crawl_pipeline.report.figures import ReportedWave
from crawl_pipeline.storage.ledger.changes import BUDGETED

_EXAMPLES = 5


class Ends(NamedTuple):
    """How some URLs ended. The five counts from `reached` to `skipped` add up to `urls`."""

    urls: int = 0
    reached: int = 0
    failed: int = 0  #: for good
    retry_cancelled: int = 0
    not_attempted: int = 0
    skipped: int = 0  #: for another reason than a `close`
    over_budget: int = 0  #: of those skipped
    due: int = 0  #: attempted, or `not_attempted`


class Kinds(NamedTuple):
    each: dict[str, Ends]  #: of the kinds that the wave has
    total: Ends
    within_limits: Ends  #: of the kinds that a scope's limits apply to


def kinds(wave: ReportedWave) -> Kinds:
    state, reason = pl.col("state"), pl.col("reason")
    counts = (
        wave.files.outcomes()
        .group_by("kind")
        .agg(
            urls=pl.len(),
            reached=IS_REACHED.sum(),
            failed=((state == State.FAILED.value) & ~IS_LEFT_OPEN).sum(),
            retry_cancelled=pl.col("retry_cancelled").sum(),
            not_attempted=(reason == Reason.NOT_ATTEMPTED.value).sum(),
            skipped=((state == State.SKIPPED.value) & ~IS_LEFT_OPEN).sum(),
            over_budget=(reason == Reason.OVER_BUDGET.value).sum(),
            due=IS_DUE.sum(),
        )
    )
    found = {kind: Ends(*ends) for kind, *ends in rows_of(counts)}

    def total(of: tuple[str, ...]) -> Ends:
        return Ends(*map(sum, zip(*(found[kind] for kind in of if kind in found), strict=True)))

    return Kinds({kind: found[kind] for kind in KINDS if kind in found}, total(KINDS), total(BUDGETED))


class MissedUrl(NamedTuple):
    depth: int
    url: str
    referrer: str | None
    detail: str | None


class Missed(NamedTuple):
    """The URLs of one kind that ended with one reason."""

    kind: str
    reason: str
    urls: int
    retry_cancelled: int  #: of those
    examples: list[MissedUrl]  #: the nearest to a seed


def missed(wave: ReportedWave) -> list[Missed]:
    """Groups the URLs besides the seeds that were not reached: failures first, then by kind and by number."""
    is_missed, keys = ~IS_SEED & ~IS_REACHED, ("kind", "reason")
    examples: defaultdict[tuple[str, str], list[MissedUrl]] = defaultdict(list)
    for part in wave.files.parts("outcomes"):
        rows = part.filter(is_missed).select(*keys, pl.col("depth").fill_null(0), "url", "referrer", "detail")
        for kind, reason, *example in rows.sort("depth", "url").group_by(keys).head(_EXAMPLES).collect().rows():
            by_url = {each.url: each for each in (*examples[kind, reason], MissedUrl(*example))}
            examples[kind, reason] = sorted(by_url.values())[:_EXAMPLES]
    counts = rows_of(wave.files.outcomes().filter(is_missed).group_by(keys).agg(pl.len(), pl.sum("retry_cancelled")))
    groups = (Missed(kind, reason, urls, cancelled, examples[kind, reason]) for kind, reason, urls, cancelled in counts)
    return sorted(groups, key=lambda g: (state_of(g.reason), g.kind not in BUDGETED, -g.urls, g.kind, g.reason))
