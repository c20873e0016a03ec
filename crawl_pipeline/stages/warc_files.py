"""The stage `warc_files`: packing a shard's segments into WARC files, and writing the rows that point into them."""

from crawl_pipeline.archive.writer import Packer
from crawl_pipeline.crawl.explore.scopes import assign_scopes
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.work import Work
from crawl_pipeline.storage.ledger.changes import RENDERINGS, Attempted, Captured
from crawl_pipeline.storage.ledger.journal import Journal, sealed_changes
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Summary
from crawl_pipeline.tables import schemas
from crawl_pipeline.tables.rows import Rows, index_row, site_rows
from crawl_pipeline.tables.writing import Parts


def remove_segments(context: Context, wave: str, shard: int | None) -> None:
    """Removes a packed shard's segments, so that the store does not hold the crawl twice."""
    context.store.delete_prefix(layout.segments(wave, layout.part_name(shard)))


def pack(work: Work) -> Summary:
    shard = work.shard
    with work.journal() as journal:
        store, wave = work.context.store, work.start.wave
        work.check_room(sum(size for _, size in store.list(layout.segments(wave, work.lease.part))))
        tables = [schemas.OUTCOMES, schemas.ATTEMPTS, schemas.HEADERS, schemas.INDEX]
        if work.start.settings["mode"] != "list" or work.start.settings["requisites"]:
            tables.append(schemas.SITES)
            assign_scopes(journal.ledger, work.context.study)
        parts = {table.name: Parts(table, f"shard-{shard:04d}", work.scratch, work.keep) for table in tables}
        with Packer(store, work.prefix, f"{work.context.study.name}-{wave}-{shard:04d}", _warcinfo(work)) as packer:
            _add_segments(work, shard, journal, packer, parts)
    for table in parts.values():
        table.close()
    work.files |= packer.files
    return {
        "files": len(packer.files),
        "bytes": sum(file.size for file in packer.files.values()),
        "captures": parts["index"].count,
        "rows": {name: table.count for name, table in parts.items()},
        "path": store.location(f"{layout.published(wave)}/warc"),
    }


def _add_segments(work: Work, shard: int, journal: Journal, packer: Packer, parts: dict[str, Parts]) -> None:
    wave = work.start.wave
    outcomes, attempts, headers, index, *_ = parts.values()
    rows = Rows(journal.ledger, shard, packer.place, outcomes=outcomes, attempts=attempts, headers=headers)
    for segment in work.lease.head.segments(wave, work.lease.part):
        work.context.check_stop()
        changes = list(sealed_changes(work.context.store, segment))
        captures = [change for change in changes if isinstance(change, Captured)]
        packer.add(segment, captures)
        for capture in captures:
            if capture.role not in RENDERINGS:
                index.add(index_row(capture, packer.place(capture), wave, shard))
        rows.add_attempts([change for change in changes if isinstance(change, Attempted)])
    rows.add_unattempted()
    if "sites" in parts:
        for row in site_rows(journal.ledger, rows.truncated_requisites):
            parts["sites"].add(row)


def _warcinfo(work: Work) -> dict[str, str]:
    study, setup = work.context.study, work.lease.head.setups[0]
    return {
        "software": f"crawl-pipeline {setup.environment['crawl-pipeline']}",
        "format": "WARC File Format 1.1",
        "conformsTo": "https://iipc.github.io/warc-specifications/specifications/warc-format/warc-1.1/",
        "isPartOf": f"{study.name}/{work.start.wave}",
        "operator": study.contact,
        "hostname": setup.environment["host"],
        "robots": "obey",
        "http-header-user-agent": study.user_agent,
    }
