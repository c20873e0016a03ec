import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.archive.segments import SegmentReader
from crawl_pipeline.archive.writer import write_rendering
from crawl_pipeline.storage.ledger.changes import Captured
from crawl_pipeline.storage.ledger.journal import Segment
from crawl_pipeline.storage.store.base import CHUNK
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.storage.wave.heads import SealedSegment

PAGE = Captured("http://a.test/", "seed", 0, 0, 200, None, None, "", 0, None, "", 0, 0, 0)
_GZIP_HEADER = 10


@pytest.mark.parametrize("has_crc", [True, False])
@given(which=st.integers(0, 2), place=st.integers(0, 10**6))
def test_a_changed_byte_condemns_its_own_capture_alone(tmp_path_factory, has_crc, which, place):
    folder = tmp_path_factory.getbasetemp()
    segment = Segment(folder, 0)
    captures = [write_rendering(segment, PAGE, "dom", os.urandom(size)) for size in (10, CHUNK, 2000)]
    segment.close()
    hit = captures[which]
    # A member's own CRC does not cover its header, most of which no reader heeds.
    at = hit.offset + max(place % hit.length, 0 if has_crc else _GZIP_HEADER)
    stored = bytearray((path := folder / "0000000.warc.gz").read_bytes())
    stored[at] ^= 0xFF
    path.write_bytes(stored)
    for capture in () if has_crc else captures:
        capture.crc = None

    read = bytearray()
    with SegmentReader(LocalStore(folder), SealedSegment(0, path.name, "")) as reader:
        assert [capture for capture in captures if not reader.check(capture, read.extend)] == [hit]
    assert read == stored
