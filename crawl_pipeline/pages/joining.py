"""From the shards' drafts to the wave's tables: each URL once, and copies in one group."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from crawl_pipeline.pages.drafts import DRAFTS, SIGNATURES, Workspace
from crawl_pipeline.parse.duplicates import duplicate_groups
from crawl_pipeline.storage.wave.heads import Summary
from crawl_pipeline.tables.links import lacks_sites, with_sites
from crawl_pipeline.tables.rows import IDS_PER_SHARD
from crawl_pipeline.tables.schemas.content import ITEMS, PAGES
from crawl_pipeline.tables.wave_files import WaveFiles
from crawl_pipeline.tables.writing import write_part


class Joined(NamedTuple):
    """What joining leaves besides the files that it wrote."""

    #: The drafts that are part of the wave as they stand: by path in its folder, the path of the draft.
    unchanged: dict[str, str]
    summary: Summary


def join_drafts(shards: Sequence[WaveFiles], space: Workspace) -> Joined:
    """Joins the drafts of all shards, given in order. The files that have to be written anew go to the workspace."""
    signatures = pl.concat(part for shard in shards for part in shard.parts(f"{DRAFTS}/{SIGNATURES.name}"))
    repeats = _repeats(signatures)
    space.check_stop()
    pages = signatures.filter(~pl.col("is_feed"), ~pl.col("url_id").is_in(repeats["url_id"].implode()))
    groups = duplicate_groups(pages)
    summary = {"duplicate_groups": groups["duplicate_group"].n_unique()}
    renamed = groups.filter(pl.col("digest") != pl.col("duplicate_group"))
    del groups

    unchanged = {}
    for number, shard in enumerate(shards):
        lost = repeats.filter(pl.col("url_id") // IDS_PER_SHARD == number)
        lost_pages, lost_feeds = (lost.filter(is_feed=is_feed)["url"] for is_feed in (False, True))
        for path, draft in _drafts(shard, "pages", space.check_stop):
            rows = draft.filter(~pl.col("url").is_in(lost_pages.implode())).collect()
            rows = rows.match_to_schema(PAGES.schema, missing_columns="insert")  # an older release's has fewer columns
            _keep(space, path, rows.with_columns(duplicate_group=_groups_of(rows["duplicate_group"], renamed)))
        for table, column, urls in (("links", "source", lost_pages), ("items", "feed", lost_feeds)):
            repeated = pl.col(column).is_in(urls.implode())
            for path, draft in _drafts(shard, table, space.check_stop):
                if table == "links" and lacks_sites(draft):
                    _keep(space, path, with_sites(draft.filter(~repeated)))
                elif table == "items" and draft.collect_schema() != ITEMS.schema:  # an older release drafted it
                    rows = draft.filter(~repeated).collect()
                    _keep(space, path, rows.match_to_schema(ITEMS.schema, missing_columns="insert"))
                elif len(urls) and draft.select(repeated.any()).collect().item():
                    _keep(space, path, draft.filter(~repeated).collect())
                else:
                    unchanged[path] = f"{DRAFTS}/{path}"
    return Joined(unchanged, summary)


def _repeats(signatures: pl.LazyFrame) -> pl.DataFrame:
    """Finds the pages and feeds of which another shard has a better capture. Hashes keep the memory small."""
    hashes = signatures.select(pl.col("url").hash()).collect(engine="streaming").to_series().sort()
    repeated = hashes.filter(hashes == hashes.shift()).unique()
    suspects = signatures.select("url", "url_id", "rank", "is_feed").filter(
        pl.col("url").hash().is_in(repeated.implode())
    )
    ranked = suspects.collect(engine="streaming").sort("rank", "url_id")
    return ranked.filter(~pl.struct("url", "is_feed").is_first_distinct())


def _groups_of(digests: pl.Series, renamed: pl.DataFrame) -> pl.Series:
    wanted = renamed.filter(pl.col("digest").is_in(digests.implode()))
    return digests.replace(wanted["digest"], wanted["duplicate_group"])


def _drafts(shard: WaveFiles, table: str, check_stop: Callable[[], None]) -> Iterator[tuple[str, pl.LazyFrame]]:
    folder = f"{DRAFTS}/{table}"
    paths = sorted(path for path in shard.keys if path.startswith(f"{folder}/"))
    for path, draft in zip(paths, shard.parts(folder), strict=True):
        check_stop()
        yield path.removeprefix(f"{DRAFTS}/"), draft


def _keep(space: Workspace, path: str, rows: pl.DataFrame) -> None:
    write_part(rows, file := space.scratch / "joined.parquet")
    space.keep(path, file)
