"""Each scope's terms, and how much of its limits it has used."""

from dataclasses import dataclass, field

import msgspec

from crawl_pipeline.crawl.frontier import PendingUrl
from crawl_pipeline.crawl.recent import Recent
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.policy.scope import Terms, in_area
from crawl_pipeline.policy.urls import Url, split
from crawl_pipeline.storage.ledger.changes import BUDGETED, Kind, Noted, ScopeNote, note
from crawl_pipeline.storage.ledger.ledger import Ledger
from crawl_pipeline.study import StudySettings

_REMEMBERED = 50_000  # more than there can be hosts at work, so that none is forgotten before it is committed


@dataclass
class Budget:
    """One scope. Its counts are read from the ledger once, and kept up here ahead of the commits."""

    name: str
    terms: Terms
    noted: ScopeNote
    pages: int  #: attempts begun
    stored: int  #: pages and files in the ledger
    requisites: int
    sitemaps: int
    busy_until: float = 0
    begun: set[int] = field(default_factory=set)  #: counted in `pages`, and not recorded yet

    def covers(self, url: Url) -> bool:
        return any(in_area(area, url) for area in (self.name, *self.noted.widened)) and self.terms.allows(url)

    def is_home(self, url: Url) -> bool:
        """Whether the URL's host has a part in this scope."""
        return any(in_area(area.partition("/")[0], url) for area in (self.name, *self.noted.widened))

    @property
    def spent(self) -> str | None:
        """The limit that allows no further page, if one does."""
        limits = self.terms.limits
        if 0 < limits.pages_per_site <= self.pages:
            return "pages_per_site"
        return "time_per_site" if 0 < limits.time_per_site <= self.noted.seconds else None

    @property
    def is_full(self) -> bool:
        return 0 < self.terms.limits.queue_per_site <= self.stored - self.pages

    def begin(self, job: PendingUrl) -> str | None:
        """Count a URL's first attempt, or say which limit forbids it. Retries are always allowed."""
        if job.attempts or job.id in self.begun:
            return None
        if not (limit := self.spent):
            self.pages += 1
            self.begun.add(job.id)
        return limit

    def charge(self, visit: Visit) -> Noted:
        """Time in which several of the scope's hosts were at work counts once."""
        self.begun.discard(visit.job.id)
        self.noted.seconds += max(visit.ended - max(visit.began, self.busy_until), 0)
        self.busy_until = max(self.busy_until, visit.ended)
        return note("scope", self.name, self.noted)


class Scopes:
    def __init__(self, ledger: Ledger, study: StudySettings) -> None:
        self._ledger, self._terms = ledger, Terms(study.scope, study.limits)
        self._budgets: Recent[Budget] = Recent(_REMEMBERED)
        assign_scopes(ledger, study)

    def of(self, job: PendingUrl) -> Budget:
        assert job.scope is not None
        return self._budgets.get(job.scope) or self._budgets.put(job.scope, self._load(job.scope))

    def _load(self, name: str) -> Budget:
        db = self._ledger.db
        query = "SELECT columns FROM urls WHERE scope = ? AND kind = 'seed' ORDER BY seed_row LIMIT 1"
        terms = _terms(self._terms, db.execute(query, (name,)).fetchone()[0])
        query = "SELECT kind, count(*), total(attempts > 0 OR trail NOT NULL) FROM urls WHERE scope = ? GROUP BY 1"
        counts = db.execute(query, (name,)).fetchall()
        stored = {kind: count for kind, count, _ in counts}
        return Budget(
            name,
            terms,
            self._ledger.note("scope", name, ScopeNote) or ScopeNote(),
            pages=int(sum(begun for kind, _, begun in counts if kind in BUDGETED)),
            stored=sum(stored.get(kind, 0) for kind in BUDGETED),
            requisites=stored.get(Kind.REQUISITE, 0),
            sitemaps=stored.get(Kind.SITEMAP, 0),
        )


def assign_scopes(ledger: Ledger, study: StudySettings) -> None:
    """Give each seed its scope. That follows from the list and the settings, so it is not among the changes."""
    terms = Terms(study.scope, study.limits)
    ledger.db.create_function("area", 2, lambda url, columns: _terms(terms, columns).area_of(split(url)))
    ledger.db.execute("CREATE INDEX IF NOT EXISTS scopes ON urls (scope, kind)")
    ledger.db.execute(
        "UPDATE urls SET scope = area(url, columns) WHERE scope IS NULL AND kind = 'seed' AND url NOT NULL"
    )


def _terms(study: Terms, columns: str | None) -> Terms:
    return study.overridden_by(msgspec.json.decode(columns)) if columns else study
