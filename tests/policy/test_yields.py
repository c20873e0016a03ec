import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawl_pipeline.policy.media import may_be_a_page
from crawl_pipeline.policy.scope import twins_of
from crawl_pipeline.policy.traps import MAX_PATTERN, MIN_RUN
from crawl_pipeline.policy.urls import canonical, split
from crawl_pipeline.policy.yields import PageFacts, Tally, Yield, is_later_page, patterns_of, prospect_of, yield_of


def own(target):
    return patterns_of(split(f"http://a.test{target}")).own


def tally(yields):
    result = Tally()
    for each in yields:
        result = result.after(each)
    return result


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ("/wiki/Bee", "/wiki/Wasp", "/wiki/Special:Random"),
        ("/w.php?title=Bee", "/w.php?title=Wasp", "/w.php?title=Special:Links/Bee"),
        ("/w.php?id=bee&do=edit", "/w.php?do=edit&id=wasp", "/w.php?id=bee&do=show"),
        ("/pub/?C=N;O=D", "/pub/?C=S;O=A", "/pub/"),
        ("/shop?f%5B0%5D=red", "/shop?f[0]=red&f[1]=big", "/shop?page=2"),
        ("/2024/05/ferry/", "/2025/11/bridge/", "/2024/05/ferry/feed/"),
        ("/#/docs/bee", "/#!/docs/wasp", "/#/users/bee"),
    ],
)
def test_patterns(one, same, other):
    assert own(one) == own(same) != own(other)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("/?&;=:%.[]#!a1é", max_size=700))
def test_any_url_has_bounded_patterns_and_is_a_twin_of_its_twins(target):
    url = canonical(f"http://www.a.test/{target}")
    assert all(len(pattern or "") <= MAX_PATTERN for pattern in patterns_of(url))
    assert [url.href in twins_of(split(twin)) for twin in twins_of(url)] == [True] * 3


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (PageFacts(500), Yield.CONTENT),
        (PageFacts(500, is_noindex=True), Yield.NOTHING),
        (PageFacts(500, is_noindex=True, leads_to_content=True), Yield.LINKS),
        (PageFacts(0, is_noindex=True, next_pages=1), Yield.LITTLE),
        (PageFacts(0, is_noindex=True, leads_to_untried=True), Yield.UNKNOWN),
        (PageFacts(500, is_canonical_elsewhere=True), Yield.NOTHING),
        (PageFacts(500, is_canonical_elsewhere=True, shares_canonical=True), Yield.SHORT),
        (PageFacts(8), Yield.SHORT),
        (PageFacts(0, is_entry=True), Yield.SHORT),
        (PageFacts(8, offers_filters=True), Yield.LITTLE),
        (PageFacts(0, is_noindex=True, leads_to_short_pages=True), Yield.LITTLE),
        (PageFacts(8, is_filter=True), Yield.NOTHING),
        (PageFacts(0, shows_new_media=True), Yield.SHORT),
        (PageFacts(0, is_placeholder=True), Yield.UNKNOWN),
        (PageFacts(0), Yield.NOTHING),
    ],
)
def test_yields(page, expected):
    assert yield_of(page) is expected


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(Yield), max_size=60), st.integers(0, 60), st.sampled_from([*Yield][:4]))
def test_a_pattern_is_dropped_only_after_a_run_of_nothing_and_one_page_that_gives_something_ends_it(start, run, good):
    spent = tally([Yield.NOTHING] * 100)
    before = tally([*start, *[Yield.NOTHING] * run])
    if prospect_of(before, Tally(), Tally()).is_trap:
        assert start.count(Yield.NOTHING) + run >= MIN_RUN
    after = prospect_of(before.after(good), spent, spent)
    assert not after.is_trap and not after.is_in_a_trap


def test_short_pages_come_behind_the_front_then_untried_patterns_and_then_those_that_failed():
    short, failed = tally([Yield.SHORT] * 500), tally([Yield.NOTHING] * 3)
    pairs = (Tally(), Tally()), (short, failed), (Tally(), short), (Tally(), failed), (failed, failed)
    assert [prospect_of(mine, family, Tally()).place for mine, family in pairs] == [0, 1, 1, 2, 3]


@pytest.mark.parametrize(
    ("later", "first", "expected"),
    [
        ("/viewtopic.php?t=5&start=15", "/viewtopic.php?t=5", True),
        ("/threads/bees.12/page-2", "/threads/bees.12/", True),
        ("/2024/05/ferry/2/", "/2024/05/ferry/", True),
        ("/post/page/3", "/post", True),
        ("/shop?colour=3", "/shop", False),
        ("/shop?sort=price&page=2", "/shop", False),
        ("/?p=12", "/ferry/", False),
    ],
)
def test_later_pages(later, first, expected):
    assert is_later_page(split(f"http://a.test{later}"), split(f"http://a.test{first}")) is expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *((path, True) for path in ("/wiki/Node.js", "/w/File:Harbour.jpg", "/Datei%3AHafen.pdf", "/tag/vue.js")),
        *((path, True) for path in ("/me/app/blob/main/logo.png", "/index.php/Style.css", "/libraries/chart.js")),
        *(
            (path, False)
            for path in ("/report.pdf", "/docs/2024/data.csv", "/wiki/images/a/Harbour.jpg", "/app.min.js")
        ),
        *(
            (path, False)
            for path in ("/js/app.js", "/me/app/raw/main/logo.png", "/projects/x/paper.pdf", "/user/1.jpg")
        ),
    ],
)
def test_names_that_leave_doubt(path, expected):
    assert may_be_a_page(split(f"http://a.test{path}")) is expected
