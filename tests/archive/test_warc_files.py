import functools
import hashlib
import random
from base64 import b32encode
from collections import Counter

from fastwarc.warc import ArchiveIterator as FastIterator
from warcio.archiveiterator import ArchiveIterator

from crawl_pipeline.archive.writer import Packer
from crawl_pipeline.crawl import recorder
from crawl_pipeline.demo.answers import redirect, reply
from crawl_pipeline.stages import warc_files


def body_of(path):
    return random.Random(path).randbytes(400_000 if path == "/0" else 3000)


def test_two_other_libraries_read_back_what_was_served(web, study):
    web.site("a.test", {"/old": redirect("/1"), "*": lambda hit: reply(body_of(hit.path))})
    wave = study(["https://a.test/0", "https://a.test/old"]).crawl()
    (path,) = wave.folder.glob("warc/*.warc.gz")

    with path.open("rb") as file:
        checked = [record.verify_block_digest() for record in FastIterator(file, parse_http=False)]
    assert checked == [True] * (1 + 2 * len(web.hits))
    with path.open("rb") as file:
        info, *records = [
            (r.rec_headers, r.content_stream().read()) for r in ArchiveIterator(file, check_digests="raise")
        ]
    assert (info[0].protocol, info[0]["WARC-Type"], info[0]["WARC-Filename"]) == ("WARC/1.1", "warcinfo", path.name)
    for (request, _), (response, _) in zip(records[::2], records[1::2], strict=True):
        assert (request["WARC-Concurrent-To"], response["WARC-IP-Address"]) == (response["WARC-Record-ID"], "127.0.0.1")
    bodies = {headers["WARC-Target-URI"]: body for headers, body in records[1::2]}
    assert bodies["https://a.test/0"] == body_of("/0") and bodies["https://a.test/1"] == body_of("/1")
    (row,) = wave.table("index").filter(url="https://a.test/0").to_dicts()
    assert row["content_digest"] == b32encode(hashlib.sha1(body_of("/0")).digest()).decode()
    assert (row["url_surtkey"], row["url_host_registered_domain"], row["fetch_status"]) == ("test,a)/0", "a.test", 200)


def test_many_segments_are_packed_into_files_of_bounded_size(web, study, monkeypatch):
    monkeypatch.setattr(recorder, "SEAL_CAPTURES", 1)
    monkeypatch.setattr(warc_files, "Packer", functools.partial(Packer, limit=20_000))
    web.site("a.test", {"*": lambda hit: reply(body_of(hit.path))})
    wave = study([f"http://a.test/{n}" for n in range(1, 40)], politeness={"delay": "0.03s"}).crawl()

    sizes = [file.size for file in wave.manifest.files if file.path.startswith("warc/")]
    assert len(sizes) > 5 and max(sizes) <= 20_000 and wave.problems() == []
    assert all(wave.body(f"http://a.test/{n}") == body_of(f"/{n}") for n in range(1, 40))
    lines = wave.read("cdxj/index.cdxj").splitlines()
    assert (
        lines == sorted(lines) and set(Counter(line.split()[0] for line in lines).values()) == {1} and len(lines) == 40
    )
