"""Owning a head. Every write is a compare-and-swap, so an owner that was replaced cannot commit."""

import copy
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from crawl_pipeline.errors import Busy, CrawlPipelineError, Interrupted, NotDue, OwnFault
from crawl_pipeline.storage.formats import encode_checked
from crawl_pipeline.storage.store.base import Conflict, Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import ON_REQUEST, Gap, Head, Owner, Progress, Setup, Stop, read_versioned_head
from crawl_pipeline.storage.wave.machine import Machine, beating

log = logging.getLogger(__name__)


class Lease:
    """One process's right to write a head, kept up by heartbeats. `own` gives one."""

    def __init__(self, store: Store, wave: str, part: str, owner: Owner) -> None:
        self.store, self.wave, self.part, self.owner = store, wave, part, owner
        self.head, self._version = read_versioned_head(store, wave, part)
        #: Set freely by the work. It goes out with the next write.
        self.progress: Progress | None = self.head.progress
        #: How the owner before this one ended, unless it had finished its stage.
        self.previous_stop: Stop | None = None
        self._writing = threading.Lock()
        self._renewed = time.time()
        self._unconfirmed: set[str] = set()
        self._successor: str | None = None

    def update(self, change: Callable[[Head], object] = lambda head: None) -> None:
        """Replaces the head with a changed copy. Any thread may call this."""
        key = layout.head(self.wave, self.part)
        with self._writing:
            while not self._successor:
                head, now = copy.deepcopy(self.head), time.time()
                if head.owner == self.owner:
                    head.busy_seconds += min(max(now - head.heartbeat, 0), self.owner.lease)
                head.heartbeat, head.write, head.progress = now, uuid.uuid4().hex, self.progress
                change(head)
                self._unconfirmed.add(head.write)
                try:
                    self._version = self.store.swap(key, encode_checked(head), self._version)
                except Conflict:
                    self._reread()
                else:
                    self.head, self._renewed = head, now
                    self._unconfirmed.clear()
                    return
        raise Busy(f"{self.part} of wave {self.wave} was taken over by {self._successor}; this worker has left it.")

    @property
    def is_fresh(self) -> bool:
        """Turns false once another worker would be entitled to take over: no request may start then."""
        return not self._successor and time.time() < self._renewed + self.owner.lease

    def check(self) -> None:
        """Raises unless the head is still ours, and asks the store if in doubt."""
        if not self.is_fresh:
            self.update()

    def _reread(self) -> None:
        head, version = read_versioned_head(self.store, self.wave, self.part)
        if head.write in self._unconfirmed:  # a write that seemed to fail has landed after all
            self.head, self._version = head, version
        elif version and not head.write and self.head.owner == self.owner and self.is_fresh:
            log.warning("The head of %s is damaged. Its owner writes it again, and nothing is lost.", self.part)
            self._version = version
        else:  # `head` stays as it was: with our successor's epoch, we would write over its files
            self._successor = head.owner.name if head.owner else "another worker"


@contextmanager
def own(
    store: Store,
    machine: Machine,
    wave: str,
    part: str,
    *,
    command: str | None,
    setup: Setup,
    first_head: Callable[[Head], Head] = lambda blank: blank,
) -> Iterator[Lease]:
    """Takes a head from nobody or a dead owner, keeps it alive, and releases it with the cause of any early end.

    If the head is missing or damaged, `first_head` makes the one to begin with.
    """
    with machine.hold(lock := machine.lock(wave, part)):
        lease = Lease(store, wave, part, machine.owner(command))
        head = lease.head = lease.head if lease.head.write else first_head(lease.head)
        if head.owner and not machine.is_local(head.owner) and machine.is_alive(head.owner, head.heartbeat, lock):
            raise Busy(f"{head.owner.name} is working on {part} of wave {wave}.")
        lease.previous_stop = machine.death_of(head.owner, head.heartbeat, head.running) if head.owner else head.stopped
        lease.update(lambda head: _take_over(head, lease.owner, setup, lease.previous_stop))
        try:
            with _heartbeat(lease):
                yield lease
        except BaseException as error:
            stop = stop_for(error, command)
            try:  # `Busy` goes before the error, which a successor may have caused by tidying our inputs away
                _release(lease, None if isinstance(error, NotDue) else stop)
            except OwnFault:  # the head then expires
                machine.record_stop(wave, lease.owner, stop)
            raise
        with suppress(Busy):  # the work was committed, so it does not matter who has the head now, or if it is gone
            _release(lease, None)


def record_death(
    store: Store, machine: Machine, wave: str, part: str, *, process: str, cause: str, crashed: bool = True
) -> None:
    """Notes why a worker died, for the parent process that saw it."""
    head, version = read_versioned_head(store, wave, part)
    if head.owner and head.owner.name == process and machine.is_local(head.owner):
        head.stopped = Stop(head.heartbeat, cause, head.owner.command, head.running, crashed)
        head.owner, head.write = None, uuid.uuid4().hex
        with suppress(Conflict):
            store.swap(layout.head(wave, part), encode_checked(head), version)


def stop_for(error: BaseException, command: str | None) -> Stop:
    if isinstance(error, Interrupted | KeyboardInterrupt):
        return Stop(time.time(), ON_REQUEST, command, requested=True)
    cause = str(error) if isinstance(error, CrawlPipelineError) else f"{type(error).__name__}: {error}"
    return Stop(time.time(), cause[:500], command)


def _take_over(head: Head, owner: Owner, setup: Setup, stop: Stop | None) -> None:
    changes = setup.changes_from(head.setups[-1]) if head.setups else {}
    if stop:
        gap = Gap(stop.at, head.heartbeat, stop.cause, stop.in_flight, stop.command, owner.command, changes)
        gap.requests = head.progress.requests if head.progress else None
        head.gaps.append(gap)
    if changes or not head.setups:
        head.setups.append(setup)
    if stop and stop.crashed:
        head.crashes |= {url: head.crashes.get(url, 0) + 1 for url in head.in_flight}
    head.epoch, head.owner, head.stopped, head.in_flight = head.epoch + 1, owner, None, []


def _release(lease: Lease, stop: Stop | None) -> None:
    def release(head: Head) -> None:
        head.owner, head.stopped = None, stop

    lease.update(release)


def _heartbeat(lease: Lease) -> AbstractContextManager[None]:
    def beat() -> None:
        with suppress(OwnFault, Busy):  # the lease goes stale, and `check` tells the work why
            lease.update()

    # A heartbeat also carries progress, so it is frequent where writes are free.
    return beating(beat, min(lease.owner.lease / 5, 5 if lease.store.is_remote else 1))
