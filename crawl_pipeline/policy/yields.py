"""What the URLs of one pattern have yielded, and where that puts the rest of them in their host's queue.

A pattern that gives nothing goes to the back, which costs a site nothing while its budget lasts. It is dropped only on
the site's own word or on copies, and its pages are then tried in random order, so that a run of them is a fair sample.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from crawl_pipeline.policy.media import kind_of_url
from crawl_pipeline.policy.traps import MAX_PATTERN, MAX_RUN, MIN_RUN, masked
from crawl_pipeline.policy.urls import Url

#: A pattern goes to the back after this many pages in a row without yield, and one more for each page that had some.
DOUBTED_AFTER = 3
#: A family is dropped after this many of its patterns in a row have given nothing.
MIN_RUN_OF_PATTERNS = 10
#: New text of this many characters is content.
MIN_CONTENT = 100

_RUN_FOR_EACH_USEFUL_PAGE = 10
_MOST_USEFUL = 50
_LAST_PLACE = 4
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


class Patterns(NamedTuple):
    """A URL's own pattern, and the families of patterns that speak for that until it has been tried."""

    own: str
    alike: str | None  #: those with the same parameters, or the same last segment
    nearby: str | None  #: those with the same path and several parameters, or deep in the same top folder


def patterns_of(url: Url) -> Patterns:
    """Gives `/wiki/Talk:*` for `/wiki/Talk:Bee`, and `/w.php?do=edit&id` for `/w.php?id=bee&do=edit`."""
    path, _, query = _ROUTE.sub("/#/", url.target[:_LONGEST_READ]).partition("?")  # a route is a path of its own
    if names := sorted({_parameter(pair) for pair in _SEPARATORS.split(query) if pair}):
        asked, path = "&".join(names), masked(path)
        return _cut(f"{path}?{asked}", f"*?{asked}", f"{path}?*" if len(names) > 1 else None)
    *folders, name = masked(path).strip("/").split("/")
    ending = f".{name.rpartition('.')[2]}" if kind_of_url(url) else ""
    own = f"/{'/'.join([*folders, _namespace(name)])}*{ending}"
    return _cut(own, f"*/{name}" if folders else None, f"/{folders[0]}/**" if len(folders) > 1 else None)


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


def differs_in_a_number(url: Url, other: Url) -> bool:
    numbers = zip(_NUMBERS.findall(url.href), _NUMBERS.findall(other.href), strict=False)
    return _NUMBERS.split(url.href) == _NUMBERS.split(other.href) and sum(a != b for a, b in numbers) == 1


class Yield(Enum):
    """What one page gave."""

    CONTENT = auto()
    LINKS = auto()  #: to pages of a pattern that gives content
    LITTLE = auto()  #: but something that dropping its pattern would lose
    UNKNOWN = auto()  #: an error, a placeholder, or links that have yet to show their worth
    NOTHING = auto()


class PageFacts(NamedTuple):
    """What is known of a page that was reached, set against the earlier pages of its scope."""

    new_text: int  #: characters
    shows_new_media: bool = False
    is_noindex: bool = False  #: and its seed is not
    is_canonical_elsewhere: bool = False  #: at a URL that the crawl has
    shares_canonical: bool = False  #: with an earlier page of its pattern, as a site's template may by mistake
    is_placeholder: bool = False  #: it repeats a page of its own pattern, such as "this item was deleted"
    is_filter: bool = False  #: it narrows the page that linked to it, and offers to narrow itself further
    leads_to_content: bool = False
    leads_to_next_page: bool = False
    leads_to_untried: bool = False


def yield_of(page: PageFacts) -> Yield:
    is_rich = page.new_text >= MIN_CONTENT
    if is_rich and not (page.is_noindex or page.is_canonical_elsewhere):
        return Yield.CONTENT
    if page.leads_to_content:
        return Yield.LINKS
    if page.leads_to_next_page:  # the last pages of a list may be the only way to its oldest entries
        return Yield.LITTLE
    if page.leads_to_untried:
        return Yield.UNKNOWN
    if page.is_noindex or page.is_filter:
        return Yield.NOTHING
    if page.is_canonical_elsewhere:
        return Yield.LITTLE if page.shares_canonical and (page.new_text or page.shows_new_media) else Yield.NOTHING
    if page.new_text or page.shows_new_media:
        return Yield.LITTLE
    return Yield.UNKNOWN if page.is_placeholder else Yield.NOTHING


class Tally(msgspec.Struct, frozen=True, array_like=True):
    """The yields of a pattern's pages. A family's counts only the first page of each of its patterns."""

    useful: int = 0  #: pages that gave content or links
    dull: int = 0  #: pages since the last of those
    barren: int = 0  #: of those, the ones that gave nothing, since the last that gave little
    gives_content: bool = False  #: its last page did

    def after(self, given: Yield) -> "Tally":
        if given in (Yield.CONTENT, Yield.LINKS):
            return Tally(min(self.useful + 1, _MOST_USEFUL), gives_content=given is Yield.CONTENT)
        barren = 0 if given is Yield.LITTLE else self.barren + (given is Yield.NOTHING)
        return Tally(self.useful, min(self.dull + 1, 10 * MAX_RUN), min(barren, MAX_RUN))

    @property
    def is_tried(self) -> bool:
        return bool(self.useful or self.dull)

    @property
    def doubt(self) -> int:
        """Is 0 at first, 1 once it is doubted, and one more each time that its run has doubled."""
        return (self.dull // (DOUBTED_AFTER + self.useful)).bit_length()

    def is_spent(self, run: int) -> bool:
        return self.barren >= min(run + _RUN_FOR_EACH_USEFUL_PAGE * self.useful, MAX_RUN)


class Prospect(NamedTuple):
    """What becomes of the URLs of one pattern."""

    place: int  #: 0 is the front of the queue, and a higher number further back
    is_trap: bool = False
    is_in_a_trap: bool = False  #: so it is dropped if it was found on a page at the back


def prospect_of(own: Tally, alike: Tally, nearby: Tally) -> Prospect:
    """Puts a pattern that only its families have discredited ahead of those that have failed themselves."""
    place = min(own.doubt + 1, _LAST_PLACE) if own.doubt else 0
    if own.useful:
        return Prospect(place, own.is_spent(MIN_RUN))
    gave_nothing = own.dull == own.barren
    return Prospect(
        place or int(bool(alike.doubt or nearby.doubt)),
        is_trap=own.is_spent(MIN_RUN) or (gave_nothing and alike.is_spent(MIN_RUN_OF_PATTERNS)),
        is_in_a_trap=gave_nothing and nearby.is_spent(MIN_RUN_OF_PATTERNS),
    )
