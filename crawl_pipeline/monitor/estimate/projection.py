"""Carrying what a precedent's hosts did over to a list of another size, crawled with other settings.

A host that it has seen is expected to behave as it did. The others behave as all that it has seen, on average.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import polars as pl

from crawl_pipeline.monitor.estimate.assumptions import Assumptions
from crawl_pipeline.monitor.estimate.model import USUALLY_DROPPING, USUALLY_HANGING, Hosts, Patience, Silence, whole
from crawl_pipeline.monitor.estimate.precedent import Precedent, host_of
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.values import parse_duration

#: Hosts count as alike if their times are within about this factor.
_ALIKE = 1.15
#: More hosts than this that lead to one other had to queue there.
_FEW = 2
_HOSTS_COLUMNS = "urls", "seconds", "in_flight", "silences"


class Busiest(NamedTuple):
    name: str  #: a host, a site whose hosts share `politeness.per_site`, or an address
    urls: int
    seconds: float
    setting: str  #: that holds it back


@dataclass
class Projection:
    """What each pass of the next wave is expected to meet."""

    passes: list[list[list[Hosts]]]  #: by shard, then by pass. A shard's list ends with its last pass.
    #: The address, or the host that seeds redirect to, for which the hosts of all shards queue longest.
    busiest_server: Busiest | None = None
    #: `host`, `known_urls` and `known_seconds`, of the first pass, for the hosts that the precedent has seen.
    known: pl.DataFrame = field(
        default_factory=lambda: pl.DataFrame(
            schema={"host": pl.String, "known_urls": pl.Float64, "known_seconds": pl.Float64}
        )
    )


def project(study: StudySettings, hosts: pl.DataFrame, assume: Assumptions) -> Projection:
    """`hosts` is the list: a row for each `host`, with its `seeds`, the most `urls`, and whether it is `bare`."""
    if assume.precedent:
        return _from_precedent(study, hosts, assume.precedent, assume)
    urls, response = float(hosts["urls"].sum()) / len(hosts), assume.seconds_per_request()
    in_flight = urls * assume.requests_per_url(study) * response
    usual = Hosts(len(hosts), urls, urls * (response + study.politeness.delay) + response, in_flight)
    shares = (
        assume.given("dropping_hosts", USUALLY_DROPPING, "of all: no connection is ever made", "default"),
        assume.given("hanging_hosts", USUALLY_HANGING, "of all: they never answer", "default"),
    )
    silences = Silence.both(bare=2 * int(hosts["bare"].sum()) >= len(hosts))
    silent = [Hosts(share * len(hosts), silence=silence) for share, silence in zip(shares, silences, strict=True)]
    first = [replace(usual, count=len(hosts) * (1 - sum(shares))), *silent]
    return Projection(_deal(study, [first, *[silent] * (study.retry.attempts - 1)], {}))


def _from_precedent(study: StudySettings, hosts: pl.DataFrame, precedent: Precedent, assume: Assumptions) -> Projection:
    lanes = _for_attempts(_without_queues(precedent, study), study.retry.attempts)
    seen = lanes.filter(pl.col("pass") == 1).select("host", seen_seeds="seeds", seen_urls="urls")
    lanes, listed = lanes.join(seen, on="host"), hosts.select("host", listed_seeds="seeds", listed_urls="urls")
    known = _at_depth(lanes.join(listed, on="host").with_columns(count=1.0, is_known=True), study)
    others = listed.join(seen, on="host", how="anti").drop("host")
    strangers = lanes.join(others.mean(), how="cross").with_columns(count=len(others) / len(seen), is_known=False)
    strangers = _at_depth(strangers.filter(pl.col("count") > 0), study)

    assume.given("known_hosts", len(hosts) - len(others), f"of {len(hosts):,}; the rest are like them", precedent.name)
    silent = lanes.filter(pl.col("pass") == 1, pl.col("timeouts") > 0)
    assume.given("silent_hosts", len(silent) / len(seen), "of all: they cost timeouts", precedent.name)
    if precedent.settings["shards"] != study.shards:
        known = known.with_columns(shard=pl.col("site").hash() % study.shards)
    in_any_shard = _grouped(strangers.with_columns(shard=0))
    passes = [in_any_shard.get((0, number), []) for number in range(1, study.retry.attempts + 1)]
    first = pl.concat([known, strangers], how="vertical_relaxed").filter(pl.col("pass") == 1)
    return Projection(
        _deal(study, passes, _grouped(known)),
        _busiest_server(first, study),
        first.filter("is_known").select("host", known_urls="urls", known_seconds="seconds"),
    )


def _without_queues(precedent: Precedent, study: StudySettings) -> pl.DataFrame:
    """Takes out the time that hosts queued for a shared server, which depends on how many the list has there."""

    def sharing(what: pl.Expr, room: float) -> pl.Expr:
        return what.is_not_null() & (pl.len().over("pass", what) > (room or math.inf))

    settings = precedent.settings
    has_queued = (
        sharing(pl.col("address"), settings["politeness.per_address"])
        | sharing(pl.col("site"), settings["politeness.per_site"])
        | sharing(host_of(pl.col("leads_to")), _FEW)
    )
    delay, urls, requests = study.politeness.delay, pl.col("urls") - pl.col("timeouts"), pl.col("requests")
    # What it would take alone: its answers, each after the delay. A host's own pauses and Crawl-delay come on top.
    alone = pl.col("answering") + requests * delay
    change = requests * (delay - parse_duration(settings["politeness.delay"]))
    later = (pl.col("seconds") - pl.col("longest")) / (urls - 1) + change / urls
    return precedent.lanes.with_columns(
        seconds=pl.when(has_queued).then(alone + pl.col("greeting")).otherwise(pl.col("seconds") + change).clip(0),
        turn=pl.when(urls == 0).then(0).when(has_queued | (urls == 1)).then(alone / urls).otherwise(later.clip(0)),
    )


def _for_attempts(lanes: pl.DataFrame, attempts: int) -> pl.DataFrame:
    """Drops or adds passes. What failed in the precedent's last pass is expected to go on failing."""
    last: int = lanes["pass"].max()  # type: ignore[assignment]
    share = (pl.col("failures") - pl.col("timeouts")) / (pl.col("urls") - pl.col("timeouts")).clip(1)
    failing = lanes.filter(pl.col("pass") == last, pl.col("failures") > 0).with_columns(
        pl.col("seconds", "answering") * share, urls="failures"
    )
    further = (failing.with_columns(pl.lit(number).alias("pass")) for number in range(last + 1, attempts + 1))
    return pl.concat([lanes.filter(pl.col("pass") <= attempts), *further], how="vertical_relaxed")


