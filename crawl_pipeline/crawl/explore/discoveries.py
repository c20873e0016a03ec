"""Deciding what becomes of a URL that a page, sitemap or feed names."""

import time
from dataclasses import dataclass, field

from crawl_pipeline.crawl.explore.scopes import Budget
from crawl_pipeline.crawl.frontier import PendingUrl
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.urls import Url
from crawl_pipeline.storage.ledger.changes import Change, Found, Kind, Overflowed, Revived, note, url_hash
from crawl_pipeline.storage.ledger.ledger import Ledger

_REMEMBERED = 100_000
#: Stands in for the reason of a URL that is queued or has been attempted.
WANTED = "wanted"
_FATE = """
SELECT iif(state = 'skipped' AND attempts = 0, reason, NULL) FROM urls WHERE kind != 'seed' AND url = ?1
UNION ALL SELECT NULL FROM urls WHERE kind = 'seed' AND url = ?1
"""

#: The details of `over_budget` outcomes start with the limit's key; `sites` is counted from them.
OVER = "limits.{} was reached".format


class Seen:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._indexed = False
        # Pages of one site share most of their links, so most questions are answered here.
        self._latest: dict[str, str] = {}
        self._earlier: dict[str, str] = {}

    def recent_fate(self, url: str) -> str | None:
        """As `fate`, without asking the ledger, so None says nothing."""
        return self._latest.get(url) or self._earlier.get(url)

    def fate(self, url: str) -> str | None:
        """None for a new URL, the reason for one that was passed over, and otherwise `WANTED`."""
        if fate := self.recent_fate(url):
            return fate
        db = self._ledger.db
        if not self._indexed:
            db.execute("CREATE INDEX IF NOT EXISTS seeds ON urls (url) WHERE kind = 'seed'")
            self._indexed = True
        if row := db.execute(_FATE, (url,)).fetchone():
            fate = self._latest[url] = row[0] or WANTED
        elif self._ledger.note("fetched", url, bool):
            fate = self._latest[url] = WANTED
        return fate

    def add(self, found: Found) -> Found:
        self._latest[found.url] = found.reason or WANTED
        return found

    def add_fetched(self, url: str) -> list[Change]:
        """For what a redirect or a browser led to. It has no row of its own, but a link to it is not new."""
        if self.fate(url):
            return []
        self._latest[url] = WANTED
        return [note("fetched", url, True)]

    def committed(self) -> None:
        """Call after each commit. By the second one, whatever was added before the first is in the ledger."""
        if len(self._latest) > _REMEMBERED:
            self._earlier, self._latest = self._latest, {}


@dataclass
class Leads:
    """What one fetched URL adds to the ledger."""

    seen: Seen
    job: PendingUrl
    round: int
    referrer: str
    now: float = field(default_factory=time.time)
    _changes: list[Change] = field(default_factory=list)
    _overflow: list[tuple[int, bool]] = field(default_factory=list)

    def found(self, url: Url, kind: Kind, text: str | None = None) -> Found:
        job = self.job
        depth = job.depth + (job.kind != Kind.REQUISITE and kind != Kind.SITEMAP)
        return Found(
            url.href, url.host, kind, job.seed_row, self.round, depth, self.referrer, text or None, job.scope, depth
        )

    def add(self, found: Found) -> None:
        """Store a new URL, or one that was passed over and is wanted after all."""
        fate = self.seen.fate(found.url)
        assert fate != WANTED
        self.seen.add(found)
        self._changes.append(Revived(fate, found) if fate else found)

    def add_within(self, budget: Budget, found: Found) -> None:
        """As `add`, for a page or file that the scope's limits apply to."""
        if self.seen.fate(found.url) is None:
            if budget.is_full:
                self._overflow.append((url_hash(found.url), found.kind == Kind.FILE))
                return
            budget.stored += 1
        if not found.reason and 0 < budget.terms.limits.depth < found.depth:
            found.reason, found.detail = Reason.OVER_BUDGET, OVER("depth")
        if not (found.reason and self.seen.fate(found.url)):
            self.add(found)

    def changes(self) -> list[Change]:
        return [*self._changes, Overflowed(str(self.job.scope), self._overflow)] if self._overflow else self._changes
