"""Counting a wave's attrition from its tables."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl
from msgspec.structs import replace

from crawl_pipeline.outcomes import Reason, state_of
from crawl_pipeline.policy.strain import HeldBack, Strain
from crawl_pipeline.report.counts import (
    BESIDES_SEEDS,
    IS_ATTEMPTED,
    IS_LEFT_OPEN,
    IS_REACHED,
    IS_SEED,
    Phrase,
    Query,
    UrlCount,
    first_successes,
    in_plain_text,
    of_seeds,
    one_for_each_origin,
)
from crawl_pipeline.report.interruptions import Interruption
from crawl_pipeline.report.shares import PathAdoption
from crawl_pipeline.report.writeup.formatting import duration, interval, noun, percent
from crawl_pipeline.storage.formats import Versioned, load
from crawl_pipeline.storage.store.base import Missing, Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study.paths import recorded_paths
from crawl_pipeline.tables.bins import portions
from crawl_pipeline.tables.seed_paths import KNOWN, PathResult
from crawl_pipeline.tables.wave_files import WaveFiles

#: The files for people, in a wave's folder.
REPORT, METHODS, LATEX_TABLE = "report.html", "methods.md", "attrition.tex"

#: By the field of `Attrition`, which is also the key that selects those seeds.
_CAVEATS = {
    "challenged": "Reached, but served a bot challenge",
    "parked": "Reached, but parked or for sale",
    "forwarding": "Reached, but only an almost empty page that forwards",
    "chain_repaired": "Reached once a missing intermediate certificate was fetched",
    "http_fallback": "Reached over HTTP after HTTPS failed",
    "insecure_tls": "Reached despite a TLS fault",
}


class PathAttrition(msgspec.Struct, omit_defaults=True):
    """One of the study's `paths`. It counts the distinct origins that were asked, and `adoption` the seeds."""

    origins: int
    reached: int
    soft_404: int  #: of those reached
    by_reason: dict[str, int]
    left_open: int = 0  #: origins for which a `close` came before the attempt, or before its retry


class DnsRecheck(msgspec.Struct):
    checked: int
    disagreed: int


class Attrition(Versioned):
    """What became of a wave's seeds, as stored in `attrition.json`. Counts are of seed rows unless marked."""

    study: str
    wave: str
    closed: bool
    seeds: int
    reached: int
    reached_by_pass: list[int]
    by_reason: dict[str, int]
    answered: int  #: got a response to the page itself in some attempt, of any status
    final_sites: int  #: distinct sites on which the seeds that were reached ended
    challenged: int  #: of those reached, served a bot challenge
    insecure_tls: int  #: of those reached, only by overlooking a TLS fault
    http_fallback: int  #: of those reached, over HTTP after HTTPS failed
    attempts: int  #: at all URLs
    discovered: dict[str, int]  #: the URLs that are not seeds, by reason
    paths: dict[str, PathAttrition]
    dns_recheck: DnsRecheck
    interruptions: list[Interruption]
    # Of those reached. None in a wave of a release that did not look.
    parked: int | None = None
    forwarding: int | None = None  #: ended on an almost empty page that forwards at once
    chain_repaired: int | None = None
    held_back: dict[Strain, HeldBack] = {}
    attempted: int | None = None
    retries_cancelled: dict[str, int] = {}  #: of `by_reason`: those that a `close` denied the retry they were due
    other_retries_cancelled: int = 0  #: the same, of `discovered`
    ended_at: datetime | None = None  #: the end of the last attempt or response, if there was one
    adoption: dict[str, PathAdoption] = {}  #: of each of `paths`, by its name. Release 1.0 kept none.
    stopped_by: dict[str, int] = {}  #: in site and feed mode, the scopes by what ended them. Release 1.0 kept none.

    @property
    def is_pilot(self) -> bool:
        return layout.is_pilot(self.wave)

    @property
    def title(self) -> str:
        return layout.called(self.wave)

    @property
    def seconds_interrupted(self) -> float:
        """The time by which interruptions put fetching off."""
        return sum(gap.seconds for gap in self.interruptions if gap.resumed)


