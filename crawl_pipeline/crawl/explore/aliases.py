"""Fetching a page once, though it has several URLs: those that redirect to it, and its *twins*.

A URL's twins differ from it only in the scheme, and in `www.`. The first that is found stands for the others.
"""

from cachetools import LRUCache

from crawl_pipeline.crawl.explore.discoveries import Finds, Seen
from crawl_pipeline.crawl.explore.scopes import Budget
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.scope import twins_of
from crawl_pipeline.policy.urls import Url, split
from crawl_pipeline.storage.ledger.changes import Kind, note
from crawl_pipeline.storage.ledger.ledger import Ledger, PendingUrl

_LANDED, _FELL_SHORT = "landed", "fell short"
_REMEMBERED = 50_000  # more than there can be attempts between two commits


class Aliases:
    """Knows which URL's outcome has each page, ahead of the commits."""

    def __init__(self, ledger: Ledger, seen: Seen) -> None:
        self._ledger, self._seen = ledger, seen
        self._holders: LRUCache[str, str] = LRUCache(_REMEMBERED)
        self._fell_short: LRUCache[str, bool] = LRUCache(_REMEMBERED)

    def fetched_as(self, url: str, asker: str) -> str | None:
        """Returns the URL that has reached this one, unless that is the asker, which is then being fetched again."""
        holder = self._holders.get(url) or self._ledger.note(_LANDED, url, str)
        if not holder and self._ledger.has_reached(url):
            holder = url
        return None if holder == asker else holder

    def twin_of(self, url: Url, budget: Budget) -> str | None:
        """Returns the twin that stands for this URL, if one is queued or was reached."""
        if url.origin in budget.noted.apart:
            return None
        for twin in filter(self._seen.is_wanted, twins_of(url)):
            fell_short = twin in self._fell_short or self._ledger.has_note(_FELL_SHORT, twin)
            if not fell_short and split(twin).origin not in budget.noted.apart:
                return twin
        return None

    def landed(self, url: str, on: str, finds: Finds) -> None:
        self._holders[on] = self._holders[url] = url
        if on != url:
            finds.note(note(_LANDED, on, url))

    def ended(self, visit: Visit, budget: Budget, finds: Finds) -> None:
        """Gives a twin its turn if the URL that stood for it has failed, or has led to some other page."""
        url, hops = split(visit.pending.url), visit.trail.hops
        if visit.reason in (Reason.OK, Reason.FILE) and split(hops[-1].url + visit.trail.route).target == url.target:
            return
        self._fell_short[url.href] = True
        finds.note(note(_FELL_SHORT, url.href, True))
        twin = next((twin for twin in twins_of(url) if self._seen.look_up(twin) == Reason.DUPLICATE), None)
        if twin and not self.twin_of(split(twin), budget):
            found = finds.found(split(twin), Kind.FILE if visit.pending.kind == Kind.FILE else Kind.PAGE)
            found.label, found.depth, found.priority = visit.pending.label, visit.pending.depth, visit.pending.depth
            for row in self._ledger.urls([self._ledger.id_of_discovery(twin) or 0]):  # once it is committed
                found.referrer, found.link_text, found.depth = row.referrer, row.link_text, row.depth
            budget.stored += 1
            finds.add(found)

    def sets_apart(self, url: Url, pending: PendingUrl, budget: Budget) -> bool:
        """Takes a page that showed something new. If its twin was reached before, its origin is no mirror."""
        if (url.target != "/" and pending.referrer not in twins_of(url)) or url.origin in budget.noted.apart:
            return False
        is_again, *reached = (self.fetched_as(each, asker=pending.url) for each in (url.href, *twins_of(url)))
        if is_again or not any(reached):
            return False
        budget.noted.apart.append(url.origin)
        return True
