"""Bytes of any length, in bounded memory."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from crawl_pipeline.errors import OwnFault

MAX_IN_MEMORY = 256 * 1024


class Body:
    """Stays in memory while small, then moves to a file without a name, which no crash can leave behind."""

    __slots__ = ("__weakref__", "_file", "_folder", "_pieces", "_size")

    def __init__(self, data: bytes = b"", folder: Path | None = None) -> None:
        self._file: BinaryIO | None = None
        self._folder = folder
        self._pieces: list[bytes] = []
        self._size = 0
        if data:
            self.write(data)

    def __len__(self) -> int:
        return self._size

    def write(self, data: bytes) -> None:
        if self._size + len(data) > MAX_IN_MEMORY:
            self._spill(data)
        else:
            self._pieces.append(data)
            if len(self._pieces) > 256:  # a drip of single bytes would cost forty times its size
                self._pieces = [b"".join(self._pieces)]
        self._size += len(data)

    def chunks(self) -> Iterator[bytes]:
        if self._file is None:
            yield from self._pieces
            return
        try:
            for offset in range(0, self._size, MAX_IN_MEMORY):
                yield os.pread(self._file.fileno(), MAX_IN_MEMORY, offset)
        except OSError as error:
            raise self._fault(error) from error

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file, self._pieces, self._size = None, [], 0

    def _spill(self, data: bytes) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                data, self._pieces = b"".join([*self._pieces, data]), []
            rest = memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise self._fault(error) from error

    def _fault(self, error: OSError) -> OwnFault:
        folder = self._folder or "the temporary folder"
        return OwnFault(f"Cannot keep a large response in {folder}: {error.strerror}. Mend that, then run again.")
