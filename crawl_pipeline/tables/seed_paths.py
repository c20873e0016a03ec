"""The rows of `seed_paths`: what each seed row has at each of the study's `paths`.

The crawl asks for a URL once in a shard, whichever seed or link leads to it first. So a seed's answer is found by URL.
"""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum

import polars as pl
from polars import col

from crawl_pipeline.archive.reader import Damaged, Place
from crawl_pipeline.outcomes import GONE, Reason, is_retryable, reason_for_status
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
IS_KNOWN = col("result").is_in([each.value for each in KNOWN])

_REFUSED = [
    *(reason.value for reason in (Reason.ROBOTS_DENIED, Reason.OPTED_OUT, Reason.WAIT_TOO_LONG)),
    *(reason for reason in map(reason_for_status, range(400, 500)) if reason not in GONE and not is_retryable(reason)),
]
#: Only the outcome of a path can show a page to be a soft 404, so that result goes first.
_RESULTS = pl.Enum(["soft_404", "present", "empty", "absent", "denied", "unreachable"])
#: Of several outcomes that answer for one URL.
_BEST_FIRST = (col("result") == PathResult.UNREACHABLE.value, "indirect", "result", "by_chance", "url_id")
#: A body of up to this many bytes as sent is read, since it may be compressed and hold nothing but white space.
_MAY_BE_BLANK = 64
_IS_REACHED = col("reason") == Reason.OK.value


def all_seed_paths(files: WaveFiles, paths: list[FurtherPath]) -> Iterator[pl.DataFrame]:
    return (rows for path in paths for rows in seed_paths(files, path))


def seed_paths(files: WaveFiles, path: FurtherPath) -> Iterator[pl.DataFrame]:
    """Yields the rows of one path, in batches. A wave that has lost records has them stored, from when it had all."""
    if files.keys_in(SEED_PATHS.name):
        yield from (part.filter(path=path.path, asked_at=path.at).collect() for part in files.parts(SEED_PATHS.name))
        return
    target = target_of(path.path)
    answers = pl.concat(_answers(files, part, target, path.at) for part in files.parts("outcomes"))
    for seeds in endings(files):
        seeds = seeds.with_columns(origin=_site_origins(seeds) if path.at == "site" else col("ended"))
        seeds = seeds.with_columns(key=pl.when("arrived").then((col("origin") + target).hash()))
        best = answers.filter(col("key").is_in(seeds["key"].implode())).sort(_BEST_FIRST).unique("key", keep="first")
        # Release 1.0 asked nothing for a seed that was denied, but a robots.txt that denies is there.
        was_read = (col("reason") == Reason.ROBOTS_DENIED.value) & (col("ended") == col("origin"))
        unasked = _first(
            (was_read & (target == "/robots.txt"), PathResult.PRESENT),
            (col("reason").is_in(_REFUSED), PathResult.DENIED),
        )
        yield seeds.join(best, on="key", how="left", maintain_order="left").select(
            *("seed_row", "rank", "url_id"),
            path=pl.lit(path.path),
            asked_at=pl.lit(path.at),
            result=pl.coalesce("result", unasked),
            because=pl.coalesce(col("because").cast(pl.String), "reason"),
        )


def _site_origins(seeds: pl.DataFrame) -> pl.Series:
    rows = seeds.select("began", "ended", "arrived").iter_rows()
    origins = [site_origin(split(began), split(ended)) if arrived else None for began, ended, arrived in rows]
    return pl.Series(origins, dtype=pl.String)


def _answers(files: WaveFiles, outcomes: pl.LazyFrame, target: str, at: str) -> pl.DataFrame:
    """Judges the outcomes of the URLs that end in `target`, and gives each under the hash of the URL as its `key`."""
    url, final_url = col("url"), col("final_url")
    outcomes = outcomes.filter(url.str.ends_with(target) | final_url.str.ends_with(target))
    result = _first(
        (col("challenge").is_not_null() | col("reason").is_in(_REFUSED), PathResult.DENIED),
        (col("reason").is_in(GONE), PathResult.ABSENT),
        (_IS_REACHED & col("soft_404"), PathResult.SOFT_404),
        (_IS_REACHED & ((col("size") == 0) | col("content_digest").is_in(_blank(files, outcomes))), PathResult.EMPTY),
        (_IS_REACHED, PathResult.PRESENT),
    )
    columns = {
        "result": result,
        "because": col("reason").cast(pl.Categorical),
        "by_chance": col("kind") != Kind.PATH.value,
    }
    # An outcome also answers for the URL that it led to, which may have none of its own. At a site, HTTP stands in.
    stands_for = [final_url, *[url.str.replace("^http:", "https:")] * (at == "site")]
    own = outcomes.select("url_id", **columns, key=url.hash(), indirect=False)
    others = (
        outcomes.filter(each != url).select("url_id", **columns, key=each.hash(), indirect=True) for each in stands_for
    )
    return pl.concat([own, *others]).collect()


def _blank(files: WaveFiles, outcomes: pl.LazyFrame) -> list[str]:
    """Lists the digests of the short bodies that are only white space. One that cannot be read is not among them."""
    short = outcomes.filter(_IS_REACHED, col("size").is_between(1, _MAY_BE_BLANK)).unique("content_digest")
    rows = short.select("content_digest", "revisit_of", "^warc_.*$").collect()
    if rows.is_empty():
        return []
    bodies, blank = files.archive.with_bodies(rows, files.scan("index")).sort("key", "offset"), []
    for row, record in files.archive.read_many(bodies.iter_rows(named=True), Place.of):
        with suppress(Missing, Damaged):
            if not record.response().content(100_000).data.removeprefix(codecs.BOM_UTF8).strip():
                blank.append(row["content_digest"])
    return blank


def _first(*cases: tuple[pl.Expr, PathResult]) -> pl.Expr:
    """Gives the result of the first case that holds, and `unreachable` if none does."""
    results = (pl.when(holds).then(pl.lit(result.value)) for holds, result in cases)
    return pl.coalesce(*results, pl.lit(PathResult.UNREACHABLE.value)).cast(_RESULTS)
