"""Endless spaces of URLs: those that one URL gives away, and those that show only as a run of pages."""

import re
import time
from collections import Counter

import msgspec

from crawl_pipeline.policy.urls import Url, split

MAX_SEGMENTS = 24
MAX_PARAMETERS = 20
MAX_REPEATS_OF_PARAMETER = 8
MAX_YEARS_AHEAD = 3
MIN_RUN = 20
MAX_RUN = 200
MIN_WORDS = 50
MAX_PATTERN = 300

_REMEMBERED_PAGES = 16
_NEW_FIGURES_IN_A_REPEAT = 4  # Its own number, the next, the previous, a timing.

_SESSION_NAMES = r"jsessionid|phpsessid|aspsessionid[a-z]{0,8}|cfid|cftoken|oscsid|zenid|fe_typo_user"
# These also name conference sessions and stories, so the value must look like a token.
_VAGUE_SESSION_NAMES = r"sid|sessid|session|session_?id"
_SESSION_PARAMETER = re.compile(rf"(?:{_SESSION_NAMES})=|(?:{_VAGUE_SESSION_NAMES})=(?=.*\d)[a-z0-9]{{24,}}$", re.I)
# A Java path parameter, or the segment of a cookieless ASP.NET session.
_SESSION_IN_PATH = re.compile(r";(?:jsessionid|phpsessid)=[^/;]*+|/\((?:[a-z]\([\w-]{20,}+\))++\)(?=/)", re.I)

_CALENDAR = re.compile(
    r"(?<![a-z])(?:[ck]alend[a-z]*+|cal|events?|agenda|termine|schedule|booking|date|day|week|month)(?![a-z])"
)
_SURELY_CALENDAR = re.compile(r"(?<![a-z])(?:[ck]alend[a-z]*+|cal|date|month)(?![a-z])")
_DATE = re.compile(
    r"(?<![a-z\d])(2\d\d\d)(?:[-/](?:0?[1-9]|1[0-2])(?![a-z\d]))|(?:date|day)=(2\d\d\d)[01]\d[0-3]\d(?!\d)|[?&_](?:year|yr|y)=(\d{4})(?!\d)"
)
_VARIABLE = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}+|%[0-9A-F]{2}|\d++")
_MONTH = re.compile(
    r"(?<![a-z])(?:january|february|march|april|may|june|july|august|september|october|november|december)(?![a-z])",
    re.I,
)


def trap_in_url(url: Url, now: float | None = None) -> str | None:
    """Says why this URL looks like one of an endless series, if it does. Dates are judged only if `now` is given."""
    path, _, query = url.target.partition("?")
    segments = [segment for segment in path.split("/") if segment]
    if path.count("/") > MAX_SEGMENTS:
        return f"more than {MAX_SEGMENTS} path segments"
    if len(segments) - len(set(segments)) >= 2 and _repeats(segments):
        return "repeating path segments"
    if without_session_id(url) is not url:
        return "a session id"
    if query and (problem := _query_problem(query)):
        return problem
    if now is not None and _is_far_ahead(url.target.lower(), now):
        return f"a calendar date more than {MAX_YEARS_AHEAD} years ahead"
    return None


def without_session_id(url: Url) -> Url:
    """Returns the URL for any visitor. Use it before `trap_in_url`, so that a site that tags every link is crawled."""
    path, mark, query = url.target.partition("?")
    if ";" in path or "(" in path:
        path = _SESSION_IN_PATH.sub("", path)
    if query:
        kept = [pair for pair in query.split("&") if not _SESSION_PARAMETER.match(pair)]
        mark, query = "?" if kept else "", "&".join(kept)
    target = path + mark + query
    return url if target == url.target else msgspec.structs.replace(split(url.origin + target), userinfo=url.userinfo)


