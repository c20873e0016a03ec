"""How far the seeds got, and why not further: by step, pass, rank and reason."""

from collections import Counter, defaultdict
from http.client import responses
from typing import NamedTuple

import polars as pl

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.report.attrition import height, rows_of
from crawl_pipeline.report.counts import IS_ATTEMPTED, IS_REACHED, IS_SEED, IS_VALID
from crawl_pipeline.report.figures import ReportedWave
from crawl_pipeline.report.figures.ranks import RankBuckets
from crawl_pipeline.report.figures.statistics import Proportion
from crawl_pipeline.tables.bins import portions

EXAMPLES_PER_REASON = 3
FAMILIES = ("DNS", "network", "TLS", "HTTP 4xx", "HTTP 5xx", "other")

_MEANINGS: dict[str, str] = {
    Reason.OK: "answered with a 2xx status, or 304 to a conditional request",
    Reason.TIMEOUT: "no complete answer in the time allowed",
    Reason.CONNECT_ERROR: "the connection was refused, reset or had no route",
    Reason.DNS_ERROR: "the name lookup failed without a verdict",
    Reason.TLS_ERROR: "the TLS handshake failed",
    Reason.PROTOCOL_ERROR: "the answer was not HTTP, or was cut short",
    Reason.ROBOTS_UNREACHABLE: "robots.txt answered 5xx or 429, so nothing was allowed",
    Reason.HOST_PAUSED: "the host asked for a longer pause than the study waits",
    Reason.INTERNAL_ERROR: "the crawler itself failed on this URL",
    Reason.INVALID_URL: "not a usable web address",
    Reason.NXDOMAIN: "the name does not exist",
    Reason.NO_ADDRESS: "the name exists, but has no address",
    Reason.TLS_CERTIFICATE: "the certificate was not valid",
    Reason.ADDRESS_BLOCKED: "the address is not a public one",
    Reason.ROBOTS_DENIED: "forbidden by robots.txt",
    Reason.WAIT_TOO_LONG: "the Crawl-delay is longer than the study waits",
    Reason.TOO_MANY_REDIRECTS: "more redirects than the study follows",
    Reason.BAD_REDIRECT: "a redirect that could not be followed",
    Reason.DUPLICATE: "repeats an earlier seed, or is another URL of a page that is fetched",
    Reason.OPTED_OUT: "on the opt-out list",
    Reason.OUT_OF_SCOPE: "leads outside what the study may fetch",
    Reason.FILE: "a file of a kind that is cited, not fetched",
    Reason.TRAP: "part of an endless space of URLs, or of a pattern that yields nothing",
    Reason.OVER_BUDGET: "its scope had met a limit",
    Reason.OFF_TOPIC: "scored below the focus threshold",
    Reason.SEEN_BEFORE: "fetched in an earlier wave",
    Reason.NOT_DUE: "not due for another visit",
    Reason.NOT_ATTEMPTED: "the wave was closed first",
}
_FAMILY_OF: dict[str, str] = {
    **dict.fromkeys((Reason.NXDOMAIN, Reason.NO_ADDRESS, Reason.DNS_ERROR), "DNS"),
    **dict.fromkeys((Reason.TIMEOUT, Reason.CONNECT_ERROR, Reason.PROTOCOL_ERROR), "network"),
    **dict.fromkeys((Reason.TLS_ERROR, Reason.TLS_CERTIFICATE), "TLS"),
}


class Funnel(NamedTuple):
    """The seeds that are left at each step. Each step is a subset of the one before it."""

    listed: int
    valid: int  #: neither invalid nor a repeat
    attempted: int
    answered: int
    reached: int
    unchallenged: int


def funnel(wave: ReportedWave) -> Funnel:
    seeds = wave.files.scan("outcomes").filter(IS_SEED)
    return Funnel(
        listed=wave.attrition.seeds,
        valid=height(seeds.filter(IS_VALID)),
        attempted=height(seeds.filter(IS_ATTEMPTED)),
        answered=wave.attrition.answered,
        reached=wave.attrition.reached,
        unchallenged=wave.attrition.reached - wave.attrition.challenged,
    )


