"""Fitting requests in flight and lookups to what this machine's line, resolver and processor bear.

The gauges in `policy/strain.py` decide. This feeds them, shares their limits among the machine's shards, and counts
what holding back has cost.
"""

import logging
import math
import time
from collections import defaultdict, deque
from typing import NamedTuple, TypeVar

from crawl_pipeline.net.connection import Meter
from crawl_pipeline.net.dns import Resolver
from crawl_pipeline.net.exchange import Exchange, FetchError, Timings
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.strain import (
    NO_LIMIT,
    Doubt,
    HeldBack,
    Limit,
    LineGauge,
    ProcessorGauge,
    QueryTally,
    ResolverGauge,
    Strain,
)
from crawl_pipeline.storage.gate.load import LoadBoard, ShardLoad
from crawl_pipeline.storage.wave.heads import STALLED, Gap

L = TypeVar("L", bound=Limit)

_TICKS_IN_A_SECOND = 5
TICK_SECONDS = 1 / _TICKS_IN_A_SECOND

_SHARE_SECONDS = 1.0
#: Only from this length on is a stall reported as an interruption of the wave.
_INTERRUPTION_SECONDS = 10.0
_HANDSHAKE_BYTES, _ROUND_TRIPS_OF_A_HANDSHAKE = 4000, 3
#: A round trip that takes this much longer than the quickest has met a queue or a lost packet.
_PROMPT_SECONDS = 0.5
#: A resolver that has lost a control is in doubt for this long, since controls are only a sample.
_RESOLVER_DOUBT_SECONDS = 10.0
#: A shard counts as held back for this long after work last waited.
_SHOWN_SECONDS = 5.0

log = logging.getLogger(__name__)


class _Counts(NamedTuple):
    at: float
    received: int
    verdicts: int


