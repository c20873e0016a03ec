"""A head that is damaged or deleted is made again from the segments that lie in the store."""

import json
import re
from contextlib import nullcontext
from unittest.mock import patch

import pytest

from crawl_pipeline.errors import BadInput, Busy, Interrupted, OwnFault
from crawl_pipeline.monitor.status import StatusReader
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.stages.planner import Step, plan_wave
from crawl_pipeline.stages.stage_table import Job
from crawl_pipeline.stages.work import Work
from crawl_pipeline.storage.formats import FORMAT_VERSION
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import read_head
from crawl_pipeline.storage.wave.lease import own
from tests.crash.damage import fetched, harm, harm_record, repair_without_packing, repairs_in
from tests.crash.scene import assert_all_fetched_once, leftovers, page_hits, plain_seeds
from tests.crash.test_takeover import another_machine
from tests.trial import attrition_report, first_pass, pages, seed_list, tables, warc_files

HEAD = layout.head("w1", "shard-0")


@pytest.fixture
def seeds(web):
    return plain_seeds(web, sites=1, pages=2)


def test_no_damage_passes_for_a_head(study, seeds):
    trial = study(seeds)
    store, context = fetched(trial), trial.context()
    sound = store.get(HEAD)
    digits = [found.start() for found in re.finditer(rb'(?<=[ "])(?<!"format_version": )\d', sound)]
    flipped = [sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in digits]
    shapes = [b"{}", b"[]", b"null", b'{"epoch": 3}', b'{"epoch": "3"}', b'{"a":' * 10**5, b'{"write": "\xff"}']
    for data in [b"", bytes(range(256)), sound[:-9], *shapes, *flipped]:
        store.put(HEAD, data)
        assert read_head(store, "w1", "shard-0").stages == {}, data
    assert list(plan_wave(context, "w1", {}, reported=True).due) == [Step(Job.SHARD, 0)]
    assert StatusReader(context.study, store, "w1").read().shards[0].activity == f"stopped: {HEAD} is damaged"

    store.put(HEAD, json.dumps(json.loads(sound) | {"format_version": FORMAT_VERSION + 1}).encode())
    with pytest.raises(BadInput, match="Upgrade"):
        plan_wave(context, "w1", {}, reported=True)


@pytest.mark.parametrize(
    ("store_url", "how", "closing"), [("local", "deleted", False), ("moto", "emptied", True)], indirect=["store_url"]
)
def test_sealed_segments_outlive_their_head(web, study, seeds, store_url, how, closing):
    trial = study(seeds, store=store_url)
    harm_record(store := fetched(trial), seeds[0])
    repair_without_packing(trial)  # which leaves segments of several epochs
    harm(store, HEAD, how)
    web.hits.clear()
    wave = trial.crawl(closing=closing)
    assert_all_fetched_once(wave, seeds)
    (repair,) = wave.interruptions()
    assert web.hits == [] and repair["cause"].startswith(HEAD) and leftovers(trial) == []


def test_a_packed_shard_and_the_report_are_made_again(web, study, seeds):
    trial = study(seeds)
    store, context = fetched(trial), trial.context()
    warc_files(context, "w1", 0)
    harm(store, HEAD, "changed")
    pages(context, "w1", 0)  # as when the damage comes between two stages of one run
    tables(context, "w1")
    harm(store, layout.head("w1", "wave"), "truncated")
    attrition_report(context, "w1")
    assert_all_fetched_once(trial.wave(), seeds)
    assert set(page_hits(web).values()) == {2}
    assert [repair["shards"] for repair in repairs_in(trial.wave())] == [[0], []]


def test_the_segments_of_a_deleted_wave_of_the_same_name_are_not_taken_up(web, study, seeds):
    trial = study(seeds)
    fetched(trial).delete([HEAD, layout.wave_start("w1")])
    assert_all_fetched_once(trial.crawl(), seeds)
    assert set(page_hits(web).values()) == {2}


def test_a_live_owner_mends_its_head_or_is_kept_clear_of_its_successor(study, seeds, tmp_path):
    trial = study(seeds, store=str(tmp_path / "data"), operations={"lease": "5m"})
    seed_list(context := trial.context(), "w1")
    store, setup = context.store, current_setup(context.study)
    with (
        patch("crawl_pipeline.storage.wave.lease._heartbeat", lambda lease: nullcontext()),
        own(store, context.machine, "w1", "shard-0", command=None, setup=setup) as lease,
    ):
        harm(store, HEAD, "emptied")
        lease.update()
        assert read_head(store, "w1", "shard-0") == lease.head

        harm(store, HEAD, "emptied")
        first_pass(another_machine(trial).context(), "w1", 0)
        assert min(read_head(store, "w1", "shard-0").sealed) > lease.head.epoch
        with pytest.raises(Busy):
            lease.update()


def test_a_head_that_is_deleted_before_anything_is_sealed_is_missed(study, seeds):
    trial = study(seeds)
    seed_list(context := trial.context(), "w1")
    with pytest.raises(Interrupted), patch.object(Work, "journal", side_effect=Interrupted):
        first_pass(context, "w1", 0)
    harm(context.store, HEAD, "deleted")
    first_pass(trial.context(), "w1", 0)
    head = read_head(context.store, "w1", "shard-0")
    assert head.epoch > 1 and head.gaps[0].cause.startswith(f"{HEAD} is missing")


def test_a_store_that_keeps_damaging_heads_ends_in_an_error(web, study, seeds, monkeypatch):
    swap = LocalStore.swap

    def swap_badly(store, key, data, expected):
        version = swap(store, key, data, expected)
        if key == HEAD:
            harm(store, key, "truncated")
        return version

    monkeypatch.setattr(LocalStore, "swap", swap_badly)
    with pytest.raises(OwnFault, match="keeps damaging or losing files"):
        study(seeds).crawl()
    assert set(page_hits(web).values()) == {1}
