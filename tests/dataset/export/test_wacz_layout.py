import gzip
import hashlib
import io
import json
import re
import struct
import time
import zipfile

import pytest
from warcio.archiveiterator import ArchiveIterator

from crawl_pipeline.dataset.export import wacz
from crawl_pipeline.demo.answers import page
from tests.dataset.export.commands import command, output, tagged


def exported(trial, path):
    output("export", trial.file, "-o", path)
    with zipfile.ZipFile(path) as archive:
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}
        return {name: archive.read(name) for name in archive.namelist()}


def digits(date):
    return re.sub(r"\D", "", date)[:14]


def indexed(files):
    """Each line's fields and the record that it points at, found as a reader does: through the list of blocks."""
    for block in files["indexes/index.idx"].splitlines()[1:]:
        key, stamp, place = block.split(b" ", 2)
        place = json.loads(place)
        lines = gzip.decompress(files["indexes/index.cdx.gz"][place["offset"] :][: place["length"]]).splitlines()
        assert lines[0].startswith(key + b" " + stamp)
        for line in lines:
            fields = json.loads(line.split(b" ", 2)[2])
            member = files[f"archive/{fields['filename']}"][int(fields["offset"]) :][: int(fields["length"])]
            record = next(iter(ArchiveIterator(io.BytesIO(member))))
            assert record.rec_headers["WARC-Target-URI"] == fields["url"]
            assert digits(record.rec_headers["WARC-Date"]) == line.split()[1].decode()
            yield fields, record


def test_the_package_lists_and_indexes_what_it_holds(trial, tmp_path, monkeypatch):
    monkeypatch.setattr(wacz, "_LINES_PER_BLOCK", 2)
    files = exported(trial, tmp_path / "w2.wacz")
    listed = {each["path"]: each["hash"] for each in json.loads(files["datapackage.json"])["resources"]}
    held = {path: data for path, data in files.items() if not path.startswith("datapackage")}
    assert listed == {path: f"sha256:{hashlib.sha256(data).hexdigest()}" for path, data in held.items()}
    assert [fields["url"] for fields, _ in indexed(files)] == [f"http://a.test/{p}" for p in ("", "b", "robots.txt")]
    assert [json.loads(line)["url"] for line in files["pages/pages.jsonl"].splitlines()[1:]] == ["http://a.test/"]


@pytest.mark.parametrize("limit", [zipfile.ZIP64_LIMIT, 200, 1000])
def test_only_a_large_member_has_a_zip64_field_in_its_own_header(trial, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", limit)
    files = exported(trial, path := tmp_path / "w2.wacz")
    assert len(list(indexed(files))) == 3
    for member in zipfile.ZipFile(path).infolist():
        (own_fields,) = struct.unpack_from("<H", path.read_bytes(), member.header_offset + 28)
        assert bool(own_fields) == (member.file_size > limit) and (member.extra or not own_fields)


def test_a_later_wave_brings_the_originals_that_it_needs(web, study, store_url, tmp_path):
    trial = study(["http://a.test/old", "http://a.test/edited"], revisit=True, extract=True, store=store_url)
    for wave, text in (("w1", "First"), ("w2", "Second"), ("w3", "Second")):
        web.site("a.test", {"/old": tagged("<title>Old</title>"), "/edited": page(text)})
        trial.crawl(wave)
        time.sleep(1 if wave == "w2" else 0)  # index lines have whole seconds
    files = exported(trial, tmp_path / "w3.wacz")
    bodies = {(f["url"], f["status"], r.content_stream().read()) for f, r in indexed(files) if "robots" not in f["url"]}
    assert bodies == {
        ("http://a.test/old", "200", b"<title>Old</title>"),
        ("http://a.test/edited", "200", page("Second").partition(b"\r\n\r\n")[2]),
    }
    assert not any(b"First" in gzip.decompress(data) for name, data in files.items() if name.endswith(".warc.gz"))
    pages = [json.loads(line) for line in files["pages/pages.jsonl"].splitlines()[1:]]
    assert {each["title"] for each in pages} == {"Old", "Second"}
    times = {fields["url"]: digits(record.rec_headers["WARC-Date"]) for fields, record in indexed(files)}
    assert all(digits(each["ts"]) == times[each["url"]] for each in pages)

    trial.context().store.delete_prefix("waves/w1")
    ended = command("export", trial.file, "-o", tmp_path / "again.wacz")
    assert ended.status == 1 and "waves/w1/manifest.json is missing" in ended.err


def test_a_wave_without_records_has_no_archive(study, tmp_path):
    trial = study(["http://nowhere.test/"])
    trial.crawl()
    assert "no archive" in command("export", trial.file, "-o", tmp_path / "none.wacz").err
