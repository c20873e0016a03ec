import asyncio
import shutil
import threading
import time
from dataclasses import replace
from functools import partial

import pytest

from crawl_pipeline.demo.answers import page
from crawl_pipeline.errors import BadInput, Interrupted
from crawl_pipeline.monitor.status import StatusReader
from crawl_pipeline.stages.pilot import run_pilot
from crawl_pipeline.stages.stopping import request_stops, stop_waves
from crawl_pipeline.study import load_study
from tests.trial import first_pass, seed_list, wait_until


def long_list(web, seconds=0.5):
    async def answer(hit):
        await asyncio.sleep(seconds)
        return page("A")

    for site in range(4):
        web.site(f"site{site}.test", {f"/{n}": answer for n in range(100)})
    return [f"http://site{site}.test/{n}" for site in range(4) for n in range(100)]


def pages_asked(web):
    return sum(hit.path != "/robots.txt" for hit in web.hits)


def test_stop_ends_a_run_with_nothing_lost_and_the_next_run_resumes(web, study):
    trial = study(long_list(web), shards=2)
    process = trial.start("run", "study.yaml", "--wave", "w1")
    wait_until(lambda: pages_asked(web) >= 4)

    result = trial.command("stop", "study.yaml")
    asked = len(web.hits)
    assert (result.returncode, process.wait(), len(web.hits)) == (0, 130, asked)
    assert "To go on fetching: crawl-pipeline run study.yaml --wave w1" in result.stdout
    long_list(web, seconds=0)
    assert (trial.run().reasons(), pages_asked(web)) == ({"ok": 400}, 400)


def test_a_worker_on_another_machine_stops_and_no_other_starts(web, study, store_url, tmp_path):
    trial = study(long_list(web), store=store_url)
    elsewhere = replace(trial.context(), study=load_study(shutil.copytree(trial.folder, tmp_path / "b") / "study.yaml"))
    seed_list(elsewhere, "w1")
    worker = threading.Thread(target=pytest.raises, args=(Interrupted, first_pass, elsewhere, "w1", 0))
    worker.start()
    wait_until(lambda: pages_asked(web))

    assert list(stop_waves(trial.context(), None, print)) == ["w1"]
    asked = len(web.hits)
    worker.join()
    status = StatusReader(elsewhere.study, elsewhere.store, "w1").read()
    assert (status.activity.partition(";")[0], status.seconds_left) == ("stopped on request", None)
    with pytest.raises(Interrupted):
        first_pass(trial.context(), "w1", 0)
    assert len(web.hits) == asked


def test_closing_a_stopped_wave_lets_no_other_worker_fetch(web, study):
    trial = study(long_list(web), shards=2)
    seed_list(trial.context(), "w1")
    request_stops(trial.context().store, "w1", time.time())
    seed_list(closing := trial.context(closing=True, asked_at=time.time()), "w1")
    first_pass(closing, "w1", 0)
    with pytest.raises(Interrupted):
        first_pass(trial.context(), "w1", 1)
    assert web.hits == []


def test_a_wave_or_pilot_that_was_just_beginning_stays_stopped_but_a_later_one_runs(web, study):
    trial, said = study(long_list(web, seconds=0)[:5]), []
    beginning = partial(trial.context, asked_at=time.time())
    assert list(stop_waves(trial.context(), None, said.append)) == []
    assert said[0].startswith("No wave of trial is under way.")

    assert trial.wave(run_pilot(beginning(), 3)).reasons() == {"not_attempted": 3}
    with pytest.raises(Interrupted):
        trial.crawl(**beginning.keywords)
    assert web.hits == []
    request_stops(trial.context().store, None, time.time() + 86400)  # by a wrong clock
    assert trial.crawl(asked_at=time.time()).reasons() == {"ok": 5}


def test_a_finished_wave_is_left_alone_and_an_unknown_one_is_refused(study):
    trial, said = study(["gone.test"]), []
    store = trial.crawl("w1").store
    before = list(store.list(""))
    assert (list(stop_waves(trial.context(), "w1", said.append)), said) == ([], ["The wave w1 is finished."])
    for name, message in (("w2", "There is no wave w2"), ("_pilot-../w1", "cannot name a wave")):
        with pytest.raises(BadInput, match=message):
            list(stop_waves(trial.context(), name, said.append))
    assert list(store.list("")) == before
