"""What every store promises, on a folder, moto and SeaweedFS."""

import hashlib
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import polars as pl
import pytest

from crawl_pipeline.storage.store.base import CHUNK, Conflict, Missing, StoredFile
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.study import StudySettings


@pytest.fixture
def store(store_url):
    return open_store(StudySettings(name="study", contact="mailto:a@example.org", seeds="seeds.txt", store=store_url))


def contents(store, prefix=""):
    return {key.removeprefix(prefix): store.get(key) for key, _ in store.list(prefix)}


def test_an_empty_store_holds_nothing(store, store_url, tmp_path):
    assert store.location() == f"{store_url}/study"
    assert store.location("a/b") == f"{store_url}/study/a/b"
    assert (store.get("a/b"), store.get_versioned("a/b")) == (None, None)
    assert (list(store.list("")), store.folders(""), store.folders("a")) == ([], [], [])
    assert store.free_bytes() is None if store.is_remote else store.free_bytes() > 0
    store.delete(["a/b"])
    store.delete_prefix("a")
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(Missing, match="a/b is missing"):
        list(store.read("a/b"))
    with pytest.raises(Missing), store.open("a/b"):
        pass
    with pytest.raises(Missing), store.local_copy("a/b", tmp_path):
        pass
    assert list(tmp_path.iterdir()) == []


def test_put_replaces(store):
    for key in ("a/b", "a/é +%20&=.json"):
        for data in (b"one", b"", b"two"):
            store.put(key, data)
            assert store.get(key) == b"".join(store.read(key)) == data
    assert list(store.list("a")) == [("a/b", 3), ("a/é +%20&=.json", 3)]


def test_keys_stay_inside_the_study(store):
    for key in ("", "/a", "../a", "a/../../b", "a//b", "a/.unfinished-1"):
        with pytest.raises(ValueError, match="not a key"):
            store.put(key, b"")
        with pytest.raises(ValueError, match="not a key"):
            store.delete_prefix(key)


def test_swap_needs_the_present_version(store):
    first = store.swap("work/head", b"1", None)
    assert store.get_versioned("work/head") == (b"1", first)
    second = store.swap("work/head", b"2", first)
    for stale in (None, first):
        with pytest.raises(Conflict):
            store.swap("work/head", b"3", stale)
    assert store.get_versioned("work/head") == (b"2", second)
    store.delete_prefix("work")
    with pytest.raises(Conflict):
        store.swap("work/head", b"4", second)
    assert contents(store) == {}


RACER = """
import sys
from crawl_pipeline.storage.store.base import Conflict
from crawl_pipeline.storage.store.schemes import store_at

location, name, rounds = sys.argv[1:]
store = store_at(location)
print(flush=True)
sys.stdin.read()
done = 0
while done < int(rounds):
    data, version = store.get_versioned("log") or (b"", None)
    try:
        store.swap("log", data + name.encode(), version)
        done += 1
    except Conflict:
        pass
"""


