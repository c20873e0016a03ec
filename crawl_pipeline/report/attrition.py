"""Counting a wave's attrition from its tables."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl

from crawl_pipeline.outcomes import Reason, state_of
from crawl_pipeline.policy.strain import HeldBack, Strain
from crawl_pipeline.report.counts import IS_REACHED, IS_SEED
from crawl_pipeline.report.interruptions import Interruption
from crawl_pipeline.storage.formats import Versioned, load
from crawl_pipeline.storage.store.base import Missing, Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.tables.bins import portions
from crawl_pipeline.tables.wave_files import WaveFiles

#: The files for people, in a wave's folder.
REPORT, METHODS, LATEX_TABLE = "report.html", "methods.md", "attrition.tex"


class PathAttrition(msgspec.Struct):
    """One of the study's `paths`. Its denominator is the distinct origins that answered."""

    origins: int
    reached: int
    soft_404: int  #: of those reached
    by_reason: dict[str, int]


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


def read_attrition(store: Store, wave: str) -> Attrition:
    key = f"{layout.published(wave)}/attrition.json"
    if (attrition := load(store, key, Attrition)) is None:
        raise Missing.at(store.location(key))
    return attrition


class AttritionRow(NamedTuple):
    label: str
    count: int  # type: ignore[assignment]
    share: float
    indent: int  #: the rows without indent add up to the last one

    def cells(self, indent_with: str) -> tuple[str, ...]:
        return indent_with * self.indent + self.label, f"{self.count:,}", f"{self.share:.1%}"


def attrition_rows(attrition: Attrition) -> list[AttritionRow]:
    """Lays out the attrition table, for any medium."""
    lines = [("reached", attrition.reached, 0)]
    for number, count in enumerate(attrition.reached_by_pass, 1):
        lines.append(("in pass 1" if number == 1 else f"recovered in pass {number}", count, 1))
    lost = {reason: count for reason, count in attrition.by_reason.items() if reason != Reason.OK}
    lines += [(reason, lost[reason], 0) for reason in sorted(lost, key=state_of)]
    lines.append(("total", attrition.seeds, 0))
    return [AttritionRow(label, count, count / attrition.seeds, indent) for label, count, indent in lines]


def attrition_notes(attrition: Attrition) -> list[str]:
    """Lists what a reader of the table should know, as sentences."""
    notes = [
        f"{attrition.answered:,} of {attrition.seeds:,} seeds answered at all, with any status.",
        f"Distinct sites on which those reached ended: {attrition.final_sites:,}.",
    ]
    caveats = {
        "Reached, but served a bot challenge": attrition.challenged,
        "Reached, but parked or for sale": attrition.parked,
        "Reached, but only an almost empty page that forwards": attrition.forwarding,
        "Reached once a missing intermediate certificate was fetched": attrition.chain_repaired,
        "Reached over HTTP after HTTPS failed": attrition.http_fallback,
        "Reached despite a TLS fault": attrition.insecure_tls,
    }
    notes += [f"{caveat}: {count:,}." for caveat, count in caveats.items() if count]
    if recheck := attrition.dns_recheck if attrition.dns_recheck.checked else None:
        notes.append(f"nxdomain answers checked again: {recheck.checked:,}, of which {recheck.disagreed:,} disagreed.")
    for name, path in attrition.paths.items():
        notes.append(
            f"{name}: reached on {path.reached:,} of {path.origins:,} origins; soft 404s among them: {path.soft_404:,}."
        )
    if found := attrition.discovered:
        notes.append(
            "URLs besides the seeds: " + ", ".join(f"{count:,} {reason}" for reason, count in found.items()) + "."
        )
    if gaps := attrition.interruptions:
        notes.append(f"Interruptions: {len(gaps):,} ({sum(gap.seconds for gap in gaps):,.0f} s in all).")
    for strain, cost in attrition.held_back.items():
        limited = (
            f"for {cost.seconds:,.0f} s over all shards, down to {cost.lowest:,} {strain.unit} in one"
            if cost.lowest is not None
            else ""
        )
        taken_back = f"attempts made again at no cost: {cost.taken_back:,}"
        notes.append(f"Held back as {strain.in_words}: {'; '.join(filter(None, [limited, taken_back]))}.")
    if attrition.closed:
        notes.append("This wave was closed before it was complete: some URLs had fewer attempts than planned, or none.")
    return notes


def count_attrition(
    files: WaveFiles, manifest: Manifest, interruptions: list[Interruption], scratch: Path
) -> Attrition:
    outcomes, attempts = files.scan("outcomes"), files.scan("attempts")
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
        paths={path: _path(outcomes.filter(kind="path", label=path), scratch) for path in manifest.settings["paths"]},
        dns_recheck=DnsRecheck(sum(rechecks.values()), rechecks.get("resolved", 0) + rechecks.get("no_address", 0)),
        interruptions=interruptions,
        held_back=_held_back(manifest),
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


def _held_back(manifest: Manifest) -> dict[Strain, HeldBack]:
    total: dict[Strain, HeldBack] = {}
    for summary in manifest.stages.get(Stage.RETRY_PASSES, {}).values():
        for strain, cost in msgspec.convert(summary.get("held_back", {}), dict[Strain, HeldBack]).items():
            total[strain] = total.get(strain, HeldBack()) + cost
    return dict(sorted(total.items()))


def _passes_and_answers(seeds: pl.LazyFrame, attempts: pl.LazyFrame, scratch: Path) -> tuple[Counter[int], int]:
    """Counts the seeds that were reached, by the first pass that did so, and those that answered at all."""
    answers = attempts.drop_nulls("status").select("url_id", "pass", succeeded=IS_REACHED)
    by_pass, answered = Counter[int](), 0
    for listed, got in portions(scratch, "url_id", seeds.select("url_id", reached=IS_REACHED), answers):
        successes = got.filter("succeeded").join(listed.filter("reached"), on="url_id", how="semi")
        by_pass.update(dict(rows_of(successes.group_by("url_id").agg(pl.col("pass").min()).group_by("pass").len())))
        answered += height(listed.join(got, on="url_id", how="semi"))
    return by_pass, answered


def _path(outcomes: pl.LazyFrame, scratch: Path) -> PathAttrition:
    by_reason, soft_404 = Counter[str](), 0
    for (rows,) in portions(scratch, "url", outcomes.select("url", "reason", "soft_404")):
        # Seeds of several shards may end on one origin, which then has a row from each. It counts once.
        origins = rows.sort(~IS_REACHED, "reason").unique("url", keep="first")
        by_reason.update(tally(origins, "reason"))
        soft_404 += height(origins.filter("soft_404"))
    return PathAttrition(by_reason.total(), by_reason["ok"], soft_404, most_frequent_first(by_reason))
