import csv
import errno
import io
import json
import os
import re
import sys

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from crawl_pipeline.cli import app
from crawl_pipeline.dataset.export import files
from crawl_pipeline.dataset.export.files import neutralised, write_table
from tests.dataset.export.commands import command, output

CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def written(rows, format):
    write_table(rows.lazy(), format, file := io.BytesIO())
    return file.getvalue().decode()


def test_formulas_are_neutralised():
    formulas, others = ["=1", "+1", "-1", "@x", "\tx", "\rx", " =1", "\uff1d1"], ["a=1", "", None]
    cells = pl.DataFrame({"cell": formulas + others}).select(neutralised(pl.col("cell")))["cell"].to_list()
    assert cells == [f"'{formula}" for formula in formulas] + others


def test_csv_neutralises_formulas_and_controls(trial):
    outcomes = list(csv.DictReader(io.StringIO(output("export", trial.file, "--table", "outcomes", "--format", "csv"))))
    assert {(row["input"], row["reason"]) for row in outcomes} == {
        ("http://a.test/", "ok"),
        ("http://a.test/b", "http_404"),
        ("'=HYPERLINK(1)", "invalid_url"),
    }
    assert any(re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", row["fetched_at"]) for row in outcomes)
    headers = output("export", trial.file, "--wave", "w1", "--table", "headers")
    assert ",'=1+1," in headers and "\\x1b[2J\\x9b" in headers


def test_json_lines_and_parquet_lose_nothing(trial, tmp_path):
    table = trial.wave("w1").table("headers")
    text = output("export", trial.file, "--wave", "w1", "--table", "headers", "--format", "jsonl")
    assert [json.loads(line) for line in text.splitlines()] == table.to_dicts()
    assert not CONTROLS.search(text) and "\u202e" not in text
    output("export", trial.file, "--wave", "w1", "--table", "headers", "-o", tmp_path / "headers.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "headers.parquet"), table)


def test_parquet_goes_down_a_pipe(trial):
    process = trial.start("export", trial.file, "--table", "outcomes", "--format", "parquet", output=-1)
    assert pl.read_parquet(process.stdout.buffer.read()).height == 3
    assert process.communicate() == ("", "") and process.returncode == 0


@pytest.mark.parametrize(
    "arguments",
    [["export", "--table", "outcomes"], ["export", "--table", "outcomes", "--format", "parquet"], ["report"]],
)
def test_a_reader_that_closes_the_pipe_is_no_error(trial, monkeypatch, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, pytest.raises(SystemExit) as ended:
        monkeypatch.setattr(sys, "stdout", pipe)
        app([*arguments, str(trial.file)])
    assert ended.value.code == 0


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_full_disk_is_not_blamed_on_the_table(format):
    class Full(io.RawIOBase):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError) as raised:
        write_table(pl.LazyFrame({"a": [1]}), format, Full())
    assert raised.value.errno == errno.ENOSPC


@settings(max_examples=60)
@given(st.lists(st.text(st.sampled_from('=+-@ \t\r\n\x1b\x85\u2028",a\\é'), min_size=1, max_size=6), max_size=5))
def test_any_text_stays_text(texts):
    rows = pl.DataFrame({"=name": texts, "list": [[t] for t in texts]}, {"=name": pl.String, "list": pl.List(str)})
    assert json.loads(written(rows, "json")) == rows.to_dicts()
    text = written(rows, "csv")
    cells = list(csv.reader(io.StringIO(text, newline="")))
    assert len(cells) == len(texts) + 1 and not CONTROLS.search(text)
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in cells for cell in row)


def test_bytes_are_base64_and_a_column_of_nulls_is_empty():
    rows = pl.DataFrame({"der": [b"\xff"], "many": [[b"a"]], "unknown": [None], "none": [[]]})
    assert json.loads(written(rows, "jsonl")) == {"der": "/w==", "many": ["YQ=="], "unknown": None, "none": []}
    assert list(csv.reader(io.StringIO(written(rows, "csv"))))[1] == ["/w==", '["YQ=="]', "", "[]"]


def test_batches_join_up(monkeypatch):
    monkeypatch.setattr(files, "_BATCH_ROWS", 2)
    rows = pl.DataFrame({"n": range(-2, 3), "s": [{"a": ["=1"]}] * 4 + [None]})
    assert json.loads(written(rows, "json")) == rows.to_dicts()
    assert written(rows, "csv").splitlines() == ["n,s", *(f'{n},"{{""a"":[""=1""]}}"' for n in range(-2, 2)), "2,"]


@pytest.mark.parametrize("arguments", [["--table", "outcomes"], ["--format", "wacz"]])
def test_a_failed_export_leaves_the_old_file(web, study, tmp_path, arguments):
    web.site("a.test", {})
    trial = study(["http://a.test/"])
    folder = trial.crawl().folder
    for path in [*folder.glob("outcomes/*"), *folder.glob("warc/*")]:
        path.write_bytes(b"damaged" * 9)
    (target := tmp_path / "out" / "file").parent.mkdir()
    target.write_text("old")
    ended = command("export", trial.file, *arguments, "-o", target)
    assert ended.status == 1 and re.search("damaged|Restore", ended.err)
    assert list(target.parent.iterdir()) == [target] and target.read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--table with one of outcomes"),
        (["--table", "outcome"], "It has: outcomes"),
        (["--table", "latest"], "`pages`"),
        (["--table", "outcomes", "--wave", "w9"], "no wave w9"),
        (["--format", "wacz"], "-o FILE"),
        (["--table", "outcomes", "--format", "xml"], "csv"),
        (["--table", "outcomes", "-o", "."], "is a folder"),
        (["--table", "outcomes", "-o", "no/such.csv"], "no folder"),
        (["--table", "outcomes", "-o", "data/trial/waves/w1/outcomes/mine.csv"], "inside a finished wave"),
    ],
)
def test_bad_arguments(trial, monkeypatch, arguments, cause):
    monkeypatch.chdir(trial.folder)
    ended = command("export", trial.file, *arguments)
    assert (ended.status, ended.out) == (2, "") and cause in ended.err
