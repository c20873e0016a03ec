"""Finding a scope's sitemaps, and counting those that are not read to their end."""

from cachetools import LRUCache

from crawl_pipeline.crawl.explore.discoveries import Finds, Seen
from crawl_pipeline.crawl.explore.scopes import Budget
from crawl_pipeline.crawl.robots import Robots
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.outcomes import GONE, State, state_of
from crawl_pipeline.parse.sitemaps import MAX_SITEMAP_BYTES, Entry, read_sitemap
from crawl_pipeline.policy.urls import Url, canonical_href, split
from crawl_pipeline.storage.ledger.changes import Kind, LeftOut, note
from crawl_pipeline.storage.ledger.ledger import Ledger

MAX_SITEMAPS, MAX_SITEMAP_NESTING = 200, 3

_FIRST = -1.0
_USUAL = "sitemap.xml"
_GUESSED = "guessed"  # the label of one that nothing named
_READ = "sitemap read"


def is_named_like_a_sitemap(url: Url) -> bool:
    return url.path.lower().endswith((".xml", ".xml.gz", ".txt", ".txt.gz"))


class Sitemaps:
    """Queues sitemaps ahead of a scope's pages, and reads them."""

    def __init__(self, ledger: Ledger, seen: Seen, robots: Robots) -> None:
        self._ledger, self._seen, self._robots = ledger, seen, robots
        self._is_read: LRUCache[str, bool] = LRUCache(50_000)

    def look_around(self, url: Url, budget: Budget, finds: Finds) -> None:
        """Queues those that robots.txt names, and the usual one of the host, of the URL's folder and of its scope's."""
        if budget.terms.scope.sitemaps and budget.is_home(url):
            for named in self._robots.sitemaps_of(url):
                self.add(canonical_href(named, url.origin), budget, finds)
            scope_folder = budget.name.partition("/")[2]
            for guess in (f"/{_USUAL}", _USUAL, f"/{scope_folder}/{_USUAL}".replace("//", "/")):
                self.add(canonical_href(guess, url.href), budget, finds, label=_GUESSED)

    def add(self, href: str | None, budget: Budget, finds: Finds, nesting: int = 0, label: str | None = None) -> None:
        if not href or self._seen.look_up(href):
            return
        if nesting <= MAX_SITEMAP_NESTING and budget.sitemaps < MAX_SITEMAPS:
            budget.sitemaps += 1
            found = finds.found(split(href), Kind.SITEMAP)
            found.priority, found.nesting, found.label = _FIRST, nesting, label
            finds.add(found)
        elif label != _GUESSED:
            finds.count(LeftOut.SITEMAP, href)

    def read(self, page: FetchedPage, budget: Budget, finds: Finds) -> list[Entry]:
        """Queues the sitemaps that a response names, and returns its other entries."""
        content = page.response.content(MAX_SITEMAP_BYTES)
        sitemap = read_sitemap(content.data, page.url)
        if not (sitemap.entries or sitemap.children):
            return []
        if sitemap.truncated or content.cut:
            finds.count(LeftOut.SITEMAP, page.url)
        budget.noted.sitemaps += finds.pending.kind != Kind.SITEMAP
        for child in sorted(sitemap.children, key=lambda entry: -(entry.lastmod or 0)):
            self.add(canonical_href(child.url, page.url), budget, finds, finds.pending.nesting + 1)
        self._is_read[page.url] = True
        finds.note(note(_READ, page.url, True))
        return sorted(sitemap.entries, key=lambda entry: lateness(entry, finds.now))

    def after_attempt(self, visit: Visit, budget: Budget, finds: Finds, *, final: bool) -> None:
        pending, url = visit.pending, split(visit.pending.url)
        has_failed = state_of(visit.reason) == State.FAILED and visit.reason not in GONE
        if final and has_failed and pending.label != _GUESSED:
            finds.count(LeftOut.SITEMAP, pending.url)
        elif visit.page and (last := visit.trail.last) and last.truncated and self.is_one(last.url):
            finds.count(LeftOut.SITEMAP, last.url)
        if url.target == f"/{_USUAL}" and not pending.nesting:
            # By now robots.txt has been read, as it has not for a seed that is not due.
            self.look_around(url, budget, finds)

    def is_one(self, url: str | None) -> bool:
        if url and url not in self._is_read:
            self._is_read[url] = self._ledger.has_note(_READ, url)
        return bool(url and self._is_read[url])


def lateness(entry: Entry, now: float) -> float:
    """Places a sitemap's entry among the URLs of its depth, from 0 to 1. Important and recent ones go first."""
    days = max(now - entry.lastmod, 0) / 86400 if entry.lastmod else 365
    often = entry.changefreq in ("always", "hourly", "daily")
    importance = 0.5 if entry.priority is None else min(max(entry.priority, 0), 1)
    return 0.01 + 0.6 * (1 - importance) + 0.3 * days / (days + 30) + 0.05 * (not often)
