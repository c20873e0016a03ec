"""Reading a sealed segment capture by capture, and checking that each is as it was written."""

import io
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import BinaryIO

from isal import isal_zlib

from crawl_pipeline.storage.ledger.changes import Captured
from crawl_pipeline.storage.ledger.journal import GZIP, SegmentDamaged
from crawl_pipeline.storage.store.base import CHUNK, Missing, Store
from crawl_pipeline.storage.wave.heads import SealedSegment


class SegmentReader(ExitStack):
    """Goes through a segment from its start. It must be given each of the segment's captures, in order.

    A capture's bytes begin where those of the one before end, and so include its request record. A segment that is
    missing reads as an empty one, and whatever follows the last capture is never read.
    """

    def __init__(self, store: Store, segment: SealedSegment) -> None:
        super().__init__()
        self._store, self._key = store, segment.warc
        self._position = 0

    def size_of(self, capture: Captured) -> int:
        """Says how many bytes the next capture has."""
        return capture.offset + capture.length - self._position

    def copy(self, capture: Captured, write: Callable[[bytes], object]) -> None:
        """Passes the next capture's bytes to `write`, and then raises `SegmentDamaged` unless they were sound."""
        if not self.check(capture, write):
            raise SegmentDamaged(f"{self._key} is damaged or missing")

    def check(self, capture: Captured, write: Callable[[bytes], object] = len) -> bool:
        """Reads the next capture, and says whether it is sound."""
        size = self.size_of(capture)
        self._position += size
        if capture.crc is None:  # 1.0 stored none, which leaves the slower check of each gzip member
            request, response = self._file.read(size - capture.length), self._file.read(capture.length)
            write(request + response)
            return (not request or _is_one_member(request)) and _is_one_member(response)
        crc = 0
        while size and (chunk := self._file.read(min(size, CHUNK))):
            write(chunk)
            crc, size = isal_zlib.crc32(chunk, crc), size - len(chunk)
        return not size and crc == capture.crc

    @cached_property
    def _file(self) -> BinaryIO:
        try:
            return self.enter_context(self._store.open(self._key))
        except Missing:
            return io.BytesIO()


def _is_one_member(data: bytes) -> bool:
    unpacker = zlib.decompressobj(GZIP)
    try:
        unpacker.decompress(data)
    except zlib.error:
        return False
    return unpacker.eof and not unpacker.unused_data
