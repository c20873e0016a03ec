"""Where each seed row ended, which is the origin that its `paths` and its robots.txt belong to."""

from collections.abc import Iterator

import polars as pl
from polars import col

from crawl_pipeline.outcomes import REDIRECTS, Reason
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.tables.wave_files import WaveFiles

#: With these, the last redirect was not followed.
_STOPPED_SHORT = [Reason.TOO_MANY_REDIRECTS.value, Reason.OUT_OF_SCOPE.value]
#: A denied request leaves no record, so only its `detail` names the origin. Every release has worded it so.
_DENIED_BY = r"forbidden by (\S+)/robots\.txt$"
_IS_SEED, _IS_REPEAT = col("kind") == Kind.SEED.value, col("reason") == Reason.DUPLICATE.value
_WAS_REDIRECTED = col("status").is_in(sorted(REDIRECTS))
_RECORD = ["warc_filename", "warc_record_offset"]


def endings(files: WaveFiles) -> Iterator[pl.DataFrame]:
    """Yields batches of `seed_row`, with its `rank` and `reason`, and the origins where it `began` and `ended`.

    A seed has `arrived` if the last origin answered or denied it. If none did, `is_guess` marks a bare domain, any of
    whose spellings may be meant. A row that repeats another takes all but its rank from that one.
    """
    seeds, redirects = files.scan("outcomes").filter(_IS_SEED), _followed_in_vain(files)
    repeats = seeds.filter(_IS_REPEAT).select("seed_row", "rank", "url").collect(engine="streaming")
    for part in files.parts("outcomes"):
        rows = _ended(part.filter(_IS_SEED, ~_IS_REPEAT), redirects).collect()
        again = repeats.join(rows.drop("seed_row", "rank"), on="url")
        yield pl.concat([rows, again]).drop("url").sort("seed_row")


def _ended(seeds: pl.LazyFrame, redirects: pl.DataFrame) -> pl.LazyFrame:
    denied_by = pl.when(reason=Reason.ROBOTS_DENIED.value).then(col("detail").str.extract(_DENIED_BY))
    arrived = denied_by.is_not_null() | ~_WAS_REDIRECTED.fill_null(True)
    led_to = pl.when(~col("reason").is_in(_STOPPED_SHORT)).then("fetch_redirect")
    return seeds.join(redirects.lazy(), on=_RECORD, how="left").select(
        *("seed_row", "rank", "url", "reason"),
        began=_origin(pl.coalesce("variant", "url")),
        ended=pl.coalesce(denied_by, _origin(pl.coalesce(led_to, "final_url", "url"))),
        arrived=arrived,
        is_guess=~arrived & col("status").is_null() & ~col("input").str.contains("://", literal=True),
    )


def _followed_in_vain(files: WaveFiles) -> pl.DataFrame:
    """Gives the `fetch_redirect` of each redirect that was a seed's last response, by its record."""
    last = files.scan("outcomes").filter(_IS_SEED, _WAS_REDIRECTED).select(_RECORD).collect(engine="streaming")
    records = files.scan("index").select("warc_filename", col("warc_record_offset").cast(pl.Int64), "fetch_redirect")
    return records.drop_nulls().join(last.lazy(), on=_RECORD, how="semi").collect(engine="streaming")


def _origin(url: pl.Expr) -> pl.Expr:
    return url.str.extract("^https?://[^/]+", 0)
