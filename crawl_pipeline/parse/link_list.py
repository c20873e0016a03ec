"""What a link is, and the list that gathers the distinct links of one page or stylesheet."""

import re
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import quote

import msgspec

from crawl_pipeline.policy.urls import MAX_URL_LENGTH, canonical_href, with_route

MAX_LINKS = 20_000
MAX_LINK_TEXT = 200

#: The kinds of link that a page needs in order to be shown.
REQUISITE_KINDS = frozenset({"stylesheet", "script", "image", "font", "media", "icon"})

# A long base URL is repeated in every target, so the count of links alone would not bound their size.
_MAX_TARGET_CHARACTERS = 8_000_000
_MAX_REFERENCES = 5 * MAX_LINKS
_LONGEST_REMEMBERED = 400
_HAS_PATH = re.compile(r"https?://|[\w./][^:]*+\Z")
_remembered = lru_cache(maxsize=20_000)(canonical_href)


class Link(msgspec.Struct, frozen=True, gc=False):
    """One link of a page or stylesheet."""

    target: str  #: a canonical http or https URL, which has a fragment only if the kind is `route`
    text: str
    kind: str
    nofollow: bool = False


class LinkList:
    """One link for each distinct target and kind, in the order they were first met."""

    def __init__(self, base: str, encoding: str = "utf-8", strip_params: Collection[str] = ()) -> None:
        self.base = base
        self.truncated = False
        self._encoding = encoding
        self._strip_params = tuple(strip_params)
        self._targets: dict[tuple[str, bool], str | None] = {}
        self._links: dict[tuple[str, str], Link] = {}
        self._characters = 0

    @property
    def links(self) -> list[Link]:
        return list(self._links.values())

    def resolve(self, reference: str | None, kind: str) -> str | None:
        """Returns a reference's target, or None if it is not http or https, is in this page, or is past the limits."""
        reference = (reference or "").partition("#")[0].strip(" \t\n\r\f")
        if not reference or len(reference) > MAX_URL_LENGTH:
            return None
        key = (reference, kind in REQUISITE_KINDS)
        if key not in self._targets:
            if self._is_full():
                return None
            # A replayed page asks for its requisites by their whole URL.
            target = _target(with_query_in(self._encoding, reference), self.base, () if key[1] else self._strip_params)
            self._targets[key] = target
            self._characters += len(target or "")
        return self._targets[key]

    def route(self, reference: str, fragment: str) -> str | None:
        """Returns the target of a link to one of an application's views, such as `#/page`."""
        if self._is_full():
            return None
        document = self.resolve(reference.strip() or self.base, "link")
        target = with_route(document, fragment) if document else None
        self._characters += len(target or "")
        return target

    def lacks(self, target: str, kind: str) -> bool:
        """Says whether another mention of this link could add anything."""
        known = self._links.get((target, kind))
        return known is None or known.nofollow or not known.text

    def add(self, reference: str | None, kind: str, text: str | None = None) -> None:
        if target := self.resolve(reference, kind):
            self.put(target, kind, text or "")

    def put(self, target: str, kind: str, text: str, nofollow: bool = False) -> None:
        """Adds a link. A repeated one keeps its first text, and may be followed if any mention of it may."""
        text = " ".join(text.lstrip()[: 20 * MAX_LINK_TEXT].split())[:MAX_LINK_TEXT]
        if known := self._links.get((target, kind)):
            text, nofollow = known.text or text, known.nofollow and nofollow
        elif len(self._links) >= MAX_LINKS:
            self.truncated = True
            return
        self._links[target, kind] = Link(target, text, kind, nofollow)

    def _is_full(self) -> bool:
        is_full = len(self._targets) >= _MAX_REFERENCES or self._characters > _MAX_TARGET_CHARACTERS
        self.truncated |= is_full
        return is_full


def with_query_in(encoding: str, reference: str) -> str:
    """Browsers send a path in UTF-8, but a query in the page's own encoding (URL standard, "query state")."""
    if reference.isascii() or "?" not in reference or encoding.startswith("utf"):
        return reference
    path, _, query = reference.partition("?")
    escaped = (c if c.isascii() else quote(c.encode(encoding, "xmlcharrefreplace"), safe="@[\\]^`{|}") for c in query)
    return f"{path}?{''.join(escaped)}"


def _target(reference: str, base: str, strip_params: tuple[str, ...]) -> str | None:
    """Resolves a link. Pages share most links, so the cache's key holds as little of the base as it needs."""
    if _HAS_PATH.match(reference) and reference.isascii() and len(reference) + len(base) <= _LONGEST_REMEMBERED:
        return _remembered(reference, _needed_part(base, reference), strip_params)
    return canonical_href(reference, base, strip_params)


def _needed_part(base: str, reference: str) -> str:
    if reference.startswith(("/", "http://", "https://")):
        return "/".join(base.split("/", 3)[:3])
    return base.partition("?")[0].rpartition("/")[0] + "/"