def test_racing_processes_lose_no_swap(store):
    rounds = 5 if store.is_remote else 50
    command = [sys.executable, "-c", RACER, store.location()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racers = [subprocess.Popen([*command, name, str(rounds)], **pipes) for name in "abc"]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert sorted(store.get("log").decode()) == sorted("abc" * rounds)


def test_one_of_many_threads_creates_a_key(store):
    def create(number):
        try:
            store.swap("work/head", b"%d" % number, None)
        except Conflict:
            return None
        return b"%d" % number

    with ThreadPoolExecutor(8) as pool:
        assert [winner for winner in pool.map(create, range(8)) if winner] == [store.get("work/head")]


def test_a_large_file_streams_in_and_out(store, tmp_path):
    data = random.Random(1).randbytes((9 << 20) + 7)
    with store.writer("big") as writer:
        for start in range(0, len(data), 3_000_001):
            writer.write(data[start : start + 3_000_001])
        assert writer.size == len(data)
        assert contents(store) == {}
    assert writer.file == StoredFile("big", len(data), hashlib.sha256(data).hexdigest())
    chunks = list(store.read("big"))
    assert b"".join(chunks) == data
    assert max(map(len, chunks)) <= CHUNK
    with store.open("big") as file:
        assert (file.read(5), file.tell()) == (data[:5], 5)
        assert file.read() == data[5:]
    with store.local_copy("big", tmp_path / "scratch") as path:
        assert path.read_bytes() == data
    assert list(tmp_path.glob("scratch/*")) == []


def test_reading_a_part(store):
    store.put("digits", b"0123456789")
    for offset, length in [(0, 3), (4, None), (4, 2), (9, 1), (8, 50), (10, None), (11, 3), (0, 0), (3, 0)]:
        assert b"".join(store.read("digits", offset, length)) == b"0123456789"[offset:][:length]


def test_a_failed_writer_changes_nothing(store):
    store.put("file", b"old")
    with pytest.raises(OSError, match="the caller's own"), store.writer("file") as writer:
        writer.write(bytes(9 << 20))
        raise OSError("the caller's own")
    assert contents(store) == {"file": b"old"}


def test_put_file_leaves_its_source(store, tmp_path):
    source = tmp_path / "source"
    source.write_bytes(b"new")
    store.put("a/file", b"older")
    for _ in range(2):
        assert store.put_listed("a/file", source) == StoredFile("a/file", 3, hashlib.sha256(b"new").hexdigest())
    source.unlink()
    assert contents(store) == {"a/file": b"new"}


def test_listings_are_sorted_and_keep_to_their_folder(store):
    keys = ["w/1/a.txt", "w/1/a/b", "w/1/a0", "w/1-x/c", "w/10/d", "w/gone/e", "w/file"]
    for key in keys:
        store.put(key, key.encode())
    store.delete(iter(["w/gone/e", "w/never"]))
    keys.remove("w/gone/e")
    assert list(store.list("")) == [(key, len(key)) for key in sorted(keys)]
    assert [key for key, _ in store.list("w/1")] == [key for key, _ in store.list("w/1/")] == keys[:3]
    assert store.folders("w") == ["1", "1-x", "10"]
    store.delete_prefix("w/1")
    assert sorted(contents(store)) == ["w/1-x/c", "w/10/d", "w/file"]


def test_all_of_a_folder_is_read_as_it_now_is(store):
    assert store.get_all("heads") == {}
    for key in ("heads/a", "heads/b", "heads/c", "heads-not/a"):
        store.put(key, b"old")
    assert store.get_all("heads") == dict.fromkeys(["heads/a", "heads/b", "heads/c"], b"old")

    store.put("heads/a", b"new")
    store.put("heads/d", b"new")
    store.delete(["heads/b"])
    assert store.get_all("heads") == {"heads/a": b"new", "heads/c": b"old", "heads/d": b"new"}


def test_a_stamp_changes_with_its_file_unless_the_store_gives_none(store):
    assert store.stamps("w", "m") == {}
    for key in ("w/1/m", "w/2/m", "w/3/other", "w/file"):
        store.put(key, b"x")
    before = store.stamps("w", "m")
    store.put("w/2/m", b"longer")
    after = store.stamps("w", "m")
    if store.is_remote:
        assert before == after == dict.fromkeys("123")
    else:
        assert {folder: after[folder] == stamp for folder, stamp in before.items()} == {"1": True, "2": False}


def test_threads_may_race_to_delete_a_prefix(store):
    for number in range(20):
        store.put(f"work/{number % 4}/{number}", b"x")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store.delete_prefix, ["work"] * 4))
    assert (contents(store), store.folders("")) == ({}, [])


FILES = {"warc/0.warc.gz": "work/w/a", "report.html": "work/w/b"}
PUBLISHED = {"warc/0.warc.gz": b"a", "report.html": b"b", "manifest.json": b"first"}


@pytest.fixture
def committed(store):
    store.put("work/w/a", b"a")
    store.put("work/w/b", b"b")
    store.put("work/w/m", b"first")
    return store


@pytest.mark.usefixtures("committed")
class TestPublishing:
    def test_the_folder_holds_exactly_the_files(self, store):
        store.put("waves/w/warc/stray", b"from an earlier attempt")
        store.put("waves/w/report.html", b"from an earlier attempt")
        store.put("waves/w2/other", b"")
        store.publish("waves/w", FILES, "work/w/m")
        assert contents(store, "work/w/") == {"a": b"a", "b": b"b", "m": b"first"}
        store.delete_prefix("work/w")
        store.publish("waves/w", {"other": "work/w/a"}, "work/w/b")
        assert contents(store, "waves/w/") == PUBLISHED
        assert store.folders("waves") == ["w", "w2"]

    def test_a_missing_source_gives_no_manifest(self, store):
        with pytest.raises(Missing, match="work/w/c"):
            store.publish("waves/w", FILES | {"c": "work/w/c"}, "work/w/m")
        assert store.get("waves/w/manifest.json") is None

    def test_publishers_may_race_and_clear_the_sources(self, store):
        def finish(_):
            store.publish("waves/w", FILES, "work/w/m")
            store.delete_prefix("work/w")

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(finish, range(4)))
        assert contents(store) == {f"waves/w/{name}": data for name, data in PUBLISHED.items()}

    def test_amending_needs_the_present_manifest(self, store):
        more = {"pages/0": "work/w/b"}
        with pytest.raises(Conflict):
            store.amend("waves/w", more, b"second", b"first")
        store.publish("waves/w", FILES, "work/w/m")
        with pytest.raises(Conflict):
            store.amend("waves/w", more, b"second", b"other")
        assert contents(store, "waves/w/") == PUBLISHED
        store.amend("waves/w", more, b"second", b"first")
        assert contents(store, "waves/w/") == PUBLISHED | {"pages/0": b"b", "manifest.json": b"second"}


def test_polars_can_scan_a_location(store):
    table = BytesIO()
    pl.DataFrame({"n": [1, 2]}).write_parquet(table)
    store.put("outcomes/0.parquet", table.getvalue())
    scan = pl.scan_parquet(store.location("outcomes/*.parquet"), storage_options=store.scan_options())
    assert scan.collect()["n"].to_list() == [1, 2]
