"""Coverage-guided fuzzing of the response parser and of content decoding.

pip install atheris
python benchmarks/fuzz_parser.py -max_total_time=120 -timeout=5 -artifact_prefix=/tmp/
"""

import gzip
import hashlib
import sys
import tempfile
import zlib
from pathlib import Path

import atheris
import brotli
import zstandard

with atheris.instrument_imports(include=["crawl_pipeline"]):
    from crawl_pipeline.net.content import decode, read_response
    from crawl_pipeline.net.headers import MalformedResponse
    from crawl_pipeline.net.parser import ResponseParser

TEXT = b"<p>hello, hello, hello</p>" * 4
ENCODED = {
    "gzip": gzip.compress(TEXT) * 2,
    "deflate": zlib.compress(TEXT),
    "br": brotli.compress(TEXT),
    "zstd": zstandard.compress(TEXT) * 2,
    "deflate, gzip": gzip.compress(zlib.compress(TEXT, wbits=-15)),
}
RESPONSES = [
    b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nContent-Length: 2, 5\r\nConnection: close\r\n\r\nhello",
    b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200\nTransfer-Encoding: chunked\n\n2;a=b\r\nhe\r\n0x3\nllo\n0\r\nA: b\r\n\r\n",
    b"\r\nhttp/1.0 301 Moved\r\nLocation: /caf\xe9\r\n folded\r\n",
    b"HTTP/1.1 204 None\r\nContent-Length: 1\r\n\r\nx",
    *(b"HTTP/1.0 200 OK\r\nContent-Encoding: %s\r\n\r\n%s" % (name.encode(), body) for name, body in ENCODED.items()),
]


def parse(data: bytes, step: int, limit: int) -> tuple:
    wire, payload = bytearray(), bytearray()
    parser = ResponseParser(wire.extend, payload.extend, limit)
    try:
        for start in range(0, len(data), step):
            parser.feed(data[start : start + step])
        ending = parser.reusable, parser.finish(closed=True), parser.capped
    except MalformedResponse as error:
        ending = (str(error),)
    return parser.head, bytes(wire), bytes(payload), ending


def check(data: bytes) -> None:
    """The first two bytes choose how the rest is split, and the size limit."""
    if len(data) < 2:
        return
    step, limit, response = data[0] + 1, data[1] * 4, data[2:]
    head, wire, payload, _ = whole = parse(response, len(data), limit)
    assert parse(response, step, limit) == whole
    if head is None:
        return
    assert len(payload) <= limit and head.raw + wire in response
    for name, value in head.headers:
        assert not set(b"\r\n\0") & set((name + value).encode())

    stored = read_response(head.raw + wire)
    assert (stored.status, stored.headers) == (head.status, head.headers)
    assert stored.payload_sha1 == hashlib.sha1(payload).digest()

    short = decode([payload], stored.header("content-encoding"), step)
    assert len(short.data) <= step and (not short.cut or len(short.data) == step)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, response in enumerate(RESPONSES):
            Path(corpus, str(number)).write_bytes(b"\x40\xff" + response)
        atheris.Setup([*sys.argv, "-max_len=600", corpus], check)
        atheris.Fuzz()
