import shutil

import pytest

from crawl_pipeline.demo.answers import in_turn, page
from crawl_pipeline.runner.instance import instance_folder

pytestmark = pytest.mark.slow


def test_a_comparison_that_fails_is_told_after_the_waves_own_result(web, study):
    web.site("a.test", {"/": in_turn(page("old"), page("new"))})
    trial = study(["http://a.test/"])
    shutil.rmtree(trial.crawl("w1").folder / "warc")

    result = trial.command("run", "study.yaml", "--wave", "w2")

    assert result.returncode == 1
    assert "Wave w2 of trial" in result.stdout
    assert "is missing from the store" in result.stderr
    assert "Wave w2 is published, but was not checked and compared" in result.stderr
    assert trial.wave("w2").problems() == []


@pytest.mark.parametrize(
    ("database", "kept", "command"),
    [
        ("history/runs.db", 0, ["run", "study.yaml"]),
        ("history/runs/index.db", 4096, ["run", "study.yaml"]),
        ("schedules/schedules.db", 0, ["ui", "--port", "39871"]),
    ],
)
def test_a_damaged_dagster_database_gives_a_remedy_that_works(web, study, database, kept, command):
    web.site("a.test", {"/": page("A")})
    trial = study(["http://a.test/"])
    file = (folder := instance_folder(trial.folder / ".crawl-pipeline")) / database
    file.write_bytes(file.read_bytes()[:kept] + b"damaged" * 90_000)

    result = trial.command(*command)

    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert f"move {folder / 'history'} and {folder / 'schedules'} away" in result.stderr
    for name in ("history", "schedules"):
        shutil.rmtree(folder / name)
    assert trial.command("run", "study.yaml").returncode == 0
