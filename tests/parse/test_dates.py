# ruff: noqa: RUF001, SIM905

import time
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawl_pipeline.parse.dates import read_date

MEANINGS = {
    "2026-07-14 07:30": [
        "2026-07-14T07:30:00Z",
        "2026-07-14t07:30:00z",
        "20260714T093000+0200",
        "2026-07-14 07:30:00 UTC",
        "2026-07-14T13:00:00+05:30",
        "2026-07-14T09:30:00+02:00[Europe/Paris]",
        "2026-07-14 09:30 Europe/Paris",
        "2026/07/14 07:30",
        "Tue, 14 Jul 2026 07:30:00 GMT",
        "Tue, 14 Jul 26 07:30:00 -0000",
        "Mon, 14 Jul 2026 07:30:00",
        "Tue, 14 Jul 2026 09:30:00 CEST",
        "Tue, 14 Jul 2026 09:30:00 +0200 (CEST)",
        "Tue, 14 Jul 2026 13:00:00 +0530 IST",
        "Tue, 14 Jul 2026 13:00:00 +05:30",
        "Tue, 14 Jul 2026 09:30:00 GMT+2",
        "Tue, 14 Jul 2026 03:30:00 EDT",
        "\n Tue,  14 Jul 2026\n 17:30 AEST ",
        "Tue Jul 14 09:30:00 CEST 2026",
        "Tue Jul 14 2026 09:30:00 GMT+0200 (Central European Summer Time)",
        "Tuesday, 14-Jul-26 07:30:00 GMT",
        "Tues, July 14th, 2026 at 12:30 a.m. PDT",
        "4:30pm JST, 14 July 2026",
        "Tue, 07/14/2026 - 07:30",
        "14.07.2026, 09:30 Uhr MESZ",
        "Di, 14 Jul 2026 09:30:00 +0200",
        "mar., 14 juil. 2026 09:30:00 +0200",
        "mardi 14 juillet 2026 à 7h30",
        "mar, 14 lug 2026 09:30:00 +0200",
        "wt., 14 lip 2026 09:30:00 +0200",
        "Вт, 14 июля 2026 10:30 МСК",
        "2026年7月14日 07:30",
    ],
    "2026-07-14 21:00": ["Tue, Jul 14 2026 09:00:00 PM", "2026-07-14 9:00 pm", "July 14, 2026 5 PM EDT"],
    "2026-07-14 00:00": [
        "2026-07-14",
        "Tue, 14 Jul 2026",
        "Tue, 14 Jul 2026 GMT",
        "14/07/2026",
        "14. Juli 2026",
        "terça-feira, 14 de julho de 2026",
        "14 Temmuz 2026 Salı",
        "2026. július 14.",
        "14 Ιουλίου 2026",
        "١٤ يوليو ٢٠٢٦",
        "2026년 7월 14일",
    ],
    "2026-03-03 00:00": ["03/03/2026", "mar, 3 mar 2026", "3. März 2026"],
    "2026-02-01 00:00": ["2026-02", "2026/02/01", "2026.2.1", "1er février 2026", "Feb 1, 2026"],
    "2026-08-05 00:00": ["5 ago 2026"],
    "1970-01-01 00:01": ["01 Jan 70 00:01"],
}
NOT_DATES = [
    "",
    "yesterday",
    "3 days ago",
    "3 ago",
    "09:30",
    "Tuesday",
    "14 July",
    "July 2026",
    "Tue, 14 Jul 09:30:00 GMT",
    "01/02/2026",
    "14/07/26",
    "14 listopada 2026",
    "14 June July 2026",
    "Tue, 14 Jul 2026 09:30:00 IST",
    "Tue, 14 Jul 2026 09:30:00 XYZ",
    "Tue, 14 Jul 2026 09:30:00 SAT",
    "Tue Jul 14 09:30:00 XYZ 2026",
    "Tue, 14 Jul 2026 09:30:00 Mars/Olympus",
    "Tue, 14 Jul 2026 09:30:00 +9900",
    "Tue, 14 Jul 2026 09:30:00 EST+1",
    "2026-07-14+02:00",
    "2026-07-14-05:00",
    "2026年7月14日 下午9:30",
    "31 Feb 2026",
    "2020-13-45",
    "0001-01-01T00:00:00+01:00",
    "Mon, 30 Nov -0001 00:00:00 +0000",
    "Mon, 01 Jan 0001 00:00:00 +0000",
    "1234567",
    "14 Jul 2026" + " ," * 100,
]


@pytest.fixture(autouse=True, scope="module")
def a_machine_in_india():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "IST-5:30")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(("text", "meant"), [(text, meant) for meant, texts in MEANINGS.items() for text in texts])
def test_a_date_is_read(text, meant):
    assert read_date(text) == datetime.fromisoformat(meant + "Z").timestamp()


@pytest.mark.parametrize("text", NOT_DATES)
def test_nothing_is_guessed(text):
    assert read_date(text) is None


FORMS = ["%a, %d %b %Y %H:%M:%S %z", "%B %d, %Y %I:%M:%S %p %z", "%Y/%m/%d %H:%M:%S GMT%z", "%a %b %d %H:%M:%S %z %Y"]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(-48, 56), st.sampled_from(FORMS))
def test_any_moment_in_any_zone_comes_back(seconds, quarters, form):
    moment = datetime.fromtimestamp(seconds, UTC).astimezone(timezone(timedelta(minutes=15 * quarters)))
    assert read_date(moment.strftime(form)) == seconds


PIECES = [
    *"0 1 14 31 99 2026 99999999999 : - + / . , T Z h pm Jul mar GMT CEST ( ) a/b ² ٣ 年 \0 \ud800".split(" "),
    " ",
]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_is_a_likely_time_or_none(text):
    assert -2.3e9 < (read_date(text) or 0) < 7.3e9
