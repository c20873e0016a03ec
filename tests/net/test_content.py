import gc
import gzip
import hashlib
import random
import tracemalloc
import zlib

import brotli
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net.content import Body, decode, read_response
from crawl_pipeline.net.headers import MalformedResponse
from tests.net.rig import open_descriptors

TEXT = random.Random(1).randbytes(150_000).hex().encode()
ENCODERS = [
    ("gzip", lambda data: gzip.compress(data, 1)),
    ("X-GZIP", lambda data: gzip.compress(data, 1)),
    ("deflate", lambda data: zlib.compress(data, 1)),
    ("deflate", lambda data: zlib.compress(data, 1, wbits=-15)),
    ("br", lambda data: brotli.compress(data, quality=1)),
    ("zstd", zstandard.compress),
    ("br, identity,gzip", lambda data: gzip.compress(brotli.compress(data, quality=1), 1)),
]
each_encoding = pytest.mark.parametrize(("name", "encode"), ENCODERS, ids=[name for name, _ in ENCODERS])


@each_encoding
def test_limits(name, encode):
    encoded = encode(TEXT)
    assert decode([encoded[:1], encoded[1:]], name, len(TEXT)) == (TEXT, False)
    assert decode([encoded], name, len(TEXT) - 1) == (TEXT[:-1], True)
    assert decode([encoded], name, 10) == (TEXT[:10], True)
    assert decode([encoded], name, 0) == (b"", True)


@each_encoding
def test_trailing_junk(name, encode):
    assert decode([encode(TEXT), b"\n<!-- junk -->"], name, 10**6) == (TEXT, False)
    assert decode([encode(b"hello"), b"\r\n"], name, 10**6) == (b"hello", False)


@each_encoding
def test_a_cut_stream_gives_its_beginning(name, encode):
    data, cut = decode([encode(TEXT)[:-2000]], name, 10**6)
    assert len(data) > 100_000 and TEXT.startswith(data) and not cut


@each_encoding
def test_a_bomb_stops_in_bounded_memory(name, encode):
    bomb = encode(bytes(30_000_000))
    tracemalloc.start()
    try:
        assert decode([bomb], name, 100_000) == (bytes(100_000), True)
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["gzip", "deflate", "br", "zstd", "gzip, br", "none", "utf-8", "", None])
@pytest.mark.parametrize(
    "plain",
    [b"", b"hello", b"{}", b"3 items", b"User-agent: *\nDisallow: /", b"<p>caf\xe9</p>" * 9, b"\x89PNG\r\n" * 9],
)
def test_a_wrong_encoding_leaves_the_bytes(name, plain):
    assert decode([plain], name, 1000) == (plain, False)


def test_members_follow_one_another():
    assert decode([gzip.compress(b"he"), gzip.compress(b"llo")], "gzip", 9) == (b"hello", False)
    skippable = b"\x50\x2a\x4d\x18\x01\0\0\0x"
    assert decode([skippable, zstandard.compress(b"he"), zstandard.compress(b"llo")], "zstd", 9) == (b"hello", False)
    assert decode([gzip.compress(b"") * 11_000], "gzip", 9) == (b"", True)


def test_a_wrong_checksum_loses_nothing():
    assert decode([gzip.compress(TEXT)[:-8], bytes(8)], "gzip", 10**6) == (TEXT, False)


@given(st.sampled_from(ENCODERS), st.binary(max_size=200), st.integers(0, 250))
def test_round_trip(encoder, data, limit):
    name, encode = encoder
    assert decode([encode(data)], name, limit) == (data[:limit], len(data) > limit)


@given(st.sampled_from(ENCODERS), st.integers(0, 60), st.binary(max_size=30), st.integers(0, 100))
def test_damage_never_raises(encoder, at, junk, limit):
    name, encode = encoder
    encoded = encode(b"hello, world " * 9)
    assert len(decode([encoded[:at], junk, encoded[at + 1 :]], name, limit).data) <= limit


def test_a_stored_response():
    packed = gzip.compress(TEXT, 0)
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Encoding: gzip\r\n\r\n"
    stored = read_response(iter([head[:9], head[9:], b"%x\r\n" % len(packed), packed, b"\r\n0\r\n\r\n"]))
    assert (stored.status, stored.header("content-encoding"), stored.header("etag")) == (200, "gzip", None)
    assert stored.payload_sha1 == hashlib.sha1(packed).digest()
    assert stored.content(10**6) == (TEXT, False)
    assert b"".join(stored.payload()) == packed


@pytest.mark.parametrize("ending", [b"", b"\r\n", b"\r\n\r\n"])
def test_a_stored_head_alone(ending):
    stored = read_response(b"HTTP/1.1 200 OK\r\nContent-Length: 5" + ending)
    assert (stored.header("content-length"), stored.content(9)) == ("5", (b"", False))


@pytest.mark.parametrize("block", [b"", b"hello", b"GET / HTTP/1.1\r\n\r\n"])
def test_a_block_that_is_no_response(block):
    with pytest.raises(MalformedResponse):
        read_response(block)


def test_a_large_body_moves_to_a_nameless_file_and_frees_it(tmp_path):
    gc.collect()
    before = open_descriptors()
    body = Body(tmp_path)
    body.write(TEXT[:1000])
    assert open_descriptors() == before
    body.write(TEXT[1000:])
    body.write(b"end")
    assert open_descriptors() == before + 1 and not list(tmp_path.iterdir())
    assert b"".join(body.chunks()) == b"".join(body.chunks()) == TEXT + b"end" and len(body) == len(TEXT) + 3
    del body
    assert open_descriptors() == before


def test_a_body_that_cannot_be_kept_is_our_fault(tmp_path):
    with pytest.raises(OwnFault, match="missing"):
        Body(tmp_path / "missing").write(TEXT)
