"""Adoption: the share of a wave's seeds that have something, overall and by rank."""

from typing import Literal

import msgspec
import polars as pl
from polars import col

from crawl_pipeline.report.counts import IS_SEED
from crawl_pipeline.report.figures.ranks import RankBuckets
from crawl_pipeline.report.figures.statistics import wilson
from crawl_pipeline.report.shares import Adoption, PathAdoption, RankShare, Share
from crawl_pipeline.seeds.pinning import strata_of
from crawl_pipeline.seeds.strata import weights_of
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study.paths import recorded_paths
from crawl_pipeline.tables.seed_paths import IS_KNOWN, PathResult, seed_paths
from crawl_pipeline.tables.wave_files import WaveFiles

_VALUE, _WEIGHT = col("value"), col("weight").filter(col("value").is_not_null())
_SUMS = {
    "count": _VALUE.sum(),
    "denominator": _VALUE.count(),
    "having": col("weight").filter(_VALUE).sum(),
    "lacking": col("weight").filter(~_VALUE).sum(),
    "squares": (_WEIGHT**2).sum(),
}


class WeightedSeeds:
    """A wave's seeds with their weights and buckets, for working out several shares."""

    def __init__(self, files: WaveFiles, manifest: Manifest) -> None:
        seeds = files.scan("outcomes").filter(IS_SEED).select("seed_row", "rank").collect().sort("seed_row")
        strata = strata_of(files.store, manifest.seeds)
        self._weights: Literal["none", "strata", "missing"] = (
            "missing" if strata is None else "strata" if strata else "none"
        )
        self._buckets = RankBuckets.of(seeds.lazy())
        weight = weights_of(seeds, strata) if strata else pl.lit(1.0)
        self._seeds = seeds.select("seed_row", bucket=self._buckets.number, weight=weight)

    def adoption(self, values: pl.DataFrame | pl.LazyFrame) -> Adoption:
        """Works out adoption from rows of a `seed_row` and a true, false or null `value`.

        A seed with several rows has it if any is true. One with no row, or only nulls, is not in the denominator.
        """
        known = values.lazy().select("seed_row", _VALUE.cast(pl.Boolean)).drop_nulls()
        by_seed = known.group_by("seed_row").agg(_VALUE.any()).collect(engine="streaming")
        seeds = self._seeds.join(by_seed, on="seed_row", how="left")
        overall = _share(*seeds.select(**_SUMS).row(0))
        buckets = seeds.drop_nulls("bucket").group_by("bucket").agg(**_SUMS).sort("bucket")
        bounds = self._buckets.bounds
        by_rank = [RankShare(bounds[at].first, bounds[at].last, _share(*sums)) for at, *sums in buckets.rows()]
        return Adoption(overall, by_rank, seeds.height - overall.denominator, self._weights)


def _share(count: int, denominator: int, having: float, lacking: float, squares: float) -> Share:
    """Makes a share from sums of weights. Its interval is Wilson's, for Kish's effective sample size."""
    if not denominator:
        return Share(0, 0, None, (0.0, 1.0))
    share, effective = having / (having + lacking), (having + lacking) ** 2 / squares
    low, high = wilson(share * effective, effective)
    return Share(count, denominator, round(share, 12), (round(low, 12), round(high, 12)))  # sums come in any order


def count_paths(files: WaveFiles, manifest: Manifest) -> dict[str, PathAdoption]:
    """Works out the adoption of each of the wave's `paths`, by its name."""
    if not (paths := recorded_paths(manifest.settings)):
        return {}
    seeds, counted = WeightedSeeds(files, manifest), {}
    is_present = pl.when(IS_KNOWN).then(col("result") == PathResult.PRESENT.value)
    for path in paths:
        rows = pl.concat(some.select("seed_row", "result") for some in seed_paths(files, path))
        results = {result.value: 0 for result in PathResult} | dict(rows["result"].value_counts().rows())
        counted[path.name] = PathAdoption(seeds.adoption(rows.with_columns(value=is_present)), results)
    return counted


def published_paths(store: Store, manifest: Manifest) -> dict[str, PathAdoption]:
    """Reads the adoption of a published wave's `paths`. For a wave of release 1.0, it is worked out now."""
    if stored := manifest.attrition.get("adoption"):
        return msgspec.convert(stored, dict[str, PathAdoption])
    return count_paths(WaveFiles.published(store, manifest), manifest)
