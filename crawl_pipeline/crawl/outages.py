"""Telling our own outage from the web's.

A network failure is not recorded until the canary has answered after it. If the canary fails instead, the failure is
taken back: its URL is pending again, and has lost none of its attempts.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.client import Client
from crawl_pipeline.net.dns import Resolver
from crawl_pipeline.net.exchange import FetchError, Request
from crawl_pipeline.net.guard import public_only
from crawl_pipeline.policy.urls import parse
from crawl_pipeline.storage.wave.heads import STALLED, Gap
from crawl_pipeline.study import StudySettings

STALL_SECONDS = 3.0

_ROUTINE_SECONDS = 60.0
_AFTER_ONE_FAILURE_SECONDS = 5.0
_SHORTEST_GAP_SECONDS = 1.0
_BUNCH = 3
_MOST_HELD = 2000

log = logging.getLogger(__name__)


class Stalls:
    """It watches the running event loop for as long as that lasts."""

    def __init__(self, stalled: Callable[[Gap], None]) -> None:
        self._stalled = stalled
        self._seen, self._resumed = time.time(), 0.0
        self._watch()

    def tick(self) -> None:
        seen, self._seen = self._seen, time.time()
        if self._seen - seen > STALL_SECONDS:
            self._resumed = self._seen
            self._stalled(Gap(seen, self._seen, STALLED))

    def since(self, moment: float) -> bool:
        """Whether a failure of what began at this moment may be our own."""
        self.tick()
        if moment < self._resumed:
            # It came after the stall was told of, and has been remembered since: of robots.txt, or of a name.
            self._stalled(Gap(self._seen, self._seen, STALLED))
        return moment < self._resumed

    def _watch(self) -> None:
        self.tick()
        asyncio.get_running_loop().call_later(0.2, self._watch)


async def probe(study: StudySettings, resolver: Resolver, client: Client, headers: list[tuple[str, str]]) -> str | None:
    """Why the canary cannot be reached, by a new lookup and a new connection, or None if it can."""
    assert study.canary
    url, timeout = parse(study.canary), study.fetch.timeout
    try:
        try:
            addresses = await resolver.resolve(url.host, timeout, fresh=True)
        except FetchError:
            if not (study.network.allow_private and study.network.proxy):
                raise
            addresses = ()
        client.close_idle(url.host)
        request = Request(url, headers, timeout=timeout, max_body=65536)
        status = (
            await client.send(request, addresses if study.network.allow_private else public_only(addresses))
        ).status
    except FetchError as error:
        return f"{error.reason}, {error.detail}"
    return None if 200 <= status < 400 else f"it answered {status}"


class Canary:
    def __init__(
        self,
        probe: Callable[[], Awaitable[str | None]],
        *,
        delay: float,
        confirm: Callable[[Visit], None],
        take_back: Callable[[Visit], None],
        recovered: Callable[[Gap], None],
    ) -> None:
        self._probe, self._confirm, self._take_back, self._recovered = probe, confirm, take_back, recovered
        self._shortest_gap = max(_SHORTEST_GAP_SECONDS, delay)
        self._held: list[Visit] = []
        self._stirred = asyncio.Event()
        self._last_good, self._recovered_at = time.time(), 0.0
        self._due = self._last_good + _ROUTINE_SECONDS
        #: Set while the canary fails.
        self.outage: Gap | None = None

    @property
    def allows_fetching(self) -> bool:
        return not self.outage and len(self._held) < _MOST_HELD

    def vouches_for(self, moment: float) -> bool:
        """Whether it has answered since then, with nothing left in doubt. If not, it is asked at once."""
        if self.outage or self._held or self._last_good < moment:
            self._check_within(0)
            return False
        return True

    def hold(self, visit: Visit) -> None:
        if self.outage or visit.began < self._recovered_at:
            self._undo(visit)
            return
        self._held.append(visit)
        self._check_within(0 if len(self._held) >= _BUNCH else _AFTER_ONE_FAILURE_SECONDS)

    async def watch(self) -> None:
        while True:
            while (wait := self._due - time.time()) > 0:
                self._stirred.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stirred.wait(), wait)
            await self.check()
            await asyncio.sleep(self._shortest_gap)

    async def check(self) -> None:
        began, earlier = time.time(), len(self._held)
        self._due = began + _ROUTINE_SECONDS
        if problem := await self._probe():
            self.begin_outage(problem)
            return
        confirmed, self._held, self._last_good = self._held[:earlier], self._held[earlier:], began
        for visit in confirmed:
            self._confirm(visit)
        if outage := self.outage:
            outage.end = time.time()
            self._recovered(outage)
            self.outage, self._recovered_at = None, time.time()
            log.warning("The canary answers again after %.0f s. Fetching goes on.", outage.end - outage.start)

    def begin_outage(self, problem: str) -> None:
        if not self.outage:
            log.warning("The canary failed (%s). Fetching pauses until it answers; check our network and DNS.", problem)
            start = min((visit.began for visit in self._held), default=time.time())
            self.outage = Gap(max(start, self._last_good), 0, f"the canary failed: {problem}")
        self._check_within(0)
        self._undo_all()

    async def settle(self) -> None:
        """At a stop: ask once more, so that real failures need not be fetched again."""
        if self._held:
            await self.check()
        self._undo_all()

    def _undo_all(self) -> None:
        held, self._held = self._held, []
        for visit in held:
            self._undo(visit)

    def _undo(self, visit: Visit) -> None:
        if self.outage:
            self.outage.in_flight += 1
        self._take_back(visit)

    def _check_within(self, seconds: float) -> None:
        self._due = min(self._due, time.time() + seconds)
        self._stirred.set()
