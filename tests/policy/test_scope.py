import pytest

from crawl_pipeline.policy.scope import Terms, in_area
from crawl_pipeline.policy.sites import HostList
from crawl_pipeline.policy.urls import parse
from crawl_pipeline.study.following import Limits, Scope


@pytest.mark.parametrize(
    ("within", "seed", "inside", "outside"),
    [
        ("host", "http://www.a.test/x", "https://a.test:8443/", "http://b.a.test/"),
        ("host", "http://a.test/", "http://www.a.test./", "http://nota.test/"),
        ("site", "http://x.a.co.uk/", "http://y.a.co.uk/", "http://b.co.uk/"),
        ("path", "http://a.test/docs/intro.html", "http://a.test/docs", "http://a.test/docs2/"),
        ("path", "http://a.test/docs", "http://a.test/docs/x", "http://a.test/"),
    ],
)
def test_areas(within, seed, inside, outside):
    area = Terms(Scope(within=within), Limits()).area_of(parse(seed))
    assert in_area(area, parse(inside)) and not in_area(area, parse(outside))


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("/a/*", True),
        ("/a", False),
        ("*?print=1", True),
        ("http://a.test/*/b*", True),
        ("/b*", False),
        ("/a/b?*=1*=1", False),
    ],
)
def test_patterns(pattern, matches):
    assert Terms(Scope(include=[pattern]), Limits()).allows(parse("http://a.test/a/b?print=1")) == matches


@pytest.mark.parametrize(
    ("entry", "url", "covered"),
    [
        ("Example.test", "https://www.example.test./x", True),
        ("example.test", "https://notexample.test/", False),
        ("*.bücher.test", "http://shop.xn--bcher-kva.test/", True),
        ("https://www.a.test/~me/", "http://a.test/%7eme/x", True),
        ("a.test/private/*", "https://a.test/private/x", True),
        ("a.test/private/", "https://a.test/public", False),
    ],
)
def test_host_lists(entry, url, covered):
    assert HostList([entry]).covers(parse(url)) == covered
