import shutil
from pathlib import Path

import dagster as dg
import pytest

from crawl_pipeline.assets.location import location_definitions
from crawl_pipeline.assets.names import SENSOR, Names, Tag
from crawl_pipeline.runner.instance import instance_folder, open_instance
from crawl_pipeline.runner.workers import Assignment, execute_step
from crawl_pipeline.storage.wave.heads import Stage


class Deployment:
    """Studies on a Dagster instance, with the test in the place of the daemon."""

    def __init__(self, instance, *trials):
        self.instance, self.trial = instance, trials[0]
        self.cursor = None
        self.names = Names(self.trial.context().study)
        self.repository = location_definitions([trial.file for trial in trials]).get_repository_def()
        self.resources = self.repository.get_top_level_resources()

    def execute(self, job, partition=None, tags=None, only=None, **config):
        return self.repository.get_job(job).execute_in_process(
            config,
            instance=self.instance,
            partition_key=partition,
            tags=tags,
            asset_selection=only,
            raise_on_error=False,
        )

    def start(self, wave="w1"):
        return self.execute(self.names.start_job, ops={"start_wave": {"config": {"wave": wave}}})

    def command_runs(self, step, wave="w1", closing=False):
        """As a worker of `crawl-pipeline run` or `close`."""
        execute_step(Assignment(self.trial.file, wave, Path(self.instance.root_directory), "c1", closing), step)

    def tick(self):
        place = {"instance_ref": self.instance.get_ref(), "repository_def": self.repository}
        with dg.build_sensor_context(cursor=self.cursor, resources=self.resources, **place) as context:
            tick = self.repository.get_sensor_def(SENSOR).evaluate_tick(context)
        self.cursor = tick.cursor
        return tick

    def due(self):
        return [(request.job_name, str(request.partition_key)) for request in self.tick().run_requests]

    def launch(self, request):
        tags = {**request.tags, Tag.SENSOR: SENSOR}
        return self.execute(request.job_name, request.partition_key, tags, request.asset_selection)

    def settle(self):
        """Launches what the sensor asks for until it asks for nothing."""
        results = []
        while requests := self.tick().run_requests:
            results += map(self.launch, requests)
            assert len(results) < 30
        return results

    def materialisation(self, stage):
        return self.instance.get_latest_materialization_event(self.names.asset(Stage(stage))).asset_materialization


@pytest.fixture(scope="session")
def empty_instance(tmp_path_factory):
    return instance_folder(tmp_path_factory.mktemp("instance"))


@pytest.fixture
def deploy(empty_instance, tmp_path):
    with open_instance(shutil.copytree(empty_instance, tmp_path / "dagster")) as instance:
        yield lambda *trials: Deployment(instance, *trials)
