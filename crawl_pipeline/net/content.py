"""A response's body: where its bytes are kept, and how they are decompressed, whether just sent or archived."""

import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net.compression import DECOMPRESSORS
from crawl_pipeline.net.headers import Fields, MalformedResponse, parse_head
from crawl_pipeline.net.parser import MAX_HEAD, ResponseParser, discard

MAX_IN_MEMORY = 256 * 1024
MAX_ENCODINGS = 5


class Body:
    """A body's bytes. They stay in memory while few, then move to a nameless file, which no crash can leave behind."""

    __slots__ = ("__weakref__", "_file", "_folder", "_pieces", "_size")

    def __init__(self, folder: Path | None = None) -> None:
        self._file: BinaryIO | None = None
        self._folder = folder
        self._pieces: list[bytes] = []
        self._size = 0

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
        return OwnFault(f"Cannot keep a large response in {folder}: {error.strerror}. Mend that, then try again.")


class Content(NamedTuple):
    data: bytes
    cut: bool  #: there was more than the limit allowed


def decode(payload_chunks: Iterable[bytes], content_encoding: str | None, limit: int) -> Content:
    """Undoes a Content-Encoding. One that is unknown, or that the bytes do not have, leaves them as they are."""
    names = (content_encoding or "").lower().replace(",", " ").split()
    steps = [DECOMPRESSORS[name] for name in reversed(names) if name in DECOMPRESSORS][:MAX_ENCODINGS]
    # No sane encoder needs more than this to spell `limit` bytes, so no step has to hold more.
    room = limit + limit // 4 + 256 * 1024
    data, cut = gather(payload_chunks, room if steps else limit)
    for number, step in enumerate(steps, 1):
        if (result := step(data, limit if number == len(steps) else room)) is not None:
            data, cut = result[0], cut or result[1]
    return Content(data[:limit], cut or len(data) > limit)


def gather(chunks: Iterable[bytes], limit: int) -> tuple[bytes, bool]:
    """Joins chunks as far as `limit`, and says whether there was more."""
    pieces, size = [], 0
    for chunk in chunks:
        pieces.append(chunk[: limit - size])
        size += len(chunk)
        if size > limit:
            break
    return b"".join(pieces), size > limit


class StoredResponse(msgspec.Struct):
    """A response that was read back from a WARC record."""

    status: int
    headers: Fields
    payload_sha1: bytes
    _payload: Body

    def header(self, name: str) -> str | None:
        """Returns the first value of the header with this lower-case name."""
        return self.headers.first(name)

    @property
    def payload_size(self) -> int:
        return len(self._payload)

    def opening(self, limit: int) -> bytes:
        return self.content(limit).data

    def payload(self) -> Iterator[bytes]:
        """Returns the body, de-chunked but not decompressed."""
        return self._payload.chunks()

    def content(self, limit: int) -> Content:
        return decode(self.payload(), self.headers.joined("content-encoding"), limit)


def read_response(block: bytes | Iterable[bytes]) -> StoredResponse:
    """Reads the block of a WARC record, whole or not, as the fetch read it.

    Raises `MalformedResponse` only if the block does not start with an HTTP head.
    """
    payload, opening = Body(), b""
    parser = ResponseParser(discard, payload.write)
    try:
        for data in [block] if isinstance(block, bytes) else block:
            if parser.head is None:
                opening = (opening + data[:MAX_HEAD])[:MAX_HEAD]
            parser.feed(data)
    except MalformedResponse:
        if parser.head is None:
            raise
    head = parser.head or parse_head(opening)
    digest = hashlib.sha1(usedforsecurity=False)
    for data in payload.chunks():
        digest.update(data)
    return StoredResponse(head.status, head.headers, digest.digest(), payload)
