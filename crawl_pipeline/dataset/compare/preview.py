"""The changes that a wave's own report shows. They are counted before it is published, and nothing is stored."""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path

import msgspec

from crawl_pipeline.dataset.compare.changes import Changes
from crawl_pipeline.dataset.compare.results import CAUSES, ChangeKind, differences_between, tally_of, top_sites
from crawl_pipeline.dataset.compare.text_source import TextSource
from crawl_pipeline.report.changes import ChangedSite, ChangesSince
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.tables.wave_files import WaveFiles

#: About a minute's reading, which is as long as a wave should wait to be published.
MOST_RECORDS = 30_000
_BY_BODY = (ChangeKind.CHANGED, ChangeKind.UNCHANGED)


def preview_changes(
    before: Manifest,
    after: Manifest,
    files: WaveFiles,
    scratch: Path,
    check_stop: Callable[[], None],
    *,
    read_bodies: bool,
) -> ChangesSince:
    """Compares the wave of `files` with a published one. It tells changed from unchanged only if that is quick."""
    text = TextSource.of(before, after)._replace(method="fast")  # only bodies are counted here
    most = MOST_RECORDS if read_bodies else 0
    changes = Changes(WaveFiles.published(files.store, before), files, text, (), scratch, check_stop, most)
    table = changes.written()
    counts = {change.value: 0 for change in ChangeKind} | dict(tally_of(table, "change"))
    unknown = () if changes.records_read == changes.records_needed and not changes.unread else _BY_BODY
    differences = groupby(differences_between(before, after), key=lambda each: each.kind)
    return ChangesSince(
        wave=before.wave,
        counts={change: count for change, count in counts.items() if change not in unknown},
        reached_in_both=sum(counts[change] for change in _BY_BODY),
        not_compared={CAUSES[cause]: count for cause, count in tally_of(table.drop_nulls("cause"), "cause")},
        top={
            change: [ChangedSite(*msgspec.structs.astuple(site)) for site in sites]
            for change, sites in top_sites(table).items()
            if sites and change not in unknown
        },
        differences={kind: [each.key for each in some] for kind, some in differences},
    )
