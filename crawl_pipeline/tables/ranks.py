"""The rows of `ranks`: the rank of the seed behind each URL."""

from collections.abc import Iterator

import polars as pl

from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.tables.wave_files import WaveFiles


def ranks(files: WaveFiles) -> Iterator[pl.DataFrame]:
    seeds = files.scan("outcomes").filter(kind=Kind.SEED.value).select("seed_row", seed_rank="rank").collect()
    for part in files.parts("outcomes"):
        yield part.select("url_id", "seed_row").collect().join(seeds, on="seed_row", how="left")
