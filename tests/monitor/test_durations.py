"""The model of a wave's time: its parts by table, and `plan` and `status` against simulated waves."""

import random

import polars as pl
import pytest

from crawl_pipeline.monitor.estimate.assumptions import Assumptions
from crawl_pipeline.monitor.estimate.duration import Fleet
from crawl_pipeline.monitor.estimate.model import Hosts, Patience, Silence, Stretch, last_end, pass_of
from crawl_pipeline.monitor.estimate.precedent import learn
from crawl_pipeline.monitor.estimate.standing import Past, Standing, most_at_once, standing_of
from crawl_pipeline.monitor.estimate.time_left import Forecaster, Habits
from crawl_pipeline.monitor.estimate.wave import estimate
from crawl_pipeline.monitor.estimate.workload import workload_of
from crawl_pipeline.storage.wave.heads import Commit, Head, Setup, Stage
from crawl_pipeline.study import StudySettings
from tests.monitor.simulated import Host, SimulatedWave, top_list

DEFAULT = Patience(timeout=30, connect_timeout=10, factor=1.5, attempts=3, wait=60)
HEALTHY = {"drops": 0, "hangs": 0}
#: Few slots, so that a list of a few thousand has to queue for them as one of a million does.
NARROW = {"fetch": {"concurrency": 8}}
WAVES = {
    "a top list": (top_list(2000), {}),
    "one that queues for slots": (top_list(4000), NARROW),
    "one that queues for two addresses": (top_list(4000, shared=0.6, **HEALTHY), {}),
    "URLs, not domains": (top_list(2000, bare=False), {}),
    "none hangs": (top_list(2000, hangs=0), {}),
    "all healthy": (top_list(4000, **HEALTHY), NARROW),
    "some answer 503": (top_list(2000, http_503=0.05, **HEALTHY), {}),
    "few hosts with many URLs": ([Host(f"big{n}.test", "ok", 0.1 * n, 100, bare=False) for n in range(1, 21)], {}),
    "one slow host": ([*top_list(1000, bare=False), Host("slow.test", urls=300, bare=False, crawl_delay=10)], {}),
    "one attempt": (top_list(4000), {"retry": {"attempts": 1}}),
    "two attempts at URLs": (top_list(4000, bare=False), {"retry": {"attempts": 2}, "fetch": {"concurrency": 64}}),
    "a long wait": (top_list(2000), {"retry": {"wait": "6h"}}),
    "no wait, and five attempts": (top_list(2000), {"retry": {"wait": "0s", "attempts": 5}}),
    "many shards": (top_list(2000), {"shards": 16}),
}


def settings(**chosen):
    return StudySettings(name="paper", contact="mailto:a@lab.test", seeds="seeds.txt", **chosen)


def planned(study, hosts, earlier=None, fleet=Fleet(1, 64, 64, None)):  # noqa: B008
    assume = Assumptions(earlier and learn("the pilot", *earlier.as_published()))
    rows = [(host.name, host.name, host.bare, None) for host in hosts for _ in host.seeds()]
    entries = pl.LazyFrame(rows, ["host", "site", "bare", "problem"], orient="row")
    return estimate(study, workload_of(study, entries, assume), fleet, assume, None)


def drawn(hosts, count):
    seeds = random.Random(2).sample([host for host in hosts for _ in range(host.urls)], count)
    return [host._replace(urls=seeds.count(host)) for host in dict.fromkeys(seeds)]


@pytest.mark.parametrize(
    ("silence", "costs"),
    [
        (Silence.URL_DROPS, [10, 15, 22.5]),
        (Silence.DOMAIN_DROPS, [20, 30, 45]),
        (Silence.URL_HANGS, [30, 45, 67.5]),
        (Silence.DOMAIN_HANGS, [37.5, 56.25, 118.125]),
    ],
)
def test_a_silence_is_known_by_what_it_costs(silence, costs):
    assert [DEFAULT.cost(silence, number) for number in (1, 2, 3)] == costs
    assert [DEFAULT.silence_in(cost + 2, number) for number, cost in enumerate(costs, 1)] == [silence] * 3
    assert DEFAULT.silence_in(5, 1) is None


