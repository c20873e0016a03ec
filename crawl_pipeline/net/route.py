"""From nothing to a connection that is ready for a request: TCP, the proxy's tunnel, TLS."""

import asyncio
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from cachetools import LRUCache

from crawl_pipeline.net.connection import HttpConnection, Meter
from crawl_pipeline.net.dial import dial
from crawl_pipeline.net.exchange import FetchError, Peer, Phase, Request, Timings, shortage
from crawl_pipeline.net.headers import Headers, ResponseHead, request_bytes
from crawl_pipeline.net.parser import ResponseParser, discard
from crawl_pipeline.net.proxy import Proxy
from crawl_pipeline.net.tls import CompletingContext, Contexts, TlsLayer
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.study.network import Network

PROXY_TIMEOUT = 5.0
_REMEMBERED_ISSUERS = 1000


class Route:
    """Opens connections as the `network` settings say: directly or through the proxy, with or without TLS."""

    def __init__(self, network: Network) -> None:
        self.proxy = Proxy(network.proxy.get_secret_value()) if network.proxy else None
        self._ports = network.ports
        self._insecure = network.insecure_tls
        self.contexts = Contexts(network.ca_bundle)
        #: By the URL of an issuer that chains lack: the context that completes them, or the error that they end in.
        self.issuers: LRUCache[str, CompletingContext | FetchError] = LRUCache(_REMEMBERED_ISSUERS)
        self.meter = Meter()
        self._proxy_addresses: tuple[str, ...] = ()

    async def open(
        self, request: Request, addresses: tuple[str, ...], deadline: float, timings: Timings
    ) -> HttpConnection:
        if request.url.scheme == "http":
            return await self._connect(request, addresses, deadline, timings)
        secure = partial(self._secure, request, addresses, deadline, timings)
        try:
            return await self._checked(secure)
        except FetchError as error:
            if not self._insecure or error.issuer_url or error.reason not in (Reason.TLS_CERTIFICATE, Reason.TLS_ERROR):
                raise
            problem = error.detail
        return await secure(self.contexts.lenient, problem)

    def peer(self, request: Request, connection: HttpConnection) -> Peer:
        return Peer(request.url.origin, None if self.proxy else connection.address, connection.tls)

    async def check_proxy(self, proxy: Proxy) -> None:
        """Raises if the proxy is to blame for a failure that could also be the site's."""
        connection = await self._connect_to_proxy(proxy)
        try:
            if not proxy.has_answered:
                # RFC 9110, 7.6.2: this is for the proxy itself, and is never passed on. Any status will do.
                headers = [("Max-Forwards", "0"), *proxy.credentials]
                await _ask_proxy(connection, "OPTIONS", "*", proxy.authority, headers, PROXY_TIMEOUT)
                proxy.has_answered = True
        except FetchError:
            raise proxy.fault("does not speak HTTP") from None
        finally:
            connection.close()

    async def _checked(self, secure: Callable[[ssl.SSLContext], Awaitable[HttpConnection]]) -> HttpConnection:
        """Connects with all checks. A short chain is tried again with its own issuer, once that has been fetched."""
        try:
            return await secure(self.contexts.strict)
        except FetchError as error:
            if (completion := self.issuers.get(error.issuer_url or "")) is None:
                raise
            peer = error.peer
        if isinstance(completion, FetchError):
            refusal = FetchError(completion.reason, completion.detail, Phase.TLS, cause=completion)
            refusal.peer = peer
            raise refusal
        try:
            return await secure(completion)
        except FetchError as error:
            error.issuer_url = None
            raise

    async def _secure(
        self,
        request: Request,
        addresses: tuple[str, ...],
        deadline: float,
        timings: Timings,
        context: ssl.SSLContext,
        problem: str | None = None,
    ) -> HttpConnection:
        connection = await self._connect(request, addresses, deadline, timings)
        began = time.monotonic()
        with _closed_on_failure(connection):
            layer = TlsLayer(context, request.url.host)
            try:
                await _shake_hands(connection, layer, deadline - began)
            except FetchError as error:
                connection.tls = layer.describe(problem)
                error.peer = self.peer(request, connection)
                raise
            timings.tls = time.monotonic() - began
            connection.tls = layer.describe(problem)
        return connection

    async def _connect(
        self, request: Request, addresses: tuple[str, ...], deadline: float, timings: Timings
    ) -> HttpConnection:
        began, port = time.monotonic(), request.url.port
        if self.proxy is not None:
            connection = await self._connect_to_proxy(self.proxy)
            if request.url.scheme == "https":
                with _closed_on_failure(connection):
                    await _open_tunnel(self.proxy, connection, request, deadline)
        else:
            try:
                async with asyncio.timeout(deadline - began):
                    connection = await dial(addresses, self._ports.get(port, port))
            except TimeoutError:
                raise FetchError(Reason.TIMEOUT, "no connection in time", Phase.CONNECT) from None
            if request.on_connect:
                with _closed_on_failure(connection):
                    request.on_connect(connection.address)
        timings.connect, connection.meter = time.monotonic() - began, self.meter
        return connection

    async def _connect_to_proxy(self, proxy: Proxy) -> HttpConnection:
        context = self.contexts.strict if proxy.secure else None
        try:
            async with asyncio.timeout(PROXY_TIMEOUT):
                if not self._proxy_addresses:
                    # The proxy is part of our own network, so its name is for the system to resolve.
                    found = await asyncio.get_running_loop().getaddrinfo(proxy.host, None, type=socket.SOCK_STREAM)
                    self._proxy_addresses = tuple(dict.fromkeys(str(entry[4][0]) for entry in found))
                connection = await dial(self._proxy_addresses, proxy.port)
                if context is not None:
                    with _closed_on_failure(connection):
                        await connection.start_tls(TlsLayer(context, proxy.host))
                return connection
        except FetchError as error:
            fault = proxy.fault(f"cannot be reached ({error})")
        except TimeoutError:
            fault = proxy.fault("cannot be reached (timeout)")
        except UnicodeError:
            fault = proxy.fault("cannot be reached (not a possible DNS name)")
        except OSError as error:
            fault = shortage(error) or proxy.fault("cannot be reached (its name does not resolve)")
        self._proxy_addresses = ()
        raise fault


