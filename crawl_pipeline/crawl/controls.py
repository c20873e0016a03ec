"""Asking whether our own network and resolver work, of hosts that are known to be up.

Hosts that answered earlier in the wave are controls that every study has. They are looked up and connected to, and sent
no request. A study's `canary` is the better control, and takes their place.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
from cachetools import LRUCache

from crawl_pipeline.crawl.opt_outs import OptOuts
from crawl_pipeline.crawl.throttle import Throttle
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net.client import Client
from crawl_pipeline.net.dial import has_route
from crawl_pipeline.net.dns import Resolver, made_up_name
from crawl_pipeline.net.exchange import Exchange, FetchError, Request, Timings
from crawl_pipeline.net.guard import public_only
from crawl_pipeline.net.headers import Headers
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.sites import is_address, site_of
from crawl_pipeline.policy.urls import Url, parse, split
from crawl_pipeline.storage.formats import Versioned, encode, load
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.lease import Lease
from crawl_pipeline.study import StudySettings

T = TypeVar("T")

_MOST_HOSTS = 8
#: Fewer may well have gone down together by themselves.
_ENOUGH_TO_BE_SURE = 3
_TIMEOUT = 5.0
#: A connection that takes this much longer than the wave's quickest has met a queue or a lost packet.
_PROMPT_SECONDS = 0.5
_ROUND_TRIPS_OF_A_HANDSHAKE = 3  # at most, with a long chain
_BUSY_SECONDS = 1.0
_SAVE_SECONDS = 60.0


class Trouble(NamedTuple):
    """Why our side seems to be out."""

    cause: str
    is_certain: bool = True


class _Host(msgspec.Struct, frozen=True):
    origin: str
    address: str | None  #: unknown through a proxy


class _Known(Versioned):
    """What a wave's shards have learnt, for its later passes and shards."""

    hosts: dict[str, _Host] = {}  #: by site, the latest last
    judges_new_names: bool = False  #: the resolver has given a verdict on a made-up name
    quickest_connect: float | None = None


