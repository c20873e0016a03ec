"""Which entries `top` and `sample` take."""

import hashlib

import polars as pl

from crawl_pipeline.study.settings import SeedSample


def shuffle_key(number: pl.Expr, seed: int, purpose: str) -> pl.Expr:
    """A distinct, random-looking UInt64 for each number: SplitMix64, whose arithmetic wraps around as Polars' does.

    `purpose` keeps the order of fetching independent of the sample when both have the same seed.
    """
    start = int.from_bytes(hashlib.sha256(f"{purpose} {seed}".encode()).digest()[:8])
    key = number.cast(pl.UInt64) * _word(0x9E3779B97F4A7C15) + _word(start)
    key = key.xor(key // _word(2**30)) * _word(0xBF58476D1CE4E5B9)
    key = key.xor(key // _word(2**27)) * _word(0x94D049BB133111EB)
    return key.xor(key // _word(2**31))


def _word(value: int) -> pl.Expr:
    return pl.lit(value, pl.UInt64)


def choose(ranks: pl.Series, top: int | None, sample: SeedSample | None) -> pl.Series:
    """For each entry of the list, whether it is taken. A list without ranks is ranked by its order."""
    entries = ranks.to_frame("rank").with_row_index("at")
    if ranks.null_count() == len(ranks):
        entries = entries.with_columns(rank=pl.col("at").cast(pl.Int64) + 1)
    if top is not None and top < len(entries):
        entries = entries.sort("rank", nulls_last=True, maintain_order=True).head(top)
    if sample is not None and sample.size < len(entries):
        entries = _draw(entries, sample)
    return pl.repeat(False, len(ranks), eager=True).scatter(entries["at"].sort(), True)


def _draw(entries: pl.DataFrame, sample: SeedSample) -> pl.DataFrame:
    shuffled = entries.sort(shuffle_key(pl.col("at"), sample.seed, "sample"))
    if sample.by == "random":
        return shuffled.head(sample.size)
    # Ranks 1-10, 11-100 and so on take turns, so what a small stratum cannot fill is shared among the others.
    stratum = (pl.col("rank") - 1).clip(0).cast(pl.String).str.len_bytes()
    strata = shuffled.select("at", stratum=stratum).partition_by("stratum")
    turns = pl.concat(part.head(sample.size).with_row_index("turn") for part in strata)
    return turns.sort("turn", "stratum", nulls_last=True).head(sample.size)
