from datetime import datetime
from zoneinfo import ZoneInfo

import dagster as dg
import pytest
from dagster._utils.schedules import is_valid_cron_string
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from crawl_pipeline.demo.answers import reply
from crawl_pipeline.errors import BadInput
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.study.schedule import Schedule


def tick(deployment, day):
    when = datetime(2030, 1, day, 3, tzinfo=ZoneInfo("Europe/Oslo"))
    with dg.build_schedule_context(
        deployment.instance, when, deployment.resources, repository_def=deployment.repository
    ) as context:
        return deployment.repository.get_schedule_def("trial_schedule").evaluate_tick(context)


def test_a_tick_starts_one_wave_and_is_skipped_loudly_while_that_is_unfinished(web, study, deploy):
    web.site("127.0.0.1", {"/hook": reply()})
    monitoring = {"webhook": f"http://127.0.0.1:{web.ports[80]}/hook"}
    schedule = {"cron": "0 3 * * *", "timezone": "Europe/Oslo"}
    deployment = deploy(study(["a.test"], schedule=schedule, monitoring=monitoring))
    check = dg.AssetCheckKey(deployment.names.asset(Stage.SEED_LIST), "schedule_is_not_held_up")
    assert deployment.repository.get_schedule_def("trial_schedule").execution_timezone == "Europe/Oslo"
    (request,) = tick(deployment, 1).run_requests
    assert deployment.execute("trial_start_wave", **request.run_config).success
    wave = "2030-01-01T02-00-00Z"

    assert tick(deployment, 1).skip_message == f"Wave {wave} has already been started."
    assert f"Wave {wave} is unfinished" in tick(deployment, 2).skip_message
    assert deployment.instance.get_latest_asset_check_evaluation_record(check).status.value == "FAILED"
    assert [hit.path for hit in web.hits] == ["/hook"]
    (other,) = deployment.execute("trial_seeds", wave).get_asset_check_evaluations()
    assert other.passed

    deployment.trial.crawl(wave)
    assert not tick(deployment, 1).run_requests
    assert len(tick(deployment, 3).run_requests) == 1


def test_a_scheduled_start_that_fails_is_as_loud_as_one_that_is_skipped(web, study, deploy):
    posts = []
    web.site("127.0.0.1", {"/hook": lambda hit: posts.append(hit) or reply()})
    trial = study(["gone.test"], schedule="@daily", monitoring={"webhook": f"http://127.0.0.1:{web.ports[80]}/hook"})
    trial.crawl()
    trial.write_seeds(["b.test"])
    deployment = deploy(trial)
    check = dg.AssetCheckKey(deployment.names.asset(Stage.SEED_LIST), "schedule_is_not_held_up")
    (request,) = tick(deployment, 1).run_requests

    for tags, status in (({}, "SUCCEEDED"), (request.tags, "FAILED")):  # a person sees their own launch fail
        result = deployment.execute("trial_start_wave", tags=tags, **request.run_config)
        context = dg.build_run_status_sensor_context(
            "trial_failed_starts", result.get_run_failure_event(), deployment.instance, result.dagster_run
        )
        deployment.repository.get_sensor_def("trial_failed_starts")(context.for_run_failure())
        record = deployment.instance.get_latest_asset_check_evaluation_record(check)
        assert record.status.value == status
    said = record.event.asset_check_evaluation.description
    assert said.startswith("The scheduled wave 2030-01-01T02-00-00Z failed to start. The seed list has changed")
    assert len(posts) == 1


@pytest.mark.parametrize(
    ("line", "quoted"),
    [
        ("schedule: */5 * * * *", "*/5 * * * *"),
        ("schedule: * 1,2 * * mon  # often", "* 1,2 * * mon"),
        ("schedule: @daily", "@daily"),
        ("schedule: {cron: */5 * * * *, timezone: UTC}", "*/5 * * * *"),
        ("schedule:\r\n  cron: */10 * * * *\r", "*/10 * * * *"),
    ],
)
def test_an_unquoted_schedule_gets_a_hint(study, line, quoted):
    trial = study(["a.test"])
    trial.file.write_text(f"{trial.file.read_text()}{line}\n")
    with pytest.raises(BadInput) as refusal:
        trial.context()
    assert str(refusal.value).endswith(f'Put the schedule in quotes: "{quoted}".')


@pytest.mark.parametrize("cron", ["0 3 * * MON", "*/15 0-6,22 1,15 jan-mar 1-5", "@daily", "0 0 29 2 *", "0 0 * * 7"])
def test_text_alone_is_a_cron_in_utc(cron):
    schedule = Schedule.model_validate(cron)
    assert schedule.timezone == "UTC"
    assert is_valid_cron_string(schedule.cron)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("weekly", "five fields"),
        (5, "five fields"),
        ("0 0 3 * * *", "five fields"),
        ("0 24 * * *", "from 0 to 23"),
        ("0 3 * * funday", "not a day of the week"),
        ("*/0 * * * *", "steps of at least 1"),
        ("0 0 30 2 *", "never has"),
        ({"cron": "@daily", "timezone": "../CEST"}, "not an IANA time zone"),
        ({"cron": "@daily", "timzone": "UTC"}, "Did you mean schedule.timezone"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_cause(study, schedule, message):
    with pytest.raises(BadInput, match=message):
        study(["a.test"], schedule=schedule).context()


def fields(*values):
    value = st.sampled_from(values)
    span = st.one_of(st.just("*"), value, st.builds("{}-{}".format, value, value))
    term = st.builds("{}{}".format, span, st.sampled_from(["", "", "/1", "/2", "/45"]))
    return st.lists(term, min_size=1, max_size=2).map(",".join)


@settings(max_examples=300)
@given(
    st.tuples(
        fields("0", "59"), fields("0", "23"), fields("1", "30", "31"), fields("2", "feb", "12"), fields("0", "sun", "7")
    )
)
def test_dagster_accepts_whatever_we_do(parts):
    try:
        cron = Schedule(cron=" ".join(parts)).cron
    except ValidationError:
        return
    assert is_valid_cron_string(cron)
