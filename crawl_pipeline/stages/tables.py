"""The stage `tables`: joining the shards' rows into the wave's tables, and building its CDXJ index."""

from collections.abc import Sequence

import polars as pl

from crawl_pipeline.errors import Busy
from crawl_pipeline.stages.work import Work
from crawl_pipeline.storage.formats import decode, encode
from crawl_pipeline.storage.store.base import Conflict, Missing
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Commit, Stage, Summary
from crawl_pipeline.storage.wave.records import ListedFile, Manifest
from crawl_pipeline.tables.connection_joining import joined_parts
from crawl_pipeline.tables.schemas import TABLES
from crawl_pipeline.tables.schemas.content import LINKS, PAGES
from crawl_pipeline.tables.wave_files import WaveFiles
from crawl_pipeline.tables.writing import write_part


def join(work: Work) -> Summary:
    heads = work.shard_heads()
    for head in heads:  # the shards' files become the wave's without being copied
        work.files |= head.stages[Stage.WARC_FILES].files
    _add_later_columns(work)
    for path, rows in joined_parts([work.readable(head.stages[Stage.WARC_FILES].files) for head in heads]):
        _keep_part(work, path, rows)
    _write_cdxj(work, work.readable(work.files))
    return _join_content(work, [head.stages[Stage.PAGES] for head in heads]) | _sizes(work)


def add_to_published(published: Manifest, work: Work) -> Summary:
    """Adds `pages` and `links` to the wave's folder, and then swaps in a manifest that lists them."""
    store, folder, key = work.context.store, layout.published(published.wave), layout.manifest(published.wave)
    shards = [head.stages[Stage.PAGES] for head in work.shard_heads()]
    added = _join_content(work, shards) | _sizes(work)

    if (before := store.get(key)) is None:
        raise Missing.at(store.location(key))
    if (manifest := decode(before, Manifest, store.location(key))) != published:
        raise _changed(published)
    summary = manifest.stages[Stage.TABLES][layout.WHOLE_WAVE]
    summary |= added | {"rows": summary["rows"] | added["rows"], "bytes": summary["bytes"] + added["bytes"]}
    for shard, commit in enumerate(shards):  # the count of feeds stands from when the items were read
        about_pages = {name: value for name, value in commit.summary.items() if name != "feeds"}
        manifest.stages[Stage.PAGES][layout.part_name(shard)] |= about_pages
    for files in filter(None, (manifest.files, manifest.first_files)):
        files += [ListedFile.of(path, file) for path, file in work.files.items()]
        files.sort(key=lambda file: file.path)

    work.lease.update()  # a worker that has been replaced stops here
    # An earlier try may have been cut off between its files and its manifest.
    left = [key for table in (PAGES, LINKS) for key, _ in store.list(f"{folder}/{table.name}")]
    store.delete(key for key in left if key.removeprefix(f"{folder}/") not in work.files)
    try:
        store.amend(folder, {path: file.key for path, file in work.files.items()}, encode(manifest), before)
    except Conflict:
        raise _changed(published) from None
    return summary


def _add_later_columns(work: Work) -> None:
    """Gives the parts that an older release packed the columns that it lacked, so that all of a table's are alike."""
    for path in list(work.files):
        if table := TABLES.get(path.partition("/")[0]):
            part = work.readable({path: work.files[path]}).scan(table.name)
            if part.collect_schema().names() != table.schema.names():
                _keep_part(work, path, part.match_to_schema(table.schema, missing_columns="insert"))


def _keep_part(work: Work, path: str, rows: pl.LazyFrame) -> None:
    write_part(rows.collect(), work.scratch / "part")
    work.keep(path, work.scratch / "part")


def _changed(manifest: Manifest) -> Busy:
    return Busy(f"Another process changed the manifest of wave {manifest.wave} meanwhile. Try again.")


def _join_content(work: Work, shards: Sequence[Commit]) -> Summary:
    drafts = {path: file for commit in shards for path, file in commit.files.items()}
    if not drafts:
        return {}
    # Waves without extraction need not pay for its imports.
    from crawl_pipeline.pages.drafts import Workspace
    from crawl_pipeline.pages.joining import join_drafts

    space = Workspace(work.scratch, work.keep, work.context.check_stop, work.check_room)
    joined = join_drafts([work.readable(commit.files) for commit in shards], space)
    work.files |= {path: drafts[draft] for path, draft in joined.unchanged.items()}
    return joined.summary


def _sizes(work: Work) -> Summary:
    files = work.readable(work.files)
    rows = {name: files.scan(name).select(pl.len()).collect().item() for name in TABLES if files.has(name)}
    return {"rows": rows, "bytes": sum(file.size for path, file in work.files.items() if not path.startswith("warc/"))}


def _write_cdxj(work: Work, files: WaveFiles) -> None:
    path = work.scratch / "index.cdxj"
    with path.open("wb") as file:
        file.writelines(files.cdxj(work.scratch))
    work.keep("cdxj/index.cdxj", path)
