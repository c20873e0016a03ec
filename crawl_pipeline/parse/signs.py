"""Signs that a response is not the site's own page: a bot challenge, a parked domain, or a stub that forwards."""

import re
from typing import Protocol

import msgspec

from crawl_pipeline.parse.forwards import forward_of
from crawl_pipeline.parse.markers import TABLE, Evidence, Marker
from crawl_pipeline.parse.outline import MAX_TAGS, outline_of
from crawl_pipeline.policy.urls import Url

_REFUSALS = frozenset({202, 401, 403, 405, 406, 412, 418, 428, 429, 451, 498, 503})

# Bodies by their size as sent, a compressed one counting fourfold. Larger ones with a 2xx status are real pages.
_TINY, _SMALL, _LARGE = 4096, 32_768, 131_072
# How much of a body is decoded: for the cues, for a title that comes late, and for the markers.
_GLANCE_BYTES, _TITLE_BYTES, _PAGE_BYTES = 1024, 8192, 131_072

_TITLE = re.compile(rb"<title[^<>]*+>\s*+([^<]*+)<")
_MARKERS = TABLE.challenge + TABLE.parked
_SUSPECT_TITLE = re.compile("|".join([*TABLE.cues.titles, *(m.title.pattern for m in _MARKERS if m.title)]).encode())
# One search for each is faster than one for all, since each starts with a literal.
_SMALL_CUES = [re.compile(cue.encode()) for cue in TABLE.cues.small]
_LARGE_CUES = [re.compile(cue.encode()) for cue in TABLE.cues.large]
_HEAD_MARKERS = [marker for marker in _MARKERS if not marker.needs_body]
_HEADERS = [marker.header for marker in _HEAD_MARKERS if marker.header]
_HOSTS = frozenset(www + marker.url[0] for marker in _HEAD_MARKERS if marker.url for www in ("", "www."))


class Response(Protocol):
    """What `signs_of` needs of a response. `Exchange` and `StoredResponse` have it."""

    @property
    def status(self) -> int: ...
    @property
    def payload_size(self) -> int: ...
    def header(self, name: str) -> str | None: ...
    def opening(self, limit: int) -> bytes: ...
    def content(self, limit: int) -> tuple[bytes, bool]: ...


class Signs(msgspec.Struct, frozen=True):
    """What a response is, if not the site's own page."""

    challenge: str | None = None  #: the vendor, or "captcha" for one that is not known
    parked: str | None = None  #: the parking service or marketplace, or "other" for one that is not known
    forwards_to: str | None = None  #: an absolute URL, and never set for a challenge


_NO_SIGNS = Signs()


def signs_of(url: Url, response: Response) -> Signs:
    """Returns a response's signs. An ordinary page is cleared by its headers, its size and a glance at its start."""
    seen, target = _read(url, response) if _is_worth_reading(response) else (None, None)
    if seen is None and not _has_marked_head(url, response):
        return _NO_SIGNS
    challenge = _first_fit(TABLE.challenge, url, response, seen)
    return Signs(challenge, _first_fit(TABLE.parked, url, response, seen), None if challenge else target)


def _read(url: Url, response: Response) -> tuple[Evidence | None, str | None]:
    """Returns what the markers are to be tried on, unless the page is clearly a real one, and where it forwards."""
    from crawl_pipeline.parse.charsets import html_charset, to_utf8  # Its detector loads an HTML parser.

    body, is_cut = response.content(_PAGE_BYTES)
    is_refused = response.status in _REFUSALS
    if not is_refused and (is_cut or body.count(b"</") > MAX_TAGS):
        return None, None
    markup, encoding = to_utf8(body, response.header("content-type"), html_charset)
    page = outline_of(markup.decode())
    if not (is_refused or page.is_short):
        return None, None
    target = forward_of(page, url, response.header("refresh"), encoding) if response.status < 300 else None
    return Evidence.of(page, url, is_refused=is_refused, may_be_bare=not (is_cut or target)), target


def _first_fit(markers: tuple[Marker, ...], url: Url, response: Response, seen: Evidence | None) -> str | None:
    for marker in markers:
        fits_body = not marker.needs_body or (seen and marker.fits_body(seen))
        if fits_body and marker.fits_head(url, response.header):
            return marker.name
    return None


def _has_marked_head(url: Url, response: Response) -> bool:
    for name, pattern in _HEADERS:
        if (value := response.header(name)) and pattern.match(value.lower()):
            return True
    return url.host in _HOSTS


def _is_worth_reading(response: Response) -> bool:
    header, is_refused = response.header, response.status in _REFUSALS
    is_packed = bool(header("content-encoding"))
    size = response.payload_size * (4 if is_packed else 1)
    if not is_refused and (size > _LARGE or not 200 <= response.status < 300):
        return False
    kind = header("content-type")
    if not ("html" in kind.lower() if kind else response.opening(_GLANCE_BYTES).lstrip()[:1] in b"<"):
        return False
    if is_refused or any(map(header, TABLE.cues.headers)):
        return True
    # Even a glance is dear if it must be decompressed. The large challenges are F5's, whose cookies start with "TS".
    if size > _SMALL and is_packed and header("server") and not (header("set-cookie") or "").startswith("TS"):
        return False
    glance = response.opening(_TINY if size <= _TINY else _GLANCE_BYTES).lower()
    for cue in _SMALL_CUES if size <= _SMALL else _LARGE_CUES:
        if cue.search(glance):
            return True
    title = _TITLE.search(glance)
    if not title and size <= _SMALL:
        title = _TITLE.search(response.opening(_TITLE_BYTES).lower())
    return bool(_SUSPECT_TITLE.match(title[1])) if title else size <= _SMALL
