"""Site mode: following links and sitemaps within each seed's scope."""

from zlib import crc32

from crawl_pipeline.crawl.explore.admission import Admission
from crawl_pipeline.crawl.explore.aliases import Aliases
from crawl_pipeline.crawl.explore.discoveries import Finds, Seen
from crawl_pipeline.crawl.explore.explorer import FollowingExplorer, QueuePlace
from crawl_pipeline.crawl.explore.focus import LinkScorer
from crawl_pipeline.crawl.explore.learning import Yields
from crawl_pipeline.crawl.explore.scopes import Budget, Scopes
from crawl_pipeline.crawl.explore.series import SeriesWatch
from crawl_pipeline.crawl.explore.sitemaps import Sitemaps, is_named_like_a_sitemap, lateness
from crawl_pipeline.crawl.history import History
from crawl_pipeline.crawl.robots import Robots
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.net.exchange import FetchError, Request
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.parse.link_list import Link
from crawl_pipeline.parse.sitemaps import MAX_SITEMAP_BYTES
from crawl_pipeline.policy.media import kind_of_url
from crawl_pipeline.policy.scope import twins_of
from crawl_pipeline.policy.urls import Url, canonical_href, split
from crawl_pipeline.policy.yields import Prospect, Yield
from crawl_pipeline.storage.ledger.changes import BUDGETED, Change, Kind, LeftOut, Settled
from crawl_pipeline.storage.ledger.ledger import Ledger, PendingUrl
from crawl_pipeline.study import StudySettings

FOLLOWED = ("link", "route", "frame", "refresh", "sitemap")

_DISCOVERED = (Kind.PAGE, Kind.FILE)
#: The priority at which the back of a host's queue begins, behind the URLs of any depth.
_BACK = 1e9
#: The label of a row that stands for the pages of earlier waves. It is queued as a sitemap is, and never fetched.
_EARLIER_PAGES = "earlier pages"


