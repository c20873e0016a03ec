"""The stage `pages`: extracting text, links and feed items from a shard's WARC files."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from crawl_pipeline.stages.work import Work
from crawl_pipeline.storage.wave.heads import Stage, Summary
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.tables.wave_files import WaveFiles


def extract(work: Work) -> Summary:
    settings = {"text": work.context.study.text} | work.start.settings  # release 1.0 had no such setting
    head = work.lease.head
    if not settings["extract"] and settings["mode"] != "feed":
        return {}
    # What stopped this shard before may have been a page, and would stop it again.
    return _extract(work, work.readable(head.stages[Stage.WARC_FILES].files), settings, isolated=bool(head.gaps))


def extract_published(manifest: Manifest, work: Work) -> Summary:
    published, own = WaveFiles.published(work.context.store, manifest), f"/shard-{work.shard:04d}-"
    keys = {path: key for path, key in published.keys.items() if path.startswith("warc/") or own in path}
    # A feed wave has its items already.
    settings = manifest.settings | {"extract": True, "mode": "list", "text": work.context.study.text}
    return _extract(work, WaveFiles(work.context.store, manifest.wave, keys), settings, isolated=True)


def _extract(work: Work, files: WaveFiles, settings: Mapping[str, Any], *, isolated: bool) -> Summary:
    # Waves without extraction need not pay for its imports.
    from crawl_pipeline.pages.drafts import Workspace
    from crawl_pipeline.pages.extraction import ExtractionSettings
    from crawl_pipeline.pages.shard import extract_shard
    from crawl_pipeline.storage.parse_cache import ParseCache

    space = Workspace(work.scratch, work.keep, work.context.check_stop, work.check_room)
    rules = ExtractionSettings.of(settings)
    with closing(ParseCache(work.scratch.parent, rules.text)) as cache:
        return extract_shard(files, work.shard, rules, space, cache, isolated=isolated)
