"""Kills `crawl-pipeline run` at random moments, wave after wave, and compares each wave with an undisturbed one.

    python -m tests.crash.chaos --kills 200 --seed 1

The seed fixes the stages and delays that are aimed at. What a kill hits also depends on the machine's speed.
"""

import argparse
import glob
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from crawl_pipeline.demo.answers import redirect, reply, slowly
from crawl_pipeline.policy.fate import CRASHES_BEFORE_ALONE
from crawl_pipeline.stages.stage_table import Job, stages_of
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import read_head
from crawl_pipeline.storage.wave.records import read_manifest, read_start
from tests.crash import victim
from tests.crash.scene import essence, leftovers, mixed_seeds, plain_seeds
from tests.trial import Trial
from tests.web import Web

SHARD_STAGES, WAVE_STAGES = stages_of(Job.SHARD), stages_of(Job.REPORT)[:-1]  # as far as publishing
STAGES = ["seed_list", *SHARD_STAGES, *WAVE_STAGES]
#: By stage: how many of a wave's kills aim at it, and the most seconds that they come after it is seen at work.
AIMS = dict(zip(STAGES, [(2, 1.0), (4, 1.5), (2, 0.8), (3, 0.1), (3, 0.1), (3, 0.1), (3, 0.5)], strict=True))


def chaos(folder, kills, seed, say=print):
    """Returns the kills by the stage that they hit."""
    dice, hit = random.Random(seed), Counter()
    with Web() as web:
        trial = _trial(folder, web)
        undisturbed = essence(trial.crawl("calm"))
        assert undisturbed["problems"] == []
        number = 0
        while hit.total() < kills:
            wave = f"w{(number := number + 1)}"
            aims = [stage for stage, (count, _) in AIMS.items() for _ in range(count)]
            aims = sorted(dice.sample(aims, min(len(aims), kills - hit.total())), key=STAGES.index)
            stops = _disturb(trial, wave, aims, dice, hit)
            last = victim.start_command(trial, wave)
            last.join()
            assert last.exitcode == 0, (trial.folder / "output.txt").read_text()[-3000:]
            assert essence(trial.wave(wave)) == undisturbed, f"{wave} differs; see {folder}"
            assert len(trial.wave(wave).interruptions()) == stops, f"{wave} had {stops} stops"
            assert leftovers(trial) == []
            say(f"{wave}: {stops} interruptions, verify clean, outcomes equal; {hit.total()} kills so far")
    return hit


def _trial(folder, web):
    seeds = mixed_seeds(web) + plain_seeds(web, sites=8, pages=30, seconds=0.12)
    for site in range(4):
        web.site(f"down{site}.test", {"*": slowly(0.1, reply("busy", 503))})
        web.site(f"away{site}.test", {"*": redirect(f"http://site0.test/from/{site}")})
        seeds += [f"http://away{site}.test/", *(f"http://down{site}.test/{page}" for page in range(8))]
    return Trial(folder, web, seeds, shards=2, extract=True, retry={"attempts": 3})


def _disturb(trial, wave, aims, dice, hit):
    """Returns the number of runs that began and did not publish the wave."""
    store, stops = trial.context().store, 0
    if dice.random() < 0.5:  # so that its creation is hit too
        shutil.rmtree(trial.folder / ".crawl-pipeline" / "dagster", ignore_errors=True)
    for aim in aims:
        delay, with_workers = dice.uniform(0, AIMS[aim][1]), dice.random() < 0.75
        began, process = time.time(), victim.start_command(trial, wave)
        while process.is_alive() and not _has_reached(store, wave, aim, began, stops):
            time.sleep(0.01)
        time.sleep(delay)
        while process.is_alive() and _has_suspect(trial):
            time.sleep(0.02)
        with suppress(ProcessLookupError):
            (os.killpg if with_workers else os.kill)(process.pid, signal.SIGKILL)
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL, (trial.folder / "output.txt").read_text()[-3000:]
        time.sleep(0.1)  # a worker whose parent alone was killed may be inside one last write
        if read_manifest(store, wave):
            hit["after publishing"] += 1
            break
        hit[dice.choice(_at_work(store, wave, began) or ["between stages" if read_start(store, wave) else aim])] += 1
        stops += 1
    return stops


def _has_reached(store, wave, aim, began, stops):
    if aim == "seed_list":
        return len(list(store.list(layout.commands(wave)))) > stops
    return any(STAGES.index(stage) >= STAGES.index(aim) for stage in _at_work(store, wave, began))


def _has_suspect(trial):
    """Whether a URL has been in flight at three kills. Another while it runs alone would make it `internal_error`."""
    query = "SELECT 1 FROM urls WHERE state = 'pending' AND crashes + (id IN claims) >= ?"
    # Unlike pathlib's, this glob does not mind folders that vanish.
    for path in glob.glob(f"{trial.folder}/.crawl-pipeline/waves/*/*/*/journal/*.sqlite"):  # noqa: PTH207
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as ledger:
            if ledger.execute(query, (CRASHES_BEFORE_ALONE,)).fetchone():
                return True
    return False


def _at_work(store, wave, since):
    """The stages whose heads have been owned since then."""
    stages = []
    for part, names in (("shard-0", SHARD_STAGES), ("shard-1", SHARD_STAGES), (layout.WHOLE_WAVE, WAVE_STAGES)):
        head = read_head(store, wave, part)
        if head.owner and head.heartbeat > since:
            stages += [name for name in names if name not in head.stages][:1]
    return stages


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options, place = parser.parse_args(), Path(tempfile.mkdtemp(prefix="chaos-"))
    os.environ.pop("DAGSTER_HOME", None)
    try:
        by_stage = chaos(place, options.kills, options.seed, say=lambda line: print(line, flush=True))
    finally:
        for child in multiprocessing.active_children():
            child.kill()
    print(f"Survived {by_stage.total()} kills: {', '.join(f'{n} {stage}' for stage, n in by_stage.most_common())}")
    shutil.rmtree(place)
