"""Counts that know which URLs they stand for, and the conditions on `outcomes` that the report counts by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.storage.ledger.changes import BUDGETED, Kind

IS_SEED, IS_REACHED = pl.col("kind") == "seed", pl.col("reason") == "ok"
IS_ATTEMPTED = pl.col("attempts") > 0
IS_VALID = IS_ATTEMPTED | ~pl.col("reason").is_in([Reason.DUPLICATE.value, Reason.INVALID_URL.value])
#: Nothing but a `close` could keep it from being attempted.
IS_DUE = IS_ATTEMPTED | (pl.col("reason") == Reason.NOT_ATTEMPTED.value)
#: A `close` came before it was reached or had failed for good.
IS_LEFT_OPEN = pl.col("retry_cancelled") | (pl.col("reason") == Reason.NOT_ATTEMPTED.value)
#: It was queued only because an earlier wave had reached it.
IS_UNLINKED = pl.col("kind").is_in([Kind.PAGE.value, Kind.FILE.value]) & pl.col("referrer").is_null()

KINDS = tuple(kind.value for kind in Kind if kind != Kind.SITEMAP)
#: Values of a query's `kind`: all that is not a seed, and all that a scope's limits apply to.
BESIDES_SEEDS, WITHIN_LIMITS = ",".join(kind for kind in KINDS if kind != Kind.SEED), ",".join(BUDGETED)

Query = Mapping[str, str | int | bool]


@dataclass(frozen=True)
class UrlCount:
    """A number of rows of `outcomes`, with the query for `select_urls` that finds them."""

    count: int
    query: Query

    def __str__(self) -> str:
        return f"{self.count:,}"


#: Text with counts in it, which a page can make into links.
Phrase = Sequence[str | UrlCount]


def of_seeds(count: int, **query: str | int | bool) -> UrlCount:
    return UrlCount(count, {"kind": Kind.SEED.value, **query})


def in_plain_text(phrase: Phrase) -> str:
    return "".join(map(str, phrase))


def is_on_host(host: str) -> pl.Expr:
    """Holds for a URL that is on a host, or ended there."""
    pattern = rf"^https?://\[?{pl.escape_regex(host)}\]?(:\d+)?/"
    return pl.any_horizontal(pl.col("url", "final_url").str.contains(pattern)).fill_null(False)


def one_for_each_origin(paths: pl.LazyFrame) -> pl.LazyFrame:
    """Keeps the best row of each URL. Seeds of several shards may end on one origin, which then has a row from each."""
    return paths.sort(~IS_REACHED, IS_LEFT_OPEN, "reason", "url_id").unique("url", keep="first", maintain_order=True)


def first_successes(attempts: pl.LazyFrame) -> pl.LazyFrame:
    """Gives each `url_id` that an attempt reached, with the first `pass` that did."""
    return attempts.filter(IS_REACHED).group_by("url_id").agg(pl.col("pass").min())