def _at_depth(lanes: pl.DataFrame, study: StudySettings) -> pl.DataFrame:
    """Gives each host as many URLs as it has on the list, within the limits that the study has now."""
    depth = pl.col("listed_seeds") / pl.col("seen_seeds")
    if study.mode != "list":
        depth = pl.min_horizontal(depth, pl.col("listed_urls") / pl.col("seen_urls"))
    more = (pl.col("urls") - pl.col("timeouts")) * (depth - 1)
    # A host that never answers is soon given up, however many URLs it has.
    silences = pl.when(pl.col("timeouts") < pl.col("urls")).then(pl.col("silences") * depth).otherwise("silences")
    return lanes.with_columns(
        urls=pl.col("urls") * depth,
        seconds=(pl.col("seconds") + more * pl.col("turn")).clip(0) + pl.col("besides"),
        in_flight=pl.col("answering") * depth + pl.col("greeting"),
        silences=pl.min_horizontal(silences, (pl.col("timeouts") * depth).ceil()),
    )


def _busiest_server(first_pass: pl.DataFrame, study: StudySettings) -> Busiest | None:
    # Of many servers, the busiest in a sample has been lucky: its share is taken one standard error lower.
    def expected(server: pl.Expr) -> pl.Expr:
        seen = pl.col("host").n_unique().over(server)
        return pl.when("is_known").then(1).otherwise(pl.col("count") * (1 - 1 / seen.sqrt()))

    address, target, queues = pl.col("address"), host_of(pl.col("leads_to")), []
    if cap := study.politeness.per_address:
        served = first_pass.drop_nulls("address").filter(pl.col("leads_to").is_null()).with_columns(n=expected(address))
        queues.append(
            served.group_by(name=address).agg(
                urls=pl.col("n").dot("urls"),
                seconds=pl.col("n").dot("in_flight") / cap,
                setting=pl.lit("politeness.per_address"),
            )
        )
    # Seeds that lead to one URL share a request in each shard.
    most = pl.when(pl.col("host").n_unique() > 1).then(study.shards).otherwise(math.inf)
    turn = (pl.col("answering") / pl.col("requests")).mean() + study.politeness.delay
    led = first_pass.drop_nulls("leads_to").with_columns(n=expected(target))
    requests = led.group_by("leads_to").agg(urls=pl.min_horizontal(pl.col("n").sum(), most), turn=turn)
    urls = pl.col("urls").sum()
    seconds = (urls + pl.min_horizontal(urls, study.shards)) * pl.mean("turn")  # each shard also asks for robots.txt
    queues.append(requests.group_by(name=target).agg(urls=urls, seconds=seconds, setting=pl.lit("politeness.delay")))
    busiest = pl.concat(queues, how="vertical_relaxed").sort("seconds", "name").tail(1).rows()
    return next((Busiest(name, round(urls), seconds, why) for name, urls, seconds, why in busiest), None)


def _grouped(lanes: pl.DataFrame) -> dict[tuple[int, int], list[Hosts]]:
    """Sums up the hosts that are alike, by shard and pass."""
    alike = [(pl.col(name) + 1).log(_ALIKE).round().alias(f"about_{name}") for name in ("seconds", "silences")]
    groups = lanes.group_by("shard", "pass", "silence", *alike).agg(pl.sum("count"), pl.mean(*_HOSTS_COLUMNS))
    found: dict[tuple[int, int], list[Hosts]] = {}
    for row in groups.sort("seconds", "silence", "silences").iter_rows(named=True):
        silence, each = row["silence"] and Silence[row["silence"]], {name: row[name] for name in _HOSTS_COLUMNS}
        found.setdefault((row["shard"], row["pass"]), []).append(Hosts(row["count"], silence=silence, **each))
    return found


def _deal(
    study: StudySettings, passes: list[list[Hosts]], placed: dict[tuple[int, int], list[Hosts]]
) -> list[list[list[Hosts]]]:
    """Deals whole hosts out to the shards, slowest first and from the middle shard on, beside those already placed."""
    patience, shards = Patience.of(study.measurement_settings()), study.shards
    dealt: list[list[list[Hosts]]] = [[] for _ in range(shards)]
    for number, hosts in enumerate(passes, 1):
        own, expected = [list(placed.get((shard, number), [])) for shard in range(shards)], 0.0
        for group in sorted(hosts, key=lambda each: -each.seconds - each.in_vain(patience, number)):
            first, expected = whole(expected), expected + group.count
            for card in range(first, min(whole(expected), first + shards)):
                count = len(range(card, whole(expected), shards))
                own[(card + shards // 2) % shards].append(replace(group, count=count))
        for so_far, groups in zip(dealt, own, strict=True):
            if number == 1 or groups:
                so_far += [[]] * (number - 1 - len(so_far)) + [groups]
    return dealt