def read_attrition(store: Store, wave: str) -> Attrition:
    key = f"{layout.published(wave)}/attrition.json"
    if (attrition := load(store, key, Attrition)) is None:
        raise Missing.at(store.location(key))
    if attrition.closed and attrition.attempted is None:  # release 1.0 did not record what a close cut short
        files = WaveFiles.named(store, wave)
        attrition.retries_cancelled, attrition.other_retries_cancelled = _cancelled(files)
        attrition.interruptions = _marked(attrition.interruptions, _end_of_crawl(files))
    return attrition


class AttritionRow(NamedTuple):
    label: str
    count: int  # type: ignore[assignment]
    share: float
    indent: int  #: the rows without indent add up to the last one
    query: Query  #: that selects its seeds

    def cells(self, indent_with: str) -> tuple[str, ...]:
        return indent_with * self.indent + self.label, f"{self.count:,}", percent(self.share)


def attrition_rows(attrition: Attrition) -> list[AttritionRow]:
    """Lays out the attrition table, for any medium."""

    def row(label: str, count: int, indent: int = 0, **query: str | int) -> AttritionRow:
        return AttritionRow(label, count, count / attrition.seeds, indent, of_seeds(count, **query).query)

    rows = [row("reached", attrition.reached, reached=True)]
    for number, count in enumerate(attrition.reached_by_pass, 1):
        rows.append(row("in pass 1" if number == 1 else f"recovered in pass {number}", count, 1, reached_in=number))
    for reason in sorted((reason for reason in attrition.by_reason if reason != Reason.OK), key=state_of):
        rows.append(row(reason, attrition.by_reason[reason], reason=reason))
        if cancelled := attrition.retries_cancelled.get(reason):
            rows.append(row("retry cancelled", cancelled, 1, reason=reason, retry_cancelled=True))
    return [*rows, row("total", attrition.seeds)]


def attrition_notes(attrition: Attrition) -> list[str]:
    """Lists what a reader of the table should know, as sentences."""
    about = []
    if attrition.is_pilot:
        drawn = f"{attrition.seeds:,} {noun(attrition.seeds, 'seed')} drawn from the list"
        about.append(f"This is a pilot of {drawn}, and not a wave of the study.")
    if attrition.closed:
        about.append(in_plain_text(["It was closed before it was complete. ", *left_open(attrition)]))
    return [*about, *map(in_plain_text, remarks(attrition))]


def left_open(attrition: Attrition) -> Phrase:
    """Says what a `close` cut short."""
    never = Reason.NOT_ATTEMPTED.value
    untried: list[str | UrlCount] = [
        "Seeds never attempted: ",
        of_seeds(attrition.by_reason.get(never, 0), reason=never),
    ]
    cancelled = of_seeds(sum(attrition.retries_cancelled.values()), retry_cancelled=True)
    retries: list[str | UrlCount] = [
        ". Seeds whose retry was cancelled, and which may not have failed for good: ",
        cancelled,
    ]
    if attrition.discovered:
        untried += ["; other URLs: ", _besides_seeds(attrition.discovered.get(never, 0), reason=never)]
        retries += ["; other URLs: ", _besides_seeds(attrition.other_retries_cancelled, retry_cancelled=True)]
    return [*untried, *retries, "."]


