"""What following links found: scopes and their limits, kinds of file, duplicate pages, and rendered pages' requests."""

from typing import Any, NamedTuple

import polars as pl

from crawl_pipeline.report.attrition import height, rows_of, tally
from crawl_pipeline.report.counts import IS_REACHED, IS_UNLINKED
from crawl_pipeline.report.figures import ReportedWave
from crawl_pipeline.tables.bins import portions

_SHOWN = 10


class ScopeFigures(NamedTuple):
    stopped_by: dict[str, int]
    totals: dict[str, int]  #: the sums of the counts in `sites`
    largest: list[dict[str, Any]]  #: rows of `sites`
    incomplete: list[dict[str, Any]]  #: those that lack the most requisites
    barren: int  #: scopes in which something was attempted, and nothing reached
    unlinked: int  #: URLs that were queued because an earlier wave had reached them


def scopes(wave: ReportedWave) -> ScopeFigures | None:
    if not wave.files.has("sites"):
        return None
    sites, lacking = wave.files.scan("sites"), pl.col("requisites_missing") + pl.col("requisites_truncated")

    def top(rows: pl.LazyFrame, by: pl.Expr) -> list[dict[str, Any]]:
        return rows.sort(by, "scope", descending=[True, False]).head(_SHOWN).collect(engine="streaming").to_dicts()

    totals = sites.select(pl.col(pl.Int64).exclude("seed_row").sum()).collect(engine="streaming").row(0, named=True)
    largest, incomplete = top(sites, pl.col("pages")), top(sites.filter(lacking > 0), lacking)
    barren = height(sites.filter(pl.col("pages") > 0, reached=0))
    unlinked = height(wave.files.scan("outcomes").filter(IS_UNLINKED))
    return ScopeFigures(tally(sites, "stopped_by"), totals, largest, incomplete, barren, unlinked)


def cut_feeds(wave: ReportedWave) -> list[str]:
    """Lists the feeds of which some items were read, but not all of the feed. Release 1.0 did not record it."""
    if not wave.files.has("items") or "truncated" not in (items := wave.files.scan("items")).collect_schema():
        return []
    return [feed for (feed,) in rows_of(items.filter("truncated").select("feed").unique().sort("feed"))]


class FileCount(NamedTuple):
    role: str  #: `file` or `requisite`
    kind: str
    found: int
    fetched: int
    size: int


def file_kinds(wave: ReportedWave) -> list[FileCount]:
    found = wave.files.scan("outcomes").filter(pl.col("kind").is_in(["file", "requisite"]))
    kinds = found.group_by("kind", pl.col("label").fill_null("other")).agg(
        found=pl.len(), fetched=IS_REACHED.sum(), size=(pl.col("size") * IS_REACHED).sum()
    )
    return [FileCount(*row) for row in rows_of(kinds.sort("kind", "found", "label", descending=[False, True, False]))]


class Renderings(NamedTuple):
    failed: int  #: pages
    requests: int  #: that are listed
    unlisted: int
    blocked_by: dict[str, int]


def renderings(wave: ReportedWave) -> Renderings | None:
    if not wave.files.has("requests"):
        return None
    requests = wave.files.scan("requests")
    ((listed, unlisted),) = rows_of(requests.select(pl.len(), pl.col("unlisted").cast(pl.Int64).sum()))
    failed = height(wave.files.scan("outcomes").drop_nulls("render_error"))
    return Renderings(failed, listed, unlisted, tally(requests.drop_nulls("blocked_by"), "blocked_by"))


class Copies(NamedTuple):
    pages: int
    url: str  #: of one of them
    title: str | None
    url_id: int


class Duplicates(NamedTuple):
    pages: int
    distinct: int
    groups: int  #: that have more than one page
    largest: list[Copies]


def duplicates(wave: ReportedWave) -> Duplicates | None:
    if not wave.files.has("pages"):
        return None
    pages, size = wave.files.scan("pages"), pl.col("len")
    count, distinct, repeated, candidates = 0, 0, 0, list[tuple[int, int]]()
    for (portion,) in portions(wave.scratch, "group", pages.select("url_id", group=pl.col("duplicate_group").hash())):
        groups = portion.group_by("group").agg(pl.col("url_id").min(), pl.len()).drop("group").collect()
        copies = groups.filter(size > 1)
        count, distinct, repeated = count + int(groups["len"].sum()), distinct + groups.height, repeated + copies.height
        candidates += copies.top_k(_SHOWN, by=[size, "url_id"], reverse=[False, True]).rows()
    top = dict(sorted(candidates, key=lambda group: (-group[1], group[0]))[:_SHOWN])
    named = rows_of(pages.filter(pl.col("url_id").is_in(list(top))).select("url_id", "url", "title"))
    largest = sorted(
        (Copies(top[url_id], url, title, url_id) for url_id, url, title in named), key=lambda c: (-c.pages, c.url)
    )
    return Duplicates(count, distinct, repeated, largest)
