"""Each scope's terms, and how much of its limits it has used."""

from dataclasses import dataclass, field

from cachetools import LRUCache

from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.scope import Terms, in_area
from crawl_pipeline.policy.urls import Url
from crawl_pipeline.storage.ledger.changes import BUDGETED, Kind, Noted, ScopeNote, note
from crawl_pipeline.storage.ledger.ledger import Ledger, PendingUrl
from crawl_pipeline.study import StudySettings

_REMEMBERED = 50_000  # more than there can be hosts at work, so that none is forgotten before it is committed


@dataclass
class Budget:
    """What one scope has used. Its counts are read from the ledger once, and kept up here ahead of the commits."""

    name: str
    terms: Terms
    noted: ScopeNote
    pages: int  #: attempts begun
    stored: int  #: pages and files in the ledger, less the duplicates that were never attempted
    requisites: int
    sitemaps: int
    busy_until: float = 0
    begun: set[int] = field(default_factory=set)  #: counted in `pages`, and not recorded yet
    #: The hosts whose queue has gained URLs that may not be committed yet.
    has_news: set[str] = field(default_factory=set)

    def covers(self, url: Url) -> bool:
        return any(in_area(area, url) for area in (self.name, *self.noted.widened)) and self.terms.allows(url)

    def is_home(self, url: Url) -> bool:
        """Says whether the URL's host has a part in this scope."""
        return any(in_area(area.partition("/")[0], url) for area in (self.name, *self.noted.widened))

    @property
    def spent(self) -> str | None:
        """The limit that allows no further page, if one does."""
        return self.terms.spent(self.pages, self.noted.seconds)

    def is_full(self, share: float = 1) -> bool:
        return 0 < self.terms.limits.queue_per_site * share <= self.stored - self.pages

    def begin(self, pending: PendingUrl) -> str | None:
        """Counts a URL's first attempt, or says which limit forbids it. Retries are always allowed."""
        if pending.attempts or pending.id in self.begun:
            return None
        if not (limit := self.spent):
            self.pages += 1
            self.begun.add(pending.id)
        return limit

    def charge(self, visit: Visit) -> Noted:
        """Adds an attempt's time. Time in which several of the scope's hosts were at work counts once."""
        self.begun.discard(visit.pending.id)
        self.noted.seconds += max(visit.ended - max(visit.began, self.busy_until), 0)
        self.busy_until = max(self.busy_until, visit.ended)
        return self.as_note()

    def as_note(self) -> Noted:
        return note("scope", self.name, self.noted)


class Scopes:
    """The budgets of the scopes that are at work."""

    def __init__(self, ledger: Ledger, study: StudySettings) -> None:
        self._ledger = ledger
        self._budgets: LRUCache[str, Budget] = LRUCache(_REMEMBERED)
        ledger.assign_scopes(Terms(study.scope, study.limits))

    def of(self, pending: PendingUrl) -> Budget:
        assert pending.scope is not None
        if budget := self._budgets.get(pending.scope):
            return budget
        scope = self._ledger.scope(pending.scope)
        twins = sum(group.urls - group.attempted for group in scope.budgeted if group.reason == Reason.DUPLICATE)
        budget = self._budgets[pending.scope] = Budget(
            pending.scope,
            scope.terms,
            scope.noted,
            pages=scope.begun,
            stored=scope.count(*BUDGETED) - twins,
            requisites=scope.count(Kind.REQUISITE),
            sitemaps=scope.count(Kind.SITEMAP),
        )
        return budget


def over_budget(limit: str) -> str:
    """Words the detail of an `over_budget` outcome."""
    return f"limits.{limit} was reached"
