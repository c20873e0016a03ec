"""The rows of `headers`. There are about ten for each URL, so they are put together by column."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from crawl_pipeline.storage.changes import Hop
from crawl_pipeline.tables.columns import INT, TEXT
from crawl_pipeline.tables.schemas import HEADERS

_OF_HOP = {name: HEADERS.schema[name] for name in ("url_id", "seed_row", "url", "hop", "hop_url", "status", "final")}


class HeaderRows:
    def __init__(self) -> None:
        self._hops: list[tuple[Any, ...]] = []

    def add(self, url: tuple[Any, ...], hops: Sequence[Hop]) -> None:
        for number, hop in enumerate(hops):
            if text := hop.headers + hop.inherited:
                final, sent = number == len(hops) - 1, hop.headers.count("\n")
                self._hops.append((*url, number, hop.url, hop.status, final, sent, text[1:]))

    def frame(self) -> pl.DataFrame:
        name, value = (pl.col("line").str.splitn(":", 2).struct[place] for place in (0, 1))
        return (
            pl.LazyFrame(self._hops, _OF_HOP | {"sent": INT, "line": TEXT}, orient="row")
            .with_columns(pl.col("line").str.split("\n"))
            .with_columns(position=pl.int_ranges(pl.col("line").list.len()))
            .explode("line", "position")
            .with_columns(
                name=name.str.to_lowercase(),
                value=value.str.strip_chars(" \t"),
                inherited=pl.col("position") >= pl.col("sent"),
            )
            .collect(engine="in-memory")
        )
