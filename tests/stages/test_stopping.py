import asyncio
import shutil
import threading
from dataclasses import replace

import pytest

from crawl_pipeline.demo.answers import page
from crawl_pipeline.errors import BadInput, Interrupted
from crawl_pipeline.monitor.status import StatusReader
from crawl_pipeline.stages.stopping import stop_waves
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
    assert "To resume: crawl-pipeline run study.yaml --wave w1" in result.stdout
    long_list(web, seconds=0)
    assert (trial.run().reasons(), pages_asked(web)) == ({"ok": 400}, 400)


def test_a_worker_on_another_machine_stops_and_no_other_starts(web, study, store_url, tmp_path):
    trial = study(long_list(web), store=store_url)
    elsewhere = replace(trial.context(), study=load_study(shutil.copytree(trial.folder, tmp_path / "b") / "study.yaml"))
    seed_list(elsewhere, "w1")
    worker = threading.Thread(target=pytest.raises, args=(Interrupted, first_pass, elsewhere, "w1", 0))
    worker.start()
    wait_until(lambda: pages_asked(web))

    assert stop_waves(trial.context(), None, print) == ["w1"]
    asked = len(web.hits)
    worker.join()
    status = StatusReader(elsewhere.study, elsewhere.store, "w1").read()
    assert (status.activity.partition(";")[0], status.seconds_left) == ("stopped on request", None)
    with pytest.raises(Interrupted):
        first_pass(trial.context(), "w1", 0)
    assert len(web.hits) == asked


def test_with_nothing_to_stop_it_says_so_and_leaves_nothing(study):
    trial, said = study(["gone.test"]), []
    store = trial.crawl("w1").store
    before = list(store.list(""))
    assert stop_waves(trial.context(), None, said.append) == stop_waves(trial.context(), "w1", said.append) == []
    assert said == ["No wave of trial is under way.", "Wave w1 is finished."]
    with pytest.raises(BadInput, match="There is no wave w2"):
        stop_waves(trial.context(), "w2", said.append)
    assert list(store.list("")) == before
