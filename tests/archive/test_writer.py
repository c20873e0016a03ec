import gzip
import hashlib
import os
import uuid
from base64 import b32encode
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.archive import writer


@given(st.binary(max_size=20))
def test_base32_is_the_standard_one(data):
    for digest in (hashlib.sha1(data).digest(), data.rjust(20, b"\0")):
        assert writer.base32(digest) == b32encode(digest).decode()


@given(st.integers(0, 4 * 10**15))
def test_a_date_is_cut_to_the_millisecond(microseconds):
    moment = microseconds / 1e6
    expected = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    assert writer.warc_date(moment) == expected


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("size", [1, 1024, 1025, 65_535, 65_536])
def test_a_record_of_any_size_is_one_gzip_member(size, is_packed):
    record = os.urandom(size)
    assert gzip.decompress(writer._member(record, is_packed=is_packed)) == record


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_worker_makes_record_ids_of_its_own():
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.write(writing, writer._new_id().encode())
        os._exit(0)
    os.waitpid(child, 0)
    ids = {uuid.UUID(text.strip("<>")) for text in (os.read(reading, 100).decode(), writer._new_id())}
    os.close(reading), os.close(writing)
    assert [each.version for each in ids] == [4, 4]
