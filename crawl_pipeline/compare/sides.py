"""One wave's side of a comparison: a slim row per URL, dealt to piles by the URL's hash."""

from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from crawl_pipeline.outcomes import State
from crawl_pipeline.storage.changes import Kind
from crawl_pipeline.storage.piles import Piles, by_hash
from crawl_pipeline.tables.reading import WaveFiles

_KEPT = ("url", "url_id", "site", "kind", "rank", "state", "reason", "status", "final_url", "truncated")
_ENCODING = "content-encoding"
_BEST_FIRST = pl.Enum([State.DONE.value, State.FAILED.value, State.SKIPPED.value])


class WaveSide:
    def __init__(self, files: WaveFiles, headers: Sequence[str], piles: int, scratch: Path) -> None:
        self.files = files
        self._chosen, self._count = list(headers), piles
        self._outcomes, self._headers = Piles(scratch), Piles(scratch)

    def deal(self, check_stop: Callable[[], None], *, with_pages: bool) -> None:
        pile = by_hash("url", self._count)
        texts = self._texts() if with_pages else pl.DataFrame(schema={"page": pl.UInt64, "text": pl.UInt64})
        for part in self.files.parts("outcomes"):
            check_stop()
            rows = self._with_payloads(part.drop_nulls("url")).with_columns(page=pl.col("final_url").hash())
            self._outcomes.spread(rows.join(texts, on="page", how="left").drop("page"), pile)
        for part in self.files.parts("headers"):
            check_stop()
            wanted = part.filter("final", pl.col("name").is_in([*self._chosen, _ENCODING]))
            # A policy's nonce is new in every response, and says nothing of the policy.
            value = pl.col("value").str.replace_all(r"'nonce-[^']*'", "'nonce'").hash()
            self._headers.spread(wanted.select("url", "url_id", "position", "name", value).collect(), pile)

    def take(self, pile: int) -> pl.DataFrame:
        """A URL with several outcomes (a repeated seed, a file that two shards need) is given its best."""
        outcomes = (
            self._outcomes.take(pile)
            .with_columns(listed=(pl.col("kind") == Kind.SEED.value).any().over("url"))
            .sort(pl.col("state").cast(_BEST_FIRST), pl.col("kind") != Kind.SEED.value, "url_id")
            .unique("url", keep="first")
        )
        name, value = pl.col("name"), pl.col("value")
        headers = (
            self._headers.take(pile)
            .sort("url_id", "position")
            .group_by("url_id")
            .agg(
                *(value.filter(name == chosen).alias(f"header_{n}") for n, chosen in enumerate(self._chosen)),
                encoded=(name == _ENCODING).any(),
            )
        )
        return outcomes.join(headers, on="url_id", how="left").with_columns(
            *(pl.col(f"header_{n}").fill_null([]) for n in range(len(self._chosen))), pl.col("encoded").fill_null(False)
        )

    def _texts(self) -> pl.DataFrame:
        """Sixteen bytes a page. One that says `noindex` has no text in the table, so it is read from the archive."""
        hashed = pl.col("url").hash().alias("page"), pl.col("text").hash()
        parts = (part.drop_nulls("text").select(hashed).collect() for part in self.files.parts("pages"))
        return pl.concat(parts).unique("page")

    def _with_payloads(self, outcomes: pl.LazyFrame) -> pl.DataFrame:
        """Adds the `key`, `offset` and `length` of the record that holds each body, in whichever wave it is."""
        place = ["warc_filename", "warc_record_offset"]
        rows = outcomes.select(*_KEPT, "content_type", "content_digest", *place, "warc_record_length").collect()
        originals = (
            self.files.scan("index")
            .filter(pl.col("warc_filename").is_in(rows["warc_filename"].drop_nulls().unique().to_list()))
            .drop_nulls("original_wave")
            .select("warc_filename", pl.col("warc_record_offset").cast(pl.Int64), "^original_.*$")
            .join(rows.lazy().select(place), on=place, how="semi")
            .collect(engine="streaming")
        )
        wave = pl.coalesce("original_wave", pl.lit(self.files.wave))
        path = pl.coalesce("original_filename", "warc_filename")
        return rows.join(originals, on=place, how="left").select(
            *_KEPT,
            "content_type",
            "content_digest",
            key=pl.concat_str(pl.lit(self.files.waves), wave, pl.lit("/"), path),
            offset=pl.coalesce("original_offset", "warc_record_offset"),
            length=pl.coalesce("original_length", "warc_record_length"),
        )
