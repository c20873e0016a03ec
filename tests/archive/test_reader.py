import gzip
import random
import shutil
from dataclasses import replace

import pytest

from crawl_pipeline.archive import reader
from crawl_pipeline.archive.reader import ArchiveReader, Damaged, Place
from crawl_pipeline.demo.answers import in_turn, reply
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.ledger.changes import Original
from crawl_pipeline.storage.store.base import Missing
from crawl_pipeline.storage.store.local import LocalStore


class CountingStore(LocalStore):
    def __init__(self, folder):
        super().__init__(folder)
        self.requests = []

    def read(self, key, offset=0, length=None):
        self.requests.append(Place(key, offset, length))
        return super().read(key, offset, length)


@pytest.fixture
def store(tmp_path):
    return CountingStore(tmp_path)


def write_warc(store, key, bodies):
    """Returns the place of each body's record."""
    data, places = b"", []
    for body in bodies:
        block = b"HTTP/1.1 200 OK\r\n\r\n" + body
        head = b"WARC/1.1\r\nWARC-Type: response\r\nWARC-Target-URI: http://a.test/\r\nContent-Length: %d\r\n\r\n"
        member = gzip.compress(head % len(block) + block + b"\r\n\r\n", 1)
        places.append(Place(key, len(data), len(member)))
        data += member
    store.put(key, data)
    return places


def body_or_fault(record):
    try:
        return b"".join(record.response().payload())
    except (Missing, Damaged) as fault:
        return type(fault)


def read_all(store, places, limit=None):
    return [body_or_fault(record) for _, record in ArchiveReader(store).read_many(places, lambda each: each, limit)]


def test_neighbours_share_a_request(store):
    first, second = (write_warc(store, key, [b"a", b"b", b"c"]) for key in ("one", "two"))
    assert read_all(store, [first[0], first[2], *second]) == [b"a", b"c", b"a", b"b", b"c"]
    assert [request.key for request in store.requests] == ["one", "two"]


def test_a_long_gap_is_not_read(store):
    before, _, after = write_warc(store, "one", [b"a", random.Random(0).randbytes(reader.MAX_GAP), b"c"])
    assert read_all(store, [before, after]) == [b"a", b"c"]
    assert store.requests == [before, after]


def test_requests_are_bounded_and_made_only_when_needed(store, monkeypatch):
    places = write_warc(store, "one", [b"same"] * 9)
    monkeypatch.setattr(reader, "MAX_BATCH", 3 * places[0].length)
    records = ArchiveReader(store).read_many(range(9), places.__getitem__)
    assert next(records)[0] == 0 and len(store.requests) == 1
    assert [item for item, _ in records] == list(range(1, 9))
    assert [request.length for request in store.requests] == [reader.MAX_BATCH] * 3


def test_a_limit_gives_the_start_of_a_long_record(store):
    long = random.Random(0).randbytes(500_000)
    places = write_warc(store, "one", [b"short", long])
    whole, start = read_all(store, places, limit=100_000)
    assert whole == b"short" and len(start) > 50_000 and long.startswith(start)
    assert store.requests == [("one", 0, places[1].offset + 100_000)]


def test_a_body_that_packs_well_is_whole(store):
    assert read_all(store, write_warc(store, "one", [bytes(5 * 2**20)])) == [bytes(5 * 2**20)]


def test_a_missing_or_short_file_is_named_and_costs_only_its_lost_records(store):
    places = write_warc(store, "one", [b"a", b"b", b"c"])
    store.put("one", store.get("one")[: places[2].offset - 1])
    assert read_all(store, [Place("gone", 0, 9), *places]) == [Missing, b"a", Damaged, Damaged]
    with pytest.raises(Missing, match="gone is missing"):
        ArchiveReader(store).read(Place("gone", 0, 9)).member()
    with pytest.raises(Damaged, match="one is shorter than its index says"):
        ArchiveReader(store).read(places[1]).member()


