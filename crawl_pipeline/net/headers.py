"""The head of a message: written strictly for a request, read as leniently as Chromium for a response."""

import re
from collections.abc import Iterable, Iterator

import msgspec

Headers = list[tuple[str, str]]

_FOLD = re.compile(r"\n[ \t]+")
_TIDY = re.compile(r"(?:\n[!-9;-~]++:[^\n]*+)*+")
_STATUS_LINE = re.compile(rb"HTTP(?:/(\d)\.?(\d?))?\S*[ \t]*(\d*)", re.IGNORECASE)
_LENGTH = re.compile(r"(?<![^\s,])[0-9]{1,18}(?![^\s,])")


class Fields(msgspec.Struct, gc=False):
    """A response's headers as one text, in which each is a line feed, its name, a colon and its value.

    A crawl stores all of a response's headers and looks at few, so it does not pay for a string for each.
    """

    text: str
    _lowered: str = ""

    def __post_init__(self) -> None:
        text = self.text
        # Lowering other scripts can change a text's length, and places in the one must hold for the other.
        self._lowered = (text if text.isascii() else text.encode("ascii", "replace").decode()).lower()

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, str]]) -> "Fields":
        return cls("".join(f"\n{name}:{value}" for name, value in pairs))

    def __iter__(self) -> Iterator[tuple[str, str]]:
        for line in self.text.split("\n")[1:]:
            name, _, value = line.partition(":")
            yield name, value.strip(" \t")

    def first(self, name: str) -> str | None:
        """Returns the first value of the header with this lower-case name."""
        start = self._lowered.find(f"\n{name}:")
        return None if start < 0 else self.text[start + len(name) + 2 :].partition("\n")[0].strip(" \t")

    def joined(self, name: str) -> str:
        """Returns all its values as one list, with commas between them (RFC 9110, 5.3)."""
        if (count := self._lowered.count(f"\n{name}:")) > 1:
            return ",".join(value for sent, value in self if sent.lower() == name)
        return (self.first(name) or "") if count else ""


class ResponseHead(msgspec.Struct):
    """A response's status and headers, and what they say about the framing of its body."""

    raw: bytes
    status: int
    headers: Fields
    chunked: bool
    lengths: set[int]  #: every valid Content-Length
    keep_alive: bool


class MalformedResponse(ValueError):
    """Bytes that no browser would show. The message says why, and does not repeat them."""


def request_bytes(method: str, target: str, host: str, headers: Headers) -> bytes:
    text = "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *map(": ".join, headers), "\r\n"])
    if not text.count("\n") == text.count("\r") == len(headers) + 3:
        raise ValueError("a request header holds a line break")
    return text.encode()


def parse_head(raw: bytes) -> ResponseHead:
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
    return ResponseHead(raw, int(line[3] or 200), headers, chunked, lengths, keep_alive and len(lengths) + chunked <= 1)


def read_fields(head: bytes) -> Fields:
    """Reads each name and value as UTF-8 if it can be, and otherwise as Latin-1."""
    fields = raw_fields(head)
    return fields if head.isascii() else Fields.of((_as_text(name), _as_text(value)) for name, value in fields)


def raw_fields(head: bytes) -> Fields:
    """Reads one character for each byte. Lines that are no header, the first among them, are left out."""
    text = head.decode("latin-1").replace("\r\n", "\n").replace("\r", "\n").replace("\0", " ").rstrip("\n")
    first_end = text.find("\n")
    if first_end > 0 and _TIDY.fullmatch(text, first_end):
        return Fields(text[first_end:])
    lines = (line.partition(":") for line in _FOLD.sub(" ", text.partition("\n")[2]).split("\n"))
    return Fields.of((name.strip(" \t"), value) for name, colon, value in lines if colon and name.strip(" \t"))


def _as_text(raw: str) -> str:
    try:
        return raw.encode("latin-1").decode()
    except UnicodeDecodeError:
        return raw


def _words(value: str) -> list[str]:
    return value.lower().replace(",", " ").split()
