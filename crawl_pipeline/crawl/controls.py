"""Asking whether our own network and resolver work, of hosts that are known to be up.

Hosts that answered earlier in the wave are controls that every study has. They are looked up and connected to, and sent
no request. A study's `canary` is the better control, and takes their place.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from crawl_pipeline.crawl.known_hosts import ENOUGH_TO_BE_SURE, KnownHosts
from crawl_pipeline.crawl.throttle import Throttle
from crawl_pipeline.net.client import Client
from crawl_pipeline.net.dial import has_route
from crawl_pipeline.net.dns import Resolver, made_up_name
from crawl_pipeline.net.exchange import FetchError, Request, Timings
from crawl_pipeline.net.guard import public_only
from crawl_pipeline.net.headers import Headers
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.sites import is_address
from crawl_pipeline.policy.urls import Url, parse
from crawl_pipeline.study import StudySettings

T = TypeVar("T")

_TIMEOUT = 5.0
_BUSY_SECONDS = 1.0


class Trouble(NamedTuple):
    """Why our side seems to be out."""

    cause: str
    is_certain: bool = True


class Controls:
    """Asks the known hosts or the canary, and the resolver."""

    def __init__(
        self,
        study: StudySettings,
        known: KnownHosts,
        resolver: Resolver,
        client: Client,
        headers: Headers,
        throttle: Throttle,
    ) -> None:
        self._study, self.known, self._resolver, self._client = study, known, resolver, client
        self._headers, self._throttle = headers, throttle
        self.canary = parse(study.canary) if study.canary else None
        self._quickest_canary = math.inf

    async def ask(self, *, about_names: bool) -> Trouble | None:
        """Says what is wrong on our side, if anything. The resolver is asked only if `about_names`."""
        if not self.canary:
            await self.known.learn_from_other_shards()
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
        self._quickest_canary = min(self._quickest_canary, answer.timings.connect or 0)
        if late := self._throttle.lateness(answer.timings, self._quickest_canary):
            self._throttle.queued(late)
        return None if 200 <= answer.status < 400 else Trouble(f"the canary failed: it answered {answer.status}")

    async def _ask_hosts(self) -> Trouble | None:
        if await self._crawl_connects():
            return None
        if not (hosts := self.known.in_turn()):
            if not (addresses := self.known.unroutable) or any(map(has_route, addresses)):
                return None
            return Trouble("this machine has no route to the sites", len(addresses) >= ENOUGH_TO_BE_SURE)
        lateness: list[float] = []

        async def connect(host: tuple[Url, str | None]) -> None:
            (url, address), timings = host, Timings(None, None, None, 0)
            request = Request(url, self._headers, timeout=_TIMEOUT + 2 * self._throttle.lag, max_body=0)
            await self._client.knock(request, (address,) if address else (), timings)
            self._throttle.line.connected(time.monotonic(), timings.connect or 0, self._throttle.lag)
            if late := self._throttle.lateness(timings):
                lateness.append(late)
                raise FetchError(Reason.TIMEOUT, "late")

        if not (failures := await self._all_fail(connect, hosts)):
            return None
        if lateness:
            if len(hosts) >= ENOUGH_TO_BE_SURE:
                self._throttle.queued(min(lateness))
            return None
        if time.monotonic() < self._throttle.last_heard + 1 and failures[0].reason == Reason.TIMEOUT:
            self._throttle.queued(_TIMEOUT)  # the line is not dead but jammed, and would be again
        are_many = len({address or url.host for url, address in hosts}) >= ENOUGH_TO_BE_SURE
        is_certain = are_many or any(failure.is_ours for failure in failures)
        if not is_certain and not all(failure.is_passing for failure in failures):  # a refusal has crossed the network
            return None
        return Trouble(f"hosts that had answered could not be reached: {failures[0].detail}", is_certain)

    async def _crawl_connects(self) -> bool:
        """Waits briefly for an answer over one of a busy crawl's own new connections, which spares the controls."""
        asked = time.monotonic()
        while asked - _BUSY_SECONDS < self.known.last_prompt < asked and time.monotonic() < asked + _BUSY_SECONDS:
            if not self._throttle.in_flight:
                break
            await asyncio.sleep(0.05)
        return self.known.last_prompt >= asked

    async def _ask_resolver(self) -> Trouble | None:
        """Asks for names that exist, and for one that no cache can have."""
        names = [url.host for url, _ in self.known.in_turn() if not is_address(url.host)][:ENOUGH_TO_BE_SURE]
        names = [] if self.canary else names or list(filter(None, [self._resolver.last_found]))
        unjudged, failures = await asyncio.gather(self._ask_made_up_names(), self._all_fail(self._look_up, names))
        if unjudged:
            cause = f"names could not be looked up: {unjudged[0].detail}"
            if failures or self._resolver.judges_new_names or not (names or self.canary or self.known.are_given_up):
                return Trouble(cause)
            # It may know only an intranet's names. Or, if no host has answered either, only those in its cache.
            if not (len(self.known) or self.canary or self.known.are_given_up):
                return Trouble(cause, is_certain=False)
        if not failures:
            return None
        cause = f"names that had been found were not found again: {failures[0].detail}"
        return Trouble(cause, is_certain=len(names) >= ENOUGH_TO_BE_SURE)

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
