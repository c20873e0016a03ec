"""Sending one request politely: opt-outs, the address guard, then the host's turn. robots.txt comes this way too."""

import math
import time
import zlib
from collections.abc import Awaitable
from itertools import cycle

from cachetools import LRUCache

from crawl_pipeline.crawl.known_hosts import KnownHosts
from crawl_pipeline.crawl.opt_outs import OptOuts
from crawl_pipeline.crawl.recorder import Recorder
from crawl_pipeline.crawl.scheduler import Scheduler
from crawl_pipeline.crawl.throttle import Throttle
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.client import Client
from crawl_pipeline.net.dns import Resolver
from crawl_pipeline.net.exchange import Exchange, FetchError, Phase, Request
from crawl_pipeline.net.guard import public_only
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.pacing import Pace, retry_after
from crawl_pipeline.policy.sites import site_of
from crawl_pipeline.policy.urls import Url
from crawl_pipeline.storage.gate.turns import TurnRequest
from crawl_pipeline.storage.ledger.changes import note
from crawl_pipeline.storage.ledger.ledger import Ledger
from crawl_pipeline.study import StudySettings

#: The first few `nxdomain` answers of a pass are checked again, and after that one name in this many, until one
#: turns out to be false.
_ALWAYS_RECHECKED, _RECHECK_ONE_IN = 5, 20

REMEMBERED_HOSTS = 50_000
_HOLD_MARGIN = 5.0


