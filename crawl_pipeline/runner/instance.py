"""The Dagster instance that `run` records in and `ui` shows."""

import fcntl
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from sqlalchemy.exc import DBAPIError

from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.storage.store.disk import local_faults, sync
from crawl_pipeline.storage.wave.machine import file_lock, usual_workers

_QUEUE = """\
run_coordinator:
  module: crawl_pipeline.runner.run_queue
  class: RunQueue
  config:
    # With -1, runs start as the cores and memory allow, and those that only wait hardly count. Any other is kept to.
    max_concurrent_runs: -1
    dequeue_interval_seconds: 1
"""
#: As release 1.0 wrote it.
_FIXED_QUEUE = """\
run_coordinator:
  module: dagster
  class: QueuedRunCoordinator
  config:
    # A shard keeps one core busy, unless it mostly waits for slow sites.
    max_concurrent_runs: {runs}
    dequeue_interval_seconds: 2
"""
_CONFIG = f"""\
telemetry:
  enabled: false
nux:
  enabled: false
# Stages log through Dagster's event log. Capturing their output as well would cost two processes per run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
# Keeps Dagster's own events, which are all in the UI, off the terminal.
python_logs:
  python_log_level: INFO
{_QUEUE}\
retention:
  sensor:
    purge_after_days:
      skipped: 1
"""


def instance_folder(state_folder: Path) -> Path:
    """Returns `DAGSTER_HOME`, or else our own instance, which is made if need be. Either is known to open."""
    given = os.environ.get("DAGSTER_HOME")
    folder = Path(given).expanduser().absolute() if given else state_folder / "dagster"
    # Processes that race to create Dagster's SQLite files corrupt them, and so does a kill halfway through.
    with local_faults(folder), file_lock(folder.with_name(f".{folder.name}.lock") if not given else folder / ".lock"):
        if not given and not folder.exists():
            draft = folder.with_name("dagster.new")
            shutil.rmtree(draft, ignore_errors=True)
            _create(draft)
            draft.rename(folder)
        elif not (folder / "history").exists() and not (folder / "dagster.yaml").exists():
            _create(folder)
        else:
            _touch_databases(folder)
    return folder


@contextmanager
def open_instance(folder: Path) -> Iterator[dg.DagsterInstance]:
    """Gives the instance, and turns a full disk or a damaged database under it into an error with the remedy."""
    with local_faults(folder):
        try:
            with dg.DagsterInstance.from_config(str(folder)) as instance:
                yield instance
        except DBAPIError as error:
            cause = error.orig
            if getattr(cause, "sqlite_errorcode", 0) & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise OSError(str(cause)) from error
            raise OwnFault(
                f"Dagster's database in {folder} is damaged ({cause}). No wave is harmed: it holds only the history "
                f"that the UI shows. Stop `ui` if it is running, move {folder / 'history'} and {folder / 'schedules'} "
                "away, and run the same command again."
            ) from None


@contextmanager
def only_daemon(folder: Path) -> Iterator[None]:
    """Refuses a second `ui` on one instance, since two daemons would launch everything twice."""
    with (folder / "ui.lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"Another `crawl-pipeline ui` is already serving {folder}. Use it, or stop it.") from None
        yield


def renew_queue(folder: Path) -> None:
    """Replaces the run queue that an earlier release wrote, unless the user has changed it."""
    file, fixed = folder / "dagster.yaml", _FIXED_QUEUE.format(runs=usual_workers()).encode()
    with local_faults(folder):
        if file.exists() and fixed in (config := file.read_bytes()):
            (draft := file.with_suffix(".new")).write_bytes(config.replace(fixed, _QUEUE.encode()))
            shutil.copymode(file, draft)
            sync(draft)
            draft.replace(file)


def _create(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "dagster.yaml").write_text(_CONFIG)
    _touch_databases(folder)


def _touch_databases(folder: Path) -> None:
    """Reads from the runs, the events and the schedules, which creates each database or shows its damage."""
    with open_instance(folder) as instance:
        instance.get_run_records(limit=1)
        instance.get_asset_keys(limit=1)
        instance.all_instigator_state()
