"""The commands that read waves, on a bucket."""

import json
import uuid
import zipfile

import pytest
from typer.testing import CliRunner

from crawl_pipeline.cli import app
from tests.crash.scene import leftovers, plain_seeds
from tests.services import BUCKET

pytestmark = pytest.mark.slow


def test_every_command_works_on_s3(web, study, moto_endpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_endpoint)
    trial = study(plain_seeds(web, sites=1, pages=3), store=f"s3://{BUCKET}/{uuid.uuid4().hex}")

    def command(name, *arguments):
        result = CliRunner().invoke(app, [name, str(trial.file), *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    first = json.loads(command("plan", "--json"))
    assert (first["urls"], first["free_bytes"]) == (3, None)
    assert next(line["quantity"] for line in first["bill"] if line["item"] == "requests") > 0
    trial.crawl("w1")
    trial.crawl("w2")
    assert "wave w2" in command("plan")
    assert "s3://" in command("run", "--wave", "w2")
    assert json.loads(command("status", "--json"))["done"] == 3
    assert "s3://" in command("report")
    assert json.loads(command("compare", "w1", "w2", "--json"))["unchanged"] == 3
    assert len(command("export", "--table", "outcomes", "--format", "jsonl").splitlines()) == 3
    command("export", "--format", "wacz", "-o", tmp_path / "wave.wacz")
    with zipfile.ZipFile(tmp_path / "wave.wacz") as archive:
        assert any(name.endswith(".warc.gz") for name in archive.namelist())
    assert "6000" in command("query", "SELECT count(*) * 1000 FROM outcomes").replace(",", "")
    command("extract")
    assert trial.wave("w2").table("pages").height == 3
    assert "is whole" in command("verify")
    assert leftovers(trial) == []
    assert not (trial.folder / "data").exists()
