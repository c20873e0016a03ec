"""Which links a crawl follows: a seed's scope and limits, and how promising a link is for a topic."""

import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from pydantic import ValidationError

from crawl_pipeline.policy.sites import is_address, site_of
from crawl_pipeline.policy.urls import Url
from crawl_pipeline.study.following import Limits, Scope

#: The columns of a seed list that override `scope`, and the keys that they stand for. Those of `limits` do too.
_SCOPE_COLUMNS = {"scope": "within", "include": "include", "exclude": "exclude"}

MAX_PAGE_CHARACTERS = 100_000

# How far each kind of evidence alone can carry a link. Its page says the least, being the same for all its links.
_LINK_TEXT, _URL, _PAGE = 0.8, 0.6, 0.4
_WORD = re.compile(r"[^\W_]+")
_SHORTEST_STEM = 4


@dataclass(frozen=True)
class Terms:
    """The `scope` and `limits` settings that hold for a seed: the study's, unless its columns override them."""

    scope: Scope
    limits: Limits

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Terms":
        """Returns the terms in a wave's recorded settings, whose keys are dotted."""
        keys = [(*key.partition("."), value) for key, value in settings.items()]
        scope, limits = ({key: value for at, _, key, value in keys if at == name} for name in ("scope", "limits"))
        return cls(Scope(**scope), Limits(**limits))

    def overridden_by(self, columns: Mapping[str, str]) -> "Terms":
        """Raises ValueError, naming the column, for a value that the setting would not take."""
        given = {re.sub(r"[\s-]+", "_", name.strip().lower()): text.strip() for name, text in columns.items() if text}
        scope = {key: given[name] for name, key in _SCOPE_COLUMNS.items() if given.get(name)}
        limits = {key: given[key] for key in Limits.model_fields if given.get(key)}
        if not scope and not limits:
            return self
        values = {key: text.lower() if key == "within" else text.split() for key, text in scope.items()}
        try:
            return Terms(Scope(**self.scope.model_dump() | values), Limits(**self.limits.model_dump() | limits))
        except ValidationError as error:
            key, message = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"].removeprefix("Value error, ")
            name = "scope" if key == "within" else key
            raise ValueError(f"column {name} has {given[name][:40]!r}: {message}") from None

    def area_of(self, seed: Url) -> str:
        """Returns the name of the scope that a seed opens. Seeds with the same one share its limits."""
        if self.scope.within == "site":
            return f"*.{site_of(seed.host)}"
        host = _without_www(seed.host)
        return host if self.scope.within == "host" else host + _folder(seed.path).removesuffix("/")

    def spent(self, pages: int, seconds: float) -> str | None:
        """Names the limit that allows no further page after so many and so long, if one does."""
        if 0 < self.limits.pages_per_site <= pages:
            return "pages_per_site"
        return "time_per_site" if 0 < self.limits.time_per_site <= seconds else None

    def is_too_deep(self, depth: int) -> bool:
        return 0 < self.limits.depth < depth

    def allows(self, url: Url) -> bool:
        """Says whether the include and exclude patterns let a URL through."""
        include, exclude = self.scope.include, self.scope.exclude
        return (not include or any(_matches(p, url) for p in include)) and not any(_matches(p, url) for p in exclude)


def in_area(area: str, url: Url) -> bool:
    if area.startswith("*."):
        return site_of(url.host) == area[2:]
    host, slash, folder = area.partition("/")
    return _without_www(url.host) == host and (not slash or f"{url.path}/".startswith(f"/{folder}/"))


def twins_of(url: Url) -> list[str]:
    """Returns the same URL under the other scheme, and with or without `www.`. Nearly always they are one page."""
    if url.authority != url.hostname:
        return []
    apex = _without_www(url.hostname)
    hosts = (apex,) if is_address(url.host) else (apex, f"www.{apex}")
    spellings = (f"{scheme}://{host}{url.target}" for scheme in ("https", "http") for host in hosts)
    return [href for href in spellings if href != url.href]


def _without_www(host: str) -> str:
    return host.removeprefix("www.") if host.count(".") > 1 else host


def _folder(path: str) -> str:
    """Returns a path's folder: `/docs/intro.html` is in `/docs/`, and `/docs` is taken to be a folder itself."""
    folder, _, name = path.rpartition("/")
    return folder if "." in name else path


def _matches(pattern: str, url: Url) -> bool:
    """Matches a pattern without backtracking, so that no URL can make it slow."""
    text = url.target if pattern.startswith("/") else url.href
    if not pattern.isascii():
        pattern = quote(pattern, safe=string.punctuation)
    first, *rest = pattern.split("*")
    if not rest or not text.startswith(first):
        return text == pattern
    position = len(first)
    for piece in rest[:-1]:
        if (position := text.find(piece, position)) < 0:
            return False
        position += len(piece)
    return text.endswith(rest[-1], position)


def topic_score(terms: Sequence[str], url: Url, link_text: str, page_text: str) -> float:
    """Returns 0 if no term occurs in the link's text, its path and query, or its page, and towards 1 as more do.

    A term is a word or a phrase, in any letter case. One of four letters or more also matches as the start of a word.
    """
    needles = _needles(tuple(terms))
    doubt = 1 - _LINK_TEXT * _evidence(needles, link_text)
    doubt *= 1 - _URL * _evidence(needles, unquote(url.target))
    doubt *= 1 - _PAGE * _page_evidence(needles, page_text)
    return 1 - doubt


@lru_cache(maxsize=8)
def _needles(terms: tuple[str, ...]) -> tuple[str, ...]:
    needles = []
    for phrase in dict.fromkeys(filter(None, map(_words, terms))):
        if "\u0e00" <= phrase[0] <= "\u0eff" or "\u3040" <= phrase[0] <= "\u9fff":  # Scripts without spaces.
            needles.append(phrase)
        else:
            needles.append(f" {phrase}" if len(phrase) >= _SHORTEST_STEM else f" {phrase} ")
    return tuple(needles)


def _evidence(needles: tuple[str, ...], text: str) -> float:
    """Scores a text. Each mention halves the doubt, but a term counts at most twice, since breadth is worth more."""
    words = f" {_words(text[:MAX_PAGE_CHARACTERS])} "
    return 1 - 0.5 ** sum(min(words.count(needle), 2) for needle in needles)


_page_evidence = lru_cache(maxsize=1)(_evidence)  # Every link of a page asks about the same text.


def _words(text: str) -> str:
    return " ".join(_WORD.findall(text.casefold()))
