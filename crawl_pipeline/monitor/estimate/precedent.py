"""Learning from a finished crawl of any size: how each host behaved in each pass, and what the whole cost."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
import polars as pl

from crawl_pipeline.monitor.baseline import first_attempts
from crawl_pipeline.monitor.estimate.model import Patience, Silence, packing, report_seconds
from crawl_pipeline.outcomes import Reason, is_retryable
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study import StudySettings
from crawl_pipeline.tables.wave_files import WaveFiles

#: A crawl with other values of these says little about the next one.
_ALIKE = ("mode", "requisites", "paths", "render", "feeds.fetch_items")
#: Of a larger crawl, only a sample of the seeds is read.
_MOST_URLS = 2_000_000
#: The queue for room is judged by when this share of the hosts had begun. The last may have been taken back.
_MOST_HOSTS = 0.9


@dataclass
class Precedent:
    """What a wave or a pilot shows. A figure that it cannot give is left out."""

    name: str  #: such as "wave w1"
    settings: dict[str, Any]  #: by dotted key, with the operating ones that it began with
    figures: dict[str, float]  #: by the name of the assumption
    #: Whether hosts waited for room. If not, `urls_per_worker_hour` is only the least that a worker can do.
    was_busy: bool
    was_closed: bool  #: with URLs left untried
    #: A row for each pass and host of a seed, with what was discovered from it. `_lanes` names the columns.
    lanes: pl.DataFrame


class _Interruption(msgspec.Struct):
    start: datetime
    end: datetime


class _Attrition(msgspec.Struct):
    interruptions: list[_Interruption]


def is_alike(study: StudySettings, crawl: Manifest) -> bool:
    settings = study.measurement_settings()
    return all(crawl.settings.get(key) == settings[key] for key in _ALIKE)


def learn(name: str, crawl: Manifest, files: WaveFiles) -> Precedent:
    """Reads a crawl that has reached something. Its files may lie anywhere in the store."""
    urls, shards = first_attempts(crawl).total(), crawl.stages[Stage.WARC_FILES]
    attempts = _attempts(crawl, files, one_in=math.ceil(urls / _MOST_URLS))
    lanes = _lanes(attempts, crawl)
    first = lanes.filter(pl.col("pass") == 1)
    by_shard = first.group_by("shard").agg(
        queue=(pl.col("began") - pl.col("began").min()).dt.total_seconds(fractional=True).quantile(_MOST_HOSTS),
        hosts=pl.len(),
        usual=(pl.col("seconds") + pl.col("in_vain")).mean(),
    )
    queue, hosts, usual = by_shard.select(pl.col("queue") / _MOST_HOSTS, "hosts", "usual").mean().row(0)
    settings = crawl.setups[0].operating | crawl.settings
    seen = attempts.select(seconds=pl.col("total_time").mean(), ended=pl.col("finished_at").max()).row(0, named=True)
    shows_overhead = urls <= _MOST_URLS and not layout.is_pilot(crawl.wave)  # a pilot starts no processes
    figures = {
        "urls_per_seed": first["urls"].sum() / first["seeds"].sum(),  # type: ignore[operator]
        "requests_per_url": sum(shard["captures"] for shard in shards.values()) / urls,
        "seconds_per_request": seen["seconds"],
        "stored_per_url": sum(file.size for file in crawl.files_as_published) / urls,  # before any prune
        "urls_per_worker_hour": 3600 * urls / len(by_shard) / max(queue + usual, 0.001),
        "overhead": _overhead(crawl, urls, seen["ended"]) if shows_overhead else None,
    }
    return Precedent(
        name=name,
        settings=settings,
        figures={name: value for name, value in figures.items() if value is not None},
        was_busy=hosts > 2 * settings["fetch.concurrency"] and queue > 2 * usual and not _interruptions(files),
        was_closed=crawl.closed,
        lanes=lanes.drop("began", "in_vain"),
    )


def _overhead(crawl: Manifest, urls: int, fetching_ended: datetime) -> float:
    """Returns how many times the usual it took to pack and report. More than a few times was an interruption."""
    extracts = crawl.text_method if crawl.settings["extract"] else None
    shard = packing(urls / len(crawl.stages[Stage.WARC_FILES]), extracts=extracts)
    return min((crawl.finished_at - fetching_ended).total_seconds() / (shard.length + report_seconds(urls)), 4)


def _interruptions(files: WaveFiles) -> list[_Interruption]:
    found = files.store.get(files.keys["attrition.json"])
    return msgspec.json.decode(found, type=_Attrition).interruptions if found else []


def host_of(url: pl.Expr) -> pl.Expr:
    return url.str.extract(r"^https?://\[?([^/]*?)\]?(?::\d+)?/")


def _attempts(crawl: Manifest, files: WaveFiles, *, one_in: int) -> pl.DataFrame:
    """Reads the attempts, each with its seed's host and the seconds that it took."""
    tried = files.scan("attempts").select("seed_row").head(1).collect().item()  # so that the sample is never empty
    wanted = (pl.col("seed_row") - tried) % one_in == 0
    seeds = (
        files.scan("outcomes")
        .filter(wanted, pl.col("input").is_not_null())
        .select("seed_row", "site", host=host_of(pl.col("url")), bare=~pl.col("input").str.contains("^[^/?#]*://"))
        .unique("seed_row")
    )
    began, ended = pl.col("started_at"), pl.col("finished_at")
    answering = (pl.col("hops") * pl.col("total_time")).fill_null(0)
    # An attempt that was parked over a stop did not take that long.
    was_cut = pl.any_horizontal(False, *((began < each.start) & (ended > each.end) for each in _interruptions(files)))
    took = pl.when(was_cut).then(answering).otherwise((ended - began).dt.total_seconds(fractional=True).clip(0))
    return (
        files.scan("attempts")
        .filter(wanted, pl.col("pass") <= (1 if crawl.closed else crawl.settings["retry.attempts"]))
        .select(
            *("seed_row", "shard", "pass", "reason", "hops", "address", "final_url", "total_time", began, ended),
            took=took,
            answering=answering,
            opening=pl.sum_horizontal("connect_time", "tls_time"),
        )
        .join(seeds, on="seed_row")
        .collect(engine="streaming")
    )


