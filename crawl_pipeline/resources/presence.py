"""Says which process is working for a Dagster run. Dagster itself shows a killed run as started for ever.

That process is an `Owner` like a shard's, so `Machine.is_alive` judges both. It names itself in a tag of the run.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
import msgspec
from msgspec.structs import replace

from crawl_pipeline.storage.formats import fingerprint
from crawl_pipeline.storage.wave.heads import Owner
from crawl_pipeline.storage.wave.machine import RUNS, Machine, beating, is_held

WORKER_TAG = "crawl-pipeline/worker"

_log = logging.getLogger(__name__)
_tagging = threading.Lock()


class Presence(msgspec.Struct):
    """The process that is working for a run, and its last sign of life."""

    owner: Owner
    heartbeat: float
    run_id: str  #: a run that is launched again inherits the tags of the first
    effort: str = ""  #: the file in which it says how hard it is working

    @classmethod
    def of(cls, run: dg.DagsterRun) -> "Presence | None":
        """Returns None before a process has begun, between two, and after the last has left of its own accord."""
        with suppress(msgspec.DecodeError):
            presence = msgspec.json.decode(run.tags.get(WORKER_TAG, ""), type=cls)
            return presence if presence.run_id == run.run_id else None
        return None

    def lock(self, machine: Machine) -> Path:
        return machine.folder_of_runs / f"{fingerprint(self.owner)[:32]}.lock"

    def remove_files(self, machine: Machine) -> None:
        """Clears up after a process that has died."""
        self.lock(machine).unlink(missing_ok=True)
        if self.effort and machine.is_local(self.owner):
            (machine.load / Path(self.effort).name).unlink(missing_ok=True)

    def tags(self) -> dict[str, str]:
        return {WORKER_TAG: msgspec.json.encode(self).decode()}


@contextmanager
def present(
    instance: dg.DagsterInstance, machine: Machine, run_id: str, command: str | None = None
) -> Iterator[Presence]:
    """Holds a lock for this machine to see, and keeps up a heartbeat for the others."""
    owner = machine.owner(command)
    owner.lease *= 2  # so a shard's lease runs out first, and its successor can begin at once
    presence = Presence(owner, time.time(), run_id, str(machine.effort(os.getpid())))
    lock = presence.lock(machine)

    def tell(tags: dict[str, str]) -> None:
        try:
            add_tags(instance, run_id, tags)
        except Exception as error:  # the run may not exist yet, and an outage of Dagster's must not end the crawl
            _log.info("A sign of life was not recorded: %s", error)

    with machine.hold(lock):
        lock.write_text(str(os.getpgrp()))
        try:
            tell(presence.tags())
            with beating(lambda: tell(replace(presence, heartbeat=time.time()).tags()), owner.lease / 8):
                yield presence
        finally:
            # Dagster ends the run only after this. The tag goes before the lock, so leaving never looks like dying.
            tell({WORKER_TAG: owner.name})
            lock.unlink(missing_ok=True)


def add_tags(instance: dg.DagsterInstance, run_id: str, tags: dict[str, str]) -> None:
    with _tagging:  # Dagster rewrites all of a run's tags, so a heartbeat could undo another thread's
        instance.add_run_tags(run_id, tags)


def has_runs(state_folder: Path, process_group: int) -> bool:
    for lock in (state_folder / RUNS).glob("*.lock"):
        with suppress(FileNotFoundError):
            if lock.read_text() == str(process_group) and is_held(lock):
                return True
    return False
