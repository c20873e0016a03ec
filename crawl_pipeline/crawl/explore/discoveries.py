"""Deciding what becomes of a URL that a page, sitemap or feed names."""

import time
from collections import defaultdict
from dataclasses import dataclass, field

from crawl_pipeline.crawl.explore.scopes import Budget, over_budget
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.urls import Url, split
from crawl_pipeline.storage.ledger.changes import Change, Found, Kind, LeftOut, Overflowed, Revived, note, url_hash
from crawl_pipeline.storage.ledger.ledger import WANTED, Ledger, PendingUrl

_REMEMBERED = 100_000


class Seen:
    """The URLs that the shard knows, those that are not committed yet included."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # Pages of one site share most of their links, so most questions are answered here.
        self._latest: dict[str, str] = {}
        self._earlier: dict[str, str] = {}

    def recall(self, url: str) -> str | None:
        """Answers as `look_up` does, but without asking the ledger, so None says nothing."""
        return self._latest.get(url) or self._earlier.get(url)

    def look_up(self, url: str) -> str | None:
        """Returns None for a new URL, the reason for one that was passed over, and otherwise `WANTED`."""
        if known := self.recall(url):
            return known
        known = self._ledger.look_up(url) or (WANTED if self._ledger.note("fetched", url, bool) else None)
        if known:
            self._latest[url] = known
        return known

    def is_wanted(self, url: str) -> bool:
        return self.look_up(url) == WANTED

    def add(self, found: Found) -> None:
        self._latest[found.url] = found.reason or WANTED

    def add_fetched(self, url: str) -> list[Change]:
        """Notes a URL that a redirect or a browser led to. It has no row of its own, but a link to it is not new."""
        if self.look_up(url):
            return []
        self._latest[url] = WANTED
        return [note("fetched", url, True)]

    def committed(self) -> None:
        """Forgets older URLs after a commit. Whatever was added two commits ago is in the ledger."""
        if len(self._latest) > _REMEMBERED:
            self._earlier, self._latest = self._latest, {}


@dataclass
class Finds:
    """What one fetched URL adds to the ledger."""

    seen: Seen
    pending: PendingUrl
    pass_number: int
    referrer: str | None
    now: float = field(default_factory=time.time)
    queued: list[Url] = field(default_factory=list)  #: the pages and files that are to be attempted
    _changes: list[Change] = field(default_factory=list)
    _counted: defaultdict[LeftOut, list[tuple[int, bool]]] = field(default_factory=lambda: defaultdict(list))

    def found(self, url: Url, kind: Kind, text: str | None = None) -> Found:
        pending = self.pending
        depth = pending.depth + (pending.kind != Kind.REQUISITE and kind != Kind.SITEMAP)
        return Found(
            url.href,
            url.host,
            kind,
            pending.seed_row,
            self.pass_number,
            depth,
            self.referrer,
            text or None,
            pending.scope,
            depth,
        )

    def add(self, found: Found) -> None:
        """Stores a new URL, or one that was passed over and is wanted after all."""
        known = self.seen.look_up(found.url)
        assert known != WANTED
        self.seen.add(found)
        self._changes.append(Revived(known, found) if known else found)

    def add_within(self, budget: Budget, found: Found, *, share: float = 1) -> None:
        """Stores a page or file as far as the scope's limits allow, and while `share` of its queue is not filled."""
        if self.seen.look_up(found.url) is None and found.reason != Reason.DUPLICATE:
            if budget.is_full(share):
                self.count(LeftOut.PAST_QUEUE_LIMIT, found.url, is_file=found.kind == Kind.FILE)
                return
            budget.stored += 1
        if not found.reason and budget.terms.is_too_deep(found.depth):
            found.reason, found.detail = Reason.OVER_BUDGET, over_budget("depth")
        if not (found.reason and self.seen.look_up(found.url)):
            self.add(found)
        if not found.reason:
            self.queued.append(split(found.url))

    def note(self, *notes: Change) -> None:
        self._changes += notes

    def count(self, cause: LeftOut, url: str, *, is_file: bool = False) -> None:
        self._counted[cause].append((url_hash(url), is_file))

    def changes(self) -> list[Change]:
        counts = (Overflowed(f"{cause}{self.pending.scope}", urls) for cause, urls in self._counted.items())
        return [*counts, *self._changes]  # a URL that is both is no longer counted once it is stored
