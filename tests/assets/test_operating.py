import asyncio
import logging
import threading
import time

import dagster as dg
import pytest

from crawl_pipeline.assets.names import SENSOR, Tag
from crawl_pipeline.demo.answers import page
from crawl_pipeline.stages.stopping import request_stops
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import finished_pilots
from crawl_pipeline.storage.wave.stops import read_stop
from tests.trial import wait_until

SHARDS = [("trial_shard", "0|w1"), ("trial_shard", "1|w1")]


@pytest.fixture
def begun(web, study, deploy):
    deployment = deploy(study(["http://a.test/1", "http://a.test/2"], shards=2))
    assert deployment.start().success
    return deployment


def said(deployment, result, level=logging.INFO):
    return " ".join(log.user_message for log in deployment.instance.all_logs(result.run_id) if log.level == level)


def queue(deployment, job, **options):
    return deployment.instance.add_run(dg.DagsterRun(job, status=dg.DagsterRunStatus.NOT_STARTED, **options))


def test_a_finished_waves_name_is_refused_and_a_start_beside_an_unfinished_wave_warns(begun):
    assert "w2 begins while w1 is unfinished" in said(begun, begun.start("w2"), logging.WARNING)
    assert not said(begun, begun.start("w2"), logging.WARNING)
    begun.trial.crawl("w1")
    refusal = begun.start("w1").failure_data_for_node("start_wave").error.message
    assert "Wave w1 is finished" in refusal and "leave `wave` empty" in refusal


def test_the_stop_job_waits_for_the_request_in_flight_and_only_a_person_resumes(web, begun):
    context, answered = begun.trial.context(), []

    async def held(hit):
        while not read_stop(context.store, "w1"):
            await asyncio.sleep(0.05)
        await asyncio.sleep(1.5)  # the worker looks once a second
        answered.append(hit.path)
        return page("A")

    web.site("a.test", {"/1": held, "/2": held})
    requests = begun.tick().run_requests
    launching = threading.Thread(target=lambda: [begun.launch(request) for request in requests])
    launching.start()
    wait_until(lambda: len(web.paths("a.test")) == 1)
    result = begun.execute("trial_stop_wave")
    assert len(answered) == 1
    launching.join()

    assert "Wave w1 is stopped, and nothing is lost. trial_start_wave resumes it" in said(begun, result)
    assert "was stopped on request; launch trial_start_wave" in begun.tick().skip_message
    assert len(web.paths("a.test")) == 1
    web.site("a.test", {"/1": page("A"), "/2": page("A")})
    begun.start()
    begun.settle()
    assert begun.trial.wave().reasons() == {"ok": 2}


def test_a_stop_job_that_waits_for_a_place_stops_the_wave_through_the_sensor(begun):
    assert begun.due() == SHARDS
    assert int(begun.repository.get_job("trial_stop_wave").run_tags[Tag.PRIORITY]) > 0
    queue(begun, "trial_stop_wave", run_config={"ops": {"stop_wave": {"config": {"wave": "../other"}}}})
    assert begun.due() == SHARDS
    queue(begun, "trial_stop_wave")
    assert begun.due() == []


def test_a_stop_is_lifted_by_a_later_launch_that_is_not_refused(begun):
    context = begun.trial.context()
    request_stops(context.store, "w1", time.time() + 50)
    assert "was stopped after this launch" in said(begun, begun.start(), logging.WARNING)

    context.store.delete([layout.stop_request("w1")])
    request_stops(context.store, "w1", time.time())
    assert not begun.execute("trial_report", "w1").success
    begun.trial.configure(fetch={"timeout": "7s"})
    assert not begun.start().success and not begun.execute("trial_shard", "0|w1").success
    assert read_stop(context.store, "w1")
    begun.trial.configure(fetch={"timeout": "20s"})
    assert begun.execute("trial_shard", "0|w1").success
    assert begun.due() == SHARDS[1:]

    context.store.put(layout.stop_request("w1"), b"damaged")
    assert begun.due() == []
    begun.start()
    assert begun.due() == SHARDS[1:]


def test_the_sensor_does_not_call_a_wave_stopped_while_a_shard_goes_on(begun):
    first, second = (queue(begun, job, tags={Tag.PARTITION: key, Tag.SENSOR: SENSOR}) for job, key in SHARDS)
    begun.instance.report_run_canceled(first)
    assert "stopped in part" in begun.tick().skip_message and "trial_stop_wave" in begun.tick().skip_message
    begun.instance.report_run_canceled(second)
    assert "was stopped on request" in begun.tick().skip_message


def test_a_pilot_from_the_launchpad_ends_with_its_report_and_is_no_wave(web, study, deploy):
    web.site("a.test", {f"/{n}": page("A") for n in range(9)})
    deployment = deploy(study([f"http://a.test/{n}" for n in range(9)], shards=3))
    config = {"seeds": 4, "settings": {"fetch": {"timeout": "7s"}, "extract": True}}
    result = deployment.execute("trial_pilot", ops={"pilot": {"config": config}})

    (pilot,) = finished_pilots(deployment.trial.context().store)
    assert (pilot.settings["fetch.timeout"], pilot.has_pages) == ("7s", True)
    assert "The pilot reached 4 of 4 seeds" in said(deployment, result)
    (output,) = (event.step_output_data for event in result.all_events if event.is_successful_output)
    assert output.metadata["report"].url.endswith(f"/trial/waves/{pilot.wave}/")
    assert deployment.tick().skip_message == "No wave is unfinished."
    assert deployment.instance.get_dynamic_partitions("trial_waves") == []
