"""The rows of `robots`: each seed row's robots.txt, read from the archive as `crawl/robots.py` read it."""

import logging
from collections.abc import Iterator
from typing import Any

import polars as pl
from polars import col

from crawl_pipeline.archive.reader import Place, Record
from crawl_pipeline.outcomes import REDIRECTS
from crawl_pipeline.policy.robots import MAX_BYTES, MAX_REDIRECTS, robots_text
from crawl_pipeline.tables.endings import endings
from crawl_pipeline.tables.schemas.derived import ROBOTS
from crawl_pipeline.tables.wave_files import WaveFiles

_BATCH_FILES, _BATCH_CHARACTERS = 20_000, 16_000_000
_BATCH_ROWS = 20_000

log = logging.getLogger(__name__)


def robots(files: WaveFiles) -> Iterator[pl.DataFrame]:
    """Yields the rows in no order. Each distinct file is read once, and only a batch of them is held."""
    if files.keys_in(ROBOTS.name):  # as they were when the wave was pruned
        yield from (part.collect() for part in files.parts(ROBOTS.name))
        return
    answers = _answers(files)
    seeds = _followed(pl.concat(_asked(some, answers) for some in endings(files)), answers)
    unread = seeds.filter(col("body").is_null())
    yield unread.with_columns(text=pl.when(~col("failed")).then(pl.lit("")))
    if files.is_pruned:
        log.warning("Wave %s has no robots.txt files any more, so `robots.text` is null where one was.", files.wave)
        yield seeds.drop_nulls("body").with_columns(text=pl.lit(None, pl.String))
        return
    wanted = answers.join(seeds, on="body", how="semi").unique("body").sort("key", "offset")
    for texts in _texts(files, wanted):
        yield from seeds.join(texts, on="body").iter_slices(_BATCH_ROWS)


def robots_files(files: WaveFiles) -> Iterator[tuple[dict[str, Any], Record]]:
    """Yields each distinct file's record, with whether it was `cut` and the `urls` that led to it."""
    answers = _answers(files)
    asked = files.scan("index").filter(role="robots").select("url").unique().collect(engine="streaming")
    urls = _followed(asked, answers).drop_nulls("body").group_by("body").agg(urls="url")
    wanted = answers.unique("body").join(urls, on="body").sort("key", "offset")
    return files.archive.read_many(wanted.iter_rows(named=True), Place.of)


def text_of(record: Record, *, cut: bool) -> str:
    content = record.response().content(MAX_BYTES)
    return robots_text(content.data, cut=content.cut or cut)


def _answers(files: WaveFiles) -> pl.DataFrame:
    """Gives what each robots.txt URL said, by its hash. Of several answers, the last that did not fail counts."""
    status, place = col("fetch_status").cast(pl.Int32), files.archive.body_columns()
    is_file, truncated = status.is_between(200, 299), col("content_truncated")
    failed = (status >= 500) | (status == 429) | (is_file & truncated.fill_null("length").ne("length"))
    moved = status.is_in(sorted(REDIRECTS)) & col("fetch_redirect").is_not_null()
    captures = (
        files.scan("index")
        .filter(role="robots")
        .select(
            "fetch_time",
            asked=col("url").hash(),
            status=status,
            failed=failed,
            moved_to=pl.when(moved).then(col("fetch_redirect").hash()),
            body=pl.when(is_file & ~failed).then(col("content_digest").hash()),
            cut=truncated.is_not_null(),
            key=place["key"].cast(pl.Categorical),
            offset=place["offset"],
            length=place["length"],
        )
    )
    return captures.collect(engine="streaming").sort(~col("failed"), "fetch_time").unique("asked", keep="last")


def _asked(seeds: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
    """Gives each seed its `url`. For a bare domain whose page never answered, it is the first spelling that has one."""
    url, host = col("ended") + "/robots.txt", col("ended").str.strip_prefix("https://")
    spellings = [start + host + "/robots.txt" for start in ("https://", "http://", "https://www.", "http://www.")]
    known = answers["asked"].implode()
    answered = (pl.when(col("is_guess") & each.hash().is_in(known)).then(each) for each in spellings)
    return seeds.select("seed_row", "rank", url=pl.coalesce(*answered, url))


def _followed(seeds: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
    """Adds the last `status` of each chain of redirects, whether it `failed`, and its `body` if it has one."""
    said = answers.select("asked", "status", "failed", "moved_to", "body")
    moving, ended = seeds.with_columns(moved_to=col("url").hash(), status=pl.lit(None, pl.Int32)), []
    for _ in range(1 + MAX_REDIRECTS):
        step = moving.select(*seeds.columns, asked="moved_to", before="status").join(said, on="asked", how="left")
        step = step.with_columns(col("status").fill_null(col("before")), col("failed").fill_null(True))
        moving = step.drop_nulls("moved_to")
        ended.append(step.filter(col("moved_to").is_null()))
    return pl.concat([*ended, moving])  # after too many redirects, there is no file (RFC 9309, 2.3.1.2)


def _texts(files: WaveFiles, wanted: pl.DataFrame) -> Iterator[pl.DataFrame]:
    batch: dict[int, str] = {}
    characters = 0
    for count, (row, record) in enumerate(files.archive.read_many(wanted.iter_rows(named=True), Place.of), 1):
        text = batch[row["body"]] = text_of(record, cut=row["cut"])
        characters += len(text)
        if count == wanted.height or len(batch) == _BATCH_FILES or characters > _BATCH_CHARACTERS:
            yield pl.DataFrame(
                [list(batch), list(batch.values())], {"body": pl.UInt64, "text": pl.String}, orient="col"
            )
            batch, characters = {}, 0
