"""The rules alone, on made-up timelines with the default window of five minutes."""

import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.monitor.disks import Disk
from crawl_pipeline.monitor.rules import AlertRules
from crawl_pipeline.monitor.timeline import MAX_SAMPLES, Sample, Spread, latest, with_sample
from crawl_pipeline.study.loading import study_from

USUAL = {"ok": 900, "nxdomain": 40, "http_403": 20, "timeout": 25, "connect_error": 15}
STEP = 15


class Shard:
    def __init__(self, last_wave=(), **settings):
        study = study_from({"name": "s", "contact": "mailto:a@lab.test", "seeds": "s.txt", **settings}, Path("s.yaml"))
        self.rules, self.samples = AlertRules(study, Counter(dict(last_wave))), [Sample(at=0, clock=0)]
        self.since, self.holding, self.raised = {}, {}, {}

    def runs(self, minutes, mix, *, hosts=50_000, running=256, spread=True, challenges=0, paused=None, pass_number=1):
        """Every 15 s brings the attempts in `mix`. With `spread`, each failure is on a site of its own."""
        for _ in range(round(minutes * 60 / STEP)):
            last, new = self.samples[-1], Counter(mix() if callable(mix) else mix)
            unreachable = new["timeout"] + new["connect_error"] + new["dns_error"]
            sites = last.spread.nxdomain_sites + spread * new["nxdomain"]
            sample = Sample(
                at=last.at + STEP,
                clock=last.clock + (0 if paused else STEP),
                pass_number=pass_number,
                running=running,
                attempts=dict(Counter(last.attempts) + new),
                challenges=last.challenges + challenges,
                paused=paused,
                spread=Spread(hosts, sites, last.spread.unreachable_sites + spread * unreachable),
            )
            self.samples = with_sample(self.samples, sample)
            self.holding = self.rules.check(self.samples, [], self.since)
            self.since = {kind: self.since.get(kind, sample.at) for kind in self.holding}
            self.raised = self.holding | self.raised
        return self


def healthy(**settings):
    return Shard(**settings).runs(20, USUAL)


@pytest.mark.parametrize(
    ("kind", "trouble", "options"),
    [
        ("blocked", {"ok": 500, "http_403": 500}, {}),
        ("blocked", USUAL, {"challenges": 500}),
        ("nxdomain", {"ok": 500, "nxdomain": 500}, {}),
        ("network", {"dns_error": 3000}, {}),
        ("slow", {"ok": 100}, {}),
    ],
)
def test_an_alert_holds_as_long_as_its_cause(kind, trouble, options):
    shard = healthy()
    assert not shard.raised
    assert set(shard.runs(5, trouble, **options).holding) == {kind}
    assert set(shard.runs(60, trouble, **options).holding) == {kind}


@pytest.mark.parametrize("trouble", [{"http_403": 1000}, {"nxdomain": 1000}, {"dns_error": 1000}, {"ok": 100}])
def test_an_alert_ends_with_its_cause(trouble):
    shard = healthy().runs(6, trouble)
    assert shard.holding and not shard.runs(7, USUAL).holding


def test_packets_that_vanish_are_a_burst_within_two_minutes():
    assert "network" in healthy().runs(2, {"timeout": 128}).holding


def test_an_outage_in_a_site_crawl_holds_though_no_further_site_fails():
    shard = Shard(mode="site").runs(20, {"ok": 1000}, hosts=200)
    shard.runs(0.25, {"connect_error": 200}, hosts=200).runs(15, {"connect_error": 1000}, hosts=200, spread=False)
    assert set(shard.holding) == {"network"}


def test_with_a_canary_network_failures_are_the_webs_and_nxdomain_is_the_list():
    assert not healthy(canary="http://canary.test/").runs(10, {"timeout": 1000}).raised
    assert "probably stale" in healthy(canary="http://canary.test/").runs(5, {"nxdomain": 1000}).raised["nxdomain"]


