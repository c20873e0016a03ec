"""Two machines with one store: a live owner keeps its shard, and one that was replaced can do no harm."""

import copy
import os
import shutil
import signal

import pytest

from crawl_pipeline.errors import Busy
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.stages.planner import plan_wave
from crawl_pipeline.storage.ledger.journal import Journal
from crawl_pipeline.storage.wave.heads import read_head
from crawl_pipeline.storage.wave.lease import own
from tests.crash import victim
from tests.crash.scene import assert_all_fetched_once, leftovers, plain_seeds
from tests.trial import first_pass, seed_list, wait_until

pytestmark = pytest.mark.slow


def another_machine(trial):
    other = copy.copy(trial)
    other.folder = trial.folder.with_name("elsewhere")
    other.file = other.folder / trial.file.name
    shutil.copytree(trial.folder, other.folder, ignore=shutil.ignore_patterns(".crawl-pipeline"))
    return other


def test_a_live_owner_keeps_its_shard(web, study, store_url):
    trial = study(plain_seeds(web, sites=1, pages=1), store=store_url, operations={"lease": "5m"})
    context = trial.context()
    seed_list(context, "w1")
    with own(
        context.store, context.machine, "w1", "shard-0", command=None, setup=current_setup(context.study)
    ) as lease:
        for rival in (trial.context(), another_machine(trial).context()):
            assert list(plan_wave(rival, "w1", {}, reported=True).owned.values()) == [lease.owner.name]
            with pytest.raises(Busy, match="is working on shard-0"):
                first_pass(rival, "w1", 0)
        lease.update()
    assert not web.hits


def freeze_at(context, moment):
    victim.hurry()
    frozen = []

    def freeze(side, *_, **__):
        if side == "before" and not frozen:
            frozen.append((context.study.file.parent / "frozen").touch())
            signal.raise_signal(signal.SIGSTOP)  # sent to the process, it would let this thread run on for a moment

    victim.around(*((context.store, moment) if moment == "publish" else (Journal, moment)), freeze)


@pytest.mark.parametrize(
    ("moment", "woken"), [("sealer", "mid-wave"), ("sealer", "when published"), ("publish", "when published")]
)
def test_a_worker_woken_after_its_lease_changes_nothing(web, study, tmp_path, moment, woken):
    seeds = plain_seeds(web, sites=2, pages=12, seconds=0.02)
    trial = study(seeds, store=str(tmp_path / "data"), operations={"lease": "2s"})
    other = another_machine(trial)
    other.configure(operations={"lease": "5m"})
    context = other.context()
    sleeper = victim.start(trial, freeze_at, moment)
    try:
        wait_until((trial.folder / "frozen").exists)
        wait_until(lambda: plan_wave(context, "w1", {}, reported=True).due)
        if woken == "mid-wave":
            first_pass(context, "w1", 0)
        else:
            victim.carry(context)
        files = {key: context.store.get(key) for key, _ in context.store.list("") if "/runs/" not in key}
    finally:
        os.kill(sleeper.pid, signal.SIGCONT)
    sleeper.join()

    assert {key: context.store.get(key) for key in files} == files
    if woken == "mid-wave":
        assert "was taken over" in (trial.folder / "error.txt").read_text()
        assert read_head(context.store, "w1", "shard-0").epoch == 2
        victim.carry(context)
    else:
        assert sleeper.exitcode == 0
        assert leftovers(trial) == []
    assert_all_fetched_once(other.wave(), seeds)
    assert leftovers(other) == []


def freeze_before(context, requests, ending):
    frozen = []

    def freeze(side, **options):
        if side == "before" and not frozen and options.get("Key", options.get("Prefix")).endswith(ending):
            frozen.append((context.study.file.parent / "frozen").touch())
            signal.raise_signal(signal.SIGSTOP)  # sent to the process, it would let this thread run on for a moment

    for name in requests:
        victim.around(context.store._client, name, freeze)


@pytest.mark.parametrize("store_url", ["moto", pytest.param("seaweed", marks=pytest.mark.services)], indirect=True)
@pytest.mark.parametrize(
    "moment",
    [
        (["copy_object"], "waves/w1/attrition.json"),
        (["list_objects_v2"], "waves/w1/"),
        (["copy_object", "put_object"], "waves/w1/manifest.json"),
    ],
    ids=["copying", "listing", "manifest"],
)
def test_a_publisher_woken_just_before_its_successors_manifest_changes_nothing(web, study, store_url, moment):
    trial = study(plain_seeds(web, sites=1, pages=1), store=store_url, operations={"lease": "2s"})
    other = another_machine(trial)
    other.configure(operations={"lease": "5m"})
    context = other.context()
    sleeper = victim.start(trial, freeze_before, *moment)

    def wake(side, **options):
        if side == "before" and options["Key"].endswith("waves/w1/manifest.json") and sleeper.is_alive():
            os.kill(sleeper.pid, signal.SIGCONT)
            sleeper.join()

    for name in ("copy_object", "put_object"):
        victim.around(context.store._client, name, wake)
    try:
        wait_until((trial.folder / "frozen").exists)
        wait_until(lambda: plan_wave(context, "w1", {}, reported=True).due)
        victim.carry(context)
    finally:
        sleeper.kill()

    assert other.wave().problems() == []
    assert "was taken over" in (trial.folder / "error.txt").read_text()
    assert len(other.wave().interruptions()) == 1
    assert leftovers(other) == []
