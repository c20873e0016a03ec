"""The one way out to the web for a page or anything it needs: only what robots.txt allows gets to the sender."""

from functools import partial

from cachetools import LRUCache

from crawl_pipeline.crawl.issuers import MAX_ISSUER_BYTES, Issuers
from crawl_pipeline.crawl.requests import Requests
from crawl_pipeline.crawl.robots import Robots
from crawl_pipeline.crawl.sender import Sender
from crawl_pipeline.crawl.sharing import SharedAnswers, may_share
from crawl_pipeline.crawl.visit import Answer, Visit
from crawl_pipeline.net.exchange import Exchange, FetchError, Request
from crawl_pipeline.net.route import Route
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.pacing import REMEMBERED_HOSTS, HostHealth
from crawl_pipeline.policy.urls import Url
from crawl_pipeline.study import StudySettings

#: For one request: its robots.txt may lead to other hosts, whose chains are short too.
_MOST_REPAIRS = 3


class Door:
    """Sends a request unless its host has opted out, forbids it in robots.txt, or is plainly down.

    If the host's chain of certificates lacks an issuer, that is fetched the same way, and the request sent after it.
    """

    def __init__(self, study: StudySettings, requests: Requests, sender: Sender, robots: Robots, route: Route) -> None:
        self.requests, self.robots, self.opt_outs = requests, robots, sender.opt_outs
        self._sender, self._max_wait, self._issuers = sender, study.politeness.max_wait, Issuers(route)
        self._health: LRUCache[str, HostHealth] = LRUCache(REMEMBERED_HOSTS)
        self._shared = SharedAnswers(failures_last=study.fetch.timeout)

    async def fetch(self, request: Request, visit: Visit) -> Exchange:
        """Sends the request if every check allows it. Raises `FetchError` with the URL's reason, or `NotNow`."""
        try:
            return await self._fetch_repairing(request, visit)
        except FetchError as error:
            visit.doubts += filter(None, [error.doubt])
            raise

    async def fetch_hop(self, request: Request, visit: Visit) -> Answer:
        """Fetches one of the attempt's hops, unless another attempt was led to make the same request."""
        if may_share(request.url, visit) and not self.opt_outs.covers(request.url):
            patience = self._sender.patience(request.url.host, visit)
            answer = await self._shared.get(request, visit, partial(self._answer, request, visit), patience)
        else:
            answer = await self._answer(request, visit)
        self._sender.sightings.add(visit, request.url.host, answer.tls)  # it may have come to another attempt
        if answer.error and (doubt := answer.error.doubt):
            visit.doubts.append(doubt)
        return answer

    async def fetch_auxiliary(self, request: Request, visit: Visit, role: str) -> Exchange:
        """Fetches what serves an attempt without being one of its hops, and archives it at once."""
        return await self._sender.archived(self.fetch(request, visit), role)

    def forget_failures(self) -> None:
        """Forgets every failure that would be held against later requests, since it may have been our own."""
        self._sender.forget_failures()
        self.robots.forget_failures()
        self._issuers.forget_failures()
        self._health.clear()
        self._shared.forget_failures()

    async def _answer(self, request: Request, visit: Visit) -> Answer:
        try:
            return Answer(await self._fetch_repairing(request, visit))
        except FetchError as error:
            return Answer(error.partial, error.remembered())

    async def _fetch_repairing(self, request: Request, visit: Visit) -> Exchange:
        repairs = 0
        while True:
            try:
                return await self._fetch(request, visit)
            except FetchError as error:
                if not (issuer := error.root.issuer_url) or (repairs := repairs + 1) > _MOST_REPAIRS:
                    raise
            await self._issuers.learn(issuer, partial(self._fetch_issuer, visit))

    async def _fetch_issuer(self, visit: Visit, url: Url) -> Exchange:
        request = self.requests.new(url, visit)
        request.max_body, request.credentials = MAX_ISSUER_BYTES, []
        return await self._sender.archived(self._fetch(request, visit), "issuer")

    async def _fetch(self, request: Request, visit: Visit) -> Exchange:
        url = request.url
        self._sender.check_opt_outs(url)
        rules = await self.robots.rules_for(url, visit)
        self._sender.paces.obey_crawl_delay(url.host, rules.crawl_delay)  # even if forbidden: another shard may be next
        if not rules.allows(url):
            raise FetchError(Reason.ROBOTS_DENIED, f"forbidden by {url.origin}/robots.txt")
        if rules.crawl_delay > self._max_wait:
            raise FetchError(Reason.WAIT_TOO_LONG, f"{url.host} asks for a Crawl-delay of {rules.crawl_delay:g} s")

        health = self._health.setdefault(url.origin, HostHealth())
        if health.should_skip():
            why = f"{url.host} had not answered {health.silences} times running"
            skipped = FetchError.unrequested(health.reason, why)
            skipped.since = health.silent_since
            raise skipped
        try:
            exchange = await self._sender.send(request, visit)
        except FetchError as error:
            is_telling = not (error.partial or error.was_hurried or error.not_requested)
            if error.reason in (Reason.TIMEOUT, Reason.CONNECT_ERROR) and is_telling:
                health.fell_silent(error.reason, error.root.since)
            raise
        health.answered()
        return exchange
