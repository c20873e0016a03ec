import pytest

from tests.trial import Trial, wave_comparison
from tests.viewer.scene import SEEDS, populate, viewing
from tests.web import Web


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    with Web() as web:
        populate(web)
        trial = Trial(tmp_path_factory.mktemp("viewer"), web, SEEDS, requisites=True, retry={"attempts": 2})
        for wave in ("w1", "w2"):
            trial.crawl(wave)
    wave_comparison(trial.context(), "w2")
    yield trial
    trial.end()


@pytest.fixture(scope="session")
def viewer(shared):
    with viewing(shared.file) as browser:
        yield browser
