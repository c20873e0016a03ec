import itertools

import polars as pl
import pytest

from crawl_pipeline.seeds import read_list
from crawl_pipeline.study.settings import Seeds


class Read:
    """A list that was read. `read["url"]` is a column of its entries."""

    def __init__(self, seed_list):
        self.path, self.fingerprint, self.described = seed_list.entries, seed_list.fingerprint, seed_list.described
        self.entries = pl.read_parquet(self.path, glob=False)
        assert self["seed_row"] == list(range(1, seed_list.rows + 1))
        assert list(self.path.parent.iterdir()) == [self.path]

    def __getitem__(self, column):
        return self.entries[column].to_list()


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    root, numbers = tmp_path_factory.mktemp("lists"), itertools.count()

    def read(content, strip_params=(), **settings):
        folder = root / f"[{next(numbers)}]"  # Brackets, which a glob would misread.
        folder.mkdir()
        file = folder / "list"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        seeds = Seeds(source=str(file), **settings)
        return Read(read_list(file, seeds, strip_params=strip_params, scratch=folder / "scratch"))

    return read


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("crawl_pipeline.seeds.cells._BATCH_BYTES", 20_000)
    monkeypatch.setattr("crawl_pipeline.seeds.entries.BIN_ROWS", 150)
    monkeypatch.setattr("crawl_pipeline.seeds.sharding.BIN_ROWS", 150)
