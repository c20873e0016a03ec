"""What a restart makes of the disk that a crash, a power cut or a lost machine has left."""

import asyncio
import os
import shutil
import signal
import socket
import sqlite3
from contextlib import closing

import pytest

from crawl_pipeline.crawl import loop, recorder
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.demo.answers import page, slowly
from crawl_pipeline.storage.ledger.changes import Attempted
from crawl_pipeline.storage.ledger.journal import Journal, Segment, sealed_changes
from crawl_pipeline.storage.wave import machine
from crawl_pipeline.storage.wave.heads import read_head
from tests.crash import victim
from tests.crash.damage import repairs_in
from tests.crash.scene import assert_all_fetched_once, essence, leftovers, page_hits, plain_seeds
from tests.trial import SHARD_STAGES, first_pass, seed_list, wait_until


def die_after(context, done, seal_every=10**6, unsynced=False):
    """Dies once so many URLs are committed: at once, or when further records have been written but not synced."""
    loop.COMMIT_SECONDS, recorder.SEAL_CAPTURES = 0.02, seal_every
    committed = set()

    def after_commit(side, journal, changes, number, length):
        if side == "after":
            committed.update(change.url_id for change in changes if isinstance(change, Attempted))
            (context.study.file.parent / "committed.txt").write_text(f"{len(committed)} {length}")
            if len(committed) >= done and not unsynced:
                victim.die()

    victim.around(Journal, "commit", after_commit)
    victim.around(Segment, "sync", lambda *_: len(committed) >= done and victim.die())


def journal_of(trial):
    return trial.context().machine.folder("w1", "shard-0") / "journal"


def ledger_of(trial):
    return journal_of(trial) / f"{read_head(trial.context().store, 'w1', 'shard-0').ledger}.sqlite"


def resume(trial):
    victim.carry(trial.context())
    assert leftovers(trial) == []
    return trial.wave()


def lose_the_machine(trial):
    shutil.rmtree(trial.folder / ".crawl-pipeline")
    context = trial.context()
    head = read_head(context.store, "w1", "shard-0")
    wait_until(lambda: not context.machine.is_alive(head.owner, head.heartbeat, context.machine.lock("w1", "shard-0")))


@pytest.fixture
def seeds(web):
    return plain_seeds(web, sites=2, pages=15, seconds=0.02)


@pytest.mark.parametrize("tail", ["whole records", "half a record", "nothing", "zeros"])
def test_a_power_cut_costs_only_what_was_not_committed(web, study, seeds, tail, monkeypatch):
    trial = study(seeds)
    assert victim.run(trial, die_after, 6, 10**6, True) == -signal.SIGKILL
    committed, synced = map(int, (trial.folder / "committed.txt").read_text().split())
    (segment,) = journal_of(trial).glob("*.warc.gz")
    written = segment.stat().st_size
    assert written > synced
    os.truncate(segment, {"whole records": written, "half a record": written - 20}.get(tail, synced))
    if tail == "zeros":
        os.truncate(segment, written + 4096)
    wal = ledger_of(trial).with_suffix(".sqlite-wal")
    wal.write_bytes(wal.read_bytes() + os.urandom(5000))
    (trial.folder / ".crawl-pipeline" / "gate.sqlite").write_bytes(b"never synced")
    monkeypatch.setattr(machine, "_boot", lambda: "another boot")
    before = page_hits(web).total()

    wave = resume(trial)

    assert_all_fetched_once(wave, seeds)
    assert page_hits(web).total() - before == len(seeds) - committed
    (interruption,) = wave.interruptions()
    assert (interruption["cause"], interruption["shards"]) == ("the machine restarted", [0])
    assert interruption["in_flight"] + interruption["waiting"] >= 1


@pytest.mark.parametrize("damage", ["empty ledger", "garbled ledger", "no segment", "short segment"])
def test_a_damaged_journal_is_rebuilt_or_repaired(study, seeds, damage):
    trial = study(seeds)
    assert victim.run(trial, die_after, 6) == -signal.SIGKILL
    (segment,), ledger = journal_of(trial).glob("*.warc.gz"), ledger_of(trial)
    if damage.endswith("ledger"):
        for path in ledger.parent.glob("*.sqlite-*"):
            path.unlink()
        ledger.write_bytes(b"" if damage == "empty ledger" else os.urandom(20_000))
    elif damage == "no segment":
        segment.unlink()
    else:
        os.truncate(segment, 100)
    assert_all_fetched_once(wave := resume(trial), seeds)
    assert len(repairs_in(wave)) == damage.endswith("segment")


def test_a_ledger_from_a_snapshot_is_not_trusted(study, seeds, tmp_path):
    trial = study(seeds)
    assert victim.run(trial, die_after, 4) == -signal.SIGKILL
    shutil.copytree(journal_of(trial), tmp_path / "snapshot")
    assert victim.run(trial, die_after, 14, 2) == -signal.SIGKILL
    shutil.rmtree(journal_of(trial))
    shutil.copytree(tmp_path / "snapshot", journal_of(trial))
    assert_all_fetched_once(resume(trial), seeds)


