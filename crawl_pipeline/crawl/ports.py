"""Learning that an address drops connections, so that the hosts on it do not each wait to find that out."""

import asyncio
import time

import msgspec
from cachetools import LRUCache

from crawl_pipeline.net.exchange import FetchError, Phase, Request

#: Connections that may be tried at once while a port is in doubt. If so many fail, one that never answered is down.
_SCOUTS = 3
_FAILURES_BEFORE_DOWN_IF_EVER_UP = 8
_REMEMBERED = 50_000


class Port(msgspec.Struct):
    """One port of a host's addresses, and whether connections to it get an answer.

    Only connecting is judged. A server that accepts and then says nothing may well answer for its other sites.
    """

    name: str
    ever_up: bool = False
    failures: int = 0  #: in a row
    failure: FetchError | None = None  #: the latest
    down_until: float = 0
    trying: int = 0  #: requests under way
    news: asyncio.Event | None = None

    @property
    def is_down(self) -> bool:
        return self.failure is not None and time.monotonic() < self.down_until

    @property
    def has_room(self) -> bool:
        """Whether a request may be sent. While the port is in doubt, a few find out for all."""
        if self.ever_up and self.failures < _FAILURES_BEFORE_DOWN_IF_EVER_UP:
            return True
        scouts = _SCOUTS - self.failures if self.failures < _SCOUTS else _SCOUTS
        return self.trying < scouts and not self.is_down

    async def wait(self) -> None:
        """Returns when there is room, or raises if the port is down."""
        while not self.has_room:
            if self.failure and self.is_down:
                detail = f"not requested: {self.name} had not been reached {self.failures} times running"
                raise FetchError(self.failure.reason, detail, Phase.CONNECT, cause=self.failure)
            self.news = self.news or asyncio.Event()
            await self.news.wait()

    def answered(self) -> None:
        self.ever_up, self.failures, self.failure = True, 0, None
        self._tell()

    def fell_silent(self, failure: FetchError, down_for: float) -> None:
        self.failures, self.failure = self.failures + 1, failure
        if self.failures >= (_FAILURES_BEFORE_DOWN_IF_EVER_UP if self.ever_up else _SCOUTS):
            self.down_until = time.monotonic() + down_for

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
        self._ports: LRUCache[tuple[str, float], Port] = LRUCache(_REMEMBERED)

    def of(self, addresses: tuple[str, ...], request: Request) -> Port:
        """Returns the request's port. What a short wait has shown does not speak for a request that waits longer."""
        name = f"port {request.url.port} of {', '.join(sorted(addresses))}"
        if (port := self._ports.get(key := (name, request.connect_timeout))) is None:
            port = self._ports[key] = Port(name)
        return port

    def forget_failures(self) -> None:
        self._ports.clear()
