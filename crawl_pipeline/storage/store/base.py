"""Where a study's files are kept: the same operations on a folder and on S3.

Keys are relative, '/'-separated, and start at the study's root. Every failure of the medium is an `OwnFault`.
A store may be used from several threads at once.
"""

import builtins
import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from crawl_pipeline.errors import OwnFault

T = TypeVar("T")
U = TypeVar("U")

#: Small enough to stay in the processor's cache while it is read, hashed and written.
CHUNK = 1 << 18
MANIFEST = "manifest.json"
#: Starts the name of whatever a store is still writing. No key may use it.
UNFINISHED = ".unfinished-"
#: Of `Store.each`. Beyond this many, the processor's time for each request is what counts.
REQUESTS_AT_ONCE = 16


class Conflict(Exception):
    """The key is not as the caller last saw it."""


class Missing(OwnFault):
    """A file that was asked for is not in the store."""

    @classmethod
    def at(cls, location: str) -> "Missing":
        return cls(f"{location} is missing from the store. If it was moved or deleted, put it back.")


class StoredFile(msgspec.Struct, frozen=True):
    """A file in the store, with what is needed to check it."""

    key: str
    size: int
    sha256: str


class Writer:
    """Takes a file's bytes in pieces. `file` is set once the `with` block has ended cleanly."""

    file: StoredFile

    def __init__(self, sink: Callable[[bytes], None]) -> None:
        self.size = 0
        self._sink = sink
        self._digest = hashlib.sha256()
        self._fault: OwnFault | None = None

    def write(self, data: bytes) -> int:
        try:
            self._sink(data)
        except OwnFault as fault:
            self._fault = fault
            raise
        self._digest.update(data)
        self.size += len(data)
        return len(data)

    def describe(self, key: str) -> StoredFile:
        # A library between us and the caller may have swallowed the fault, and a file with a hole must not appear.
        if self._fault:
            raise self._fault
        return StoredFile(key, self.size, self._digest.hexdigest())


class Store(ABC):
    """The files of one study, by key. Every write is atomic, and `swap` is the compare-and-swap that heads rest on."""

    #: Whether each request takes time and costs money, so that callers should ask seldom or many at once.
    is_remote = False

    @abstractmethod
    def location(self, key: str = "") -> str:
        """Returns the absolute path or s3:// URL."""

    def get(self, key: str) -> bytes | None:
        found = self.get_versioned(key)
        return found[0] if found else None

    def get_all(self, prefix: str) -> dict[str, bytes]:
        """Returns the files of a folder of small ones. Asked again, a remote store fetches only those that changed."""
        return {key: data for key, _ in self.list(prefix) if (data := self.get(key)) is not None}

    def each(self, read: Callable[[T], U], items: Iterable[T]) -> builtins.list[U]:
        """Maps a function that reads from this store, many at once if it is remote. No thread outlives the call."""
        if not self.is_remote:
            return [read(item) for item in items]
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return [*pool.map(read, items)]

    @abstractmethod
    def put(self, key: str, data: bytes) -> None:
        """Writes or replaces a file, atomically and durably."""

    @abstractmethod
    def get_versioned(self, key: str) -> tuple[bytes, str] | None:
        """Returns the bytes, and the version to give to `swap`."""

    @abstractmethod
    def swap(self, key: str, data: bytes, expected: str | None) -> str:
        """Writes only if the key has the version `expected` (None: does not exist), and returns the new version.

        Raises `Conflict` otherwise. A version follows from the bytes, so each write's bytes must be unique.
        """

    @abstractmethod
    def put_file(self, key: str, path: Path) -> None:
        """Stores a local file. It stays, and may be deleted but not changed: the store may hold a hard link to it."""

    def put_listed(self, key: str, path: Path) -> StoredFile:
        """Stores a local file that a manifest will list, and returns its size and checksum."""
        self.put_file(key, path)
        return StoredFile(key, path.stat().st_size, digest_of(path))

    @abstractmethod
    def copy(self, source: str, key: str) -> None:
        """Writes or replaces a file with the bytes of another, which do not pass through this machine."""

    @abstractmethod
    def writer(self, key: str) -> AbstractContextManager[Writer]:
        """Streams a file into the store. Nothing is visible unless the block ends cleanly."""

    @abstractmethod
    def read(self, key: str, offset: int = 0, length: int | None = None) -> Generator[bytes, None, None]:
        """Yields chunks of at most `CHUNK` bytes, ending early where the file does. The first step raises `Missing`."""

    @contextmanager
    def open(self, key: str) -> Iterator[BinaryIO]:
        """Opens a file for reading from start to end."""
        with closing(self.read(key)) as chunks, io.BufferedReader(_ChunkReader(chunks), 1 << 16) as file:
            yield file

    @abstractmethod
    def local_copy(self, key: str, scratch: Path) -> AbstractContextManager[Path]:
        """Gives a path at which the file can be read while the block lasts. A download goes into `scratch`."""

    @abstractmethod
    def list(self, prefix: str) -> Iterator[tuple[str, int]]:
        """Yields the key and size of every finished file under a folder, sorted by key."""

    @abstractmethod
    def folders(self, prefix: str) -> builtins.list[str]:
        """Returns the sorted names of the folders, one level down, that hold a file at any depth."""

    @abstractmethod
    def stamps(self, prefix: str, name: str) -> Mapping[str, str | None]:
        """Looks cheaply for the file `name` in each folder one level down, and gives a text that changes when it does.

        A folder that lacks the file is left out. A store that would need a request for each gives None for them all.
        """

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Removes those of the files that exist."""

    @abstractmethod
    def delete_prefix(self, prefix: str) -> None:
        """Removes a folder, unfinished writes included. Safe to repeat and to race."""

    @abstractmethod
    def drop_unfinished(self, prefix: str) -> None:
        """Removes the unfinished writes directly in a folder. One that is still going on fails."""

    @abstractmethod
    def publish(self, folder: str, files: Mapping[str, str], manifest: str) -> None:
        """Makes `folder` hold exactly `files` (name in the folder: source key) and, last, the source key `manifest`.

        Does nothing if the folder has a manifest. Any process may repeat it after a crash at any point. One that
        publishes other bytes must first delete its rivals' sources, which leaves them nothing to write.
        """

    @abstractmethod
    def amend(self, folder: str, files: Mapping[str, str], manifest: bytes, expected: bytes) -> None:
        """Adds files to a published folder, then replaces its manifest. Raises `Conflict` unless that is `expected`.

        A crash or a lost race can leave files that the manifest does not list yet; repeat the call to finish.
        """

    @abstractmethod
    def free_bytes(self) -> int | None:
        """Returns the room that is left, if the medium has a limit."""

    @abstractmethod
    def scan_options(self) -> dict[str, str] | None:
        """Returns the `storage_options` with which Polars can scan a `location`. They hold secrets, and may expire."""


def digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def checked(key: str) -> str:
    """Returns the key, if it names something inside the study's root."""
    if any(part in ("", ".", "..") or part.startswith(UNFINISHED) for part in key.split("/")):
        raise ValueError(f"{key!r} is not a key of the store")
    return key


def as_folder(prefix: str) -> str:
    """Returns what the keys in a folder start with: nothing for the root, else its key and a slash."""
    return checked(prefix.removesuffix("/")) + "/" if prefix else ""


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._position = 0
        # Taking the first chunk now reports a missing file on opening.
        self._rest = memoryview(next(chunks, b""))

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count] = rest[:count]
        self._rest = rest[count:]
        self._position += count
        return count
