"""One try at one URL: its redirects and forwards, under each spelling that it needs."""

import math
from collections.abc import Sequence

from crawl_pipeline.archive.writer import base32
from crawl_pipeline.crawl.cookies import add_cookies
from crawl_pipeline.crawl.door import Door
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.history import Earlier, History
from crawl_pipeline.crawl.requests import redirect_target
from crawl_pipeline.crawl.spellings import try_spellings
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.net.content import StoredResponse
from crawl_pipeline.net.exchange import Exchange, FetchError
from crawl_pipeline.outcomes import REDIRECTS, Reason, reason_for_status
from crawl_pipeline.parse.signs import signs_of
from crawl_pipeline.policy.sites import HostList
from crawl_pipeline.policy.urls import Url, split
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.study import StudySettings


class Fetcher:
    """Makes an attempt's requests, hop by hop and spelling by spelling."""

    def __init__(self, study: StudySettings, door: Door, history: History, explorers: Sequence[Explorer]) -> None:
        self._study, self._door, self._history = study, door, history
        self._explorers, self._max_redirects = explorers, study.fetch.max_redirects
        self._allowed = None if study.fetch.allowed_hosts is None else HostList(study.fetch.allowed_hosts)

    async def fetch(self, visit: Visit) -> None:
        """Fetches the URL, and leaves the reason in the visit. After `NotNow`, a later call goes on from its trail."""
        if not visit.pending.bare:
            await self._try(visit)
            return
        # Before the last attempt, what follows a timeout can only stand for now, and so is worth less waiting for.
        is_last = visit.pending.attempts + 1 >= self._study.retry.attempts
        await try_spellings(visit, self._try, visit.timeout if is_last else self._door.requests.connect_timeout(visit))
        visit.answer_timeout = visit.whole_timeout = math.inf

    async def _try(self, visit: Visit) -> FetchError | None:
        try:
            visit.reason = await self._follow(visit)
        except FetchError as error:
            visit.reason, visit.detail, visit.findings.challenge = error.reason, error.detail, error.root.challenge
            return error.remembered()
        return None

    async def _follow(self, visit: Visit) -> str:
        trail = visit.trail
        while True:
            url = split(trail.next_url)
            earlier = self._earlier(url, visit)
            exchange = await self._hop(url, earlier, visit)
            if exchange.status in REDIRECTS:
                trail.next_url = self._checked(redirect_target(exchange), visit)
                continue
            if exchange.status != 304 or not (earlier and earlier.conditions()):
                response: Exchange | StoredResponse = exchange
                is_whole = exchange.status == 200 and not exchange.truncated
                if earlier and is_whole and earlier.original.digest == base32(exchange.payload_sha1):
                    visit.mark_revisit(earlier.original)
            elif original := await self._history.response(url.href):
                visit.mark_revisit(earlier.original, inherited=original.headers)
                response = original
            else:  # the original has been lost and is now forgotten, so the page is asked for again, in full
                continue
            signs = signs_of(url, response)
            if signs.forwards_to and self._follows_forward(signs.forwards_to, visit):
                trail.next_url = signs.forwards_to
                continue
            visit.note(signs)
            if (reason := reason_for_status(response.status)) == Reason.OK and self._explorers:
                visit.page = FetchedPage(url.href, response, self._study)
            return reason

    def _checked(self, target: Url, visit: Visit) -> str:
        """Returns the URL of the next hop, or raises if the attempt may not go there."""
        if len(visit.trail.hops) > self._max_redirects:
            raise FetchError(Reason.TOO_MANY_REDIRECTS, f"more than {self._max_redirects} redirects")
        if self._allowed and target.host != split(visit.pending.url).host and not self._allowed.covers(target):
            raise FetchError(Reason.OUT_OF_SCOPE, f"redirects to {target.host}, outside fetch.allowed_hosts")
        for explorer in self._explorers:
            explorer.check_redirect(target, visit)
        return target.href

    def _follows_forward(self, href: str, visit: Visit) -> bool:
        """Says whether to go on. If not, as in a circle or at the edge of the scope, the forwarding page stands."""
        if not self._study.fetch.follow_forwards or visit.pending.kind not in (Kind.SEED, Kind.PAGE, Kind.FEED):
            return False
        if any(hop.url == href and hop.status not in REDIRECTS for hop in visit.trail.hops):
            return False
        try:
            return bool(self._checked(split(href), visit))
        except FetchError:
            return False

    def _earlier(self, url: Url, visit: Visit) -> Earlier | None:
        is_feed = self._study.mode == "feed" and visit.pending.kind in (Kind.SEED, Kind.FEED)
        return self._history.capture(url.href) if self._study.revisit or is_feed else None

    async def _hop(self, url: Url, earlier: Earlier | None, visit: Visit) -> Exchange:
        request = self._door.requests.new(url, visit)
        if earlier:
            request.headers += earlier.conditions()
        for explorer in self._explorers:
            explorer.prepare(request, visit)
        if visit.trail.hops or visit.kept_cookies:
            add_cookies(request, visit.kept_cookies, visit.trail.hops)
        answer = await self._door.fetch_hop(request, visit)
        exchange, error = answer.exchange, answer.error
        where = f"after a redirect to {url.href[:200]}: " if visit.trail.hops and not exchange else ""
        if exchange:
            visit.add(exchange, answer)
            if not error or exchange.status in REDIRECTS:  # a browser does not wait for a redirect's body either
                return exchange
        assert error
        if not exchange:
            visit.add_unanswered(url, error)
        visit.findings.not_requested |= error.not_requested
        own = FetchError(error.reason, where + error.detail, error.phase, cause=error)  # other attempts may share it
        own.host = error.host
        raise own
