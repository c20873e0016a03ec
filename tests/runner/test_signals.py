"""The real command under signals, kills and a second start."""

import os
import signal
import subprocess
import time
import uuid
from collections import Counter

import dagster as dg
import psutil
import pytest

from crawl_pipeline.demo.answers import reply
from crawl_pipeline.storage.wave.heads import read_head
from tests.crash.scene import Held, assert_all_fetched_once, leftovers, page_hits, plain_seeds
from tests.runner.terminal import on_terminal
from tests.services import BUCKET
from tests.trial import kill, wait_until

pytestmark = pytest.mark.slow

RUN = ("run", "study.yaml", "--wave", "w1")


def read_until(process, text):
    for line in process.stderr:
        if text in line:
            return line
    raise AssertionError(f"it ended without saying {text!r}")


def done_in(head):
    return head.progress.counts["done"] if head.progress else 0


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_way_of_stopping_is_one_interruption(web, study):
    answers = [Held() for _ in range(4)]
    # The third is asked for again after each stop that cuts it off.
    web.site("slow.test", {"*": lambda hit: answers[min(len(web.paths("slow.test")), 4) - 1](hit)})
    seeds = [f"http://slow.test/{number}" for number in range(4)]
    trial = study(seeds, fetch={"timeout": "5m"})

    def start(answer):
        process = trial.start(*RUN, output=subprocess.PIPE)
        wait_until(lambda: answer.waiting)
        return process

    for answer, send, number in ((answers[0], os.killpg, signal.SIGINT), (answers[1], os.kill, signal.SIGTERM)):
        process = start(answer)
        send(process.pid, number)
        read_until(process, "Finishing the requests in flight")
        answer.released = True
        assert "To resume: crawl-pipeline run study.yaml --wave w1" in process.communicate()[1]
        assert process.returncode == 130
    assert set(page_hits(web).values()) == {1}

    process = start(answers[2])
    os.killpg(process.pid, signal.SIGINT)
    read_until(process, "Press Ctrl-C again")
    time.sleep(0.2)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130

    process = start(answers[3])
    (worker,) = psutil.Process(process.pid).children()
    worker.suspend()  # so that it cannot notice for itself
    process.kill()
    wait_until(lambda: has_ended(worker))

    answers[3].released = True
    wave = trial.run()
    assert_all_fetched_once(wave, seeds)
    assert page_hits(web).total() == len(seeds) + 2
    assert [(gap["cause"], gap["shards"], gap["in_flight"]) for gap in wave.interruptions()] == [
        ("stopped on request", [0], 0),
        ("stopped on request", [0], 0),
        ("stopped at once on request", [0], 1),
        ("the process was killed or crashed", [0], 1),
    ]
    assert leftovers(trial) == []
    with dg.DagsterInstance.from_config(str(trial.folder / ".crawl-pipeline" / "dagster")) as instance:
        ended = Counter(run.status.value for run in instance.get_runs())
    assert (ended["FAILURE"], set(ended)) == (2, {"SUCCESS", "CANCELED", "FAILURE"})


def test_a_closed_terminal_is_a_clean_stop_however_often_it_says_so_and_nohup_is_obeyed(web, study):
    web.site("slow.test", {"/1": (first := Held()), "/2": (second := Held())})
    trial = study(seeds := ["http://slow.test/1", "http://slow.test/2"], fetch={"timeout": "5m"})

    def hang_up(*, nohup):
        with on_terminal(trial, *RUN, nohup=nohup) as process:
            answer = wait_until(
                lambda: next((each for each in (first, second) if each.waiting and not each.released), None)
            )
        for _ in range(2):  # as the shell does, and the kernel when the shell has gone
            time.sleep(0.3)
            os.killpg(process.pid, signal.SIGHUP)
        time.sleep(0.7)  # the live table meets the dead terminal
        answer.released = True
        return process.wait()

    assert hang_up(nohup=False) == 130
    assert hang_up(nohup=True) == 0
    assert_all_fetched_once(wave := trial.wave(), seeds)
    assert set(page_hits(web).values()) == {1}
    assert [(gap["cause"], gap["in_flight"]) for gap in wave.interruptions()] == [("stopped on request", 0)]


