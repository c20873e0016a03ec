import asyncio
import os
import signal
import threading
import time

import psutil
import pytest

from crawl_pipeline.demo.answers import page, reply
from crawl_pipeline.runner.instance import instance_folder
from crawl_pipeline.storage.wave.heads import read_head
from crawl_pipeline.storage.wave.machine import usual_workers
from crawl_pipeline.storage.wave.stops import read_stop
from tests.runner.terminal import on_terminal
from tests.runner.waiting import RELEASED_CONFIG, held_in_every_shard
from tests.services import free_ports
from tests.trial import seed_list, wait_until

pytestmark = [pytest.mark.services, pytest.mark.timeout(900)]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_schedule_starts_a_wave_skips_while_it_is_unfinished_and_survives_a_restart(web, study, serve):
    answer = threading.Event()

    async def held(hit):
        while not answer.is_set():
            await asyncio.sleep(0.1)
        return page("A")

    web.site("a.test", {"/": held})
    trial = study(["a.test"], schedule={"cron": "* * * * *", "timezone": "Asia/Kathmandu"}, fetch={"timeout": "15m"})
    ui = serve(trial)

    def skips():
        states = [state for state in ui.instance.all_instigator_state() if state.instigator_name == "trial_schedule"]
        ticks = [
            tick for state in states for tick in ui.instance.get_ticks(state.instigator_origin_id, state.selector_id)
        ]
        return [tick.skip_reason for tick in ticks if "is unfinished" in (tick.skip_reason or "")]

    ui.wait_until(lambda: "/" in web.paths("a.test") and skips())
    (wave,) = ui.instance.get_dynamic_partitions("trial_waves")
    assert wave in skips()[0]
    assert ui.runs("trial_start_wave") == [(None, "SUCCESS")]
    assert ui.runs("trial_shard") == [(f"0|{wave}", "STARTED")]

    children = psutil.Process(ui.process.pid).children(recursive=True)
    threading.Timer(2, answer.set).start()
    assert ui.stop() == 0
    assert not [child for child in psutil.wait_procs(children, timeout=10)[1] if is_alive(child)]

    trial.configure(schedule=None)
    ui = serve(trial)
    ui.wait_until(lambda: ui.runs("trial_report") == [(wave, "SUCCESS")])
    assert [status for _, status in ui.runs("trial_shard")] == ["CANCELED", "SUCCESS"]
    assert trial.wave(wave).reasons() == {"ok": 1}


def test_shards_that_only_wait_let_other_runs_start_on_a_released_instance(web, study, serve):
    answer, seeds = held_in_every_shard(web, shards := usual_workers() + 2)
    trial = study(seeds, shards=shards, fetch={"timeout": "15m"})
    seed_list(context := trial.context(), "w1")
    (instance_folder(context.study.state_folder) / "dagster.yaml").write_text(RELEASED_CONFIG.format(usual_workers()))
    ui = serve(trial)

    ui.wait_until(lambda: answer.waiting == shards)
    answer.released = True
    ui.wait_until(lambda: ui.runs("trial_report") == [("w1", "SUCCESS")])
    assert [status for _, status in ui.runs("trial_shard")] == ["SUCCESS"] * shards
    assert trial.wave().reasons() == {"ok": shards}


def test_the_stop_job_stops_every_shard_though_the_run_queue_is_full_and_the_start_job_resumes(web, study, serve):
    answer, seeds = held_in_every_shard(web, 3)
    trial = study(seeds, shards=3, fetch={"timeout": "15m"})
    seed_list(context := trial.context(), "w1")
    (instance_folder(context.study.state_folder) / "dagster.yaml").write_text(RELEASED_CONFIG.format(2))
    ui = serve(trial)
    ui.wait_until(lambda: answer.waiting == 2)

    ui.launch("trial_stop_wave")
    ui.wait_until(lambda: read_stop(context.store, "w1"))
    time.sleep(3)  # the workers look once a second
    answer.released = True
    ui.wait_until(lambda: [status for _, status in ui.runs("trial_shard")] == ["CANCELED"] * 3)
    ui.wait_until(lambda: ui.runs("trial_stop_wave") == [(None, "SUCCESS")])
    assert answer.waiting == 2

    ui.launch("trial_start_wave")
    ui.wait_until(lambda: ui.runs("trial_report") == [("w1", "SUCCESS")])
    assert (trial.wave().reasons(), answer.waiting) == ({"ok": 3}, 3)


def test_a_closed_terminal_stops_the_ui_and_its_runs_cleanly(web, study):
    answer, seeds = held_in_every_shard(web, 1)
    trial = study(seeds, fetch={"timeout": "15m"})
    seed_list(trial.context(), "w1")
    with on_terminal(trial, "ui", "--port", *free_ports(1)) as process:
        wait_until(lambda: answer.waiting)
    time.sleep(1)
    os.killpg(process.pid, signal.SIGHUP)
    time.sleep(4)
    answer.released = True

    assert process.wait() == 0
    assert read_head(trial.context().store, "w1", "shard-0").stopped.requested
    assert (trial.crawl().reasons(), answer.waiting) == ({"ok": 1}, 1)


def test_a_backfill_of_the_group_waits_for_a_distant_pass_and_completes_once_the_wave_is_closed(web, study, serve):
    web.site("down.test", {"/": reply(status=503)})
    trial = study(["https://down.test/"], retry={"attempts": 2, "wait": "3h"})
    ui = serve(trial)
    ui.instance.add_dynamic_partitions("trial_waves", ["w1"])
    assets = [node["assetKey"] for node in ui.graphql("{assetNodes {assetKey {path}}}")["assetNodes"]]
    launch = """mutation($backfill: LaunchBackfillParams!) {
        launchPartitionBackfill(backfillParams: $backfill) {... on LaunchBackfillSuccess {backfillId}}
    }"""
    launched = ui.graphql(launch, backfill={"partitionNames": ["w1"], "assetSelection": assets})
    backfill = launched["launchPartitionBackfill"]["backfillId"]

    ui.wait_until(lambda: read_head(trial.context().store, "w1", "shard-0").not_before)
    assert ui.runs("__ASSET_JOB") == [("w1", "SUCCESS"), ("0|w1", "STARTED")]

    # What began in the UI ends on the command line.
    trial.command("close", "study.yaml", "--wave", "w1")
    assert trial.wave().reasons() == {"http_503": 1}
    assert ui.runs("trial_report") == [("w1", "SUCCESS")]
    ui.wait_until(lambda: ui.instance.get_backfill(backfill).status.value != "REQUESTED")
    assert ui.instance.get_backfill(backfill).status.value == "COMPLETED_SUCCESS"
    assert {run.status.value for run in ui.instance.get_runs()} == {"SUCCESS"}
