"""Everything that can happen to a ledger. Replaying a shard's changes in order rebuilds it.

Changes and their records are JSON arrays, so a new field goes at the end of its class, with a default.
"""

import hashlib
from collections.abc import Sequence
from enum import StrEnum

import msgspec

from crawl_pipeline.storage.ledger.page_activity import PageActivity

#: The topic of the notes that say what each strain has cost the shard.
HELD_BACK = "held back"
#: The topic of the `AddressRests` notes, by address.
RESTED = "rested"
#: The topic of the notes that say when each pass ended. It is stored, and so keeps its old word for a pass.
PASS_ENDED = "round ended"
#: The topic of the `UnansweredRequest` notes.
NO_ANSWER = "no answer"
#: The topic of the notes that hold a certificate in DER, by its SHA-256. The ledger keeps only their keys.
CERTIFICATE = "certificate"
#: The topic of the `LookedUp` notes, by host.
LOOKED_UP = "looked up"


class Kind(StrEnum):
    """Why a URL is in the ledger."""

    SEED = "seed"
    PATH = "path"  #: one of the study's `paths`
    PAGE = "page"
    FILE = "file"
    REQUISITE = "requisite"
    FEED = "feed"
    SITEMAP = "sitemap"  #: queued like the rest, but it has no attempts and no outcome


#: The kinds that a scope's limits apply to.
BUDGETED = (Kind.SEED, Kind.PAGE, Kind.FILE, Kind.FEED)


class _Record(msgspec.Struct, array_like=True, gc=False):
    pass


class _Change(msgspec.Struct, array_like=True, gc=False, tag=True):
    pass


#: The roles of the records that a browser made. They are not responses, so the index leaves them out.
RENDERINGS = ("dom", "screenshot")


class Original(_Record):
    """The capture in an earlier wave that a revisit record stands for."""

    wave: str
    filename: str
    offset: int
    length: int
    record_id: str
    time: float
    digest: str
    content_type: str | None
    size: int


class Captured(_Change):
    """A response, revisit or rendering record was appended to a segment, after its request record if it has one."""

    url: str
    role: str  #: a `Kind`, "robots", "issuer", "refused", "probe", "subresource", "dom" or "screenshot"
    time: float
    seconds: float
    status: int
    content_type: str | None
    location: str | None
    digest: str
    size: int
    truncated: str | None
    record_id: str
    segment: int
    offset: int
    length: int
    original: Original | None = None
    crc: int | None = None  #: the CRC-32 of its bytes in the segment, those of its request record included


class Server(_Record):
    """What the connection of one hop showed."""

    address: str | None = None
    tls_version: str | None = None
    tls_cipher: str | None = None
    chain: tuple[str, ...] = ()  #: the keys of its `CERTIFICATE` notes, leaf first


class Hop(_Record):
    """One response of an attempt."""

    url: str
    status: int
    headers: str  #: each as a line feed, its name, a colon and its value
    inherited: str = ""  #: for a 304, those of the original capture that it did not replace
    shares: str | None = None  #: the record of its capture, if another attempt archived that
    server: Server | None = None  #: release 1.0 did not record it


class OtherHop(_Record):
    """A request of an attempt that is not among its `hops`: it got no response, or its spelling was set aside."""

    spelling: int
    url: str
    server: Server | None
    status: int | None
    reason: str | None = None  #: why it has no status
    detail: str | None = None


class Trail(_Record):
    """How far an attempt has come. It is stored when the attempt is parked, or is to be rendered again."""

    started: float
    next_url: str
    spelling: int = 0  #: which of a bare domain's spellings is being tried
    failures: list[tuple[int, str, str]] = []  #: of the spellings before it: phase, reason, detail
    hops: list[Hop] = []
    last: Captured | None = None
    dns_time: float | None = None
    tls_problem: str | None = None
    answered_as: str | None = None  #: the spelling that answered
    fetched: bool = False  #: the page is in `last`, and only what follows a fetch remains to be done
    dom: Captured | None = None
    screenshot: Captured | None = None
    chain_repaired: bool = False
    unsettled: bool = False  #: another spelling than this one may yet do better
    set_aside: "list[SpellingAnswer]" = []
    other_hops: list[OtherHop] = []  #: of all spellings so far
    route: str = ""  #: the URL's fragment with its "#", which only a browser is given

    @classmethod
    def to(cls, url: str, started: float = 0) -> "Trail":
        document, mark, fragment = url.partition("#")
        return cls(started, document, route=mark + fragment)

    @property
    def https_failure(self) -> str | None:
        fell_back = self.answered_as and self.answered_as.startswith("http:")
        return "{1}: {2}".format(*self.failures[self.spelling - 1]) if fell_back else None


class Connection(_Record):
    """How the last response of an attempt came."""

    address: str | None = None
    connect_time: float | None = None
    tls_time: float | None = None
    first_byte_time: float | None = None
    total_time: float | None = None
    tls_version: str | None = None
    tls_issuer: str | None = None
    tls_expires: float | None = None


