import pytest
from pydantic import ValidationError

from crawl_pipeline.study.schedule import Schedule


@pytest.mark.parametrize("cron", ["5/20 0 1 jul wed", "0 0 31 2,3 *", "0 0 * dec sun-sat/2", "00 03 * * 0-7"])
def test_the_usual_forms_are_accepted(cron):
    assert Schedule(cron=cron.upper()).cron == cron


@pytest.mark.parametrize(
    ("cron", "message"),
    [
        ("0 0 lw * *", "'lw' is not a day of the month"),
        ("0 0 * * 5l", "'5l' is not a day of the week"),
        ("0 5-1 * * *", "'5-1' is not a number of an hour.*runs upwards"),
        ("0 0 * 1, *", "'1,' is not a month"),
        ("0 0 31 apr,jun mon", "never has"),
    ],
)
def test_a_refusal_names_the_field(cron, message):
    with pytest.raises(ValidationError, match=message):
        Schedule(cron=cron)
