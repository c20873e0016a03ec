import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.crawl.render.identity import languages_of


@pytest.mark.parametrize(
    ("header", "languages"),
    [
        ("de-CH", ["de-CH"]),
        ("en;q=0.5, fr ; Q=0.9,de,it, *;q=0.1", ["de", "it", "fr", "en"]),
        ("en;q=0, fr", ["fr"]),
        ('*, "x", en;q=high', []),
    ],
)
def test_languages_are_in_the_order_of_their_weights(header, languages):
    assert languages_of(header) == languages


@given(st.text("en-;q=01., *'"))
def test_any_header_gives_only_language_tags(header):
    assert all(language.replace("-", "").isalnum() for language in languages_of(header))
