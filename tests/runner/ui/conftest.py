import signal
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from crawl_pipeline.assets.names import Tag
from crawl_pipeline.runner.instance import instance_folder, open_instance
from tests.services import free_ports
from tests.trial import wait_until


class Served:
    """`crawl-pipeline ui` in a trial's folder: the real webserver and daemon."""

    def __init__(self, trial, stack):
        (self.port,), self.log = free_ports(1), trial.folder / "ui.log"
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = trial.start("ui", "--port", self.port, output=stack.enter_context(self.log.open("w")))
        stack.callback(self.stop)
        self.wait_until(lambda: self.url in self.log.read_text())
        self.instance = stack.enter_context(open_instance(instance_folder(trial.folder / ".crawl-pipeline")))

    def wait_until(self, condition):
        def slowly():
            with pytest.raises(subprocess.TimeoutExpired):
                self.process.wait(0.5)
            return condition()

        try:
            return wait_until(slowly, seconds=400)
        except BaseException:
            print(self.log.read_text())
            raise

    def runs(self, job):
        """Oldest first."""
        runs = reversed(self.instance.get_runs())
        return [(run.tags.get(Tag.PARTITION), run.status.value) for run in runs if run.job_name == job]

    def graphql(self, query, **variables):
        body = {"query": query, "variables": variables}
        return httpx.post(f"{self.url}/graphql", json=body, timeout=120, trust_env=False).json()["data"]

    def launch(self, job):
        mutation = """mutation($selector: JobOrPipelineSelector!) {
            launchRun(executionParams: {selector: $selector}) {__typename}
        }"""
        selector = {"repositoryLocationName": "crawl-pipeline", "repositoryName": "__repository__", "jobName": job}
        assert self.graphql(mutation, selector=selector)["launchRun"]["__typename"] == "LaunchRunSuccess"

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait()


@pytest.fixture
def serve(study, monkeypatch):
    monkeypatch.delenv("CRAWL_PIPELINE_STUDIES", raising=False)
    with ExitStack() as stack:
        yield lambda trial: Served(trial, stack)
