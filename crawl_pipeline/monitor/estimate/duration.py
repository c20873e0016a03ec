"""The time of a wave that has not begun, and what it is made of."""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from crawl_pipeline.monitor.estimate.assumptions import Assumptions
from crawl_pipeline.monitor.estimate.model import (
    COMMAND_SECONDS,
    Hosts,
    Patience,
    Stretch,
    from_cold,
    last_end,
    packing,
    pass_of,
    report_seconds,
)
from crawl_pipeline.monitor.estimate.workload import Workload
from crawl_pipeline.study import StudySettings

#: A precedent's pace holds only while these are the same.
_SET_THE_PACE = ("fetch.concurrency", "fetch.timeout", "fetch.connect_timeout")


@dataclass(frozen=True)
class Fleet:
    machines: int
    workers: int  #: on each machine
    cores: int  #: of each machine
    rate: float | None  #: URLs per machine-hour, if the user knows it
    chosen: frozenset[str] = frozenset()  #: which of `machines` and `workers` the user gave
    waiting: int = 0  #: further processes that each machine may have, for shards that only wait

    def at_once(self, shards: int) -> int:
        return min(self.machines * self.workers, shards)

    def processes(self, shards: int) -> int:
        return min(self.machines * (self.workers + self.waiting), shards)


class Duration(NamedTuple):
    """Seconds. The first two are bounds on the first pass; the larger and all the others add up to the wave."""

    capacity: float
    politeness: float
    tail: float  #: of the first pass, in which only its slowest hosts are left
    retries: float
    waits: float
    overhead: float  #: starting, packing and the report

    @property
    def total(self) -> float:
        return max(self.capacity, self.politeness) + sum(self[2:])


def duration_of(study: StudySettings, work: Workload, fleet: Fleet, assume: Assumptions) -> Duration:
    at_once, processes = fleet.at_once(study.shards), fleet.processes(study.shards)
    if processes > at_once:
        assume.given("waiting_workers", fleet.waiting, "more on each machine, for shards that wait", "this machine")
    shards = _passes(study, work, fleet, assume)
    capacity = sum(passes[0].busy for passes in shards) / at_once
    if fleet.rate:
        rate = assume.given("rate", fleet.rate, "URLs per machine-hour", "--rate")
        capacity = 3600 * work.urls / rate / min(fleet.machines, study.shards)
    # Shards that wait for a process bring their slowest hosts one after another.
    politeness = max(*work.shard_seconds, sum(work.shard_seconds) / processes, work.shared_seconds)
    waits = assume.given("retry_waits", (max(map(len, shards)) - 1) * study.retry.wait, "s", "retry.wait")

    slower = assume.measured("overhead", 1, "times the usual, for starting, packing and the report")
    seconds = slower * packing(work.urls / study.shards, extracts=study.text if study.extract else None).length
    whole = [[from_cold(first, slower), *retries, Stretch(seconds, seconds)] for first, *retries in shards]
    ends = (
        max(capacity, politeness),
        last_end([passes[:1] for passes in shards], at_once, processes),
        last_end(shards, at_once, processes) - waits,
        last_end(whole, at_once, processes) - waits + slower * (COMMAND_SECONDS + report_seconds(work.urls)),
    )
    tail, retries, overhead = (later - earlier for earlier, later in pairwise(accumulate(ends, max)))
    return Duration(capacity, politeness, tail, retries, waits, overhead)


def _passes(study: StudySettings, work: Workload, fleet: Fleet, assume: Assumptions) -> list[list[Stretch]]:
    """Works out each shard's passes. A rate that the user gave stands for all limits of our own."""
    patience = Patience.of(study.measurement_settings())
    assume.given("timeout", patience.timeout, "s", "fetch.timeout")
    assume.given("connect_timeout", patience.connect_timeout, "s", "fetch.connect_timeout")
    slots, per_url = math.inf, 0.0
    if not fleet.rate:
        slots = assume.given(
            "concurrency", study.fetch.concurrency, "requests in flight per shard", "fetch.concurrency"
        )
        per_url = _worker_seconds_per_url(study, work, fleet, assume)

    def passes(by_pass: list[list[Hosts]], slowest_host: float) -> list[Stretch]:
        first = pass_of(by_pass[0], patience, 1, slots, per_url * sum(each.count * each.urls for each in by_pass[0]))
        retries = (pass_of(hosts, patience, number, slots) for number, hosts in enumerate(by_pass[1:], 2))
        return [
            first._replace(length=max(first.length, slowest_host), ends_after=work.shared_seconds),
            *(retry._replace(wait=patience.wait) for retry in retries),
        ]

    return list(map(passes, work.passes, work.shard_seconds))


def _worker_seconds_per_url(study: StudySettings, work: Workload, fleet: Fleet, assume: Assumptions) -> float:
    """Returns the pace of a precedent that kept its workers busy, or else that of this machine's cores."""
    precedent, settings = assume.precedent, study.operating_settings() | study.measurement_settings()
    at_once = fleet.at_once(study.shards)
    sharing = at_once / min(at_once, fleet.machines * fleet.cores)
    # As in the `live_domains` and `plain_list` benchmarks: a host costs handshakes and robots.txt, and a page little.
    speed = 1 / (0.01 * work.hosts / max(work.urls, 1) + (0.006 if study.extract and study.mode != "list" else 0.0004))
    if precedent:
        is_same = all(precedent.settings.get(key) == settings.get(key) for key in _SET_THE_PACE)
        if (precedent.was_busy and is_same) or precedent.figures["urls_per_worker_hour"] > 3600 * speed / sharing:
            return 3600 / assume.measured("urls_per_worker_hour", 0, "URLs per worker-hour")
    assume.given("cores", fleet.cores, "on each machine", "this machine")
    return sharing / assume.given("core_speed", speed, "URLs a second", "default")
