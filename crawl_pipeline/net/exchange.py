"""A request, what came back, and why nothing did: a site's failure, or a shortage on our machine."""

import errno
import math
from collections.abc import Callable
from enum import IntEnum
from itertools import chain
from urllib.parse import quote

import msgspec

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net.content import Body, Content, decode, gather
from crawl_pipeline.net.headers import Fields, Headers, raw_fields
from crawl_pipeline.net.parser import read_payload
from crawl_pipeline.outcomes import NETWORK_FAILURES, Reason, is_retryable
from crawl_pipeline.policy.strain import Doubt
from crawl_pipeline.policy.urls import Url

_DESCRIPTORS = "raise `ulimit -n` or lower fetch.concurrency"
_MEMORY = "free some memory or lower fetch.concurrency"
_PORTS = "widen the range of local ports or lower fetch.concurrency"
_SHORTAGES = {
    errno.EMFILE: ("file descriptors", _DESCRIPTORS),
    errno.ENFILE: ("file descriptors", _DESCRIPTORS),
    errno.ENOBUFS: ("network buffers", _MEMORY),
    errno.ENOMEM: ("memory", _MEMORY),
    errno.EADDRNOTAVAIL: ("local ports", _PORTS),
    errno.EADDRINUSE: ("local ports", _PORTS),
    errno.EAGAIN: ("local ports", _PORTS),
}

_ASCII = bytes(range(128))
_HUFFMAN_TABLES = 300  # bytes, at most, before a deflate block's first symbol


class Request(msgspec.Struct):
    """One GET request, with its limits."""

    url: Url
    headers: Headers  #: all but Host
    timeout: float
    max_body: int
    credentials: Headers = []  #: sent, but never recorded
    body_limit: Callable[[int, Fields], int] | None = None  #: status and headers to a cap that replaces `max_body`
    # Parts of `timeout`, from the same start:
    connect_timeout: float = math.inf  #: until it is connected, with any TLS handshake
    answer_timeout: float = math.inf  #: until the response's first byte
    #: Is told the address as soon as one accepts the connection. If it raises, the connection is closed unused.
    on_connect: Callable[[str], None] | None = None


class Timings(msgspec.Struct):
    """Seconds that each step took. A reused connection has no `connect` or `tls`."""

    connect: float | None
    tls: float | None
    first_byte: float | None  #: from sending the request
    total: float


class Tls(msgspec.Struct):
    """What a connection's TLS handshake showed, as far as it got."""

    version: str | None  #: known once it is complete
    cipher: str | None
    chain: tuple[str, ...]  #: the hex SHA-256 of each certificate that was sent, leaf first
    #: Those certificates in DER, by that digest. Whoever stores them empties it, since this may be remembered for long.
    certificates: dict[str, bytes]
    issuer: str | None
    expires: float | None
    problem: str | None = None  #: the fault that `insecure_tls` overlooked
    chain_repaired: bool = False


class Peer(msgspec.Struct):
    """The server that accepted a connection on which a request then failed."""

    origin: str
    address: str | None  #: unknown through a proxy
    tls: Tls | None


