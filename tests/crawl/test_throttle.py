"""Holding back for our resolver, line or processor. `tests/weather/` does this to a real line and real processes."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from types import SimpleNamespace

from crawl_pipeline.cli.status_text import status_line, status_text
from crawl_pipeline.crawl import throttle
from crawl_pipeline.crawl.throttle import Throttle
from crawl_pipeline.demo.answers import page, reply
from crawl_pipeline.monitor.status import StatusReader
from crawl_pipeline.net.connection import Meter
from crawl_pipeline.net.dns import Resolver
from crawl_pipeline.policy.strain import Strain
from crawl_pipeline.stages import passes
from crawl_pipeline.storage.gate.load import LoadBoard
from crawl_pipeline.storage.wave.heads import STALLED
from tests.trial import seed_list, wait_until
from tests.weather.faults import refusing_resolver
from tests.web import then_close


def test_a_refusing_resolver_changes_no_spelling_and_is_named_everywhere(web, study, caplog):
    names = [f"site{n}.test" for n in range(150)]
    for name in names:
        web.site(name, {"/": page("apex")})
        web.site(f"www.{name}", {"/": page("www")})
    refusing_resolver(SimpleNamespace(web=web), per_second=60)
    trial = study(names)
    seed_list(context := trial.context(), "w1")
    reader = StatusReader(context.study, context.store, "w1")
    with ThreadPoolExecutor() as pool:
        crawling = pool.submit(trial.crawl)
        status = wait_until(lambda: ((now := reader.read()).held_back or crawling.done()) and now)
        wave = crawling.result()

    assert wave.table("outcomes").sort("seed_row")["variant"].to_list() == [f"https://{name}/" for name in names]
    assert wave.attrition()["held_back"]["resolver"]["lowest"] <= 60
    for text in (
        status_line(status),
        status_text(status),
        caplog.text,
        wave.read("methods.md"),
        wave.read("report.html"),
    ):
        assert Strain.RESOLVER.in_words in str(text)


def test_a_quota_behind_a_cache_is_fitted_too(web, study):
    hosts, cached, upstream = [f"site{n}.test" for n in range(120)], set(), SimpleNamespace(dns_faults=[])
    for host in hosts:
        web.site(host, {"/": page("up")})
    refusing_resolver(SimpleNamespace(web=upstream), per_second=40)
    web.dns_faults.append(lambda name: None if name in cached else upstream.dns_faults[0](name) or cached.add(name))
    wave = study([f"http://{host}/" for host in hosts]).crawl()
    assert wave.reasons() == {"ok": 120} and "resolver" in wave.attrition()["held_back"]


def test_trouble_that_never_ends_does_not_keep_a_dead_host_for_ever(web, study, monkeypatch):
    monkeypatch.setattr(Throttle, "cause_of", lambda self, doubt: Strain.PROCESSOR)
    web.site("a.test", {"/": then_close(b"not HTTP\r\n\r\n"), "/robots.txt": reply(status=404, Connection="close")})
    wave = study(["http://a.test/"]).crawl()
    assert wave.table("attempts")["reason"].to_list() == ["protocol_error"] and len(web.paths("a.test")) == 6
    assert wave.attrition()["held_back"]["processor"]["taken_back"] == 5


def with_throttles(folder, monkeypatch, test):
    """Calls the test with a clock that it sets, and a function that opens a shard's throttle."""
    clock = SimpleNamespace(now=1000.0, asleep=0.0)
    fake = SimpleNamespace(monotonic=lambda: clock.now, time=lambda: clock.now + clock.asleep, thread_time=float)
    monkeypatch.setattr(throttle, "time", fake)

    async def run():
        resolver = Resolver(["127.0.0.1:9"], 0)
        test(clock, lambda name: Throttle(LoadBoard(folder, name), resolver, Meter(), slots=256, timeout=30))
        await resolver.close()

    asyncio.run(run())


def test_the_shards_of_a_machine_share_a_limit_that_rises_only_while_work_waits(tmp_path, monkeypatch):
    def test(clock, shard):
        def run(seconds, *busy, idle=()):
            for _ in range(5 * seconds):
                clock.now += 0.2
                for each in (*busy, *idle):
                    each.tick(each.slots if each in busy else 0)

        (tmp_path / "damaged.json").write_text("{")
        first, second = shard("first"), shard("second")
        run(2, first, second)
        assert (first.slots, second.slots, first.holding_back) == (256, 256, None)
        first.queued(5)
        run(2, first, second)
        assert (first.slots, second.slots) == (128, 128) and Strain.LINE.in_words in second.holding_back
        with closing(shard("third")) as third:
            run(2, idle=[first, second, third])
            assert first.slots + second.slots + third.slots == 256
        run(200, idle=[first, second])
        assert (first.slots, first.holding_back) == (128, None)
        run(100, first, idle=[second])
        assert (first.slots, second.slots) == (256, 256) and first.take_costs()[Strain.LINE].lowest == 128

    with_throttles(tmp_path, monkeypatch, test)


def test_only_a_long_stall_is_an_interruption_and_a_sleeping_machine_is_one(tmp_path, monkeypatch):
    def test(clock, shard):
        only, lengths = shard("only"), []
        for stall, sleep in ((2.2, 0), (9, 0), (12.2, 0), (0.2, 600), (0.2, -3600)):
            clock.now, clock.asleep = clock.now + stall, clock.asleep + sleep
            only.tick(0)
            lengths.append([(round(gap.end - gap.start), gap.cause) for gap in only.take_stalls()])
        assert lengths == [[], [], [(12, STALLED)], [(600, STALLED)], []]

    with_throttles(tmp_path, monkeypatch, test)


def test_a_clock_that_is_set_back_again_and_again_freezes_nothing(web, study, monkeypatch):
    def sets_the_clock_back(hit):
        steps.append(3600)
        asked.append(time.monotonic())
        return page("up") if hit.nth > 1 else reply(status=503, Retry_After="0.2")

    steps, asked, real = [], [], time.time
    monkeypatch.setattr(time, "time", lambda: real() - sum(steps))
    monkeypatch.setattr("crawl_pipeline.storage.gate.sqlite.clock", time.time)
    web.site("a.test", {"*": sets_the_clock_back})
    trial = study([f"http://a.test/{n}" for n in range(3)], politeness={"delay": "0.1s"})
    trial.configure(retry={"attempts": 2, "wait": "0.3s"})

    wait = passes._wait_for_pass
    monkeypatch.setattr(passes, "_wait_for_pass", lambda *arguments: (steps.append(3600), wait(*arguments)))
    wave = trial.crawl()
    assert wave.reasons() == {"ok": 3} and wave.problems() == [] and wave.manifest.worker_seconds >= 0
    assert min(later - earlier for earlier, later in pairwise(asked)) >= 0.1
