"""The sites that were reached in every wave."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl
from polars import col

from crawl_pipeline.outcomes import State
from crawl_pipeline.storage.changes import Kind
from crawl_pipeline.storage.piles import Piles, by_hash
from crawl_pipeline.tables.reading import WaveFiles


def always_listed(
    waves: Sequence[WaveFiles], piles: int, scratch: Path, check_stop: Callable[[], None]
) -> Iterator[pl.DataFrame]:
    """Each `site` that has a seed in every wave, and whether it was `reached` in all. A pile at a time."""
    kept = Piles(scratch)
    for number, files in enumerate(waves):
        seeds = Piles(scratch)
        for part in files.parts("outcomes"):
            check_stop()
            rows = part.filter(col("site").is_not_null(), kind=Kind.SEED.value)
            sites = rows.select("site", reached=col("state") == State.DONE.value).collect()
            seeds.spread(sites, by_hash("site", piles))
        for pile in range(piles):
            sites = seeds.take(pile).group_by("site").agg(col("reached").any())
            if number:
                both = sites.join(kept.take(pile), on="site")
                sites = both.select("site", col("reached") & col("reached_right"))
            kept.add(sites, pile)
    for pile in range(piles):
        yield kept.take(pile).sort("site")
