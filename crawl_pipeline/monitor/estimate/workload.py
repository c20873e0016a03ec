"""How many URLs a list will come to, and how they bunch on hosts, sites, servers and shards."""

import math
from dataclasses import dataclass

import polars as pl

from crawl_pipeline.monitor.estimate.assumptions import Assumptions
from crawl_pipeline.monitor.estimate.model import Hosts
from crawl_pipeline.monitor.estimate.precedent import Precedent
from crawl_pipeline.monitor.estimate.projection import Busiest, project
from crawl_pipeline.policy.sites import shard_of
from crawl_pipeline.study import StudySettings

#: Only so many of the slowest hosts and sites are placed in their shards.
_PLACED = 5000
_PAGES_WITHOUT_LIMIT = 500
_ITEMS_PER_FEED = 20
#: A site's pages share most of their requisites.
_REQUISITES_PER_PAGE = {"list": 30, "site": 3, "feed": 10}


@dataclass
class Workload:
    seeds: int  #: distinct and valid
    hosts: int
    urls: int
    busiest: Busiest | None
    #: Whether it stands out. When every host of a site crawl uses its whole budget, none does.
    is_uneven: bool
    shard_seconds: list[float]  #: for each shard, the time that its slowest host needs
    shared_seconds: float  #: the time of the busiest server that the shards share
    passes: list[list[list[Hosts]]]  #: by shard, then by pass
    warnings: list[str]


def workload_of(study: StudySettings, entries: pl.LazyFrame, assume: Assumptions) -> Workload:
    scope = {"host": pl.col("host").str.strip_prefix("www."), "site": pl.col("site"), "path": pl.col("url")}
    hosts = (
        entries.filter(pl.col("problem").is_null())
        .group_by("host", "site")
        .agg(
            seeds=pl.len().cast(pl.Float64),
            scopes=pl.len() if study.scope.within == "path" else pl.lit(1),
            bare=pl.col("bare").any(),
        )
        .with_columns(share=1 / pl.len().over("host" if study.scope.within == "path" else scope[study.scope.within]))
        .collect(engine="streaming")
    )
    if hosts.is_empty():
        nothing = "The list has no valid entry, so nothing would be fetched."
        return Workload(0, 0, 0, None, False, [0], 0, [[[]]], [nothing])
    response = assume.seconds_per_request()
    turn = response + assume.given("delay", study.politeness.delay, "s between requests to a host", "politeness.delay")
    warnings: list[str] = []
    pages = pl.col("seeds")
    if study.mode == "site" or (study.mode == "feed" and study.feeds.fetch_items):
        budget = _pages_per_scope(study, assume, turn, warnings) * pl.col("scopes") * pl.col("share")
        pages = budget if study.mode == "site" else _with_items(assume, budget)
    if study.requisites:
        pages *= 1 + assume.given("requisites", _REQUISITES_PER_PAGE[study.mode], "per page", "default")
    if study.paths:
        pages += assume.given("paths", len(study.paths), "per host", "paths")
    hosts = hosts.with_columns(urls=pages)

    seeds, urls = int(hosts["seeds"].sum()), float(hosts["urls"].sum())
    if urls > seeds and assume.precedent:  # most sites end before their limit, though the busiest may not
        urls = min(seeds * assume.measured("urls_per_seed", urls / seeds, "URLs per seed"), urls)
    projection = project(study, hosts, assume)
    hosts = hosts.with_columns(seconds=pl.lit(None, pl.Float64))
    if assume.precedent and _shows_whole_sites(study, assume.precedent):
        hosts = _as_seen(hosts, projection.known, assume.precedent)
    # A host's first turn goes to robots.txt.
    slow = [_slowest(hosts, pl.coalesce("seconds", pl.col("urls") * turn + response), "host", "politeness.delay")]
    if cap := study.politeness.per_site:
        sites = hosts.group_by("site").agg(pl.col("urls").sum())
        slow.append(_slowest(sites, pl.col("urls") * response / cap, "site", "politeness.per_site"))
    slowest, by_shard = pl.concat(slow).sort("seconds", "name", descending=[True, False]), [0.0] * study.shards
    for site, seconds in slowest.select("site", "seconds").rows():
        shard = shard_of(site, study.shards)
        by_shard[shard] = max(by_shard[shard], seconds)
    busiest, most = Busiest(*slowest.drop("site").row(0)), float(hosts["urls"].sum())
    server = projection.busiest_server
    busiest = server if server and server.seconds > busiest.seconds else busiest
    is_uneven = busiest.urls > min(most / 2, 10 * most / len(hosts))
    shared = server.seconds if server else 0
    return Workload(seeds, len(hosts), round(urls), busiest, is_uneven, by_shard, shared, projection.passes, warnings)


def _shows_whole_sites(study: StudySettings, precedent: Precedent) -> bool:
    limits = {key: value for key, value in study.measurement_settings().items() if key.startswith("limits.")}
    has_same_limits = all(precedent.settings.get(key) == value for key, value in limits.items())
    return study.mode == "list" or (has_same_limits and not precedent.was_closed)


def _as_seen(hosts: pl.DataFrame, known: pl.DataFrame, precedent: Precedent) -> pl.DataFrame:
    """Gives the hosts that the precedent has seen their own URLs and time. No other is larger than its largest."""
    largest = precedent.lanes.select((pl.col("urls") / pl.col("seeds")).max()).item()
    return hosts.join(known, on="host", how="left").with_columns(
        urls=pl.coalesce("known_urls", pl.min_horizontal("urls", pl.col("seeds") * largest)), seconds="known_seconds"
    )


def _pages_per_scope(study: StudySettings, assume: Assumptions, turn: float, warnings: list[str]) -> float:
    limits = study.limits
    by_time = max(limits.time_per_site / turn, 1) if limits.time_per_site and turn else math.inf
    pages, setting = min(
        (limits.pages_per_site or math.inf, "limits.pages_per_site"),
        (limits.queue_per_site or math.inf, "limits.queue_per_site"),
        (by_time, "limits.time_per_site"),
    )
    if pages == math.inf:
        warnings.append("Every limit per site is lifted, so the crawl may be far larger than this. Set one.")
        pages, setting = _PAGES_WITHOUT_LIMIT, "default"
    return assume.given("pages_per_scope", pages, "pages at most", setting)


def _with_items(assume: Assumptions, budget: pl.Expr) -> pl.Expr:
    if assume.precedent:  # it says how many there are in all, so the limit stands for the busiest host
        return budget
    items = assume.given("items_per_feed", _ITEMS_PER_FEED, "new items", "default")
    return pl.min_horizontal(pl.col("seeds") * (1 + items), budget)


def _slowest(groups: pl.DataFrame, seconds: pl.Expr, name: str, setting: str) -> pl.DataFrame:
    urls = pl.col("urls").round().cast(pl.Int64)
    chosen = groups.select("site", name=name, urls=urls, seconds=seconds, setting=pl.lit(setting))
    return chosen.top_k(_PLACED, by=["seconds", "name"], reverse=[False, True])
