"""Choosing the URLs that `freshness.budget` leaves out of a wave, from a rollup of each one's last visits."""

from datetime import datetime
from itertools import pairwise
from pathlib import Path

import polars as pl

from crawl_pipeline.policy.freshness import change_rate, expected_age, prior_rate
from crawl_pipeline.storage.ledger.changes import BUDGETED
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.catalogue import Catalogue, KnownWave
from crawl_pipeline.storage.wave.rollups import Rollup
from crawl_pipeline.tables.wave_files import WaveFiles
from crawl_pipeline.tables.writing import write_part

#: The visits of a URL that its change rate is estimated from.
MOST_VISITS = 20
#: Sixty bits tell a change, and so short a text takes no memory beside its row.
_DIGEST_KEPT = 12

_VISITS = pl.Schema(
    {"url": pl.String, "changefreq": pl.String, "began": pl.Float64, "time": pl.Float64, "saw": pl.String}
)


def not_due_key(beside_seeds: str) -> str:
    """Returns the key of the URLs that the freshness budget leaves out. They are committed with the shards' seeds."""
    return f"{beside_seeds.rpartition('/')[0]}/not-due.parquet"


def write_not_due(catalogue: Catalogue, now: datetime, seeds: Path, *, budget: int, shards: int, target: Path) -> None:
    """Writes the URLs that the freshness budget leaves out: those whose waiting costs least.

    A URL that no earlier wave attempted is always due.
    """
    current = pl.scan_parquet(seeds, glob=False).filter(pl.col("problem").is_null()).select("url")
    expected, parts = _expected(current, catalogue, now), [target.with_suffix(f".{shard}") for shard in range(shards)]
    for shard, part in enumerate(parts):
        visits = _last_visits(catalogue, now, shard, target.with_suffix(".visits")).join(expected, on="url", how="semi")
        write_part(_costs(visits, now.timestamp()).with_columns(shard=pl.lit(shard)), part)
    by_cost = pl.scan_parquet(parts, glob=False).sort("cost", "url", descending=[True, False])
    write_part(by_cost.slice(budget), target)


def _expected(current: pl.LazyFrame, catalogue: Catalogue, now: datetime) -> pl.LazyFrame:
    """Selects what this wave can be expected to meet, and so competes: its seeds, and what their last crawl led to."""
    if not (last := next(catalogue.newest_first(began_before=now), None)):
        return current
    outcomes = WaveFiles.published(catalogue.store, last).scan("outcomes")
    roots = outcomes.filter(kind="seed").join(current, on="url", how="semi").select("seed_row")
    found = outcomes.filter(pl.col("kind") != "seed", pl.col("reason") != "seen_before")
    return pl.concat([current, found.join(roots, on="seed_row", how="semi").select("url")])


def _last_visits(catalogue: Catalogue, now: datetime, shard: int, path: Path) -> pl.LazyFrame:
    """Brings a shard's rollup up to date. It has each URL's last visits, and the last that had a `changefreq`."""
    rollup = Rollup(catalogue, f"visits/{layout.part_name(shard)}", now)
    arrears = rollup.fetch(path)
    visits = pl.read_parquet(path.read_bytes()) if path.exists() else _VISITS.to_frame()
    visits = visits.filter(~pl.col("began").is_in([wave.started_at.timestamp() for wave in arrears.to_drop]))
    is_recent = pl.col("time").rank("ordinal", descending=True).over("url") <= MOST_VISITS
    hinted = pl.when(pl.col("changefreq").is_not_null()).then("began")
    for first in range(0, len(arrears.to_add), MOST_VISITS):
        added = [_visits_of(catalogue.store, wave, shard) for wave in arrears.to_add[first : first + MOST_VISITS]]
        visits = pl.concat([visits, *added]).filter(is_recent | (hinted == hinted.max().over("url")))
    if arrears:
        write_part(visits, path)
        rollup.keep(path, arrears.waves)
    return visits.lazy()


def _visits_of(store: Store, wave: KnownWave, shard: int) -> pl.DataFrame:
    is_budgeted = pl.col("kind").is_in([str(kind) for kind in BUDGETED])
    outcomes = WaveFiles.named(store, wave.name).outcomes()
    attempted = outcomes.filter(pl.col("attempts") > 0, is_budgeted, shard=shard, retry_cancelled=False)
    return attempted.select(
        "url",
        changefreq="sitemap_changefreq",
        began=pl.lit(wave.started_at.timestamp()),
        time=pl.col("fetched_at").dt.epoch("us") / 1e6,
        # A failure is something seen too, so that a dead site comes to be visited rarely.
        saw=pl.when(reason="ok").then(pl.col("content_digest").str.head(_DIGEST_KEPT)).otherwise("reason"),
    ).collect()


def _costs(visits: pl.LazyFrame, now: float) -> pl.DataFrame:
    newest_first = pl.col("time", "saw").sort_by("time", descending=True).head(MOST_VISITS)
    last_hint = pl.col("changefreq").sort_by("began").drop_nulls().last()
    histories = visits.with_columns(pl.col("saw").hash()).group_by("url").agg(newest_first, last_hint).collect()
    costs = []
    for times, seen, changefreq in histories.select("time", "saw", "changefreq").iter_rows():
        intervals = [(a[0] - b[0], a[1] != b[1]) for a, b in pairwise(zip(times, seen, strict=True))]
        costs.append(expected_age(change_rate(intervals, prior_rate(changefreq)), now - times[0]))
    return histories.select("url", cost=pl.Series(costs, dtype=pl.Float64))