class Retries(NamedTuple):
    """What the later passes recovered."""

    passes: dict[int, Proportion]  #: of the seeds tried in a pass, those first reached in it
    recovered: dict[str, Proportion]  #: of the seeds tried again, by the reason that failed pass 1: those reached
    others: dict[str, Proportion]  #: the same for the other URLs
    by_kind: Counter[str]  #: the URLs that were recovered


def retries(wave: ReportedWave) -> Retries:
    outcomes = wave.files.scan("outcomes")
    made = dict(rows_of(outcomes.filter(IS_SEED, IS_ATTEMPTED).group_by("attempts").len()))
    passes = {
        number: Proportion(reached, sum(count for attempts, count in made.items() if attempts >= number))
        for number, reached in enumerate(wave.attrition.reached_by_pass, 1)
    }
    failures = wave.files.scan("attempts").filter(~IS_REACHED, pl.col("pass") == 1).select("url_id", "reason")
    again = outcomes.filter(pl.col("attempts") > 1).select("url_id", "kind", mended=IS_REACHED)
    counts = pl.concat(
        failed.join(ended, on="url_id").group_by("kind", "reason").agg(pl.col("mended").sum(), pl.len()).collect()
        for failed, ended in portions(wave.scratch, "url_id", failures, again)
    )

    def by_reason(rows: pl.DataFrame) -> dict[str, Proportion]:
        sums = rows.drop("kind").group_by("reason").sum().sort("len", "reason", descending=[True, False])
        return {reason: Proportion(*mended) for reason, *mended in sums.rows()}

    return Retries(
        passes={number: each for number, each in passes.items() if each.whole},
        recovered=by_reason(counts.filter(IS_SEED)),
        others=by_reason(counts.filter(~IS_SEED)),
        by_kind=Counter(dict(counts.group_by("kind").agg(pl.col("mended").sum()).rows())),
    )


class RankBucket(NamedTuple):
    first: int
    last: int
    reach: Proportion


def reach_by_rank(wave: ReportedWave) -> list[RankBucket]:
    ranked = wave.files.scan("outcomes").filter(IS_SEED, pl.col("rank").is_not_null())
    buckets = RankBuckets.of(ranked)
    counts = ranked.group_by(bucket=buckets.number).agg(reached=IS_REACHED.sum(), seeds=pl.len()).sort("bucket")
    bounds = buckets.bounds
    return [RankBucket(bounds[at].first, bounds[at].last, Proportion(*reach)) for at, *reach in rows_of(counts)]


class Example(NamedTuple):
    seed_row: int
    url: str
    detail: str | None


def meaning_of(reason: str) -> str:
    if (status := reason.removeprefix("http_")).isdecimal():
        return f"status {status} {responses.get(int(status), '')}".rstrip()
    return _MEANINGS[reason]


def family_of(reason: str) -> str:
    if reason.startswith(("http_4", "http_5")):
        return f"HTTP {reason[5]}xx"
    return _FAMILY_OF.get(reason, "other")


def examples_by_reason(wave: ReportedWave) -> dict[str, list[Example]]:
    """Finds the first seeds of the list that ended with each reason."""
    examples: defaultdict[str, list[Example]] = defaultdict(list)
    for part in wave.files.parts("outcomes"):
        lost = part.filter(IS_SEED, ~IS_REACHED).select("reason", "seed_row", pl.col("input").fill_null(""), "detail")
        for reason, *example in lost.sort("seed_row").group_by("reason").head(EXAMPLES_PER_REASON).collect().rows():
            examples[reason] = sorted([*examples[reason], Example(*example)])[:EXAMPLES_PER_REASON]
    return dict(examples)
