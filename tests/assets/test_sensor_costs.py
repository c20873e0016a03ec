"""What a tick asks of its stores, and what it does when one does not answer."""

import threading
from collections import Counter

import dagster as dg
import pytest
from botocore.client import BaseClient

from crawl_pipeline.assets import sensor
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.storage.store.base import REQUESTS_AT_ONCE
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.lease import own
from tests.trial import seed_list


def touch_head(context, shard):
    part, setup = layout.part_name(shard), current_setup(context.study)
    with own(context.store, context.machine, "w1", part, command=None, setup=setup):
        pass


@pytest.mark.parametrize("store_url", ["moto"], indirect=True)
@pytest.mark.slow
def test_a_tick_reads_heads_at_once_and_only_when_they_change_and_no_old_wave(study, deploy, store_url, monkeypatch):
    deployment = deploy(study(["a.test"], store=store_url, shards=40))
    context, asked, call = deployment.trial.context(), [], BaseClient._make_api_call
    seed_list(context, "w1")
    together = threading.Barrier(REQUESTS_AT_ONCE, timeout=60)

    def counted(client, operation, given):
        asked.append(kind := "head" if "/heads/" in given.get("Key", "") else "other")
        if kind == "head" and together:
            together.wait()
        return call(client, operation, given)

    def requests_of_a_tick():
        asked.clear()
        with monkeypatch.context() as patch:
            patch.setattr(BaseClient, "_make_api_call", counted)
            assert len(deployment.due()) == sensor.MOST_QUEUED
        return Counter(asked)

    other = requests_of_a_tick().total()
    for shard in range(REQUESTS_AT_ONCE):
        touch_head(context, shard)
    for wave in "abc":
        context.store.put(layout.manifest(wave), b"never read")
        comparison = dg.AssetMaterialization(deployment.names.asset(Stage.WAVE_COMPARISON), partition=wave)
        deployment.instance.report_runless_asset_event(comparison)
    assert requests_of_a_tick() == {"other": other, "head": REQUESTS_AT_ONCE}

    together = None
    touch_head(context, 3)
    assert requests_of_a_tick() == {"other": other, "head": 1}
    assert other <= 15


def test_a_store_that_hangs_costs_the_others_one_wait_and_its_error_is_told(study, deploy, monkeypatch):
    stuck, good = study(["a.test"], name="stuck"), study(["a.test"])
    for trial in (stuck, good):
        seed_list(trial.context(), "w1")
    deployment, stamps, wait, released = deploy(stuck, good), LocalStore.stamps, sensor.wait, threading.Event()
    waited_for = []

    def hang(store, *given):
        if store.location().endswith("stuck"):
            assert released.wait(60)
            raise OwnFault("The store is out.")
        return stamps(store, *given)

    def run_out_of_time(works, timeout):
        """The time is up as soon as the good study, which is the last, is done."""
        waited_for.append(list(works))
        wait(list(works)[-1:])
        return wait(works, 0)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "stamps", hang)
        patch.setattr(sensor, "wait", run_out_of_time)
        assert deployment.due() == deployment.due() == [("trial_shard", "0|w1")]
        assert [len(works) for works in waited_for] == [2, 1]
        released.set()
        wait(waited_for[0])

    good.context().store.delete_prefix(layout.work("w1"))
    assert deployment.tick().skip_message == "stuck: The store is out."
    assert deployment.due() == [("stuck_shard", "0|w1")]