class Throttle:
    """Sets a pass's `slots` and its resolver's rate, each to its share of the machine's limit, if there is one."""

    def __init__(
        self,
        board: LoadBoard,
        resolver: Resolver,
        meter: Meter,
        *,
        slots: int,
        timeout: float,
        to_connect: float = math.inf,
    ) -> None:
        self._board, self._resolver, self._meter, self._timeout = board, resolver, meter, timeout
        self._most_slots, self._most_names = slots, resolver.limit.rate
        self.slots = slots
        self._load = ShardLoad(now := time.monotonic())
        self._ticked, self._ticked_by_wall, self._tallied = now, time.time(), now
        board.read(now)
        self.line = LineGauge(now, max((load.peak for load in board.recent), default=(0, 0)))
        # Half of a request's rounds of the event loop go into connecting.
        self._names, self._processor = ResolverGauge(), ProcessorGauge(min(timeout, 2 * to_connect))
        self._counts = deque([_Counts(now, 0, 0)], maxlen=3 * _TICKS_IN_A_SECOND)
        self.in_flight, self._worked = 0, time.thread_time()
        self.last_heard = self._last_idle = now  #: when a site last sent anything
        self._waited_at: dict[Strain, float] = {}
        self._costs: defaultdict[Strain, HeldBack] = defaultdict(HeldBack)
        self._stalls: list[Gap] = []
        self._share(now)

    @property
    def lag(self) -> float:
        """How much of any time that was just measured may be this process's own lateness."""
        return 3 * max(self._processor.lag, time.monotonic() - self._ticked - TICK_SECONDS)

    @property
    def silent_since(self) -> float:
        """Since when there have been requests or lookups under way, and no byte from any site."""
        return max(self.last_heard, self._last_idle)

    @property
    def awaits_names(self) -> bool:
        return self._resolver.pending > 0

    @property
    def holding_back(self) -> str | None:
        """Says in words what work is waiting for, if anything."""
        since = self._ticked - _SHOWN_SECONDS
        causes = [cause for cause, at in self._waited_at.items() if at > since]
        return (
            "; ".join(f"{self._level(cause):,} {cause.unit} in a shard, as {cause.in_words}" for cause in causes)
            or None
        )

    def lateness(self, timings: Timings, usual: float | None = None) -> float:
        """Returns how much longer than usual a round trip of a new connection took, or 0 if that is not notable."""
        round_trip = max(timings.connect or 0, (timings.tls or 0) / _ROUND_TRIPS_OF_A_HANDSHAKE)
        late = round_trip - (self.line.quickest_connect if usual is None else usual) - self.lag
        return late if late > _PROMPT_SECONDS else 0

    def cause_of(self, doubt: Doubt) -> Strain | None:
        """Returns the strain that may have caused a failure, if there was one while its request lasted or since."""
        if not doubt.is_passing:
            return None
        if doubt.since < self._processor.troubled_at:
            return Strain.PROCESSOR
        if doubt.is_lookup and doubt.since < self._resolver.lost_control_at + _RESOLVER_DOUBT_SECONDS:
            return Strain.RESOLVER
        return Strain.LINE if doubt.is_ours or doubt.since < self.line.troubled_at else None

    def observe(self, exchange: Exchange, timeout: float, failure: FetchError | None = None) -> None:
        """Takes a response, whole or not."""
        timings = exchange.timings
        if timings.connect is None and timings.total < 0.1 * timeout:  # it says nothing, and most are such
            return
        now, size = time.monotonic(), len(exchange.body) + _HANDSHAKE_BYTES * (timings.tls is not None)
        if timings.connect is not None:
            self.line.connected(now, timings.connect, self.lag)
        self.line.transferred(now - timings.total, size, timings.total - (timings.first_byte or 0), timeout)
        if failure and failure.reason == Reason.TIMEOUT:
            failure.is_ours = self.line.crowded_out(now - timings.total, len(exchange.body))

    def queued(self, seconds: float) -> None:
        """Notes that every control took this much too long to connect, or longer."""
        self.line.queued(now := time.monotonic())
        last_cut = self._load.requests.cut_at if self._load.requests else -math.inf
        if seconds > self._timeout / 10 and now > last_cut + self._timeout / 2 and self.in_flight > 1:
            self._cut_requests(Strain.LINE, self.in_flight / 2, now)

    def took_back(self, cause: Strain, since: float) -> None:
        """Counts an attempt, unless it was the only sign: one slow transfer is worth a repeat, but shows no strain."""
        if cause is not Strain.LINE or since < self.line.troubled_at:
            self._costs[cause].taken_back += 1

    def tick(self, in_flight: int) -> None:
        """Reviews the gauges. Call it every `TICK_SECONDS`."""
        now, wall = time.monotonic(), time.time()
        # Only the wall clock runs while a machine sleeps.
        seconds, lag = now - self._ticked, max(now - self._ticked, wall - self._ticked_by_wall) - TICK_SECONDS
        if lag >= _INTERRUPTION_SECONDS:
            self._stalls.append(Gap(wall - lag, wall, STALLED))
        self._ticked, self._ticked_by_wall, self.in_flight = now, wall, in_flight
        if self._meter.received > self._counts[-1].received:
            self.last_heard = now
        if not (in_flight or self._resolver.pending):
            self._last_idle = now
        self._counts.append(_Counts(now, self._meter.received, self._resolver.verdicts))
        self._count_waiting(now, seconds)
        self._review_requests(now, max(lag, 0))
        self._review_lookups(now)
        if now >= self._load.at + _SHARE_SECONDS:
            self._share(now)

    def outage_since(self, since: float | None) -> float | None:
        """Tells the other shards of an outage, or of its end. Returns when it began for the first of them."""
        if since is not None and not self._meter.received:  # or each of 400 shards would wait it out anew
            lately = (load for load in self._board.recent if load.at > since - 120)
            since = min([since, *(load.outage_since for load in lately if load.outage_since is not None)])
        self._load.outage_since = since
        return since

    def take_costs(self) -> dict[Strain, HeldBack]:
        taken, self._costs = self._costs, defaultdict(HeldBack)
        return taken

    def take_stalls(self) -> list[Gap]:
        taken, self._stalls = self._stalls, []
        return taken

    def close(self) -> None:
        self._load.is_fetching = False
        self._share(time.monotonic())

    def _review_requests(self, now: float, lag: float) -> None:
        others, limit = self._board.others, self._load.requests
        busiest = min(max([self.in_flight, *(load.in_flight for load in others)]), max(self.slots, 1))
        self.line.read(now, self._meter.received, sum(load.bytes_per_second for load in others), busiest)
        last_cut = limit.cut_at if limit else -math.inf
        worked, self._worked = time.thread_time() - self._worked, time.thread_time()
        for_processor = self._processor.review(now, lag, worked, self.in_flight)
        for_line = self.line.review(last_cut)
        # Requests in flight take some rounds to end, and until then a cut shows no effect.
        if for_processor and (self.in_flight <= self.slots or now > last_cut + self._timeout):
            self._cut_requests(Strain.PROCESSOR, for_processor, now)
        elif for_line:
            # A late loop makes every transfer slow.
            self._cut_requests(Strain.PROCESSOR if self.lag > self._timeout / 4 else Strain.LINE, for_line, now)

    def _review_lookups(self, now: float) -> None:
        tally, limit = self._resolver.tally, self._load.lookups
        if limit and limit.cut_at > self._tallied:  # another shard has cut it, and the tally is from before
            self._resolver.tally, self._tallied = QueryTally(), now
        elif self._names.is_ripe(limit, tally, now - self._tallied):
            self._resolver.tally, self._tallied = QueryTally(), now
            # The shards get equal parts, so it is the busiest whose part must be cut.
            busiest = max([self._rates()[1], *(load.names_per_second for load in self._board.others)])
            self._load.lookups = self._names.review(limit, tally, busiest * self._shards, now)
            self._share(now)

    def _cut_requests(self, cause: Strain, share: float, now: float) -> None:
        level = share if share == NO_LIMIT else max(min(share, max(self.slots, 1)) * self._shards, 1)
        self._load.requests = Limit(cause, level, now, doubles_in=3 * self._timeout)
        self._share(now)

    def _share(self, now: float) -> None:
        """Takes over the machine's latest limits, applies this shard's part of them, and tells the others its load."""
        self._board.read(now)
        load, loads = self._load, [self._load, *self._board.recent]
        load.requests = _latest([each.requests for each in loads])
        load.lookups = _latest([each.lookups for each in loads])
        if load.requests:  # with fewer slots than shards, some have none until the limit rises
            each, rest = divmod(int(load.requests.value), self._shards)
            self.slots = min(each + (self._board.place < rest), self._most_slots)
        if load.lookups:
            self._resolver.limit.rate = min(load.lookups.value / self._shards, self._most_names)
        self.line.troubled_at = load.line_troubled_at = max(
            self.line.troubled_at, *(each.line_troubled_at for each in loads)
        )
        load.at, load.in_flight, load.peak = now, self.in_flight, self.line.peak
        load.looking_up = self._resolver.pending
        load.bytes_per_second, load.names_per_second = self._rates()
        self._board.write(load)

    def _count_waiting(self, now: float, seconds: float) -> None:
        requests, lookups, rate = self._load.requests, self._load.lookups, self._resolver.limit
        is_full = self.slots < self._most_slots and self.in_flight + self._resolver.pending >= self.slots
        for limit in (
            requests if is_full else None,
            lookups if rate.waiting and rate.rate < self._most_names else None,
        ):
            if limit:
                limit.waited += seconds
                self._costs[cause := limit.cause] += HeldBack(seconds, self._level(limit.cause))
                if now > self._waited_at.get(cause, -math.inf) + 600:
                    log.warning("Holding back to %s %s, as %s.", self._level(cause), cause.unit, cause.in_words)
                self._waited_at[cause] = now

    def _level(self, cause: Strain) -> int:
        return math.ceil(self._resolver.limit.rate) if cause is Strain.RESOLVER else self.slots

    @property
    def _shards(self) -> int:
        return 1 + len(self._board.others)

    def _rates(self) -> tuple[float, float]:
        """Returns the bytes a second that came lately, and the most names that were answered in one of its seconds."""
        counts, first, last = self._counts, self._counts[0], self._counts[-1]
        seconds = zip([first] * _TICKS_IN_A_SECOND + list(counts), counts, strict=False)
        names = max((end.verdicts - start.verdicts) / 2 / max(end.at - start.at, 1) for start, end in seconds)
        return (last.received - first.received) / max(last.at - first.at, 1), names


def _latest(limits: list[L | None]) -> L | None:
    return max(filter(None, limits), key=lambda limit: (limit.cut_at, limit.waited), default=None)
