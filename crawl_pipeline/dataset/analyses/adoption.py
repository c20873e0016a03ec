"""From an analysis's true-or-false columns to the share of seeds that have each."""

import polars as pl
from polars import col

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.report.counts import IS_SEED
from crawl_pipeline.report.figures.adoption import WeightedSeeds
from crawl_pipeline.report.shares import Adoption
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study.paths import recorded_paths
from crawl_pipeline.tables.seed_paths import seed_paths
from crawl_pipeline.tables.wave_files import WaveFiles

#: The true-or-false columns after so many are in the table, but have no adoption.
MOST_FLAGS = 50


def count_adoption(
    files: WaveFiles, manifest: Manifest, rows: pl.LazyFrame, analysed: pl.LazyFrame
) -> dict[str, Adoption]:
    """Counts a seed as having a column if that is true in any row of its captures.

    It lacks it if a row says so, or if its own page gave no row and no error. Of other seeds it is not known.
    """
    flags = [name for name, kind in rows.collect_schema().items() if kind == pl.Boolean]
    if not flags:
        return {}
    seeds, owners = WeightedSeeds(files, manifest), _owners(files, manifest).lazy()
    without_rows = analysed.filter(col("error").is_null(), rows=0).join(owners.filter("is_own_page"), on="url_id")

    def values(name: str) -> pl.LazyFrame:
        given = rows.select("url_id", value=name).join(owners, on="url_id")
        return pl.concat([given.select("seed_row", "value"), without_rows.select("seed_row", value=False)])

    return {name: seeds.adoption(values(name)) for name in flags[:MOST_FLAGS]}


def _owners(files: WaveFiles, manifest: Manifest) -> pl.DataFrame:
    """Pairs each `url_id` with its seed rows: the one that it came from, its repeats, and those that share a path."""
    outcomes = files.scan("outcomes")
    own = outcomes.select("url_id", "seed_row", is_own_page=IS_SEED)
    is_repeat = col("reason") == Reason.DUPLICATE.value
    repeats = outcomes.filter(IS_SEED, is_repeat).select("url", repeat="seed_row")
    firsts = outcomes.filter(IS_SEED, ~is_repeat).select("url", "seed_row").join(repeats, on="url")
    repeated = own.join(firsts, on="seed_row").select("url_id", col("repeat").alias("seed_row"), "is_own_page")
    shared = (
        batch.lazy().select("url_id", "seed_row", is_own_page=False).drop_nulls()
        for path in recorded_paths(manifest.settings)
        for batch in seed_paths(files, path)
    )
    return pl.concat([own, repeated, *shared]).collect(engine="streaming")
