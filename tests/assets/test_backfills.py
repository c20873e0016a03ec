import time

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin

from crawl_pipeline.assets import stages
from crawl_pipeline.assets.names import Tag
from crawl_pipeline.demo.answers import reply


def backfill_wave(deployment):
    graph, instance = deployment.repository.asset_graph, deployment.instance
    deployment.names.add_wave(instance, "w1")
    backfill = PartitionBackfill.from_asset_partitions(
        backfill_id="b1",
        asset_graph=graph,
        partition_names=["w1"],
        asset_selection=list(graph.materializable_asset_keys),
        backfill_timestamp=time.time(),
        tags={},
        dynamic_partitions_store=instance,
        all_partitions=False,
        title=None,
        description=None,
        run_config=None,
    )
    instance.add_backfill(backfill)
    assert deployment.execute("trial_seeds", "w1", {Tag.BACKFILL: "b1"}).success
    return backfill


@pytest.mark.parametrize(
    ("status", "due"), [(BulkActionStatus.FAILED, [("trial_shard", "0|w1")]), (BulkActionStatus.CANCELED, [])]
)
def test_the_sensor_leaves_a_backfill_its_steps_and_carries_on_unless_it_was_canceled(study, deploy, status, due):
    deployment = deploy(study(["a.test"]))
    backfill = backfill_wave(deployment)
    assert deployment.due() == []
    deployment.instance.update_backfill(backfill.with_status(status).with_end_timestamp(time.time()))
    assert deployment.due() == due


def test_the_sensor_leaves_a_backfill_time_to_submit_all_its_shards(study, deploy, monkeypatch):
    deployment, now = deploy(study(["a.test"], shards=2)), time.time
    backfill_wave(deployment)
    assert deployment.execute("trial_shard", "0|w1", {Tag.BACKFILL: "b1"}).success
    assert deployment.due() == []

    monkeypatch.setattr(time, "time", lambda: now() + 31)
    assert deployment.due() == [("trial_shard", "1|w1")]


@pytest.fixture
def waiting(web, study, deploy, monkeypatch):
    """A backfill of a wave whose second pass is three hours away."""
    monkeypatch.setattr(stages, "_LOOK_SECONDS", 0.05)
    web.site("down.test", {"/": reply(status=503)})
    backfill_wave(deployment := deploy(study(["https://down.test/"], retry={"attempts": 2, "wait": "3h"})))
    return deployment


def materialised(result):
    return [event.asset_key.path[-1] for event in result.get_asset_materialization_events()]


def test_a_backfills_run_waits_for_a_distant_pass_without_holding_the_shard(waiting, monkeypatch):
    read, now, workers = stages.read_step, time.time, []

    def three_hours_pass(*given):
        workers.append((state := read(*given)).worker)
        monkeypatch.setattr(time, "time", lambda: now() + 3 * 3600)
        return state

    monkeypatch.setattr(stages, "read_step", three_hours_pass)
    result = waiting.execute("trial_shard", "0|w1", {Tag.BACKFILL: "b1"})

    assert materialised(result) == ["first_pass", "retry_passes", "warc_files", "pages"]
    assert workers == [None, None]
    assert waiting.due() == []  # the report is the backfill's to launch


def test_a_backfills_run_that_only_waits_gives_way_to_a_queued_one(waiting, monkeypatch):
    monkeypatch.setattr(stages, "_GIVE_WAY_SECONDS", -5)
    origin = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("elsewhere"), "theirs"), "another")
    waiting.instance.add_run(dg.DagsterRun("another", status=dg.DagsterRunStatus.QUEUED, remote_job_origin=origin))

    result = waiting.execute("trial_shard", "0|w1", {Tag.BACKFILL: "b1"})

    assert result.success and materialised(result) == ["first_pass"]
    assert "has its next pass at" in waiting.tick().skip_message
