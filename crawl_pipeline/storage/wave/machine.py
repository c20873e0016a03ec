"""This machine's state folder, and the file locks that prove a local process alive or dead."""

import fcntl
import hashlib
import os
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import msgspec

from crawl_pipeline.errors import Busy
from crawl_pipeline.storage.formats import fingerprint
from crawl_pipeline.storage.store import disk
from crawl_pipeline.storage.wave.heads import Owner, Stop
from crawl_pipeline.study import StudySettings

#: In a state folder, the locks of the processes that work for Dagster runs.
RUNS = "runs"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Machine:
    """This machine as one study sees it: its state folder, with the ledgers and locks of the waves worked on here."""

    def __init__(self, study: StudySettings) -> None:
        self._study = study
        # Two studies may share a folder and a name, if their stores differ.
        store = hashlib.sha256(study.store.encode()).hexdigest()[:8]
        self._waves = study.state_folder / "waves" / f"{study.name}-{store}"
        self._analyses = study.state_folder / "analyses" / self._waves.name
        self.gate = study.state_folder / "gate.sqlite"
        self.folder_of_runs = study.state_folder / RUNS

    @cached_property
    def id(self) -> str:
        """Identifies the processes that see the same locks. A copy of the folder, or a new one, has another id."""
        marker = self._study.state_folder / "id"
        with file_lock(self._study.state_folder / "id.lock"):
            if not marker.exists() or not marker.read_text():
                marker.write_text(uuid.uuid4().hex)
                disk.sync(marker)  # or a restart after a power cut would wait for its own leases
            place = f"{marker.read_text()} {socket.gethostname()} {marker.resolve()}"
        return hashlib.sha256(place.encode()).hexdigest()[:16]

    @property
    def load(self) -> Path:
        """The folder in which the shards at work here tell each other their load."""
        return self._study.state_folder / "load" / self.id

    def effort(self, pid: int) -> Path:
        """Names the file in which a worker here says how hard it is working."""
        return self.load / f"{pid}.effort"

    def owner(self, command: str | None) -> Owner:
        name = f"{socket.gethostname()}:{os.getpid()}"
        return Owner(name, self.id, _boot(), command, self._study.operations.lease, time.time())

    def folder(self, wave: str, part: str) -> Path:
        return self._waves / wave / part

    def lock(self, wave: str, part: str) -> Path:
        """Names the lock of one part of a wave, or of a command that carries it."""
        return self._waves / wave / f"{part}.lock"

    @contextmanager
    def hold(self, lock: Path) -> Iterator[None]:
        """Takes a lock for as long as this process works on what it stands for."""
        disk.make_folder(lock.parent)
        with lock.open("a") as file:
            for _ in range(20):  # `is_held` holds it for an instant
                if _try_lock(file.fileno(), fcntl.LOCK_EX):
                    yield
                    return
                time.sleep(0.05)
        raise Busy(f"Another process on this machine is working on {lock.stem} of wave {lock.parent.name}.")

    @contextmanager
    def hold_a_core(self, wave: str, check_stop: Callable[[], None]) -> Iterator[None]:
        """Waits until fewer than the `usual_workers` are in such a block for this wave."""
        with _first_free([self.lock(wave, f"core-{number}") for number in range(usual_workers())], check_stop):
            yield

    @contextmanager
    def hold_all_cores(self, check_stop: Callable[[], None]) -> Iterator[Path]:
        """Waits until no other analysis of this study is at work here, and gives an empty folder for scratch."""
        with _first_free([self._analyses / "lock"], check_stop), disk.scratch_in(self._analyses) as scratch:
            yield scratch

    def is_analysing(self) -> bool:
        return is_held(self._analyses / "lock")

    def drop_analysis_scratch(self) -> None:
        """Removes the rows that a killed analysis has left."""
        if not self.is_analysing():
            shutil.rmtree(self._analyses / "scratch", ignore_errors=True)

    def is_alive(self, owner: Owner, heartbeat: float, lock: Path) -> bool:
        """Says whether an owner lives: on this machine it holds its lock, and elsewhere its heartbeat is fresh."""
        return is_held(lock) if self.is_local(owner) else time.time() < heartbeat + owner.lease

    def is_local(self, owner: Owner) -> bool:
        return (self._study.state_folder / "id").exists() and owner.home == self.id

    def death_of(self, owner: Owner, heartbeat: float, in_flight: int = 0) -> Stop:
        """Says how an owner ended that is no longer alive and never let go."""
        if not self.is_local(owner):
            cause = f"{owner.name} fell silent"
        elif stop := self._recorded_stop(owner):
            return stop
        else:
            cause = "the machine restarted" if owner.boot != _boot() else "the process was killed or crashed"
        return Stop(heartbeat, cause, owner.command, in_flight, crashed=True)

    def record_stop(self, wave: str, owner: Owner, stop: Stop) -> None:
        """Notes on this disk why work ended, when the store cannot be told."""
        with suppress(OSError):
            (self._waves / wave / f"{fingerprint(owner)}.stop").write_bytes(msgspec.json.encode(stop))

    def _recorded_stop(self, owner: Owner) -> Stop | None:
        for path in self._waves.glob(f"*/{fingerprint(owner)}.stop"):
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.json.decode(path.read_bytes(), type=Stop)
        return None

    def waves(self) -> list[str]:
        return sorted(folder.name for folder in self._waves.glob("*"))

    def forget(self, wave: str) -> None:
        """Removes a wave's ledgers, and those of its locks that nobody holds."""
        for path in (self._waves / wave).glob("*"):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif not is_held(self.lock(wave, path.stem)):
                path.unlink(missing_ok=True)
        with suppress(OSError):
            (self._waves / wave).rmdir()


def usual_workers() -> int:
    """Returns how many workers may be working on this machine at once, unless the user says otherwise."""
    return max(os.cpu_count() or 1, 4)


@contextmanager
def beating(beat: Callable[[], None], interval: float) -> Iterator[None]:
    """Calls `beat` every `interval` seconds, and never after the block has ended. An error in it ends the beats."""
    ended = threading.Event()

    def keep_beating() -> None:
        while not ended.wait(interval):
            beat()

    thread = threading.Thread(target=keep_beating, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Waits for a lock that is only ever held briefly."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def _first_free(locks: list[Path], check_stop: Callable[[], None]) -> Iterator[None]:
    disk.make_folder(locks[0].parent)
    while True:
        for lock in locks:
            with lock.open("a") as file:
                if _try_lock(file.fileno(), fcntl.LOCK_EX):
                    yield
                    return
        check_stop()
        time.sleep(0.2)


def is_held(lock: Path) -> bool:
    try:
        with lock.open() as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _boot() -> str:
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else ""
