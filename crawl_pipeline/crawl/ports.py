"""Learning that an address drops connections, so that the hosts on it do not each wait to find that out."""

import asyncio
import math
import time
from collections import deque

import msgspec
from cachetools import LRUCache

from crawl_pipeline.net.exchange import FetchError, Phase, Request
from crawl_pipeline.policy.pacing import REMEMBERED_HOSTS

#: Connections that may be tried at once while a port is in doubt. If so many fail, it is down.
_SCOUTS = 3
_FAILURES_BEFORE_DOUBT = 8


class Port(msgspec.Struct, eq=False):
    """One port of a host's addresses, and whether connections to it get an answer.

    It is in doubt until it has answered, and again after many failures, which may all have been one short blip.
    Only connecting is judged. A server that accepts and then says nothing may well answer for its other sites.
    """

    name: str
    doubted_since: float = -math.inf
    failures: int = 0  #: in a row
    scouts_lost: int = 0  #: those of them that began while it was in doubt
    failure: FetchError | None = None  #: the latest
    down_until: float = 0
    trying: int = 0  #: requests under way
    news: asyncio.Event | None = None

    @property
    def is_down(self) -> bool:
        return self.scouts_lost >= _SCOUTS and time.monotonic() < self.down_until

    @property
    def has_room(self) -> bool:
        """Whether a request may be sent. While the port is in doubt, a few find out for all."""
        if self.doubted_since == math.inf:
            return True
        scouts = _SCOUTS - self.scouts_lost if self.scouts_lost < _SCOUTS else _SCOUTS
        return self.trying < scouts and not self.is_down

    async def wait(self) -> None:
        """Returns when there is room, or raises if the port is down."""
        while not self.has_room:
            if self.failure and self.is_down:
                why = f"{self.name} had not been reached {self.failures} times running"
                raise FetchError.unrequested(self.failure.reason, why, Phase.CONNECT, cause=self.failure)
            self.news = self.news or asyncio.Event()
            await self.news.wait()

    def answered(self) -> None:
        self.doubted_since = math.inf
        self.forget_failures()

    def fell_silent(self, failure: FetchError, down_for: float) -> None:
        self.failures, self.failure, self.down_until = self.failures + 1, failure, time.monotonic() + down_for
        self.scouts_lost += failure.since > self.doubted_since
        if self.failures >= _FAILURES_BEFORE_DOUBT:
            self.doubted_since = min(self.doubted_since, time.monotonic())

    def forget_failures(self) -> None:
        self.failures, self.scouts_lost, self.failure = 0, 0, None
        self._tell()

    def __enter__(self) -> None:
        self.trying += 1

    def __exit__(self, *_: object) -> None:
        self.trying -= 1
        self._tell()

    def _tell(self) -> None:
        if self.news:
            self.news.set()
            self.news = None


class Ports:
    """The ports that one pass of one shard has tried."""

    def __init__(self) -> None:
        self._ports: LRUCache[tuple[str, float], Port] = LRUCache(REMEMBERED_HOSTS)
        self._failed: deque[Port] = deque(maxlen=REMEMBERED_HOSTS)

    def of(self, addresses: tuple[str, ...], request: Request) -> Port:
        """Returns the request's port. What a short wait has shown does not speak for a request that waits longer."""
        name = f"port {request.url.port} of {', '.join(sorted(addresses))}"
        if (port := self._ports.get(key := (name, request.connect_timeout))) is None:
            port = self._ports[key] = Port(name)
        return port

    def fell_silent(self, port: Port, failure: FetchError, down_for: float) -> None:
        port.fell_silent(failure, down_for)
        self._failed.append(port)

    def forget_failures(self) -> None:
        """Keeps the ports themselves, so that the requests that wait for one still learn from each other."""
        while self._failed:
            self._failed.pop().forget_failures()
