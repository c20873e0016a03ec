"""How long a host or a shared address rests after a response, and when it is given up."""

import math
import re
import statistics
from collections import deque
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import msgspec

LONGEST_PAUSE = 7 * 86400
#: What a pass has learnt of a host, an origin or an address is kept for this many of each.
REMEMBERED_HOSTS = 50_000
#: A worker keeps its process through a wait that is no longer than this, which is about what a new one would cost.
SHORT_SLEEP = 10.0

_MAX_BACKOFF_429 = 60.0
_MAX_BACKOFF_5XX = 5.0
_MAX_BACKOFF_SLOW = 30.0
_ERRORS_BEFORE_BACKOFF = 2.4  # reached by three 5xx in a row, or by one in every three
_SLOW_SECONDS, _SLOW_FACTOR = 1.0, 4.0
_RECOVERY = 0.7

_REFUSALS_BEFORE_GIVING_UP, _REFUSALS_IF_EVER_SERVED = 5, 20
#: Shards take turns at a host, so each may need long for its few requests.
_REFUSING_SECONDS = 30.0

_SILENCES_BEFORE_DOWN = 5
_SILENCES_BEFORE_DOWN_IF_EVER_UP = 8
_FIRST_PROBE_AFTER, _PROBE_GROWTH = 25, 10


class Pace(msgspec.Struct, gc=False):
    """What one shard has learnt of one host."""

    crawl_delay: float = 0
    backoff: float = 0
    errors: float = 0  #: recent 5xx answers, fading
    usual_latency: float | None = None
    last_response: float = 0
    address: str | None = None  #: the one that answered, where its first did not
    ever_served: bool = False
    refusals: int = 0  #: 429s in a row, to requests for pages
    refusing_since: float = 0
    is_given_up: bool = False

    def rest(self, delay: float, max_wait: float) -> float:
        return min(max(delay, self.crawl_delay) + self.backoff, max_wait)

    def answered(self, status: int, latency: float) -> None:
        """Backs off at once, and recovers by degrees."""
        self.errors = self.errors * 0.85 + (status >= 500)
        usual = latency if self.usual_latency is None else self.usual_latency
        self.usual_latency = usual + (latency - usual) * (0.5 if latency < usual else 0.05)
        if status == 429:
            self._back_off(max(1.0, self.backoff * 2), _MAX_BACKOFF_429)
        elif status >= 500 and self.errors > _ERRORS_BEFORE_BACKOFF:
            self._back_off(max(0.25, self.backoff * 1.5), _MAX_BACKOFF_5XX)
        elif latency > max(_SLOW_SECONDS, usual * _SLOW_FACTOR):
            self._back_off(latency, _MAX_BACKOFF_SLOW)
        elif status < 500:
            self.backoff = self.backoff * _RECOVERY if self.backoff > 0.05 else 0

    def count(self, status: int, now: float) -> None:
        """Takes the answer to a request for a page, and gives the host up if it only ever says 429."""
        if status != 429:
            self.ever_served, self.refusals = True, 0
            return
        self.refusals, self.refusing_since = self.refusals + 1, self.refusing_since if self.refusals else now
        if self.ever_served:
            self.is_given_up = self.refusals >= _REFUSALS_IF_EVER_SERVED
        else:
            is_long = now >= self.refusing_since + _REFUSING_SECONDS
            self.is_given_up = is_long or self.refusals >= _REFUSALS_BEFORE_GIVING_UP

    def _back_off(self, wanted: float, most: float) -> None:
        self.backoff = max(self.backoff, min(wanted, most))


class _Refusal(NamedTuple):
    site: str
    at: float
    asked: float  #: the pause, or 0


class AddressPace:
    """Notices that a server limits us across its sites: several of them refuse, among its last few answers."""

    _SITES, _ANSWERS, _SECONDS = 3, 12, 60.0
    _FIRST_REST, _LONGEST_REST = 5.0, 60.0
    _RESTS_BEFORE_GIVING_UP, _GIVEN_UP_SECONDS = 5, 600.0

    __slots__ = ("_answers", "_rested_at", "_rests", "ever_served", "given_up_until", "rests_until")

    def __init__(self) -> None:
        self.rests_until = self.given_up_until = self._rested_at = -math.inf
        self.ever_served = False
        self._answers: deque[_Refusal | None] = deque(maxlen=self._ANSWERS)
        self._rests = 0  # with nothing served since the first

    def served(self, began: float) -> None:
        self.ever_served = True
        if began > self._rested_at:
            self._answers.append(None)
            self._rests = 0

    def refused(self, site: str, asked: float, began: float, now: float) -> float:
        """Takes a refusal, with the pause that it asks for. Returns the seconds that the address must now rest."""
        if began < self._rested_at:  # it was under way already
            return 0
        self._answers.append(_Refusal(site, now, asked))
        by_site = {each.site: each.asked for each in self._answers if each and each.at > now - self._SECONDS}
        if len(by_site) < self._SITES:
            return 0
        # One site's long pause must not hold for its neighbours.
        rest = statistics.median_low(by_site.values()) or min(self._FIRST_REST * 2**self._rests, self._LONGEST_REST)
        self._answers.clear()
        self._rests = min(self._rests + 1, self._RESTS_BEFORE_GIVING_UP)
        self._rested_at, self.rests_until = now, now + rest
        if self._rests == self._RESTS_BEFORE_GIVING_UP:
            self.given_up_until = now + self._GIVEN_UP_SECONDS
        return rest


class HostHealth(msgspec.Struct, gc=False):
    """Whether an origin still answers for pages. A down one is probed ever more rarely, and one answer revives it."""

    ever_up: bool = False
    silences: int = 0
    silent_since: float = 0
    reason: str = ""
    passed_over: int = 0
    next_probe: int = _FIRST_PROBE_AFTER

    def answered(self) -> None:
        self.ever_up, self.silences, self.passed_over, self.next_probe = True, 0, 0, _FIRST_PROBE_AFTER

    def fell_silent(self, reason: str, since: float) -> None:
        self.silent_since = self.silent_since if self.silences else since
        self.silences += 1
        self.reason = reason

    def should_skip(self) -> bool:
        """Says whether the next URL should fail without a request."""
        if self.silences < (_SILENCES_BEFORE_DOWN_IF_EVER_UP if self.ever_up else _SILENCES_BEFORE_DOWN):
            return False
        if self.passed_over == self.next_probe:
            self.next_probe *= _PROBE_GROWTH
            return False
        self.passed_over += 1
        return True


def retry_after(value: str, server_date: str | None, now: float) -> float:
    """Returns the seconds that a Retry-After header asks for (RFC 9110, 10.2.3), or 0 if it is unreadable."""
    if number := re.match(r"\s*(\d+(?:\.\d+)?)\s*(?:$|,|s)", value):
        return min(float(number[1]), LONGEST_PAUSE)
    if (until := _timestamp(value)) is None:
        return 0
    # By the server's own clock where it shows one, since that may be far from ours.
    return min(max(until - (_timestamp(server_date or "") or now), 0), LONGEST_PAUSE)


def _timestamp(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError, IndexError):
        return None
