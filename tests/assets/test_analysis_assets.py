import shutil

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from crawl_pipeline.api import open_study
from crawl_pipeline.assets import sensor
from crawl_pipeline.definitions import definitions_for, waves_of
from crawl_pipeline.demo.answers import page
from crawl_pipeline.stages.analyses import analyse_wave
from crawl_pipeline.storage.wave.heads import Stage
from tests.dataset.removal.studies import prune
from tests.trial import wave_comparison

FOUND = dg.AssetKey(["trial", "analyses", "found"])


@pytest.fixture
def trial(web, study):
    for host in ("a.test", "b.test"):
        web.site(host, {"/": page(host)})
    trial = study(["1,a.test", "2,b.test", "3,gone.test"], shards=2, analyses={"found": "detect.py:detect"})
    edit(trial, "{'is_a': capture.site == 'a.test', 'never': False}")
    return trial


def edit(trial, row):
    (trial.folder / "detect.py").write_text(f"def detect(capture): return {row}")


def staleness(deployment, key, partition):
    instance, graph = deployment.instance, deployment.repository.asset_graph
    resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
    return [cause.reason for cause in resolver.get_stale_causes(key, partition)]


def test_a_wave_is_analysed_after_its_report_and_is_stale_after_an_edit(trial, deploy):
    deployment = deploy(trial)
    deployment.start()
    assert all(result.success for result in deployment.settle())
    event = deployment.instance.get_latest_materialization_event(FOUND)
    metadata = {key: value.value for key, value in event.asset_materialization.metadata.items()}
    assert event.job_name == "trial_analyses"
    assert (metadata["is_a/percent"], metadata["never/percent"], metadata["errors"]) == (50, 0, 0)
    assert metadata["table"].endswith("/trial/waves/w1/analyses/found")
    assert staleness(deployment, FOUND, "w1") == []

    edit(trial, "{'is_a': True}")
    deployment = deploy(trial)
    assert staleness(deployment, FOUND, "w1") == ["has a new code version"]
    assert deployment.due() == []
    edit(trial, "{'is_a': False}")  # without a reload
    assert deployment.execute("trial_analyses", "w1").success
    assert staleness(deploy(trial), FOUND, "w1") == []


def test_a_backfill_passes_over_a_pruned_wave_and_readers_are_told_why(trial, deploy, caplog):
    for wave in ("w1", "w2", "w3"):
        trial.crawl(wave)
    analyse_wave(trial.context(), "w1", "found", print)
    for wave in ("w1", "w2"):
        prune(trial, wave)
    edit(trial, "{'is_a': True}")
    open_study(trial.file).table("found")
    assert "now in wave w1. Without an archive, that cannot be mended." in caplog.text
    deployment = deploy(trial)
    deployment.tick()
    assert deployment.execute("trial_analyses", "w1").success and deployment.execute("trial_analyses", "w2").success
    assert deployment.instance.get_materialized_partitions(FOUND) == {"w1"}
    assert staleness(deploy(trial), FOUND, "w1") == ["has a new code version"]
    checks = deployment.execute("trial_report", "w1").get_asset_check_evaluations()
    assert [check.passed for check in checks] == [True] * 4
    open_study(trial.file).query("FROM found")
    assert "brings it up to date, except in wave w2, whose archive is gone." in caplog.text


def test_a_new_analysis_goes_to_the_wave_that_began_last(trial, deploy):
    for wave in ("w1", "w2"):
        trial.crawl(wave)
    wave_comparison(trial.context(), "w2")
    deployment = deploy(trial)
    deployment.names.add_wave(deployment.instance, "w2")
    deployment.tick()
    assert deployment.due() == [("trial_analyses", "w2")]
    with trial.context().machine.hold_all_cores(print):  # as `crawl-pipeline analyse` does
        assert deployment.due() == []


def test_a_new_instance_is_shown_the_stored_waves_without_a_run(trial, deploy, monkeypatch):
    for wave in ("spring", "autumn", "winter"):
        trial.crawl(wave)
    wave_comparison(trial.context(), "autumn")
    analyse_wave(trial.context(), "spring", "found", print)
    deployment = deploy(trial)
    instance = deployment.instance

    with monkeypatch.context() as patch:
        patch.setattr(sensor, "_RECORDING_SECONDS", 0)
        assert "is being recorded here" in deployment.tick().skip_message
    assert deployment.due() == [("trial_report", "winter")]  # its comparison has yet to be made
    assert instance.get_dynamic_partitions("trial_waves") == ["spring", "autumn", "winter"]
    recorded = {stage: instance.get_materialized_partitions(deployment.names.asset(stage)) for stage in Stage}
    assert [len(partitions) for partitions in recorded.values()] == [3, 6, 6, 6, 6, 3, 3, 2]
    assert instance.get_materialized_partitions(FOUND) == {"spring"}
    for key in (FOUND, deployment.names.asset(Stage.WAVE_COMPARISON)):
        assert staleness(deployment, key, "spring") == []
    assert deployment.due() == [("trial_report", "winter"), ("trial_analyses", "autumn")]

    edit(trial, "{}")
    assert staleness(deploy(trial), FOUND, "spring") == ["has a new code version"]


def test_an_analysis_that_fails_is_given_up_and_holds_up_no_other(trial, deploy):
    trial.configure(analyses={"mixed": "mixed.py:detect"}, operations={"shard_retries": 0})
    (trial.folder / "mixed.py").write_text("def detect(capture): return [{'n': 1}, {'n': 'one'}]")
    trial.crawl()
    deployment = deploy(trial)
    deployment.tick()

    (result,) = deployment.settle()
    assert "the column n has both" in result.get_step_failure_events()[0].step_failure_data.error.message
    assert deployment.instance.get_materialized_partitions(FOUND) == {"w1"}
    assert deployment.tick().skip_message == "trial: wave w1 lacks the results of mixed; backfill them."


def test_studies_merge_into_a_project_from_calls_and_from_components(trial, study, tmp_path, monkeypatch):
    other = study(["a.test"], name="other", schedule="@daily")

    @dg.asset(deps=[FOUND], partitions_def=waves_of(trial.file))
    def figure(): ...

    calls = dg.Definitions.merge(
        definitions_for(trial.file), definitions_for(str(other.file)), dg.Definitions([figure])
    )
    package = tmp_path / "lab_with_components"
    for each in (trial, other):
        folder = shutil.copytree(each.folder, package / "defs" / each.settings["name"])
        (folder / "defs.yaml").write_text(
            "type: crawl_pipeline.definitions.CrawlStudyComponent\nattributes:\n  study: study.yaml\n"
        )
    for folder in (package, package / "defs"):
        (folder / "__init__.py").touch()
    (tmp_path / "pyproject.toml").write_text(
        '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "lab_with_components"\n'
    )
    monkeypatch.syspath_prepend(tmp_path)

    for definitions in (calls, dg.load_from_defs_folder(path_within_project=package)):
        repository = definitions.get_repository_def()
        assert {FOUND, dg.AssetKey(["other", "seed_list"])} <= repository.asset_graph.get_all_asset_keys()
        assert {"carry_waves_trial", "carry_waves_other"} <= {each.name for each in repository.sensor_defs}
        assert [each.name for each in repository.schedule_defs] == ["other_schedule"]
