"""Collecting records and changes, and committing them in groups."""

import asyncio
import time
from collections.abc import Callable

from crawl_pipeline.archive.reader import ArchiveReader, Damaged, Place
from crawl_pipeline.archive.writer import write_exchange, write_rendering
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net.content import StoredResponse
from crawl_pipeline.net.exchange import Exchange
from crawl_pipeline.storage.ledger.changes import Captured, Change, Original
from crawl_pipeline.storage.ledger.journal import Journal, SegmentDamaged
from crawl_pipeline.storage.store.base import Missing

SEAL_CAPTURES, SEAL_SECONDS, SEAL_BYTES = 1000, 60, 64_000_000
#: Fetching waits while a slow store lets the open segment grow past this, which bounds the local disk in use.
MAX_SEGMENT_BYTES = 256_000_000


class Recorder:
    """Writes records to the open segment, and commits them with their changes a few times a second."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._changes: list[Change] = []
        self._after_commit: list[Callable[[], None]] = []
        self._captures = 0
        self._sealing: asyncio.Task[None] | None = None
        self._committing = asyncio.Lock()
        self._torn = self._cannot_seal = False

    @property
    def is_congested(self) -> bool:
        return self._journal.segment.size > MAX_SEGMENT_BYTES

    def add(self, *changes: Change, then: Callable[[], None] | None = None) -> None:
        """Queues changes, and calls `then` after their commit. Those without an `await` between them go together."""
        self._changes += changes
        if then:
            self._after_commit.append(then)

    def archive(self, exchange: Exchange, role: str, original: Original | None = None) -> Captured:
        return self._write(write_exchange, exchange, role, original)

    def archive_rendering(self, page: Captured, role: str, data: bytes) -> Captured:
        return self._write(write_rendering, page, role, data)

    async def read_back(self, capture: Captured) -> StoredResponse:
        """Reads a response of an earlier pass or process, whose segment is therefore sealed."""
        lease = self._journal.lease
        archive = ArchiveReader(lease.store)
        if capture.original:
            place = archive.place_of_original(capture.original)
        else:
            segment = lease.head.segments(lease.wave, lease.part)[capture.segment]
            place = Place(segment.warc, capture.offset, capture.length)
        try:
            return await asyncio.to_thread(lambda: archive.read(place).response())
        except (Damaged, Missing):
            if capture.original:
                raise
            raise SegmentDamaged(f"{place.key} is damaged or missing") from None

    def _write(self, write: Callable[..., Captured], *what: object) -> Captured:
        try:
            capture = write(self._journal.segment, *what)
        except BaseException:
            self._torn = True
            raise
        self._changes.append(capture)
        self._captures += 1
        return capture

    def archive_hops(self, visit: Visit) -> None:
        for exchange, answer, hop, trail, original in visit.unarchived:
            if answer.capture:
                hop.shares = answer.capture.record_id
            trail.last = answer.capture = answer.capture or self.archive(exchange, visit.pending.kind, original)

    async def commit(self, *, seal: bool = False) -> None:
        """Makes the records durable, then the rows that point at them. With `seal`, it also waits for the store."""
        async with self._committing:
            if self._sealing:  # results are made safe first, since the store may be slow or gone
                await self._commit(rotate=False)
                if seal or self._sealing.done():
                    await self._end_sealing()
                if not seal:
                    return
            await self._commit(rotate=not self._cannot_seal and (seal or self._is_time_to_seal()))
            if seal:
                await self._end_sealing()

    async def _end_sealing(self) -> None:
        sealing, self._sealing = self._sealing, None
        try:
            if sealing:
                await sealing
        except BaseException:
            self._cannot_seal = True  # segments are sealed in order, so the rest wait for the next owner too
            raise

    async def _commit(self, *, rotate: bool) -> None:
        if self._torn:
            raise OwnFault("A write to the archive failed, so the results since the last commit were dropped.")
        journal, segment = self._journal, self._journal.segment
        changes, callbacks = self._changes, self._after_commit
        rotate = rotate and (bool(changes) or journal.has_unsealed(segment.number))
        self._changes, self._after_commit = [], []
        try:
            segment.flush()
            length = segment.size
            if rotate:
                journal.rotate()
                self._captures = 0
            if changes:
                await asyncio.to_thread(segment.sync)
                journal.commit(changes, segment.number, length)
        except BaseException:
            self._torn = True  # a later commit would cover bytes that no row points at
            raise
        for callback in callbacks:
            callback()
        if rotate:
            segment.close()
            self._sealing = asyncio.create_task(self._seal(segment.number))

    def _is_time_to_seal(self) -> bool:
        segment = self._journal.segment
        age = time.monotonic() - segment.opened
        return self._captures >= SEAL_CAPTURES or segment.size >= SEAL_BYTES or age >= SEAL_SECONDS

    async def _seal(self, number: int) -> None:
        await asyncio.to_thread(self._journal.sealer(number))
        self._journal.forget(number)
