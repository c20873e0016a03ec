"""What a study does with a page besides recording it: the hooks, and what site and feed mode share."""

from enum import Enum, auto

from crawl_pipeline.crawl.explore.discoveries import Finds, Seen
from crawl_pipeline.crawl.explore.scopes import Budget, Scopes, over_budget
from crawl_pipeline.crawl.history import History
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.net.exchange import Request
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.parse.directives import robots_directives
from crawl_pipeline.policy.urls import Url, route_of
from crawl_pipeline.storage.ledger.changes import BUDGETED, Change, Kind, Settled
from crawl_pipeline.storage.ledger.ledger import PendingUrl
from crawl_pipeline.study import StudySettings


class QueuePlace(Enum):
    """Where a URL stands that has come to the front of what its lane has taken."""

    FIRST = auto()
    MOVED_BACK = auto()
    BEHIND_NEW_FINDS = auto()  #: which are not in the queue until they are committed


class Explorer:
    """A set of hooks around every attempt, listed in the order of their calls. Each does nothing by default."""

    #: The most hosts that may be worked on at once. Most of them are resting, and cost only memory.
    most_lanes = 20_000

    def place(self, pending: PendingUrl) -> QueuePlace:
        """Says whether the URL's turn has come after all, by what has been learnt since it was queued."""
        return QueuePlace.FIRST

    async def screen(self, pending: PendingUrl) -> list[Change] | None:
        """Returns what to commit in place of an attempt, if the URL should not be attempted after all."""
        return None

    def prepare(self, request: Request, visit: Visit) -> None:
        """Adjusts the request for one of the attempt's hops."""

    def check_redirect(self, target: Url, visit: Visit) -> None:
        """Raises `FetchError` if the attempt may not go there."""

    async def inspect(self, visit: Visit) -> None:
        """Looks at a finished attempt, with further requests if need be. It may still be taken back."""

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        """Returns what to commit together with the attempt. `final` says that it is the URL's last."""
        return []

    def reorders(self, pending: PendingUrl) -> bool:
        """Says whether what this URL leads to may have to come before the rest of its host's queue."""
        return False

    async def close(self) -> None:
        """Frees what it holds, at the end of the pass."""


class FollowingExplorer(Explorer):
    """Charges each page to its scope's budget, and leaves it to `follow` to find the URLs that the page leads to."""

    def __init__(self, study: StudySettings, scopes: Scopes, seen: Seen, pass_number: int) -> None:
        self.study, self.scopes, self.seen, self.pass_number = study, scopes, seen, pass_number

    async def screen(self, pending: PendingUrl) -> list[Change] | None:
        if pending.kind in BUDGETED and (limit := self.scopes.of(pending).begin(pending)):
            return [Settled(pending.id, Reason.OVER_BUDGET, over_budget(limit))]
        return None

    async def inspect(self, visit: Visit) -> None:
        if visit.pending.kind not in BUDGETED or not (page := visit.page):
            return
        said = page.links or robots_directives(page.response.headers, self.study.agent)
        visit.findings.noindex, visit.findings.nofollow = said.noindex, said.nofollow
        visit.findings.canonical = page.links.canonical if page.links else None

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        pending = visit.pending
        if pending.scope is None:
            return []
        budget, page = self.scopes.of(pending), visit.page
        is_covered = page and self.covers_redirect_target(pending, page, budget)
        fetched = self.seen.add_fetched(page.url + visit.trail.route) if page and is_covered else []
        finds = self.found_on(pending, page, budget) if page else self._finds(pending, pending.referrer)
        finds.note(*fetched)
        self.learn(visit, budget, finds, final=final)
        return [*finds.changes(), budget.charge(visit)] if pending.kind in BUDGETED else finds.changes()

    def covers_redirect_target(self, pending: PendingUrl, page: FetchedPage, budget: Budget) -> bool:
        """Says whether the URL that this one redirected to need not be fetched again when a link names it."""
        # A missing image or sitemap often redirects to a page, whose links are then not read.
        return pending.kind in BUDGETED or "html" not in (page.content_type or "html").lower()

    def found_on(self, pending: PendingUrl, page: FetchedPage, budget: Budget) -> Finds:
        """Stores the URLs which this page leads to."""
        finds = self._finds(pending, page.url + route_of(pending.url))
        self.follow(page, budget, finds)
        return finds

    def follow(self, page: FetchedPage, budget: Budget, finds: Finds) -> None:
        raise NotImplementedError

    def learn(self, visit: Visit, budget: Budget, finds: Finds, *, final: bool) -> None:
        """Adds to `finds` what else follows from an attempt, whether it reached a page or not."""

    def _finds(self, pending: PendingUrl, referrer: str | None) -> Finds:
        return Finds(self.seen, pending, self.pass_number, referrer)


class FreshnessExplorer(Explorer):
    """Passes over the URLs that `freshness.budget` left out of this wave."""

    def __init__(self, history: History, following: FollowingExplorer | None) -> None:
        self._history, self._following = history, following

    async def screen(self, pending: PendingUrl) -> list[Change] | None:
        if pending.kind not in BUDGETED or pending.attempts or self._history.is_due(pending.url):
            return None
        reached = self._history.reached(pending.url)
        if reached and pending.lastmod and pending.lastmod > reached.time:  # its sitemap says that it has changed
            return None
        changes: list[Change] = [Settled(pending.id, Reason.NOT_DUE, "freshness.budget went to staler URLs")]
        if (following := self._following) and reached:
            # The pages behind it may be due, so its last capture stands in for it.
            if not (response := await self._history.response(reached.final_url)):
                return None
            page = FetchedPage(reached.final_url, response, following.study)
            budget = following.scopes.of(pending)
            changes += following.found_on(pending, page, budget).changes()
            if pending.kind == Kind.SEED:  # it may have widened its scope
                changes.append(budget.as_note())
        return changes
