"""One TCP connection, with any layers of TLS, that waits for one thing at a time."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import cast

from crawl_pipeline.net.exchange import FetchError, Phase, Tls, shortage
from crawl_pipeline.net.headers import MalformedResponse
from crawl_pipeline.net.parser import ResponseParser
from crawl_pipeline.net.tls import TlsLayer
from crawl_pipeline.outcomes import Reason


class Meter:
    """Counts the bytes that some connections have received."""

    received = 0


class HttpConnection(asyncio.Protocol):
    """A connection that carries one TLS handshake or one request at a time, and says why either failed."""

    _transport: asyncio.Transport

    def __init__(self, address: str) -> None:
        self.address = address
        self.tls: Tls | None = None
        self.closed = False
        self.meter = Meter()
        self.first_byte_at: float | None = None  #: of the latest response
        self.on_idle_close: Callable[[HttpConnection], None] | None = None  #: set while in the pool
        self._loop = asyncio.get_running_loop()
        self._layers: list[TlsLayer] = []  # the outermost first
        self._parser: ResponseParser | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._early = b""  # from a server that speaks before it is asked
        self._broken: Exception | None = None
        self._deadline = self._last_deadline = 0.0  # for the response's first byte, and for its last
        self._timer: asyncio.TimerHandle | None = None

    async def start_tls(self, layer: TlsLayer) -> None:
        self._waiter = waiter = self._loop.create_future()
        self._layers.append(layer)
        layer.decrypt(self._take_early())
        self._write(layer.outgoing.read(), len(self._layers) - 1)
        if layer.error or self.closed:
            self._end(layer.error or self._broken)
        await waiter

    async def ask(self, request: bytes, parser: ResponseParser, timeout: float, to_begin: float = math.inf) -> None:
        """Sends the request, and feeds the parser until it is done. The answer may have less time `to_begin`."""
        self._waiter = waiter = self._loop.create_future()
        self._parser, self.first_byte_at = parser, None
        earlier, now = self._deadline, time.monotonic()
        self._deadline, self._last_deadline = now + min(timeout, to_begin), now + timeout
        if self._timer is None or self._deadline < earlier:  # timers are dear, so one that is set serves again
            self._set_timer()
        try:
            self._write(request, len(self._layers))
            if self._early:
                self._read(self._take_early())
            if self.closed:
                self._end(self._broken)
            await waiter
        except MalformedResponse as error:
            raise FetchError(Reason.PROTOCOL_ERROR, str(error)) from None
        finally:
            self._parser = self._waiter = None

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._transport.abort()
            if self._timer is not None:
                self._timer.cancel()
            if self.on_idle_close is not None:
                self.on_idle_close(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.meter.received += len(data)
        try:
            if self._layers:
                self._read_encrypted(data)
            else:
                self._read(data)
        except Exception as error:  # the loop would only log it, and the caller would wait in vain
            self._settle(error)
            self.close()

    def eof_received(self) -> None:
        self._end(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed:
            self._end(exc)

    def _read_encrypted(self, data: bytes) -> None:
        for depth, layer in enumerate(self._layers):
            data = layer.decrypt(data)
            if layer.outgoing.pending:
                self._write(layer.outgoing.read(), depth)
        if self._parser is None and layer.established and layer.error is None:
            self._settle(None)
        if data:
            self._read(data)
        for layer in self._layers:
            if layer.closed or layer.error:
                self._end(layer.error)

    def _read(self, data: bytes) -> None:
        if self._parser is not None:
            if self.first_byte_at is None:
                self.first_byte_at = time.monotonic()
            self._parser.feed(data)
            if self._parser.done:
                self._settle(None)
        elif self.on_idle_close is not None:
            self.close()
        else:
            self._early += data
            self._transport.pause_reading()

    def _take_early(self) -> bytes:
        early, self._early = self._early, b""
        if early and not self.closed:
            self._transport.resume_reading()
        return early

    def _write(self, data: bytes, depth: int) -> None:
        """Sends data through the outermost `depth` layers."""
        if self.closed or self._transport.is_closing():
            return
        while depth:
            depth -= 1
            data = self._layers[depth].encrypt(data)
        self._transport.write(data)

    def _end(self, broken: Exception | None) -> None:
        """Notes that the peer has gone, in good order unless `broken`."""
        self._broken = broken
        self.close()
        if isinstance(broken, OSError) and (fault := shortage(broken)):
            self._settle(fault)
        elif isinstance(broken, FetchError) and (self._parser is None or self.first_byte_at is None):
            self._settle(broken)
        elif self._parser is None:
            self._settle(FetchError(Reason.TLS_ERROR, "the connection closed during the handshake", Phase.TLS))
        elif self.first_byte_at is None:
            self._settle(FetchError(Reason.PROTOCOL_ERROR, "the connection closed without an answer"))
        else:
            self._give_up(self._parser, Reason.PROTOCOL_ERROR, "was cut short", closed=broken is None)

    def _set_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if not self.closed:
            self._timer = self._loop.call_later(max(self._deadline - time.monotonic(), 0.001), self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        if self._parser is None:
            return
        if self.first_byte_at is not None:
            self._deadline = self._last_deadline
        if time.monotonic() < self._deadline:
            self._set_timer()
            return
        self.close()
        if self.first_byte_at is None:
            self._settle(FetchError(Reason.TIMEOUT, "no answer in time"))
        else:
            self._give_up(self._parser, Reason.TIMEOUT, "did not end in time", closed=False)

    def _give_up(self, parser: ResponseParser, reason: Reason, what: str, *, closed: bool) -> None:
        if self._waiter is None or self._waiter.done():
            return
        try:
            whole = parser.finish(closed=closed)
        except Exception as error:
            self._settle(error)
        else:
            self._settle(None if whole else FetchError(reason, f"the {'body' if parser.head else 'head'} {what}"))

    def _settle(self, error: Exception | None) -> None:
        if self._waiter is None or self._waiter.done():
            return
        if error is None:
            self._waiter.set_result(None)
        else:
            self._waiter.set_exception(error)
