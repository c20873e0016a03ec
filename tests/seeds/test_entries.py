from collections import Counter
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from publicsuffixlist import PSLFILE

from crawl_pipeline.policy.sites import shard_of
from crawl_pipeline.seeds import split_into_shards
from crawl_pipeline.seeds.addresses import read_address, with_addresses
from crawl_pipeline.seeds.cells import as_ranks

LONG = "".join(f"{rank},www.site{rank % 450}.test\n" for rank in range(1, 601)) + "601,not a domain\n"


@pytest.mark.parametrize(
    ("text", "url", "bare"),
    [
        ("A.test", "https://a.test/", True),
        ("a.test:8080/x#y", "https://a.test:8080/x", True),
        ("//a.test", "https://a.test/", True),
        ("127.0.0.1", "https://127.0.0.1/", True),
        ("[::1]:81", "https://[::1]:81/", True),
        ("localhost:81", "https://localhost:81/", True),
        ("http://intranet", "http://intranet/", False),
        ("http://2130706433", "http://127.0.0.1/", False),
    ],
)
def test_valid_addresses(text, url, bare):
    address = read_address(text)
    assert (address.url, address.bare, address.detail) == (url, bare, None)


@pytest.mark.parametrize(
    "text", ["", "word", "2024", "3.14", "me@a.test", "mailto:me@a.test", "ftp://a.test", "*.a.test", "a..test", "/a.b"]
)
def test_invalid_addresses(text):
    address = read_address(text)
    assert (address.url, address.host, address.site) == (None, None, None)
    assert address.detail


def agree(texts, strip_params=()):
    fast = with_addresses(pl.DataFrame({"input": texts}).with_row_index(), strip_params).drop("index")
    assert fast.rows() == [read_address(text, strip_params) for text in texts]


def joined(pieces, separator, least):
    return st.lists(st.sampled_from(pieces), min_size=least, max_size=4).map(separator.join)


addresses = st.tuples(
    st.sampled_from(["", "", "http://", "HTTPS://", "http:", "http\u017f://", "u:p@"]),
    joined(["a", "WWW", "co", "uk", "ck", "1", "255", "01", "0x1", "-", "_", "xn--a", "\u212a", "", "b" * 62], ".", 2),
    st.sampled_from(["", "", "", "", ":", ":80", ":443", ":8080", ":08080", ":65536"]),
    st.sampled_from(["/", "/", ""]),
    joined([*"aZ/.?#&=:@;,'~^| \\é", "..", "%2e", "%41", "sid"], "", 0),
).map("".join)


@settings(max_examples=30)
@given(st.lists(addresses, min_size=20, max_size=40), st.sampled_from([(), ("sid",)]))
def test_the_fast_path_agrees_with_the_rule(texts, strip_params):
    agree(texts, strip_params)


def test_the_fast_path_agrees_on_every_character_and_public_suffix():
    shapes = ["a{}b.test", "a.test{}", "a.test/{}", "a.test/x?{}", "a.{}", "1.2.3.{}", "http://1.2.3.4:808{}"]
    agree([shape.format(chr(code)) for shape in shapes for code in range(128)])
    rules = [line for line in Path(PSLFILE).read_text("utf-8").splitlines() if line and not line.startswith("//")]
    agree([prefix + rule.lstrip("!*.") for rule in rules for prefix in ("", "a.b.")])


def test_ranks_as_spreadsheets_show_them():
    cells = ["1000", "1,000", "1.000", "1\u202f000", "1'000", "1000.0", "1000,00", "1,000.00", "1E+03"]
    cells += ["\uff11\uff10\uff10\uff10", "\uff11\uff0c\uff10\uff10\uff10"]
    others = ["", "1.5", "-1", "n/a", "NaN", "inf", "1e30"]
    ranks = as_ranks(pl.Series(cells + others)).to_list()
    assert ranks == [1000] * len(cells) + [None] * len(others)


