"""Feed mode: finding each seed's feed, and fetching the items that no earlier wave has."""

import time

from crawl_pipeline.crawl.explore.discoveries import Finds, Seen
from crawl_pipeline.crawl.explore.explorer import FollowingExplorer
from crawl_pipeline.crawl.explore.scopes import Budget, Scopes
from crawl_pipeline.crawl.history import History
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.media import kind_of_url
from crawl_pipeline.policy.urls import canonical_href, split
from crawl_pipeline.storage.ledger.changes import Change, Kind, Settled
from crawl_pipeline.storage.ledger.ledger import PendingUrl
from crawl_pipeline.study import StudySettings

LONGEST_TTL = 7 * 86400
_FEEDS = (Kind.SEED, Kind.FEED)


class FeedExplorer(FollowingExplorer):
    """Follows a seed to its feed, and a feed to its items."""

    def __init__(self, study: StudySettings, scopes: Scopes, seen: Seen, pass_number: int, history: History) -> None:
        super().__init__(study, scopes, seen, pass_number)
        self._history = history

    async def screen(self, pending: PendingUrl) -> list[Change] | None:
        if pending.kind in _FEEDS and not pending.attempts and (ttl := await self._unexpired_ttl(pending.url)):
            return [Settled(pending.id, Reason.NOT_DUE, f"the feed asks to be read once in {ttl / 60:g} minutes")]
        return await super().screen(pending)

    async def inspect(self, visit: Visit) -> None:
        await super().inspect(visit)
        if visit.pending.kind in _FEEDS and (page := visit.page) and not page.feed and not _feed_of(page):
            visit.detail = "not a feed, and it names none"

    def follow(self, page: FetchedPage, budget: Budget, finds: Finds) -> None:
        if finds.pending.kind not in _FEEDS:
            return
        if page.feed and self.study.feeds.fetch_items:
            listed = [(item.url, item.title) for item in page.feed.items if item.url]
            for href, title in (*listed, *self._history.owed(page.url)):
                self._add_item(href, title, budget, finds)
        elif (
            not page.feed
            and finds.pending.kind == Kind.SEED
            and (feed := _feed_of(page))
            and not self.seen.look_up(feed)
        ):
            finds.add_within(budget, finds.found(split(feed), Kind.FEED))

    def _add_item(self, listed: str, title: str | None, budget: Budget, finds: Finds) -> None:
        href = canonical_href(listed, strip_params=self.study.fetch.strip_params)
        if not href or self.seen.look_up(href) or not budget.terms.allows(url := split(href)):
            return
        found = finds.found(url, Kind.PAGE, title and title[:200])
        if file_kind := kind_of_url(url):
            found.kind, found.label = Kind.FILE, file_kind
        if self._history.reached(url.href):
            found.reason = Reason.SEEN_BEFORE
        elif file_kind and file_kind not in self.study.files.fetch:
            found.reason = Reason.FILE
        finds.add_within(budget, found)

    async def _unexpired_ttl(self, url: str) -> float | None:
        reached = self._history.reached(url)
        if not reached or (age := time.time() - reached.time) > LONGEST_TTL:
            return None
        response = await self._history.response(reached.final_url)
        feed = response and FetchedPage(reached.final_url, response, self.study).feed
        # A little early is on time, or a daily wave would read a daily feed only every other day.
        return feed.ttl if feed and feed.ttl and age < 0.9 * feed.ttl else None


def _feed_of(page: FetchedPage) -> str | None:
    """Returns the first feed that a page names. Later ones are mostly the same in another format, or its comments."""
    return next((link.target for link in page.all_links() if link.kind == "feed"), None)
