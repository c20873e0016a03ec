"""Telling whether the process of a Dagster run is alive. Dagster itself shows a killed one as started for ever."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import dagster as dg

from crawl_pipeline.storage.wave.machine import Machine, beating
from crawl_pipeline.study import StudySettings

_log = logging.getLogger(__name__)


class Sign(NamedTuple):
    """A run's last sign of life."""

    home: str
    at: float


@contextmanager
def present(instance: dg.DagsterInstance, study: StudySettings, run_id: str) -> Iterator[None]:
    """Hold a file lock for this machine to see, and keep up a heartbeat for the others."""
    if holds_lock(study.state_folder, run_id):  # the command line announces a run before Dagster creates it
        yield
        return
    path, home = _lock(study.state_folder, run_id), Machine(study).id

    def beat() -> None:
        instance.daemon_cursor_storage.set_cursor_values({_key(run_id): f"{home} {time.time()}"})

    def try_to_beat() -> None:
        try:
            beat()
        except Exception as error:  # an outage of Dagster's database must not end the crawl
            _log.info("A heartbeat was not recorded: %s", error)

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(os.getpgrp(), file=file, flush=True)
        beat()
        try:
            with beating(try_to_beat, study.operations.lease / 4):
                yield
        finally:
            forget_lock(study.state_folder, run_id)


def last_sign(instance: dg.DagsterInstance, run_id: str) -> Sign | None:
    value = instance.daemon_cursor_storage.get_cursor_values({_key(run_id)}).get(_key(run_id))
    return Sign(value.split()[0], float(value.split()[1])) if value else None


def holds_lock(state_folder: Path, run_id: str) -> bool:
    try:
        with _lock(state_folder, run_id).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def has_runs(state_folder: Path, process_group: int) -> bool:
    for path in (state_folder / "runs").glob("*.lock"):
        with suppress(FileNotFoundError):
            if path.read_text() == f"{process_group}\n" and holds_lock(state_folder, path.stem):
                return True
    return False


def forget_lock(state_folder: Path, run_id: str) -> None:
    _lock(state_folder, run_id).unlink(missing_ok=True)


def _lock(state_folder: Path, run_id: str) -> Path:
    return state_folder / "runs" / f"{run_id}.lock"


def _key(run_id: str) -> str:
    return f"crawl-pipeline/presence/1/{run_id}"