@pytest.mark.parametrize(
    ("kind", "reason"), [("blocked", "http_403"), ("nxdomain", "nxdomain"), ("network", "timeout")]
)
def test_trouble_from_the_start_is_told_unless_the_last_wave_had_it_too(kind, reason):
    mix = {"ok": 400, reason: 600}
    assert set(Shard().runs(6, mix).holding) == {kind}
    assert "against 4% in the last wave" in Shard({"ok": 96, reason: 4}).runs(6, mix).holding[kind]
    assert not Shard(mix).runs(20, mix).raised


@pytest.mark.parametrize("per_step", [1, 5, 200])
def test_chance_raises_nothing_in_an_hour_of_healthy_crawling(per_step):
    draw = random.Random(per_step).choices
    assert not Shard().runs(60, lambda: draw(list(USUAL), list(USUAL.values()), k=per_step)).raised


def test_quick_failures_come_first_in_a_pass():
    assert not Shard().runs(0.25, {"nxdomain": 200, "ok": 20}).runs(20, USUAL).raised


def test_a_pass_ends_in_timeouts():
    shard = healthy().runs(0.5, {"timeout": 85}, hosts=170)
    assert not shard.runs(9, {"timeout": 7}, hosts=14, running=14, spread=False).raised


def test_a_pass_ends_with_its_busiest_hosts():
    assert not healthy().runs(20, {"ok": 300}, hosts=40).runs(30, {"ok": 10}, hosts=1, running=1).raised


def test_a_pass_ends_with_a_host_that_always_refused():
    assert not healthy().runs(30, {"http_403": 15}, hosts=1, running=1).raised


@pytest.mark.parametrize("reason", ["nxdomain", "connect_error"])
def test_one_dead_host_with_many_urls_is_no_outage(reason):
    shard = Shard().runs(20, {"ok": 1000}).runs(1, {reason: 20_000}, spread=False)
    assert not shard.runs(15, {"ok": 1000}).raised


def test_retry_passes_fail_by_selection():
    assert not healthy().runs(30, {"timeout": 100, "http_403": 100, "nxdomain": 100}, pass_number=2).raised


def test_a_hosts_pause_is_no_stall_but_a_longer_silence_is():
    shard = Shard().runs(20, {"ok": 10}, hosts=1, running=1)
    assert not shard.runs(6, {}, hosts=1, running=1).raised
    assert set(shard.runs(6, {}, hosts=1, running=1).holding) == {"stalled"}
    assert not shard.runs(0.25, {"ok": 1}, hosts=1, running=1).holding


def test_a_canarys_pause_is_told_once_it_lasts_and_is_neither_slow_nor_stalled():
    shard = healthy(canary="http://canary.test/")
    assert not shard.runs(0.5, {}, paused="the canary failed").raised
    assert "paused for 60 min" in shard.runs(59.75, {}, paused="the canary failed").holding["paused"]
    assert not shard.runs(10, USUAL).holding and set(shard.raised) == {"paused"}


def test_a_disk_alerts_only_when_it_is_known_to_be_short():
    shard = healthy()
    assert not shard.rules.check(shard.samples, [Disk("/a", 10, None), Disk("/b", 10, 10)], {})
    found = shard.rules.check(shard.samples, [Disk("/b", 2 * 10**9, 30 * 10**9)], {})
    assert "/b will not last: 2 GB are free, and the wave needs about 30 GB" in found["disk"]


def test_a_timeline_stays_small_and_keeps_its_start_and_the_last_two_windows():
    samples = []
    for n in range(2000):
        samples = with_sample(samples, Sample(at=n * STEP, clock=n * STEP, attempts={"ok": n}))
    assert len(samples) == MAX_SAMPLES and samples[0].clock == 0
    assert latest(samples, 300).seconds == 300 and latest(samples, 585).seconds == 585
    assert all(age <= latest(samples, age).seconds <= 1.3 * age for age in range(600, 29_000, 500))


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 2)), min_size=1, max_size=30))
def test_counters_in_a_timeline_never_go_back(readings):
    samples = []
    for clock, (attempts, pass_number) in enumerate(readings):
        new = Sample(at=clock, clock=clock, attempts={"ok": attempts}, pass_number=pass_number)
        samples = with_sample(samples, new)
    counts = [sample.attempted for sample in samples]
    assert samples[-1] is new and counts == sorted(counts) and {s.pass_number for s in samples} == {pass_number}