def pattern_of(url: Url) -> str:
    """Returns the shape that a series of URLs shares: `example.org/events/{}/{}?day&view`."""
    path, _, query = url.target.partition("?")
    names = sorted({masked(pair.partition("=")[0]) for pair in query.split("&") if pair})
    return (url.authority + masked(path) + ("?" + "&".join(names) if names else ""))[:MAX_PATTERN]


def masked(text: str) -> str:
    """Replaces numbers, ids and the names of months by `{}`."""
    return _MONTH.sub("{}", _VARIABLE.sub(lambda part: part[0] if part[0][0] == "%" else "{}", text))


def _repeats(segments: list[str]) -> bool:
    # Honest paths repeat numbers and letters (/2001/01/01/, /a/a/a/), and a name up to thrice (/redis/redis/src/redis).
    names = [segment for segment in segments if not segment.isdigit()]
    if any(count >= (4 if len(name) > 2 else 6) for name, count in Counter(names).items()):
        return True
    return any(
        len(set(cycle := names[start : start + size])) > 1 and names[start : start + 3 * size] == 3 * cycle
        for size in range(2, len(names) // 3 + 1)
        for start in range(len(names) - 3 * size + 1)
    )


def _query_problem(query: str) -> str | None:
    pairs = [pair for pair in query.split("&") if pair]
    if len(pairs) > MAX_PARAMETERS:
        return f"more than {MAX_PARAMETERS} query parameters"
    if len(pairs) >= 3 and (
        max(Counter(pairs).values()) >= 3
        or max(Counter(pair.partition("=")[0] for pair in pairs).values()) > MAX_REPEATS_OF_PARAMETER
    ):
        return "repeating query parameters"
    # A page that links to itself with its own URL as a value escapes that once more each time.
    if "%252525" in query or "amp;amp;" in query or "amp%3Bamp%3B" in query or query.count("?") >= 3:
        return "a query nested in itself"
    return None


def _is_far_ahead(target: str, now: float) -> bool:
    # Without a word such as "calendar", /2087/12 may as well be a product and its size.
    if not _CALENDAR.search(target):
        return False
    last_year = time.gmtime(now).tm_year + MAX_YEARS_AHEAD
    return any(int("".join(groups)) > last_year for groups in _DATE.findall(target))


def numbers_may_be_its_content(url: Url, words: int) -> bool:
    """Says whether a page is too short to be called a repeat of one with other numbers ("Article 17")."""
    target = url.target.lower()
    return words < MIN_WORDS and not (_SURELY_CALENDAR.search(target) or _DATE.search(target))


class Sketch(msgspec.Struct, frozen=True):
    """What a page shows, less its dates. `parse.signatures.sketch_of` makes it."""

    words: int  #: a hash of its words and images
    figures: int  #: a bitmap of its other numbers


class Streak(msgspec.Struct, frozen=True):
    """What the pages of one pattern have shown so far. It is stored with `msgspec.json` or `msgspec.msgpack`."""

    recent: tuple[int, ...] = ()  #: the words of the last distinct pages
    figures: bytes = b""  #: those of the last page
    fresh: int = 0  #: pages that showed something new
    run: int = 0  #: pages in a row that did not

    @property
    def is_trap(self) -> bool:
        # A pattern that has given many real pages may have a longer stretch of deleted or empty ones.
        return self.run >= min(max(MIN_RUN, self.fresh), MAX_RUN)


def observe(streak: Streak, sketch: Sketch) -> Streak:
    """Returns the streak after one more page. One that shows something new ends the run, however long it was."""
    new_figures = (sketch.figures & ~int.from_bytes(streak.figures)).bit_count()
    figures = sketch.figures.to_bytes((sketch.figures.bit_length() + 7) // 8)
    if sketch.words in streak.recent and new_figures <= _NEW_FIGURES_IN_A_REPEAT:
        return Streak(streak.recent, figures, streak.fresh, streak.run + 1)
    recent = (*(words for words in streak.recent if words != sketch.words), sketch.words)
    return Streak(recent[-_REMEMBERED_PAGES:], figures, streak.fresh + 1, 0)
