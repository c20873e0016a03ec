import json
import shutil
import tarfile
from pathlib import Path

import pytest

from crawl_pipeline.api import open_study
from crawl_pipeline.errors import BadInput
from crawl_pipeline.storage.formats import FORMAT_VERSION
from tests.crash.damage import harm_record, repairs_in
from tests.formats.sample import OUTCOMES, SEEDS, SETTINGS, populate


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def trial(request, web, study):
    populate(web)
    trial = study(SEEDS, **SETTINGS)
    with tarfile.open(Path(__file__).with_name(f"version-{request.param}.tar.gz")) as archive:
        archive.extractall(trial.folder, filter="data")
    return trial


def test_a_finished_wave_opens_whole(trial):
    wave = trial.wave("finished")
    assert wave.reason_by_url() == OUTCOMES and wave.problems() == [] and wave.attrition()["reached"] == 1
    study = open_study(trial.file)
    assert b"Moved here" in study.wave("finished").body("http://a.test/old")
    assert study.query("SELECT count(*) FROM latest").item() == 3


@pytest.mark.parametrize("ledger", ["kept", "lost"])
def test_a_half_finished_wave_resumes(trial, web, ledger):
    if ledger == "kept":
        shutil.move(trial.folder / "journal", trial.context().machine.folder("halfway", "shard-0") / "journal")
    wave = trial.crawl("halfway")
    assert wave.reason_by_url() == OUTCOMES and wave.problems() == [] and len(wave.attrition()["interruptions"]) == 2
    assert wave.row("http://a.test/")["revisit_of"] == "finished"
    asked = [path for path in web.paths("a.test") if path != "/sitemap.xml"]
    assert asked == (["/last"] if ledger == "kept" else ["/old", "/new", "/last"])


def test_a_damaged_segment_is_found_without_a_stored_checksum(trial, web):
    harm_record(trial.context().store, "http://a.test/", wave="halfway")
    wave = trial.crawl("halfway")
    assert wave.reason_by_url() == OUTCOMES and wave.problems() == []
    assert [repair["in_flight"] for repair in repairs_in(wave)] == [1] and web.paths("a.test").count("/") == 1


@pytest.mark.parametrize(
    "path", ["waves/finished/manifest.json", "work/halfway/wave.json", "work/halfway/heads/shard-0.json"]
)
def test_a_newer_format_is_refused_clearly(trial, web, path):
    file = trial.folder / "data/trial" / path
    file.write_text(json.dumps({"format_version": FORMAT_VERSION + 1, "something": "new"}))
    with pytest.raises(BadInput, match=rf"format version {FORMAT_VERSION + 1}.*Upgrade"):
        trial.crawl(path.split("/")[1])
    assert web.hits == []
