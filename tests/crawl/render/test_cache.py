import pytest

from crawl_pipeline.crawl.render.cache import SharedCache
from crawl_pipeline.crawl.render.interception import Served
from crawl_pipeline.net.exchange import Request
from crawl_pipeline.policy.urls import parse
from crawl_pipeline.study.network import is_secret_header


def request(headers):
    secret = [header for header in headers.items() if is_secret_header(header[0])]
    return Request(parse("https://a.test/a.js"), [h for h in headers.items() if h not in secret], 1, 1, secret)


def is_shared(response, first=None, second=None, status=200):
    cache = SharedCache()
    cache.offer(request(first or {}), Served.of(status, response.items(), b"body"))
    found = cache.get(request(second or {}))
    assert found is None or (found.from_cache and found.body == b"body")
    return found is not None


@pytest.mark.parametrize(
    ("status", "response", "expected"),
    [
        (200, {}, True),
        (404, {}, True),
        (301, {}, True),
        (302, {}, False),
        (302, {"Cache-Control": "max-age=60"}, True),
        (500, {"Cache-Control": "max-age=60"}, False),
        (200, {"Cache-Control": "max-age=60,No-Store", "ETag": "1"}, False),
        (200, {"Cache-Control": "private, max-age=60"}, False),
        (200, {"Cache-Control": 'private="x-user"'}, False),
        (200, {"Cache-Control": "public, max-age=60", "Set-Cookie": "a=é"}, False),
        (200, {"Vary": "Accept, *"}, False),
        (200, {"Cache-Control": "no-cache"}, False),
        (200, {"Pragma": "no-cache"}, False),
        (200, {"Cache-Control": "max-age=0"}, False),
        (200, {"Cache-Control": "max-age=0, must-revalidate", "ETag": "1"}, True),
    ],
)
def test_the_response_says_whether_it_is_shared(status, response, expected):
    assert is_shared(response, status=status) == expected


@pytest.mark.parametrize(
    ("response", "header", "expected"),
    [
        ({}, "referer", True),
        ({"Vary": "Accept-Encoding, Referer"}, "referer", False),
        ({}, "cookie", False),
        ({"ETag": "1"}, "cookie", True),
        ({"Cache-Control": "max-age=60"}, "cookie", True),
        ({"Cache-Control": "max-age=60", "Vary": "Cookie"}, "cookie", False),
        ({"Cache-Control": "max-age=60"}, "origin", False),
        ({"Cache-Control": "max-age=60"}, "Authorization", False),
    ],
)
def test_requests_that_differ_share_only_what_cannot_depend_on_that(response, header, expected):
    one, other = {header: "1"}, {header: "2"}
    assert is_shared(response, one, one)
    assert is_shared(response, one, other) == is_shared(response, one, {}) == is_shared(response, {}, one) == expected
