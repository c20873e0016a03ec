import random

import msgspec
import polars as pl
import pytest

from crawl_pipeline.report.figures.adoption import WeightedSeeds
from crawl_pipeline.report.shares import Adoption, Share
from crawl_pipeline.seeds import read_list
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import Stratum
from crawl_pipeline.study.settings import Seeds
from tests.report.synthetic import Synthetic


def wave_of(folder, ranks, strata=None):
    made_up = Synthetic(folder)
    for rank in ranks:
        made_up.seed(("ok", 0), rank=rank)
    figures = made_up.figures()
    figures.manifest.seeds.strata = strata
    return figures.files, figures.manifest


def adoption(files, manifest, values):
    return WeightedSeeds(files, manifest).adoption(values)


def by_row(values):
    return (
        pl.DataFrame({"value": values}, {"value": pl.Boolean})
        .with_row_index("seed_row", 1)
        .cast({"seed_row": pl.Int64})
    )


def test_a_plain_list_gets_wilsons_interval(tmp_path):
    found = adoption(*wave_of(tmp_path, range(1, 301)), by_row([True] * 81 + [False] * 182 + [None] * 7))
    assert found.overall == Share(81, 263, pytest.approx(81 / 263), pytest.approx((0.2553, 0.3662), abs=5e-5))
    buckets = [(each.first, each.last, each.adoption.count, each.adoption.denominator) for each in found.by_rank]
    assert buckets == [(1, 10, 10, 10), (11, 100, 71, 90), (101, 300, 0, 163)]
    assert (found.unknown, found.weights) == (37, "none")
    assert msgspec.json.decode(msgspec.json.encode(found), type=Adoption) == found


def test_a_seed_has_it_if_any_of_its_rows_does(tmp_path):
    wave = wave_of(tmp_path, [None] * 4)
    rows = pl.LazyFrame({"seed_row": [1, 1, 1, 2, 2, 3], "value": [False, True, True, None, False, None]})
    found = adoption(*wave, rows)
    assert (found.overall.count, found.overall.denominator, found.unknown, found.by_rank) == (1, 2, 2, [])
    assert adoption(*wave, rows.clear()).overall == Share(0, 0, None, (0, 1))


@pytest.mark.parametrize("ranks", [[1, 2, 3, 4, 20, 30, 40, 50], [None] * 8])
def test_a_sample_by_rank_is_weighted(tmp_path, ranks):
    """The weights are 2.5 and 22.5, so the share is 30 / 77.5, and the effective size 77.5² / 1543.75 = 3.8907."""
    wave = wave_of(tmp_path, ranks, [Stratum(1, 10, 4), Stratum(2, 90, 4)])
    found = adoption(*wave, by_row([True, True, True, False, True, False, False, None]))
    share, size = 30 / 77.5, 77.5**2 / 1543.75
    assert (found.overall.count, found.overall.denominator, found.overall.share) == (4, 7, pytest.approx(share))
    for end in found.overall.interval:  # each is where the score test just rejects
        assert abs(share - end) / (end * (1 - end) / size) ** 0.5 == pytest.approx(1.959964)
    assert found.overall.interval[0] < share < found.overall.interval[1] and found.weights == "strata"


def test_weighted_intervals_cover_the_lists_true_share(tmp_path):
    sizes, chances, draw = {2: 90, 3: 900, 4: 9000}, {2: 0.9, 3: 0.4, 4: 0.1}, random.Random(1)
    ranks = [10**power - n for power in sizes for n in range(60)]
    seeds = WeightedSeeds(*wave_of(tmp_path, ranks, [Stratum(power, size, 60) for power, size in sizes.items()]))
    truth = sum(sizes[power] * chances[power] for power in sizes) / 9990
    samples = ([draw.random() < chances[power] for power in sizes for _ in range(60)] for _ in range(150))
    intervals = [seeds.adoption(by_row(values)).overall.interval for values in samples]
    assert 0.92 < sum(low <= truth <= high for low, high in intervals) / 150 < 1


def test_the_strata_of_release_1_0_are_counted_in_the_copy_of_its_list(tmp_path):
    (source := tmp_path / "list.csv").write_text("".join(f"{n},site{n}.test\n" for n in range(1, 2001)))
    chosen = {"column": None, "top": 500, "sample": {"size": 40, "seed": 3, "by": "rank"}}
    read = read_list(source, Seeds(source="x", **chosen), strip_params=[], scratch=tmp_path / "read")
    assert read.strata == [Stratum(1, 10, 10), Stratum(2, 90, 15), Stratum(3, 400, 15)]
    ranks = pl.read_parquet(read.entries)["rank"]
    files, manifest = wave_of(tmp_path, ranks)
    manifest.seeds.selection = chosen
    unweighted = adoption(files, manifest, by_row(ranks <= 100))
    assert (unweighted.weights, unweighted.overall.share) == ("missing", 25 / 40)
    files.store.put_file(f"{layout.pinned_list(manifest.seeds.fingerprint)}/source", source)
    assert adoption(files, manifest, by_row(ranks <= 100)).overall.share == pytest.approx(100 / 500)
