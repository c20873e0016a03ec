import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.policy.robots import content_signals, parse_robots
from crawl_pipeline.policy.urls import parse

CLOSED = b"User-agent: *\nDisallow: /\n"


def allows(body, path, **options):
    return parse_robots(body, "crawl-pipeline", **options).allows(parse(f"http://a.test{path}"))


@pytest.mark.parametrize(
    ("body", "path", "allowed"),
    [
        (b"", "/a", True),
        (CLOSED, "/a", False),
        (CLOSED, "/robots.txt", True),
        (CLOSED + b"Allow: /a", "/a/b", True),
        (b"User-agent: *\nAllow: /a\nDisallow: /a/b", "/a/b", False),
        (b"User-agent: *\nDisallow: /a\nAllow: /a", "/a", True),
        (b"User-agent: *\nDisallow: /*.gif$", "/x/y.gif", False),
        (b"User-agent: *\nDisallow: /*.gif$", "/x/y.gif?z", True),
        (b"User-agent: *\nDisallow: /A", "/a", True),
        (b"User-agent: crawl\nDisallow:\n" + CLOSED, "/a", False),
        (b"User-agent: crawl-pipeline-x\nDisallow:\n" + CLOSED, "/a", False),
        (b"User-agent: Crawl-Pipeline/2.0\nDisallow:\n" + CLOSED, "/a", True),
        (CLOSED + b"User-agent: crawl-pipeline\n", "/a", True),
        (b"User-agent: x\n\nUser-agent: crawl-pipeline\nSitemap: /s\nUser-agent: y\nDisallow: /a", "/a", False),
        (
            b"User-agent: *\nDisallow: /x\nUser-agent: y\nAllow: /\nUser-agent: *\nDisallow: /a",
            "/a",
            False,
        ),
        (b"Disallow: /\n", "/a", True),
        (b"\xef\xbb\xbf" + CLOSED, "/a", False),
        (b"\xef\xbb" + CLOSED, "/a", False),
        (b"\xef" + CLOSED, "/a", False),
        ("ï»¿".encode() + CLOSED, "/a", False),
        (b"User-agent: *\n\xef\xbb\xbfDisallow: /a", "/a", False),
        (CLOSED + "Allow: /雨".encode(), "/雨", True),
        (CLOSED + b"Allow: /%6Eews", "/news", True),
        (CLOSED.decode().encode("utf-16"), "/a", False),
        (CLOSED.decode().encode("utf-16-le"), "/a", False),
        (b"# caf\xe9\r USER-AGENT : * # all\rdisallow:/a # why\r", "/a", False),
        ("User-agent: *\nDisallow: /café".encode(), "/caf%C3%A9", False),
        (b"User-agent: *\nDisallow: /caf\xe9", "/caf%E9", False),
        (b"User-agent: *\nDisallow: /%7Eme", "/~me", False),
        (b"#\n" * 260_000 + CLOSED, "/a", False),
    ],
    ids=lambda value: repr(value[-30:]) if isinstance(value, bytes) else None,
)
def test_rules(body, path, allowed):
    assert allows(body, path) == allowed


@pytest.mark.parametrize(
    ("ours", "allowed", "seconds"),
    [
        ("Crawl-delay: 30", False, 30),
        ("Crawl-delay: 1", False, 1),
        ("User-agent: other\nCrawl-delay: 30\nSitemap: /s\nContent-Signal: ai-train=no", False, 30),
        ("Crawl-delay: 30\nUser-agent: other\nAllow: /", False, 30),
        ("Content-Signal: ai-train=no", False, 5),
        ("Crawl-delay: 30\nDisallow:", True, 30),
        ("Crawl-delay: 30\nUser-agent: crawl-pipeline\nDisallow: /b", True, 30),
        ("Sitemap: /s", True, 0),
    ],
)
def test_a_group_that_only_slows_us_down_or_reserves_a_use_keeps_the_rules_for_all(ours, allowed, seconds):
    body = f"User-agent: *\nDisallow: /a\nCrawl-delay: 5\n\nUser-agent: crawl-pipeline\n{ours}".encode()
    assert (allows(body, "/a"), parse_robots(body, "crawl-pipeline").crawl_delay) == (allowed, seconds)
    assert allows(body, "/c")


def test_the_signals_of_the_group_after_our_crawl_delay_are_not_ours():
    text = "User-agent: crawl-pipeline\nCrawl-delay: 30\n\nUser-agent: other\nContent-Signal: search=no"
    assert content_signals(text, "crawl-pipeline") == {}
    assert list(content_signals(text, "other")) == ["search"]


def test_half_a_rule_at_the_size_limit_is_dropped():
    assert not allows(CLOSED + b"Allow: /", "/a", cut=True)


@pytest.mark.parametrize(
    ("value", "seconds"), [("2", 2), ("0.25", 0.25), ("1,5", 1.5), ("10s", 10), ("-1", 0), ("nan", 0), ("1e999", 1e9)]
)
def test_crawl_delay(value, seconds):
    body = f"User-agent: other\nCrawl-delay: 99\nUser-agent: *\nCrawl-delay: {value}".encode()
    assert parse_robots(body, "crawl-pipeline").crawl_delay == seconds


@given(
    st.lists(
        st.sampled_from([b"User-agent:", b"*", b"Disallow:", b"Crawl-delay:", b"/", b"\n", b"$", b"%"])
        | st.binary(max_size=4)
    )
)
def test_any_bytes_give_rules(pieces):
    assert allows(b"".join(pieces), "/a?b") in (True, False)
