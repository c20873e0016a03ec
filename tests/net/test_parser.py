import hashlib
from itertools import pairwise
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawl_pipeline.net.content import read_response
from crawl_pipeline.net.headers import MalformedResponse, ResponseHead, parse_head, request_bytes
from crawl_pipeline.net.parser import MAX_HEAD, UNLIMITED, ResponseParser

OK = b"HTTP/1.1 200 OK\r\n"
FIVE = b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CHUNKS = b"2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"

HELLO = {
    "plain": OK + FIVE,
    "bare line feeds": b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello",
    "no reason": b"HTTP/1.1 200\r\n" + FIVE,
    "no status": b"HTTP/1.1\r\n" + FIVE,
    "no version": b"HTTP/x 200 OK\r\n" + FIVE,
    "lower case": b"http/1.1  200 ok\r\n" + FIVE,
    "leading line ends": b"\r\n\r\n\r\n" + OK + FIVE,
    "byte order mark": b"\xef\xbb\xbf" + OK + FIVE,
    "odd lines": OK + b"a/b.php: x\r\nno colon\r\n: no name\r\nX A : \xff\0\r\n" + FIVE,
    "long header": OK + b"X: " + b"a" * 200_000 + b"\r\n" + FIVE,
    "interim": b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nContent-Length: 9\r\n\r\n" + OK + FIVE,
    "length twice": OK + b"Content-Length: 5, 5\r\n" + FIVE,
    "a shorter length too": OK + b"Content-Length: 2\r\n" + FIVE,
    "a longer length too": OK + b"Content-Length: 9\r\n" + FIVE,
    "bad length": OK + b"Content-Length: -1\r\n\r\nhello",
    "huge length": OK + b"Content-Length: " + b"9" * 5000 + b"\r\n\r\nhello",
    "stray bytes": OK + FIVE + b"\r\nmore",
    "until close": b"HTTP/1.0 200 OK\r\n\r\nhello",
    "chunks claimed by HTTP/1.0": b"HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nhello",
    "chunked": CHUNKED + CHUNKS,
    "chunked twice": OK + b"Transfer-Encoding: Chunked\r\n" * 2 + b"\r\n" + CHUNKS,
    "chunked and length": OK + b"Content-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n" + CHUNKS,
    "sloppy chunks": CHUNKED + b"002 ; a=b\nhe\n\r\n 0x3 \r\nllo0\n\n",
    "trailers": CHUNKED + b"5\r\nhello\r\n0\r\nA: b\r\n\r\n",
    "no end of trailers": CHUNKED + b"5\r\nhello\r\n0\r\n",
}


class Parsed(NamedTuple):
    head: ResponseHead | None
    wire: bytes
    payload: bytes
    whole: bool = False
    capped: bool = False
    reusable: bool = False
    error: str | None = None


def parse(data, cuts=(), limit=UNLIMITED, closed=True, **options):
    wire, payload = bytearray(), bytearray()
    parser = ResponseParser(wire.extend, payload.extend, limit, **options)
    try:
        for start, end in pairwise([0, *sorted(cuts), len(data)]):
            parser.feed(data[start:end])
        reusable, whole = parser.reusable, parser.finish(closed=closed)
    except MalformedResponse as error:
        return Parsed(parser.head, bytes(wire), bytes(payload), error=str(error))
    return Parsed(parser.head, bytes(wire), bytes(payload), whole, parser.capped, reusable)


@pytest.mark.parametrize("name", HELLO)
def test_what_a_browser_shows_is_kept(name):
    result = parse(HELLO[name])
    assert (result.head.status, result.payload, result.whole, result.capped) == (200, b"hello", True, False)
    assert result.head.raw + result.wire in HELLO[name]
    assert parse(HELLO[name], range(len(HELLO[name]))) == result


