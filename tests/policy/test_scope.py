import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.policy.scope import Terms, in_area, topic_score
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


def score(terms, path="/", link="", page=""):
    return topic_score(terms, parse(f"http://climate.test{path}"), link, page)


def test_link_text_says_more_than_the_url_and_the_url_more_than_the_page():
    terms = ["climate"]
    assert score(terms, link="Climate") > score(terms, "/climate") > score(terms, page="climate") > score(terms) == 0


def test_several_terms_beat_one_repeated():
    terms = ["sea", "ice", "storm"]
    assert score(terms, link="sea ice storm") > score(terms, link="sea and " * 50)


@pytest.mark.parametrize(
    ("term", "text", "matches"),
    [
        ("sea level", "SEA-level rise", True),
        ("sea level", "level sea", False),
        ("flood", "flooding", True),
        ("art", "article party", False),
        ("気候", "世界の気候変動", True),
        ("", "anything", False),
    ],
)
def test_matching(term, text, matches):
    assert (score([term], link=text) > 0) is (score([term], f"/{text}") > 0) is matches


@given(st.lists(st.text(max_size=5), max_size=5), st.text(), st.text())
def test_the_score_is_between_0_and_1(terms, link, page):
    assert 0 <= score(terms, link=link, page=page) <= 1


@pytest.mark.parametrize("cell", ["5000", "5,000", "5.000", "5\u202f000", "5000.00"])
def test_a_limit_in_a_list_as_spreadsheets_show_it(cell):
    assert Terms(Scope(), Limits()).overridden_by({"Pages per site": cell}).limits.pages_per_site == 5000


def test_a_bad_value_in_a_list_is_named():
    with pytest.raises(ValueError, match="column scope has 'everything'"):
        Terms(Scope(), Limits()).overridden_by({"scope": "everything"})
