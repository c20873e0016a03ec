"""The example project, under Dagster's own daemon."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest
import yaml

from crawl_pipeline.demo.answers import reply
from crawl_pipeline.runner.instance import instance_folder, open_instance
from tests.trial import CHECKOUT, kill, seed_list, wait_until

pytestmark = pytest.mark.services
EXAMPLE = CHECKOUT / "examples/lab-project"


def test_stored_waves_appear_and_a_labs_asset_follows_the_next(web, study):
    web.site("a.test", {"/": reply('<script src="/jquery.js"></script>')})
    trial = study(["a.test"])
    for name in ("definitions.py", "detect.py"):
        shutil.copy(EXAMPLE / name, trial.folder)
    trial.configure(name="libraries", analyses=yaml.safe_load((EXAMPLE / "study.yaml").read_text())["analyses"])
    trial.crawl("old")
    home = instance_folder(trial.folder / "lab")
    daemon = subprocess.Popen(
        [Path(sys.executable).with_name("dagster-daemon"), "run", "-f", "definitions.py"],
        cwd=trial.folder,
        env=os.environ | {"DAGSTER_HOME": str(home), "PYTHONPATH": str(CHECKOUT)},
        start_new_session=True,
    )
    try:
        with open_instance(home) as instance:

            def wait_for(condition):
                def slowly():
                    with pytest.raises(subprocess.TimeoutExpired):
                        daemon.wait(1)
                    return condition()

                wait_until(slowly, seconds=400)

            def has_watched():
                states = (each for each in instance.all_instigator_state() if each.instigator_name == "lab_automation")
                return any(each.instigator_data.cursor for each in states)

            report = dg.AssetKey(["libraries", "attrition_report"])
            wait_for(lambda: instance.get_materialized_partitions(report) == {"old"} and has_watched())
            seed_list(trial.context(), "new")
            wait_for(lambda: "new" in instance.get_materialized_partitions(dg.AssetKey("commonest_scripts")))
            wait_for(lambda: all(run.is_finished for run in instance.get_runs()))
            assert {run.status for run in instance.get_runs()} == {dg.DagsterRunStatus.SUCCESS}
    finally:
        kill(daemon)
    assert (trial.folder / "commonest-scripts-new.csv").read_text() == "src,pages\n/jquery.js,1\n"
    assert web.paths("a.test").count("/") == 2
