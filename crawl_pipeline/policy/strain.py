"""How much our resolver, line and processor bear. No I/O: times are given, by the machine's monotonic clock.

Each gauge watches for signs that its resource is overloaded, and says when it last saw one: what failed in passing at
that time is no fact about a site. Its `review` may also ask for a cut. Settings are ceilings, and on a good day there
is no `Limit` under them.
"""

import math
import statistics
from collections import deque
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

import msgspec

#: A peak of the line's rate is forgotten after this, since lines change.
MEMORY_SECONDS = 600
NO_LIMIT = 1e9


class Strain(StrEnum):
    """What we hold back for. These names are stored in reports."""

    RESOLVER = auto()
    LINE = auto()
    PROCESSOR = auto()

    @property
    def in_words(self) -> str:
        return {
            Strain.RESOLVER: "the resolver refused or lost queries",
            Strain.LINE: "our line seemed full or lossy",
            Strain.PROCESSOR: "the processor fell behind",
        }[self]

    @property
    def unit(self) -> str:
        return "names a second" if self is Strain.RESOLVER else "requests in flight"


class Doubt(NamedTuple):
    """A failure that trouble on our side could have caused."""

    since: float  #: when its request began
    is_passing: bool
    is_lookup: bool
    is_ours: bool  #: the request itself showed signs of that


class HeldBack(msgspec.Struct):
    """What one strain cost some shards."""

    seconds: float = 0  #: in which work waited for a limit, added up over the shards
    lowest: int | None = None  #: the lowest limit that a shard worked under, in the strain's unit
    taken_back: int = 0  #: attempts that failed under it, and were made again at no cost to their URLs

    def __add__(self, other: "HeldBack") -> "HeldBack":
        lowest = min((each for each in (self.lowest, other.lowest) if each is not None), default=None)
        return HeldBack(round(self.seconds + other.seconds, 3), lowest, self.taken_back + other.taken_back)


class Limit(msgspec.Struct):
    """A limit for all the shards of a machine together. It rises while work waits for it: slowly, then ever faster."""

    cause: Strain
    level: float  #: as it was cut
    cut_at: float
    doubles_in: float
    waited: float = 0  #: seconds since the cut in which work has waited for it

    @property
    def value(self) -> float:
        return self.level * math.exp2(min(self.waited / self.doubles_in, 5) ** 2)


@dataclass
class QueryTally:
    """What became of some DNS queries."""

    sent: int = 0
    lost: int = 0  #: refused, failed or never answered
    lost_control: bool = False  #: and so was a query for a name that is known to be good


class LookupLimit(Limit):
    """A limit on names a second, with what the cuts that led to it have shown."""

    on_trial: list[float] = []  #: the share of queries that was lost before each cut that has yet to prove itself
    background: float = 0  #: the share that is lost at any rate


class ResolverGauge:
    """Cuts the rate to a little under what the resolver answers, and lifts the limit if that loses no fewer queries."""

    _ENOUGH_LOST, _NOTABLE_SHARE, _QUIET_SECONDS = 8, 0.05, 5
    _TRIAL_QUERIES, _TRIAL_SECONDS, _FUTILE_CUTS, _BACKGROUND_SECONDS = 20, 2, 3, 120
    _HEADROOM, _FEWEST_NAMES, _DOUBLES_IN = 0.8, 2, 15
    _OUTAGE_SHARE = 0.6  # so great a loss will pass, and must not hide a quota afterwards

    def is_ripe(self, limit: LookupLimit | None, tally: QueryTally, seconds: float) -> bool:
        """Says whether a tally of so many seconds, all under this limit, shows enough to be reviewed."""
        if limit and limit.on_trial:
            return tally.sent >= self._TRIAL_QUERIES and seconds >= self._TRIAL_SECONDS
        return (tally.lost_control and tally.lost >= self._ENOUGH_LOST) or seconds >= self._QUIET_SECONDS

    def review(self, limit: LookupLimit | None, tally: QueryTally, answered: float, now: float) -> LookupLimit | None:
        """Returns the limit to go on with. `answered` is the machine's rate of names just now."""
        share, shares = tally.lost / max(tally.sent, 1), limit.on_trial if limit else []
        if limit and shares:
            if share < shares[0] / 2:
                return LookupLimit(Strain.RESOLVER, limit.value, now, self._DOUBLES_IN)
            if len(shares) >= self._FUTILE_CUTS or not answered:
                background = 1.5 * statistics.mean([*shares, share]) if share < self._OUTAGE_SHARE else 0
                return LookupLimit(Strain.RESOLVER, NO_LIMIT, now, self._DOUBLES_IN, background=background)
        else:
            background = limit.background if limit and now < limit.cut_at + self._BACKGROUND_SECONDS else 0
            if not (tally.lost_control and answered and share > background + self._NOTABLE_SHARE):
                return limit
        level = max(self._HEADROOM * min(answered, limit.value if limit else math.inf), self._FEWEST_NAMES)
        return LookupLimit(Strain.RESOLVER, level, now, self._DOUBLES_IN, on_trial=[*shares, share])