class Controls:
    """Collects the hosts that answer, and asks them or the canary."""

    def __init__(
        self,
        study: StudySettings,
        lease: Lease,
        resolver: Resolver,
        client: Client,
        headers: Headers,
        opt_outs: OptOuts,
        throttle: Throttle,
    ) -> None:
        self._study, self._store, self._key = study, lease.store, layout.controls(lease.wave)
        self._resolver, self._client, self._headers = resolver, client, headers
        self._opt_outs, self._throttle = opt_outs, throttle
        self.canary = parse(study.canary) if study.canary else None
        self._known, self._saved = _Known(), b""
        self._has_given_up = False
        self._quickest_canary = math.inf
        self._last_prompt = -math.inf  # when the latest connection began that was made without delay
        self._left_alone: LRUCache[str, bool] = LRUCache(10_000)
        self._unroutable: dict[str, None] = {}
        self._adopt(self._stored())

    def answered(self, exchange: Exchange) -> None:
        """Takes a host that has answered over a new connection as a control."""
        tls, hosts, timings = exchange.tls, self._known.hosts, exchange.timings
        if not self._can_ask(host := _Host(exchange.url.origin, exchange.address)):
            return
        if self._lateness(timings) < _PROMPT_SECONDS:
            self._last_prompt = max(self._last_prompt, time.monotonic() - timings.total)
        if (site := site_of(exchange.url.host)) in self._left_alone or (tls and (tls.problem or tls.chain_repaired)):
            return
        hosts.pop(site, None)
        hosts[site] = host
        if len(hosts) > _MOST_HOSTS:  # they should not all depend on one server
            at_address = Counter(host.address for host in hosts.values())
            del hosts[max(hosts, key=lambda site: at_address[hosts[site].address])]

    def leave_alone(self, host: str) -> None:
        self._left_alone[site := site_of(host)] = True
        self._known.hosts.pop(site, None)

    def found_no_route(self, addresses: Sequence[str]) -> None:
        if len(self._unroutable) < _ENOUGH_TO_BE_SURE:
            self._unroutable |= dict.fromkeys(addresses[:1])

    def give_up(self) -> None:
        """Takes the hosts for dead."""
        self._known.hosts, self._resolver.last_found, self._has_given_up = {}, None, True
        self._unroutable.clear()

    async def ask(self, *, about_names: bool) -> Trouble | None:
        """Says what is wrong on our side, if anything. The resolver is asked only if `about_names`."""
        if len(self._known.hosts) < _ENOUGH_TO_BE_SURE and not self.canary:  # another shard may know more
            self._adopt(await asyncio.to_thread(self._stored))
        questions = [self.ask_canary() if self.canary else self._ask_hosts()]
        if about_names and not self._study.network.proxy_may_resolve:
            questions.append(self._ask_resolver())
        return max(filter(None, await asyncio.gather(*questions)), key=lambda each: each.is_certain, default=None)

    async def ask_canary(self) -> Trouble | None:
        """Requests the canary, after a new lookup and over a new connection."""
        assert self.canary
        url, network, timeout = self.canary, self._study.network, self._study.fetch.timeout
        try:
            try:
                addresses = await self._resolver.resolve(url.host, timeout, fresh=True)
            except FetchError:
                if not network.proxy_may_resolve:
                    raise
                addresses = ()
            self._client.close_idle(url.host)
            request = Request(url, self._headers, timeout=timeout, max_body=65536)
            answer = await self._client.send(request, addresses if network.allow_private else public_only(addresses))
        except FetchError as error:
            return Trouble(f"the canary failed: {error.reason}, {error.detail}")
        self._quickest_canary = min(self._quickest_canary, seconds := answer.timings.connect or 0)
        if (late := seconds - self._quickest_canary - self._throttle.lag) > _PROMPT_SECONDS:
            self._throttle.queued(late)
        return None if 200 <= answer.status < 400 else Trouble(f"the canary failed: it answered {answer.status}")

    async def keep(self) -> None:
        """Stores what is known: soon after the first hosts have answered, and then now and then."""
        saved_at, saved_hosts = time.monotonic(), len(self._known.hosts)
        while True:
            await asyncio.sleep(0.2)
            hosts = min(len(self._known.hosts), _ENOUGH_TO_BE_SURE)
            if hosts > saved_hosts or time.monotonic() > saved_at + _SAVE_SECONDS:
                saved_at, saved_hosts = time.monotonic(), hosts
                await self.save()

    async def save(self) -> None:
        quickest, self._known.judges_new_names = self._throttle.line.quickest_connect, self._resolver.judges_new_names
        self._known.quickest_connect = quickest if math.isfinite(quickest) else None
        if (self._known.hosts or self._has_given_up) and (data := encode(self._known)) != self._saved:
            self._saved = data
            with suppress(OwnFault):  # the ledger's writes will report a store that is out
                await asyncio.to_thread(self._store.put, self._key, data)

    def _stored(self) -> _Known:
        with suppress(OwnFault):  # a damaged file is written anew
            return load(self._store, self._key, _Known) or _Known()
        return _Known()

    def _adopt(self, stored: _Known) -> None:
        if not self._has_given_up:
            hosts = (stored.hosts | self._known.hosts).items()
            usable = [(site, host) for site, host in hosts if self._can_ask(host) and site not in self._left_alone]
            self._known.hosts = dict(usable[-_MOST_HOSTS:])
        self._resolver.judges_new_names |= stored.judges_new_names
        line = self._throttle.line
        line.quickest_connect = min(line.quickest_connect, stored.quickest_connect or math.inf)

    def _can_ask(self, host: _Host) -> bool:
        """Says whether a connection would reach it. Without a tunnel, one through a proxy ends at the proxy."""
        return host.origin.startswith("https:") if self._study.network.proxy else host.address is not None

    def _hosts(self) -> list[tuple[Url, str | None]]:
        """Returns the controls, beginning with another one each time."""
        if hosts := self._known.hosts:
            first = next(iter(hosts))
            hosts[first] = hosts.pop(first)
        pairs = ((split(f"{host.origin}/"), host.address) for host in reversed(hosts.values()))
        return [(url, address) for url, address in pairs if not self._opt_outs.covers(url)]

    async def _ask_hosts(self) -> Trouble | None:
        if await self._crawl_connects():
            return None
        if not (hosts := self._hosts()):
            if self._has_given_up or not self._unroutable or any(map(has_route, self._unroutable)):
                return None
            return Trouble("this machine has no route to the sites", len(self._unroutable) >= _ENOUGH_TO_BE_SURE)
        lateness: list[float] = []

        async def connect(host: tuple[Url, str | None]) -> None:
            (url, address), timings = host, Timings(None, None, None, 0)
            request = Request(url, self._headers, timeout=_TIMEOUT + 2 * self._throttle.lag, max_body=0)
            await self._client.knock(request, (address,) if address else (), timings)
            self._throttle.line.connected(time.monotonic(), timings.connect or 0, self._throttle.lag)
            if (late := self._lateness(timings)) > _PROMPT_SECONDS:
                lateness.append(late)
                raise FetchError(Reason.TIMEOUT, "late")

        if not (failures := await self._all_fail(connect, hosts)):
            return None
        if lateness:
            self._throttle.queued(min(lateness))
            return None
        if time.monotonic() < self._throttle.last_heard + 1 and failures[0].reason == Reason.TIMEOUT:
            self._throttle.queued(_TIMEOUT)  # the line is not dead but jammed, and would be again
        are_many = len({address or url.host for url, address in hosts}) >= _ENOUGH_TO_BE_SURE
        is_certain = are_many or any(failure.is_ours for failure in failures)
        if not is_certain and not all(failure.is_passing for failure in failures):  # a refusal has crossed the network
            return None
        return Trouble(f"hosts that had answered could not be reached: {failures[0].detail}", is_certain)

    async def _crawl_connects(self) -> bool:
        """Waits briefly for an answer over one of a busy crawl's own new connections, which spares the controls."""
        asked = time.monotonic()
        while asked - _BUSY_SECONDS < self._last_prompt < asked and time.monotonic() < asked + _BUSY_SECONDS:
            if not self._throttle.in_flight:
                break
            await asyncio.sleep(0.05)
        return self._last_prompt >= asked

    def _lateness(self, timings: Timings) -> float:
        slowest_step = max(timings.connect or 0, (timings.tls or 0) / _ROUND_TRIPS_OF_A_HANDSHAKE)
        return slowest_step - self._throttle.line.quickest_connect - self._throttle.lag

    async def _ask_resolver(self) -> Trouble | None:
        """Asks for names that exist, and for one that no cache can have."""
        names = [url.host for url, _ in self._hosts() if not is_address(url.host)]
        names = [] if self.canary else names or list(filter(None, [self._resolver.last_found]))
        unjudged, failures = await asyncio.gather(self._ask_made_up_names(), self._all_fail(self._look_up, names))
        if unjudged:
            cause = f"names could not be looked up: {unjudged[0].detail}"
            if failures or self._resolver.judges_new_names or not (names or self.canary or self._has_given_up):
                return Trouble(cause)
            # It may know only an intranet's names. Or, if no host has answered either, only those in its cache.
            if not (self._known.hosts or self.canary or self._has_given_up):
                return Trouble(cause, is_certain=False)
        if not failures:
            return None
        cause = f"names that had been found were not found again: {failures[0].detail}"
        return Trouble(cause, is_certain=len(names) >= _ENOUGH_TO_BE_SURE)

    async def _ask_made_up_names(self) -> list[FetchError]:
        async def judge(name: str) -> None:
            try:
                await self._look_up(name)
            except FetchError as error:
                if error.is_passing:
                    raise
            self._resolver.judges_new_names = True

        return await self._all_fail(judge, [made_up_name() for _ in range(3)])

    async def _look_up(self, name: str) -> None:
        await self._resolver.resolve(name, _TIMEOUT + 2 * self._throttle.lag, fresh=True)

    async def _all_fail(self, ask: Callable[[T], Awaitable[None]], each: Sequence[T]) -> list[FetchError]:
        """Asks the first, and the others too unless that soon succeeds. Returns their errors, or none if one does."""

        async def failure_of(one: T) -> FetchError | None:
            try:
                await ask(one)
            except FetchError as error:
                return error
            return None

        tasks = [asyncio.create_task(failure_of(one)) for one in each[:1]]
        try:
            if not tasks or any(not task.result() for task in (await asyncio.wait(tasks, timeout=self._head_start))[0]):
                return []
            tasks += [asyncio.create_task(failure_of(one)) for one in each[1:]]
            failures = []
            for done in asyncio.as_completed(tasks):
                if not (failure := await done):
                    return []
                failures.append(failure)
            return failures
        finally:
            for task in tasks:
                task.cancel()

    @property
    def _head_start(self) -> float:
        return 1 + 2 * self._throttle.lag
