"""What the URLs of one pattern have yielded, and where that puts the rest of them in their host's queue.

A pattern that gives nothing goes to the back, which costs a site nothing while its budget lasts. It is dropped only on
the site's own word or on copies, and its pages are then tried in random order, so that a run of them is a fair sample.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import msgspec

from crawl_pipeline.policy.media import kind_of_url
from crawl_pipeline.policy.traps import MAX_PATTERN, MAX_RUN, MIN_RUN, masked
from crawl_pipeline.policy.urls import Url, split

#: A pattern goes to the back after this many pages in a row without yield, and one more for each page that had some.
DOUBTED_AFTER = 3
#: A family is dropped after this many of its patterns in a row have given nothing.
MIN_RUN_OF_PATTERNS = 10
#: New text of this many characters is content.
MIN_CONTENT = 100
#: A page that offers this many views of itself is a list with filters. An entry has a few, as for printing.
MIN_FILTERS = 5

_RUN_FOR_EACH_USEFUL_PAGE = 10
_MOST_USEFUL = 50
_LONGEST_DULL_RUN = 10 * MAX_RUN
# The places in a queue, behind its front. A pattern that has failed goes further back each time that its doubt grows.
_SHORT, _DISCREDITED, _FAILED, _LAST_PLACE = 1, 2, 3, 5
_LONGEST_READ = 2000

# The values of these parameters choose what kind of page it is, and so belong to the pattern.
_VERBS = frozenset(
    "a act action cmd command controller do format func mode module op option route task type view".split()  # noqa: SIM905
)
_SEPARATORS = re.compile(r"[&;]")
_ARRAY_INDEX = re.compile(r"(?:\[|%5B).*", re.I)
_NAMESPACE = re.compile(r".*?(?:[:/]|%3A|%2F)")
_ROUTE = re.compile(r"/?#[!/]+")
_NUMBERS = re.compile(r"\d+")
_PARTS = re.compile(r"[^/?&;,+]+")
_PAGE_NUMBER = re.compile(
    r"(?<![a-z])(?:c?page[a-z_]{0,7}|pg|p|seite|start|st|offset|from)[=/_-]?\d+|/\d{1,3}/?$", re.I
)


class Patterns(NamedTuple):
    """A URL's own pattern, and the families of patterns that speak for that until it has been tried."""

    own: str
    #: Those with the same parameters, or the same last segment. One alone counts within its top folder.
    alike: str | None
    nearby: str | None  #: those with the same path and several parameters, or deep in the same top folder


@lru_cache(maxsize=2048)
def patterns_of(url: Url) -> Patterns:
    """Gives `/wiki/Talk:*` for `/wiki/Talk:Bee`, and `/w.php?do=edit&id` for `/w.php?id=bee&do=edit`."""
    path, _, query = _ROUTE.sub("/#/", url.target[:_LONGEST_READ]).partition("?")  # a route is a path of its own
    *folders, name = (path := masked(path)).strip("/").split("/")
    if names := sorted({_parameter(pair) for pair in _SEPARATORS.split(query) if pair}):
        asked = "&".join(names)
        if len(names) > 1:
            return _cut(f"{path}?{asked}", f"*?{asked}", f"{path}?*")
        return _cut(f"{path}?{asked}", f"{folders[0] if folders else ''}/*?{asked}", None)
    ending = f".{name.rpartition('.')[2]}" if kind_of_url(url) else ""
    own = f"/{'/'.join([*folders, _namespace(name)])}*{ending}"
    if len(folders) > 1:
        return _cut(own, f"{folders[0]}/*/{name}", f"/{folders[0]}/**")
    return _cut(own, f"*/{name}" if folders else None, None)


def _cut(own: str, alike: str | None, nearby: str | None) -> Patterns:
    return Patterns(own[:MAX_PATTERN], alike and alike[:MAX_PATTERN], nearby and nearby[:MAX_PATTERN])


def _parameter(pair: str) -> str:
    name, _, value = pair.partition("=")
    kept = value if name.lower() in _VERBS else _namespace(value)
    return masked(_ARRAY_INDEX.sub("", name) + f"={kept}" * bool(kept))


def _namespace(name: str) -> str:
    return found[0] if (found := _NAMESPACE.match(name)) else ""


def narrows(url: Url, wider: Url) -> bool:
    """Says whether a URL is another with further query parameters, as when a filter is added to a filtered list."""
    (path, _, query), (wider_path, _, wider_query) = url.target.partition("?"), wider.target.partition("?")
    return path == wider_path and bool(wider_query) and {*query.split("&")} > {*wider_query.split("&")}


def views_of(url: Url, links: Iterable[str]) -> list[Url]:
    """Picks the links that have all of a URL's segments, parameters and values, and more."""
    parts = {*_PARTS.findall(url.href)}
    last = url.href.rstrip("/").rpartition("/")[2].rpartition("?")[2].rpartition("&")[2]  # quicker to look for
    return [split(link) for link in links if last in link and {*_PARTS.findall(link)} > parts]


def is_filtered_twice(url: Url) -> bool:
    """Says whether a URL has several parameters besides the number of a page."""
    return len(_PARTS.findall(_PAGE_NUMBER.sub("", url.target.partition("?")[2]))) > 1


def is_later_page(url: Url, first: Url) -> bool:
    """Says whether a URL is another but for the number of a page, as `/thread?start=15` is `/thread`."""
    mine, its = (_PARTS.findall(target) for target in (_PAGE_NUMBER.sub("", url.target), first.target))
    return mine == its and bool(_PAGE_NUMBER.search(url.target))


