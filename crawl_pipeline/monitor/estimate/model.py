"""How a wave's time comes about, as pure functions: what silence costs, how long a pass lasts, how shards queue.

`plan` feeds it from the list and an earlier wave, and `status` from the shards' counters.
"""

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Self

from crawl_pipeline.policy.pacing import SHORT_SLEEP
from crawl_pipeline.study.settings import TextMethod, in_effect
from crawl_pipeline.study.values import parse_duration

#: The shares of a top list's hosts that drop our packets, and that accept a connection and never answer.
USUALLY_DROPPING, USUALLY_HANGING = 0.03, 0.02
#: Round figures for the work around fetching: the command's start, each process's, and the report.
COMMAND_SECONDS, _PROCESS_SECONDS, _REPORT_SECONDS = 3.0, 1.0, 2.0
_PACKING_PER_URL, _REPORT_PER_URL = 0.00015, 0.00003
#: The seconds that extracting a page takes, by the setting `text`.
_EXTRACTING_PER_URL = {"fast": 0.006, "precise": 0.02}
#: A measured time may fall this much short of the timeouts in it.
_TOLERANCE = 1.05


class Silence(Enum):
    """A way not to answer, with the timeouts and the connect timeouts that it costs an attempt."""

    URL_DROPS = 0, 1
    DOMAIN_DROPS = 0, 2  #: a bare domain is tried on two ports
    URL_HANGS = 1, 0
    DOMAIN_HANGS = 1, 0.75  #: a quarter for each further spelling; in the last attempt, of a whole timeout

    @staticmethod
    def both(*, bare: bool) -> tuple["Silence", "Silence"]:
        """Returns the dropping and the hanging of a bare domain, or of a URL."""
        return (Silence.DOMAIN_DROPS, Silence.DOMAIN_HANGS) if bare else (Silence.URL_DROPS, Silence.URL_HANGS)

    @staticmethod
    def of_list(bare_domains: int | None, *, of: int) -> tuple["Silence", ...]:
        """Returns those that a list can have, the worst last. Earlier releases did not count its bare domains."""
        return Silence.both(bare=bool(bare_domains)) if bare_domains in (0, of) else tuple(Silence)


class Patience(NamedTuple):
    """The settings that say how long a wave waits."""

    timeout: float
    connect_timeout: float
    factor: float
    attempts: int
    wait: float

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Reads them as a wave records them."""
        timeout, wait = parse_duration(settings["fetch.timeout"]), parse_duration(settings["retry.wait"])
        connect_timeout = parse_duration(in_effect(settings)["fetch.connect_timeout"])
        return cls(timeout, connect_timeout, settings["retry.timeout_factor"], settings["retry.attempts"], wait)

    def cost(self, silence: Silence | None, pass_number: int) -> float:
        """Returns the seconds that one attempt waits in vain."""
        timeouts, connects = map(float, silence.value if silence else (0, 0))
        if silence is Silence.DOMAIN_HANGS and pass_number >= self.attempts:
            timeouts, connects = timeouts + connects, 0
        return (timeouts * self.timeout + connects * self.connect_timeout) * self.factor ** (pass_number - 1)

    def one_silent_host(self) -> float:
        """Returns the time that a URL which never answers takes, over all passes."""
        timeouts = sum(self.cost(Silence.URL_HANGS, number) for number in range(1, self.attempts + 1))
        return timeouts + (self.attempts - 1) * self.wait

    def silence_in(self, seconds: float, pass_number: int, among: Iterable[Silence] = Silence) -> Silence | None:
        """Returns the costliest silence that fits into a measured time. Of two that cost the same, it is the later."""
        fitting = [each for each in among if self.cost(each, pass_number) <= seconds * _TOLERANCE]
        return max(reversed(fitting), key=lambda each: self.cost(each, pass_number), default=None)


@dataclass(frozen=True, slots=True)
class Hosts:
    """Hosts that are alike in one pass. All but `count` is for each of them."""

    count: float
    urls: float = 1
    seconds: float = 0  #: for its answers and the rests between them
    in_flight: float = 0  #: the part of those in which it holds one of the `fetch.concurrency` slots
    silence: Silence | None = None
    silences: float = 1  #: attempts that wait for it in vain, one after another

    def in_vain(self, patience: Patience, pass_number: int) -> float:
        return self.silences * patience.cost(self.silence, pass_number)


class Stretch(NamedTuple):
    """A shard's pass or its packing, in seconds."""

    length: float
    busy: float = 0  #: the first part of it, in which the worker does more than wait
    wait: float = 0  #: before it
    ends_after: float = 0  #: counted from the wave's start, since it queues for a server with the other shards