class _Reading(NamedTuple):
    at: float
    own: float  #: bytes so far
    machine: float
    in_flight: int


class _SlowTransfer(NamedTuple):
    began: float
    size: int
    speed: float
    share: float  #: of its timeout
    counts_until: float


class LineGauge:
    """Tells a full or lossy line from slow servers.

    Slow transfers are the line's doing only if they carry much of our traffic, while the line carries about as much as
    it ever has. A cut that only lowers the traffic, and makes no transfer faster, is lifted.
    """

    _SLOW_SHARE, _AIMED_SHARE = 0.5, 0.25  # of a request's timeout, not counting the wait for its server's first byte
    _NARROWEST_LINE, _TRICKLE = 8000, 200  # bytes a second
    _PEAK_SECONDS = 3
    _LOST_PACKET_SECONDS = 0.9  # TCP sends a lost SYN again after a second
    _CONNECTS, _FEWEST_LATE, _LATE_SHARE = 100, 3, 0.1

    def __init__(self, now: float, peak: tuple[float, float] = (0, 0)) -> None:
        self.troubled_at = -math.inf
        self.peak = peak  #: the highest rate of the machine's traffic, and when
        self.quickest_connect = math.inf
        self._readings = deque([_Reading(now, 0, 0, 0)])
        self._slow: list[_SlowTransfer] = []
        self._has_news = False
        self._speed_before_cut = 0.0
        self._late_connects: deque[bool] = deque(maxlen=self._CONNECTS)

    def read(self, now: float, received: int, others_rate: float, in_flight: int) -> None:
        """Takes this shard's bytes so far, the rate of the others, and the most requests that one of them has out."""
        last = self._readings[-1]
        machine = last.machine + received - last.own + others_rate * (now - last.at)
        self._readings.append(_Reading(now, received, machine, in_flight))
        while len(self._readings) > 2 and self._readings[0].at < now - MEMORY_SECONDS:
            self._readings.popleft()
        if (rate := self._recent_rate()) >= self.peak[0] or now - self.peak[1] > MEMORY_SECONDS:
            self.peak = rate, now

    def connected(self, now: float, seconds: float, lag: float) -> None:
        """Takes the time that a connection took, of which `lag` may have been this process's own."""
        self.quickest_connect = min(self.quickest_connect, seconds)
        self._late_connects.append(is_late := seconds - lag > self.quickest_connect + self._LOST_PACKET_SECONDS)
        if is_late and sum(self._late_connects) >= max(self._FEWEST_LATE, self._LATE_SHARE * len(self._late_connects)):
            self.troubled_at = now

    def queued(self, now: float) -> None:
        """Notes that every control was slow to connect. So the line is full at this rate, whatever it once carried."""
        self.troubled_at, self.peak = now, (self._recent_rate(), now)

    def transferred(self, began: float, size: int, seconds: float, timeout: float) -> None:
        if seconds > self._SLOW_SHARE * timeout:
            self._slow.append(
                _SlowTransfer(
                    began, size, size / seconds, min(seconds / timeout, 1), self._readings[-1].at + timeout / 2
                )
            )
            self._has_news = True

    def crowded_out(self, began: float, size: int) -> bool:
        """Says whether a transfer that has run out of time was sharing a full line with others."""
        readings = self._readings_since(began)
        first, last = readings[0], readings[-1]
        traffic, in_flight = last.machine - first.machine, max(1, *(reading.in_flight for reading in readings))
        # One that got far less than its share was not waiting for the line.
        is_moving = size > max(self._TRICKLE * (last.at - began), (last.own - first.own) / in_flight / 8)
        return is_moving and self._was_full(first) and traffic > 1.5 * size

    def review(self, last_cut: float) -> float | None:
        """Returns the requests that a shard should have in flight, or None to leave the limit."""
        has_news, self._has_news, last = self._has_news, False, self._readings[-1]
        self._slow = [each for each in self._slow if each.counts_until > last.at]
        # What began before the last cut says nothing of it.
        since_cut = [each for each in self._slow if each.began > last_cut]
        if not (has_news and (slow := since_cut or self._slow)):
            return None
        readings = self._readings_since(min(each.began for each in slow))
        first, speed = readings[0], statistics.median(each.speed for each in slow)
        if not self._was_full(first):
            if not (since_cut and 0.8 * self._speed_before_cut < speed < 1.25 * self._speed_before_cut):
                return None
            self._speed_before_cut = 0
            self.peak = 4 * self.peak[0], last.at  # the line is wider than all we have seen
            return NO_LIMIT
        has_company = last.machine - first.machine > 1.5 * max(each.size for each in slow)
        if not (has_company and sum(each.size for each in slow) > (last.own - first.own) / 3):
            return None
        self.troubled_at = last.at
        if not since_cut:
            return None
        self._speed_before_cut = speed
        in_flight = max(reading.in_flight for reading in readings if reading.at > last_cut)
        return in_flight * self._AIMED_SHARE / statistics.median(each.share for each in slow)

    def _was_full(self, since: _Reading) -> bool:
        last = self._readings[-1]
        return last.machine - since.machine > max(self.peak[0] / 2, self._NARROWEST_LINE) * (last.at - since.at)

    def _recent_rate(self) -> float:
        last = self._readings[-1]
        first = self._readings_since(last.at - self._PEAK_SECONDS)[0]
        return (last.machine - first.machine) / max(last.at - first.at, self._PEAK_SECONDS)

    def _readings_since(self, moment: float) -> list[_Reading]:
        """Returns the readings from the last one before the moment on."""
        readings = []
        for reading in reversed(self._readings):
            readings.append(reading)
            if reading.at <= moment:
                break
        return readings[::-1]


