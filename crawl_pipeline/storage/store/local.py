"""The store in a folder."""

import builtins
import hashlib
import os
import random
import shutil
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from crawl_pipeline.storage.store import disk
from crawl_pipeline.storage.store.base import (
    CHUNK,
    MANIFEST,
    UNFINISHED,
    Conflict,
    Missing,
    Store,
    Writer,
    as_folder,
    checked,
)
from crawl_pipeline.storage.store.disk import disk_fault, disk_faults, unfinished


class LocalStore(Store):
    """A store in a folder, on a local or shared disk."""

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()

    def location(self, key: str = "") -> str:
        return str(self._root / key)

    def put(self, key: str, data: bytes) -> None:
        with self.writer(key) as writer:
            writer.write(data)

    def get_versioned(self, key: str) -> tuple[bytes, str] | None:
        path = self._path(key)
        with disk_faults("read", path):
            try:
                data = path.read_bytes()
            except FileNotFoundError:
                return None
        return data, _version(data)

    def swap(self, key: str, data: bytes, expected: str | None) -> str:
        path = self._path(key)
        with disk_faults("write", path):
            while True:
                self._expect(key, expected)
                if expected is None:
                    disk.make_folder(path.parent)
                if self._bid(key, data, expected, path.parent):
                    return _version(data)

    def put_file(self, key: str, path: Path) -> None:
        target = self._path(key)
        with disk_faults("write", target), unfinished(target.parent) as draft:
            disk.make_folder(target.parent)
            disk.link_or_copy(path, draft)
            disk.move(draft, target)

    def copy(self, source: str, key: str) -> None:
        with self.local_copy(source, self._root) as path:
            self.put_file(key, path)

    @contextmanager
    def writer(self, key: str) -> Iterator[Writer]:
        path = self._path(key)

        def write(data: bytes) -> None:
            try:
                file.write(data)
            except OSError as error:
                raise disk_fault("write", path, error) from error

        with unfinished(path.parent) as draft:
            with disk_faults("write", path):
                disk.make_folder(path.parent)
                file = draft.open("xb", buffering=1 << 16)
            try:
                writer = Writer(write)
                yield writer
                stored = writer.describe(key)
                with disk_faults("write", path):
                    file.flush()
                    os.fsync(file.fileno())
                    disk.move(draft, path)
                writer.file = stored
            finally:
                # On a full disk closing fails too, and would hide the first error.
                with suppress(OSError):
                    file.close()

    def read(self, key: str, offset: int = 0, length: int | None = None) -> Generator[bytes, None, None]:
        path = self._path(key)
        with _reading(path), path.open("rb", buffering=0) as file:
            left = os.fstat(file.fileno()).st_size - offset if length is None else length
            file.seek(offset)
            while left > 0 and (chunk := file.read(min(left, CHUNK))):
                left -= len(chunk)
                yield chunk

    @contextmanager
    def local_copy(self, key: str, scratch: Path) -> Iterator[Path]:
        path = self._path(key)
        with _reading(path):
            path.stat()
        yield path

    def list(self, prefix: str) -> Iterator[tuple[str, int]]:
        folder = as_folder(prefix)
        for name in self._names(folder):
            if name.endswith("/"):
                yield from self.list(folder + name)
            else:
                path = self._root / folder / name
                with disk_faults("read", path), suppress(FileNotFoundError):
                    yield folder + name, path.stat().st_size

    def folders(self, prefix: str) -> builtins.list[str]:
        folder = as_folder(prefix)
        return sorted(name[:-1] for name in self._names(folder) if name.endswith("/") and any(self.list(folder + name)))

    def stamps(self, prefix: str, name: str) -> dict[str, str]:
        folder, stamps = as_folder(prefix), {}
        with disk_faults("list", path := self._root / folder):
            for entry in self._names(folder):
                with suppress(FileNotFoundError, NotADirectoryError):
                    found = (path / entry / name).stat()
                    stamps[entry.removesuffix("/")] = f"{found.st_size}-{found.st_mtime_ns}"
        return stamps

    def delete(self, keys: Iterable[str]) -> None:
        for path in map(self._path, keys):
            with disk_faults("delete", path):
                path.unlink(missing_ok=True)

    def delete_prefix(self, prefix: str) -> None:
        path = self._path(prefix.removesuffix("/"))
        with disk_faults("delete", path):
            if path.is_dir():
                disk.remove_tree(path)

    def drop_unfinished(self, prefix: str) -> None:
        folder = self._root / as_folder(prefix)
        with disk_faults("delete from", folder):
            for path in folder.glob(f"{UNFINISHED}*"):
                disk.remove_tree(path)

    def publish(self, folder: str, files: Mapping[str, str], manifest: str) -> None:
        target = self._path(folder)
        with disk_faults("publish", target):
            if (target / MANIFEST).exists():
                return
            try:
                with self._staging(target) as staging:
                    self._link({**files, MANIFEST: manifest}, staging, staging)
                    disk.make_folder(target.parent)
                    _empty_unless_published(target)
                    disk.move(staging, target)
            except (OSError, Missing):
                # Whoever published first may already have removed the sources and our staging folder.
                if not (target / MANIFEST).exists():
                    raise

    def amend(self, folder: str, files: Mapping[str, str], manifest: bytes, expected: bytes) -> None:
        target, key, version = self._path(folder), f"{folder}/{MANIFEST}", _version(expected)
        self._expect(key, version)
        with disk_faults("publish", target), self._staging(target) as staging:
            self._link(files, staging, target)
            # Bids go beside the staging folders, so that a crash leaves none among the published files.
            while not self._bid(key, manifest, version, staging.parent):
                self._expect(key, version)
                disk.make_folder(staging.parent)

    def free_bytes(self) -> int:
        with disk_faults("read", self._root):
            return shutil.disk_usage(next(path for path in (self._root, *self._root.parents) if path.exists())).free

    def scan_options(self) -> None:
        return None

    def _path(self, key: str) -> Path:
        return self._root / checked(key)

    def _names(self, folder: str) -> builtins.list[str]:
        """Lists a folder's entries. Those of folders end in a slash, which makes them sort as S3's keys do."""
        path = self._root / folder
        with disk_faults("list", path):
            if not path.is_dir():
                return []
            with suppress(FileNotFoundError), os.scandir(path) as entries:
                finished = (entry for entry in entries if not entry.name.startswith(UNFINISHED))
                return sorted(entry.name + "/" * entry.is_dir() for entry in finished)
        return []

    def _expect(self, key: str, expected: str | None) -> None:
        found = self.get_versioned(key)
        if (found[1] if found else None) != expected:
            raise Conflict(key)

    def _bid(self, key: str, data: bytes, expected: str | None, folder: Path) -> bool:
        """Makes one try at a compare-and-swap. False if a rival got in the way, and nothing was written.

        A lock would let a frozen process block the rest, and one that is broken after a time would let it write on
        waking. Instead each process lays down its bytes as a bid, deletes all other bids, compares, and renames its
        bid into place. Of two that overlap, the later sees the earlier's bid or its result; a deleted bid cannot land.
        """
        label = f"bid-{_version(key.encode())[:16]}-"
        try:
            with unfinished(folder) as draft, unfinished(folder, label) as bid:
                # The slow part comes before the bid is visible, so rivals seldom meet.
                disk.write_new(draft, data)
                draft.replace(bid)
                for name in os.listdir(folder):  # noqa: PTH208 - a Path for each of 4,096 heads would widen the race
                    if name.startswith(UNFINISHED + label) and name != bid.name:
                        (folder / name).unlink(missing_ok=True)
                self._expect(key, expected)
                disk.move(bid, self._path(key))
        except FileNotFoundError:
            time.sleep(random.uniform(0, 0.005))
            return False
        return True

    @contextmanager
    def _staging(self, target: Path) -> Iterator[Path]:
        """Gives a folder among the wave's unfinished work, so that what a crash leaves is removed with the rest."""
        with unfinished(self._root / "work" / target.name) as staging:
            try:
                staging.mkdir(parents=True)
                yield staging
            finally:
                with suppress(OSError):
                    disk.remove_tree(staging)
                    staging.parent.rmdir()

    def _link(self, files: Mapping[str, str], staging: Path, folder: Path) -> None:
        for name, key in files.items():
            source, target = self._path(key), folder / checked(name)
            if not source.exists():
                raise Missing.at(str(source))
            disk.make_folder(target.parent)
            with unfinished(staging) as draft:
                disk.link_or_copy(source, draft)
                draft.replace(target)
        for parent in {(folder / name).parent for name in files}:
            disk.sync(parent)


def _version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    with disk_faults("read", path):
        try:
            yield
        except FileNotFoundError:
            raise Missing.at(str(path)) from None


def _empty_unless_published(folder: Path) -> None:
    """Works through a descriptor, because a rival may put the published folder at this path at any moment."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return
    try:
        names = os.listdir(descriptor)  # noqa: PTH208 - pathlib takes no descriptor
        if MANIFEST not in names:
            for name in names:
                disk.remove_tree(name, inside=descriptor)
    finally:
        os.close(descriptor)
