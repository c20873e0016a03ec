"""Each alert, caused in a real crawl. The web changes only once the watch has seen it healthy."""

import asyncio
import os
import signal
import sqlite3
import threading
from contextlib import closing

import pytest

from crawl_pipeline.demo.answers import hang, in_turn, page, reply, slowly
from crawl_pipeline.monitor.status import StatusReader
from crawl_pipeline.monitor.timeline import Timeline, timeline_key
from crawl_pipeline.storage.formats import load
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.storage.wave.heads import read_head
from tests.trial import kill, wait_until

QUICK = {"monitoring": {"window": "1s"}, "fetch": {"concurrency": 4}, "shards": 1}


class Sites:
    """More than any test waits for. All give `answer`, after `seconds`."""

    def __init__(self, web, count=2000):
        self.answer, self.seconds, self.hosts = page("well"), 0.04, [f"site{n}.test" for n in range(count)]
        self.seeds = [f"http://{host}/" for host in self.hosts]
        for host in self.hosts:
            web.site(host, {"/": self._answer})

    async def _answer(self, hit):
        await asyncio.sleep(self.seconds)
        return self.answer


def samples_of(run):
    timeline = load(run.context.store, timeline_key("w1", "shard-0"), Timeline)
    return timeline.samples if timeline else []


def warmed_up(run, seconds=1):
    run.until(lambda _: any(s.attempted >= 60 and s.clock >= seconds for s in samples_of(run)))
    return run


def test_a_shift_to_403_reaches_the_log_the_status_and_the_webhook_once(web, study, fetching, warnings, hook):
    sites = Sites(web)
    hook.statuses = [500]
    trial = study(sites.seeds, **QUICK | {"monitoring": {"window": "1s", "webhook": hook.url}}, vantage="the lab")
    run = warmed_up(fetching(trial))
    sites.answer = reply(status=403)
    alert = run.alert("blocked")
    run.until(lambda _: samples_of(run)[-1].at > alert.since + 1.5)
    run.stop()

    assert alert.shard == 0 and "being blocked" in alert.message
    assert sum("Alert (blocked)" in line for line in warnings()) == 1
    refused, delivered = (post for post in hook.posts if post["kind"] == "blocked")
    assert refused == delivered
    assert [delivered[key] for key in ("study", "wave", "shard", "vantage")] == ["trial", "w1", 0, "the lab"]
    assert any("answered 500" in line for line in warnings()) and "s3cret" not in "".join(warnings())


def test_challenge_pages_with_status_200_are_a_block_too(web, study, fetching):
    sites = Sites(web)
    run = warmed_up(fetching(study(sites.seeds, **QUICK)))
    sites.answer = reply("<title>Just a moment...</title>", cf_mitigated="challenge")
    assert "challenge pages" in run.alert("blocked").message and run.until(lambda status: status.challenges)


def test_a_shift_to_nxdomain(web, study, fetching):
    sites = Sites(web)
    run = warmed_up(fetching(study(sites.seeds, **QUICK, network={"dns_rate": 100})))
    for host in set(sites.hosts) - set(
        web.lookups
    ):  # if those that had answered went too, the resolver would be blamed
        del web._names.addresses[host]
    assert "stale" in run.alert("nxdomain").message


def test_a_burst_of_network_failures_without_a_canary(web, study, fetching):
    sites = Sites(web)
    run = warmed_up(fetching(study(sites.seeds, **QUICK)))
    sites.answer = None  # it hangs up
    assert "unrelated sites" in run.alert("network").message


def test_a_canary_that_keeps_failing(web, study, fetching):
    web.site("canary.test", {"/": page("alive")})
    trial = study(Sites(web).seeds, **QUICK, canary="http://canary.test/")
    run = fetching(trial)
    run.until(lambda status: status.done)
    run.stop()
    web.dns_down = True
    run = fetching(trial)
    assert "the canary failed" in run.alert("paused").message
    status = run.until(lambda status: status.shards[0].paused)
    assert status.rows_per_hour == 0 and status.shards[0].activity.startswith("paused")


