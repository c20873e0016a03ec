"""Going on after the store has damaged a shard's segments, or damaged or lost a head.

A repair fetches nothing. It leaves what an undisturbed shard might have stored on its way: sound segments, and URLs
that are pending. It stores them under a new epoch and names them in one write of the head, so a kill changes nothing.
"""

import itertools
import logging
import time
import uuid
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from crawl_pipeline.archive.segments import SegmentReader
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.work import Work
from crawl_pipeline.storage.ledger.changes import Attempted, Captured, Change, encode_changes
from crawl_pipeline.storage.ledger.journal import SegmentDamaged, sealed_changes, store_segment
from crawl_pipeline.storage.ledger.ledger import Ledger
from crawl_pipeline.storage.ledger.salvage import Salvage, captures_named_by
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Gap, Head, SealedSegment, Stage, segment_keys
from crawl_pipeline.storage.wave.records import WaveStart

#: Of one part of a wave, by one command or by Dagster.
MOST_REPAIRS = 3
#: The owner of a lost head may be alive, and have a later epoch than any file shows. Its successor keeps well clear.
_EPOCHS_SKIPPED = 100

log = logging.getLogger(__name__)


def repair_segments(work: Work, damage: SegmentDamaged) -> None:
    """Checks all of a shard's segments, and replaces them with what still stands. `retry_passes` is then due again."""
    context, lease, began = work.context, work.lease, time.time()
    _check_limit(context, lease.wave, lease.part, str(damage))
    lease.update(lambda head: setattr(head, "epoch", head.epoch + 1))  # this owner may have sealed segments already
    context.store.delete_prefix(work.prefix)
    work.check_room(work.size_of_segments())
    old, repair = lease.head.segments(lease.wave, lease.part), _Repair(work)
    survey = repair.survey(old)
    with _new_ledger(work) as ledger:
        kept = repair.rewrite(old, ledger, survey)
        progress = ledger.progress(ledger.next_pass() or 1, None)
    # The URLs in a segment whose changes are lost show only in the counts.
    urls = max(len(survey.broken), lease.progress.finished - progress.finished if lease.progress else 0)
    cause = f"{damage}; records dropped: {repair.dropped:,}; URLs taken back: {urls:,}"

    def replace_segments(head: Head) -> None:
        head.sealed = _up_to(kept, head.sealed) | {head.epoch: len(old) + 1}
        head.ledger, head.progress, head.not_before, head.repaired_at = None, progress, None, head.segment_count
        head.stages.pop(Stage.RETRY_PASSES, None)
        head.gaps.append(Gap(began, time.time(), cause, urls, repair=True))

    lease.update(replace_segments)
    lease.progress = progress
    _record(context, lease.wave, lease.part, lease.head.epoch, cause)
    context.store.delete(key for segment in old[kept:] for key in (segment.warc, segment.changes))


def first_head(context: Context, start: WaveStart, wave: str, part: str, found: Head) -> Head:
    """Returns the head to begin with where the store has no sound one. Files of the part show that it had one."""
    store, folder, now = context.store, layout.part(wave, part), time.time()
    keys = {key for key, _ in store.list(folder)}
    epochs = sorted({layout.epoch_of(key.removeprefix(folder)) for key in keys})
    if not keys and not found.stopped:
        return found
    cause = found.stopped.cause if found.stopped else f"{layout.head(wave, part)} is missing"
    _check_limit(context, wave, part, cause)
    head = Head(epoch=max(epochs, default=0) + _EPOCHS_SKIPPED)
    head.sealed = _sealed_among(keys, epochs, wave, part)
    if not _are_of(start, context, head.segments(wave, part)):
        head.sealed = {}
    head.repaired_at = head.segment_count
    cause += f"; segments kept: {head.segment_count:,}; the rest of its work was taken back"
    head.gaps.append(Gap(now, time.time(), cause, repair=True))
    _record(context, wave, part, head.epoch, cause)
    return head


