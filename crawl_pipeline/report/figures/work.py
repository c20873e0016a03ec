"""The work that a wave did: its attempts over time, its load on hosts, and what it took and cost."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.report.attrition import height, rows_of
from crawl_pipeline.report.counts import is_on_host
from crawl_pipeline.report.figures import ReportedWave
from crawl_pipeline.report.figures.reach import family_of
from crawl_pipeline.study.monitoring import Bill
from crawl_pipeline.tables.bins import portions
from crawl_pipeline.tables.wave_files import WaveFiles

_FEWEST_SLOTS, _MOST_SLOTS, _ATTEMPTS_PER_SLOT = 10, 60, 10

_BUSIEST = 10
#: Starts are read from the wall clock and durations from the monotonic one, which may drift apart by this much.
_CLOCK_SLACK = 0.002


@dataclass
class Slot:
    """The attempts that ended in one stretch of time."""

    start: datetime
    reached: int = 0
    failed: Counter[str] = field(default_factory=Counter)  #: by family

    @property
    def attempts(self) -> int:
        return self.reached + self.failed.total()


@dataclass
class AttemptsOverTime:
    start: datetime  #: of the first attempt
    end: datetime  #: of the last
    slots: list[Slot]  #: of equal length. An attempt counts where it ended.

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()

    @property
    def slot_seconds(self) -> float:
        return self.seconds / len(self.slots)


def timeline(wave: ReportedWave) -> AttemptsOverTime | None:
    attempts, finished = wave.files.scan("attempts"), pl.col("finished_at")
    first = pl.min_horizontal("started_at", finished).min()  # a clock that was set back can swap the two
    ((start, end, count),) = rows_of(attempts.select(start=first, end=finished.max(), count=pl.len()))
    if not count:
        return None
    end = max(end, start + timedelta(milliseconds=1))
    size = min(max(count // _ATTEMPTS_PER_SLOT, _FEWEST_SLOTS), _MOST_SLOTS)
    slots = [Slot(start + (end - start) * number / size) for number in range(size)]
    place = (finished - start).dt.total_microseconds() * size // ((end - start) // timedelta(microseconds=1))
    for reason, number, count in rows_of(attempts.group_by("reason", slot=place.clip(0, size - 1)).len()):
        if reason == Reason.OK:
            slots[number].reached += count
        else:
            slots[number].failed[family_of(reason)] += count
    return AttemptsOverTime(start, end, slots)


class Host(NamedTuple):
    name: str
    responses: int
    size: int
    shortest_delay: float | None  #: None if it was asked once; negative if two requests overlapped


class Load(NamedTuple):
    """The load on hosts, and the delays that were really kept, from the times in the archive's index."""

    hosts: int
    responses: int
    delays: int  #: pairs of successive requests to one host
    too_short: int  #: of those, below the study's delay
    busiest: list[Host]
    closest: Host | None  #: the one with the shortest delay


def load_on_hosts(files: WaveFiles, delay: float, scratch: Path) -> Load:
    # What a browser loads for a page is under a cap per host, not under the delay.
    index = files.scan("index").filter(pl.col("role") != "subresource").rename({"url_host_name": "host"})
    responses = height(index)
    count, too_short, notable = 0, 0, set()
    for (portion,) in portions(scratch, "host", index.select("host", "fetch_time", "fetch_seconds", "content_size")):
        hosts = _by_host(portion, delay)
        count, too_short = count + hosts.height, too_short + int(hosts["too_short"].sum())
        rows = hosts.lazy().drop("too_short")
        notable |= {
            Host(*row) for row in rows_of(rows.top_k(_BUSIEST, by=["responses", "host"], reverse=[False, True]))
        }
        notable |= {Host(*row) for row in rows_of(rows.drop_nulls().bottom_k(1, by=["shortest", "host"]))}
    busiest = sorted(notable, key=lambda host: (-host.responses, host.name))[:_BUSIEST]
    asked_again = (host for host in notable if host.shortest_delay is not None)
    closest = min(asked_again, key=lambda host: (host.shortest_delay, host.name), default=None)
    return Load(count, responses, responses - count, too_short, busiest, closest)