async def _shake_hands(connection: HttpConnection, layer: TlsLayer, timeout: float) -> None:
    try:
        async with asyncio.timeout(timeout):
            await connection.start_tls(layer)
    except TimeoutError:
        raise FetchError(Reason.TIMEOUT, "no TLS handshake in time", Phase.TLS) from None


async def _open_tunnel(proxy: Proxy, connection: HttpConnection, request: Request, deadline: float) -> None:
    target = f"{request.url.hostname}:{request.url.port}"
    headers = [header for header in request.headers if header[0].lower() == "user-agent"] + proxy.credentials
    try:
        head = await _ask_proxy(connection, "CONNECT", target, target, headers, deadline - time.monotonic())
    except FetchError as error:
        if error.reason == Reason.TIMEOUT:
            raise FetchError(Reason.TIMEOUT, "no connection through the proxy in time", Phase.CONNECT) from None
        if connection.first_byte_at is not None:
            raise proxy.fault("does not speak HTTP") from None
        raise FetchError(Reason.CONNECT_ERROR, "the proxy closed the tunnel", Phase.CONNECT) from None
    proxy.check_tunnel(head)


async def _ask_proxy(
    connection: HttpConnection, method: str, target: str, host: str, headers: Headers, timeout: float
) -> ResponseHead:
    parser = ResponseParser(discard, discard, limit=0)  # what follows the head may be the tunnel
    await connection.ask(request_bytes(method, target, host, headers), parser, timeout)
    assert parser.head is not None
    return parser.head


@contextmanager
def _closed_on_failure(connection: HttpConnection) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise
