import hashlib
import json

import polars as pl
import pytest

from crawl_pipeline.api import open_study
from crawl_pipeline.dataset.export.sql import _union
from crawl_pipeline.demo.answers import page
from tests.dataset.export.commands import command, output


def rows(trial, sql, *more):
    return json.loads(output("query", trial.file, sql, "--format", "json", *more))


def test_every_wave_is_there(trial):
    sql = "SELECT study, wave, sum((state = 'done')::INT) AS reached FROM Outcomes GROUP BY ALL ORDER BY ALL;"
    assert rows(trial, sql) == [
        {"study": "trial", "wave": "w1", "reached": 2},
        {"study": "trial", "wave": "w2", "reached": 1},
    ]
    assert output("query", trial.file, sql) == "study  wave  reached\ntrial  w1          2\ntrial  w2          1\n"
    assert output("query", trial.file, sql, "--format", "csv") == "study,wave,reached\ntrial,w1,2\ntrial,w2,1\n"


def test_tables_that_no_wave_has_are_empty(trial):
    assert {"index", "pages", "latest"} < {row["name"] for row in rows(trial, "SHOW TABLES")}
    assert rows(trial, "SELECT text FROM latest") == []
    assert output("query", trial.file, "SELECT title FROM pages", "--format", "csv") == "title\n"


@pytest.mark.parametrize(
    "sql",
    [
        "DESCRIBE index",
        "SUMMARIZE attempts",
        "PIVOT (SELECT wave, reason FROM outcomes) ON wave",
        "FROM outcomes a, attempts b",
        "SELECT now(), INTERVAL 1 DAY, uuid(), MAP {1: 2}, 'a'::BLOB, 1.5, NULL, '{}'::JSON, [INTERVAL 1 DAY], "
        'TIME \'10:00\', current_date, {\'a\': [1]}, \'nan\'::DOUBLE, 1 AS "*", 2 AS "^a.*$", 10::HUGEINT AS "a""b"',
    ],
)
def test_any_result_fits_every_format(trial, sql):
    assert rows(trial, sql) and output("query", trial.file, sql) and output("query", trial.file, sql, "--format", "csv")


@pytest.mark.parametrize("format", [[], ["--format", "csv"], ["--format", "jsonl"]])
def test_controls_stay_off_the_terminal(trial, format):
    text = output("query", trial.file, "SELECT value, [value] FROM headers WHERE name = 'x-note'", *format)
    assert "[2J" in text and "\x1b" not in text and "\x9b" not in text


def test_a_long_result_says_that_it_is_cut(trial):
    ended = command("query", trial.file, "FROM range(1500)")
    assert len(ended.out.splitlines()) == 1001 and "1,000 of 1,500" in ended.err


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELEC 1", "syntax error"),
        ("SELECT reson FROM outcomes", '"reason"'),
        ("FROM outcome", "The tables are: outcomes"),
        ("SELECT url::INT FROM outcomes", "Conversion Error"),
        ("", "one SQL statement"),
        ("SELECT 1; SELECT 2", "one SQL statement"),
        ("DROP VIEW outcomes", "only reads"),
        ("COPY outcomes TO 'copy.csv'", "only reads"),
        ("COPY (PIVOT outcomes ON wave) TO 'copy.csv'", "only"),
        ("SET enable_external_access = true", "only reads"),
        ("FROM read_text('study.yaml')", "only the waves' tables"),
    ],
)
def test_errors_name_their_cause(trial, monkeypatch, sql, cause):
    monkeypatch.chdir(trial.folder)
    ended = command("query", trial.file, sql)
    assert (ended.status, ended.out) == (2, "") and cause in ended.err
    assert not (trial.folder / "copy.csv").exists()


def test_no_address_is_asked(trial, web):
    web.site("127.0.0.1", {})
    ended = command("query", trial.file, f"FROM read_csv('http://127.0.0.1:{web.ports[80]}/a.csv')")
    assert ended.status == 2 and "only the waves' tables" in ended.err and not web.hits


def test_another_study_on_any_store(trial, web, study, store_url):
    web.site("a.test", {"/": page("a")})
    other = study(["http://a.test/"], name="other", store=store_url)
    assert "no wave" in command("query", other.file, "SELECT 1").err
    other.crawl()
    sql = "SELECT study, count(*) AS n FROM outcomes GROUP BY ALL ORDER BY ALL"
    assert rows(trial, sql, "--with", other.file, "--with", trial.file) == [
        {"study": "other", "n": 1},
        {"study": "trial", "n": 6},
    ]
    other.context().store.delete([key for path, key in other.wave().files.keys.items() if "outcomes" in path])
    ended = command("query", other.file, sql)
    assert ended.status == 1 and "outcomes/shard-0000-00000.parquet is missing" in ended.err


def test_waves_may_differ_in_columns(web, study):
    web.site("a.test", {"/": page("a")})
    trial = study(["http://a.test/"])
    folder = trial.crawl("w1").folder
    trial.crawl("w2")
    manifest = json.loads((folder / "manifest.json").read_text())
    (listed,) = (file for file in manifest["files"] if file["path"].startswith("outcomes/"))
    path = folder / listed["path"]
    pl.read_parquet(path.read_bytes()).drop("status").with_columns(novel=7).write_parquet(path)
    listed |= {"size": path.stat().st_size, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    expected = [{"status": None, "novel": 7}, {"status": 200, "novel": None}]
    assert rows(trial, "SELECT status, novel FROM outcomes ORDER BY wave") == expected
    assert open_study(trial.file).table("outcomes").select("status", "novel").collect().to_dicts() == expected


def test_years_of_daily_waves_fit_one_view(trial):
    assert rows(trial, f"SELECT count(*) AS n FROM ({_union(['SELECT 1 AS a'] * 1200)})") == [{"n": 1200}]
