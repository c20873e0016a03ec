"""Decompressors that stop at a limit, and save what they can from a damaged stream."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import brotli
import zstandard

MAX_MEMBERS = 10_000

_STEP = 16 * 1024
_GZIP_MAGIC = (b"\x1f\x8b",)
_ZSTD_MAGIC = (b"\x28\xb5\x2f\xfd", *(bytes([0x50 + n]) + b"\x2a\x4d\x18" for n in range(16)))  # RFC 8878, 3.1

#: The bytes and whether the limit cut them, or None if the input is not in this format.
Result = tuple[bytes, bool] | None


class _Stream(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class _Brotli:
    eof = False
    unused_data = b""

    def __init__(self) -> None:
        self._stream = brotli.Decompressor()

    def decompress(self, data: bytes, max_length: int, /) -> bytes:
        pieces = [self._stream.process(data, output_buffer_limit=max_length)]
        # The library may hold output back although it has room and has read all its input.
        while pieces[-1] and (max_length := max_length - len(pieces[-1])) > 0 and not self._stream.is_finished():
            pieces.append(self._stream.process(b"", output_buffer_limit=max_length))
        self.eof = self._stream.is_finished()
        return b"".join(pieces)


class _Zstd:
    eof = False
    unused_data = b""

    def __init__(self, decompressor: zstandard.ZstdDecompressor) -> None:
        self._stream = decompressor.decompressobj()

    def decompress(self, data: bytes, max_length: int, /) -> bytes:
        output = self._stream.decompress(data)
        self.eof, self.unused_data = self._stream.eof, self._stream.unused_data
        return output


class _Run(NamedTuple):
    output: bytes
    end: int  #: how much input was read
    finished: bool
    damaged: bool


def _run(new: Callable[[], _Stream], data: bytes, start: int, limit: int, step: int, slow_from: int = -1) -> _Run:
    """Decompress one stream, until the output passes the limit."""
    stream, pieces, size, at = new(), [], 0, start
    while at < len(data) and size <= limit and not stream.eof:
        piece = data[at : at + (1 if 0 <= slow_from <= at else step)]
        try:
            pieces.append(stream.decompress(piece, limit + 1 - size))
        except (zlib.error, brotli.error, zstandard.ZstdError):
            if slow_from < 0:  # the failed call took its output with it, so creep up to the damage
                return _run(new, data, start, limit, step, slow_from=at)
            return _Run(b"".join(pieces), at, False, True)
        size += len(pieces[-1])
        at += len(piece)
    return _Run(b"".join(pieces), at - len(stream.unused_data), stream.eof, False)


def _members(new: Callable[[], _Stream], magic: tuple[bytes, ...], step: int, data: bytes, limit: int) -> Result:
    """Decompresses a format that has a signature, and whose streams may follow one another."""
    if not data.startswith(magic):
        return None
    pieces, size, at = [], 0, 0
    for _ in range(MAX_MEMBERS):
        run = _run(new, data, at, limit - size, step)
        pieces.append(run.output)
        size, at = size + len(run.output), run.end
        if size > limit or not run.finished or not data.startswith(magic, at):
            return None if run.damaged and not size else (b"".join(pieces)[:limit], size > limit)
    return b"".join(pieces), True


def _unsigned(new: Callable[[], _Stream], data: bytes, limit: int) -> Result:
    """Decompresses a format without a signature. Plain text can pass for the start of a stream, or a short one."""
    run = _run(new, data, 0, limit, _STEP)
    if not (run.finished and run.end == len(data)):
        mostly_unread = run.end < len(data) / 2 and len(run.output) <= limit
        if not run.output or mostly_unread or _is_text(data):
            return None
    return run.output[:limit], len(run.output) > limit


def _is_text(data: bytes) -> bool:
    return data[:256].decode(errors="replace").rstrip("\ufffd").count("\ufffd") == 0 and b"\0" not in data[:256]


def _deflate(data: bytes, limit: int) -> Result:
    # RFC 9110 means the zlib format (RFC 1950, 2.2), but many servers leave its wrapper out.
    wrapped = len(data) > 1 and data[0] & 0x8F == 8 and int.from_bytes(data[:2]) % 31 == 0
    result = _unsigned(zlib.decompressobj, data, limit) if wrapped else None
    return result or _unsigned(partial(zlib.decompressobj, -zlib.MAX_WBITS), data, limit)


def _zstd(data: bytes, limit: int) -> Result:
    # This library takes no output limit. Four bytes spell at most 128 kB, so a step yields at most 4 MB.
    return _members(partial(_Zstd, zstandard.ZstdDecompressor()), _ZSTD_MAGIC, 128, data, limit)


_gzip = partial(_members, partial(zlib.decompressobj, 16 + zlib.MAX_WBITS), _GZIP_MAGIC, _STEP)

DECOMPRESSORS: dict[str, Callable[[bytes, int], Result]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": partial(_unsigned, _Brotli),
    "zstd": _zstd,
}
