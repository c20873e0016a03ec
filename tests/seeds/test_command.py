import pytest
import typer
from typer.testing import CliRunner

from crawl_pipeline.cli.start import seeds
from crawl_pipeline.errors import BadInput


def run(*arguments):
    app = typer.Typer()
    app.command()(seeds)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_entries_go_to_standard_output_and_the_rest_to_standard_error(tmp_path, read):
    text = "1,a.test\n2,=SUM(A1)\n3,A.test\n4,\x1b[2J\n5,b.test\n"
    (tmp_path / "list.csv").write_text(text)
    result = run(tmp_path / "list.csv", "--top", 4, "--column", 2)
    assert result.stdout.splitlines() == [
        "seed_row,rank,input,url,problem",
        "1,1,a.test,https://a.test/,",
        "2,2,'=SUM(A1),,invalid_url",
        "3,3,A.test,https://a.test/,duplicate",
        "4,4,\ufffd[2J,,invalid_url",
    ]
    assert "4 of 5 entries taken" in result.stderr
    assert read(text, top=4).fingerprint in result.stderr


def test_a_sample_is_the_one_that_a_study_draws(tmp_path, read):
    text = "".join(f"site{number}.test\n" for number in range(200))
    (tmp_path / "list.txt").write_text(text)
    result = run(tmp_path / "list.txt", "--sample", 9, "--sample-seed", 3, "--by-rank")
    assert read(text, sample={"size": 9, "seed": 3, "by": "rank"}).fingerprint in result.stderr


def test_a_url_is_refused(web):
    with pytest.raises(BadInput, match="never uses the network"):
        run(f"http://127.0.0.1:{web.ports[80]}/list.csv")
    assert web.hits == []