class Sender:
    """Looks a host up, sends a request in its turn, and learns from the answer how long the host should rest."""

    def __init__(
        self,
        study: StudySettings,
        ledger: Ledger,
        recorder: Recorder,
        scheduler: Scheduler,
        resolver: Resolver,
        client: Client,
        opt_outs: OptOuts,
        known: KnownHosts,
        throttle: Throttle,
    ) -> None:
        self._delay, self._max_wait = study.politeness.delay, study.politeness.max_wait
        self._recorder, self._scheduler, self._client = recorder, scheduler, client
        self._resolver, self._guarded = resolver, not study.network.allow_private
        self._proxy_may_resolve = study.network.proxy_may_resolve
        self.opt_outs, self._known, self._throttle = opt_outs, known, throttle
        self._rechecks, self._always_rechecked = 0, float(_ALWAYS_RECHECKED)
        self._gone: LRUCache[str, bool] = LRUCache(10_000)
        self._paces: LRUCache[str, Pace] = LRUCache(REMEMBERED_HOSTS)
        # A page's subresources do not wait for the delay. They share a few turns of their own at each host.
        self._extra_queues = [f"#{number}" for number in range(study.browser.per_host * (study.render != "never"))]
        self._next_extra_queue = cycle(self._extra_queues)
        lengths = dict(ledger.notes("pause length", float))  # they bound a pause, should the clock have been set back
        for host, until in ledger.notes("pause", float):
            if (left := min(until - time.time(), lengths.get(host, math.inf))) > 0:
                self._pause(host, left)

    async def send(self, request: Request, visit: Visit) -> Exchange:
        """Waits for the host's turn, and sends the request. Raises `FetchError` or `NotNow`."""
        url, host = request.url, request.url.host
        self.check_opt_outs(url)
        addresses, lookup_time = await self._addresses(host, visit)
        pace = self._paces.setdefault(host, Pace())
        extra_queue = next(self._next_extra_queue) if visit.is_subresource and url.target != "/robots.txt" else ""
        address, hold = min(addresses, default=None), request.timeout + _HOLD_MARGIN
        rest = pace.backoff if extra_queue else pace.rest(self._delay, self._max_wait)
        turn = TurnRequest(host + extra_queue, site_of(host), address, hold, rest)
        # An attempt waits as long as need be in its own host's queue. Elsewhere it is parked rather than wait long.
        finishing = bool(visit.reason)
        patience = None if finishing or host == visit.pending.host else 2 + 2 * self._delay
        await self._scheduler.take(turn, visit.pending.id, patience=patience, finishing=finishing)
        began, timeout = time.monotonic(), request.timeout
        try:
            self.check_opt_outs(url)  # the wait may have been long
            request.timeout = max(timeout - lookup_time, 0.001)
            exchange = await self._client.send(request, addresses)
            self._learn(exchange, pace)
            self._throttle.observe(exchange, timeout)
            if exchange.timings.connect is not None:
                visit.opened[url.origin] = exchange.timings
                self._known.answered(exchange)
            return exchange
        except FetchError as error:
            error.host, error.since = host, began
            if error.is_ours:
                self._known.found_no_route(addresses)
            if error.partial:
                self._learn(error.partial, pace)
                self._throttle.observe(error.partial, timeout, error)
            raise
        finally:
            pace.last_response = time.monotonic()
            rest = pace.backoff if extra_queue else pace.rest(self._delay, self._max_wait)
            self._scheduler.give_back(turn, pace.last_response + rest)

    async def archived(self, sending: Awaitable[Exchange], role: str) -> Exchange:
        """Awaits a request that is not one of an attempt's hops, and archives whatever comes at once."""
        try:
            exchange = await sending
        except FetchError as error:
            if error.partial:
                self._recorder.archive(error.partial, role)
            raise
        self._recorder.archive(exchange, role)
        return exchange

    def obey_crawl_delay(self, host: str, crawl_delay: float) -> None:
        if not 0 < crawl_delay <= self._max_wait:
            return
        if crawl_delay > (pace := self._paces.setdefault(host, Pace())).crawl_delay:
            pace.crawl_delay = crawl_delay
            if pace.last_response:  # its rest was reckoned before the rules were known
                self._scheduler.pause(host, pace.last_response + crawl_delay)

    def check_opt_outs(self, url: Url) -> None:
        if self.opt_outs.file and self.opt_outs.covers(url):
            raise FetchError(Reason.OPTED_OUT, f"{url.host} is in the opt-out file", Phase.RESPONSE)

    def forget_failures(self) -> None:
        self._resolver.forget_failures()

    def _pause(self, host: str, seconds: float) -> None:
        for queue in ("", *self._extra_queues):
            self._scheduler.pause(host + queue, time.monotonic() + seconds)

    def _learn(self, exchange: Exchange, pace: Pace) -> None:
        pace.answered(exchange.status, exchange.timings.first_byte or 0)
        asked = exchange.header("retry-after") if exchange.status >= 400 else None
        if asked or exchange.status == 429:
            self._known.leave_alone(exchange.url.host)
        if asked:
            host, now = exchange.url.host, time.time()
            self._pause(host, seconds := retry_after(asked, exchange.header("date"), now))
            self._recorder.add(note("pause", host, now + seconds), note("pause length", host, seconds))

    async def _addresses(self, host: str, visit: Visit) -> tuple[tuple[str, ...], float]:
        """Returns a host's addresses as far as the guard allows them, and the seconds that the lookup took."""
        addresses, seconds = self._resolver.cached(host), 0.0
        if addresses is None:
            began = time.monotonic()
            try:
                addresses, seconds = await self._resolver.timed(host, visit.timeout)
            except FetchError as error:
                if self._proxy_may_resolve:
                    return (), 0.0
                if error.reason == Reason.NXDOMAIN and await self._exists_after_all(host, visit):
                    error = FetchError(
                        Reason.DNS_ERROR, "NXDOMAIN at first, but a second lookup found the name", Phase.DNS
                    )
                error.host, error.since = host, began
                raise error from None
            visit.trail.dns_time = (visit.trail.dns_time or 0) + seconds
        return (public_only(addresses) if self._guarded else addresses), seconds

    async def _exists_after_all(self, host: str, visit: Visit) -> bool:
        """Looks a sample of the names that do not exist up again, past every cache."""
        sampled = self._rechecks < self._always_rechecked or zlib.crc32(host.encode()) % _RECHECK_ONE_IN == 0
        if not sampled or self._gone.get(host):
            return False
        self._rechecks += 1
        verdict = await self._resolver.recheck(host, visit.timeout)
        if visit.findings.dns_recheck != "resolved":
            visit.findings.dns_recheck = verdict
        if verdict == "resolved":
            self._always_rechecked = math.inf
            self._resolver.forget_failures()
        else:
            self._gone[host] = True
        return verdict == "resolved"