@pytest.mark.parametrize("at", [0, 30, 60_000, -6])
def test_a_changed_byte_never_passes_for_a_body(store, at):
    (place,) = write_warc(store, "one", [random.Random(0).randbytes(100_000)])
    data = bytearray(store.get("one"))
    data[at] ^= 0xFF
    store.put("one", bytes(data))
    with pytest.raises(Damaged, match=r"offset 0 of .*one is damaged"):
        ArchiveReader(store).read(place).response()


def test_a_failing_store_is_not_taken_for_a_lost_record(store, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OwnFault) as raised:
        read_all(store, [Place("loop", 0, 9)])
    assert not isinstance(raised.value, Missing | Damaged)


@pytest.mark.parametrize("seed", range(30))
def test_batches_give_what_single_reads_give(store, monkeypatch, seed):
    chance, expected = random.Random(seed), {}
    monkeypatch.setattr(reader, "MAX_GAP", chance.choice([0, 300, 5000]))
    monkeypatch.setattr(reader, "MAX_BATCH", chance.choice([1, 1000, 50_000]))
    for key in ("whole", "short", "gone"):
        bodies = [chance.randbytes(chance.randrange(600)) for _ in range(12)]
        expected |= zip(write_warc(store, key, bodies), bodies, strict=True)
    end = chance.randrange(len(store.get("short")))
    store.put("short", store.get("short")[:end])
    store.delete(["gone"])
    expected |= {place: Missing for place in expected if place.key == "gone"}
    expected |= {place: Damaged for place in expected if place.key == "short" and place.offset + place.length > end}

    places = chance.choices(list(expected), k=40)
    if seed % 2:
        places.sort()
    singly = [body_or_fault(ArchiveReader(store).read(place)) for place in places]
    assert read_all(store, places) == singly == [expected[place] for place in places]
    assert all(request.length <= reader.MAX_BATCH or request in expected for request in store.requests)


def test_revisits_are_located_alike_in_every_form_and_resolved(web, study, tmp_path):
    packed = reply(gzip.compress(b"tagged"), etag='"1"', content_encoding="gzip", x_kept="old", x_fresh="old")
    routes = {
        "/tagged": in_turn(packed, b"HTTP/1.1 304 Not Modified\r\nX-Fresh: new\r\nContent-Length: 0\r\n\r\n"),
        "/same": in_turn(reply("same", x_kept="old"), reply("same", x_fresh="new")),
        "/edited": in_turn(reply("before"), reply("after")),
    }
    web.site("a.test", routes)
    urls = [f"http://a.test{path}" for path in routes]
    trial = study([*urls, "http://nowhere.test/"], revisit=True)
    first, second = trial.crawl("w1"), trial.crawl("w2")
    archive, index = second.files.archive, second.table("index")
    rows = [index.filter(url=url).row(0, named=True) for url in urls]

    bodies = [
        wave.files.archive.place_of(wave.row(url)) for wave, url in zip([first, first, second], urls, strict=True)
    ]
    assert [archive.body_of(row) for row in rows] == bodies
    outcomes = archive.with_bodies(second.table("outcomes").sort("seed_row"), index.lazy())
    assert [Place.of(row) for row in outcomes.to_dicts()] == [*bodies, (None, None, None)]
    for url, body in zip(urls, bodies, strict=True):
        (row,) = index.filter(url=url).select(**archive.body_columns()).to_dicts()
        assert Place(row.pop("key"), row["offset"], row["length"]) == body
        assert archive.place_of_original(Original(**row, digest="", content_type=None, size=0)) == body

    shutil.move(second.folder.parent, tmp_path / "moved")
    keys = {path: f"w2/{path}" for path in archive.keys}
    responses = [replace(archive, store=LocalStore(tmp_path / "moved"), keys=keys, waves="").response(r) for r in rows]
    assert [(r.status, r.content(99).data, r.header("x-kept"), r.header("x-fresh")) for r in responses] == [
        (200, b"tagged", "old", "new"),
        (200, b"same", None, "new"),
        (200, b"after", None, None),
    ]
    assert responses[0].header("content-length") == str(len(gzip.compress(b"tagged")))
