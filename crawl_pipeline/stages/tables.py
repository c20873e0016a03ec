"""Joining the shards' rows into the wave's tables, and building its CDXJ index."""

from collections.abc import Iterable, Sequence

import polars as pl

from crawl_pipeline.archive.cdxj import cdxj_lines, sorted_lines
from crawl_pipeline.stages.amending import amend_wave, lacks_pages, tidy_amendment
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.stage import Work, run_stage
from crawl_pipeline.storage.store.base import StoredFile
from crawl_pipeline.storage.wave.heads import Commit, Head, Stage, Summary
from crawl_pipeline.storage.wave.records import Manifest, read_manifest
from crawl_pipeline.tables.schemas import TABLES
from crawl_pipeline.tables.wave_files import WaveFiles


def tables(context: Context, wave: str) -> Summary:
    if context.study.extract and (manifest := read_manifest(context.store, wave)):
        if lacks_pages(manifest):
            return tables_of_finished(context, manifest)
        tidy_amendment(context, wave)
    return run_stage(context, wave, None, "tables", _build)


def tables_of_finished(context: Context, manifest: Manifest) -> Summary:
    """Add `pages` and `links` to a wave that was published without them, once every shard has been extracted."""
    return amend_wave(context, manifest, lambda work, shards: _join_content(work, shards) | _sizes(work))


def committed_files(heads: Iterable[Head]) -> dict[str, StoredFile]:
    """The shards' files that are the wave's as they stand, so that none is written twice. `pages` makes drafts."""
    commits = (commit for head in heads for stage, commit in head.stages.items() if stage != "pages")
    return {path: file for commit in commits for path, file in commit.files.items()}


def readable(context: Context, wave: str, files: dict[str, StoredFile]) -> WaveFiles:
    return WaveFiles(context.store, wave, {path: file.key for path, file in files.items()})


def _build(work: Work) -> Summary:
    heads = work.shard_heads()
    work.files |= committed_files(heads)
    _write_cdxj(work, readable(work.context, work.start.wave, work.files))
    return _join_content(work, [head.stages[Stage.PAGES] for head in heads]) | _sizes(work)


def _join_content(work: Work, shards: Sequence[Commit]) -> Summary:
    drafts = {path: file for commit in shards for path, file in commit.files.items()}
    if not drafts:
        return {}
    # Waves without extraction need not pay for its imports.
    from crawl_pipeline.pages.drafts import Workspace
    from crawl_pipeline.pages.joining import join_drafts

    space = Workspace(work.scratch, work.keep, work.context.check_stop, work.check_room)
    joined = join_drafts([readable(work.context, work.start.wave, commit.files) for commit in shards], space)
    work.files |= {path: drafts[draft] for path, draft in joined.unchanged.items()}
    return joined.summary


def _sizes(work: Work) -> Summary:
    files = readable(work.context, work.start.wave, work.files)
    rows = {name: files.scan(name).select(pl.len()).collect().item() for name in TABLES if files.has(name)}
    return {"rows": rows, "bytes": sum(file.size for path, file in work.files.items() if not path.startswith("warc/"))}


def _write_cdxj(work: Work, files: WaveFiles) -> None:
    path = work.scratch / "index.cdxj"
    with path.open("wb") as file:
        file.writelines(sorted_lines((cdxj_lines(part.collect()) for part in files.parts("index")), work.scratch))
    work.keep("cdxj/index.cdxj", path)
