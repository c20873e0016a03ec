import os
import signal
import time
from contextlib import ExitStack, suppress

import dagster as dg
import pytest

from crawl_pipeline.assets import runs
from crawl_pipeline.assets.names import SENSOR, Tag
from crawl_pipeline.demo.answers import in_turn, page, reply
from crawl_pipeline.errors import Interrupted, OwnFault
from crawl_pipeline.monitor import alerts
from crawl_pipeline.resources.presence import WORKER_TAG, present
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.stages.planner import SEEDS, Step
from crawl_pipeline.stages.stage_table import Job
from crawl_pipeline.storage.wave.commands import running_command
from crawl_pipeline.storage.wave.heads import Progress, Stage
from crawl_pipeline.storage.wave.lease import Lease, own
from tests.crash.damage import fetched, harm, repairs_in, segments_of
from tests.trial import seed_list

Status = dg.DagsterRunStatus
SHARD = [("trial_shard", "0|w1")]


@pytest.fixture
def begun(web, study, deploy):
    web.site("a.test", {"/": page("A")})
    deployment = deploy(study(["a.test"], operations={"lease": "2s", "shard_retries": 1}))
    assert deployment.start().success
    return deployment


def add_run(deployment, status, **tags):
    tags |= {"dagster/partition": "0|w1", Tag.SENSOR: SENSOR}
    instance = deployment.instance
    run = instance.add_run(dg.DagsterRun("trial_shard", status=Status.STARTING, tags=tags))
    if status != Status.STARTING:
        instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", run.job_name), run.run_id)
    if status == Status.FAILURE:
        instance.report_run_failed(run)
    return run.run_id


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


def leave_as_if_killed(deployment, machine, run_id):
    with present(deployment.instance, machine, run_id) as presence:
        assert deployment.due() == []
    deployment.instance.add_run_tags(run_id, presence.tags())


def status_after_tick(deployment, run_id):
    deployment.tick()
    return deployment.instance.get_run_by_id(run_id).status


def test_a_step_with_a_live_run_is_not_launched_again_but_one_with_a_dead_run_is(begun):
    run_id = add_run(begun, Status.STARTED)
    leave_as_if_killed(begun, begun.trial.context().machine, run_id)

    assert status_after_tick(begun, run_id) == Status.FAILURE
    assert begun.due() == SHARD


def test_a_run_on_another_machine_is_failed_once_it_falls_silent_and_its_shard_is_free(begun, study, monkeypatch):
    run_id, now, context = add_run(begun, Status.STARTED), time.time, begun.trial.context()
    leave_as_if_killed(begun, study(["a.test"], operations={"lease": "1h"}).context().machine, run_id)
    assert status_after_tick(begun, run_id) == Status.STARTED

    monkeypatch.setattr(time, "time", lambda: now() + 2 * 3600)
    with own(context.store, context.machine, "w1", "shard-0", command=None, setup=current_setup(context.study)):
        assert status_after_tick(begun, run_id) == Status.STARTED
    assert status_after_tick(begun, run_id) == Status.FAILURE
    assert begun.due() == SHARD


def test_a_tick_that_lands_while_a_run_is_finishing_leaves_it_alone(begun, monkeypatch):
    handle, seen = begun.instance.handle_new_event, []

    def tick_first(entry, **options):
        if entry.dagster_event_type == dg.DagsterEventType.RUN_SUCCESS:  # its resources have been torn down by now
            seen.append((begun.due(), status_after_tick(begun, entry.run_id)))
        handle(entry, **options)

    (request,) = begun.tick().run_requests
    monkeypatch.setattr(begun.instance, "handle_new_event", tick_first)
    result = begun.launch(request)

    assert seen == [([("trial_report", "w1")], Status.STARTED)]
    assert not begun.instance.all_logs(result.run_id, of_type=dg.DagsterEventType.RUN_FAILURE)


def test_a_process_that_leaves_between_two_readings_of_a_tick_is_not_taken_for_dead(begun, monkeypatch):
    run_id, read, machine = (
        add_run(begun, Status.STARTED),
        begun.instance.get_run_records,
        begun.trial.context().machine,
    )
    with ExitStack() as process:
        process.enter_context(present(begun.instance, machine, run_id))
        monkeypatch.setattr(begun.instance, "get_run_records", lambda *given: (read(*given), process.close())[0])
        runs.fail_abandoned_runs(begun.instance, begun.trial.context())

    assert begun.instance.get_run_by_id(run_id).status == Status.STARTED