class Exchange(msgspec.Struct):
    """One request and its response, byte for byte, as they go into the archive."""

    url: Url
    started: float
    address: str | None  #: unknown through a proxy
    request: bytes  #: as sent, less credentials
    head: bytes  #: as received, less interim responses
    body: Body  #: as received, with any chunk framing
    status: int
    headers: Fields
    payload_sha1: bytes  #: after de-chunking, before decompression
    payload_size: int
    truncated: str | None  #: a value of WARC-Truncated: length, time or disconnect
    timings: Timings
    tls: Tls | None

    def header(self, name: str) -> str | None:
        """Returns the first value of the header with this lower-case name."""
        return self.headers.first(name)

    def location(self) -> str | None:
        """Returns the Location header. Browsers escape its raw bytes without guessing at their encoding."""
        value = self.header("location")
        if value is None or value.isascii():
            return value
        return quote(raw_fields(self.head).first("location") or "", safe=_ASCII, encoding="latin-1")

    def opening(self, limit: int) -> bytes:
        """Returns about the first `limit` bytes of `content`, at a cost that does not depend on the body's length."""
        encoding = self.headers.joined("content-encoding")
        # Text packs to about a third. Brotli and zstd may need a whole block before they give anything.
        wanted = limit // 3 + _HUFFMAN_TABLES if encoding in ("gzip", "deflate") else 16 * limit
        wire, _ = gather(self.body.chunks(), wanted)
        is_chunked = len(self.body) != self.payload_size
        return decode(read_payload([self.head, wire]) if is_chunked else [wire], encoding, limit).data

    def content(self, limit: int) -> Content:
        """Returns the first `limit` bytes of the body, de-chunked and decompressed."""
        chunks = self.body.chunks()
        if len(self.body) != self.payload_size:
            chunks = read_payload(chain([self.head], chunks))
        return decode(chunks, self.headers.joined("content-encoding"), limit)


class Phase(IntEnum):
    """How far a request got."""

    DNS = 1
    CONNECT = 2
    TLS = 3
    RESPONSE = 4


class FetchError(Exception):
    """A site's failure. `partial` is what had arrived, if that includes the head."""

    #: Which host failed, and from when it was tried, by the monotonic clock. The sender fills them in.
    host = ""
    since = math.inf
    #: This very request showed signs that the failure was ours.
    is_ours = False
    #: No request was made, because of what earlier ones had met.
    not_requested = False
    #: It had less than the usual time, and so says nothing of other requests.
    was_hurried = False
    #: The vendor of the challenge that was served in place of robots.txt.
    challenge: str | None = None
    #: Where the issuer that the server's chain lacks can be had, if that has not been tried yet.
    issuer_url: str | None = None
    #: The server that this request met, or the request that it depended on, if it got as far as one.
    peer: Peer | None = None

    def __init__(
        self,
        reason: str,
        detail: str,
        phase: Phase = Phase.RESPONSE,
        partial: Exchange | None = None,
        *,
        is_lasting: bool = False,
        cause: "FetchError | None" = None,
    ) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail
        self.phase = phase
        self.partial = partial
        #: The network failed in a way that comes and goes, such as a timeout or a reset, and gave no clear no.
        self.is_passing = not is_lasting and reason in NETWORK_FAILURES and is_retryable(reason)
        self.is_lookup = phase == Phase.DNS
        self._cause = cause
        self.peer = cause.peer if cause else None

    @classmethod
    def unrequested(
        cls, reason: str, why: str, phase: Phase = Phase.RESPONSE, cause: "FetchError | None" = None
    ) -> "FetchError":
        error = cls(reason, f"not requested: {why}", phase, cause=cause)
        error.not_requested = True
        return error

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"

    @property
    def root(self) -> "FetchError":
        """The failure behind this one, such as that of the host's robots.txt, or else this one."""
        return self._cause.root if self._cause else self

    @property
    def doubt(self) -> Doubt | None:
        """What is needed to tell later whether it was ours, unless it cannot have been."""
        if self.reason not in NETWORK_FAILURES and self.reason != Reason.ROBOTS_UNREACHABLE:
            return None
        root = self.root
        return Doubt(root.since, root.is_passing, root.is_lookup, root.is_ours)

    def remembered(self) -> "FetchError":
        """Lets go of the response and the stack frames, so that it can be kept as the cause of later failures."""
        self.partial = self.__context__ = self.__traceback__ = None
        return self


class PassingFault(OwnFault):
    """A fault of ours that is worth a few quick retries before it stops the work."""


def shortage(error: OSError) -> PassingFault | None:
    """Returns the fault to raise if this error means that our machine ran out of something."""
    if error.errno is None or error.errno not in _SHORTAGES:
        return None
    what, fix = _SHORTAGES[error.errno]
    return PassingFault(f"This machine ran out of {what}: {fix}, then try again.")
