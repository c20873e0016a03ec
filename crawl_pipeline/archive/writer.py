"""Writing WARC 1.1 records, each as one gzip member, and packing a shard's segments of them into WARC files.

Records are serialised here because warcio's writer rewrites odd headers, and the archive must hold the wire's bytes.
"""

import hashlib
import os
import random
import string
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache

from isal import igzip_lib, isal_zlib

from crawl_pipeline.archive.segments import SegmentReader
from crawl_pipeline.net.compression import DECOMPRESSORS
from crawl_pipeline.net.content import Body
from crawl_pipeline.net.exchange import Exchange
from crawl_pipeline.storage.ledger.changes import Captured, Original
from crawl_pipeline.storage.ledger.journal import Segment
from crawl_pipeline.storage.store.base import Store, StoredFile, Writer
from crawl_pipeline.storage.wave.heads import SealedSegment

MAX_WARC_BYTES = 1_000_000_000
LONGEST_FILLER = 60_000

_LEVEL = 1
_SHORT = 1024
_LONGEST_STORED = 65_535
_ONE_PIECE = 256 * 1024
_BASE32 = (string.ascii_uppercase + "234567").encode().ljust(256)
# Each step halves the runs of groups: the mask of the halves that stay, and how far the others move.
_SPREADING = [(sum(2 ** (5 * n) - 1 << at for at in range(0, 256, 16 * n)), 3 * n) for n in (16, 8, 4, 2, 1)]
# RFC 1952, 2.3, and RFC 1951, 3.2.4: a gzip header, then the start of a last block that is not compressed.
_STORED_START = b"\x1f\x8b\x08\0\0\0\0\0\0\xff\x01"
_PROFILES = "http://netpreserve.org/warc/1.1/revisit"

# Record IDs must be unique, not secret, so they need no system call each.
_RANDOM = random.Random()
os.register_at_fork(after_in_child=_RANDOM.seed)


def write_exchange(sink: Segment, exchange: Exchange, role: str, original: Original | None = None) -> Captured:
    """Writes a request record, then its response record or, given the original, a revisit record."""
    record_id, digest = _new_id(), base32(exchange.payload_sha1)
    shared = f"WARC-Date: {warc_date(exchange.started)}\r\nWARC-Target-URI: {exchange.url.href}\r\n"
    if exchange.address:
        shared += f"WARC-IP-Address: {exchange.address}\r\n"
    request = f"{shared}WARC-Concurrent-To: {record_id}\r\nContent-Type: application/http; msgtype=request\r\n"
    write_record(sink.write, "request", _new_id(), request, exchange.request)

    offset, fields = sink.size, f"{shared}Content-Type: application/http; msgtype=response\r\n"
    if original:
        digest = original.digest
        profile = "server-not-modified" if exchange.status == 304 else "identical-payload-digest"
        fields += (
            f"WARC-Payload-Digest: sha1:{digest}\r\nWARC-Profile: {_PROFILES}/{profile}\r\n"
            f"WARC-Refers-To: {original.record_id}\r\nWARC-Refers-To-Target-URI: {exchange.url.href}\r\n"
            f"WARC-Refers-To-Date: {warc_date(original.time)}\r\n"
        )
        write_record(sink.write, "revisit", record_id, fields, exchange.head)
    else:
        fields += f"WARC-Payload-Digest: sha1:{digest}\r\n"
        if exchange.truncated:
            fields += f"WARC-Truncated: {exchange.truncated}\r\n"
        is_packed = exchange.headers.first("content-encoding") in DECOMPRESSORS
        write_record(sink.write, "response", record_id, fields, exchange.head, exchange.body, is_packed=is_packed)
    return Captured(
        url=exchange.url.href,
        role=role,
        time=exchange.started,
        seconds=exchange.timings.total,
        status=exchange.status,
        content_type=exchange.headers.first("content-type") or (original.content_type if original else None),
        location=exchange.location() if 300 <= exchange.status < 400 else None,
        digest=digest,
        size=original.size if original else exchange.payload_size,
        truncated=exchange.truncated,
        record_id=record_id,
        segment=sink.number,
        offset=offset,
        length=sink.size - offset,
        original=original,
        crc=sink.take_crc(),
    )


def write_rendering(sink: Segment, page: Captured, role: str, data: bytes) -> Captured:
    """Writes what a browser made of a page: a conversion record for the DOM, a resource record for a screenshot."""
    record_id, now, offset = _new_id(), time.time(), sink.size
    kind, url, tie, content_type = {
        "dom": ("conversion", page.url, "WARC-Refers-To", "text/html; charset=utf-8"),
        "screenshot": ("resource", f"urn:screenshot:{page.url}", "WARC-Concurrent-To", "image/png"),
    }[role]
    fields = f"WARC-Date: {warc_date(now)}\r\nWARC-Target-URI: {url}\r\n{tie}: {page.record_id}\r\n"
    write_record(sink.write, kind, record_id, f"{fields}Content-Type: {content_type}\r\n", data)
    place = sink.number, offset, sink.size - offset
    digest, crc = base32(hashlib.sha1(data).digest()), sink.take_crc()
    return Captured(
        url, role, now, 0, page.status, content_type, None, digest, len(data), None, record_id, *place, crc=crc
    )


def write_warcinfo(write: Callable[[bytes], object], filename: str, made: float, about: Mapping[str, str]) -> None:
    fields = f"WARC-Date: {warc_date(made)}\r\nWARC-Filename: {filename}\r\nContent-Type: application/warc-fields\r\n"
    block = "".join(f"{name}: {' '.join(value.split())}\r\n" for name, value in about.items())
    write_record(write, "warcinfo", _new_id(), fields, block.encode())