def pass_of(hosts: Sequence[Hosts], patience: Patience, number: int, slots: float, least_busy: float = 0) -> Stretch:
    """Works out one pass of one shard. Hosts begin in a random order as there is room, and the slowest ends it.

    `least_busy` is what the processor needs for it, or whatever else was seen to set the pace.
    """
    if not (count := sum(each.count for each in hosts)):
        return Stretch(0)
    slowest_first = sorted(
        ((each.seconds + each.in_vain(patience, number), each) for each in hosts), key=lambda pair: -pair[0]
    )
    slot_seconds = sum(each.count * (each.in_flight + each.in_vain(patience, number)) for each in hosts)
    busy = max(slot_seconds / slots, least_busy)
    last_start = max(busy - sum(seconds * each.count for seconds, each in slowest_first) / count, 0)
    length, as_slow = busy, 0.0
    for seconds, each in slowest_first:
        as_slow += each.count
        # The more of them, the later the last begins. A host with many URLs comes up early.
        length = max(length, last_start * as_slow / (as_slow + each.urls) + seconds)
    return Stretch(length, busy)


def from_cold(first_pass: Stretch, slower: float = 1) -> Stretch:
    """Adds the start of a shard's first process. A later one starts while the shard waits."""
    start = slower * _PROCESS_SECONDS
    return first_pass._replace(length=first_pass.length + start, busy=first_pass.busy + start)


def packing(urls: float, *, extracts: TextMethod | None) -> Stretch:
    """Returns the work after a shard's passes. `extracts` is how it finds text then, if it does."""
    seconds = urls * (_PACKING_PER_URL + (_EXTRACTING_PER_URL[extracts] if extracts else 0)) + _PROCESS_SECONDS / 2
    return Stretch(seconds, seconds)


def report_seconds(urls: float) -> float:
    return _REPORT_SECONDS + urls * _REPORT_PER_URL


def last_end(shards: Sequence[Sequence[Stretch]], workers: int, processes: int) -> float:
    """Returns when the last shard ends, if so many can be busy at once and so many have a process.

    As in the planner, the first shard that is due gets the next process.
    """
    jobs = [_by_process(stretches) for stretches in shards]
    free_workers, free_processes = [0.0] * workers, [0.0] * processes
    waiting = sorted((own[0].wait, shard) for shard, own in enumerate(jobs) if own)  # a heap, by when each is due
    due: list[int] = []
    now = latest = 0.0
    while waiting or due:
        now = max(now, free_workers[0], free_processes[0], 0 if due else waiting[0][0])
        while waiting and waiting[0][0] <= now:
            heapq.heappush(due, heapq.heappop(waiting)[1])
        job = jobs[shard := heapq.heappop(due)].pop(0)
        end = max(now + job.length, job.ends_after)
        heapq.heapreplace(free_workers, now + job.busy)
        heapq.heapreplace(free_processes, end)
        if jobs[shard]:
            heapq.heappush(waiting, (end + jobs[shard][0].wait, shard))
        latest = max(latest, end)
    return latest


def _by_process(stretches: Sequence[Stretch]) -> list[Stretch]:
    """Joins the stretches that one process runs without letting go."""
    joined = list(stretches[:1])
    for stretch in stretches[1:]:
        if stretch.wait > SHORT_SLEEP:
            joined.append(stretch)
        else:
            before, more = joined[-1], stretch.wait + stretch.length
            ends_after = max(before.ends_after + more, stretch.ends_after)
            joined[-1] = Stretch(before.length + more, before.busy + stretch.busy, before.wait, ends_after)
    return joined


def whole(expected: float) -> int:
    """Rounds an expected number of hosts. From 0.7, there is more likely one than none."""
    return math.floor(expected + 0.3)
