"""Noticing an endless series of pages that differ only in their number or date, as a calendar's do."""

from zlib import crc32

from cachetools import LRUCache

from crawl_pipeline.crawl.visit import FetchedPage
from crawl_pipeline.parse.html import Document
from crawl_pipeline.parse.signatures import sketch_of
from crawl_pipeline.policy.traps import MIN_WORDS, Sketch, Streak, numbers_may_be_its_content, observe, pattern_of
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.ledger.changes import Change, note
from crawl_pipeline.storage.ledger.ledger import Ledger


class SeriesWatch:
    """Follows each pattern of URLs, to notice a run of near-identical pages."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._streaks: LRUCache[str, Streak] = LRUCache(50_000)

    def observe(self, url: str, page: FetchedPage) -> list[Change]:
        if not (pattern := _numbered(url)) or not (document := page.shown):
            return []
        streak = self._streaks[pattern] = observe(self._streak(pattern), _sketch(url, document))
        return [note("streak", pattern, streak)]

    def in_run(self, url: str, referrer: str | None) -> str | None:
        """Says why a URL continues an endless series, if it does. What an index or a sitemap lists is finite."""
        if not (pattern := _numbered(url)) or not self._streak(pattern).is_trap or not referrer:
            return None
        source = _numbered(referrer)
        return f"a run of near-identical pages like {pattern}" if source and self._streak(source).run else None

    def _streak(self, pattern: str) -> Streak:
        if pattern not in self._streaks:
            self._streaks[pattern] = self._ledger.note("streak", pattern, Streak) or Streak()
        return self._streaks[pattern]


def _sketch(url: str, document: Document) -> Sketch:
    sketch, body = sketch_of(document), document.tree.body
    words = body.text(separator=" ").split(maxsplit=MIN_WORDS) if body else []
    if numbers_may_be_its_content(split(url), len(words)):
        return Sketch(crc32(" ".join(words).encode(), sketch.words), sketch.figures)
    return sketch


def _numbered(url: str) -> str | None:
    pattern = pattern_of(split(url))
    return pattern if "{}" in pattern or "?" in pattern else None
