from hypothesis import given, settings
from hypothesis import strategies as st

from crawl_pipeline.net.headers import Fields, read_fields

PIECES = [b"\r\n", b"\n", b"\r", b" ", b"\t", b":", b"A", b"a: 1", b"Key:", b"\0", b"\xe9", "İ".encode(), b"\r\nKEY: x"]
heads = st.lists(st.sampled_from(PIECES), max_size=14).map(lambda pieces: b"HTTP/1.1 200 OK\r\n" + b"".join(pieces))


@settings(max_examples=500)
@given(heads)
def test_looking_a_header_up_agrees_with_listing_them_all(head):
    fields = read_fields(head)
    for name in ("a", "key"):
        values = [value for sent, value in fields if sent.lower() == name]
        assert (fields.first(name), fields.joined(name)) == (next(iter(values), None), ",".join(values))
    assert list(Fields(fields.text)) == list(Fields.of(fields)) == list(fields)


@settings(max_examples=500)
@given(heads)
def test_tidy_headers_read_as_they_do_beside_a_line_that_is_none(head):
    assert list(read_fields(head)) == list(read_fields(head + b"\r\njunk\r\n\r\n"))
