"""Local disks: writes that survive a power cut, stopping before one is full, and naming the cause of a failure."""

import errno
import os
import shutil
import sqlite3
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.store.base import UNFINISHED, Store

_FIXES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some space or raise the quota",
    errno.EFBIG: "Raise the limit on file size (ulimit -f)",
    errno.EACCES: "Give this user access to it",
    errno.EPERM: "Give this user access to it",
    errno.EROFS: "Mount the disk for writing",
    errno.EMFILE: "Raise the limit on open files (ulimit -n)",
    errno.ENFILE: "Raise the system's limit on open files",
    errno.ENOTDIR: "Move the file that stands where a folder should be",
    errno.EEXIST: "Move the file that stands where a folder should be",
}


def disk_fault(action: str, path: Path, error: OSError) -> OwnFault:
    fix = _FIXES.get(error.errno or 0, "Check the disk")
    return OwnFault(f"Cannot {action} {path}: {error.strerror or error}. {fix}, then try again.")


@contextmanager
def disk_faults(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise disk_fault(action, path, error) from error


def sync(path: Path) -> None:
    """Makes a file's bytes, or a folder's entries, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder, and have no need to.
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


@contextmanager
def unfinished(folder: Path, label: str = "") -> Iterator[Path]:
    """Gives a fresh name that listings skip. A file that still has it at the end is removed."""
    path = folder / f"{UNFINISHED}{label}{uuid.uuid4().hex}"
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


def write_new(path: Path, data: bytes) -> None:
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        # Another disk, or one without hard links. Any other cause stops the copy too.
        shutil.copyfile(source, target)
    sync(target)


def move(source: Path, target: Path) -> None:
    source.replace(target)
    sync(target.parent)


def remove_tree(path: Path | str, inside: int | None = None) -> None:
    """Removes a file or folder, although others may be removing it too or still adding to it."""
    while True:
        try:
            mode = os.lstat(path, dir_fd=inside).st_mode
        except FileNotFoundError:
            return
        try:
            if stat.S_ISDIR(mode):
                shutil.rmtree(path, dir_fd=inside)
            else:
                os.unlink(path, dir_fd=inside)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
                raise
        else:
            return


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Gives an empty folder, whatever a killed process left there, and removes it afterwards."""
    scratch = folder / "scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    make_folder(scratch)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_room(store: Store, folder: Path, *, reserve: int, to_store: int = 0) -> None:
    """Raises unless `reserve` bytes stay free, locally and in the store, after `to_store` more are stored."""
    places = ((store.location(), store.free_bytes(), to_store), (str(folder), shutil.disk_usage(folder).free, 0))
    for place, free, needed in places:
        if free is not None and free < reserve + needed:
            raise OwnFault(
                f"The disk that holds {place} is nearly full: {free / 1e6:,.0f} MB are free, and "
                f"{(reserve + needed) / 1e6:,.0f} MB are needed (see operations.min_free_disk). "
                "Nothing is lost. Free some space, then try again."
            )


@contextmanager
def local_faults(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise OwnFault(
            f"Cannot work in {folder}: {error}. What was committed is safe. "
            "Check the disk's free space and permissions, then try again."
        ) from error
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_CORRUPT:
            raise
        raise OwnFault(
            f"A ledger in {folder} is damaged ({error}). Check the disk, delete {folder / 'waves'}, "
            "and try again: ledgers are rebuilt from the store."
        ) from error
