"""The head of a message: written strictly for a request, read as leniently as Chromium for a response."""

import re

import msgspec

from crawl_pipeline.net.fields import Fields, read_fields

Headers = list[tuple[str, str]]

_STATUS_LINE = re.compile(rb"HTTP(?:/(\d)\.?(\d?))?\S*[ \t]*(\d*)", re.IGNORECASE)
_LENGTH = re.compile(r"(?<![^\s,])[0-9]{1,18}(?![^\s,])")


class MalformedResponse(ValueError):
    """Bytes that no browser would show. The message says why, and does not repeat them."""


class Head(msgspec.Struct):
    raw: bytes
    status: int
    headers: Fields
    chunked: bool
    lengths: set[int]  #: every valid Content-Length
    keep_alive: bool


def request_bytes(method: str, target: str, host: str, headers: Headers) -> bytes:
    text = "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *map(": ".join, headers), "\r\n"])
    if not text.count("\n") == text.count("\r") == len(headers) + 3:
        raise ValueError("a request header holds a line break")
    return text.encode()


def parse_head(raw: bytes) -> Head:
    line = _STATUS_LINE.match(raw)
    if line is None:
        raise MalformedResponse("the answer is not HTTP")
    if len(line[3]) > 3:
        raise MalformedResponse("the status code has more than three digits")
    headers = read_fields(raw)
    lengths = set(map(int, _LENGTH.findall(headers.joined("content-length"))))
    connection = _words(headers.joined("connection"))
    modern = (line[1] or b"") + (line[2] or b"") >= b"11"
    # RFC 9112, 6.1 and 6.3: HTTP/1.0 has no chunks, and after ambiguous framing the connection must not be trusted.
    chunked = modern and "chunked" in _words(headers.joined("transfer-encoding"))
    keep_alive = "close" not in connection and (modern or "keep-alive" in connection)
    return Head(raw, int(line[3] or 200), headers, chunked, lengths, keep_alive and len(lengths) + chunked <= 1)


def _words(value: str) -> list[str]:
    return value.lower().replace(",", " ").split()