def test_a_fall_in_throughput(web, study, fetching):
    sites = Sites(web)
    run = warmed_up(fetching(study(sites.seeds, **QUICK | {"monitoring": {"window": "2s"}})), seconds=5)
    sites.seconds = 2
    assert "Throughput fell" in run.alert("slow").message


def test_a_shard_that_cannot_get_at_the_host_gate_is_stalled(web, study, fetching):
    trial = study(Sites(web).seeds, **QUICK, politeness={"max_wait": "0s"})
    trial.configure(fetch={"timeout": "0.3s"})
    run = fetching(trial)
    run.until(lambda status: status.finished)
    with closing(sqlite3.connect(run.context.machine.gate, timeout=100)) as gate:
        gate.execute("BEGIN IMMEDIATE")
        assert "Nothing has finished" in run.alert("stalled").message


def test_a_disk_that_will_not_last(web, study, fetching, monkeypatch):
    monkeypatch.setattr(LocalStore, "free_bytes", lambda _: 202_000_000)
    run = fetching(study(Sites(web).seeds, **QUICK))
    assert "will not last: 202 MB are free" in run.alert("disk").message
    assert not run.status().disk.will_last


def test_a_suspended_worker_and_a_killed_one_are_noticed_from_outside(web, study, hook):
    web.site("a.test", {"/": hang})
    monitoring = {"window": "1s", "webhook": hook.url}
    trial = study(["http://a.test/"], operations={"lease": "2s"}, fetch={"timeout": "200s"}, monitoring=monitoring)
    context, log = trial.context(), trial.folder / "log"
    reader = StatusReader(context.study, context.store, "w1")
    with log.open("w") as output:
        process = trial.start("run", "study.yaml", "--wave", "w1", output=output)
    wait_until(lambda: web.paths("a.test"))
    worker = read_head(context.store, "w1", "shard-0").owner.name.rpartition(":")[2]
    os.kill(int(worker), signal.SIGSTOP)

    wait_until(lambda: "shard 0: Alert (silent)" in log.read_text() and hook.posts)
    assert [alert.kind for alert in reader.read().alerts] == ["silent"] and hook.posts[0]["kind"] == "silent"
    assert "\x1b" not in log.read_text()
    kill(process)
    status = wait_until(lambda: (status := reader.read()).shards[0].owner is None and status)
    assert [alert.kind for alert in status.alerts] == ["stopped"] and (status.pending, status.running) == (1, 0)

    trial.start("status", "study.yaml", "--watch", "--notify")
    wait_until(lambda: hook.posts[-1]["kind"] == "stopped")


@pytest.mark.parametrize("canary", [None, "http://canary.test/"])
def test_a_healthy_crawl_raises_no_alert(web, study, warnings, hook, canary):
    """It has the usual failures, a dead host with many URLs, a host's pause, a tail and a retry pass that all fails."""
    web.site("canary.test", {"/": page("alive")})
    sites = Sites(web, 120)
    for n in range(8):
        web.site(f"rude{n}.test", {"/": reply(status=403)})
        web.site(f"broken{n}.test", {"/": slowly(0.1, lambda _: None)})
    web.site("busy.test", {"/0": in_turn(reply(status=429, retry_after="2"), page("a")), "*": slowly(0.05, page("b"))})
    seeds = [f"http://{kind}{n}.test/" for kind in ("rude", "broken", "gone") for n in range(8)]
    seeds += [f"http://{host}.test/{n}" for host in ("busy", "gone") for n in range(12)]
    trial = study(sites.seeds + seeds, **QUICK, retry={"attempts": 2}, canary=canary)
    trial.configure(monitoring={"webhook": hook.url})
    wave = trial.crawl()

    assert wave.reasons() == {"ok": 132, "http_403": 8, "protocol_error": 8, "nxdomain": 20}
    assert warnings() == [] and hook.posts == []
    assert not list(trial.context().store.list("work")) and "watch" not in [t.name for t in threading.enumerate()]