def test_a_run_without_a_process_is_failed_after_five_minutes_whatever_tags_it_inherited(begun, monkeypatch):
    first, now = add_run(begun, Status.STARTED), time.time
    leave_as_if_killed(begun, begun.trial.context().machine, first)
    again = add_run(begun, Status.STARTING, **{WORKER_TAG: begun.instance.get_run_by_id(first).tags[WORKER_TAG]})
    assert status_after_tick(begun, again) == Status.STARTING

    monkeypatch.setattr(time, "time", lambda: now() + 301)
    assert status_after_tick(begun, again) == Status.FAILURE


@pytest.mark.parametrize("selection", [[["trial", "wave_comparison"], ["theirs"]], [["trial", "first_pass"]]])
def test_a_long_run_with_a_users_asset_or_without_a_partition_is_left_alone(begun, monkeypatch, selection):
    run = dg.DagsterRun("__ASSET_JOB", status=Status.STARTED, asset_selection=set(map(dg.AssetKey, selection)))
    run_id, now = begun.instance.add_run(run).run_id, time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)

    assert status_after_tick(begun, run_id) == Status.STARTED


def test_a_run_that_dagster_could_not_start_is_retried_only_after_a_while(begun):
    begun.trial.configure(operations={"lease": "1h"})
    begun.instance.report_run_failed(begun.instance.get_run_by_id(add_run(begun, Status.STARTING)))

    assert "tries a failed step again at" in begun.tick().skip_message


def test_a_failing_shard_is_retried_then_left_red_until_it_is_launched_again(begun, monkeypatch):
    posted, now = [], time.time
    monkeypatch.setattr(alerts, "post_alert", lambda study, wave, alert: posted.append((alert.kind, alert.shard)))
    begun.trial.configure(operations={"min_free_disk": "900TB", "lease": "20s"})
    assert [result.success for result in begun.settle()] == [False]
    assert "tries a failed step again at" in begun.tick().skip_message
    monkeypatch.setattr(time, "time", lambda: now() + 21)
    assert [result.success for result in begun.settle()] == [False]
    assert "has failed in shard 0 (2 times)" in begun.tick().skip_message
    monkeypatch.setattr(time, "time", lambda: now() + 90)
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

    def take(head):
        head.owner, head.epoch = owner, 1

    # A suspended worker holds its lock, and writes nothing.
    with context.machine.hold(context.machine.lock("w1", "shard-0")):
        owner = context.machine.owner(None)
        Lease(context.store, "w1", "shard-0", owner).update(take)
        assert posted_after(0) == []
        assert posted_after(3601) == []
        assert posted_after(3662) == [("silent", 0)]
        assert posted_after(3800) == [("silent", 0)]


def test_a_killed_worker_gets_four_more_tries_at_each_point_that_it_reaches(begun):
    for _ in range(5):
        add_run(begun, Status.FAILURE)
    assert begun.due() == SHARD
    add_run(begun, Status.FAILURE, **{Tag.ATTEMPTS: "0"})
    assert begun.due() == []

    context = begun.trial.context()
    with own(
        context.store, context.machine, "w1", "shard-0", command=None, setup=current_setup(context.study)
    ) as lease:
        lease.progress = Progress(counts={}, reasons={}, pass_number=1, attempts={"ok": 7})
    assert [request.tags[Tag.ATTEMPTS] for request in begun.tick().run_requests] == ["7"]


def test_a_distant_pass_holds_no_run(web, study, deploy, monkeypatch):
    web.site("flaky.test", {"/": in_turn(reply(status=503), page("Back"))})
    deployment = deploy(study(["https://flaky.test/"], retry={"attempts": 2, "wait": "1m"}))
    deployment.start()
    assert [result.success for result in deployment.settle()] == [True]
    assert "has its next pass at" in deployment.tick().skip_message
    assert not deployment.instance.get_materialized_partitions(deployment.names.asset(Stage.RETRY_PASSES))

    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 55)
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
        deployment.command_runs(Step(Job.SHARD, 0))
    (run,) = deployment.instance.get_runs(limit=1)
    assert (run.status, run.tags[Tag.ENDING]) == (Status.CANCELED, "signal")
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
    begun.command_runs(SEEDS, closing=True)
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


def test_a_damaged_segment_and_head_are_repaired_unattended(begun):
    store = fetched(begun.trial)
    harm(store, segments_of(store)[0].warc, "deleted")
    harm(store, "work/w1/heads/shard-0.json", "truncated")
    assert [result.success for result in begun.settle()] == [True] * 2
    wave = begun.trial.wave()
    assert (wave.reasons(), wave.problems(), len(repairs_in(wave))) == ({"ok": 1}, [], 2)
