"""The load on hosts, and the delays that were really kept, from the times in the archive's index."""

from pathlib import Path
from typing import NamedTuple

import polars as pl

from crawl_pipeline.report.attrition import height, rows_of
from crawl_pipeline.tables.bins import portions
from crawl_pipeline.tables.wave_files import WaveFiles

_BUSIEST = 10
#: Starts are read from the wall clock and durations from the monotonic one, which may drift apart by this much.
_CLOCK_SLACK = 0.002


class Host(NamedTuple):
    name: str
    responses: int
    size: int
    shortest_delay: float | None  #: None if it was asked once; negative if two requests overlapped


class Load(NamedTuple):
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
