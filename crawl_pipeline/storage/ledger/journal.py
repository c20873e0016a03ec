"""Keeping a shard's ledger, its segments on local disk and its sealed segments in the store in step.

Records are appended to a segment. A commit makes them durable, and only then applies the changes that point at them.
Sealing copies a segment and its changes to the store and names it in the head, so that any machine can go on.
"""

import os
import shutil
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import msgspec
from isal import isal_zlib
from isal.igzip_lib import IsalError

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.policy.fate import CRASHES_BEFORE_ALONE, DEADLY, Event, Facts, Fate, fate_of
from crawl_pipeline.storage.ledger.changes import Change, decode_changes
from crawl_pipeline.storage.ledger.ledger import IllegalTransition, Ledger
from crawl_pipeline.storage.store import disk
from crawl_pipeline.storage.store.base import Missing, Store
from crawl_pipeline.storage.wave.heads import Gap, Head, SealedSegment, segment_keys
from crawl_pipeline.storage.wave.lease import Lease

_FOLDER = "journal"
_LOSSES_BEFORE_WATCHING = 2
#: It costs a write to the store for each group of requests, so it lasts only until the lost work has been repeated.
_WATCH_SECONDS = 180

GZIP = 31  # zlib's way to ask for the gzip wrapper


class SegmentDamaged(OwnFault):
    """A sealed segment or its changes are missing, or not as they were written. The frame repairs the shard."""


def ledger_path(folder: Path, name: str | None) -> Path:
    """Names the file of a head's `ledger`, in its shard's folder on this machine."""
    return folder / _FOLDER / f"{name}.sqlite"


class Journal:
    """A shard's ledger and open segment, under its lease. Opening one recovers from whatever ended the last owner."""

    def __init__(self, lease: Lease, folder: Path, seeds: Callable[[], Iterable[Sequence[Any]]]) -> None:
        self.lease, self.folder = lease, folder / _FOLDER
        reused = self._reuse()
        self.ledger = reused or self._rebuild(seeds())
        self.requests = RequestCount(self.folder / "requests")
        try:
            self.pass_number = self.ledger.next_pass() or (lease.progress.pass_number if lease.progress else 1)
            in_flight = self.ledger.recover()
            self.report_progress()
            if reused and lease.previous_stop:  # this disk knows better than the last heartbeat did
                lease.update(lambda head: _correct(head.gaps[-1], in_flight, self.requests.left_behind))
            self.seal_all()
            self.segment = Segment(self.folder, lease.head.segment_count)
        except BaseException:
            self.ledger.close()
            raise

    def close(self) -> None:
        self.segment.close()
        self.requests.close()
        self.ledger.close()

    def rotate(self) -> None:
        """Begins a new segment. The caller still has to commit, close and seal the old one."""
        self.segment = Segment(self.folder, self.segment.number + 1)

    def commit(self, changes: Sequence[Change], segment: int, length: int) -> None:
        """Commits changes whose records, the first `length` bytes of the segment, are durable already."""
        self.ledger.commit(changes, segment, length)

    def commit_alone(self, changes: Sequence[Change]) -> None:
        """Commits and seals changes that have no records, outside a crawl."""
        self.commit(changes, self.segment.number, self.segment.size)
        self.report_progress()
        self.segment.close()
        self.seal_all()
        self.rotate()

    def report_progress(self, paused: str | None = None, held_back: str | None = None) -> None:
        progress = self.ledger.progress(self.pass_number, paused)
        progress.held_back, progress.requests = held_back, self.requests.now
        self.lease.progress = progress

    @property
    def is_sealing(self) -> bool:
        """Says, to any thread, whether a segment is still on its way to the store."""
        return _segment_path(self.folder, self.segment.number - 1).exists()

    def has_unsealed(self, number: int) -> bool:
        return number in self.ledger.unsealed()

    def sealer(self, number: int) -> Callable[[], None]:
        """Returns a function that copies a segment to the store, from any thread. `forget` must follow it."""
        lines, lease = self.ledger.unsealed_lines(number), self.lease

        def seal() -> None:
            if number != lease.head.segment_count:  # the head holds a count, which would vouch for the ones between
                raise RuntimeError(f"Segment {number} cannot be sealed after {lease.head.segment_count} others.")
            store_segment(lease, number, _segment_path(self.folder, number), lines)
            lease.update(lambda head: head.sealed.update({head.epoch: number + 1}))

        return seal

    def forget(self, number: int) -> None:
        self.ledger.mark_sealed(number)
        _segment_path(self.folder, number).unlink(missing_ok=True)

    def seal_all(self) -> None:
        """Seals what is committed, and drops every byte that no commit covers. No segment may be open."""
        for number, length in self.ledger.unsealed().items():
            if number >= self.lease.head.segment_count:
                with _segment_path(self.folder, number).open("ab") as file:
                    file.truncate(length)  # if bytes are missing, packing finds the zeros in their place
                self.sealer(number)()
            self.forget(number)
        for path in self.folder.glob("*.warc.gz"):
            path.unlink()

    def _reuse(self) -> "CrashCountingLedger | None":
        """Opens the local ledger, if nobody has owned the shard with another one since, and it is whole."""
        path = ledger_path(self.folder.parent, self.lease.head.ledger)
        if not path.exists():
            return None
        try:
            with ExitStack() as stack:
                ledger = stack.enter_context(closing(CrashCountingLedger(path, self.lease)))
                if self._is_current(ledger):
                    stack.pop_all()
                    return ledger
        except sqlite3.OperationalError:
            raise  # a full or failing disk, not a damaged file
        except sqlite3.DatabaseError:
            pass
        return None

    def _is_current(self, ledger: Ledger) -> bool:
        """Says whether a ledger is up to date: not emptied, and not from a backup."""
        lease, count = self.lease, ledger.sealed_count()
        sealed = lease.head.segments(lease.wave, lease.part)
        if count is None or count > len(sealed):
            return False
        # The last owner may have died between sealing a segment and forgetting it.
        return all(_sealed_lines(lease.store, each) == ledger.unsealed_lines(each.number) for each in sealed[count:])

    def _rebuild(self, seeds: Iterable[Sequence[Any]]) -> "CrashCountingLedger":
        shutil.rmtree(self.folder, ignore_errors=True)
        disk.make_folder(self.folder)
        lease, name = self.lease, uuid.uuid4().hex
        path = ledger_path(self.folder.parent, name)
        with closing(Ledger(path)) as ledger:  # closing checkpoints it, which makes it durable
            ledger.add_seeds(seeds)
            for segment in lease.head.segments(lease.wave, lease.part):
                try:
                    with ledger.transaction():
                        ledger.apply(sealed_changes(lease.store, segment))
                except IllegalTransition:
                    raise SegmentDamaged(f"{segment.changes} does not follow from the segments before it") from None
            ledger.mark_built(lease.head.segment_count)

        def adopt(head: Head) -> None:
            head.lost_ledgers += bool(head.ledger and lease.previous_stop and lease.previous_stop.crashed)
            head.ledger = name

        lease.update(adopt)
        return CrashCountingLedger(path, lease)


