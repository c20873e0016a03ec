"""Extracting text, links and feed items from a shard's WARC files."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from crawl_pipeline.stages.amending import amend_shard, lacks_pages
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.stage import Work, run_stage
from crawl_pipeline.storage.wave.heads import Stage, Summary
from crawl_pipeline.storage.wave.records import Manifest, read_manifest
from crawl_pipeline.tables.wave_files import WaveFiles


def pages(context: Context, wave: str, shard: int) -> Summary:
    if context.study.extract and (manifest := read_manifest(context.store, wave)) and lacks_pages(manifest):
        return pages_of_finished(context, manifest, shard)
    return run_stage(context, wave, shard, "pages", lambda work: _from_commit(work, shard))


def pages_of_finished(context: Context, manifest: Manifest, shard: int) -> Summary:
    """As `pages`, for a wave that was published without them."""
    published = WaveFiles.published(context.store, manifest)
    keys = {path: key for path, key in published.keys.items() if path.startswith("warc/") or _is_of(shard, path)}
    files = WaveFiles(context.store, manifest.wave, keys)
    settings = manifest.settings | {"extract": True, "mode": "list"}  # a feed wave has its items already
    return amend_shard(context, manifest, shard, lambda work: _extract(work, shard, files, settings, isolated=True))


def _is_of(shard: int, path: str) -> bool:
    return f"/shard-{shard:04d}-" in path


def _from_commit(work: Work, shard: int) -> Summary:
    settings, head = work.start.settings, work.lease.head
    if not settings["extract"] and settings["mode"] != "feed":
        return {}
    keys = {path: file.key for path, file in head.stages[Stage.WARC_FILES].files.items()}
    # What stopped this shard before may have been a page, and would stop it again.
    return _extract(
        work, shard, WaveFiles(work.context.store, work.start.wave, keys), settings, isolated=bool(head.gaps)
    )


def _extract(work: Work, shard: int, files: WaveFiles, settings: Mapping[str, Any], *, isolated: bool) -> Summary:
    # Waves without extraction need not pay for its imports.
    from crawl_pipeline.pages.drafts import Workspace
    from crawl_pipeline.pages.extraction import ExtractionSettings
    from crawl_pipeline.pages.shard import extract_shard
    from crawl_pipeline.storage.parse_cache import ParseCache

    space = Workspace(work.scratch, work.keep, work.context.check_stop, work.check_room)
    with closing(ParseCache(work.scratch.parent)) as handover:
        return extract_shard(files, shard, ExtractionSettings.of(settings), space, handover, isolated=isolated)