@pytest.mark.parametrize(
    ("hosts", "least_busy", "length"),
    [
        ([], 0, 0),
        ([Hosts(50, 1, 3, 2), Hosts(1, silence=Silence.DOMAIN_HANGS)], 0, 37.5),
        ([Hosts(10_000, 1, 3, 2)], 0, 200),  # the slots
        ([Hosts(10_000, 1, 3, 2)], 500, 500),  # the processor
        ([Hosts(10_000, 1, 3, 2), Hosts(100, silence=Silence.URL_HANGS)], 0, 255),  # one begins near the end
        ([Hosts(10_000, 1, 3, 2), Hosts(1, 500, 1000, 500)], 0, 1000),  # it begins at once
    ],
)
def test_the_length_of_a_pass(hosts, least_busy, length):
    assert pass_of(hosts, DEFAULT, 1, 100, least_busy).length == pytest.approx(length, abs=1)


@pytest.mark.parametrize(
    ("shard", "workers", "processes", "end"),
    [
        ([Stretch(40, 2)], 2, 2, 4 * 40),
        ([Stretch(40, 2)], 2, 8, 3 * 2 + 40),  # tails overlap
        ([Stretch(40, 40)], 2, 8, 4 * 40),  # work does not
        ([Stretch(10), Stretch(10, wait=100)], 2, 2, 3 * 10 + 120),  # a long wait frees the process
        ([Stretch(10), Stretch(10, wait=5)], 2, 2, 4 * 25),  # a short one does not
        ([Stretch(10, ends_after=300), Stretch(10, wait=5)], 8, 8, 315),
    ],
)
def test_how_eight_shards_queue(shard, workers, processes, end):
    assert last_end([shard] * 8, workers, processes) == end


@pytest.mark.parametrize("kind", WAVES)
def test_plan_and_status_are_within_30_percent(kind):
    hosts, chosen = WAVES[kind]
    wave = SimulatedWave(study := settings(**chosen), hosts)
    for earlier in (wave, SimulatedWave(study, drawn(hosts, 300))):
        assert planned(study, hosts, earlier).hours * 3600 == pytest.approx(wave.seconds, rel=0.3)

    silences = Silence.of_list(sum(host.bare for host in hosts), of=len(hosts))
    forecaster = Forecaster(Patience.of(study.measurement_settings()), study.fetch.concurrency, False, silences)
    for now in (wave.seconds * tenths / 10 for tenths in range(5, 10)):
        stored = [wave.as_stored(shard, now, wave.seconds / 20) for shard in range(study.shards)]
        left = forecaster.time_left([standing_of(study, *shard, now) for shard in stored], study.shards)
        assert left.wave == pytest.approx(wave.seconds - now, rel=0.3, abs=10), now


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ({"fetch": {"timeout": "5s", "connect_timeout": "1s"}, "retry": {"attempts": 1}}, {}),
        ({}, {"fetch": {"timeout": "90s"}, "retry": {"attempts": 4, "timeout_factor": 2, "wait": "5s"}}),
        ({}, {"retry": {"attempts": 1}}),
        ({"shards": 1}, NARROW),
        (NARROW, {"shards": 16}),
    ],
)
def test_plan_learns_from_a_wave_with_other_settings(before, now):
    hosts, study = top_list(2000), settings(**now)
    found = planned(study, hosts, SimulatedWave(settings(**before), hosts))
    assert found.hours * 3600 == pytest.approx(SimulatedWave(study, hosts).seconds, rel=0.3)


@pytest.mark.parametrize("kind", ["one that queues for two addresses", "all healthy", "few hosts with many URLs"])
def test_plan_learns_from_a_far_larger_wave_with_another_delay(kind):
    hosts, chosen = WAVES[kind]
    few, study = drawn(hosts, 400), settings(**chosen, politeness={"delay": "4s"})
    found = planned(study, few, SimulatedWave(settings(**chosen), hosts))
    assert found.hours * 3600 == pytest.approx(SimulatedWave(study, few).seconds, rel=0.3)