def test_a_lost_machine_repeats_only_what_was_not_sealed(web, study, store_url):
    seeds = plain_seeds(web, sites=2, pages=20, seconds=0.02)
    trial = study(seeds, store=store_url, operations={"lease": "2s"})
    assert victim.run(trial, die_after_sealing, 2) == -signal.SIGKILL
    lose_the_machine(trial)
    store, before = trial.context().store, page_hits(web)
    segments = read_head(store, "w1", "shard-0").segments("w1", "shard-0")
    sealed = {change.url for each in segments for change in sealed_changes(store, each) if hasattr(change, "url")}

    wave = resume(trial)

    assert_all_fetched_once(wave, seeds)
    assert sealed & set(seeds)
    assert set(page_hits(web) - before) == set(seeds) - sealed
    (interruption,) = wave.interruptions()
    assert "fell silent" in interruption["cause"]


def test_discoveries_survive_a_kill_and_the_loss_of_the_ledger(web, study):
    tree = {
        f"/{n}": slowly(0.02, page(f"page {n}", "/0", *(f"/{2 * n + k}" for k in (1, 2) if n < 15))) for n in range(31)
    }
    web.site("tree.test", tree)
    trial = study(["http://tree.test/0"], mode="site", extract=False)
    assert victim.run(trial, die_after_sealing, 2) == -signal.SIGKILL
    shutil.rmtree(journal_of(trial))
    assert victim.run(trial, die_after, 3) == -signal.SIGKILL
    undisturbed = study(["http://tree.test/0"], mode="site", extract=False).crawl()
    assert undisturbed.table("outcomes").height == len(tree)
    assert essence(resume(trial)) == essence(undisturbed)


def die_after_sealing(context, count):
    victim.hurry()
    victim.around(Journal, "forget", lambda side, journal, number: number + 1 >= count and victim.die())


def die_at_page(context, *urls):
    loop.COMMIT_SECONDS = 0.02
    victim.around(Visit, "add", lambda side, visit, *_: visit.pending.url in urls and victim.die())


def test_a_deadly_page_is_singled_out_although_every_crash_loses_the_ledger(web, study):
    web.site("deadly.test", {"/": page("deadly")})
    seeds = plain_seeds(web, sites=2, pages=2, seconds=0.05)
    trial, crashes = study([*seeds, "http://deadly.test/"]), 0
    while victim.run(trial, die_at_page, "http://deadly.test/"):
        shutil.rmtree(journal_of(trial))
        assert (crashes := crashes + 1) <= 9  # three, two with the ledger lost, and halving five
    assert trial.wave().reason_by_url() == dict.fromkeys(seeds, "ok") | {"http://deadly.test/": "internal_error"}


def test_a_change_of_environment_is_told_with_the_interruption(study, seeds, monkeypatch):
    monkeypatch.setenv("CRAWL_PIPELINE_IMAGE", "sha256:old")
    trial = study(seeds, vantage="Oslo", operations={"lease": "2s"})
    assert victim.run(trial, die_after, 4) == -signal.SIGKILL
    host = socket.gethostname()
    monkeypatch.setenv("CRAWL_PIPELINE_IMAGE", "sha256:new")
    monkeypatch.setattr(socket, "gethostname", lambda: "another-host")
    trial.configure(vantage="Lima")
    lose_the_machine(trial)
    (interruption,) = resume(trial).interruptions()
    assert interruption["environment_changes"] == {
        "host": {"before": host, "after": "another-host"},
        "image": {"before": "sha256:old", "after": "sha256:new"},
        "vantage": {"before": "Oslo", "after": "Lima"},
    }


def test_on_s3_the_local_disk_holds_two_segments_and_no_finished_shard(web, study, moto_endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_endpoint)
    victim.hurry(monkeypatch.setattr)
    trial = study(plain_seeds(web, sites=2, pages=30, seconds=0.02), store=f"s3://crawls/{os.urandom(8).hex()}")
    context, folder, held, commit = trial.context(), journal_of(trial), [], Journal.commit

    def counting(journal, *arguments):
        commit(journal, *arguments)
        held.append(len(list(folder.glob("*.warc.gz"))))

    monkeypatch.setattr(Journal, "commit", counting)
    seed_list(context, "w1")
    first_pass(context, "w1", 0)
    assert read_head(context.store, "w1", "shard-0").segment_count >= 2
    assert max(held) <= 2
    with closing(sqlite3.connect(ledger_of(trial))) as ledger:
        assert ledger.execute("SELECT count(*) FROM unsealed").fetchone() == (0,)
    for stage in SHARD_STAGES:
        stage(context, "w1", 0)
    assert not folder.parent.exists()


def test_deadly_pages_are_found_among_slow_ones_by_halving(web, study):
    async def slow(hit):
        flight.append(hit.host)
        company[hit.host] = len(flight) - 1
        await asyncio.sleep(0.4)
        flight.remove(hit.host)
        return page("slow")

    flight, company, crashes = [], {}, 0
    deadly = [f"http://deadly{n}.test/" for n in range(2)]
    for n in range(64):
        web.site(f"deadly{n}.test", {"/": slowly(0.2, page("deadly"))})
        web.site(f"slow{n}.test", {"/": slow})
    trial = study([*(f"http://slow{n}.test/" for n in range(64)), *deadly])
    while victim.run(trial, die_at_page, *deadly):
        assert (crashes := crashes + 1) <= 20
    wave = trial.wave()
    assert wave.reasons() == {"ok": 64, "internal_error": 2} and wave.problems() == []
    assert {wave.row(url)["reason"] for url in deadly} == {"internal_error"}
    assert list(company.values()).count(0) < 16