def test_headers():
    lines = b"A : 1 \r\na:2\r\n\tand 3\r\njunk\r\nB: caf\xc3\xa9\rC: caf\xe9\0\x85x\r\nD:\r\n\r\n"
    expected = [("A", "1"), ("a", "2 and 3"), ("B", "café"), ("C", "café \x85x"), ("D", "")]
    assert list(parse_head(OK + lines).headers) == expected


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b"220 mail ready\r\n", "not HTTP"),
        (b"<html>hello</html>", "not HTTP"),
        (b"\r\n" * 100, "not HTTP"),
        (b"HTTP/1.1 20000 OK\r\n\r\n", "three digits"),
        (OK + b"A: b\r\n" * 50_000, "longer than 256 kB"),
        (b"HTTP/1.1 100 Continue\r\n\r\n" * 101, "interim"),
        (CHUNKED + b"zz\r\n", "chunked"),
        (CHUNKED + b"-1\r\n", "chunked"),
        (CHUNKED + b"1;" + b"x" * 20_000, "chunked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_refused(data, error):
    assert error in parse(data).error


def test_the_longest_head():
    padding = MAX_HEAD - len(OK + b"X: \r\n\r\n")
    assert parse(OK + b"X: " + b"a" * padding + b"\r\n\r\n").whole
    assert parse(OK + b"X: " + b"a" * (padding + 1) + b"\r\n\r\n").error


@pytest.mark.parametrize(
    "data", [b"", b"HTT", OK, OK + b"Content-Le", OK + FIVE[:-1], CHUNKED + b"5\r\nhel", CHUNKED + b"2\r\nhe\r\n"]
)
def test_cut_short(data):
    assert parse(data)[3:] == (False, False, False, None)


def test_only_an_orderly_close_ends_a_body_without_framing():
    assert not parse(HELLO["until close"], closed=False).whole


def test_a_redirect_without_its_blank_line():
    assert parse(b"HTTP/1.0 302 Found\r\nLocation: /a\r\n").head.status == 302
    assert parse(b"HTTP/1.0 302 Found\r\nLocation: /a").head is None


@pytest.mark.parametrize("name", ["plain", "chunked", "until close"])
@pytest.mark.parametrize("limit", [0, 2, 4, 5, 6])
def test_the_cap_counts_payload(name, limit):
    result = parse(HELLO[name], limit=limit)
    assert (result.payload, result.capped, result.whole) == (b"hello"[:limit], limit < 5, True)


@pytest.mark.parametrize("endless", [b"1;" + b"x" * 999 + b"\r\na\r\n", b" " * 999 + b"\r\n", b"0\r\n" + b"A: b" * 250])
def test_endless_framing_is_capped(endless):
    result = parse(CHUNKED + endless * 1000, limit=10_000)
    assert result.capped and len(result.wire) < 300_000


@pytest.mark.parametrize("status", [204, 304])
def test_no_body_is_not_a_capped_body(status):
    result = parse(b"HTTP/1.1 %d X\r\nContent-Length: 5\r\n\r\n" % status, limit=0)
    assert result.whole and not result.capped


@pytest.mark.parametrize(
    ("data", "reusable"),
    [
        (HELLO["plain"], True),
        (HELLO["trailers"], True),
        (HELLO["length twice"], True),
        (b"HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\n" + FIVE, True),
        (b"HTTP/1.0 200 OK\r\n" + FIVE, False),
        (OK + b"Connection: x, close\r\n" + FIVE, False),
        (b"HTTP/1.1 204 X\r\nContent-Length: 5\r\n\r\n", False),
        (HELLO["stray bytes"], False),
        (HELLO["chunked"] + b"x", False),
        (HELLO["chunked and length"], False),
        (HELLO["a shorter length too"], False),
    ],
)
def test_reuse(data, reusable):
    assert parse(data).reusable == reusable


@pytest.mark.parametrize("value", ["a\r\nB: c", "a\nb", "a\r"])
def test_a_request_header_cannot_add_another(value):
    with pytest.raises(ValueError, match="line break"):
        request_bytes("GET", "/", "a.test", [("A", value)])


PIECES = [
    *(OK, CHUNKED, CHUNKS, FIVE, b"HTTP/1.1 100 X\r\n\r\n", b"HTTP/1.0 302 X\nLocation: /\n", b"HTTP", b"/"),
    *(b"\r\n", b"\n", b"\r", b" ", b"0\r\n", b"3\r\n", b"Content-Length: 3\r\n", b"Connection: close\r\n"),
]
noise = st.lists(st.sampled_from(PIECES) | st.binary(max_size=5), max_size=10).map(b"".join)
responses = st.builds(bytes.__add__, st.sampled_from([b"", OK, CHUNKED]), noise)
cuts = st.lists(st.integers(0, 200), max_size=8)
limits = st.integers(0, 8) | st.just(UNLIMITED)


@settings(max_examples=400)
@given(responses | st.binary(), cuts, limits)
def test_any_split_of_any_bytes_gives_the_same_result(data, cuts, limit):
    assert parse(data, limit=limit) == parse(data, cuts, limit) == parse(data, range(len(data)), limit)


@settings(max_examples=300)
@given(responses, limits)
def test_the_archive_reads_as_the_fetch_did(data, limit):
    live = parse(data, limit=limit)
    if live.head is not None:
        stored = read_response(live.head.raw + live.wire)
        assert (stored.status, stored.headers) == (live.head.status, live.head.headers)
        assert b"".join(stored.payload()) == live.payload
        assert stored.payload_sha1 == hashlib.sha1(live.payload).digest()


@given(st.lists(st.binary(min_size=1, max_size=40), max_size=6), st.sampled_from([b"\r\n", b"\n"]), cuts)
def test_chunks_come_back(chunks, newline, cuts):
    body = b"".join(b"%X%s%s%s" % (len(chunk), newline, chunk, newline) for chunk in [*chunks, b""])
    result = parse(CHUNKED + body, cuts)
    assert (result.wire, result.payload, result.reusable) == (body, b"".join(chunks), True)
