import os
import signal
import time
from contextlib import suppress

import dagster as dg
import pytest

from crawl_pipeline.assets.names import ATTEMPTS_TAG, ENDING_TAG, SENSOR, SENSOR_TAG
from crawl_pipeline.demo.answers import in_turn, page, reply
from crawl_pipeline.errors import Interrupted, OwnFault
from crawl_pipeline.monitor import alerts
from crawl_pipeline.resources.presence import present
from crawl_pipeline.runner.workers import execute_step
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.stages.planner import Job, Step
from crawl_pipeline.stages.seed_list import seed_list
from crawl_pipeline.storage.wave.commands import running_command
from crawl_pipeline.storage.wave.heads import Progress
from crawl_pipeline.storage.wave.lease import Lease, own

Status = dg.DagsterRunStatus
SHARD = [("trial_shard", "0|w1")]


@pytest.fixture
def begun(web, study, deploy):
    web.site("a.test", {"/": page("A")})
    deployment = deploy(study(["a.test"], operations={"lease": "2s", "shard_retries": 1}))
    assert deployment.start().success
    return deployment


def add_run(deployment, status, **tags):
    tags |= {"dagster/partition": "0|w1", SENSOR_TAG: SENSOR}
    run = dg.DagsterRun("trial_shard", status=status, tags=tags)
    return deployment.instance.add_run(run).run_id


def test_one_launch_is_carried_to_the_comparison_and_a_second_changes_nothing(web, study, deploy):
    web.site("a.test", {"/": page("A")})
    deployment = deploy(study(["a.test", "gone.test"], shards=2))
    assert deployment.due() == []
    assert deployment.start(wave="").success
    assert deployment.start(wave="").success
    (wave,) = deployment.instance.get_dynamic_partitions("trial_waves")

    assert [result.success for result in deployment.settle()] == [True] * 3
    assert deployment.trial.wave(wave).reasons() == {"ok": 1, "nxdomain": 1}
    assert deployment.materialisation("wave_comparison").partition == wave
    assert deployment.tick().skip_message == "No wave is unfinished."


def test_a_step_with_a_live_run_is_not_launched_again_but_one_with_a_dead_run_is(begun):
    run_id = add_run(begun, Status.STARTED)
    with present(begun.instance, begun.trial.context().study, run_id):
        assert begun.due() == []
    begun.tick()
    assert begun.instance.get_run_by_id(run_id).status == Status.FAILURE
    assert begun.due() == SHARD


def test_a_run_on_another_machine_is_failed_once_it_falls_silent(begun, study):
    elsewhere = study(["a.test"], operations={"lease": "1h"}).context().study
    run_id = add_run(begun, Status.STARTED)
    begun.trial.configure(operations={"lease": "1h"})
    with present(begun.instance, elsewhere, run_id):
        pass
    assert begun.due() == []
    assert begun.instance.get_run_by_id(run_id).status == Status.STARTED

    begun.trial.configure(operations={"lease": "2s"})
    time.sleep(4)
    begun.tick()
    assert begun.instance.get_run_by_id(run_id).status == Status.FAILURE
    assert begun.due() == SHARD


def test_a_failing_shard_is_retried_then_left_red_until_it_is_launched_again(begun, monkeypatch):
    posted, now = [], time.time
    monkeypatch.setattr(alerts, "post_alert", lambda study, wave, alert: posted.append((alert.kind, alert.shard)))
    begun.trial.configure(operations={"min_free_disk": "900TB"})
    assert [result.success for result in begun.settle()] == [False, False]
    assert "has failed in shard 0 (2 times)" in begun.tick().skip_message
    monkeypatch.setattr(time, "time", lambda: now() + 61)
    begun.tick()
    assert posted == [("stopped", 0)]

    begun.trial.configure(operations={"min_free_disk": "1MB"})
    assert begun.due() == [] and len(posted) == 1
    begun.start()
    assert begun.due() == SHARD


