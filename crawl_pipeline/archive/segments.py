"""Reading a sealed segment capture by capture, and checking that each is as it was written."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Any

from isal import isal_zlib

from crawl_pipeline.storage.ledger.changes import Captured
from crawl_pipeline.storage.ledger.journal import GZIP, SegmentDamaged
from crawl_pipeline.storage.store.base import Missing, Store
from crawl_pipeline.storage.wave.heads import SealedSegment


class SegmentReader(ExitStack):
    """Goes through a segment from its start. It must be given each of the segment's captures, in order.

    A capture's bytes begin where those of the one before end, and so include its request record. A segment that is
    missing reads as an empty one, and whatever follows the last capture is never read.
    """

    def __init__(self, store: Store, segment: SealedSegment) -> None:
        super().__init__()
        self._key, self._position = segment.warc, 0
        self._chunks = self.enter_context(closing(store.read(segment.warc)))
        self._rest = memoryview(b"")  # of the last chunk

    def size_of(self, capture: Captured) -> int:
        """Says how many bytes the next capture has."""
        return capture.offset + capture.length - self._position

    def copy(self, capture: Captured, write: Callable[[Any], object]) -> None:
        """Passes the next capture's bytes to `write`, and then raises `SegmentDamaged` unless they were sound."""
        if not self.check(capture, write):
            raise SegmentDamaged(f"{self._key} is damaged or missing")

    def check(self, capture: Captured, write: Callable[[Any], object] = len) -> bool:
        """Reads the next capture, and says whether it is sound."""
        size, crc, pieces = self.size_of(capture), 0, []
        self._position += size
        for piece in self._read(size):
            write(piece)
            crc, size = isal_zlib.crc32(piece, crc), size - len(piece)
            if capture.crc is None:
                pieces.append(piece)
        if size:
            return False
        if capture.crc is not None:
            return crc == capture.crc
        data = b"".join(pieces)  # 1.0 stored no CRC, which leaves the slower check of each gzip member
        request, response = data[: -capture.length], data[-capture.length :]
        return (not request or _is_one_member(request)) and _is_one_member(response)

    def _read(self, size: int) -> Iterator[memoryview]:
        while size > 0:
            try:
                rest = self._rest or memoryview(next(self._chunks))
            except (StopIteration, Missing):
                return
            self._rest = rest[size:]
            yield rest[:size]
            size -= len(rest)


def _is_one_member(data: bytes) -> bool:
    unpacker = zlib.decompressobj(GZIP)
    try:
        unpacker.decompress(data)
    except zlib.error:
        return False
    return unpacker.eof and not unpacker.unused_data