def differs_in_a_number(url: Url, other: Url) -> bool:
    numbers = zip(_NUMBERS.findall(url.href), _NUMBERS.findall(other.href), strict=False)
    return _NUMBERS.split(url.href) == _NUMBERS.split(other.href) and sum(a != b for a, b in numbers) == 1


class Yield(Enum):
    """What one page gave."""

    CONTENT = auto()
    LINKS = auto()  #: to pages of a pattern that gives content
    SHORT = auto()  #: a little of its own, as a dictionary's entry or a gallery's photo has
    LITTLE = auto()  #: as a list does, but something that dropping its pattern would lose
    UNKNOWN = auto()  #: an error, a placeholder, or links that have yet to show their worth
    NOTHING = auto()


class PageFacts(NamedTuple):
    """What is known of a page that was reached, set against the earlier pages of its scope."""

    new_text: int  #: characters
    shows_new_media: bool = False
    is_noindex: bool = False  #: and its seed is not
    is_canonical_elsewhere: bool = False  #: at a URL that the crawl has, and of which it is no later page
    shares_canonical: bool = False  #: with an earlier page like it, as a site's template may by mistake
    is_placeholder: bool = False  #: it repeats a page of its own pattern, such as "this item was deleted"
    is_entry: bool = False  #: it is no copy or view of another page, and adds no URL to its own pattern
    is_filter: bool = False  #: it narrows a list, and offers to narrow itself further
    offers_filters: bool = False
    leads_to_content: bool = False
    leads_to_short_pages: bool = False
    next_pages: int = 0  #: new URLs that differ from it in one number. A list or calendar adds one at a time.
    leads_to_untried: bool = False

    @property
    def is_content(self) -> bool:
        return self.new_text >= MIN_CONTENT and not (self.is_noindex or self.is_canonical_elsewhere)


def yield_of(page: PageFacts) -> Yield:
    if page.is_content:
        return Yield.CONTENT
    if page.leads_to_content:
        return Yield.LINKS
    if _has_something_of_its_own(page):
        return Yield.LITTLE if page.offers_filters or page.next_pages == 1 else Yield.SHORT
    if page.next_pages or page.leads_to_short_pages:  # a list's last page may be the only way to its oldest entries
        return Yield.LITTLE
    is_missing = page.is_placeholder and not (page.is_noindex or page.is_canonical_elsewhere)
    return Yield.UNKNOWN if page.leads_to_untried or is_missing else Yield.NOTHING


def _has_something_of_its_own(page: PageFacts) -> bool:
    if page.is_noindex or page.is_filter:
        return False
    is_new = bool(page.new_text or page.shows_new_media)
    if page.is_canonical_elsewhere:
        return is_new and page.shares_canonical
    return is_new or page.is_entry  # whose words a list, or other entries, have shown


class Tally(msgspec.Struct, frozen=True, array_like=True):
    """The yields of a pattern's pages. A family's counts only the first page of each of its patterns."""

    useful: int = 0  #: pages that gave content or links
    dull: int = 0  #: pages since the last of those
    barren: int = 0  #: of those, the ones that gave nothing, since the last that gave something
    gives_content: bool = False  #: its last page did
    short: int = 0  #: of the dull ones

    def after(self, given: Yield) -> "Tally":
        if given in (Yield.CONTENT, Yield.LINKS):
            return Tally(min(self.useful + 1, _MOST_USEFUL), gives_content=given is Yield.CONTENT)
        barren = 0 if given in (Yield.SHORT, Yield.LITTLE) else self.barren + (given is Yield.NOTHING)
        dull, short = (min(count, _LONGEST_DULL_RUN) for count in (self.dull + 1, self.short + (given is Yield.SHORT)))
        return Tally(self.useful, dull, min(barren, MAX_RUN), short=short)

    @property
    def is_tried(self) -> bool:
        return bool(self.useful or self.dull)

    @property
    def is_mostly_short(self) -> bool:
        return 2 * self.short > self.dull and self.barren < MIN_RUN

    @property
    def doubt(self) -> int:
        """Is 0 at first, 1 once it is doubted, and one more each time that its run has doubled."""
        return (self.dull // (DOUBTED_AFTER + self.useful)).bit_length()

    def is_spent(self, run: int) -> bool:
        return self.barren >= min(run + _RUN_FOR_EACH_USEFUL_PAGE * (self.useful + self.short), MAX_RUN)


class Prospect(NamedTuple):
    """What becomes of the URLs of one pattern."""

    place: int  #: 0 is the front of the queue, and a higher number further back
    is_trap: bool = False
    is_in_a_trap: bool = False  #: so it is dropped if it was found on a page at the back

    @property
    def is_unpromising(self) -> bool:
        return self.place > _SHORT


def prospect_of(own: Tally, alike: Tally, nearby: Tally) -> Prospect:
    """Puts short pages behind the front, then the patterns that only their families discredit, then the failed."""
    place = 0
    if own.doubt:
        place = _SHORT if own.is_mostly_short else min(_FAILED + own.doubt - 1, _LAST_PLACE)
    elif not own.useful and (doubted := [family for family in (alike, nearby) if family.doubt]):
        place = _SHORT if all(family.is_mostly_short for family in doubted) else _DISCREDITED
    gave_nothing = not own.useful and own.dull == own.barren
    return Prospect(
        place,
        is_trap=own.is_spent(MIN_RUN) or (gave_nothing and alike.is_spent(MIN_RUN_OF_PATTERNS)),
        is_in_a_trap=gave_nothing and nearby.is_spent(MIN_RUN_OF_PATTERNS),
    )
