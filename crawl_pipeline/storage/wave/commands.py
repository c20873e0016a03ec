"""A record of each `crawl-pipeline run`, so that one stop and restart is one interruption, whatever it hit."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from crawl_pipeline.errors import BadInput, CrawlPipelineError, OwnFault
from crawl_pipeline.storage.formats import Versioned, decode, encode
from crawl_pipeline.storage.store.base import Conflict, Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import ON_REQUEST, Gap, Owner, Setup
from crawl_pipeline.storage.wave.lease import stop_for
from crawl_pipeline.storage.wave.machine import Machine


class CommandRecord(Versioned):
    """One `crawl-pipeline run` or `close` of a wave, as the store has it."""

    owner: Owner
    setup: Setup
    heartbeat: float
    cause: str | None = None  #: why it ended, if it could say
    gap: Gap | None = None  #: filled in by whoever took the wave up again
    requested: bool = False  #: it ended because it was asked to

    def __post_init__(self) -> None:
        self.requested |= self.cause == ON_REQUEST  # 1.0 stored only the words

    def is_alive(self, machine: Machine, wave: str) -> bool:
        return not self.cause and machine.is_alive(
            self.owner, self.heartbeat, machine.lock(wave, str(self.owner.command))
        )


class Command:
    """This process's own record, from `running_command`. It starts no thread, so that the process can still fork."""

    def __init__(self, store: Store, machine: Machine, wave: str, command_id: str, setup: Setup) -> None:
        self._store, self._machine, self._wave, self.id = store, machine, wave, command_id
        self._record = CommandRecord(owner=machine.owner(command_id), setup=setup, heartbeat=0)
        self._key = f"{layout.commands(wave)}/{command_id}.json"
        self._version: str | None = None
        self._accepted = self._has_company = False
        self._write()

    def accept(self) -> None:
        """Ends the gap after the commands before this one, once the study has passed its checks."""
        self._accepted = True
        self._has_company = note_resumption(self._store, self._machine, self._wave, self._record.setup, by=self.id)

    def beat(self) -> None:
        """Renews the heartbeat if that is due. Call it often."""
        if abs(time.time() - self._record.heartbeat) > min(self._record.owner.lease / 5, 2):
            self._write()
            if self._has_company:  # a command on another machine is known to be dead only when its lease has run out
                self.accept()

    def end(self, error: BaseException) -> None:
        if isinstance(error, BadInput) and not self._accepted:  # it was refused, so it interrupted nothing
            self._store.delete([self._key])
            return
        stop = stop_for(error, self.id)
        self._record.cause, self._record.requested = stop.cause, stop.requested
        try:
            self._write()
        except OwnFault:
            self._machine.record_stop(self._wave, self._record.owner, stop)

    def _write(self) -> None:
        self._record.heartbeat = time.time()
        with suppress(Conflict):  # the wave has been published and tidied, or we were taken for dead
            self._version = self._store.swap(self._key, encode(self._record), self._version)


@contextmanager
def running_command(store: Store, machine: Machine, wave: str, setup: Setup) -> Iterator[Command]:
    command_id = uuid.uuid4().hex
    with machine.hold(machine.lock(wave, command_id)):
        command = Command(store, machine, wave, command_id, setup)
        try:
            yield command
        except BaseException as error:
            with suppress(CrawlPipelineError):
                command.end(error)
            raise


def note_resumption(store: Store, machine: Machine, wave: str, setup: Setup, *, by: str | None) -> bool:
    """Closes the gap after every command that has ended or died. Returns whether another seems to be alive."""
    alive = False
    for key, record, version in _records(store, wave):
        owner = record.owner
        if record.gap or owner.command == by:
            continue
        if record.is_alive(machine, wave):
            alive = True
            continue
        cause = record.cause or machine.death_of(owner, record.heartbeat).cause
        changes = setup.changes_from(record.setup)
        record.gap = Gap(record.heartbeat, max(setup.since, record.heartbeat), cause, 0, owner.command, by, changes)
        with suppress(Conflict):
            store.swap(key, encode(record), version)
    return alive


def open_commands(store: Store, wave: str) -> list[CommandRecord]:
    """Returns the commands that are at work, or after which nobody has taken the wave up again."""
    return [record for _, record, _ in _records(store, wave) if not record.gap]


def gaps_between_commands(store: Store, wave: str) -> list[Gap]:
    return [record.gap for _, record, _ in _records(store, wave) if record.gap]


def _records(store: Store, wave: str) -> Iterator[tuple[str, CommandRecord, str]]:
    for key, _ in list(store.list(layout.commands(wave))):
        if found := store.get_versioned(key):
            yield key, decode(found[0], CommandRecord, store.location(key)), found[1]
