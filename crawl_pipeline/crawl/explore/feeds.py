"""Feed mode: finding each seed's feed, and fetching the items that no earlier wave has."""

import asyncio
import re
import time
from urllib.parse import unquote

from crawl_pipeline.crawl.explore.discoveries import Finds, Seen
from crawl_pipeline.crawl.explore.explorer import FollowingExplorer
from crawl_pipeline.crawl.explore.scopes import Budget, Scopes
from crawl_pipeline.crawl.history import History
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.net.exchange import Request
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.parse.feeds import MAX_FEED_BYTES, Enclosure, Feed
from crawl_pipeline.parse.link_list import Link
from crawl_pipeline.policy.media import kind_of_type, kind_of_url, may_be_a_page
from crawl_pipeline.policy.urls import Url, canonical_href, split
from crawl_pipeline.storage.ledger.changes import Change, Found, Kind, Settled
from crawl_pipeline.storage.ledger.ledger import PendingUrl
from crawl_pipeline.study import StudySettings

LONGEST_TTL = 7 * 86400
_FEEDS = (Kind.SEED, Kind.FEED)

# A seed may be a page. Plain XML comes after HTML, or some sites would answer with their API.
_ACCEPT = (
    "application/rss+xml,application/atom+xml,application/feed+json,application/rdf+xml;q=0.9,"
    "text/html;q=0.8,application/xhtml+xml;q=0.8,application/xml;q=0.7,text/xml;q=0.7,*/*;q=0.5"
)
_COMMENTS = re.compile(
    r"(?<![a-z])(?:(?:with)?comm?ent(?:s|i|aires?|[aá]ri[oi]s?|arii)?(?:feed|rss)?|reacties|replies|yorum(?:lar)?)(?![a-z])"
    r"|komm?ent[aá][rř]|комм?ентар|コメント|评论|評論|留言|댓글"
)


class FeedExplorer(FollowingExplorer):
    """Follows a seed to its feed, and a feed to its items."""

    def __init__(self, study: StudySettings, scopes: Scopes, seen: Seen, pass_number: int, history: History) -> None:
        super().__init__(study, scopes, seen, pass_number)
        self._history = history
        self._has_own_accept = any(name.lower() == "accept" for name in study.fetch.headers)
        self._reading = asyncio.Lock()

    async def screen(self, pending: PendingUrl) -> list[Change] | None:
        if pending.kind in _FEEDS and not pending.attempts and (ttl := await self._unexpired_ttl(pending.url)):
            return [Settled(pending.id, Reason.NOT_DUE, f"the feed asks to be read once in {ttl / 60:g} minutes")]
        return await super().screen(pending)

    def prepare(self, request: Request, visit: Visit) -> None:
        if visit.pending.kind == Kind.FILE:  # An enclosure's URL need not show its kind.
            request.timeout = max(request.timeout, self.study.files.timeout)
        elif visit.pending.kind in _FEEDS:
            request.max_body, request.body_limit = max(request.max_body, MAX_FEED_BYTES), None
            if not self._has_own_accept:
                request.headers = [(name, _ACCEPT if name == "Accept" else value) for name, value in request.headers]

    async def inspect(self, visit: Visit) -> None:
        await super().inspect(visit)
        if visit.pending.kind not in _FEEDS or not (page := visit.page):
            return
        if feed := await self._read(page):
            if feed.truncated or (visit.last_fetched and visit.last_fetched.exchange.truncated):
                visit.detail = f"the feed was read only in part (items read: {len(feed.items):,})"
        elif not _feed_of(page):
            visit.detail = "not a feed, and it names none"

    def follow(self, page: FetchedPage, budget: Budget, finds: Finds) -> None:
        if finds.pending.kind not in _FEEDS:
            return
        if page.feed and self.study.feeds.fetch_items:
            items = page.feed.items
            enclosed = {file.url: file for item in items for file in item.enclosures}
            listed = [(item.url, item.title) for item in items if item.url]
            listed += [(file.url, item.title) for item in items for file in item.enclosures]
            listed += self._history.owed(page.url)
            allowed = (self._found(href, title, enclosed.get(href), budget, finds) for href, title in listed)
            # What is wanted comes first, or old items and cited files would keep it out of the queue in every wave.
            for found in sorted(filter(None, allowed), key=lambda found: bool(found.reason)):
                if not self.seen.look_up(found.url):
                    finds.add_within(budget, found)
        elif (
            not page.feed
            and finds.pending.kind == Kind.SEED
            and (feed := _feed_of(page))
            and not self.seen.look_up(feed)
        ):
            finds.add_within(budget, finds.found(split(feed), Kind.FEED))

    def _found(
        self, listed: str, title: str | None, enclosure: Enclosure | None, budget: Budget, finds: Finds
    ) -> Found | None:
        href = canonical_href(listed, strip_params=self.study.fetch.strip_params)
        if not href or not budget.terms.allows(url := split(href)):
            return None
        found = finds.found(url, Kind.PAGE, title and title[:200])
        if file_kind := self._kind_of(enclosure, url):
            found.kind, found.label = Kind.FILE, file_kind
        if self._history.reached(url.href):
            found.reason = Reason.SEEN_BEFORE
        elif file_kind and file_kind not in self.study.files.fetch:
            found.reason = Reason.FILE
        return found

    def _kind_of(self, enclosure: Enclosure | None, url: Url) -> str | None:
        """Goes by a declared type and the name, either of which may make it wanted. None lets the response decide."""
        if enclosure is None:
            return None if may_be_a_page(url) else kind_of_url(url)
        wanted, declared = self.study.files.fetch, kind_of_type(enclosure.type)
        if kinds := [kind for kind in (None if declared == "other" else declared, kind_of_url(url)) if kind]:
            return min(kinds, key=lambda kind: kind not in wanted)
        is_a_page = declared is None and "html" in (enclosure.type or "")  # mostly a player
        return None if wanted and not is_a_page else "other"

    async def _read(self, page: FetchedPage) -> Feed | None:
        """Parses one feed at a time, beside the event loop: a large one takes seconds, which would fail other hosts."""
        async with self._reading:
            return await asyncio.to_thread(lambda: page.feed)

    async def _unexpired_ttl(self, url: str) -> float | None:
        reached = self._history.reached(url)
        if not reached or (age := time.time() - reached.time) > LONGEST_TTL:
            return None
        response = await self._history.response(reached.final_url)
        feed = response and await self._read(FetchedPage(reached.final_url, response, self.study))
        # A little early is on time, or a daily wave would read a daily feed only every other day.
        return feed.ttl if feed and feed.ttl and age < 0.9 * feed.ttl else None


def _feed_of(page: FetchedPage) -> str | None:
    """Returns the first feed of posts that a page names, or else of comments. Later ones are mostly other formats."""
    feeds = (link for link in page.all_links() if link.kind == "feed")
    return best.target if (best := min(feeds, key=_mentions_of_comments, default=None)) else None


def _mentions_of_comments(link: Link) -> int:
    """Counts them, since the site's own name may be one."""
    return len(_COMMENTS.findall(f"{link.text} {unquote(split(link.target).target)}".lower()))
