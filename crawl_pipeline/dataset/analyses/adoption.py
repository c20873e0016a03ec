"""From an analysis's true-or-false columns to the share of seeds that have each. docs/analyses.md has the rules."""

import polars as pl
from polars import col

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.report.counts import IS_SEED
from crawl_pipeline.report.figures.adoption import WeightedSeeds
from crawl_pipeline.report.shares import Adoption
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study.paths import recorded_paths
from crawl_pipeline.tables.seed_paths import IS_KNOWN, seed_paths
from crawl_pipeline.tables.wave_files import WaveFiles

#: The true-or-false columns after so many are in the table, but have no adoption.
MOST_FLAGS = 50
_PATH_COLUMNS = {"url_id": pl.Int64(), "seed_row": pl.Int64(), "path": pl.Int32(), "is_known": pl.Boolean()}


def count_adoption(
    files: WaveFiles, manifest: Manifest, rows: pl.LazyFrame, analysed: pl.LazyFrame
) -> dict[str, Adoption]:
    flags = [name for name, kind in rows.collect_schema().items() if kind == pl.Boolean][:MOST_FLAGS]
    if not flags:
        return {}
    seeds, captures = WeightedSeeds(files, manifest), _SeedsCaptures(files, manifest, analysed)
    return {name: seeds.adoption(captures.by_seed(rows.select("url_id", value=name))) for name in flags}


class _SeedsCaptures:
    """Which captures speak for each seed row: its own page, its paths, and what was found in its scope."""

    def __init__(self, files: WaveFiles, manifest: Manifest, analysed: pl.LazyFrame) -> None:
        outcomes, is_repeat = files.scan("outcomes"), col("reason") == Reason.DUPLICATE.value
        firsts = outcomes.filter(IS_SEED, ~is_repeat).select("url", "url_id", "scope")
        own = outcomes.filter(IS_SEED).select("url", "seed_row").join(firsts, on="url").drop("url")
        ends = analysed.select("url_id", failed=col("error").is_not_null(), is_empty=col("rows") == 0)
        self._own = own.join(ends, on="url_id", how="left").collect(engine="streaming").lazy()
        self._found = outcomes.filter(~col("kind").is_in([Kind.SEED.value, Kind.PATH.value])).select("url_id", "scope")
        batches = (
            batch.select("url_id", "seed_row", path=number, is_known=IS_KNOWN)
            for number, path in enumerate(recorded_paths(manifest.settings))
            for batch in seed_paths(files, path)
        )
        paths = pl.concat([pl.DataFrame(schema=_PATH_COLUMNS), *batches], how="vertical_relaxed").lazy()
        self._paths = paths.join(ends, on="url_id", how="left").collect(engine="streaming").lazy()

    def by_seed(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Turns the `value` of each row into those of each `seed_row` whose answer is known."""
        given = rows.drop_nulls().group_by("url_id").agg(col("value").any()).collect(engine="streaming").lazy()
        of_pages, of_paths = self._own.join(given, on="url_id"), self._paths.join(given, on="url_id")
        of_scopes = self._found.join(given, on="url_id").group_by("scope").agg(col("value").any())
        silent = self._own.filter("is_empty", ~col("failed")).with_columns(value=False)
        said = (of_pages, of_paths, self._own.join(of_scopes, on="scope"), silent)
        values = pl.concat(each.select("seed_row", "value") for each in said)

        unsure = self._own.filter("failed").select("seed_row")
        if of_pages.head(1).collect().is_empty():  # the question is about the paths that gave this column
            asked = self._paths.join(of_paths.select("path").unique(), on="path")
            unsure = pl.concat([unsure, asked.filter(~col("is_known") | col("failed")).select("seed_row")])
        return pl.concat([values.filter("value"), values.filter(~col("value")).join(unsure, on="seed_row", how="anti")])
