"""Where each seed row ended, which is the origin that its `paths` and its robots.txt belong to."""

import polars as pl
from polars import col

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.tables.wave_files import WaveFiles

REDIRECT_STATUSES = [301, 302, 303, 307, 308]
#: With these, the last redirect was not followed.
_STOPPED_SHORT = [Reason.TOO_MANY_REDIRECTS.value, Reason.OUT_OF_SCOPE.value]
#: A denied request leaves no record, so only its `detail` names the origin. Every release has worded it so.
_DENIED_BY = r"forbidden by (\S+)/robots\.txt$"
_RECORD = ["warc_filename", "warc_record_offset"]


def endings(files: WaveFiles) -> pl.DataFrame:
    """Gives each `seed_row`, in order, with its `rank` and `reason`, and the origins where it `began` and `ended`.

    A seed has `arrived` if the last origin answered or denied it. If none did, `is_guess` marks a bare domain, any of
    whose spellings may be meant. A row that repeats another takes all but its rank from that one.
    """
    seeds = files.scan("outcomes").filter(kind=Kind.SEED.value)
    was_redirected = col("status").is_in(REDIRECT_STATUSES)
    stranded = seeds.filter(was_redirected, ~col("reason").is_in(_STOPPED_SHORT))
    denied_by = pl.when(reason=Reason.ROBOTS_DENIED.value).then(col("detail").str.extract(_DENIED_BY))
    arrived = denied_by.is_not_null() | ~was_redirected.fill_null(True)
    distinct = (
        seeds.remove(reason=Reason.DUPLICATE.value)
        .join(_redirects_of(stranded, files), on=_RECORD, how="left")
        .select(
            "reason",
            key=col("url").hash(),
            began=_origin(pl.coalesce("variant", "url")),
            ended=pl.coalesce(denied_by, _origin(pl.coalesce("fetch_redirect", "final_url", "url"))),
            arrived=arrived,
            is_guess=~arrived & col("status").is_null() & ~col("input").str.contains("://", literal=True),
        )
        .unique("key")  # invalid rows have no URL, and are all alike
    )
    rows = seeds.select("seed_row", "rank", key=col("url").hash()).join(distinct, on="key", how="left")
    return rows.drop("key").collect(engine="streaming").sort("seed_row")


def _redirects_of(outcomes: pl.LazyFrame, files: WaveFiles) -> pl.LazyFrame:
    records = files.scan("index").select("warc_filename", col("warc_record_offset").cast(pl.Int64), "fetch_redirect")
    wanted = records.drop_nulls().join(outcomes.select(_RECORD), on=_RECORD, how="semi")
    return wanted.collect(engine="streaming").lazy()


def _origin(url: pl.Expr) -> pl.Expr:
    return url.str.extract("^https?://[^/]+", 0)
