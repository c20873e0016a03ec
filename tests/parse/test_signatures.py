import calendar
import random

import msgspec
import pytest

from crawl_pipeline.parse.html import parse_html
from crawl_pipeline.parse.signatures import sketch_of
from crawl_pipeline.policy.traps import Streak, observe

NAVIGATION = "".join(f"<div><a href=/s{n}>Section number {n * 77} of this site</a></div>" for n in range(60))


def condemned_after(page, pages=120):
    streak = Streak()
    for n in range(1, pages + 1):
        streak = observe(streak, sketch_of(parse_html(page(n).encode(), "text/html", f"http://a.test/{n}")))
        streak = msgspec.json.decode(msgspec.json.encode(streak), type=Streak)
        if streak.is_trap:
            return n
    return None


@pytest.mark.parametrize(
    "page",
    [
        lambda n, prose: f"<p>No events in month {n}. {prose('calendar')}<a href=?m={n + 1}>to ?m={n + 1}</a>",
        lambda n, prose: f"<p>No events in month {24_000 + n}.",
        lambda n, prose: NAVIGATION + calendar.HTMLCalendar().formatmonth(2026 + n // 12, n % 12 + 1),
        lambda n, prose: f"<p>Nothing today<script>token='{prose(n, 3)}'</script><p>Made in 0.{n * 7919}s",
        lambda n, prose: f"<p>{2026 + n // 12}年{n % 12 + 1}月の予定はありません。次の月を見てください。",
    ],
    ids=["long", "short", "grid", "nonce", "japanese"],
)
def test_a_calendar_is_condemned_early(page, prose):
    assert condemned_after(lambda n: page(n, prose)) <= 25


@pytest.mark.parametrize(
    "page",
    [
        lambda n, prose: f"<p>{prose(n)}",
        lambda n, prose: f"{NAVIGATION}<p>{prose('shared')}<p>{prose(n, 3)}",
        lambda n, prose: f"{NAVIGATION}<h1>Photo {n}</h1><img src=/photos/{n}.jpg>",
        lambda n, prose: f"{NAVIGATION}<p>Readings: {random.Random(n).sample(range(100, 9999), 12)}",
        lambda n, prose: f"<p>Readings: {random.Random(n).sample(range(100, 99_999), 600)}",
        lambda n, prose: f"{NAVIGATION}<p>{prose(n, 20) if n % 10 == 0 else 'This article was deleted.'}",
        lambda n, prose: f"<p>第{n}話" + "".join(chr(0x4E00 + c) for c in random.Random(n).sample(range(900), 30)),
    ],
    ids=["articles", "short articles", "gallery", "figures", "many figures", "mostly deleted", "japanese"],
)
def test_an_honest_series_never_is(page, prose):
    assert condemned_after(lambda n: page(n, prose)) is None
