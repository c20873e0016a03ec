"""Sending one request politely: opt-outs, the address guard, then the host's turn. robots.txt comes this way too."""

import time
from collections.abc import Awaitable
from dataclasses import dataclass, field

import msgspec

from crawl_pipeline.crawl.known_hosts import KnownHosts
from crawl_pipeline.crawl.lookups import Lookups
from crawl_pipeline.crawl.opt_outs import OptOuts
from crawl_pipeline.crawl.paces import Paces
from crawl_pipeline.crawl.ports import Port, Ports
from crawl_pipeline.crawl.recorder import Recorder
from crawl_pipeline.crawl.scheduler import Scheduler
from crawl_pipeline.crawl.sightings import Sightings
from crawl_pipeline.crawl.throttle import Throttle
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.client import Client
from crawl_pipeline.net.exchange import Exchange, FetchError, Phase, Request
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.pacing import Pace
from crawl_pipeline.policy.sites import site_of
from crawl_pipeline.policy.urls import Url
from crawl_pipeline.storage.gate.turns import TurnRequest
from crawl_pipeline.storage.ledger.changes import NO_ANSWER, UnansweredRequest, note, url_hash

_HOLD_MARGIN = 5.0
#: Of a request that was refused with the rest of its address.
_MOST_REPEATS = 2


class _OtherAddress(Exception):
    """A host accepted the connection at another address than the one that its turn is counted against."""


class _Way(msgspec.Struct):
    """Where one request goes."""

    pace: Pace
    port: Port
    addresses: tuple[str, ...]  #: the turn is for the first

    @property
    def address(self) -> str | None:
        return self.addresses[0] if self.addresses else None

    def on_connect(self, address: str) -> None:
        self.port.answered()
        if address != self.address:
            self.pace.address, self.addresses = address, (address,)
            raise _OtherAddress


