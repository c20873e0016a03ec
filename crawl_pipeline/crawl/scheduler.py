"""When a request may start. A request waits here for its host, and holds no fetch slot while it does."""

import asyncio
import heapq
import threading
import time
from collections import deque

import msgspec

from crawl_pipeline.crawl.outages import OutageWatch
from crawl_pipeline.crawl.recorder import Recorder
from crawl_pipeline.crawl.throttle import Throttle
from crawl_pipeline.net.exchange import FetchError, Phase
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.storage.gate.turns import Gate, Refusal, TurnRequest
from crawl_pipeline.storage.ledger.journal import Journal
from crawl_pipeline.storage.wave.lease import Lease

_CROWD = 8  # requests waiting for one host, past which an impatient one does not even queue
_QUICKEST_POLL, _SLOWEST_POLL = 0.02, 2.0


class NotNow(Exception):
    """The request was not made. Its attempt can go on later, in the queue of `host`."""

    def __init__(self, host: str) -> None:
        self.host = host


class PassControl:
    """A pass's stop switch. Its components ask whether to go on, report faults, and set `changed` to wake the loop."""

    def __init__(
        self, stop: threading.Event, lease: Lease, recorder: Recorder, watch: OutageWatch, throttle: Throttle
    ) -> None:
        self.stop, self._lease, self._recorder, self._watch, self.throttle = stop, lease, recorder, watch, throttle
        self.changed = asyncio.Event()
        #: The first, which the pass raises once it has committed what it can.
        self.fault: Exception | None = None

    @property
    def may_fetch(self) -> bool:
        network_allows = self._watch.allows_fetching and self.throttle.slots > 0
        return network_allows and not self.fault and self._lease.is_fresh and not self._recorder.is_congested

    @property
    def is_stopping(self) -> bool:
        return self.fault is not None or self.stop.is_set()

    def fail(self, fault: Exception) -> None:
        self.fault = self.fault or fault
        self.changed.set()


class _Ticket(msgspec.Struct, gc=False):
    request: TurnRequest
    url_id: int
    granted: asyncio.Future[None]
    finishing: bool
    refused_since: float | None = None


