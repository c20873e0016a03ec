"""The words in dates: the names of zones, and those of months and days in many languages.

The languages are Unicode's CLDR, as dateparser ships it. Its parser is not used: it guesses at `IST` and `01/02`,
and takes up to two seconds to give up on a date.
"""

# ruff: noqa: RUF001  (the Cyrillic letters are meant)

import re
import unicodedata
from collections import defaultdict
from datetime import timedelta, timezone
from functools import cache
from importlib import import_module

#: Hours east of UTC. A name with two common meanings (IST, AST, GST) is left out, unless RFC 822 gives it one (CST).
_ZONE_NAMES = {
    -10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "CST MDT", -5: "EST CDT COT PET", -4: "EDT CLT VET",
    -3.5: "NST", -3: "ADT ART BRT CLST UYT", -2.5: "NDT", -2: "BRST", 0: "Z UT UTC GMT WET",
    1: "BST CET MET MEZ WAT WEST", 2: "CEST CEDT MEST MESZ EET CAT SAST", 3: "EEST EAT IDT MSK МСК TRT", 3.5: "IRST",
    4: "MSD", 5: "PKT", 5.75: "NPT", 7: "ICT WIB", 8: "AWST HKT MYT PHT SGT WITA", 9: "JST KST WIT", 9.5: "ACST",
    10: "AEST", 10.5: "ACDT", 11: "AEDT", 12: "NZST", 13: "NZDT",
}  # fmt: skip
ZONES = {name: timezone(timedelta(hours=hours)) for hours, names in _ZONE_NAMES.items() for name in names.split()}

#: Those that write the Gregorian calendar. Thai and Persian dates mostly count other years.
LANGUAGES = (
    "en ar bg ca cs da de el es et fi fr he hi hr hu id it ja ko lt lv ms nb nl pl pt ro ru sk sl sr sv tr uk zh"
)

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
# These join the parts of a date, or end a number. None changes what it means, as "ago", "before" or "evening" would.
_FILLERS = "st nd rd th of the at on de del a las às à le er um am den om kl klo alle ore o r г года в р року feira"
_ENGLISH = {name: name[:3].title() for month in _MONTHS.split() for name in (month, month[:3])}
_ENGLISH_WEEKDAYS = frozenset(name for day in _WEEKDAYS.split() for name in (day, day[:3]))
_SEPARATORS = re.compile(r"[\s,./|·•@()\u060c\u200e\u200f\u2013\u2014-]+|(?<=\d)[年月日년월일º°]")
_WORD = re.compile(r"\d+|[^\s\d]+")


def in_english(day: str) -> str:
    """Returns a day as its numbers and its month, such as `14 Jul 2026`. Raises ValueError at any other word."""
    words = _WORD.findall(_SEPARATORS.sub(" ", day.lower()))
    if words and words[0] in _ENGLISH_WEEKDAYS:
        del words[0]
    if all(word.isdecimal() or word in _ENGLISH for word in words) and sum(word in _ENGLISH for word in words) < 2:
        return " ".join(_ENGLISH.get(word, word) for word in words)  # This saves loading the languages.
    return " ".join(_translated([_unaccented(word) for word in words]))


def _translated(words: list[str]) -> list[str]:
    months, others = _vocabulary()
    names = [word for word in words if not word.isdecimal()]
    # "mar" is March or Tuesday, and the day of the week comes first.
    month = next((name for name in reversed(names) if name in months), None)
    if month:
        names.remove(month)
    if not all(name in others for name in names):
        raise ValueError("a word is unknown")
    if month is None:
        return [word for word in words if word.isdecimal()]
    # "listopad" is October in Croatian and November in Polish. The other words may say which this is.
    meanings = months[month]
    fitting = {meaning for language, meaning in meanings.items() if all(language in others[name] for name in names)}
    (meaning,) = fitting or set(meanings.values())
    place = max(place for place, word in enumerate(words) if word == month)
    return [meaning if at == place else word for at, word in enumerate(words) if at == place or word.isdecimal()]


@cache
def _vocabulary() -> tuple[dict[str, dict[str, str]], dict[str, set[str]]]:
    """Returns what each month's name means in each language, and the languages of each word that may be skipped."""
    months: dict[str, dict[str, str]] = defaultdict(dict)
    others = defaultdict(set, {_unaccented(word): set(LANGUAGES.split()) for word in _FILLERS.split()})
    for language in LANGUAGES.split():
        names = import_module(f"dateparser.data.date_translation_data.{language}").info
        for month in _MONTHS.split():
            for name in names[month]:
                months[_unaccented(name.removeprefix("de "))][language] = _ENGLISH[month]
        for weekday in _WEEKDAYS.split():
            for name in names[weekday]:
                others[_unaccented(name.removesuffix("-feira"))].add(language)
    return dict(months), dict(others)


def _unaccented(word: str) -> str:
    letters = unicodedata.normalize("NFD", word.lower().rstrip("."))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
