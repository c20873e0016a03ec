"""Full disks, few descriptors, a store that fails and a process that stands still: none is a site's failure."""

import os
import resource
import shutil
import signal
import time
import uuid
from types import SimpleNamespace

import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import EndpointConnectionError
from botocore.httpsession import URLLib3Session

from crawl_pipeline.crawl import loop
from crawl_pipeline.demo.answers import hang, in_turn, page, reply, robots, slowly
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.store import s3, s3_requests
from crawl_pipeline.storage.wave.heads import STALLED, read_head
from tests.crash import victim
from tests.crash.scene import Held, assert_all_fetched_once, page_hits, plain_seeds
from tests.services import BUCKET
from tests.trial import wait_until


def test_a_nearly_full_disk_stops_the_wave_before_anything_is_lost(web, study, monkeypatch):
    seeds = plain_seeds(web, sites=2, pages=25, seconds=0.03)
    trial, usage = study(seeds), shutil.disk_usage
    victim.hurry(monkeypatch.setattr)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda at: usage(at)._replace(free=10**6 if len(web.hits) > 6 else 10**12))
        with pytest.raises(OwnFault, match="nearly full: 1 MB are free"):
            victim.carry(trial.context())
    assert page_hits(web).total() < len(seeds)
    victim.carry(trial.context())
    assert_all_fetched_once(trial.wave(), seeds)
    assert page_hits(web).total() == len(seeds)
    (interruption,) = trial.wave().interruptions()
    assert "nearly full" in interruption["cause"]


def limit(context, kind, value):
    loop.COMMIT_SECONDS = 0.02
    resource.setrlimit(kind, (value, value))


@pytest.mark.parametrize("body", [10, 200_000], ids=["in the ledger", "in the archive"])
def test_a_write_that_really_fails_loses_nothing(web, study, body):
    web.site("large.test", {"*": lambda hit: reply(os.urandom(body), content_type="application/octet-stream")})
    seeds = [f"http://large.test/{number}" for number in range(8)] + plain_seeds(web, sites=1, pages=40, seconds=0.01)
    trial = study(seeds)
    assert victim.run(trial, limit, resource.RLIMIT_FSIZE, 600_000) == 1
    assert "then try again" in (trial.folder / "error.txt").read_text()
    assert page_hits(web)
    victim.carry(trial.context())
    assert_all_fetched_once(trial.wave(), seeds)


def test_concurrency_is_fitted_to_the_descriptor_limit(web, study):
    seeds = plain_seeds(web, sites=200, pages=1, seconds=0.05)
    trial = study(seeds)
    assert victim.run(trial, limit, resource.RLIMIT_NOFILE, 80) == 1
    assert "ulimit -n" in (trial.folder / "error.txt").read_text()
    assert victim.run(trial, limit, resource.RLIMIT_NOFILE, 160) == 0
    assert_all_fetched_once(trial.wave(), seeds)


def test_the_timeouts_of_a_frozen_process_are_not_blamed_on_sites(web, study):
    web.site("page.test", {"/": in_turn(hang, page("late"))})
    web.site("rules.test", {"/robots.txt": in_turn(hang, robots("")), "/": page("late")})
    seeds = ["http://page.test/", "http://rules.test/"]
    trial = study(seeds, fetch={"timeout": "3s"})
    process = victim.start(trial)
    wait_until(lambda: web.paths("page.test") and any(hit.host == "rules.test" for hit in web.hits))
    os.kill(process.pid, signal.SIGSTOP)
    time.sleep(3.3)
    os.kill(process.pid, signal.SIGCONT)
    process.join()
    assert_all_fetched_once(trial.wave(), seeds)


def test_a_long_stall_is_an_interruption(web, study, monkeypatch):
    clock, slept = time.time, []
    web.site("page.test", {"/": lambda hit: slept.append(60) or page("late")})
    monkeypatch.setattr(time, "time", lambda: clock() + sum(slept))
    (interruption,) = study(["http://page.test/"]).crawl().attrition()["interruptions"]
    assert interruption["cause"] == STALLED
    assert interruption["seconds"] >= 60