class Segment:
    """A local file of whole gzip members, but for a tail that no commit has covered yet."""

    def __init__(self, folder: Path, number: int) -> None:
        self.number, self.size, self.opened = number, 0, time.monotonic()
        self._crc = 0
        self._file = _segment_path(folder, number).open("wb", buffering=1 << 17)
        disk.sync(folder)

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self.size += len(data)
        self._crc = isal_zlib.crc32(data, self._crc)

    def take_crc(self) -> int:
        """Returns the CRC-32 of what has been written since the last call."""
        crc, self._crc = self._crc, 0
        return crc

    def flush(self) -> None:
        self._file.flush()

    def sync(self) -> None:
        """Makes what was flushed durable. It is safe in another thread."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with suppress(OSError):  # what is committed was flushed before
            self._file.close()


class RequestCount:
    """The number of requests in flight, in a file that outlives the process. A claim lasts longer than its requests."""

    def __init__(self, path: Path) -> None:
        self._path, self._descriptor, self.now = path, -1, 0
        #: By the last owner, if it has fetched on this disk.
        self.left_behind: int | None = None
        with suppress(OSError, ValueError):
            self.left_behind = int(path.read_bytes())
            path.unlink()

    def set(self, count: int) -> None:
        if count != self.now:
            if self._descriptor < 0:
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666)
            os.pwrite(self._descriptor, b"%10d" % count, 0)
            self.now = count

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1


class CrashCountingLedger(Ledger):
    """Counts crashes against the URLs in flight, even if every crash takes the ledger with it.

    Claims live in the ledger. Where each restart is on another disk, as in a cluster, a page that kills its worker
    would never be singled out. So once that has happened twice, claims go to the head too, before their requests.
    """

    def __init__(self, path: Path, lease: Lease) -> None:
        super().__init__(path)
        self._lease = lease
        self._after_crash = bool(lease.previous_stop and lease.previous_stop.crashed)
        wary = self._after_crash and lease.head.lost_ledgers >= _LOSSES_BEFORE_WATCHING
        self._watch_until = time.monotonic() + _WATCH_SECONDS * wary
        self._suspects: set[int] = set()

    def recover(self) -> int:
        """Clears the last owner's claims, takes over the head's crash counts, and says how many were in flight."""
        fate = fate_of(Event.WORKER_ENDED, Facts(worker_crashed=self._after_crash))
        in_flight = self.recover_claims(suspected=fate is Fate.SUSPECTED)
        if crashes := self._lease.head.crashes:
            rows = self._db.execute(
                "SELECT id, url FROM urls WHERE state != 'skipped' AND url IN (SELECT value FROM json_each(?))",
                (msgspec.json.encode(list(crashes)).decode(),),
            ).fetchall()
            self._suspects = {url_id for url_id, _ in rows}
            with self.transaction():
                counts = [(crashes[url], url_id) for url_id, url in rows]
                self._db.executemany("UPDATE urls SET crashes = max(crashes, ?) WHERE id = ?", counts)
        if self._after_crash:
            self._single_out()
        return in_flight

    def acquit(self, deadly: str | None = None) -> None:
        """Lets the suspects back among the other URLs, one crash short of suspicion."""
        most = CRASHES_BEFORE_ALONE - 1
        update = "UPDATE urls SET crashes = iif(url = ?, ?2, ?3) WHERE crashes > ?3 AND crashes < ?2"
        if self._db.execute(update, (deadly, DEADLY, most)).rowcount and (known := self._lease.head.crashes):
            crashes = {url: DEADLY if url == deadly or n >= DEADLY else min(n, most) for url, n in known.items()}
            self._lease.update(lambda head: setattr(head, "crashes", crashes))

    def _single_out(self) -> None:
        """Only those at the most crashes are tried together. So if one is now ahead of all, it was in flight alone."""
        query = "SELECT crashes, count(DISTINCT url), url FROM urls WHERE crashes < ? GROUP BY 1 ORDER BY 1 DESC"
        crashes, urls, url = self._db.execute(query, (DEADLY,)).fetchone() or (0, 0, None)
        facts = Facts(worker_crashed=True, crashes=crashes - 1, is_alone=urls == 1)
        if fate_of(Event.WORKER_ENDED, facts) is Fate.FOUND_DEADLY:
            self.acquit(url)

    def claim(self, url_ids: Iterable[int]) -> None:
        claimed = set(url_ids)
        super().claim(claimed)
        if not claimed:
            return
        if time.monotonic() < self._watch_until or claimed & self._suspects:
            self._tell([url for (url,) in self._db.execute("SELECT url FROM urls WHERE id IN claims")])
        elif self._lease.head.in_flight and not self._claimed & self._suspects:
            self._tell([])

    def _tell(self, urls: list[str]) -> None:
        if urls != self._lease.head.in_flight:
            self._lease.update(lambda head: setattr(head, "in_flight", urls))


def _correct(gap: Gap, claims: int, requests: int | None) -> None:
    gap.in_flight, gap.requests = claims, requests


def store_segment(lease: Lease, number: int, records: Path, lines: bytes) -> None:
    """Copies a segment and its changes to the store, under the owner's epoch. They count once the head names them."""
    lease.check()
    keys = segment_keys(lease.wave, lease.part, number, lease.head.epoch)
    lease.store.put_file(keys.warc, records)
    lease.store.put(keys.changes, isal_zlib.compress(lines, 1, GZIP))


def sealed_changes(store: Store, segment: SealedSegment) -> list[Change]:
    try:
        return [change for line in _sealed_lines(store, segment).split(b"\n") for change in decode_changes(line)]
    except msgspec.DecodeError:
        raise SegmentDamaged(f"{segment.changes} holds no changes") from None


def _sealed_lines(store: Store, segment: SealedSegment) -> bytes:
    try:
        return isal_zlib.decompress(b"".join(store.read(segment.changes)), GZIP)
    except (IsalError, Missing):  # type: ignore[misc]
        raise SegmentDamaged(f"{segment.changes} is damaged or missing") from None


def _segment_path(folder: Path, number: int) -> Path:
    return folder / f"{number:07d}.warc.gz"