def test_plan_without_a_wave_counts_the_tail_of_a_usual_list():
    found = planned(settings(), top_list(2000))
    parts = [found.capacity_hours, found.tail_hours, found.retry_hours, found.retry_wait_hours, found.overhead_hours]
    assert sum(parts) == pytest.approx(found.hours) and found.retry_wait_hours * 3600 == pytest.approx(120)
    assert found.retry_hours * 3600 == pytest.approx(56 + 118, abs=1)
    assert {each.name: each.value for each in found.assumptions}["hanging_hosts"] == 0.02
    assert planned(settings(), top_list(5)).retry_wait_hours == 0


def test_the_tails_of_many_shards_add_up_only_for_a_given_number_of_workers():
    study, hosts = settings(shards=32), top_list(20_000)
    kept_to, default = (planned(study, hosts, fleet=Fleet(1, 4, 4, None, waiting=n)).hours * 3600 for n in (0, 64))
    assert kept_to == pytest.approx(8 * (38 + 56 + 118), rel=0.15) and default < 500


def test_a_pilot_that_met_no_silent_host_is_not_trusted_in_silence():
    study, hosts = settings(), top_list(2000, **HEALTHY)
    (warning,) = planned(study, hosts, SimulatedWave(study, hosts[:50])).warnings
    assert "No host was silent in the pilot" in warning and "4.4 min" in warning
    assert planned(study, hosts, SimulatedWave(study, hosts)).warnings == []


def test_status_takes_shards_that_have_not_begun_to_be_like_the_others_or_the_last_wave():
    forecaster, new = Forecaster(DEFAULT, 256, extracts=None), Standing(urls=1000, due=1000)
    ended = Standing(urls=0, number=2, first_pass=Past(100, 1000))
    assert forecaster.time_left([new], 1).wave is None
    assert forecaster.time_left([ended, *[new] * 4], 2).wave == pytest.approx(200, abs=10)
    retried = Standing(urls=0, number=3, first_pass=Past(100, 1000), to_retry=50, timeout_share=1)
    assert forecaster.time_left([retried, new], 1).wave == pytest.approx(100 + 60 + 56 + 60 + 118, abs=10)
    informed = Forecaster(DEFAULT, 256, extracts=None, last_wave=Habits(0.1, silent=0.05, failing=0))
    assert informed.time_left([new], 1).wave == pytest.approx(100 + 60 + 56 + 60 + 118, abs=10)


@pytest.mark.parametrize(
    ("changes", "left"),
    [
        ({}, None),  # those in flight may be silent
        ({"due": 90_000}, 900),  # which would hardly matter
        ({"elapsed": 30}, 10),
        ({"failed": 5, "timeout_share": 1}, 6 + 42 + 60 + 56 + 60 + 118),
        ({"elapsed": 30, "due": 3, "running": 3, "all_begun": (20, 20), "quiet": 15}, 22 + 60 + 56 + 60 + 118),
        ({"elapsed": 30, "busiest_host": 500}, 500),
    ],
)
def test_status_in_a_first_pass(changes, left):
    shard = {"urls": 2000, "starts_in": None, "elapsed": 10, "done": 1000, "due": 1000, "running": 200, "pace": 100}
    found = Forecaster(DEFAULT, 256, extracts=None).time_left([Standing(**shard | changes)], 1)
    assert found.wave == (left and pytest.approx(left, abs=10))


@pytest.mark.parametrize(("hosts_left", "left"), [(900, 1200 / 10), (1, 1000 / 1)])
def test_a_slow_shard_gets_the_turns_of_the_others_unless_it_has_a_slow_host(hosts_left, left):
    shard = {"urls": 2000, "starts_in": None, "elapsed": 100, "done": 100, "running": 10}
    shards = [
        Standing(**shard, due=200, hosts_left=190, pace=9),
        Standing(**shard, due=1000, hosts_left=hosts_left, pace=1),
    ]
    assert Forecaster(DEFAULT, 256, extracts=None).time_left(shards, 2).wave == pytest.approx(left, abs=5)


@pytest.mark.parametrize(("starts", "at_once"), [([0, 0, 0, 0], 4), ([0, 0, 41, 41], 2), ([0, 41, 82], 1)])
def test_status_judges_the_number_of_workers_by_the_first_passes(starts, at_once):
    first = {Stage.FIRST_PASS: Commit("", {}, {"seconds": 40})}
    assert most_at_once([Head(), *(Head(setups=[Setup(at, {}, {})], stages=first) for at in starts)]) == at_once
