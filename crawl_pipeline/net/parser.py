"""Where an HTTP/1 response begins and ends. No I/O, and the result never depends on how the bytes were split."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator

from crawl_pipeline.net.headers import Fields, MalformedResponse, ResponseHead, parse_head

MAX_HEAD = 256 * 1024
MAX_INTERIM = 100
MAX_CHUNK_LINE = 16 * 1024
MAX_FRAMING = 16 * 1024 * 1024
UNLIMITED = sys.maxsize

# Chromium skips four bytes of anything before the status line. Line ends left by the last response are common too.
_START = re.compile(rb"[\r\n]{0,32}+.{0,4}?(?=HTTP[/ ])", re.IGNORECASE | re.DOTALL)
_TOO_EARLY_TO_TELL = re.compile(rb"[\r\n]{0,32}+.{0,8}", re.DOTALL)
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CHUNK_SIZE = re.compile(rb"\s*+(?:0[xX])?([0-9A-Fa-f]{1,32})\s*+(?:;.*)?", re.DOTALL)

BodySink = Callable[[bytes], object]


class ResponseParser:
    """Parses one response. It gives the body as it was sent to `wire`, and without chunk framing to `payload`."""

    def __init__(
        self,
        wire: BodySink,
        payload: BodySink,
        limit: int = UNLIMITED,
        *,
        limit_for: Callable[[int, Fields], int] | None = None,
    ) -> None:
        self.head: ResponseHead | None = None
        self.size = 0  #: of the payload so far
        self.done = False
        self.capped = False
        self._wire = wire
        self._payload = payload
        self._limit = limit
        self._limit_for = limit_for
        self._pending = bytearray()  # an unfinished head or chunk line
        self._at_status_line = False
        self._interim = 0
        self._left = 0  # of the body, or of this chunk
        self._framing = 0
        self._in_trailers = False
        self._clean = True

    @property
    def reusable(self) -> bool:
        """Whether the next byte on the connection is sure to belong to the next response."""
        return self.done and self._clean and not self.capped and self.head is not None and self.head.keep_alive

    @property
    def begun(self) -> bool:
        """Whether anything so far looked like HTTP."""
        return self.head is not None or self._at_status_line or self._interim > 0

    def feed(self, data: bytes) -> None:
        while self.head is None and data:
            data = self._read_head(data)
        if self.head is None or not data:
            return
        if self.done:
            self._clean = False
        elif self.head.chunked:
            self._read_chunks(data)
        else:
            self._read_plain(data)

    def finish(self, *, closed: bool) -> bool:
        """Says whether the response is whole, once the server has `closed` in good order, broken off or stalled."""
        self._clean = False
        rest, self._pending = bytes(self._pending), bytearray()
        if self.done:
            return True
        if self.head is None:
            # Small devices end a redirect without the blank line.
            if closed and self._at_status_line and rest.endswith(b"\n"):
                head = parse_head(rest)
                if 300 <= head.status < 400 and head.headers.first("location"):
                    self.head, self.done = head, True
        elif self.head.chunked:
            self._wire(rest)
            self.done = self._in_trailers
        else:
            self.done = self.size in self.head.lengths if self.head.lengths else closed
        return self.done

    def _read_head(self, data: bytes) -> bytes:
        searched = max(len(self._pending) - 2, 0)
        buffer = self._pending
        buffer += data
        if not self._at_status_line:
            if not buffer.startswith(b"HTTP/"):
                if (start := _START.match(buffer)) is None:
                    if _TOO_EARLY_TO_TELL.fullmatch(buffer):
                        return b""
                    raise MalformedResponse("the answer is not HTTP")
                del buffer[: start.end()]
            self._at_status_line, searched = True, 0
        end = _BLANK_LINE.search(buffer, searched, MAX_HEAD)
        if end is None:
            if len(buffer) >= MAX_HEAD:
                raise MalformedResponse(f"the headers are longer than {MAX_HEAD // 1024} kB")
            return b""
        head = parse_head(bytes(buffer[: end.end()]))
        rest = data[end.end() - (len(buffer) - len(data)) :]
        buffer.clear()
        self._at_status_line = False
        if not 100 <= head.status < 200:
            self._begin_body(head)
        elif self._interim == MAX_INTERIM:
            raise MalformedResponse(f"more than {MAX_INTERIM} interim responses")
        else:
            self._interim += 1
        return rest

    def _begin_body(self, head: ResponseHead) -> None:
        self.head = head
        if self._limit_for is not None:
            self._limit = self._limit_for(head.status, head.headers)
        if not head.chunked:
            # Of conflicting lengths wait for the longest; `finish` accepts the others.
            self._left = max(head.lengths) if head.lengths else UNLIMITED
        if head.status in (204, 304):
            self.done = True
            self._clean = head.status != 204 or not (head.chunked or any(head.lengths))
        elif not head.chunked and self._left == 0:
            self.done = True
        elif self._limit <= 0:
            self.done = self.capped = True

    def _read_plain(self, data: bytes) -> None:
        piece = data[: min(self._left, self._limit - self.size)]
        self._wire(piece)
        self._take(piece)
        if self._left == 0:
            self.done, self._clean = True, len(piece) == len(data)
        elif len(piece) < len(data) or (self.size == self._limit and self.head and self.head.lengths):
            self.done = self.capped = True

    def _read_chunks(self, data: bytes) -> None:
        if self._pending:
            data = bytes(self._pending) + data
            self._pending.clear()
        at = 0
        try:
            while at < len(data) and not self.done:
                if self._left:
                    piece = data[at : at + min(self._left, self._limit - self.size)]
                    self._take(piece)
                    at += len(piece)
                elif end := data.find(b"\n", at, at + MAX_CHUNK_LINE) + 1:
                    self._read_chunk_line(data[at:end])
                    at = end
                elif len(data) - at >= MAX_CHUNK_LINE:
                    raise MalformedResponse("bad chunked encoding")
                else:
                    self._pending += data[at:]
                    break
                if self._left and self.size == self._limit:
                    self.done = self.capped = True
        finally:
            self._wire(data[:at])
        if self.done and at < len(data):
            self._clean = False

    def _read_chunk_line(self, line: bytes) -> None:
        if line.isspace():
            self.done = self._in_trailers
        elif not self._in_trailers:
            if (size := _CHUNK_SIZE.fullmatch(line)) is None:
                raise MalformedResponse("bad chunked encoding")
            self._left = int(size[1], 16)
            self._in_trailers = self._left == 0
        self._framing += len(line)
        if self._framing > MAX_HEAD + min(self._limit, MAX_FRAMING) and not self.done:
            self.done = self.capped = True

    def _take(self, piece: bytes) -> None:
        self._payload(piece)
        self.size += len(piece)
        self._left -= len(piece)


def discard(data: bytes) -> None:
    """Drops bytes that nobody wants."""


def read_payload(response: Iterable[bytes]) -> Iterator[bytes]:
    """Returns the de-chunked body of a response that was recorded earlier."""
    pieces: list[bytes] = []
    parser = ResponseParser(discard, pieces.append)
    for data in response:
        parser.feed(data)
        yield b"".join(pieces)
        pieces.clear()
