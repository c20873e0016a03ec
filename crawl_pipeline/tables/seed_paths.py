"""The rows of `seed_paths`: what each seed row has at each of the study's `paths`.

The crawl asks for a URL once in a shard, whichever seed or link leads to it first. So a seed's answer is found by URL.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import StrEnum

import polars as pl
from polars import col

from crawl_pipeline.archive.reader import Damaged, Place
from crawl_pipeline.outcomes import Reason, is_retryable, reason_for_status
from crawl_pipeline.policy.paths import site_origin, target_of
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.storage.store.base import Missing
from crawl_pipeline.study.paths import FurtherPath
from crawl_pipeline.tables.endings import endings
from crawl_pipeline.tables.schemas.derived import SEED_PATHS
from crawl_pipeline.tables.wave_files import WaveFiles


class PathResult(StrEnum):
    PRESENT = "present"
    ABSENT = "absent"
    EMPTY = "empty"
    SOFT_404 = "soft_404"
    DENIED = "denied"
    UNREACHABLE = "unreachable"


#: The results that say whether a seed has the path.
KNOWN = (PathResult.PRESENT, PathResult.ABSENT, PathResult.EMPTY, PathResult.SOFT_404)

_GONE = [reason_for_status(404), reason_for_status(410)]
_REFUSED = [
    *(reason.value for reason in (Reason.ROBOTS_DENIED, Reason.OPTED_OUT, Reason.WAIT_TOO_LONG)),
    *(reason for reason in map(reason_for_status, range(400, 500)) if reason not in _GONE and not is_retryable(reason)),
]
#: Of several outcomes of one URL. Only that of a path can show a page to be a soft 404.
_BEST_FIRST = pl.Enum(["soft_404", "present", "empty", "absent", "denied", "unreachable"])
#: A body of up to this many bytes as sent is read, since it may be compressed and hold nothing but white space.
_MAY_BE_BLANK = 64
_IS_REACHED = col("reason") == Reason.OK.value


def seed_paths(files: WaveFiles, paths: Sequence[FurtherPath]) -> Iterator[pl.DataFrame]:
    """Yields the rows of each path, in the order of the seeds."""
    if not paths:
        return
    seeds = endings(files)
    origins = {"origin": seeds["ended"]}
    if any(path.at == "site" for path in paths):
        pairs = seeds.select("began", "ended", "arrived").iter_rows()
        sites = (site_origin(split(began), split(ended)) if arrived else None for began, ended, arrived in pairs)
        origins["site"] = pl.Series(sites, dtype=pl.String)
    for path in paths:
        target = target_of(path.path)
        asked = seeds.with_columns(key=pl.when("arrived").then((origins[path.at] + target).hash()))
        rows = asked.join(_answers(files, target), on="key", how="left", maintain_order="left")
        # Release 1.0 asked nothing for a seed that was denied, but a robots.txt that denies is there.
        was_read = (col("reason") == Reason.ROBOTS_DENIED.value) & (col("ended") == origins[path.at])
        unasked = _first(
            (was_read & (target == "/robots.txt"), PathResult.PRESENT),
            (col("reason").is_in(_REFUSED), PathResult.DENIED),
        )
        yield rows.with_columns(
            path=pl.lit(path.path),
            asked_at=pl.lit(path.at),
            result=pl.coalesce("result", unasked),
            because=pl.coalesce("because", "reason"),
        ).select(SEED_PATHS.schema.names())


def _answers(files: WaveFiles, target: str) -> pl.DataFrame:
    """Gives the best outcome of each URL that ends in `target`, by the URL's hash."""
    outcomes = files.scan("outcomes").filter(pl.any_horizontal(col("url", "final_url").str.ends_with(target)))
    result = _first(
        (col("challenge").is_not_null() | col("reason").is_in(_REFUSED), PathResult.DENIED),
        (col("reason").is_in(_GONE), PathResult.ABSENT),
        (_IS_REACHED & col("soft_404"), PathResult.SOFT_404),
        (_IS_REACHED & ((col("size") == 0) | col("content_digest").is_in(_blank(files, outcomes))), PathResult.EMPTY),
        (_IS_REACHED, PathResult.PRESENT),
    )
    judged = outcomes.with_columns(result=result, because="reason", by_chance=col("kind") != Kind.PATH.value)
    # A URL that a redirect had led to may have no outcome of its own.
    by_url = pl.concat(
        judged.select("url_id", "result", "because", "by_chance", key=col(name).hash(), indirect=name != "url")
        for name in ("url", "final_url")
    )
    ranked = by_url.collect(engine="streaming").sort("indirect", col("result").cast(_BEST_FIRST), "by_chance", "url_id")
    return ranked.unique("key", keep="first").drop("indirect", "by_chance")


def _blank(files: WaveFiles, outcomes: pl.LazyFrame) -> list[str]:
    """Lists the digests of the short bodies that are only white space. One that cannot be read is not among them."""
    short = outcomes.filter(_IS_REACHED, col("size").is_between(1, _MAY_BE_BLANK)).unique("content_digest")
    rows = short.select("content_digest", "revisit_of", "^warc_.*$").collect(engine="streaming")
    if rows.is_empty():
        return []
    bodies, blank = files.archive.with_bodies(rows, files.scan("index")).sort("key", "offset"), []
    for row, record in files.archive.read_many(bodies.iter_rows(named=True), Place.of):
        with suppress(Missing, Damaged):
            if not record.response().content(100_000).data.removeprefix(b"\xef\xbb\xbf").strip():
                blank.append(row["content_digest"])
    return blank


def _first(*cases: tuple[pl.Expr, PathResult]) -> pl.Expr:
    """Gives the result of the first case that holds, and `unreachable` if none does."""
    results = (pl.when(holds).then(pl.lit(result.value)) for holds, result in cases)
    return pl.coalesce(*results, pl.lit(PathResult.UNREACHABLE.value))
