"""Learning what each pattern of URLs yields within a scope, by the rules in `policy/yields.py`."""

import mmap
from collections.abc import Iterable
from zlib import crc32

from cachetools import LRUCache

from crawl_pipeline.crawl.explore.discoveries import Finds, Seen
from crawl_pipeline.crawl.explore.scopes import Budget
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.outcomes import Reason, is_retryable
from crawl_pipeline.parse.signatures import pieces_of_text, scripts_of
from crawl_pipeline.policy.media import kind_of_url
from crawl_pipeline.policy.scope import twins_of
from crawl_pipeline.policy.urls import Url, split
from crawl_pipeline.policy.yields import (
    DOUBTED_AFTER,
    MIN_CONTENT,
    MIN_FILTERS,
    PageFacts,
    Prospect,
    Tally,
    Yield,
    differs_in_a_number,
    is_filtered_twice,
    is_later_page,
    narrows,
    patterns_of,
    prospect_of,
    views_of,
    yield_of,
)
from crawl_pipeline.storage.ledger.changes import Kind, note
from crawl_pipeline.storage.ledger.ledger import Ledger, PendingUrl

_TOPIC, _HOME_PAGE = "yield", "home page"
_MEDIA = ("image", "media", "frame")
_SLOTS = 2**22


class Shown:
    """The pieces of text and the images that pages have shown, as hashes in a table of 16 MB.

    It forgets a piece when two later ones have needed its pair of slots, and when the process ends. A copy then passes
    for new, which loses nothing.
    """

    def __init__(self) -> None:
        self._slots = memoryview(mmap.mmap(-1, 4 * _SLOTS)).cast("I")  # it takes memory only as it fills

    def add(self, scope: str, pieces: Iterable[str]) -> list[str]:
        """Remembers pieces, and returns those that the scope had not shown."""
        slots, salt, new = self._slots, hash(scope), []
        for piece in pieces:
            code = hash(piece) ^ salt
            slot, mark = code % _SLOTS & ~1, code >> 32 & 0xFFFFFFFF
            if slots[slot] != mark and slots[slot + 1] != mark:
                slots[slot], slots[slot + 1] = mark, slots[slot]
                new.append(piece)
        return new

    def has_any(self, scope: str, pieces: Iterable[str]) -> bool:
        codes = (hash(piece) ^ hash(scope) for piece in pieces)
        return any(code >> 32 & 0xFFFFFFFF == self._slots[code % _SLOTS ^ side] for code in codes for side in (0, 1))


