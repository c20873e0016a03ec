"""The stage `warc_files`: packing a shard's segments into WARC files, and writing the rows that point into them."""

from crawl_pipeline.archive.writer import Packer
from crawl_pipeline.policy.scope import Terms
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.work import Work
from crawl_pipeline.storage.ledger.changes import Attempted, Captured
from crawl_pipeline.storage.ledger.journal import SegmentDamaged, sealed_changes
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Summary
from crawl_pipeline.tables.connection_rows import CertificateRows, dns_rows
from crawl_pipeline.tables.rows import Rows
from crawl_pipeline.tables.schemas.connections import CERTIFICATES, CONNECTION_TABLES, DNS
from crawl_pipeline.tables.schemas.crawl import ATTEMPTS, HEADERS, INDEX, OUTCOMES, SITES, UNANSWERED
from crawl_pipeline.tables.schemas.rendering import RENDERING_TABLES
from crawl_pipeline.tables.writing import TableWriter


def pack(work: Work) -> Summary:
    store, wave, shard, settings = work.context.store, work.start.wave, work.shard, work.start.settings
    with work.journal() as journal:
        if journal.ledger.next_pass():
            raise SegmentDamaged(f"The segments of {work.lease.part} end before each URL has its outcome")
        work.check_room(work.size_of_segments())
        tables = [OUTCOMES, ATTEMPTS, HEADERS, INDEX, UNANSWERED, *CONNECTION_TABLES]
        if settings["render"] != "never":
            tables += RENDERING_TABLES
        if settings["mode"] != "list" or settings["requisites"]:
            tables.append(SITES)
            journal.ledger.assign_scopes(Terms.of(settings))  # not the study file's: it may differ at `close`
        parts = {table.name: TableWriter(table, f"shard-{shard:04d}", work.scratch, work.keep) for table in tables}
        with Packer(store, work.prefix, f"{work.context.study.name}-{wave}-{shard:04d}", _warcinfo(work)) as packer:
            rows = Rows(journal.ledger, wave, shard, packer.place, parts)
            certificates = CertificateRows(journal.ledger, parts[CERTIFICATES.name])
            for segment in work.lease.head.segments(wave, work.lease.part):
                work.context.check_stop()
                changes = sealed_changes(store, segment)
                captures = [change for change in changes if isinstance(change, Captured)]
                packer.add(segment, captures)
                rows.add_captures(captures)
                rows.add_attempts([change for change in changes if isinstance(change, Attempted)])
                certificates.add(changes)
            for row in dns_rows(journal.ledger):
                parts[DNS.name].add(row)
            rows.finish()
    work.files |= packer.files
    return {
        "files": len(packer.files),
        "bytes": sum(file.size for file in packer.files.values()),
        "captures": parts[INDEX.name].count,
        "rows": {name: table.count for name, table in parts.items()},
        "path": store.location(f"{layout.published(wave)}/warc"),
    }


def remove_segments(context: Context, wave: str, shard: int | None) -> None:
    """Removes a packed shard's segments, so that the store does not hold the crawl twice."""
    context.store.delete_prefix(layout.segments(wave, layout.part_name(shard)))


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