class Findings(msgspec.Struct, omit_defaults=True, gc=False):
    """What an attempt noticed, beyond its reason. Most notice nothing."""

    dns_recheck: str | None = None
    not_requested: bool = False  #: its host or address was plainly down, or given up
    file_kind: str | None = None  #: of a URL that had looked like a page
    soft_404: bool | None = None
    challenge: str | None = None
    noindex: bool | None = None
    nofollow: bool | None = None
    canonical: str | None = None
    render_reason: str | None = None
    render_error: str | None = None
    parked: str | None = None
    forwards_to: str | None = None
    activity: PageActivity | None = None


class SpellingAnswer(_Record):
    """How one spelling of a bare domain ended after a response. It is set aside while others are tried."""

    reason: str
    detail: str | None
    trail: Trail
    connection: Connection
    findings: Findings


class Attempted(_Change):
    """An attempt has ended, and its result stands."""

    url_id: int
    number: int  #: the URL's n-th attempt
    reason: str
    detail: str | None
    retry_in: int | None  #: the pass in which it is tried again, or None if this is its outcome
    worker: str
    finished: float
    timeout: float
    trail: Trail
    connection: Connection
    findings: Findings
    next_trail: Trail | None = None  #: what its next attempt begins with, if that is not `trail` or nothing

    @property
    def carried_over(self) -> Trail | None:
        return self.next_trail or (self.trail if self.retry_in and self.trail.fetched else None)


class Parked(_Change):
    """An attempt goes on in another host's queue."""

    url_id: int
    host: str
    trail: Trail


class Settled(_Change):
    """A URL gets its outcome without a further attempt."""

    url_id: int
    reason: str
    detail: str | None = None


class Found(_Change):
    """A URL that the ledger did not have. With a reason, that is its outcome at once."""

    url: str
    host: str
    kind: Kind
    seed_row: int
    pass_number: int
    depth: int
    referrer: str | None = None
    link_text: str | None = None
    scope: str | None = None
    priority: float = 0
    reason: str | None = None
    detail: str | None = None
    label: str | None = None  #: which path, or which kind of file
    nesting: int = 0  #: of a sitemap in sitemaps, or of a requisite in requisites
    lastmod: float | None = None
    changefreq: str | None = None


class Revived(_Change):
    """A URL that was passed over is wanted after all, as when a linked image turns out to be shown on a page."""

    was: str
    found: Found


class LeftOut(StrEnum):
    """Why a URL is only counted. Each value goes before a scope's name, to name that count."""

    PAST_QUEUE_LIMIT = ""
    NOFOLLOW_PAGE = "nofollow-page "
    NOFOLLOW_LINK = "nofollow-link "
    ROUTE = "route "  #: it would have to be rendered
    SITEMAP = "sitemap "  #: it was not read, or not to its end


class Overflowed(_Change):
    """URLs that are counted and not stored. A hash of each is enough to count it once."""

    count: str  #: a `LeftOut`, and the scope
    urls: list[tuple[int, bool]]  #: `url_hash`, and whether it looks like a file


class ScopeNote(msgspec.Struct):
    """What is kept of a scope besides its URLs."""

    seconds: float = 0
    widened: list[str] = []  #: the areas that its seeds redirected to
    noindex: bool = False  #: a seed says so, and the word then tells none of its pages from another
    apart: list[str] = []  #: the origins that have proved to be no mirror of their twins
    sitemaps: int = 0  #: seeds and pages that were sitemaps


class AddressRests(msgspec.Struct):
    """How a shard has rested an address, because several of its hosts refused us."""

    seconds: float = 0  #: in all
    until: float = 0  #: of the latest rest, by the wall clock


class UnansweredRequest(_Record):
    """A request that got no response head, and so left no record in the archive."""

    url: str
    time: float
    sent: bool  #: false if it failed in connecting or in the TLS handshake
    reason: str
    detail: str


class LookedUp(_Record):
    """The latest answer for a host that had any records."""

    time: float
    records: Sequence[tuple[str, str, str, int]]  #: name, type, value and TTL


class Noted(_Change):
    """A fact to keep across restarts, such as a host's pause. It replaces the note with the same topic and key."""

    topic: str
    key: str
    value: msgspec.Raw


Change = Captured | Attempted | Parked | Settled | Found | Revived | Overflowed | Noted

encode_changes = msgspec.json.Encoder().encode
decode_changes = msgspec.json.Decoder(list[Change]).decode


def url_hash(url: str) -> int:
    return int.from_bytes(hashlib.blake2b(url.encode(), digest_size=8).digest(), signed=True)


def note(topic: str, key: str, value: object) -> Noted:
    return Noted(topic, key, msgspec.Raw(msgspec.json.encode(value)))