def test_a_bare_domain_that_fell_back_during_a_stall_starts_over(web, study, monkeypatch):
    clock, slept = time.time, []

    def stall(hit):
        if hit.tls:
            return page("secure") if slept else None
        slept.append(60)
        return slowly(0.3, page("plain"))(hit)

    web.site("page.test", {"/": stall})
    monkeypatch.setattr(time, "time", lambda: clock() + sum(slept))
    row = study(["page.test"]).crawl().row("page.test")
    assert (row["variant"], row["https_failure"], row["attempts"]) == ("https://page.test/", None, 1)


class _Body(bytes):
    def stream(self):
        yield bytes(self)


def unreachable(request):
    raise EndpointConnectionError(endpoint_url=request.url)


def expired(request):
    return AWSResponse(request.url, 400, {}, _Body(b"<Error><Code>ExpiredToken</Code></Error>"))


@pytest.fixture
def on_s3(web, study, moto_endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_endpoint)
    monkeypatch.setattr(s3, "PATIENCE", 0)
    victim.hurry(monkeypatch.setattr)
    seeds = plain_seeds(web, sites=2, pages=20, seconds=0.03)
    return seeds, study(seeds, store=f"s3://{BUCKET}/{uuid.uuid4().hex}")


@pytest.mark.parametrize(("fault", "cause"), [(unreachable, "cannot be reached"), (expired, "have expired")])
def test_a_failing_store_stops_the_shard_and_loses_nothing(web, on_s3, fault, cause):
    seeds, trial = on_s3
    context = trial.context()
    events = context.store._client.meta.events
    events.register("before-send.s3", lambda request, **_: fault(request) if len(web.hits) > 10 else None)
    with pytest.raises(OwnFault, match=cause):
        victim.carry(context)
    victim.carry(trial.context())
    assert_all_fetched_once(trial.wave(), seeds)
    assert page_hits(web).total() == len(seeds)
    (interruption,) = trial.wave().interruptions()
    assert cause in interruption["cause"]


def down_while_flagged(folder):
    s3.PATIENCE = 1
    victim.around(URLLib3Session, "send", lambda side, _, request: (folder / "down").exists() and unreachable(request))


def test_the_command_stops_with_a_message_when_the_store_goes_away(web, on_s3):
    seeds, trial = on_s3
    trial.configure(fetch={"timeout": "5m"})
    web.site("site0.test", {"*": (answer := Held())})
    process = victim.start_command(trial, "w1", down_while_flagged)
    wait_until(lambda: answer.waiting)
    (trial.folder / "down").touch()
    answer.released = True
    process.join()
    said = (trial.folder / "output.txt").read_text()
    assert process.exitcode == 1
    assert "the server cannot be reached" in said
    assert "Traceback" not in said
    victim.carry(trial.context())
    assert_all_fetched_once(trial.wave(), seeds)
    assert page_hits(web).total() == len(seeds)
    assert ["cannot be reached" in gap["cause"] for gap in trial.wave().interruptions()] == [True]


def test_one_outage_is_waited_out_only_once(on_s3, monkeypatch):
    store, tries = on_s3[1].context().store, []
    monkeypatch.setattr(s3, "PATIENCE", 30)
    monkeypatch.setattr(s3_requests, "time", SimpleNamespace(monotonic=lambda: len(tries), sleep=lambda _: None))
    store._client.meta.events.register("before-send.s3", lambda request, **_: tries.append(1) or unreachable(request))
    for total in (30, 31, 32):
        with pytest.raises(OwnFault, match="cannot be reached"):
            store.get("study.json")
        assert len(tries) == total


def test_no_segment_is_sealed_past_one_that_failed(web, on_s3):
    seeds, trial = on_s3
    context = trial.context()
    events = context.store._client.meta.events
    events.register("before-send.s3", lambda request, **_: unreachable(request) if "/0000000-" in request.url else None)
    with pytest.raises(OwnFault, match="cannot be reached"):
        victim.carry(context)
    assert read_head(context.store, "w1", "shard-0").segment_count == 0
    victim.carry(trial.context())
    assert_all_fetched_once(trial.wave(), seeds)
    assert page_hits(web).total() == len(seeds)
