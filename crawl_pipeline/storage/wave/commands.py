"""A record of each `crawl-pipeline run`, so that one stop and restart is one interruption, whatever it hit."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from crawl_pipeline.errors import BadInput, CrawlPipelineError, OwnFault
from crawl_pipeline.storage.formats import Versioned, decode, encode
from crawl_pipeline.storage.store.base import Conflict, Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Gap, Owner, Setup, Stop
from crawl_pipeline.storage.wave.lease import describe_stop
from crawl_pipeline.storage.wave.machine import Machine


class CommandRecord(Versioned):
    owner: Owner
    setup: Setup
    heartbeat: float
    cause: str | None = None  #: why it ended, if it could say
    gap: Gap | None = None  #: filled in by whoever took the wave up again


class Command:
    """Use `running` to get one. It starts no thread, so that its process can still fork."""

    def __init__(self, store: Store, machine: Machine, wave: str, run_id: str, setup: Setup) -> None:
        self._store, self._machine, self._wave, self.id = store, machine, wave, run_id
        self._record = CommandRecord(owner=machine.owner(run_id), setup=setup, heartbeat=0)
        self._key = f"{layout.runs(wave)}/{run_id}.json"
        self._version: str | None = None
        self._accepted = self._has_company = False
        self._write()

    def accept(self) -> None:
        """The study has passed its checks, so this run ends the gap after those before it."""
        self._accepted = True
        self._has_company = note_resumption(self._store, self._machine, self._wave, self._record.setup, by=self.id)

    def beat(self) -> None:
        """Call this often."""
        if time.time() - self._record.heartbeat > min(self._record.owner.lease / 5, 2):
            self._write()
            if self._has_company:  # a run on another machine is known to be dead only when its lease has run out
                self.accept()

    def end(self, error: BaseException) -> None:
        if isinstance(error, BadInput) and not self._accepted:  # it was refused, so it interrupted nothing
            self._store.delete([self._key])
            return
        self._record.cause = cause = describe_stop(error)
        try:
            self._write()
        except OwnFault:
            self._machine.leave_last_words(self._wave, self._record.owner, Stop(time.time(), cause, self.id))

    def _write(self) -> None:
        self._record.heartbeat = time.time()
        with suppress(Conflict):  # the wave has been published and tidied, or we were taken for dead
            self._version = self._store.swap(self._key, encode(self._record), self._version)


@contextmanager
def running_command(store: Store, machine: Machine, wave: str, setup: Setup) -> Iterator[Command]:
    run_id = uuid.uuid4().hex
    with machine.hold(wave, run_id):
        run = Command(store, machine, wave, run_id, setup)
        try:
            yield run
        except BaseException as error:
            with suppress(CrawlPipelineError):
                run.end(error)
            raise


def note_resumption(store: Store, machine: Machine, wave: str, setup: Setup, *, by: str | None) -> bool:
    """Close the gap after every run that has ended or died. True if another run seems to be alive."""
    alive = False
    for key, record, version in _records(store, wave):
        owner = record.owner
        if record.gap or owner.run == by:
            continue
        if not record.cause and machine.is_alive(owner, record.heartbeat, wave, str(owner.run)):
            alive = True
            continue
        cause, changes = record.cause or machine.cause_of_death(owner), setup.changes_from(record.setup)
        record.gap = Gap(record.heartbeat, max(setup.since, record.heartbeat), cause, 0, owner.run, by, changes)
        with suppress(Conflict):
            store.swap(key, encode(record), version)
    return alive


def gaps_between_commands(store: Store, wave: str) -> list[Gap]:
    return [record.gap for _, record, _ in _records(store, wave) if record.gap]


def _records(store: Store, wave: str) -> Iterator[tuple[str, CommandRecord, str]]:
    for key, _ in list(store.list(layout.runs(wave))):
        if found := store.get_versioned(key):
            yield key, decode(found[0], CommandRecord, store.location(key)), found[1]
