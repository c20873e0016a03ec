import polars as pl
import pytest

from crawl_pipeline.tables import bins


def test_a_bin_keeps_its_rows_in_order_and_frees_its_disk(tmp_path):
    kept = bins.Bins(tmp_path)
    for numbers in ([5, 2, 3], [1, 4]):
        kept.spread(pl.DataFrame({"n": numbers}), pl.col("n") % 2)
    assert kept.read(7).schema == {"n": pl.Int64} and kept.read(7).is_empty()
    assert [rows["n"].to_list() for rows in kept.drain()] == [[2, 4], [5, 3, 1]]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("size", [7, 1000])
def test_portions_hold_every_row_once_and_keep_a_key_together(tmp_path, monkeypatch, size):
    monkeypatch.setattr(bins, "ROWS_PER_PORTION", size)
    left, right = pl.LazyFrame({"key": [n % 20 for n in range(60)]}), pl.LazyFrame({"key": range(10, 30)})
    found = [[rows.collect()["key"].to_list() for rows in pair] for pair in bins.portions(tmp_path, "key", left, right)]
    assert sorted(key for keys, _ in found for key in keys) == sorted([*range(20)] * 3)
    assert sorted(key for ours, theirs in found for key in {*ours, *theirs}) == list(range(30))