def remarks(attrition: Attrition) -> Iterator[Phrase]:
    """Yields what the table does not show of the seeds, the other URLs and the work."""
    answered, seeds = of_seeds(attrition.answered, answered=True), of_seeds(attrition.seeds)
    yield ["Seeds that answered at all, with any status: ", answered, " of ", seeds, "."]
    if attrition.reached:
        yield [f"Distinct sites on which those reached ended: {attrition.final_sites:,}."]
    for flag, caveat in _CAVEATS.items():
        if count := getattr(attrition, flag):
            yield [f"{caveat}: ", of_seeds(count, reached=True, **{flag: True}), "."]
    if (recheck := attrition.dns_recheck).checked:
        yield [f"nxdomain answers checked again: {recheck.checked:,}, of which {recheck.disagreed:,} disagreed."]
    yield from starmap(_about_path, attrition.adoption.items())
    if attrition.adoption and (weighting := next(iter(attrition.adoption.values())).present.weighting):
        yield [weighting]
    if found := attrition.discovered:
        counts: list[str | UrlCount] = []
        for reason, count in found.items():
            counts += [", ", _besides_seeds(count, reason=reason), f" {reason}"]
        yield ["URLs besides the seeds: ", *counts[1:], "."]
    if cut_short := {cause: count for cause, count in attrition.stopped_by.items() if cause != "exhausted"}:
        causes = ", ".join(f"{count:,} by {cause}" for cause, count in cut_short.items())
        yield [f"Scopes that were cut short, of {sum(attrition.stopped_by.values()):,}: {causes}."]
    if attrition.interruptions:
        yield [f"Interruptions: {len(attrition.interruptions):,} ({time_lost(attrition)})."]
    for strain, cost in attrition.held_back.items():
        limited = (
            f"for {cost.seconds:,.0f} s over all shards, down to {cost.lowest:,} {strain.unit} in one"
            if cost.lowest is not None
            else ""
        )
        taken_back = f"attempts taken back at no cost: {cost.taken_back:,}"
        yield [f"Held back as {strain.in_words}: {'; '.join(filter(None, [limited, taken_back]))}."]


def time_lost(attrition: Attrition) -> str:
    """Words what the interruptions cost. The wait for a `close`, or for the report, put no request off."""
    gaps, in_all = attrition.interruptions, f"{duration(attrition.seconds_interrupted)} in all"
    final = sum(not gap.resumed for gap in gaps)
    if final == len(gaps):
        return f"nothing was fetched after {noun(final, 'it', 'them')}"
    return f"{in_all}, besides {final:,} after which nothing was fetched" if final else in_all


def _about_path(name: str, path: PathAdoption) -> Phrase:
    def having(*results: str) -> UrlCount:
        return of_seeds(sum(path.results[result] for result in results), has=f"{','.join(results)} {name}")

    overall, known = path.present.overall, having(*KNOWN)
    weighted = "weighted: " if path.present.weights == "strata" else ""
    share = "" if overall.share is None else f" ({weighted}{percent(overall.share)}; 95% interval {interval(overall)})"
    return [
        *(f"{name}: present for ", having(PathResult.PRESENT), " of ", known),
        f" {noun(known.count, 'seed')} whose answer is known{share}. Left out: ",
        *(having(PathResult.DENIED), " denied, ", having(PathResult.UNREACHABLE), " unreachable."),
    ]


def _besides_seeds(count: int, **query: str | bool) -> UrlCount:
    return UrlCount(count, {"kind": BESIDES_SEEDS, **query})


def count_attrition(
    files: WaveFiles, manifest: Manifest, interruptions: list[Interruption], scratch: Path
) -> Attrition:
    outcomes, attempts, ended_at = files.outcomes(), files.scan("attempts"), _end_of_crawl(files)
    seeds = outcomes.filter(IS_SEED)
    by_reason, reached = tally(seeds, "reason"), seeds.filter(IS_REACHED)
    by_pass, answered = _passes_and_answers(seeds, attempts, scratch)
    final_sites = portions(scratch, "final_site", reached.select("final_site"))
    flags = reached.select(
        challenged=pl.col("challenge").count(),
        insecure_tls=pl.col("tls_problem").count(),
        http_fallback=pl.col("https_failure").count(),
        parked=pl.col("parked").count(),
        forwarding=pl.col("forwards_to").count(),
        chain_repaired=pl.col("chain_repaired").sum(),
    )
    rechecks = tally(attempts.drop_nulls("dns_recheck"), "dns_recheck")
    cancelled, others_cancelled = _cancelled(files)
    labels = dict.fromkeys(each.path for each in recorded_paths(manifest.settings))
    return Attrition(
        study=manifest.study,
        wave=manifest.wave,
        closed=manifest.closed,
        seeds=sum(by_reason.values()),
        reached=by_reason.get("ok", 0),
        reached_by_pass=[by_pass[n] for n in range(1, manifest.settings["retry.attempts"] + 1)],
        by_reason=by_reason,
        answered=answered,
        final_sites=sum(height(sites.unique()) for (sites,) in final_sites),
        **flags.collect(engine="streaming").row(0, named=True),
        attempts=height(attempts),
        discovered=tally(outcomes.filter(~IS_SEED), "reason"),
        paths={path: _path(outcomes.filter(kind="path", label=path), scratch) for path in labels},
        dns_recheck=DnsRecheck(sum(rechecks.values()), rechecks.get("resolved", 0) + rechecks.get("no_address", 0)),
        interruptions=_marked(interruptions, ended_at),
        held_back=_held_back(manifest),
        attempted=height(seeds.filter(IS_ATTEMPTED)),
        retries_cancelled=cancelled,
        other_retries_cancelled=others_cancelled,
        ended_at=ended_at,
        stopped_by=tally(files.scan("sites"), "stopped_by") if manifest.settings["mode"] != "list" else {},
    )


