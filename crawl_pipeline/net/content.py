"""From the bytes that were sent or archived to the bytes that a reader wants."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from crawl_pipeline.net.body import Body
from crawl_pipeline.net.compression import DECOMPRESSORS
from crawl_pipeline.net.fields import Fields
from crawl_pipeline.net.head import MalformedResponse, parse_head
from crawl_pipeline.net.parser import MAX_HEAD, ResponseParser, discard

MAX_ENCODINGS = 5


class Content(NamedTuple):
    data: bytes
    cut: bool  #: there was more than the limit allowed


def decode(payload_chunks: Iterable[bytes], content_encoding: str | None, limit: int) -> Content:
    """Undo a Content-Encoding. One that is unknown, or that the bytes do not have, leaves them as they are."""
    names = (content_encoding or "").lower().replace(",", " ").split()
    steps = [DECOMPRESSORS[name] for name in reversed(names) if name in DECOMPRESSORS][:MAX_ENCODINGS]
    # No sane encoder needs more than this to spell `limit` bytes, so no step has to hold more.
    room = limit + limit // 4 + 256 * 1024
    data, cut = _gather(payload_chunks, room if steps else limit)
    for number, step in enumerate(steps, 1):
        if (result := step(data, limit if number == len(steps) else room)) is not None:
            data, cut = result[0], cut or result[1]
    return Content(data[:limit], cut or len(data) > limit)


def _gather(chunks: Iterable[bytes], limit: int) -> Content:
    pieces, size = [], 0
    for chunk in chunks:
        pieces.append(chunk)
        size += len(chunk)
        if size > limit:
            break
    return Content(b"".join(pieces)[:limit], size > limit)


class StoredResponse(msgspec.Struct):
    status: int
    headers: Fields
    payload_sha1: bytes
    _payload: Body

    def header(self, name: str) -> str | None:
        """The first value of the header with this lower-case name."""
        return self.headers.first(name)

    def payload(self) -> Iterator[bytes]:
        """The body, de-chunked but not decompressed."""
        return self._payload.chunks()

    def content(self, limit: int) -> Content:
        return decode(self.payload(), self.headers.joined("content-encoding"), limit)


def read_response(block: bytes | Iterable[bytes], folder: Path | None = None) -> StoredResponse:
    """Read the block of a WARC record, whole or not, as the fetch read it. A large payload is kept in `folder`.

    Raises `MalformedResponse` only if the block does not start with an HTTP head.
    """
    payload, opening = Body(folder=folder), b""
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
