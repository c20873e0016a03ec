import errno
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

from crawl_pipeline.tables import writing
from crawl_pipeline.tables.schemas.content import ITEMS


def written(folder, rows):
    files = {}
    parts = writing.TableWriter(ITEMS, "part", folder, lambda name, path: files.update({name: pl.read_parquet(path)}))
    for row in rows:
        parts.add(row)
    parts.close()
    return files


def test_a_row_is_built_by_column_name(tmp_path):
    (rows,) = written(tmp_path, [ITEMS.new_row(published=86400.5, feed="f")]).values()
    published = datetime(1970, 1, 2, microsecond=500_000, tzinfo=UTC)
    assert rows.to_dicts() == [dict.fromkeys(ITEMS.schema) | {"feed": "f", "published": published}]
    with pytest.raises(TypeError, match="fede"):
        ITEMS.new_row(fede="f")


def test_a_table_without_rows_has_a_file_with_its_columns(tmp_path):
    assert written(tmp_path, [])["items/part-00000.parquet"].schema == ITEMS.schema


def test_a_long_table_is_split_into_numbered_files(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_BATCH_ROWS", 2)
    monkeypatch.setattr(writing, "_PART_BYTES", 1)
    files = written(tmp_path, [ITEMS.new_row(id=name) for name in "abcde"])
    assert list(files) == [f"items/part-0000{n}.parquet" for n in range(3)]
    assert pl.concat(files.values())["id"].to_list() == list("abcde")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="only Linux has /dev/full")
@pytest.mark.parametrize("frame", [pl.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize("rows", [1, 100_000])
def test_a_full_disk_is_not_called_a_malformed_table(frame, rows):
    with pytest.raises(OSError) as raised:
        writing.write_part(frame({"a": range(rows)}), Path("/dev/full"))
    assert raised.value.errno == errno.ENOSPC
