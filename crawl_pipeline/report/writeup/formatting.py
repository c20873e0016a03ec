"""Values as the report prints them: numbers and times for people, and foreign text escaped for each language."""

import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from markupsafe import Markup

if TYPE_CHECKING:  # `status` prints with this module, and must not wait for Polars
    from crawl_pipeline.report.counts import Query
    from crawl_pipeline.report.figures.statistics import Proportion
    from crawl_pipeline.report.shares import Share

_TIME_UNITS = (("days", 86400, 3), ("h", 3600, 2), ("min", 60, 2))  # each is used from that many of it
_SIZE_UNITS = (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3))

#: Longer text is cut, which keeps a report small whatever a server sent.
LONGEST_TEXT = 300

# Controls, what reverses the direction of the text around it, and what XML forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# `$`, `@` and `^` mean formulas, citations and notes to GitHub and Pandoc. The last two patterns start bare links.
_MARKDOWN = re.compile(r"[\\`*_\[\]{}<>&|~#$@^]|:(?=//)|(?<=www)\.", re.IGNORECASE)
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{mark: f"\\{mark}" for mark in "#$%&_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*`'\"-"},  # arguments of a preceding \\, ligatures and Babel's shorthands
}


def number(value: float) -> str:
    """Rounds to a whole number from 100 on, and to three significant digits below."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{float(f'{value:.3g}'):.9f}".rstrip("0").rstrip(".")


def compact(value: float) -> str:
    """Shortens a number for an axis."""
    unit, size = next((each for each in (("G", 10**9), ("M", 10**6), ("k", 10**3)) if value >= each[1]), ("", 1))
    return f"{number(value / size)}{unit}"


def amount(value: float) -> str:
    """Rounds a cost, or what is paid for, to no more digits than a price has."""
    return "less than 0.01" if 0 < value < 0.01 else number(value if value >= 1 else round(value, 2))


def noun(count: float, one: str, many: str = "") -> str:
    return one if count == 1 else many or f"{one}s"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {noun(count, one, many)}"


def some_of(part: int, whole: int, one: str) -> str:
    """Words a part of a whole as the object of a sentence."""
    if whole <= 1:
        return f"the only {one}" if part else f"no {one}"
    if part == whole:
        return f"both {one}s" if whole == 2 else f"all {whole:,} {one}s"
    return f"{f'{part:,}' if part else 'none'} of the {whole:,} {one}s"


def percent(share: float) -> str:
    """Formats a share so that rounding never turns a few into none, or nearly all into all."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def interval(proportion: "Proportion | Share") -> str:
    low, high = proportion.interval
    return f"{low * 100:.1f}\N{EN DASH}{high:.1%}"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def duration(seconds: float) -> str:
    for unit, size, least in _TIME_UNITS:
        if seconds >= size * least:
            return f"{number(seconds / size)} {unit}"
    return f"{number(round(seconds, 3) + 0)} s"


def time_of(seconds: float, whose: str) -> str:
    """Words the time of workers or machines in the largest unit that it fills, such as `3.2 worker-minutes`."""
    unit, size = next((each for each in (("hour", 3600), ("minute", 60)) if seconds >= each[1]), ("second", 1))
    rounded = round(seconds / size, 1)
    return f"{number(rounded)} {whose}-{noun(rounded, unit)}"


def size(count: float) -> str:
    unit, factor = next((each for each in _SIZE_UNITS if count >= each[1]), ("B", 1))
    return f"{number(count / factor)} {unit}"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def printable(value: object) -> str:
    text = str(value)
    text = text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 1]}…"
    return _UNPRINTABLE.sub(lambda mark: mark[0].encode("unicode_escape").decode(), text)


def html(value: object) -> Markup:
    return Markup.escape(printable(value))


def query_string(query: "Query") -> Markup:
    """Encodes a query for an attribute. Unlike text, it is never cut."""
    values = {key: str(value).lower() if isinstance(value, bool) else value for key, value in query.items()}
    return Markup.escape(urlencode(values, safe=",/"))


def markdown(value: object) -> Markup:
    """Escapes text for use within a line, not at its start."""
    return Markup(_MARKDOWN.sub(r"\\\g<0>", printable(value)))


def markdown_code(value: object) -> Markup:
    """Makes a code span. In a table's cell, a `|` would still end it."""
    text = printable(value)
    return Markup(fenced(f" {text} " if "`" in text or not text else text))


def fenced(code: str) -> str:
    """Puts code between more backticks than it holds in a row."""
    fence = "`" * (max(map(len, re.findall("`+", code)), default=0) + 1)
    return f"{fence}{code}{fence}"


def latex(value: object) -> Markup:
    """Escapes text to ASCII, since pdfLaTeX stops at a character that it has no font for."""
    text = printable(value).encode("ascii", "backslashreplace").decode()
    return Markup("".join(_LATEX.get(mark, mark) for mark in text))
