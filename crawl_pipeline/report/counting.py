"""Counting a wave's attrition from its tables."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from crawl_pipeline.report.attrition import Attrition, DnsRecheck, PathAttrition
from crawl_pipeline.report.interruptions import Interruption
from crawl_pipeline.report.portions import portions
from crawl_pipeline.storage.waves import Manifest
from crawl_pipeline.tables.reading import WaveFiles

IS_SEED, IS_REACHED = pl.col("kind") == "seed", pl.col("reason") == "ok"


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
    )


def tally(rows: pl.LazyFrame, column: str) -> dict[str, int]:
    return most_frequent_first(dict(rows_of(rows.group_by(column).len())))


def most_frequent_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def rows_of(query: pl.LazyFrame) -> list[tuple[Any, ...]]:
    """The small result of a query over tables of any size."""
    return query.collect(engine="streaming").rows()


def height(rows: pl.LazyFrame) -> int:
    return int(rows.select(pl.len()).collect(engine="streaming").item())


def _passes_and_answers(seeds: pl.LazyFrame, attempts: pl.LazyFrame, scratch: Path) -> tuple[Counter[int], int]:
    """The seeds that were reached, by the first pass that did so, and how many seeds answered at all."""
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