def _lanes(attempts: pl.DataFrame, crawl: Manifest) -> pl.DataFrame:
    """Sums up each host's attempts in each pass. `seconds` and `longest` leave out those that timed out."""
    took, timed_out = pl.col("took"), pl.col("reason") == Reason.TIMEOUT.value
    retryable = pl.col("reason").is_in([reason for reason in attempts["reason"].unique() if is_retryable(reason)])
    answered, span = took.filter(~timed_out), pl.col("finished_at").max() - pl.col("started_at").min()
    leaves = host_of(pl.col("final_url")).str.strip_prefix("www.") != pl.col("host").str.strip_prefix("www.")
    lanes = attempts.group_by("pass", "host").agg(
        pl.col("shard", "site", "bare").first(),
        seeds=pl.col("seed_row").n_unique(),
        urls=pl.len(),
        timeouts=timed_out.sum(),
        failures=retryable.sum(),  # timeouts included
        began=pl.col("started_at").min(),
        # Attempts overlap if they are on several hosts.
        seconds=pl.min_horizontal(answered.sum(), span.dt.total_seconds(fractional=True)),
        longest=answered.max(),
        in_vain=took.filter(timed_out).sum(),
        longest_in_vain=took.filter(timed_out).max().round(2),
        requests=pl.col("hops").sum(),
        answering=pl.col("answering").sum(),
        # Each host on the way is connected to, and asked for its robots.txt.
        greeting=(pl.col("answering") + pl.col("hops") * pl.col("opening")).filter(pl.col("hops") > 0).min(),
        address=pl.col("address").drop_nulls().first(),
        leads_to=pl.col("final_url").filter(leaves & ~retryable).first(),
    )
    return _with_silences(lanes.with_columns(pl.col("greeting").fill_null(0)), crawl)


def _with_silences(lanes: pl.DataFrame, crawl: Manifest) -> pl.DataFrame:
    """Says how each host was silent and how often, so that its cost can be worked out for other timeouts."""
    patience, keys = Patience.of(crawl.settings), ["pass", "bare", "longest_in_vain"]
    found = []
    for number, bare, longest in lanes.select(keys).drop_nulls().unique().rows():
        if silence := patience.silence_in(longest, number, Silence.both(bare=bare)):
            found.append((number, bare, longest, silence.name, patience.cost(silence, number)))
    schema = {key: lanes.schema[key] for key in keys} | {"silence": pl.String, "cost": pl.Float64}
    silences = (pl.col("in_vain") / pl.col("longest_in_vain")).round()
    # Before it had a connect timeout, the crawler also waited for each spelling and for a dead address again.
    besides = pl.col("in_vain") - silences * pl.col("cost") if "fetch.connect_timeout" in crawl.settings else pl.lit(0)
    is_silent = pl.col("silence").is_not_null()
    besides = pl.when(is_silent).then(besides.clip(0)).otherwise("in_vain")
    return (
        lanes.join(pl.DataFrame(found, schema, orient="row"), on=keys, how="left")
        .with_columns(silences=pl.when(is_silent).then(silences).otherwise(0), besides=besides)
        .drop("longest_in_vain", "cost")
    )