class SiteExplorer(FollowingExplorer):
    """Queues the links and sitemap entries that are in scope, and puts those that promise content first."""

    def __init__(
        self,
        study: StudySettings,
        scopes: Scopes,
        seen: Seen,
        pass_number: int,
        robots: Robots,
        ledger: Ledger,
        history: History,
    ) -> None:
        super().__init__(study, scopes, seen, pass_number)
        self._ledger, self._history = ledger, history
        self._aliases, self._yields = Aliases(ledger, seen), Yields(ledger, seen)
        self._series, self._sitemaps = SeriesWatch(ledger), Sitemaps(ledger, seen, robots)
        judges = self._aliases, self._yields, self._series, self._sitemaps, LinkScorer.of(study)
        self._admission = Admission(study, seen, *judges)

    # Before and during an attempt

    def place(self, pending: PendingUrl) -> QueuePlace:
        if pending.kind != Kind.PAGE and pending.label != _EARLIER_PAGES:
            return QueuePlace.FIRST
        budget = self.scopes.of(pending)
        prospect = self._yields.prospect(split(pending.url), budget) if pending.kind == Kind.PAGE else Prospect(0)
        if prospect.place and pending.priority < _BACK + prospect.place and not budget.spent:
            in_order, shuffled = min(pending.priority, 1000) / 2000, crc32(pending.url.encode()) / 2**33
            self._ledger.postpone(
                pending.id, _BACK + prospect.place + (shuffled if prospect.is_unpromising else in_order)
            )
            return QueuePlace.MOVED_BACK
        if pending.priority >= _BACK and pending.host in budget.has_news:
            budget.has_news.remove(pending.host)
            return QueuePlace.BEHIND_NEW_FINDS
        return QueuePlace.FIRST

    async def screen(self, pending: PendingUrl) -> list[Change] | None:
        if pending.kind == Kind.SITEMAP and pending.label == _EARLIER_PAGES:
            return [Settled(pending.id, Reason.SEEN_BEFORE), *self._unlinked_pages(pending)]
        if pending.kind == Kind.SITEMAP and self.scopes.of(pending).is_full():
            return [Settled(pending.id, Reason.OVER_BUDGET)]
        is_new = pending.kind in _DISCOVERED and not pending.attempts
        if is_new and (refusal := self._admission.refusal(pending, self.scopes.of(pending))):
            return [Settled(pending.id, *refusal)]
        return await super().screen(pending)

    def prepare(self, request: Request, visit: Visit) -> None:
        kind = visit.pending.kind
        if kind == Kind.SITEMAP or (kind == Kind.SEED and is_named_like_a_sitemap(request.url)):
            request.max_body, request.body_limit = max(MAX_SITEMAP_BYTES, request.max_body), None

    def check_redirect(self, target: Url, visit: Visit) -> None:
        """Keeps a page in scope, and off a page in hand. A seed may lead anywhere, and a file to where it is hosted."""
        pending = visit.pending
        if pending.kind == Kind.PAGE and not self.scopes.of(pending).covers(target) and not kind_of_url(target):
            raise FetchError(Reason.OUT_OF_SCOPE, f"redirects to {target.href[:200]}")
        if pending.kind in _DISCOVERED and self._aliases.fetched_as(target.href + visit.trail.route, pending.url):
            raise FetchError(Reason.DUPLICATE, f"redirects to {target.href[:200]}, which has been fetched")

    def reorders(self, pending: PendingUrl) -> bool:
        return pending.kind == Kind.SITEMAP or self._admission.focus is not None

    # What a response leads to

    def covers_redirect_target(self, pending: PendingUrl, page: FetchedPage, budget: Budget) -> bool:
        # A seed may lead into another seed's scope, which has yet to follow that page's links.
        strayed = pending.kind == Kind.SEED and not budget.terms.scope.follow_redirects
        strayed = strayed and not budget.covers(split(page.url))
        return not strayed and super().covers_redirect_target(pending, page, budget)

    def follow(self, page: FetchedPage, budget: Budget, finds: Finds) -> None:
        kind = finds.pending.kind
        if kind == Kind.SEED:
            self._open(split(page.url), budget, finds)
        if kind in BUDGETED and page.all_links():
            self._follow_links(page, budget, finds)
        elif kind in (Kind.SITEMAP, Kind.SEED) or (kind == Kind.PAGE and "sitemap" in page.url.lower()):
            self._follow_sitemap(page, budget, finds)

    def _open(self, landed: Url, budget: Budget, finds: Finds) -> None:
        area = budget.terms.area_of(landed)
        if budget.terms.scope.follow_redirects and area not in (budget.name, *budget.noted.widened):
            budget.noted.widened.append(area)
        self._sitemaps.look_around(landed, budget, finds)
        marker = f"{landed.origin}/#{budget.name}"
        if self._history.pages_of(budget.name, limit=1) and not self.seen.look_up(marker):
            found = finds.found(split(marker), Kind.SITEMAP)
            found.priority, found.label = _BACK, _EARLIER_PAGES
            finds.add(found)

    def _follow_links(self, page: FetchedPage, budget: Budget, finds: Finds) -> None:
        for link in page.all_links():
            if link.kind in FOLLOWED:
                self._follow_link(link, page, budget, finds)

    def _follow_link(self, link: Link, page: FetchedPage, budget: Budget, finds: Finds) -> None:
        if link.kind == "sitemap" and is_named_like_a_sitemap(split(link.target)):  # any other may be a page
            if budget.terms.scope.sitemaps:
                self._sitemaps.add(link.target, budget, finds)
        elif not (found := self._admission.new(link.target, budget, finds, link.text)):
            return
        elif link.nofollow and budget.terms.scope.nofollow == "obey":
            if not self.seen.look_up(link.target) and not self._aliases.twin_of(split(link.target), budget):
                by_page = page.links and page.links.nofollow
                finds.count(LeftOut.NOFOLLOW_PAGE if by_page else LeftOut.NOFOLLOW_LINK, link.target)
        elif link.kind == "route" and self.study.render == "never":
            finds.count(LeftOut.ROUTE, link.target)
        else:
            sends_on = link.kind in ("frame", "refresh") and link.target in twins_of(split(page.url))
            self._admission.store(found, budget, finds, page, is_no_copy=sends_on)

    def _follow_sitemap(self, page: FetchedPage, budget: Budget, finds: Finds) -> None:
        for entry in self._sitemaps.read(page, budget, finds):
            href = canonical_href(entry.url, strip_params=self.study.fetch.strip_params)
            if href and (found := self._admission.new(href, budget, finds)):
                found.priority += lateness(entry, finds.now)
                found.lastmod, found.changefreq = entry.lastmod, entry.changefreq
                self._admission.store(found, budget, finds)

    def _unlinked_pages(self, marker: PendingUrl) -> list[Change]:
        """Queues what earlier waves reached and nothing has named, now that the front of the queue is done."""
        budget, finds = self.scopes.of(marker), Finds(self.seen, marker, self.pass_number, None)
        for href, depth in self._history.pages_of(budget.name):
            can_be_shown = "#" not in href or self.study.render != "never"
            if can_be_shown and not self.seen.look_up(href) and (found := self._admission.new(href, budget, finds)):
                found.depth = found.priority = depth
                self._admission.store(found, budget, finds)
        return finds.changes()

    # After an attempt

    def learn(self, visit: Visit, budget: Budget, finds: Finds, *, final: bool) -> None:
        pending, page, hops = visit.pending, visit.page, visit.trail.hops
        if pending.kind == Kind.SITEMAP:
            self._sitemaps.after_attempt(visit, budget, finds, final=final)
        if pending.kind not in BUDGETED:
            return
        if pending.kind == Kind.SEED:
            budget.noted.noindex |= bool(visit.findings.noindex)
            if final and hops and not page:  # a site whose home page is missing or forbidden may still have sitemaps
                finds.referrer = hops[-1].url
                self._open(split(hops[-1].url), budget, finds)
        if page and pending.kind == Kind.PAGE:
            finds.note(*self._series.observe(pending.url, page))
        given = self._yields.learn(visit, budget, finds)
        if page and self.covers_redirect_target(pending, page, budget):
            landed = split(page.url + visit.trail.route)
            # A mirror's links are those of its twin, but for the ones that carry its name, as to a login page.
            is_no_copy = given is Yield.CONTENT or any(landed.host not in url.target for url in finds.queued)
            if is_no_copy and self._aliases.sets_apart(landed, pending, budget):
                self._follow_links(page, budget, finds)  # again, for those that were taken for twins
            self._aliases.landed(pending.url, landed.href, finds)
        if final:
            self._aliases.ended(visit, budget, finds)