class Scheduler:
    """Queues requests by host, and gets their turns from the gate once per tick of the event loop, for all together.

    A URL is claimed in the ledger before its turn is granted. Times are by the monotonic clock.
    """

    def __init__(self, gate: Gate, journal: Journal, control: PassControl, *, max_wait: float) -> None:
        self._gate, self._control, self._max_wait = gate, control, max_wait
        self._ledger, self._requests = journal.ledger, journal.requests
        self._loop = asyncio.get_running_loop()
        self._queues: dict[str, deque[_Ticket]] = {}
        self._due_at: dict[str, float] = {}  # of each host that has a queue and is not held
        self._due: list[tuple[float, str]] = []  # the same as a heap, with the times that have since been moved
        self._crowded: dict[str | None, dict[str, None]] = {}  # by address, the hosts that found a cap full, in order
        self._held: set[str] = set()
        self._returned: dict[str, tuple[TurnRequest, float]] = {}
        self._pauses: list[tuple[str, float]] = []
        self._ticking = self._closed = False
        self._timer: asyncio.TimerHandle | None = None

    @property
    def in_flight(self) -> int:
        return len(self._held)

    @property
    def free_slots(self) -> int:
        return max(self._control.throttle.slots - len(self._held), 0)

    @property
    def spare_slots(self) -> int:
        """The free slots that no waiting request is ready for."""
        return 0 if self._due and self._due[0][0] <= time.monotonic() else self.free_slots

    async def take(self, request: TurnRequest, url_id: int, *, patience: float | None, finishing: bool) -> None:
        """Waits for the turn. With `patience`, it raises `NotNow` rather than wait longer than that.

        A `finishing` request completes an attempt that has its page already, so it is served after `close` too.
        """
        queue = self._queues.get(request.host)
        if (self._closed and not finishing) or (patience and queue and len(queue) >= _CROWD):
            raise NotNow(request.host)
        if queue is None:
            queue = self._queues[request.host] = deque()
            if request.host not in self._held:
                self._line_up(request.host)
        ticket = _Ticket(request, url_id, self._loop.create_future(), finishing)
        queue.append(ticket)
        timer = self._loop.call_later(patience, _refuse, ticket, NotNow(request.host)) if patience else None
        try:
            await ticket.granted
        except asyncio.CancelledError:
            if not ticket.granted.cancelled() and not ticket.granted.exception():  # granted in the same tick
                self.give_back(request, 0)
            raise
        finally:
            if timer:
                timer.cancel()

    def give_back(self, request: TurnRequest, rest_until: float) -> None:
        self._held.discard(request.host)
        self._returned[request.host] = request, rest_until
        if request.host in self._queues:
            self._line_up(request.host)
        if crowd := self._crowded.get(request.address):
            self._leave_crowd(next_host := next(iter(crowd)), request.address)
            self._set_due(next_host, time.monotonic())
        self.wake()

    def pause(self, host: str, until: float) -> None:
        self._pauses.append((host, until))
        self.wake()

    def wake(self) -> None:
        if not self._ticking:
            self._ticking = True
            self._loop.call_soon(self.tick)

    def close(self) -> None:
        """Gives no more turns. Those who wait get `NotNow`."""
        self._closed = True
        stuck = not self._control.may_fetch
        for host, queue in self._queues.items():
            for ticket in queue:
                if stuck or not ticket.finishing:
                    _refuse(ticket, NotNow(host))

    def tick(self) -> None:
        self._ticking = False
        try:
            self._trade(time.monotonic())
        except Exception as fault:
            self._control.fail(fault)
        self._control.changed.set()

    def _trade(self, now: float) -> None:
        may_start = self._control.may_fetch
        tickets = self._next_tickets(now) if may_start else []
        returned, pauses = list(self._returned.values()), self._pauses
        self._returned, self._pauses = {}, []
        refusals = self._gate.trade(returned, pauses, [ticket.request for ticket in tickets], now)
        self._ledger.claim([ticket.url_id for ticket, refusal in zip(tickets, refusals, strict=True) if not refusal])
        for ticket, refusal in zip(tickets, refusals, strict=True):
            if refusal:
                self._refused(ticket, refusal, now)
            else:
                self._grant(ticket)
        self._requests.set(self.in_flight)
        if self._timer:
            self._timer.cancel()
        if self._due and (self.free_slots or not self._held):  # the throttle may leave none
            self._timer = self._loop.call_later(max(self._due[0][0] - now, 0.001) if may_start else 0.1, self.wake)

    def _next_tickets(self, now: float) -> list[_Ticket]:
        tickets: list[_Ticket] = []
        while self._due and self._due[0][0] <= now and len(tickets) < self.free_slots:
            at, host = heapq.heappop(self._due)
            if self._due_at.get(host) != at:
                continue
            del self._due_at[host]
            queue = self._queues[host]
            self._leave_crowd(host, queue[0].request.address)
            while queue and queue[0].granted.done():  # lost patience, or was cancelled
                queue.popleft()
            if queue:
                tickets.append(queue[0])
            else:
                del self._queues[host]
        return tickets

    def _grant(self, ticket: _Ticket) -> None:
        host = ticket.request.host
        self._held.add(host)
        self._queues[host].popleft()
        if not self._queues[host]:
            del self._queues[host]
        ticket.granted.set_result(None)

    def _refused(self, ticket: _Ticket, refusal: Refusal, now: float) -> None:
        host = ticket.request.host
        if refusal.busy:
            # Ever more rarely: thousands of hosts may be waiting for one address. A turn of our own wakes the next.
            ticket.refused_since = ticket.refused_since or now
            poll = min(max((now - ticket.refused_since) / 4, _QUICKEST_POLL), _SLOWEST_POLL)
            self._set_due(host, now + poll)
            self._crowded.setdefault(ticket.request.address, {})[host] = None
        elif refusal.until - now > self._max_wait + 0.01:
            for waiting in self._queues.pop(host):
                detail = f"{host}, or its address, asked for a pause that is longer than politeness.max_wait"
                _refuse(waiting, FetchError(Reason.HOST_PAUSED, detail, Phase.RESPONSE))
        else:
            self._set_due(host, refusal.until)

    def _line_up(self, host: str) -> None:
        now = time.monotonic()
        returned = self._returned.get(host)  # if we have only just given it back, we know when it is due
        self._set_due(host, max(now, returned[1]) if returned else now)
        self.wake()

    def _set_due(self, host: str, at: float) -> None:
        self._due_at[host] = at
        heapq.heappush(self._due, (at, host))

    def _leave_crowd(self, host: str, address: str | None) -> None:
        if crowd := self._crowded.get(address):
            crowd.pop(host, None)
            if not crowd:
                del self._crowded[address]


def _refuse(ticket: _Ticket, error: Exception) -> None:
    if not ticket.granted.done():
        ticket.granted.set_exception(error)
