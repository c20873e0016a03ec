"""Reading a page's text while it is parsed for its links anyway."""

from contextlib import suppress

from crawl_pipeline.crawl.explore.discoveries import OVER, Leads, Seen
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.explore.scopes import Budget, Scopes
from crawl_pipeline.crawl.frontier import PendingUrl
from crawl_pipeline.crawl.history import History
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.parse.feeds import read_feed
from crawl_pipeline.parse.links import robots_directives
from crawl_pipeline.storage.ledger.changes import BUDGETED, Change, Kind, Settled, note
from crawl_pipeline.storage.parse_cache import ParseCache
from crawl_pipeline.study import StudySettings


class FollowingExplorer(Explorer):
    def __init__(self, study: StudySettings, scopes: Scopes, seen: Seen, round: int) -> None:
        self.study, self.scopes, self.seen, self.round = study, scopes, seen, round

    async def screen(self, job: PendingUrl) -> list[Change] | None:
        if job.kind in BUDGETED and (limit := self.scopes.of(job).begin(job)):
            return [Settled(job.id, Reason.OVER_BUDGET, OVER(limit))]
        return None

    async def inspect(self, visit: Visit) -> None:
        if visit.job.kind not in BUDGETED or not (reading := visit.reading):
            return
        said = reading.links or robots_directives(reading.response.headers, self.study.agent)
        visit.findings.noindex, visit.findings.nofollow = said.noindex, said.nofollow
        visit.findings.canonical = reading.links.canonical if reading.links else None

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        job = visit.job
        if job.scope is None or not (job.kind in BUDGETED or visit.reading):
            return []
        budget, changes = self.scopes.of(job), []
        if reading := visit.reading:
            if self.stands_for_its_end(job, reading, budget):
                changes += self.seen.add_fetched(reading.url)
            changes += self.leads_from(job, reading, budget)
        return [*changes, budget.charge(visit)] if job.kind in BUDGETED else changes

    def stands_for_its_end(self, job: PendingUrl, reading: FetchedPage, budget: Budget) -> bool:
        """Whether the URL that this one redirected to need not be fetched again when a link names it."""
        # A missing image or sitemap often redirects to a page, whose links are then not read.
        return job.kind in BUDGETED or "html" not in (reading.content_type or "html").lower()

    def leads_from(self, job: PendingUrl, reading: FetchedPage, budget: Budget) -> list[Change]:
        leads = Leads(self.seen, job, self.round, reading.url)
        self.follow(reading, budget, leads)
        return leads.changes()

    def follow(self, reading: FetchedPage, budget: Budget, leads: Leads) -> None:
        raise NotImplementedError


class FreshnessExplorer(Explorer):
    def __init__(self, history: History, following: FollowingExplorer | None) -> None:
        self._history, self._following = history, following

    async def screen(self, job: PendingUrl) -> list[Change] | None:
        if job.kind not in BUDGETED or job.attempts or self._history.is_due(job.url):
            return None
        reached = self._history.reached(job.url)
        if reached and job.lastmod and job.lastmod > reached.time:  # its sitemap says that it has changed
            return None
        changes: list[Change] = [Settled(job.id, Reason.NOT_DUE, "freshness.budget went to staler URLs")]
        if (following := self._following) and reached:
            # The pages behind it may be due, so its last capture stands in for it.
            if not (response := await self._history.response(reached.final_url)):
                return None
            reading = FetchedPage(reached.final_url, response, following.study)
            budget = following.scopes.of(job)
            changes += following.leads_from(job, reading, budget)
            if job.kind == Kind.SEED:  # it may have widened its scope
                changes.append(note("scope", budget.name, budget.noted))
        return changes


class TextExplorer(Explorer):
    """It takes the plain case: a whole HTML page with text, not rendered and not a revisit. `pages` reads the rest."""

    def __init__(self, handover: ParseCache) -> None:
        self._handover = handover

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        # If its text is what crashed the worker, the page should still be archived.
        if visit.job.kind in BUDGETED and not visit.job.crashes and self._handover.has_room:
            with suppress(Exception):  # `pages` will meet the same error, and count it
                self._hand_over(visit)
        return []

    async def close(self) -> None:
        self._handover.close()

    def _hand_over(self, visit: Visit) -> None:
        reading = visit.reading
        if not reading or not visit.exchanges or reading.dom is not None or not reading.links:
            return
        exchange, original = visit.exchanges[-1]
        if original or exchange.truncated or reading.content.cut:
            return
        if not read_feed(reading.body, reading.content_type, reading.url) and reading.page and reading.text.strip():
            self._handover.put(reading.url, exchange.started, reading.page, reading.links)