class _Repair:
    """Reads a shard's segments twice: to find all that is lost, and to store the rest again."""

    def __init__(self, work: Work) -> None:
        self._work, self._store = work, work.context.store
        self._lost_changes: set[int] = set()  # by segment
        self._lost_records: set[str] = set()
        self._new_offsets: dict[str, int] = {}  # by record, of those that have moved
        #: Damaged records and the sound ones that went with them. Those of a segment without changes are not known.
        self.dropped = 0

    def survey(self, segments: Sequence[SealedSegment]) -> Salvage:
        with _new_ledger(self._work) as ledger:
            salvage = Salvage(ledger, self._lost_records)
            for segment in segments:
                self._work.context.check_stop()
                changes = None
                try:
                    changes = sealed_changes(self._store, segment)
                except SegmentDamaged:
                    self._lost_changes.add(segment.number)
                    if self._may_hold_orphans(segment):
                        self._lost_changes.update(range(segment.number, len(segments)))
                        break
                with SegmentReader(self._store, segment) as reader:
                    self._lost_records.update(c.record_id for c in _captures(changes) if not reader.check(c))
                salvage.add(changes)
        return salvage

    def rewrite(self, segments: Sequence[SealedSegment], ledger: Ledger, survey: Salvage) -> int:
        """Stores each segment again from the first that changes, and one more. Returns how many came before that."""
        salvage, kept = Salvage(ledger, self._lost_records, survey), 0
        for segment in segments:
            self._work.context.check_stop()
            changes = None if segment.number in self._lost_changes else sealed_changes(self._store, segment)
            standing = salvage.add(changes)
            if kept == segment.number and standing == changes:  # an epoch's segments follow those of earlier ones
                kept += 1
            else:
                self._store_again(segment, _captures(changes), standing)
        (no_records := self._work.scratch / "empty").touch()
        store_segment(self._work.lease, len(segments), no_records, encode_changes(salvage.begin_again()))
        return kept

    def _may_hold_orphans(self, segment: SealedSegment) -> bool:
        """Says whether a segment may have discoveries whose page an earlier repair took back.

        That page has since been fetched again, in some later segment, and nothing else would find them again.
        """
        settings = self._work.start.settings
        discovers = settings["mode"] != "list" or settings["paths"] or settings["requisites"]
        return bool(discovers) and segment.number < (self._work.lease.head.repaired_at or 0)

    def _store_again(self, segment: SealedSegment, captures: Sequence[Captured], standing: list[Change]) -> None:
        wanted, path = {capture.record_id for capture in _captures(standing)}, self._work.scratch / "segment"
        with SegmentReader(self._store, segment) as reader, path.open("xb") as file:
            for capture in captures:
                if capture.record_id not in wanted:
                    reader.check(capture)
                    self.dropped += 1
                    continue
                reader.copy(capture, file.write)
                if (offset := file.tell() - capture.length) != capture.offset:
                    self._new_offsets[capture.record_id] = offset
        for change in standing:
            for named in captures_named_by(change):
                named.offset = self._new_offsets.get(named.record_id, named.offset)
        store_segment(self._work.lease, segment.number, path, encode_changes(standing))
        path.unlink()


def _captures(changes: Sequence[Change] | None) -> list[Captured]:
    return [change for change in changes or () if isinstance(change, Captured)]


@contextmanager
def _new_ledger(work: Work) -> Iterator[Ledger]:
    path = work.scratch / f"{uuid.uuid4().hex}.sqlite"
    with closing(Ledger(path)) as ledger:
        ledger.add_seeds(work.seeds())
        yield ledger
    path.unlink()


def _sealed_among(keys: Container[str], epochs: Sequence[int], wave: str, part: str) -> dict[int, int]:
    """Works out a head's `sealed` from the files, up to the first that is missing. A later owner's segment counts."""
    sealed: dict[int, int] = {}
    count = 0
    for epoch in epochs:
        first = next((n for n in range(count + 1) if segment_keys(wave, part, n, epoch).changes in keys), None)
        if first is not None:
            count = next(n for n in itertools.count(first) if segment_keys(wave, part, n, epoch).changes not in keys)
            sealed = _up_to(first, sealed) | {epoch: count}
    return sealed


def _up_to(number: int, sealed: Mapping[int, int]) -> dict[int, int]:
    return {epoch: min(count, number) for epoch, count in sealed.items()}


def _are_of(start: WaveStart, context: Context, segments: Sequence[SealedSegment]) -> bool:
    """Says whether segments are this wave's. Those of a deleted wave of the same name number the seeds differently."""
    for segment in segments:
        with suppress(SegmentDamaged):
            for change in sealed_changes(context.store, segment):
                if isinstance(change, Attempted):
                    return change.trail.started >= start.started_at.timestamp()
    return False


def _check_limit(context: Context, wave: str, part: str, cause: str) -> None:
    if len(list(context.store.list(layout.repairs(wave, part, context.command)))) >= MOST_REPAIRS:
        raise OwnFault(
            f"{cause}, and {part} has been repaired {MOST_REPAIRS} times already. "
            f"The store {context.store.location()} keeps damaging or losing files. "
            "Check its disks and whatever else writes to it, then resume the wave."
        )


def _record(context: Context, wave: str, part: str, epoch: int, cause: str) -> None:
    """Logs a repair, and counts it outside the head, which may be the next to go."""
    log.warning("Repaired: %s.", cause)
    context.store.put(f"{layout.repairs(wave, part, context.command)}/{epoch}", cause.encode())
