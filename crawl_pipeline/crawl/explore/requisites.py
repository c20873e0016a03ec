"""The requisites that a page needs in order to replay."""

import asyncio
import math

from crawl_pipeline.crawl.explore.discoveries import Finds, Seen
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.explore.scopes import Scopes
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.parse.css import css_links
from crawl_pipeline.parse.html import HTML_TYPES
from crawl_pipeline.parse.link_list import REQUISITE_KINDS, Link
from crawl_pipeline.parse.modules import module_links
from crawl_pipeline.parse.requisites import svg_links
from crawl_pipeline.policy.media import media_type
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.ledger.changes import BUDGETED, Change, Kind
from crawl_pipeline.storage.ledger.ledger import WANTED, PendingUrl

#: A stylesheet, frame or SVG file may need others, to this depth. Modules that were never bundled go much deeper.
MAX_NESTING, MAX_SCRIPT_NESTING = 5, 20
MAX_PER_PAGE = 1000
#: A scope may have `limits.queue_per_site` requisites, or this many for each of its pages if that is more.
MEAN_PER_PAGE = 200
#: Soon after their page, so that both show the same moment.
_BEFORE_FURTHER_PAGES = -0.5


class RequisiteExplorer(Explorer):
    """Queues a page's images, styles, scripts and frames: from any host, and outside the page budget."""

    def __init__(self, scopes: Scopes, seen: Seen, pass_number: int, *, follows_links: bool) -> None:
        self._scopes, self._seen, self._pass_number, self._follows_links = scopes, seen, pass_number, follows_links

    async def inspect(self, visit: Visit) -> None:
        if visit.page:
            visit.page.needs = await _needs(visit.pending, visit.page)

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        pending, page = visit.pending, visit.page
        if not page or not page.needs:
            return []
        budget, finds = self._scopes.of(pending), Finds(self._seen, pending, self._pass_number, page.url)
        most = max(budget.terms.limits.queue_per_site or math.inf, MEAN_PER_PAGE * (budget.pages or budget.stored))
        for number, link in enumerate(page.needs):
            known, url = self._seen.look_up(link.target), split(link.target)
            is_page = link.kind == "frame" and self._follows_links and not link.nofollow and budget.covers(url)
            if known in (WANTED, Reason.OPTED_OUT) or is_page:
                continue
            found = finds.found(url, Kind.REQUISITE)
            found.priority, found.label, found.nesting = _BEFORE_FURTHER_PAGES, link.kind, pending.nesting + 1
            deepest = MAX_SCRIPT_NESTING if link.kind == "script" else MAX_NESTING
            if found.nesting > deepest or number >= MAX_PER_PAGE or budget.requisites >= most:
                if known or budget.requisites >= 2 * most:  # some rows show what is missing, but not without end
                    continue
                found.reason, found.detail = Reason.OVER_BUDGET, "too many requisites, or nested too deeply"
            budget.requisites += 1
            finds.add(found)
        return finds.changes()


async def _needs(pending: PendingUrl, page: FetchedPage) -> list[Link]:
    """Finds what a response refers to. A large file may take seconds, so it is read beside the fetch loop."""
    wanted_as, sent_as = pending.label if pending.kind == Kind.REQUISITE else None, media_type(page.content_type) or ""
    if not wanted_as and pending.kind not in BUDGETED:
        return []
    if sent_as == "image/svg+xml":
        return await asyncio.to_thread(svg_links, page.body, page.content_type, page.url)
    if wanted_as in (None, "frame") and page.document:
        return [link for link in page.all_links() if link.kind in REQUISITE_KINDS or link.kind == "frame"]
    if wanted_as and (wanted_as == "stylesheet" or sent_as == "text/css"):
        return await asyncio.to_thread(css_links, page.body, page.content_type, page.url)
    if wanted_as == "script" and sent_as not in HTML_TYPES:  # a missing script is often answered with a page
        return await asyncio.to_thread(module_links, page.body, page.url)
    return []