def test_every_row_is_kept_with_its_problem(read):
    seeds = read("a.test\nftp://u:secret@b.test\nhttps://A.test/?sid=1\nhttp://u:secret@www.c.test\n", ["sid"])
    assert seeds.entries.drop("seed_row", "rank", "columns").rows() == [
        ("a.test", "https://a.test/", "a.test", "a.test", True, None, None, None),
        ("ftp://b.test", None, None, None, False, None, "invalid_url", "the scheme is not http or https"),
        ("https://A.test/?sid=1", "https://a.test/", "a.test", "a.test", False, None, "duplicate", "same as row 1"),
        ("http://www.c.test", "http://www.c.test/", "www.c.test", "c.test", False, "u:secret", None, None),
    ]


def test_the_fingerprint_follows_the_entries(read):
    lists = ["a.test\nb.test", "b.test\na.test", "https://a.test/\nb.test", "1,a.test\n2,b.test", "a.test\nb.test\nx"]
    assert len({read(text).fingerprint for text in lists}) == len(lists)


def test_batch_sizes_change_nothing(read, request, tmp_path):
    def run(folder):
        seeds = read(LONG, sample=590)
        files = split_into_shards(seeds.path, shards=2, shuffle_seed=1, folder=tmp_path / folder)
        return seeds.fingerprint, seeds.entries.rows(), [pl.read_parquet(file.path).rows() for file in files]

    whole = run("whole")
    request.getfixturevalue("small_batches")
    assert run("batched") == whole


def test_top_goes_by_rank_and_keeps_the_order_of_the_file(read):
    text = "url,rank\nnone.test,\nc.test,5\nb.test,2\nd.test,5\na.test,1\n"
    assert read(text, top=3)["host"] == ["c.test", "b.test", "a.test"]
    assert len(read(text, top=9)["host"]) == 5
    assert read("b.test\na.test\n", top=1)["host"] == ["b.test"]


def test_a_sample_is_seeded_and_drawn_after_top(read):
    drawn = read(LONG, top=100, sample=5)["rank"]
    assert drawn == [7, 8, 22, 87, 100]  # Studies rely on the same draw in every release.
    assert read(LONG, top=100, sample={"size": 5, "seed": 1})["rank"] != drawn


def test_a_sample_by_rank_shares_out_what_small_strata_cannot_fill(read):
    ranks = read(LONG, sample={"size": 60, "by": "rank"})["rank"]
    assert Counter((rank > 10) + (rank > 100) for rank in ranks) == {0: 10, 1: 25, 2: 25}


@pytest.mark.parametrize("shards", [1, 5])
def test_each_entry_goes_to_its_shard_in_shuffled_order(read, small_batches, tmp_path, shards):
    seeds = read(LONG)
    files = split_into_shards(seeds.path, shards=shards, shuffle_seed=7, folder=tmp_path)
    frames = [pl.read_parquet(file.path) for file in files]
    assert pl.concat(frames).sort("seed_row").equals(seeds.entries)
    assert sorted(tmp_path.iterdir()) == [file.path for file in files]
    assert (files[0].failed, sum(file.skipped for file in files)) == (1, 150)
    for shard, (file, rows) in enumerate(zip(files, frames, strict=True)):
        assert file.rows == len(rows)
        assert {shard_of(site, shards) for site in rows["site"].drop_nulls()} == {shard}
        assert 220 < rows["rank"].head(len(rows) // 2).mean() < 380
    other = split_into_shards(seeds.path, shards=shards, shuffle_seed=8, folder=tmp_path / "other")
    assert not pl.read_parquet(other[0].path).equals(frames[0])


def test_empty_shards_get_a_file(read, tmp_path):
    seeds = read("a.test")
    files = split_into_shards(seeds.path, shards=3, shuffle_seed=0, folder=tmp_path)
    assert sorted(file.rows for file in files) == [0, 0, 1]
    assert all(pl.read_parquet(file.path).schema == seeds.entries.schema for file in files)
