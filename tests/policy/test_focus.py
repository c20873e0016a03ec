import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.policy.scope import topic_score
from crawl_pipeline.policy.urls import parse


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