def tally(rows: pl.LazyFrame, column: str) -> dict[str, int]:
    return most_frequent_first(dict(rows_of(rows.group_by(column).len())))


def most_frequent_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def rows_of(query: pl.LazyFrame) -> list[tuple[Any, ...]]:
    """Collects the small result of a query over tables of any size."""
    return query.collect(engine="streaming").rows()


def height(rows: pl.LazyFrame) -> int:
    return int(rows.select(pl.len()).collect(engine="streaming").item())


def _end_of_crawl(files: WaveFiles) -> datetime | None:
    response_end = pl.col("fetch_time") + pl.duration(microseconds=pl.col("fetch_seconds") * 1e6)
    ends = files.scan("attempts").select(pl.col("finished_at").max()), files.scan("index").select(response_end.max())
    return max((end for query in ends for (end,) in rows_of(query) if end), default=None)


def _marked(gaps: list[Interruption], ended_at: datetime | None) -> list[Interruption]:
    return [replace(gap, resumed=ended_at is not None and gap.end <= ended_at) for gap in gaps]


def _cancelled(files: WaveFiles) -> tuple[dict[str, int], int]:
    """Counts the seeds whose retry was cancelled, by reason, and the other such URLs."""
    cancelled = files.outcomes().filter("retry_cancelled")
    return tally(cancelled.filter(IS_SEED), "reason"), height(cancelled.filter(~IS_SEED))


def _held_back(manifest: Manifest) -> dict[Strain, HeldBack]:
    total: dict[Strain, HeldBack] = {}
    for summary in manifest.stages.get(Stage.RETRY_PASSES, {}).values():
        for strain, cost in msgspec.convert(summary.get("held_back", {}), dict[Strain, HeldBack]).items():
            total[strain] = total.get(strain, HeldBack()) + cost
    return dict(sorted(total.items()))


def _passes_and_answers(seeds: pl.LazyFrame, attempts: pl.LazyFrame, scratch: Path) -> tuple[Counter[int], int]:
    """Counts the seeds that were reached, by the first pass that did so, and those that answered at all."""
    answers = attempts.drop_nulls("status").select("url_id", "pass", "reason")
    by_pass, answered = Counter[int](), 0
    for listed, got in portions(scratch, "url_id", seeds.select("url_id", reached=IS_REACHED), answers):
        successes = first_successes(got).join(listed.filter("reached"), on="url_id", how="semi")
        by_pass.update(dict(rows_of(successes.group_by("pass").len())))
        answered += height(listed.join(got, on="url_id", how="semi"))
    return by_pass, answered


def _path(outcomes: pl.LazyFrame, scratch: Path) -> PathAttrition:
    by_reason, soft_404, left_open = Counter[str](), 0, 0
    for (rows,) in portions(scratch, "url", outcomes.select("url_id", "url", "reason", "soft_404", "retry_cancelled")):
        origins = one_for_each_origin(rows).collect().lazy()
        by_reason.update(tally(origins, "reason"))
        soft_404 += height(origins.filter("soft_404"))
        left_open += height(origins.filter(IS_LEFT_OPEN))
    return PathAttrition(by_reason.total(), by_reason["ok"], soft_404, most_frequent_first(by_reason), left_open)
