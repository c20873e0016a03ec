"""Reads the dates of feeds, sitemaps and pages, and never guesses.

The standard library reads the two standard forms, and dateutil the rest. Left alone, dateutil fills gaps from today's
date, takes `01/02` as January, reads `GMT+2` backwards and drops a zone that it does not know. So the zone is taken off
first, and the rest is read twice under opposite assumptions: only a date on which both agree is one.
"""

import re
import unicodedata
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from email.utils import parsedate_to_datetime
from zoneinfo import ZoneInfo

from dateutil import parser

from crawl_pipeline.parse.date_words import ZONES, in_english

MAX_DATE_CHARACTERS = 100

_YEAR_OR_MONTH = re.compile(r"\d{4}(-\d\d)?")
_ISO = re.compile(r"\d{4}-?\d\d-?\d\d(?:[T ]\d\d[\d:.,]*(?:Z|[+-][\d:]+)?)?")
_RFC_822 = re.compile(r"\d\d? [A-Z][a-z]{2} [12]\d{3} \d\d:\d\d(?::\d\d)?")
_CLOCK = re.compile(
    r"""(?:(?<=\d)T)?(?<![\d:+])(?P<clock>
        \d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?|h\d\d|(?=\ ?[ap]\.?m\b))(?:\ ?[ap]\.?m\b\.?)?
    )(?:\ ?(?:uhr|uur|hrs?|h)\b)?""",
    re.I | re.X,
)
_ZONE = re.compile(
    r""",?\ ?(?:
        (?:GMT|UTC?|Z)?\ ?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?(?!\d)
        (?:\ ?(?:\(.*\)|\[.*\]|(?P<also>[A-Z]{1,5})\b))?
      | (?P<place>[A-Z]+(?:/[A-Z_-]+){1,2})
      | \(?(?P<name>[^\W\d]{1,5})\b\)?
    )""",
    re.I | re.X,
)
_THREE_NUMBERS = re.compile(r"(\d{4}) \d\d? \d\d?|\d\d? \d\d? \d{4}")


class _FixedCentury(parser.parserinfo):
    """Reads a year of two digits as POSIX does, and not by its distance from today."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year > 99 else year + (1900 if year > 68 else 2000)


_PARSER = parser.parser(_FixedCentury())


def read_date(text: str) -> float | None:
    """Returns a date as seconds since 1970, or None if it is not understood or could be two dates.

    A time without a zone is taken as UTC, and a day alone as its start. So are the W3C's forms `2026` and `2026-07`.
    """
    if len(text := text.strip()) > MAX_DATE_CHARACTERS:
        return None
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").split())
    if partial := _YEAR_OR_MONTH.fullmatch(text):
        text += "-01" if partial[1] else "-01-01"
    try:
        moment = datetime.fromisoformat(text) if _ISO.fullmatch(text) else _written_out(text)
        # Software writes the years 1 and 9999 for "unknown", and tables cannot always hold them.
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if 1900 <= moment.year < 2200 else None
    except (ValueError, ArithmeticError, LookupError, OSError):  # The last two are for a place that is no zone.
        return None


def _written_out(text: str) -> datetime:
    day, clock, zone = _taken_apart(text)
    day = in_english(day)
    if _RFC_822.fullmatch(plain := f"{day} {clock}"):
        return parsedate_to_datetime(plain).replace(tzinfo=zone)
    numbers = _THREE_NUMBERS.fullmatch(day)
    if len(day.split()) != 3 or not (numbers or any(map(str.isalpha, day))):
        raise ValueError("a day, a month or a year is missing")
    if re.search(r"\b0\d\d", day):  # dateutil would take 0001 for 2001
        raise ValueError("the year stands for an unknown one")
    may_start_with_day = not re.match(r"\d{4}", day)
    one = _PARSER.parse(plain, datetime(2000, 1, 1, tzinfo=zone))
    other = _PARSER.parse(plain, datetime(2004, 3, 3, tzinfo=zone), dayfirst=may_start_with_day)
    if one != other:
        raise ValueError("the date can be read in two ways")
    return one


def _taken_apart(text: str) -> tuple[str, str, tzinfo]:
    """Returns the words for the day, the time of day, and the zone."""
    clock = _CLOCK.search(text)
    if clock is None:
        return re.sub(r" ?\b(?:GMT|UTC)$|(?<=\d)Z$", "", text), "00:00", UTC
    before, after = text[: clock.start()], text[clock.end() :]
    if before.endswith("-") and _ISO.fullmatch(before[:-1]):
        raise ValueError("what follows the day may be a time or a zone")
    zone: tzinfo = UTC
    if (written := _ZONE.match(after)) and (known := _zone(written)):
        zone, after = known, after[written.end() :]
    if re.search(r"\d", before) and not re.fullmatch(r"[ ,.]*(?:\d{4})?", after):
        raise ValueError("the zone is unknown")
    return f"{before} {after}", clock["clock"].lower().replace("h", ":"), zone


def _zone(written: re.Match[str]) -> tzinfo | None:
    if written["place"]:
        return ZoneInfo(written["place"])
    if written["name"]:
        return ZONES.get(written["name"].upper())
    if (written["also"] or "").upper() in ("AM", "PM"):
        return None
    offset = timedelta(hours=int(written["hours"]), minutes=int(written["minutes"] or 0))
    return timezone(-offset if written["sign"] == "-" else offset)