def urls_on_hosts(files: WaveFiles, hosts: list[str]) -> dict[str, int]:
    sums = files.scan("outcomes").select(is_on_host(host).sum().alias(str(nth)) for nth, host in enumerate(hosts))
    return dict(zip(hosts, rows_of(sums)[0], strict=True)) if hosts else {}


def _by_host(index: pl.LazyFrame, delay: float) -> pl.DataFrame:
    host, kept = pl.col("host"), pl.col("kept")
    rest = pl.col("fetch_time").diff().dt.total_microseconds() / 1e6 - pl.col("fetch_seconds").shift()
    return (
        index.collect()
        .sort(host.hash(), "fetch_time")  # numbers sort far faster than names
        .with_columns(kept=pl.when(host == host.shift()).then(rest))
        .group_by(host)
        .agg(
            responses=pl.len(),
            size=pl.col("content_size").sum(),
            shortest=kept.min(),
            too_short=(kept < delay - _CLOCK_SLACK).sum(),
        )
    )


class Means(NamedTuple):
    """What the crawl turned out to use, of what its settings allowed."""

    resolver: bool
    controls: bool  #: some host answered, and so could show that our network was up
    rendered: int  #: pages


def means(wave: ReportedWave) -> Means:
    failed_lookup = pl.col("reason").is_in([Reason.NXDOMAIN.value, Reason.NO_ADDRESS.value, Reason.DNS_ERROR.value])
    lookups = wave.files.scan("attempts").filter(pl.col("dns_time").is_not_null() | failed_lookup)
    # A robots.txt shows the lookup of an attempt that was cut off.
    named_hosts = wave.files.scan("index").filter(pl.col("url_host_tld") != "localhost")
    rendered = wave.files.scan("outcomes").drop_nulls("dom_filename")
    return Means(height(lookups) + height(named_hosts) > 0, height(wave.files.scan("index")) > 0, height(rendered))


class Effort(NamedTuple):
    """What a wave took: machines, time, storage and money."""

    seconds: float  #: from the wave's start to the end of its crawl
    machines: list[dict[str, str]]  #: the first environment of each
    machine_seconds: float
    stored_bytes: int
    on_s3: bool
    bill: Bill


def effort(wave: ReportedWave) -> Effort:
    manifest, on_s3 = wave.manifest, wave.files.store.is_remote
    seconds = max((manifest.finished_at - manifest.started_at).total_seconds(), 0)
    machines: dict[str, dict[str, str]] = {}
    for setup in manifest.setups:
        machines.setdefault(setup.environment["host"], setup.environment)
    # Workers that shared a machine cannot have used more of its time than passed.
    machine_seconds = min(manifest.worker_seconds, len(machines) * seconds)
    stored = sum(file.size for file in manifest.files)
    bill = wave.prices.cost(
        machine_hours=machine_seconds / 3600,
        stored_bytes=stored,
        requests=None if on_s3 else 0,
        egress_bytes=None,
        proxy_bytes=None if any(values_of(wave, "network.proxy")) else 0,
    )
    crawled = (wave.attrition.ended_at or manifest.started_at) - manifest.started_at
    return Effort(max(crawled.total_seconds(), 0), list(machines.values()), machine_seconds, stored, on_s3, bill)


def values_of(wave: ReportedWave, key: str) -> list[Any]:
    """Lists each value that an operating setting or a part of the environment had during the crawl, in order.

    A worker that began after the last request, as that of a `close` does, shaped no result.
    """
    first, *later = wave.manifest.setups
    ended = (wave.attrition.ended_at or wave.manifest.started_at).timestamp()
    values: list[Any] = []
    for setup in [first, *(setup for setup in later if setup.since <= ended)]:
        if (value := (setup.operating | setup.environment).get(key)) is not None and value not in values:
            values.append(value)
    return values
