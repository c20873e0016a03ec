"""Archiving what a page needs in order to replay: from any host, and outside the page budget."""

import math

from crawl_pipeline.crawl.explore.discoveries import WANTED, Leads, Seen
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.explore.scopes import Scopes
from crawl_pipeline.crawl.frontier import PendingUrl
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.parse.css import css_links
from crawl_pipeline.parse.links import REQUISITE_KINDS, Link
from crawl_pipeline.policy.media import media_type
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.ledger.changes import BUDGETED, Change, Kind

#: A stylesheet or frame may need others, to this depth.
MAX_NESTING = 5
MAX_PER_PAGE = 1000
#: A scope may have `limits.queue_per_site` requisites, or this many for each of its pages if that is more.
MEAN_PER_PAGE = 200
#: Soon after their page, so that both show the same moment.
_BEFORE_FURTHER_PAGES = -0.5


class RequisiteExplorer(Explorer):
    def __init__(self, scopes: Scopes, seen: Seen, round: int, *, follows_links: bool) -> None:
        self._scopes, self._seen, self._round, self._follows_links = scopes, seen, round, follows_links

    async def inspect(self, visit: Visit) -> None:
        if visit.reading:
            visit.reading.needs = _needs(visit.job, visit.reading)

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        job, reading = visit.job, visit.reading
        if not reading or not reading.needs:
            return []
        budget, leads = self._scopes.of(job), Leads(self._seen, job, self._round, reading.url)
        most = max(budget.terms.limits.queue_per_site or math.inf, MEAN_PER_PAGE * (budget.pages or budget.stored))
        for number, link in enumerate(reading.needs):
            fate, url = self._seen.fate(link.target), split(link.target)
            is_page = link.kind == "frame" and self._follows_links and not link.nofollow and budget.covers(url)
            if fate in (WANTED, Reason.OPTED_OUT) or is_page:
                continue
            found = leads.found(url, Kind.REQUISITE)
            found.priority, found.label, found.nesting = _BEFORE_FURTHER_PAGES, link.kind, job.nesting + 1
            if found.nesting > MAX_NESTING or number >= MAX_PER_PAGE or budget.requisites >= most:
                if fate or budget.requisites >= 2 * most:  # some rows show what is missing, but not without end
                    continue
                found.reason, found.detail = Reason.OVER_BUDGET, "too many requisites, or nested too deeply"
            budget.requisites += 1
            leads.add(found)
        return leads.changes()


def _needs(job: PendingUrl, reading: FetchedPage) -> list[Link]:
    if job.kind == Kind.REQUISITE and (job.label == "stylesheet" or media_type(reading.content_type) == "text/css"):
        return css_links(reading.body, reading.content_type, reading.url)
    if job.kind in BUDGETED or (job.kind == Kind.REQUISITE and job.label == "frame"):
        return [link for link in reading.all_links() if link.kind in REQUISITE_KINDS or link.kind == "frame"]
    return []