def filler(size: int, made: float) -> bytes:
    """Makes a gzip member of just this size, which must be 320 or more. Replay tools pass over its kind of record."""

    def member(padding: int) -> bytes:
        block = f"note: removed{' ' * padding}\r\n".encode()
        gap = " " * (6 - len(str(len(block))))  # so that the header is as long whatever its Content-Length
        fields, pieces = f"WARC-Date: {warc_date(made)}\r\nContent-Type:{gap}application/warc-fields\r\n", list[bytes]()
        write_record(pieces.append, "metadata", _new_id(), fields, block, is_packed=True)
        return pieces[0]

    made_to_fit = member(size - len(member(0)))
    assert len(made_to_fit) == size
    return made_to_fit


class Packer(ExitStack):
    """Copies segments into `warc/<stem>-00000.warc.gz` and so on under `prefix`, and says where each capture went."""

    def __init__(
        self, store: Store, prefix: str, stem: str, about: Mapping[str, str], limit: int = MAX_WARC_BYTES
    ) -> None:
        super().__init__()
        self._store, self._prefix, self._stem, self._about, self._limit = store, prefix, stem, about, limit
        self._writers: dict[str, Writer] = {}
        self._name = ""
        # By segment: the offset of each piece's first capture, the piece's file, and its shift in that file.
        self._pieces: dict[int, list[tuple[int, str, int]]] = {}

    @property
    def files(self) -> dict[str, StoredFile]:
        """The files that were written, once the `with` block has ended."""
        return {name: writer.file for name, writer in self._writers.items()}

    def add(self, segment: SealedSegment, captures: Sequence[Captured]) -> None:
        """Appends a segment, or raises `SegmentDamaged`. A request stays in one file with its response."""
        pieces = self._pieces[segment.number] = []
        with SegmentReader(self._store, segment) as reader:
            for capture in captures:
                if reader.size_of(capture) > self._room():
                    self._next_file()
                writer = self._writers[self._name]
                reader.copy(capture, writer.write)
                if not pieces or pieces[-1][1] != self._name:
                    pieces.append((capture.offset, self._name, writer.size - capture.length - capture.offset))

    def place(self, capture: Captured) -> tuple[str, int]:
        """Returns the file and offset of a capture whose segment has been added."""
        _, name, shift = next(piece for piece in reversed(self._pieces[capture.segment]) if piece[0] <= capture.offset)
        return name, capture.offset + shift

    def _room(self) -> int:
        return self._limit - self._writers[self._name].size if self._name else 0

    def _next_file(self) -> None:
        self.close()
        filename = f"{self._stem}-{len(self._writers):05d}.warc.gz"
        self._name = f"warc/{filename}"
        writer = self._writers[self._name] = self.enter_context(self._store.writer(f"{self._prefix}/{self._name}"))
        write_warcinfo(writer.write, filename, time.time(), self._about)


def warc_date(moment: float) -> str:
    second, microseconds = divmod(round(moment * 1e6), 1_000_000)
    return f"{_to_the_second(second)}.{microseconds // 1000:03d}Z"


@lru_cache(maxsize=64)
def _to_the_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def base32(sha1: bytes) -> str:
    """Moves the groups of five bits apart until each has a byte. The standard library's takes longer than hashing."""
    number = int.from_bytes(sha1)
    for lower, shift in _SPREADING:
        kept = number & lower
        number = kept | (number ^ kept) << shift
    return number.to_bytes(32).translate(_BASE32).decode()


def _new_id() -> str:
    """Makes a random UUID (RFC 9562, version 4)."""
    x = _RANDOM.randbytes(16).hex()
    return f"<urn:uuid:{x[:8]}-{x[8:12]}-4{x[13:16]}-{'89ab'[ord(x[16]) % 4]}{x[17:20]}-{x[20:]}>"


def write_record(
    write: Callable[[bytes], object],
    kind: str,
    record_id: str,
    fields: str,
    head: bytes,
    body: Body | None = None,
    *,
    is_packed: bool = False,
) -> None:
    if body is None or len(body) <= _ONE_PIECE:
        block = head if body is None else b"".join((head, *body.chunks()))
        header = _header(kind, record_id, fields, hashlib.sha1(block).digest(), len(block))
        write(_member(b"".join((header, block, b"\r\n\r\n")), is_packed=is_packed))
        return
    digest = hashlib.sha1(head)
    for chunk in body.chunks():
        digest.update(chunk)
    packer = isal_zlib.compressobj(_LEVEL, wbits=31)
    write(packer.compress(_header(kind, record_id, fields, digest.digest(), len(head) + len(body)) + head))
    for chunk in body.chunks():
        write(packer.compress(chunk))
    write(packer.compress(b"\r\n\r\n") + packer.flush())


def _header(kind: str, record_id: str, fields: str, sha1: bytes, length: int) -> bytes:
    return (
        f"WARC/1.1\r\nWARC-Type: {kind}\r\nWARC-Record-ID: {record_id}\r\n{fields}"
        f"WARC-Block-Digest: sha1:{base32(sha1)}\r\nContent-Length: {length}\r\n\r\n"
    ).encode()


def _member(record: bytes, *, is_packed: bool) -> bytes:
    """Makes a gzip member. A short record, or one whose body is compressed already, is stored as it is."""
    size = len(record)
    if size > (_LONGEST_STORED if is_packed else _SHORT):
        return igzip_lib.compress(record, _LEVEL, igzip_lib.COMP_GZIP)
    lengths, trailer = struct.pack("<HH", size, size ^ 0xFFFF), struct.pack("<II", isal_zlib.crc32(record), size)
    return b"".join((_STORED_START, lengths, record, trailer))
