import gzip

import openpyxl
import polars as pl
import pytest

from crawl_pipeline.cli.start import init
from crawl_pipeline.seeds import sizing
from crawl_pipeline.seeds.sizing import estimate_rows, shards_for
from crawl_pipeline.study import load_study

NAMES = [f"site{number}.test" for number in range(300)]
TEXT = "".join(f"{name}\n" for name in NAMES)


def write_workbook(file):
    book = openpyxl.Workbook()
    for name in NAMES:
        book.active.append([name])
    book.create_sheet("Notes").append(["A note"])
    book.save(file)


FORMATS = {
    "text": lambda file: file.write_text(TEXT),
    "crlf": lambda file: file.write_text(TEXT, newline="\r\n"),
    "cr": lambda file: file.write_text(TEXT, newline="\r"),
    "utf-16": lambda file: file.write_text(TEXT, encoding="utf-16"),
    "gzip": lambda file: file.write_bytes(gzip.compress(TEXT.encode())),
    "opml": lambda file: file.write_text("<opml>" + "".join(f'<outline url="{name}"/>' for name in NAMES)),
    "parquet": lambda file: pl.DataFrame({"domain": NAMES}).write_parquet(file),
    "xlsx": write_workbook,
}


@pytest.mark.parametrize("kind", FORMATS)
def test_a_short_list_of_any_format_is_counted(tmp_path, kind):
    FORMATS[kind](file := tmp_path / "list")
    assert estimate_rows(file, tmp_path) == len(NAMES)


def test_a_long_list_is_estimated_from_all_along_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_BLOCK", 512)
    (file := tmp_path / "list").write_text("a.test\n" * 100_000 + f"https://a.test/{'x' * 80}\n" * 20_000)
    assert estimate_rows(file, tmp_path) == pytest.approx(120_000, rel=0.05)


@pytest.mark.parametrize(
    ("rows", "shards"), [(0, 4), (100_000, 4), (10**6, 40), (10**7, 64), (10**8, 500), (10**10, 500)]
)
def test_the_shards_for_a_size(rows, shards):
    assert shards_for(rows) == shards


@pytest.mark.parametrize(
    ("content", "shards"), [(b"", 4), (b"a.test\n" * 500_000, 20), (b"%PDF-1", 16), (b"PAR1\0 cut short", 16)]
)
def test_init_writes_them(tmp_path, monkeypatch, content, shards):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list").write_bytes(content)
    init("mine", "list", "lab@example.org")
    assert load_study(tmp_path / "mine.yaml").shards == shards


def test_init_downloads_no_list_and_says_so(web, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    init("mine", f"http://127.0.0.1:{web.ports[80]}/list.csv", "lab@example.org")
    assert (load_study(tmp_path / "mine.yaml").shards, web.hits) == (16, [])
    assert "its size is unknown" in capsys.readouterr().err
