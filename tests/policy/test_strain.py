"""The gauges, against small models of a resolver and a line. Time is simulated."""

import itertools
import math
import random

import pytest

from crawl_pipeline.policy.strain import (
    NO_LIMIT,
    HeldBack,
    Limit,
    LineGauge,
    ProcessorGauge,
    QueryTally,
    ResolverGauge,
    Strain,
)

TIMEOUT, TICK = 30, 0.5


def names_a_second(answer, seconds=300, demand=1000):
    """Returns what is asked in each second. `answer` gives how many of so many names the resolver answers."""
    gauge, limit, asked, answered, tally, age = ResolverGauge(), None, [], [], QueryTally(), 0
    for now in range(seconds):
        asked.append(round(min(limit.value if limit else demand, demand)))
        answered.append(answer(asked[-1]))
        tally.sent, tally.lost = tally.sent + 2 * asked[-1], tally.lost + 2 * (asked[-1] - answered[-1])
        tally.lost_control |= answered[-1] < asked[-1]
        if limit:
            limit.waited += 1
        if gauge.is_ripe(limit, tally, age := age + 1):
            limit = gauge.review(limit, tally, max(answered[-3:]), now)
            tally, age = QueryTally(), 0
    return asked


@pytest.mark.parametrize("quota", [15, 50, 512])
def test_lookups_settle_near_a_resolvers_quota(quota):
    asked = names_a_second(lambda names: min(names, quota))[20:]
    assert 0.8 * quota < sum(asked) / len(asked) < 1.1 * quota and max(asked) < 1.5 * quota


@pytest.mark.parametrize("share", [0.02, 0.1, 0.3])
def test_loss_that_no_rate_mends_does_not_strangle_lookups(share):
    draw = random.Random(1)
    asked = names_a_second(lambda names: sum(draw.random() > share for _ in range(names)))
    assert sum(asked) / len(asked) > 900


def test_a_resolver_that_allows_a_burst_first_is_fitted_too():
    def answer(names):
        bucket[0] -= (answered := min(names, bucket[0])) - 50
        return answered

    bucket = [3000]
    assert max(names_a_second(answer, seconds=60)[10:]) < 150


def test_broken_zones_cut_nothing_and_an_outage_leaves_no_cut():
    assert ResolverGauge().review(None, QueryTally(100, 90, lost_control=False), answered=10, now=0) is None
    seconds = itertools.count()
    assert names_a_second(lambda names: 0 if 10 < next(seconds) < 30 else names, seconds=40)[-10:] == [1000] * 10


def download(pages, line):
    """Shares a line among (bytes, the server's rate) pages. Returns the cuts, and the timeouts with any excuse."""
    gauge, limit, now, received, running, cuts, timeouts = LineGauge(0), None, 0, 0, [], [], []
    while pages or running:
        slots = max(int(min(limit.value if limit else 256, 256)), 1)
        while pages and len(running) < slots:
            running.append({"page": pages.pop(0), "began": now, "got": 0})
        now, left = now + TICK, line * TICK
        if limit and pages:
            limit.waited += TICK
        for count, flow in enumerate(sorted(running, key=lambda flow: flow["page"][1])):
            size, rate = flow["page"]
            part = min(left / (len(running) - count), rate * TICK, size - flow["got"])
            flow["got"], left, received = flow["got"] + part, left - part, received + part
        gauge.read(now, received, 0, min(len(running), slots))
        ended = [flow for flow in running if flow["got"] >= flow["page"][0] or now - flow["began"] >= TIMEOUT]
        for flow in ended:
            running.remove(flow)
            gauge.transferred(flow["began"], flow["got"], now - flow["began"], TIMEOUT)
        if share := gauge.review(limit.cut_at if limit else -math.inf):
            cuts.append(limit := Limit(Strain.LINE, max(share, 1), now, 3 * TIMEOUT))
        for flow in (flow for flow in ended if flow["got"] < flow["page"][0]):
            timeouts.append(
                is_ours := flow["began"] < gauge.troubled_at or gauge.crowded_out(flow["began"], flow["got"])
            )
            pages += [flow["page"]] * is_ours
        assert now < 20_000
    return cuts, timeouts, now


@pytest.mark.parametrize("seed", range(5))
def test_on_a_narrow_line_every_timeout_is_ours_and_little_is_fetched_twice(seed):
    draw = random.Random(seed)
    line = draw.choice([125_000, 500_000, 2_000_000])
    pages = [(min(draw.lognormvariate(12, 1), 10 * line), 10**7) for _ in range(800)]
    least = sum(size for size, _ in pages) / line
    _, timeouts, seconds = download(pages, line)
    assert all(timeouts) and seconds < 2 * least


@pytest.mark.parametrize("seed", range(3))
def test_slow_servers_on_a_good_line_cut_nothing(seed):
    draw = random.Random(seed)
    kinds = [(100_000, 100_000), (10**6, 50_000), (10**7, 16_000), (1000, 5)]
    cuts, timeouts, _ = download(draw.choices(kinds, [96, 2, 1, 1], k=10_000), line=10**8)
    assert cuts == [] and False in timeouts


def test_a_list_of_slow_servers_alone_is_cut_once_and_then_let_go():
    cuts, timeouts, _ = download([(10**7, 20_000)] * 256, line=10**8)
    assert [cut.level for cut in cuts] == [64, NO_LIMIT] and timeouts.count(False) == 256 == timeouts.count(True)


def test_lost_packets_show_in_many_late_connections_not_in_a_few():
    for one_in, is_troubled in ((50, False), (4, True)):
        gauge = LineGauge(0)
        for number in range(1, 500):
            gauge.connected(number, 0.05 + (number % one_in == 0), lag=0)
        assert (gauge.troubled_at > 0) == is_troubled


def test_one_stall_excuses_and_only_a_loop_that_stays_late_cuts():
    gauge = ProcessorGauge(TIMEOUT)
    assert [gauge.review(now, 2, 2, 256) for now in range(10)] == [None] * 10 and gauge.troubled_at < 0
    assert (gauge.review(20, 60, 0, 256), gauge.troubled_at) == (None, 20)
    assert [gauge.review(now, 4, 1, 256) for now in (21, 22)] == [None, 96]
    assert gauge.review(23, 4, 0.01, 256) is gauge.review(24, 4, 1, 8) is None and gauge.troubled_at == 24


def test_costs_add_up():
    assert HeldBack(1, None, 2) + HeldBack(2, 7, 0) + HeldBack(0, 0, 1) == HeldBack(3, 0, 3)
