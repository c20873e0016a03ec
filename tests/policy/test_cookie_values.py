import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.policy.cookie_values import head_without_values, without_values

DATE = "Expires=Wed, 21 Oct 2026 07:28:00 GMT"


@pytest.mark.parametrize(
    ("header", "value", "left"),
    [
        ("Set-Cookie", f"id=7; {DATE}; Secure; SameSite=Lax", f"id=; {DATE}; Secure; SameSite=Lax"),
        ("set-cookie", "nameless; Path=/", "; Path=/"),
        ("set-cookie", "a=1; Path=/, b=2; Secure", "a=; Path=/; Secure"),
        ("set-cookie", 'a="x;y=z"', "a=;y="),
        ("Cookie", "a=1; path=2", "a=; path="),
    ],
)
def test_names_and_attributes_stay(header, value, left):
    assert without_values(header, value) == left


@given(st.lists(st.sampled_from(["a=VALUE", "VALUE", "; Secure", f"; {DATE}", ", b=VALUE", "\r\n VALUE", "; c=VALUE"])))
def test_no_value_is_left_in_a_head_and_no_other_header_changes(parts):
    cookie = "id=" + "".join(part if part[0] in ";," else f"; x={part}" for part in parts)
    head = f"HTTP/1.1 200 OK\r\nX-A: 1\r\nSET-COOKIE: {cookie}\r\nX-Cookie: 2\r\n\r\n".encode()
    edited = head_without_values(head)
    assert b"VALUE" not in edited and edited.startswith(b"HTTP/1.1 200 OK\r\nX-A: 1\r\nSET-COOKIE: id=")
    assert edited.endswith(b"\r\nX-Cookie: 2\r\n\r\n")
