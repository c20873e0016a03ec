"""How many workers and runs go at once, on the command line and in Dagster's queue."""

import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import dagster as dg
import psutil
import pytest
from msgspec.json import encode

from crawl_pipeline.errors import Interrupted
from crawl_pipeline.resources.presence import present
from crawl_pipeline.runner.capacity import capacity_now, free_memory
from crawl_pipeline.runner.instance import instance_folder, open_instance, renew_queue
from crawl_pipeline.stages.effort import WorkerEffort
from crawl_pipeline.storage.wave.machine import usual_workers
from tests.runner.waiting import RELEASED_CONFIG, held_in_every_shard
from tests.trial import first_pass, retry_passes, seed_list, wait_until, warc_files


def test_shards_that_only_wait_let_another_start(web, study):
    answer, seeds = held_in_every_shard(web, shards := usual_workers() + 1)
    trial = study(seeds, shards=shards, fetch={"timeout": "5m"})
    process = trial.start("run", "study.yaml", "--wave", "w1")
    wait_until(lambda: answer.waiting == shards)
    answer.released = True
    assert process.wait() == 0
    assert trial.wave().reasons() == {"ok": shards}


def test_a_shard_packs_only_when_a_core_is_free_and_can_be_stopped_while_it_waits(study):
    seed_list(context := study(["gone.test"]).context(), "w1")
    for stage in (first_pass, retry_passes):
        stage(context, "w1", 0)
    with ThreadPoolExecutor() as threads, ExitStack() as others:
        for _ in range(usual_workers()):
            others.enter_context(context.machine.hold_a_core("w1", context.check_stop))
        context.stop.set()
        with pytest.raises(Interrupted):
            warc_files(context, "w1", 0)
        context.stop.clear()
        packing = threads.submit(warc_files, context, "w1", 0)
        assert wait([packing], 0.7).not_done
    assert packing.exception() is None


def test_a_number_of_workers_that_was_given_is_the_most():
    assert capacity_now(2)[:2] == (2, 2)


@pytest.mark.parametrize(
    ("groups", "files", "free"),
    [
        ("0::/", {"memory.max": 900, "memory.current": 500, "memory.stat": "anon 400\ninactive_file 70"}, 470),
        (
            "0::/slice/service",
            {"slice/service/memory.max": "max", "slice/memory.max": 900, "slice/memory.current": 100}
            | {"slice/memory.stat": "anon 100"},
            800,
        ),
        (
            "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/",
            {"memory/memory.limit_in_bytes": 900, "memory/memory.usage_in_bytes": 500}
            | {"memory/memory.stat": "inactive_file 1\ntotal_inactive_file 70"},
            470,
        ),
    ],
)
def test_a_containers_limit_bounds_the_free_memory(tmp_path, groups, files, free):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": files[name] for name in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert free_memory(tmp_path) == free


def test_without_control_groups_the_free_memory_is_the_machines(tmp_path):
    assert 0 < free_memory(tmp_path) < psutil.virtual_memory().total


def most_runs(instance):
    return instance.get_concurrency_config().run_queue_config.max_concurrent_runs


def test_the_queue_of_a_released_instance_makes_room_beside_a_waiting_run_unless_the_user_has_set_it(study):
    context, usual = study(["a.test"]).context(), usual_workers()
    config = (folder := instance_folder(context.study.state_folder)) / "dagster.yaml"
    config.write_text(RELEASED_CONFIG.format(usual))
    renew_queue(folder)
    with open_instance(folder) as instance:
        run = instance.add_run(dg.DagsterRun("trial_shard", status=dg.DagsterRunStatus.STARTED))
        with present(instance, context.machine, run.run_id):
            assert most_runs(instance) == usual
            context.machine.load.mkdir(parents=True)
            context.machine.effort(os.getpid()).write_bytes(encode(WorkerEffort(0.02, 1000, time.monotonic())))
            assert most_runs(instance) == usual + 1
    assert config.read_text().endswith("# A line of the user's.\n")

    for edited in (config.read_text().replace("runs: -1", "runs: 3"), RELEASED_CONFIG.format(3)):
        config.write_text(edited)
        renew_queue(folder)
        with open_instance(folder) as instance:
            assert (most_runs(instance), config.read_text()) == (3, edited)
