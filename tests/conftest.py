import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.trial import Trial
from tests.web import Web

pytest_plugins = ["tests.services"]

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")
# Hypothesis also draws on the constants of whichever modules are loaded, which differs from one run to the next.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(scope="session", autouse=True)
def _environment():
    """Keeps every library, here and in child processes, away from the user's accounts and off the network."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.lower().endswith("_proxy") or name.startswith(("AWS_", "DAGSTER_HOME", "CRAWL_PIPELINE_")):
                patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("DAGSTER_DISABLE_TELEMETRY", "true")
        yield


@pytest.fixture
def web():
    with Web() as web:
        yield web


@pytest.fixture
def study(web, tmp_path):
    """Makes a `Trial` of the `web` from its seeds and settings."""
    trials = []

    def make(seeds, **settings):
        trials.append(Trial(tmp_path / f"study{len(trials)}", web, seeds, **settings))
        return trials[-1]

    yield make
    for trial in trials:
        trial.end()


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on the tests' names, and gzip and zip write the time into their bytes."""
    return argname if isinstance(val, bytes) else None