class ProcessorGauge:
    """Watches how late the event loop runs. A request needs about six of its rounds within its timeout."""

    _TICKS, _LATE_TICKS, _FEWEST_IN_FLIGHT = 5, 3, 8
    _NOTABLE_WORK = 0.05

    def __init__(self, timeout: float) -> None:
        self.troubled_at = -math.inf
        self._stall = min(max(timeout / 2, 1), 3)  # once is enough to spoil a request
        self._late = max(timeout / 10, 0.25)
        self._lags = deque([0.0], maxlen=self._TICKS)

    @property
    def lag(self) -> float:
        return max(self._lags)

    def review(self, now: float, lag: float, worked: float, in_flight: int) -> float | None:
        """Takes a timer's lateness, and the processor time since the last. Returns requests in flight, or None."""
        self._lags.append(lag)
        late = [each for each in self._lags if each > self._late]
        is_behind = lag > self._late and len(late) >= self._LATE_TICKS
        if is_behind or lag > self._stall:
            self.troubled_at = now
        # Unless it is our own work that makes the loop late, less of it would not help.
        if not is_behind or worked < self._NOTABLE_WORK or in_flight <= self._FEWEST_IN_FLIGHT:
            return None
        return max(in_flight * max(self._late / 2 / statistics.median(late), 0.25), self._FEWEST_IN_FLIGHT)
