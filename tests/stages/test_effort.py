"""What real passes say of their effort."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from crawl_pipeline.demo.answers import reply
from crawl_pipeline.errors import Interrupted
from crawl_pipeline.stages import effort
from crawl_pipeline.stages.effort import read_effort, telling_effort
from tests.crash.scene import Held
from tests.trial import first_pass, retry_passes, seed_list, wait_until


@pytest.fixture
def processor_aside(monkeypatch):
    """This process also runs the servers and the test."""
    monkeypatch.setattr(effort, "_BUSY_CORE", 1e9)


@contextmanager
def share_during(stage, context):
    file = context.machine.effort(os.getpid())
    with ThreadPoolExecutor() as threads:
        work = threads.submit(stage, context, "w1", 0)
        try:
            yield lambda: told.share if (told := read_effort(file)) else None
        finally:
            context.stop.set()
    assert isinstance(work.exception(), Interrupted)
    assert not file.exists()


@pytest.mark.parametrize(("concurrency", "share"), [(4, 1), (40, 0.1)])
def test_hanging_requests_count_for_the_slots_that_they_fill(web, study, processor_aside, concurrency, share):
    answer = Held()
    for number in range(4):
        web.site(f"slow{number}.test", {"/": answer})
    trial = study([f"http://slow{number}.test/" for number in range(4)], fetch={"concurrency": concurrency})
    seed_list(context := trial.context(), "w1")
    with share_during(first_pass, context) as told:
        wait_until(lambda: told() == pytest.approx(share), 15)
        answer.released = True


def test_a_sleeper_keeps_the_room_that_its_next_pass_will_take(web, study, processor_aside):
    web.site("down.test", {"*": reply(status=500)})
    seeds = ["http://down.test/1", "http://down.test/2"]
    context = study(seeds, fetch={"concurrency": 8}, retry={"attempts": 2, "wait": "50s"}).context()
    seed_list(context, "w1")
    first_pass(context, "w1", 0)
    with share_during(retry_passes, context) as told:
        assert wait_until(told, 15) == 0.25


def test_a_worker_that_keeps_a_core_busy_is_working_whatever_its_slots(study):
    machine = study(["a.test"]).context().machine
    with telling_effort(machine, lambda: 0):
        while not (told := read_effort(machine.effort(os.getpid()))):
            sum(range(10**5))
    assert told.share == 1
    assert told.memory == pytest.approx(psutil.Process().memory_info().rss, rel=0.2)


def test_the_word_of_a_worker_that_has_fallen_silent_counts_for_nothing(tmp_path):
    (file := tmp_path / "1.effort").write_text('{"share": 0, "memory": 1, "at": -10}')
    assert read_effort(file) is None
