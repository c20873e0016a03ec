"""Learning what each pattern of URLs yields within a scope, by the rules in `policy/yields.py`."""

import mmap
from collections.abc import Iterable, Sequence

from cachetools import LRUCache

from crawl_pipeline.crawl.explore.discoveries import Finds, Seen
from crawl_pipeline.crawl.explore.scopes import Budget
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.outcomes import Reason, is_retryable
from crawl_pipeline.parse.signatures import pieces_of_text
from crawl_pipeline.policy.media import kind_of_url
from crawl_pipeline.policy.scope import twins_of
from crawl_pipeline.policy.urls import Url, split
from crawl_pipeline.policy.yields import (
    DOUBTED_AFTER,
    MIN_CONTENT,
    PageFacts,
    Prospect,
    Tally,
    Yield,
    differs_in_a_number,
    narrows,
    patterns_of,
    prospect_of,
    yield_of,
)
from crawl_pipeline.storage.ledger.changes import Kind, note
from crawl_pipeline.storage.ledger.ledger import Ledger

_TOPIC = "yield"
_MEDIA = ("image", "media", "frame")
_SLOTS = 2**22


class Shown:
    """The pieces of text and the images that pages have shown, as hashes in a table of 16 MB.

    It forgets when a slot is needed again, and when the process ends. A copy then passes for new, which loses nothing.
    """

    def __init__(self) -> None:
        self._slots = memoryview(mmap.mmap(-1, 4 * _SLOTS)).cast("I")  # it takes memory only as it fills

    def add(self, scope: str, pieces: Iterable[str]) -> list[str]:
        """Remembers pieces, and returns those that the scope had not shown."""
        slots, salt, new = self._slots, hash(scope), []
        for piece in pieces:
            code = hash(piece) ^ salt
            slot, mark = code % _SLOTS, code >> 32 & 0xFFFFFFFF
            if slots[slot] != mark:
                slots[slot] = mark
                new.append(piece)
        return new

    def has(self, scope: str, piece: str) -> bool:
        code = hash(piece) ^ hash(scope)
        return self._slots[code % _SLOTS] == code >> 32 & 0xFFFFFFFF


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
            given = yield_of(self._facts(visit, page, finds.queued, budget))
        else:
            given = Yield.CONTENT if page else Yield.NOTHING if visit.reason == Reason.DUPLICATE else Yield.UNKNOWN
        if pending.kind == Kind.PAGE:
            patterns = patterns_of(url)
            for pattern in filter(None, patterns[:1] if self._tally(url, patterns.own, budget).is_tried else patterns):
                self._count(url, pattern, given, budget, finds)
            if kind_of_url(url) and (page or visit.findings.file_kind):
                as_a_page = Yield.NOTHING if visit.findings.file_kind else Yield.CONTENT
                self._count(url, _of_its_kind(url), as_a_page, budget, finds)
        return given

    def _facts(self, visit: Visit, page: FetchedPage, queued: Sequence[Url], budget: Budget) -> PageFacts:
        """Weighs a page that was reached, and remembers what it shows. `queued` are the new URLs that it led to."""
        url, found, shown = split(visit.pending.url), visit.findings, self._shown
        if not page.shown:
            is_new = shown.add(budget.name, [page.response.payload_sha1.hex()])
            return PageFacts(MIN_CONTENT * bool(is_new))
        texts, media = pieces_of_text(page.shown), {link.target for link in page.all_links() if link.kind in _MEDIA}
        new_text, new_media = sum(map(len, shown.add(budget.name, texts))), bool(shown.add(budget.name, media))
        pattern, canonical = patterns_of(url).own, found.canonical
        whole = f"{pattern} shows {hash(frozenset(texts))}"
        if new_text or new_media:
            shown.add(budget.name, [whole])
        is_noindex = bool(found.noindex) and not budget.noted.noindex
        is_own = not canonical or canonical in (page.url, *twins_of(split(page.url)))
        is_elsewhere = not is_own and self._seen.is_wanted(str(canonical)) and budget.covers(split(str(canonical)))
        facts = PageFacts(new_text, new_media, is_noindex, is_elsewhere)
        if new_text >= MIN_CONTENT and not (is_noindex or is_elsewhere):  # most pages, and nothing more is asked
            return facts

        referrer = split(visit.pending.referrer or url.href)
        others = [each for each in queued if patterns_of(each).own != pattern]
        tallies = [self._tally(each, patterns_of(each).own, budget) for each in others]
        return facts._replace(
            shares_canonical=is_elsewhere and not shown.add(budget.name, [f"{pattern} names {canonical}"]),
            is_placeholder=shown.has(budget.name, whole),
            is_filter=narrows(url, referrer) and any(narrows(each, url) for each in queued),
            leads_to_content=any(tally.gives_content for tally in tallies),
            leads_to_next_page=any(differs_in_a_number(each, url) for each in queued),
            leads_to_untried=any(
                not tally.is_tried and not self.prospect(each, budget).place
                for each, tally in zip(others, tallies, strict=True)
            ),
        )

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