class Yields:
    """Keeps the tally of each pattern in each scope."""

    def __init__(self, ledger: Ledger, seen: Seen) -> None:
        self._ledger, self._seen, self._shown = ledger, seen, Shown()
        self._tallies: LRUCache[str, Tally] = LRUCache(100_000)

    def prospect(self, url: Url, budget: Budget) -> Prospect:
        return prospect_of(*(self._tally(url, pattern, budget) for pattern in patterns_of(url)))

    def is_trap(self, url: Url, referrer: str | None, budget: Budget) -> bool:
        prospect = self.prospect(url, budget)
        return prospect.is_trap or bool(
            prospect.is_in_a_trap and referrer and self.prospect(split(referrer), budget).place
        )

    def are_files(self, url: Url, budget: Budget) -> bool:
        """Says whether enough URLs like this one, whose names left doubt, have been files, and none a page."""
        tally = self._tally(url, _of_its_kind(url), budget)
        return not tally.useful and tally.dull >= DOUBTED_AFTER

    def learn(self, visit: Visit, budget: Budget, finds: Finds) -> Yield | None:
        """Adds a page's yield to its pattern's tally, and if it is the first, to those of its families."""
        pending, page, url = visit.pending, visit.page, split(visit.pending.url)
        is_repeated = pending.reason == Reason.OK  # for its rendering
        if pending.kind == Kind.FILE or is_repeated or not visit.trail.hops or is_retryable(visit.reason):
            return None
        if page and not visit.findings.file_kind:
            given = yield_of(self._facts(visit, page, budget, finds))
        elif visit.reason == Reason.DUPLICATE:  # what many URLs redirect to is a placeholder
            given = Yield.NOTHING if self._shown.add(budget.name, [str(visit.detail)]) else Yield.UNKNOWN
        else:
            given = Yield.CONTENT if page else Yield.UNKNOWN
        if pending.kind == Kind.PAGE:
            patterns = patterns_of(url)
            for pattern in filter(None, patterns[:1] if self._tally(url, patterns.own, budget).is_tried else patterns):
                self._count(url, pattern, given, budget, finds)
            if kind_of_url(url) and (page or visit.findings.file_kind):
                as_a_page = Yield.NOTHING if visit.findings.file_kind else Yield.CONTENT
                self._count(url, _of_its_kind(url), as_a_page, budget, finds)
        return given

    def _facts(self, visit: Visit, page: FetchedPage, budget: Budget, finds: Finds) -> PageFacts:
        """Weighs a page that was reached, and remembers what it shows."""
        pending, url, shown, scope = visit.pending, split(visit.pending.url), self._shown, budget.name
        if not page.shown:
            return PageFacts(MIN_CONTENT * bool(shown.add(scope, [page.response.payload_sha1.hex()])))
        texts, media = pieces_of_text(page.shown), {link.target for link in page.all_links() if link.kind in _MEDIA}
        new_texts = shown.add(scope, texts)
        if split(page.url).target == "/" and self._is_known_home_page(texts, budget, finds):
            new_texts = []
        if new_texts and pending.kind == Kind.PAGE:  # a seed's may be the menu or footer of every page
            shown.add(f"{scope} {page.url}", [max(new_texts, key=lambda text: (len(text), text))])
        pattern, whole = patterns_of(url).own, f"shows {hash(frozenset(texts | media))}"
        is_copy = not shown.add(scope, [whole])
        if sum(map(len, texts)) < MIN_CONTENT:  # a shell, whose content may be in its scripts
            media |= scripts_of(page.shown)
        facts = PageFacts(
            new_text=sum(map(len, new_texts)),
            shows_new_media=bool(shown.add(scope, media)),
            is_noindex=bool(visit.findings.noindex) and not budget.noted.noindex,
            is_canonical_elsewhere=self._is_elsewhere(visit.findings.canonical, split(page.url), budget),
        )
        if facts.new_text or facts.shows_new_media:
            shown.add(scope, [f"{pattern} {whole}"])
        if facts.is_content:  # most pages, and nothing more is asked
            return facts

        # A view for printing lacks the menu, but has the longest text that was new on the page which offers it.
        is_copy = is_copy or shown.has_any(f"{scope} {pending.referrer}", texts)
        # One page's tools name it from several patterns with parameters. A template's mistake shows under any path.
        names = f"{patterns_of(url).alike if '?' in url.target else ''} names {visit.findings.canonical}"
        facts = facts._replace(
            shares_canonical=facts.is_canonical_elsewhere and not shown.add(scope, [names]),
            is_placeholder=shown.has_any(scope, [f"{pattern} {whole}"]) and not facts.new_text,
            is_entry=not is_copy,
        )
        return self._with_links(facts, pending, page, finds.queued, budget)

    def _with_links(
        self, facts: PageFacts, pending: PendingUrl, page: FetchedPage, queued: list[Url], budget: Budget
    ) -> PageFacts:
        """Adds what follows from the page that linked to this one, from its links, and from those that were new."""
        url, referrer = split(pending.url), split(pending.referrer or pending.url)
        pattern, above = patterns_of(url).own, patterns_of(referrer).own
        views = views_of(url, {link.target for link in page.all_links() if link.kind == "link"})
        offers_filters = len(views) >= MIN_FILTERS
        # An entry's URL may also be its list's with one more parameter, but then that list has been useful.
        may_be_listed = above != pattern and self._tally(referrer, above, budget).useful and not offers_filters
        is_view = narrows(url, referrer) and not may_be_listed
        is_filter = is_view and any(narrows(each, url) for each in views)
        shows_known_goods = not facts.new_text and (is_filter or (offers_filters and is_filtered_twice(url)))
        others = [
            (each, self._tally(each, own, budget)) for each in queued if (own := patterns_of(each).own) != pattern
        ]
        return facts._replace(
            is_entry=facts.is_entry and not (is_view or offers_filters) and len(others) == len(queued),
            is_filter=is_filter,
            offers_filters=offers_filters,
            leads_to_content=any(tally.gives_content for _, tally in others),
            leads_to_short_pages=any(tally.is_mostly_short and not narrows(each, url) for each, tally in others),
            next_pages=0 if shows_known_goods else sum(differs_in_a_number(each, url) for each in queued),
            leads_to_untried=any(
                not tally.is_tried and not self.prospect(each, budget).is_unpromising for each, tally in others
            ),
        )

    def _is_elsewhere(self, canonical: str | None, url: Url, budget: Budget) -> bool:
        """Says whether a canonical link names another page of the crawl. Many sites have page 2 name page 1."""
        if not canonical or canonical == url.href or canonical in twins_of(url):
            return False
        named = split(canonical)
        return budget.covers(named) and self._seen.is_wanted(canonical) and not is_later_page(url, named)

    def _is_known_home_page(self, texts: set[str], budget: Budget, finds: Finds) -> bool:
        """Remembers home pages over a restart, or a mirror's would pass for new, and the site be crawled twice."""
        key = f"{budget.name} {crc32(' '.join(sorted(texts)).encode(errors='replace'))}"
        finds.note(note(_HOME_PAGE, key, True))
        return self._ledger.has_note(_HOME_PAGE, key)

    def _count(self, url: Url, pattern: str, given: Yield, budget: Budget, finds: Finds) -> None:
        before = self._tally(url, pattern, budget)
        if (after := before.after(given)) != before:
            self._tallies[key := _key(url, pattern, budget)] = after
            finds.note(note(_TOPIC, key, after))

    def _tally(self, url: Url, pattern: str | None, budget: Budget) -> Tally:
        if pattern is None:
            return Tally()
        key = _key(url, pattern, budget)
        if (tally := self._tallies.get(key)) is None:
            tally = self._tallies[key] = self._ledger.note(_TOPIC, key, Tally) or Tally()
        return tally


def _of_its_kind(url: Url) -> str:
    return f"kind of {patterns_of(url).own}"


def _key(url: Url, pattern: str, budget: Budget) -> str:
    return f"{budget.name} {url.authority.removeprefix('www.')} {pattern}"
