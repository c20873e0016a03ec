import os

import dagster as dg
import yaml
from dagster._core.workspace.autodiscovery import loadable_targets_from_python_module
from dagster._core.workspace.load import location_origins_from_yaml_paths

from crawl_pipeline.assets.location import location_definitions
from crawl_pipeline.stages.planner import SEEDS
from crawl_pipeline.study.discovery import STUDIES_VARIABLE, study_files, study_places
from tests.trial import CHECKOUT, CONTACT


def write_study(file, name):
    file.parent.mkdir(exist_ok=True)
    file.write_text(yaml.safe_dump({"name": name, "contact": CONTACT, "seeds": "seeds.txt"}))
    return file


def test_the_workspace_loads_the_demo_where_there_is_no_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(STUDIES_VARIABLE, raising=False)
    (origin,) = location_origins_from_yaml_paths([str(CHECKOUT / "workspace.yaml")])
    assert origin.loadable_target_origin.attribute is None  # as in every workspace that was written for 1.0
    (found,) = loadable_targets_from_python_module(origin.loadable_target_origin.module_name, None)
    repository = found.target_definition().get_repository_def()
    repository.load_all_definitions()

    assert repository.has_job("demo_start_wave")
    assert repository.get_job("__ASSET_JOB").executor_def.name == "in_process"
    assert repository.get_sensor_def("carry_waves").default_status == dg.DefaultSensorStatus.RUNNING
    assets = [node for node in repository.asset_graph.asset_nodes if node.group_name == "demo"]
    assert len(assets) == 9
    assert all(asset.description and asset.kinds for asset in assets)


def test_a_module_that_only_imports_our_definitions_can_be_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv(STUDIES_VARIABLE, str(write_study(tmp_path / "a.yaml", "a")))
    (tmp_path / "lab_definitions.py").write_text("from crawl_pipeline.definitions import defs")
    (found,) = loadable_targets_from_python_module("lab_definitions", str(tmp_path))
    assert found.target_definition().executor is None


def test_studies_are_found_around_the_working_folder_unless_the_environment_names_them(tmp_path):
    here, below = write_study(tmp_path / "a.yaml", "a"), write_study(tmp_path / "studies" / "b.yml", "b")
    (broken := tmp_path / "broken.yaml").write_text("seeds: [")
    (other := tmp_path / "compose.yaml").write_text("services:\n  web:\n    contact: nobody\n")
    assert study_files(study_places({}, tmp_path)) == [here, broken, below]
    named = {STUDIES_VARIABLE: os.pathsep.join(["studies", str(other), str(below)])}
    assert study_files(study_places(named, tmp_path)) == [below, other]


def test_broken_and_colliding_files_show_their_errors_and_hide_no_other_study(tmp_path):
    names = ["top-sites", "top.sites", "2030", "context", "bad name"]
    files = [write_study(tmp_path / str(number) / "study.yaml", name) for number, name in enumerate(names)]
    repository = location_definitions([*files, tmp_path / "missing.yaml"]).get_repository_def()
    repository.load_all_definitions()

    nodes = list(repository.asset_graph.asset_nodes)
    assert {node.group_name for node in nodes} == {"top_sites", "2030", "context", "broken_study_files"}
    errors = [node.description for node in nodes if node.group_name == "broken_study_files"]
    for cause in ("cannot tell from top-sites", "name: use 1 to 64 letters", "Cannot read the study file"):
        assert sum(cause in error for error in errors) == 1


def test_our_jobs_bring_their_executor_and_leave_a_users_alone(tmp_path):
    theirs = dg.Definitions(jobs=[dg.GraphDefinition("theirs").to_job()], executor=dg.multiprocess_executor)
    merged = dg.Definitions.merge(theirs, location_definitions([write_study(tmp_path / "a.yaml", "a")]))

    executors = {job.name: job.executor_def.name for job in merged.resolve_all_job_defs() if job.name[0] != "_"}
    ours = dict.fromkeys(["a_start_wave", "a_pilot", "a_stop_wave", "a_seeds", "a_shard", "a_report"], "in_process")
    assert executors == {"theirs": "multiprocess", **ours}


def test_run_config_from_the_first_release_is_still_obeyed(web, study, deploy, monkeypatch):
    deployment = deploy(study(["a.test"]))
    deployment.start()

    def launch(**config):
        resource = {"config": {"file": str(deployment.trial.file), **config}}
        return deployment.execute("trial_shard", "0|w1", resources={"study_trial": resource})

    assert "Remove closng" in launch(closng=True).get_step_failure_events()[0].step_failure_data.error.message
    assert "valid boolean" in launch(closing="maybe").get_step_failure_events()[0].step_failure_data.error.message
    monkeypatch.setenv("SAVED_FILE", str(deployment.trial.file))
    assert launch(file={"env": "SAVED_FILE"}, closing=True, longest_sleep=60, run=None).success
    deployment.settle()
    assert deployment.trial.wave().reasons() == {"not_attempted": 1}


def test_the_launchpad_offers_only_what_may_be_set_and_another_studys_file_is_refused(study, deploy):
    deployment, other = deploy(study(["a.test"])), study(["b.test"])
    job = deployment.repository.get_job("trial_start_wave")
    offered = job.run_config_schema.config_type.fields["resources"].default_value
    assert offered["study_trial"] == {}

    result = deployment.execute("trial_start_wave", resources={"study_trial": {"config": {"file": str(other.file)}}})
    assert "Remove `file`" in result.failure_data_for_node("start_wave").error.message
    assert not (other.folder / "data").exists()


def test_a_run_with_the_tags_of_a_close_fetches_like_any_other(web, study, deploy):
    deployment = deploy(study(["gone.test"]))
    deployment.command_runs(SEEDS, closing=True)
    (closing,) = deployment.instance.get_runs()

    assert deployment.execute("trial_shard", "0|w1", {**closing.tags, "dagster/partition": "0|w1"}).success
    assert "| nxdomain | 1 |" in deployment.materialisation("first_pass").metadata["other_outcomes"].value
