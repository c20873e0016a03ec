"""Feed mode: finding each seed's feed, and fetching the items that no earlier wave has."""

import time

from crawl_pipeline.crawl.explore.discoveries import Leads, Seen
from crawl_pipeline.crawl.explore.following import FollowingExplorer
from crawl_pipeline.crawl.explore.scopes import Budget, Scopes
from crawl_pipeline.crawl.frontier import PendingUrl
from crawl_pipeline.crawl.history import History
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.media import kind_of_url
from crawl_pipeline.policy.urls import InvalidUrl, canonical, split
from crawl_pipeline.storage.ledger.changes import Change, Kind, Settled
from crawl_pipeline.study import StudySettings

LONGEST_TTL = 7 * 86400
_FEEDS = (Kind.SEED, Kind.FEED)


class FeedExplorer(FollowingExplorer):
    def __init__(self, study: StudySettings, scopes: Scopes, seen: Seen, round: int, history: History) -> None:
        super().__init__(study, scopes, seen, round)
        self._history = history

    async def screen(self, job: PendingUrl) -> list[Change] | None:
        if job.kind in _FEEDS and not job.attempts and (ttl := await self._unexpired_ttl(job.url)):
            return [Settled(job.id, Reason.NOT_DUE, f"the feed asks to be read once in {ttl / 60:g} minutes")]
        return await super().screen(job)

    async def inspect(self, visit: Visit) -> None:
        await super().inspect(visit)
        if visit.job.kind in _FEEDS and (reading := visit.reading) and not reading.feed and not _feed_of(reading):
            visit.detail = "not a feed, and it names none"

    def follow(self, reading: FetchedPage, budget: Budget, leads: Leads) -> None:
        if leads.job.kind not in _FEEDS:
            return
        if reading.feed and self.study.feeds.fetch_items:
            listed = [(item.url, item.title) for item in reading.feed.items if item.url]
            for href, title in (*listed, *self._history.owed(reading.url)):
                self._add_item(href, title, budget, leads)
        elif (
            not reading.feed
            and leads.job.kind == Kind.SEED
            and (feed := _feed_of(reading))
            and not self.seen.fate(feed)
        ):
            leads.add_within(budget, leads.found(split(feed), Kind.FEED))

    def _add_item(self, href: str, title: str | None, budget: Budget, leads: Leads) -> None:
        try:
            url = canonical(href, strip_params=self.study.fetch.strip_params)
        except InvalidUrl:
            return
        if self.seen.fate(url.href) or not budget.terms.allows(url):
            return
        found = leads.found(url, Kind.PAGE, title and title[:200])
        if file_kind := kind_of_url(url):
            found.kind, found.label = Kind.FILE, file_kind
        if self._history.reached(url.href):
            found.reason = Reason.SEEN_BEFORE
        elif file_kind and file_kind not in self.study.files.fetch:
            found.reason = Reason.FILE
        leads.add_within(budget, found)

    async def _unexpired_ttl(self, url: str) -> float | None:
        reached = self._history.reached(url)
        if not reached or (age := time.time() - reached.time) > LONGEST_TTL:
            return None
        response = await self._history.response(reached.final_url)
        feed = response and FetchedPage(reached.final_url, response, self.study).feed
        # A little early is on time, or a daily wave would read a daily feed only every other day.
        return feed.ttl if feed and feed.ttl and age < 0.9 * feed.ttl else None


def _feed_of(page: FetchedPage) -> str | None:
    """The first that it names. Later ones are mostly the same in another format, or its comments."""
    return next((link.target for link in page.all_links() if link.kind == "feed"), None)
