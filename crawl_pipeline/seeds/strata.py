"""The strata of a sample that is drawn by rank: ranks 1-10, 11-100 and so on."""

import polars as pl

from crawl_pipeline.storage.wave.records import Stratum


def stratum_of(rank: pl.Expr) -> pl.Expr:
    """Gives the power of ten that a rank goes up to. Entries without a rank are a stratum of their own, null."""
    return (rank - 1).clip(0).cast(pl.String).str.len_bytes()


def count_strata(listed: pl.DataFrame, drawn: pl.DataFrame) -> list[Stratum]:
    """Counts the entries of each stratum by their `rank`, before and after the draw."""
    before, after = (dict(rows.group_by(stratum_of(pl.col("rank"))).len().rows()) for rows in (listed, drawn))
    return [Stratum(power, before[power], after.get(power, 0)) for power in sorted(before, key=lambda n: n or 0)]


def weights_of(seeds: pl.DataFrame, strata: list[Stratum]) -> pl.Series:
    """Says how many entries of the list each seed stands for. `seeds` are the whole sample, in `seed_row` order."""
    weights = {each.power: each.listed / each.drawn for each in strata if each.drawn}
    if seeds["rank"].null_count() == seeds.height:  # the list was ranked by its order, which the sample keeps
        return pl.concat(pl.repeat(weights[each.power], each.drawn, eager=True) for each in strata if each.drawn)
    return seeds.select(stratum_of(pl.col("rank")).replace_strict(weights, return_dtype=pl.Float64)).to_series()
