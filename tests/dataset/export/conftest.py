import shutil

import pytest

from crawl_pipeline.demo.answers import page, reply
from tests.trial import Trial
from tests.web import Web


@pytest.fixture(scope="package")
def trial(tmp_path_factory):
    """Two waves, in a folder whose name means something to globs and to SQL. Tests must not change them."""
    with Web() as web:
        web.site("a.test", {"/": reply("a", server="=1+1", x_note="\x1b[2J\u009b\u202eé"), "/b": page("b")})
        seeds = ["http://a.test/", "http://a.test/b", "=HYPERLINK(1)"]
        trial = Trial(tmp_path_factory.mktemp("export"), web, seeds, shards=2)
        trial.crawl("w1")
        web.site("a.test", {"/": page("a")})
        trial.crawl("w2")
    trial.folder = shutil.copytree(trial.folder, tmp_path_factory.mktemp("export") / "it's [a=1]*")
    trial.file = trial.folder / trial.file.name
    return trial
