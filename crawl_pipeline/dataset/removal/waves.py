"""`prune` and `delete`: removing a wave's archive, or all of it."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from crawl_pipeline.archive.reader import Damaged
from crawl_pipeline.dataset.compare.comparing import Finished, stored_comparisons
from crawl_pipeline.dataset.removal.handing_on import Heir, hand_on, heirs_of
from crawl_pipeline.dataset.removal.revision import WaveRevision
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.monitor.amounts import about_size
from crawl_pipeline.report.writeup.formatting import counted
from crawl_pipeline.storage.formats import DamagedRecord, load
from crawl_pipeline.storage.store.base import Missing, Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import (
    Manifest,
    StudyRecord,
    WaveStart,
    finished_waves,
    read_manifest,
    read_start,
    unfinished_waves,
)
from crawl_pipeline.storage.wave.removals import Removal, RemovalKind
from crawl_pipeline.storage.wave.transaction import Transaction
from crawl_pipeline.tables.robots import robots
from crawl_pipeline.tables.schemas.derived import ROBOTS
from crawl_pipeline.tables.wave_files import ORIGINALS, WaveFiles

log = logging.getLogger(__name__)


class _LosingAnArchive:
    """What the two commands share: other waves' revisits must stay whole."""

    def __init__(self, store: Store, wave: str) -> None:
        self.store, self.subject, self.manifest = store, wave, read_manifest(store, wave)
        self.others = [other for other in finished_waves(store) if other.wave != wave]

    def disturbs(self, unfinished: str) -> str | None:
        """Says why an unfinished wave or pilot stands in the way, if it does."""
        if layout.is_pilot(unfinished) or not self.manifest:
            return None
        start = read_start(self.store, unfinished)
        return self._needed_by(start.settings) if start and self.manifest.finished_at <= start.started_at else None

    def _needed_by(self, settings: dict[str, Any]) -> str | None:
        revisits = settings["revisit"] or settings["mode"] == "feed" or settings["freshness.budget"]
        return f"its revisits may refer to records of wave {self.subject}" if revisits else None

    @cached_property
    def heirs(self) -> list[Heir]:
        return heirs_of(self.store, self.subject, self.others) if self.manifest and self.manifest.paths("warc") else []

    def _about_heirs(self) -> Iterator[str]:
        for heir in self.heirs:
            if heir.records:
                given = f"{counted(heir.records, 'record')} ({about_size(heir.size)})"
                yield f"Wave {heir.manifest.wave} is first given {given}, for its revisits."

    def _hand_on(self, change: Transaction, removal: Removal, scratch: Path) -> None:
        if self.manifest and self.heirs:
            try:
                hand_on(change, WaveFiles.published(self.store, self.manifest), self.heirs, removal, scratch)
            except (Missing, Damaged) as fault:
                needing = ", ".join(heir.manifest.wave for heir in self.heirs)
                raise OwnFault(f"{fault} Or first prune the waves that need its records: {needing}.") from None
        removal.handed_on = sum(heir.records for heir in self.heirs)
        change.delete_folder(layout.HISTORY)


class Pruning(_LosingAnArchive):
    """Removes a finished wave's WARC files, and keeps its tables."""

    kind = RemovalKind.PRUNE
    manifest: Manifest

    def preview(self) -> list[str]:
        size = sum(file.size for file in self.manifest.files if file.path.startswith(("warc/", "cdxj/")))
        archive = f"{counted(len(self.manifest.paths('warc')), 'WARC file')} and the CDXJ index, {about_size(size)}"
        kept = "Its tables, reports, comparisons and analyses stay."
        lost = "Its pages can then no longer be replayed, extracted or analysed."
        return [f"Wave {self.subject} loses its archive: {archive}.", *self._about_heirs(), f"{kept} {lost}"]

    def stage(self, removal: Removal, scratch: Path) -> Iterator[Transaction]:
        self._hand_on(change := Transaction(self.store), removal, scratch)
        revision = WaveRevision(change, self.manifest, scratch)
        revision.keep_seed_paths()
        try:
            revision.store_table(ROBOTS, robots(revision.before))
        except (Missing, Damaged) as fault:
            log.warning("The table `robots` of wave %s will have no texts. %s", self.subject, fault)
        for folder in ("warc", "cdxj", ORIGINALS):
            revision.drop_folder(folder)
        revision.finish(removal)
        yield change


class Deleting(_LosingAnArchive):
    """Removes a wave, finished or not, with all that was derived from it."""

    kind = RemovalKind.DELETE

    def preview(self) -> list[str]:
        size = about_size(sum(size for folder in self._folders for _, size in self.store.list(folder)))
        what = "its archive, tables, reports, analyses and comparisons" if self.manifest else "all that it has fetched"
        lines = [f"Wave {self.subject} goes, with {what}: {size}.", *self._about_heirs()]
        if self._is_last:
            lines.append("It is the last, so the pinned list goes too, and the next wave may have any list and shards.")
        return lines

    def stage(self, removal: Removal, scratch: Path) -> Iterator[Transaction]:
        self._hand_on(change := Transaction(self.store), removal, scratch)
        for key in (layout.wave_start(self.subject), layout.manifest(self.subject), *[layout.STUDY] * self._is_last):
            change.delete(key)
        for folder in self._folders:
            change.delete_folder(folder)
        yield change

    def _needed_by(self, settings: dict[str, Any]) -> str | None:
        if settings["mode"] == "site":
            return f"it asks again for the pages that wave {self.subject} found"
        return super()._needed_by(settings)

    @cached_property
    def _unfinished_others(self) -> list[str]:
        return [wave for wave in unfinished_waves(self.store) if wave != self.subject]

    @property
    def _is_last(self) -> bool:
        return not self.others and not self._unfinished_others

    @cached_property
    def _folders(self) -> list[str]:
        wave = self.subject
        own = [layout.work(wave), layout.work(layout.amendment(wave)), layout.published(wave), layout.analyses(wave)]
        side = self.manifest and Finished(self.store, self.manifest).side
        compared = [
            each.folder for each in stored_comparisons(self.store) if side in (each.result.before, each.result.after)
        ]
        return [*own, *compared, *map(layout.pinned_list, self._lists_of_its_own())]

    def _lists_of_its_own(self) -> list[str]:
        """Lists the pinned lists that nothing will need any more."""
        if self._is_last:
            return self.store.folders(layout.LISTS)
        starts = [self._start_of(wave) for wave in self._unfinished_others]
        users = [*self.others, *starts, load(self.store, layout.STUDY, StudyRecord)]
        own = self.manifest or self._start_of(self.subject)
        # A wave that has no start to read may have any list.
        if not own or None in starts or any(user and user.seeds.fingerprint == own.seeds.fingerprint for user in users):
            return []
        return [own.seeds.fingerprint]

    def _start_of(self, wave: str) -> WaveStart | None:
        with suppress(DamagedRecord):  # which may be why it is deleted
            return read_start(self.store, wave)
        return None