@dataclass
class Sender:
    """Looks a host up, and sends a request in its turn, unless the host or its address is known not to serve it."""

    delay: float
    recorder: Recorder
    scheduler: Scheduler
    lookups: Lookups
    client: Client
    paces: Paces
    opt_outs: OptOuts
    known: KnownHosts
    throttle: Throttle
    sightings: Sightings
    _ports: Ports = field(default_factory=Ports)

    async def send(self, request: Request, visit: Visit) -> Exchange:
        """Waits for the host's turn, and sends the request. Raises `FetchError` or `NotNow`."""
        self.check_opt_outs(request.url)
        self.sightings.add(visit, request.url.host)
        addresses, lookup_time = await self.lookups.addresses(request.url.host, visit)
        way, timeout = self._way(request, addresses), request.timeout
        request.timeout, request.on_connect = max(timeout - lookup_time, 0.001), way.on_connect
        repeats = 0 if visit.is_subresource or visit.reason else _MOST_REPEATS
        while True:
            turn, is_extra = await self._take_turn(request, visit, way)
            rest_until = 0.0
            try:
                exchange = await self._exchange(request, visit, way, timeout)
                if not self.paces.learn(exchange, visit, way.pace, way.address, may_repeat=repeats > 0):
                    return exchange
                repeats -= 1
                self.recorder.archive(exchange, "refused")
            except _OtherAddress:
                rest_until = time.monotonic()  # nothing was asked of it
            finally:
                way.pace.last_response = now = time.monotonic()
                self.scheduler.give_back(turn, rest_until or now + self.paces.rest(way.pace, is_extra=is_extra))

    async def archived(self, sending: Awaitable[Exchange], role: str) -> Exchange:
        """Awaits a request that is not one of an attempt's hops, and archives whatever comes at once."""
        try:
            exchange = await sending
        except FetchError as error:
            if error.partial:
                self.recorder.archive(error.partial, role)
            raise
        self.recorder.archive(exchange, role)
        return exchange

    def patience(self, host: str, visit: Visit) -> float | None:
        """An attempt waits as long as need be in its own host's queue. Elsewhere it is parked rather than wait long."""
        return None if visit.reason or host == visit.pending.host else 2 + 2 * self.delay

    def check_opt_outs(self, url: Url) -> None:
        if self.opt_outs and (why := self.opt_outs.why(url)):
            raise FetchError(Reason.OPTED_OUT, f"{url.host} is {why}", Phase.RESPONSE)

    def forget_failures(self) -> None:
        self.lookups.forget_failures()
        self._ports.forget_failures()

    def _way(self, request: Request, addresses: tuple[str, ...]) -> _Way:
        pace = self.paces.of(request.url.host)
        # A proxy makes its own lookup, so nothing can be learnt of these addresses.
        port = Port("") if self.client.route.proxy else self._ports.of(addresses, request)
        if pace.address in addresses:
            addresses = tuple(sorted(addresses, key=lambda address: address != pace.address))
        return _Way(pace, port, addresses)

    async def _take_turn(self, request: Request, visit: Visit, way: _Way) -> tuple[TurnRequest, bool]:
        """Returns the turn, and whether it is one of the extra ones for subresources."""
        url, host, port = request.url, request.url.host, way.port
        queue = next(self.paces.next_extra_queue) if visit.is_subresource and url.target != "/robots.txt" else ""
        rest = self.paces.rest(way.pace, is_extra=bool(queue))
        turn = TurnRequest(host + queue, site_of(host), way.address, request.timeout + _HOLD_MARGIN, rest)
        finishing, patience = bool(visit.reason), self.patience(host, visit)
        if visit.silent_ports and (met := visit.silent_ports.get(port.name)):
            raise FetchError(met.reason, met.detail, Phase.CONNECT, cause=met)
        while True:
            self.paces.check_not_given_up(host, way.pace, way.address)
            if not port.has_room:
                await port.wait()
            await self.scheduler.take(turn, visit.pending.id, patience=patience, finishing=finishing)
            try:  # the wait may have been long
                self.check_opt_outs(url)
                self.paces.check_not_given_up(host, way.pace, way.address)
            except FetchError:
                self.scheduler.give_back(turn, 0)
                raise
            if port.has_room:
                return turn, bool(queue)
            self.scheduler.give_back(turn, 0)

    async def _exchange(self, request: Request, visit: Visit, way: _Way, timeout: float) -> Exchange:
        """Sends the request, and tells all who learn from how that went."""
        began, port = time.monotonic(), way.port
        try:
            with port:
                exchange = await self.client.send(request, way.addresses)
        except FetchError as error:
            error.host, error.since = request.url.host, began
            self.sightings.add(visit, error.host, error.peer.tls if error.peer else None)
            error.was_hurried = error.reason == Reason.TIMEOUT and request.answer_timeout < visit.timeout
            if error.is_ours:
                self.known.found_no_route(way.addresses)
            elif error.phase == Phase.CONNECT and error.is_passing and port.name:
                visit.silent_ports[port.name] = error
                self._ports.fell_silent(port, error, down_for=visit.timeout)
            elif error.phase == Phase.CONNECT:  # a refusal
                port.answered()
            if error.partial:
                self.paces.learn(error.partial, visit, way.pace, way.address, may_repeat=False)
                self.throttle.observe(error.partial, timeout, error)
            elif not error.is_ours:
                self._note_unanswered(request.url, time.time() - (time.monotonic() - began), error)
            raise
        port.answered()
        self.throttle.observe(exchange, timeout)
        if exchange.timings.connect is not None:
            visit.opened[request.url.origin] = exchange.timings
            self.known.answered(exchange)
            self.sightings.add(visit, request.url.host, exchange.tls)
        return exchange

    def _note_unanswered(self, url: Url, began: float, error: FetchError) -> None:
        unanswered = UnansweredRequest(url.href, began, error.phase == Phase.RESPONSE, error.reason, error.detail)
        self.recorder.add(note(NO_ANSWER, f"{began:.6f} {url_hash(url.href)}", unanswered))
