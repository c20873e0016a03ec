"""The `schedule` setting, checked without importing Dagster, whose scheduler runs it."""

import re
from datetime import UTC, datetime
from zoneinfo import available_timezones

from pydantic import Field, field_validator, model_validator

from crawl_pipeline.study.values import Section

_SHORTHANDS = ("@hourly", "@daily", "@weekly", "@monthly", "@yearly")
_FIELDS = (
    "minute, which runs from 0 to 59",
    "number of an hour, which runs from 0 to 23",
    "day of the month, which runs from 1 to 31",
    "month, which runs from 1 to 12",
    "day of the week, which runs from 0 to 7",
)
# Cron's dialects differ beyond these forms: cronsim knows `LW` and `5L`, and Dagster does not.
_TERM = re.compile(r"(?:\*|(?:[a-z]{3}|[0-9]{1,2})(?:-(?:[a-z]{3}|[0-9]{1,2}))?)(?:/[0-9]{1,2})?")


class Schedule(Section):
    """When Dagster starts a study's waves."""

    cron: str = Field(
        max_length=500,
        description="Minute, hour, day of the month, month and day of the week, as in `0 3 * * mon`; or `@daily`.",
    )
    timezone: str = Field("UTC", max_length=100, description="The IANA time zone of those times, as in `Europe/Oslo`.")

    @model_validator(mode="before")
    @classmethod
    def _text_alone_is_the_cron(cls, value: object) -> object:
        return value if isinstance(value, dict | cls) else {"cron": str(value)}

    @field_validator("cron")
    @classmethod
    def _cron_can_fire(cls, cron: str) -> str:
        fields = cron.lower().split()
        if len(fields) == len(_FIELDS):
            for at, field in enumerate(fields):
                if not all(map(_TERM.fullmatch, field.split(","))) or not _is_cron("* " * at + field + " *" * (4 - at)):
                    raise ValueError(
                        f"{field!r} is not a {_FIELDS[at]}: write *, 5, 1-5 or */2, or several with commas. "
                        "A range runs upwards, in steps of at least 1"
                    )
            if not _is_cron(f"* * {fields[2]} {fields[3]} *"):
                raise ValueError(f"{cron!r} names a day that its month never has")
        elif " ".join(fields) not in _SHORTHANDS:
            raise ValueError(
                'write five fields in quotes (minute, hour, day, month, day of the week), such as "0 3 * * mon", '
                f"or one of {', '.join(_SHORTHANDS)}"
            )
        return " ".join(fields)

    @field_validator("timezone")
    @classmethod
    def _timezone_is_known(cls, timezone: str) -> str:
        if timezone != "UTC" and timezone not in available_timezones():
            raise ValueError(f"{timezone!r} is not an IANA time zone; write one like Europe/Oslo or America/New_York")
        return timezone


def _is_cron(expression: str) -> bool:
    from cronsim import CronSim, CronSimError  # Most studies have no schedule.

    try:
        CronSim(expression, datetime.now(UTC))
    except CronSimError:
        return False
    return True
