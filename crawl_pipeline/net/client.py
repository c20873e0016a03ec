"""The HTTP client and its pool of idle connections. Redirects, cookies and politeness are the caller's."""

import asyncio
import hashlib
import ssl
import time
from collections import OrderedDict
from pathlib import Path

from crawl_pipeline.net.connection import HttpConnection
from crawl_pipeline.net.content import Body
from crawl_pipeline.net.exchange import Exchange, FetchError, PassingFault, Request, Timings
from crawl_pipeline.net.headers import request_bytes
from crawl_pipeline.net.parser import ResponseParser
from crawl_pipeline.net.proxy import ProxyReport
from crawl_pipeline.net.route import Route
from crawl_pipeline.net.tls import trust
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.urls import Url
from crawl_pipeline.study.network import Network

MAX_IDLE_SECONDS = 30.0

#: Seconds before each further try after a fault of our own.
RETRY_WAITS = (0.05, 0.25, 1.0)


class Client:
    """Sends one GET request and records its exchange, over an idle connection if there is one."""

    def __init__(self, network: Network, *, spool_folder: Path, max_idle: int) -> None:
        self.route = Route(network)
        self._proxy = self.route.proxy
        self._pool = Pool(max_idle)
        self._spool_folder = spool_folder
        self._closed = False

    async def send(self, request: Request, addresses: tuple[str, ...]) -> Exchange:
        """Asks one of these addresses, or the proxy. Raises `FetchError` for the site's faults, `OwnFault` for ours."""
        waits = iter(RETRY_WAITS)
        while True:
            try:
                try:
                    return await self._send(request, addresses)
                except FetchError as error:
                    if self._proxy is not None and not isinstance(error, ProxyReport):
                        await self.route.check_proxy(self._proxy)
                    raise
            except PassingFault:
                if (wait := next(waits, None)) is None:
                    raise
            self._pool.close_all()
            await asyncio.sleep(wait)

    async def knock(self, request: Request, addresses: tuple[str, ...], timings: Timings) -> None:
        """Opens a connection as for the request, and closes it unused."""
        (await self.route.open(request, addresses, time.monotonic() + request.timeout, timings)).close()

    def close_idle(self, host: str) -> None:
        self._pool.close_host(host)

    def close(self) -> None:
        self._closed = True
        self._pool.close_all()

    async def _send(self, request: Request, addresses: tuple[str, ...]) -> Exchange:
        started, began = time.time(), time.monotonic()
        timings = Timings(None, None, None, 0.0)
        if (connection := self._pool.take(request.url, None if self._proxy else addresses)) is not None:
            try:
                return await self._exchange(connection, request, started, began, timings)
            except _Stale:
                pass
        deadline = began + min(request.timeout, request.connect_timeout)
        connection = await self.route.open(request, addresses, deadline, timings)
        return await self._exchange(connection, request, started, began, timings)

    async def _exchange(
        self, connection: HttpConnection, request: Request, started: float, began: float, timings: Timings
    ) -> Exchange:
        url = request.url
        relay = self._proxy if url.scheme == "http" else None
        body, digest = Body(folder=self._spool_folder), hashlib.sha1(usedforsecurity=False)
        parser = ResponseParser(body.write, digest.update, request.max_body, limit_for=request.body_limit)
        failure, sent = None, time.monotonic()
        try:
            target = url.href if relay else url.target
            wire = recorded = request_bytes("GET", target, url.authority, request.headers)
            if secrets := (request.credentials + relay.credentials if relay else request.credentials):
                wire = request_bytes("GET", target, url.authority, request.headers + secrets)
            await connection.ask(wire, parser, began + request.timeout - sent, began + request.answer_timeout - sent)
        except FetchError as error:
            # The server may close an idle connection just as we use it, or spoil it with late stray bytes.
            if timings.connect is None and not parser.begun and error.reason != Reason.TIMEOUT:
                raise _Stale from None
            error.peer = self.route.peer(request, connection)
            if parser.head is None:
                raise
            failure = error.remembered()
        finally:
            if parser.reusable and not connection.closed and not self._closed:
                self._pool.put(url, connection)
            else:
                connection.close()

        head = parser.head
        assert head is not None and connection.first_byte_at is not None
        if relay:
            relay.check_relayed(head)
        timings.first_byte, timings.total = connection.first_byte_at - sent, time.monotonic() - began
        exchange = Exchange(
            url=url,
            started=started,
            address=None if self._proxy else connection.address,
            request=recorded,
            head=head.raw,
            body=body,
            status=head.status,
            headers=head.headers,
            payload_sha1=digest.digest(),
            payload_size=parser.size,
            truncated="length" if parser.capped else None,
            timings=timings,
            tls=connection.tls,
        )
        if failure is not None:
            exchange.truncated = "time" if failure.reason == Reason.TIMEOUT else "disconnect"
            cut_short = FetchError(failure.reason, failure.detail, partial=exchange)
            cut_short.peer = failure.peer
            raise cut_short
        return exchange


class Pool:
    """Keeps at most `size` idle connections, and closes the one that has been idle longest to make room."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._idle: OrderedDict[HttpConnection, tuple[Url, float]] = OrderedDict()  # last URL, expiry
        self._by_host: dict[str, list[HttpConnection]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def take(self, url: Url, addresses: tuple[str, ...] | None) -> HttpConnection | None:
        """Takes out a connection to this origin, at one of these addresses if any are given."""
        for connection in self._by_host.get(url.host, ()):
            last = self._idle[connection][0]
            same_origin = last.scheme == url.scheme and last.authority == url.authority
            if same_origin and (addresses is None or connection.address in addresses):
                self._remove(connection)
                return connection
        return None

    def put(self, url: Url, connection: HttpConnection) -> None:
        self._idle[connection] = url, time.monotonic() + MAX_IDLE_SECONDS
        self._by_host.setdefault(url.host, []).append(connection)
        connection.on_idle_close = self._remove
        if len(self._idle) > self._size:
            next(iter(self._idle)).close()
        elif self._timer is None:
            self._expire()

    def close_host(self, host: str) -> None:
        for connection in list(self._by_host.get(host, ())):
            connection.close()

    def close_all(self) -> None:
        for connection in list(self._idle):
            connection.close()
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _remove(self, connection: HttpConnection) -> None:
        connection.on_idle_close = None
        host = self._idle.pop(connection)[0].host
        self._by_host[host].remove(connection)
        if not self._by_host[host]:
            del self._by_host[host]

    def _expire(self) -> None:
        self._timer = None
        while self._idle:
            connection, (_, expires) = next(iter(self._idle.items()))
            if (left := expires - time.monotonic()) > 0:
                self._timer = asyncio.get_running_loop().call_later(left + 0.1, self._expire)
                return
            connection.close()


class _Stale(Exception):
    """A connection from the pool was no longer fit for use."""


def check_network(network: Network) -> None:
    """Refuses, before anything is fetched, settings that no request could succeed with."""
    if network.ca_bundle is not None:
        trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), network.ca_bundle)
