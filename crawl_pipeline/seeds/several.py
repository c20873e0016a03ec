"""Tells a cell that holds several addresses from one URL that holds commas, semicolons or another URL."""

import re
from enum import Enum, auto
from functools import cache

from publicsuffixlist import PublicSuffixList

from crawl_pipeline.policy.urls import MAX_URL_LENGTH

#: Fits every cell of which `addresses_in` could say more than that it is one address. Polars can run it.
MAY_BE_SEVERAL = r"(?is)[\s,;|].*(\.|://)|[a-z0-9]https?://"

_START = re.compile(
    r"(?P<scheme>(?:feed:)?https?://|feed://)|(?P<host>(?:[\w-]{1,63}\.){1,10}[\w-]{1,63})(?::\d+)?(?![^/?#\s,;|])",
    re.I,
)
_GAP = re.compile(r"[\s,;|]++(?:(?<=\s)(?:and|or|und|oder|et|ou|en|[yeo&/+-])\s++)?", re.I)
_UP_TO_PATH = re.compile(r"(?:[a-z:]+//)?[^/?#]*", re.I)
_LAST_WORD = re.compile(r"[\w.-]*$")
# A URL after a word and a space, or run into the one before. An honest one follows a mark, such as "/" or "=".
_STRAY_URL = re.compile(r"\s\S?\S?https?://|^[^?#]*[a-z0-9](?<!%\w\w)https?://", re.I)
_RESERVED = frozenset({"test", "example", "invalid", "localhost"})
_ALSO_FILES = frozenset({"md", "mov", "py", "sh", "zip"})


class _Gap(Enum):
    PARTS = auto()  #: two addresses
    INSIDE = auto()  #: one address
    DOUBTFUL = auto()


def addresses_in(cell: str) -> list[str] | None:
    """Returns a cell's addresses, which is mostly the cell itself. Returns None if it may be one or several."""
    if not _START.match(cell):
        return [cell]
    found, start = [], 0
    for gap in _GAP.finditer(cell):
        if gap.start() - start > MAX_URL_LENGTH:
            return [cell]  # which is too long to be valid
        if not starts_with_address(cell, gap.end()):
            continue
        before = cell[start : gap.start()]
        verdict = _judge(before, gap[0], cell[gap.end() : gap.end() + MAX_URL_LENGTH])
        if verdict is _Gap.DOUBTFUL:
            return None
        if verdict is _Gap.PARTS:
            found.append(before)
            start = gap.end()
    found.append(cell[start:].rstrip(",;| ") if found else cell)
    has_words = len(found) > 1 and any(len(address.split()) > 1 for address in found)
    return None if has_words or any(map(_STRAY_URL.search, found)) else found


def starts_with_address(text: str, at: int = 0) -> bool:
    """Says whether text begins with a URL or a domain name, and not with the likes of `report.pdf` or `Node.js`."""
    if not (start := _START.match(text, at)):
        return False
    host = (start["host"] or "").lower()
    if start["scheme"] or host.startswith("www.") or re.fullmatch(r"\d+(\.\d+){3}", host):
        return True
    ending = host.rpartition(".")[2]
    return ending in _RESERVED or (ending not in _ALSO_FILES and _top_level_domains().is_public(ending))


def _judge(before: str, gap: str, after: str) -> _Gap:
    """Says what a gap is, given that what follows it looks like an address."""
    rest = _UP_TO_PATH.sub("", before, count=1)
    query, is_spaced = rest.partition("?")[2], bool(re.search(r"\s", gap))
    if rest in ("", "/") or "\n" in gap:
        return _Gap.PARTS
    if re.match(r"(?:feed:|https?://)", after, re.I):
        if is_spaced or (query and after.startswith(before.removesuffix(query))):
            return _Gap.PARTS
        if "://" in query:  # as in ?urls=http://a,http://b
            return _Gap.INSIDE
        return _Gap.DOUBTFUL if query or gap[0] in rest else _Gap.PARTS
    has_www = after.lower().startswith("www.")
    if is_spaced:  # A path may have been typed with its spaces, as in /wiki/History of Amazon.com.
        return _Gap.PARTS if has_www or gap.strip() in (",", ";", "|") else _Gap.DOUBTFUL
    follows_a_name = any(map(starts_with_address, _LAST_WORD.findall(rest[-100:])))  # as in /compare/a.com,b.com
    return _Gap.INSIDE if follows_a_name or (query and not has_www) else _Gap.DOUBTFUL


@cache
def _top_level_domains() -> PublicSuffixList:
    return PublicSuffixList(accept_unknown=False, only_icann=True)
