"""Noticing trouble on our own side: a canary that stops answering, and a process that stands still.

These only observe. What their findings mean for a URL is in `policy/fate.py`.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NamedTuple

from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.client import Client
from crawl_pipeline.net.dns import Resolver
from crawl_pipeline.net.exchange import FetchError, Request
from crawl_pipeline.net.guard import public_only
from crawl_pipeline.policy.fate import Event
from crawl_pipeline.policy.urls import parse
from crawl_pipeline.storage.wave.heads import STALLED, Gap
from crawl_pipeline.study import StudySettings

#: A stall this long can spoil a request in flight.
STALL_SECONDS = 3.0
#: Only from this length on is it reported as an interruption of the wave.
_INTERRUPTION_SECONDS = 10.0

_ROUTINE_SECONDS = 60.0
_AFTER_ONE_FAILURE_SECONDS = 5.0
_SHORTEST_REST_SECONDS = 1.0
_BUNCH = 3
_MOST_HELD = 2000

log = logging.getLogger(__name__)


class CanaryCheck(NamedTuple):
    """What asking the canary showed: the event for the attempts that it no longer holds."""

    event: Event
    released: list[Visit]
    ended_outage: Gap | None = None


class Canary:
    """A URL that is known to be up. It holds failed attempts until it has been asked after them."""

    def __init__(
        self, study: StudySettings, resolver: Resolver, client: Client, headers: list[tuple[str, str]]
    ) -> None:
        assert study.canary
        self._url, self._timeout, self._network = parse(study.canary), study.fetch.timeout, study.network
        self._resolver, self._client, self._headers = resolver, client, headers
        self.held: list[Visit] = []
        self._hastened = asyncio.Event()
        self._last_good, self._recovered_at = time.time(), 0.0
        self._due = self._last_good + _ROUTINE_SECONDS
        #: The least time between two checks.
        self.rest = max(_SHORTEST_REST_SECONDS, study.politeness.delay)
        #: Set while the canary fails.
        self.outage: Gap | None = None

    @property
    def allows_fetching(self) -> bool:
        return not self.outage and len(self.held) < _MOST_HELD

    def failed_since(self, moment: float) -> bool:
        return self.outage is not None or moment < self._recovered_at

    def vouches_for(self, moment: float) -> bool:
        """Says whether it has answered since then, with nothing left in doubt. If not, it is due at once."""
        if self.outage or self.held or self._last_good < moment:
            self._check_within(0)
            return False
        return True

    def hold(self, visit: Visit) -> None:
        self.held.append(visit)
        self._check_within(0 if len(self.held) >= _BUNCH else _AFTER_ONE_FAILURE_SECONDS)

    async def wait_until_due(self) -> None:
        while (wait := self._due - time.time()) > 0:
            self._hastened.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hastened.wait(), wait)

    async def check(self) -> CanaryCheck:
        """Asks the canary. An answer speaks only for the attempts that had ended before it was asked."""
        began, earlier = time.time(), len(self.held)
        self._due = began + _ROUTINE_SECONDS
        if problem := await self.probe():
            self.begin_outage(problem)
            return self.release_all()
        confirmed, self.held, self._last_good = self.held[:earlier], self.held[earlier:], began
        if outage := self.outage:
            outage.end = self._recovered_at = time.time()
            self.outage = None
            log.warning("The canary answers again after %.0f s. Fetching goes on.", outage.end - outage.start)
        return CanaryCheck(Event.CANARY_ANSWERED, confirmed, outage)

    def release_all(self) -> CanaryCheck:
        held, self.held = self.held, []
        return CanaryCheck(Event.CANARY_SILENT, held)

    def begin_outage(self, problem: str) -> None:
        if not self.outage:
            log.warning("The canary failed (%s). Fetching pauses until it answers; check our network and DNS.", problem)
            start = min((visit.began for visit in self.held), default=time.time())
            self.outage = Gap(max(start, self._last_good), 0, f"the canary failed: {problem}")
        self._check_within(0)

    async def probe(self) -> str | None:
        """Says why the canary cannot be reached by a new lookup and a new connection, or None if it can."""
        url, unguarded = self._url, self._network.allow_private
        try:
            try:
                addresses = await self._resolver.resolve(url.host, self._timeout, fresh=True)
            except FetchError:
                if not (unguarded and self._network.proxy):
                    raise
                addresses = ()
            self._client.close_idle(url.host)
            request = Request(url, self._headers, timeout=self._timeout, max_body=65536)
            answer = await self._client.send(request, addresses if unguarded else public_only(addresses))
        except FetchError as error:
            return f"{error.reason}, {error.detail}"
        return None if 200 <= answer.status < 400 else f"it answered {answer.status}"

    def _check_within(self, seconds: float) -> None:
        self._due = min(self._due, time.time() + seconds)
        self._hastened.set()


class Stalls:
    """Notices when the running event loop stands still, as in a suspended or starved process."""

    def __init__(self) -> None:
        self._seen = time.time()
        self._resumed = 0.0
        self._interruptions: list[Gap] = []
        self._watch()

    def last_resumed(self) -> float:
        """Returns the time at which the latest stall ended, or 0."""
        seen, self._seen = self._seen, time.time()
        if self._seen - seen > STALL_SECONDS:
            self._resumed = self._seen
            if self._seen - seen >= _INTERRUPTION_SECONDS:
                self._interruptions.append(Gap(seen, self._seen, STALLED))
        return self._resumed

    def since(self, moment: float) -> bool:
        return moment < self.last_resumed()

    def take_interruptions(self) -> list[Gap]:
        taken, self._interruptions = self._interruptions, []
        return taken

    def _watch(self) -> None:
        self.last_resumed()
        asyncio.get_running_loop().call_later(0.2, self._watch)