def test_a_worker_that_stays_silent_is_announced_once_and_keeps_its_shard(begun, monkeypatch):
    posted, now = [], time.time
    monkeypatch.setattr(alerts, "post_alert", lambda study, wave, alert: posted.append((alert.kind, alert.shard)))
    begun.trial.configure(operations={"lease": "1h"})
    context = begun.trial.context()

    def posted_after(seconds):
        monkeypatch.setattr(time, "time", lambda: now() + seconds)
        assert begun.due() == []
        return posted

    # A suspended worker holds its lock, and writes nothing.
    with context.machine.hold("w1", "shard-0"):
        owner = context.machine.owner(None)
        Lease(context.store, "w1", "shard-0", owner).update(lambda head: setattr(head, "owner", owner))
        assert posted_after(0) == []
        assert posted_after(3601) == []
        assert posted_after(3662) == [("silent", 0)]
        assert posted_after(3800) == [("silent", 0)]


def test_a_killed_worker_gets_four_more_tries_at_each_point_that_it_reaches(begun):
    for _ in range(5):
        add_run(begun, Status.FAILURE)
    assert begun.due() == SHARD
    add_run(begun, Status.FAILURE, **{ATTEMPTS_TAG: "0"})
    assert begun.due() == []

    context = begun.trial.context()
    with own(context.store, context.machine, "w1", "shard-0", run=None, setup=current_setup(context.study)) as lease:
        lease.progress = Progress(counts={}, reasons={}, pass_number=1, attempts={"ok": 7})
    assert [request.tags[ATTEMPTS_TAG] for request in begun.tick().run_requests] == ["7"]


def test_a_distant_pass_holds_no_run(web, study, deploy, monkeypatch):
    web.site("flaky.test", {"/": in_turn(reply(status=503), page("Back"))})
    deployment = deploy(study(["https://flaky.test/"], retry={"attempts": 2, "wait": "3h"}))
    deployment.start()
    assert [result.success for result in deployment.settle()] == [True]
    assert "has its next pass at" in deployment.tick().skip_message
    assert not deployment.instance.get_materialized_partitions(deployment.names.asset("retry_passes"))

    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3 * 3600)
    assert deployment.due() == SHARD


def test_a_terminated_wave_waits_for_a_new_launch(begun):
    begun.instance.report_run_canceled(begun.instance.get_run_by_id(add_run(begun, Status.STARTED)))
    assert begun.due() == []
    assert "stopped on request" in begun.tick().skip_message
    begun.start()
    assert begun.due() == SHARD


def test_a_shutdown_cancels_the_run_without_stopping_the_wave(web, study, deploy):
    def shut_down(hit):
        os.kill(os.getpid(), signal.SIGTERM)
        return page("A")

    web.site("a.test", {"/": shut_down})
    deployment = deploy(study(["a.test"]))
    deployment.start()
    with pytest.raises(Interrupted):
        execute_step(deployment.instance, deployment.trial.context(), "w1", Step(Job.SHARD, 0))
    (run,) = deployment.instance.get_runs(limit=1)
    assert (run.status, run.tags[ENDING_TAG]) == (Status.CANCELED, "signal")
    assert deployment.due() == SHARD


@pytest.mark.parametrize(("ending", "resumed"), [(Interrupted(), False), (OwnFault("disk"), True), (None, True)])
def test_the_command_line_keeps_its_wave_while_it_lives_or_if_it_was_stopped(study, deploy, ending, resumed):
    deployment = deploy(study(["a.test"]))
    context = deployment.trial.context()
    with (
        suppress(Interrupted, OwnFault),
        running_command(context.store, context.machine, "w1", current_setup(context.study)),
    ):
        seed_list(context, "w1")
        assert "on the command line" in deployment.tick().skip_message
        if ending:  # without one, it leaves what a kill leaves
            raise ending
    assert deployment.due() == (SHARD if resumed else [])
    deployment.start()
    assert deployment.due() == SHARD


def test_a_wave_that_was_being_closed_is_not_fetched_on(begun):
    execute_step(begun.instance, begun.trial.context(closing=True), "w1", Step(Job.SEEDS))
    assert "was being closed" in begun.tick().skip_message


def test_a_published_wave_that_was_never_compared_is_finished(begun):
    begun.trial.crawl()
    assert begun.due() == [("trial_report", "w1")]


def test_one_studys_trouble_does_not_hold_up_another(study, deploy):
    good, bad = study(["a.test"]), study(["a.test"], name="bad")
    deployment = deploy(good, bad)
    deployment.start()
    bad.file.write_text("name: [")
    assert deployment.due() == SHARD
