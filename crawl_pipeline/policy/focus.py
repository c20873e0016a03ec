"""How promising a link is for a topic, before it is fetched."""

import re
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import unquote

from crawl_pipeline.policy.urls import Url

MAX_PAGE_CHARACTERS = 100_000

# How far each kind of evidence alone can carry a link. Its page says the least, being the same for all its links.
_LINK_TEXT, _URL, _PAGE = 0.8, 0.6, 0.4
_WORD = re.compile(r"[^\W_]+")
_SHORTEST_STEM = 4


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
    """Each mention halves the doubt, and one term counts at most twice: breadth is worth more than repetition."""
    words = f" {_words(text[:MAX_PAGE_CHARACTERS])} "
    return 1 - 0.5 ** sum(min(words.count(needle), 2) for needle in needles)


_page_evidence = lru_cache(maxsize=1)(_evidence)  # Every link of a page asks about the same text.


def _words(text: str) -> str:
    return " ".join(_WORD.findall(text.casefold()))