@pytest.mark.services
def test_a_closed_terminal_lets_the_browser_finish_its_page(web, study, chromium):
    script = "fetch('/data').then(() => { document.body.innerHTML = '<article><p>shown</p></article>' })"
    web.site("app.test", {"/": reply(f"<body><script>{script}</script>"), "/data": (answer := Held())})
    trial = study(["http://app.test/"], render="always", extract=True, browser={"timeout": "1m"})
    with on_terminal(trial, *RUN) as process:
        wait_until(lambda: answer.waiting)
    os.killpg(process.pid, signal.SIGHUP)
    time.sleep(1)
    answer.released = True

    assert process.wait() == 130
    assert trial.run().table("pages")["text"].to_list() == ["shown"]
    assert web.paths("app.test") == ["/", "/data"]


def test_a_second_run_waits_and_says_for_whom(web, study):
    web.site("slow.test", {"/": (answer := Held())})
    trial = study(["http://slow.test/"], fetch={"timeout": "5m"})
    first = trial.start(*RUN)
    wait_until(lambda: answer.waiting)
    owner = read_head(trial.context().store, "w1", "shard-0").owner.name
    second = trial.start("run", "study.yaml", output=subprocess.PIPE)
    assert owner in read_until(second, "is working on shard 0")
    answer.released = True
    assert "Traceback" not in second.communicate()[1]
    assert (first.wait(), second.returncode) == (0, 0)
    assert_all_fetched_once(trial.wave(), ["http://slow.test/"])
    assert page_hits(web).total() == 1
    assert trial.wave().interruptions() == []
    assert leftovers(trial) == []


def test_a_page_that_kills_its_worker_is_tried_alone_and_then_given_up(web, study):
    def deadly(hit):
        for worker in psutil.Process(process.pid).children():
            worker.kill()

    web.site("deadly.test", {"/": deadly})
    seeds = plain_seeds(web, sites=2, pages=2, seconds=0.1)
    trial = study([*seeds, "http://deadly.test/"])
    process = trial.start(*RUN, output=subprocess.PIPE)
    crashes = process.communicate()[1].count("failed: the worker was killed by SIGKILL")
    assert process.returncode == 0 and 4 <= crashes <= 6  # three, and then the halving of up to five suspects
    wave = trial.wave()
    assert wave.reason_by_url() == dict.fromkeys(seeds, "ok") | {"http://deadly.test/": "internal_error"}
    assert len(web.paths("deadly.test")) == len(wave.interruptions()) == crashes
    assert wave.problems() == []


def test_close_ends_a_wave_on_s3_that_can_no_longer_be_resumed(web, study, moto_endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_endpoint)
    web.site("slow.test", {"/": (answer := Held())})
    seeds = [*plain_seeds(web, sites=1, pages=2), "http://slow.test/"]
    trial = study(seeds, store=f"s3://{BUCKET}/{uuid.uuid4().hex}", fetch={"timeout": "5m"}, operations={"lease": "5s"})
    store, process = trial.context().store, trial.start(*RUN)
    wait_until(lambda: answer.waiting)
    wait_until(lambda: time.sleep(0.2) or done_in(read_head(store, "w1", "shard-0")) == 2)
    kill(process)
    trial.configure(fetch={"max_redirects": 1})
    trial.write_seeds(["http://another.test/"])
    hits = len(web.hits)

    closed = trial.command("close", "study.yaml", "--wave", "w1")

    assert closed.returncode == 0, closed.stderr
    assert "closed" in closed.stdout
    assert len(web.hits) == hits
    wave = trial.wave()
    assert wave.reasons() == {"ok": 2, "not_attempted": 1}
    assert wave.manifest.closed
    assert wave.problems() == leftovers(trial) == []
