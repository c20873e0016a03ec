import shutil

import dagster as dg
import pytest

from crawl_pipeline.assets.location import location_definitions
from crawl_pipeline.assets.names import SENSOR, SENSOR_TAG, Names
from crawl_pipeline.runner.instance import instance_folder, open_instance


class Deployment:
    """Studies on a Dagster instance, with the test in the place of the daemon."""

    def __init__(self, instance, *trials):
        self.instance, self.trial = instance, trials[0]
        self.names = Names(self.trial.context().study)
        self.repository = location_definitions([trial.file for trial in trials]).get_repository_def()

    def execute(self, job, partition=None, tags=None, **config):
        return self.repository.get_job(job).execute_in_process(
            config, instance=self.instance, partition_key=partition, tags=tags, raise_on_error=False
        )

    def start(self, wave="w1"):
        return self.execute(self.names.start_job, ops={"start_wave": {"config": {"wave": wave}}})

    def tick(self):
        with dg.build_sensor_context(instance_ref=self.instance.get_ref(), repository_def=self.repository) as context:
            return self.repository.get_sensor_def(SENSOR).evaluate_tick(context)

    def due(self):
        return [(request.job_name, str(request.partition_key)) for request in self.tick().run_requests]

    def launch(self, request):
        return self.execute(request.job_name, request.partition_key, {**request.tags, SENSOR_TAG: SENSOR})

    def settle(self):
        """Launches what the sensor asks for until it asks for nothing."""
        results = []
        while requests := self.tick().run_requests:
            results += map(self.launch, requests)
            assert len(results) < 30
        return results

    def materialisation(self, stage):
        return self.instance.get_latest_materialization_event(self.names.asset(stage)).asset_materialization


@pytest.fixture(scope="session")
def empty_instance(tmp_path_factory):
    return instance_folder(tmp_path_factory.mktemp("instance"))


@pytest.fixture
def deploy(empty_instance, tmp_path):
    with open_instance(shutil.copytree(empty_instance, tmp_path / "dagster")) as instance:
        yield lambda *trials: Deployment(instance, *trials)
