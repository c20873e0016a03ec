"""Site mode: following links and sitemaps within each seed's scope."""

import logging
from collections.abc import Callable
from zlib import crc32

from cachetools import LRUCache

from crawl_pipeline.crawl.explore.discoveries import Finds, Seen
from crawl_pipeline.crawl.explore.explorer import FollowingExplorer
from crawl_pipeline.crawl.explore.scopes import Budget, Scopes
from crawl_pipeline.crawl.robots import Robots
from crawl_pipeline.crawl.visit import MAX_LISTING, FetchedPage, Visit
from crawl_pipeline.net.exchange import FetchError, Request
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.parse.html import Document
from crawl_pipeline.parse.signatures import sketch_of
from crawl_pipeline.parse.sitemaps import Entry, read_sitemap
from crawl_pipeline.policy.media import kind_of_url
from crawl_pipeline.policy.scope import topic_score
from crawl_pipeline.policy.traps import (
    MIN_WORDS,
    Sketch,
    Streak,
    numbers_may_be_its_content,
    observe,
    pattern_of,
    trap_in_url,
    without_session_id,
)
from crawl_pipeline.policy.urls import Url, canonical_href, split
from crawl_pipeline.storage.ledger.changes import BUDGETED, Change, Found, Kind, Settled, note
from crawl_pipeline.storage.ledger.ledger import Ledger, PendingUrl
from crawl_pipeline.study import StudySettings

log = logging.getLogger(__name__)

FOLLOWED = ("link", "frame", "refresh")
MAX_SITEMAPS, MAX_SITEMAP_NESTING = 200, 3
_SITEMAPS_FIRST = -1.0
_USUAL_SITEMAP = "/sitemap.xml"


class SiteExplorer(FollowingExplorer):
    """Queues the links and sitemap entries that are in scope, and passes over files, traps and what is off topic."""

    def __init__(
        self, study: StudySettings, scopes: Scopes, seen: Seen, pass_number: int, robots: Robots, ledger: Ledger
    ) -> None:
        super().__init__(study, scopes, seen, pass_number)
        self._robots, self._traps, self._focus = robots, Traps(ledger), LinkScorer.of(study)

    async def screen(self, pending: PendingUrl) -> list[Change] | None:
        if pending.kind == Kind.SITEMAP and self.scopes.of(pending).is_full:
            return [Settled(pending.id, Reason.OVER_BUDGET)]
        if (
            pending.kind == Kind.PAGE
            and not pending.attempts
            and (why := self._traps.in_run(pending.url, pending.referrer))
        ):
            return [Settled(pending.id, Reason.TRAP, why)]
        return await super().screen(pending)

    def prepare(self, request: Request, visit: Visit) -> None:
        if visit.pending.kind == Kind.SITEMAP:
            request.max_body = MAX_LISTING

    def check_redirect(self, target: Url, visit: Visit) -> None:
        """Keeps a page in scope. A seed may lead anywhere, and a file to wherever it is hosted."""
        if (
            visit.pending.kind == Kind.PAGE
            and not self.scopes.of(visit.pending).covers(target)
            and not kind_of_url(target)
        ):
            raise FetchError(Reason.OUT_OF_SCOPE, f"redirects to {target.href[:200]}")

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        pending, page = visit.pending, visit.page
        changes = self._traps.observe(pending.url, page) if page and pending.kind == Kind.PAGE else []
        if pending.kind == Kind.SEED and final and not page and visit.trail.hops:
            # A site whose home page is missing or forbidden may still have sitemaps.
            finds = Finds(self.seen, pending, self.pass_number, visit.trail.hops[-1].url)
            self._open(split(finds.referrer), self.scopes.of(pending), finds)
            changes += finds.changes()
        if (
            pending.kind == Kind.SITEMAP
            and (url := split(pending.url)).target == _USUAL_SITEMAP
            and not pending.nesting
        ):
            # By now robots.txt has been read, as it has not for a seed that is not due.
            finds = Finds(self.seen, pending, self.pass_number, pending.referrer or pending.url)
            self._add_sitemaps_of(url, self.scopes.of(pending), finds)
            changes += finds.changes()
        return changes + super().changes(visit, final=final)

    def covers_redirect_target(self, pending: PendingUrl, page: FetchedPage, budget: Budget) -> bool:
        # A seed may lead into another seed's scope, which has yet to follow that page's links.
        strayed = pending.kind == Kind.SEED and not budget.terms.scope.follow_redirects
        strayed = strayed and not budget.covers(split(page.url))
        return not strayed and super().covers_redirect_target(pending, page, budget)

    def reorders(self, pending: PendingUrl) -> bool:
        return pending.kind == Kind.SITEMAP or self._focus is not None

    def follow(self, page: FetchedPage, budget: Budget, finds: Finds) -> None:
        if finds.pending.kind == Kind.SITEMAP:
            self._follow_sitemap(page, budget, finds)
        if finds.pending.kind == Kind.SEED:
            self._open(split(page.url), budget, finds)
        if finds.pending.kind in BUDGETED:
            for link in page.all_links():
                if link.kind in FOLLOWED and not link.nofollow:
                    self._consider(link.target, link.text, page, budget, finds)

    def _open(self, landed: Url, budget: Budget, finds: Finds) -> None:
        area = budget.terms.area_of(landed)
        if budget.terms.scope.follow_redirects and area not in (budget.name, *budget.noted.widened):
            budget.noted.widened.append(area)
        self._add_sitemaps_of(landed, budget, finds)

    def _add_sitemaps_of(self, url: Url, budget: Budget, finds: Finds) -> None:
        if budget.terms.scope.sitemaps and budget.is_home(url):
            for sitemap in (*self._robots.sitemaps_of(url), _USUAL_SITEMAP):
                self._add_sitemap(sitemap, url.origin, 0, budget, finds)

    def _add_sitemap(self, text: str, base: str, nesting: int, budget: Budget, finds: Finds) -> None:
        href = canonical_href(text, base)
        if href and nesting <= MAX_SITEMAP_NESTING and budget.sitemaps < MAX_SITEMAPS and not self.seen.look_up(href):
            budget.sitemaps += 1
            found = finds.found(split(href), Kind.SITEMAP)
            found.priority, found.nesting = _SITEMAPS_FIRST, nesting
            finds.add(found)

    def _follow_sitemap(self, page: FetchedPage, budget: Budget, finds: Finds) -> None:
        sitemap = read_sitemap(page.response.content(MAX_LISTING).data, page.url)
        for child in sorted(sitemap.children, key=lambda entry: -(entry.lastmod or 0)):
            self._add_sitemap(child.url, page.url, finds.pending.nesting + 1, budget, finds)
        for entry in sorted(sitemap.entries, key=lambda entry: _lateness(entry, finds.now)):
            if href := canonical_href(entry.url, strip_params=self.study.fetch.strip_params):
                self._consider(href, "", None, budget, finds, entry)

    def _consider(
        self, href: str, text: str, page: FetchedPage | None, budget: Budget, finds: Finds, entry: Entry | None = None
    ) -> None:
        # The cheapest question first. Links to other sites are many, and the ledger need not be asked about them.
        if _is_decided(self.seen.recall(href), budget) or not budget.covers(url := split(href)):
            return
        if _is_decided(self.seen.look_up(href), budget):
            return
        found = finds.found(url, Kind.PAGE, text)
        if entry:
            found.priority += _lateness(entry, finds.now)
            found.lastmod, found.changefreq = entry.lastmod, entry.changefreq
        self._judge(found, url, page, finds)
        finds.add_within(budget, found)
        if found.reason == Reason.TRAP and (clean := without_session_id(url)) is not url:
            self._consider(clean.href, text, page, budget, finds, entry)

    def _judge(self, found: Found, url: Url, page: FetchedPage | None, finds: Finds) -> None:
        if file_kind := kind_of_url(url):
            found.kind, found.label = Kind.FILE, file_kind
        if file_kind and file_kind not in self.study.files.fetch:
            found.reason = Reason.FILE
        elif why := trap_in_url(url, finds.now) or self._traps.in_run(url.href, finds.referrer):
            found.reason, found.detail = Reason.TRAP, why
        elif self._focus:
            score = self._focus.score(url, found.link_text or "", page.text if page else "")
            found.priority = 1 - score
            if score < self.study.focus.threshold:
                found.reason, found.detail = Reason.OFF_TOPIC, f"scored {score:.2f}"


def _is_decided(known: str | None, budget: Budget) -> bool:
    """Says whether another link to a URL changes nothing. A better one may bring it on topic or within depth."""
    return known is not None and known != Reason.OFF_TOPIC and (known != Reason.OVER_BUDGET or budget.spent is not None)


def _lateness(entry: Entry, now: float) -> float:
    """Places a sitemap's entry among the URLs of its depth, from 0 to 1. Important and recent ones go first."""
    days = max(now - entry.lastmod, 0) / 86400 if entry.lastmod else 365
    often = entry.changefreq in ("always", "hourly", "daily")
    importance = 0.5 if entry.priority is None else min(max(entry.priority, 0), 1)
    return 0.01 + 0.6 * (1 - importance) + 0.3 * days / (days + 30) + 0.05 * (not often)


class Traps:
    """Follows each pattern of URLs, to notice a run of near-identical pages."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._streaks: LRUCache[str, Streak] = LRUCache(50_000)

    def observe(self, url: str, page: FetchedPage) -> list[Change]:
        if not (pattern := _series(url)) or not (document := page.shown):
            return []
        streak = self._streaks[pattern] = observe(self._streak(pattern), _sketch(url, document))
        return [note("streak", pattern, streak)]

    def in_run(self, url: str, referrer: str | None) -> str | None:
        """Says why a URL continues an endless series, if it does. What an index or a sitemap lists is finite."""
        if not (pattern := _series(url)) or not self._streak(pattern).is_trap or not referrer:
            return None
        source = _series(referrer)
        return f"a run of near-identical pages like {pattern}" if source and self._streak(source).run else None

    def _streak(self, pattern: str) -> Streak:
        if pattern not in self._streaks:
            self._streaks[pattern] = self._ledger.note("streak", pattern, Streak) or Streak()
        return self._streaks[pattern]


def _sketch(url: str, document: Document) -> Sketch:
    sketch, body = sketch_of(document), document.tree.body
    words = body.text(separator=" ").split(maxsplit=MIN_WORDS) if body else []
    if numbers_may_be_its_content(split(url), len(words)):
        return Sketch(crc32(" ".join(words).encode(), sketch.words), sketch.figures)
    return sketch


def _series(url: str) -> str | None:
    pattern = pattern_of(split(url))
    return pattern if "{}" in pattern or "?" in pattern else None


class LinkScorer:
    """Scores links for the study's `focus`, by its terms or by the user's function."""

    def __init__(self, score: Callable[[Url, str, str], float]) -> None:
        self._score = score
        self._warned = False

    @classmethod
    def of(cls, study: StudySettings) -> "LinkScorer | None":
        if study.focus_code:
            function = study.focus_code.load()
            return cls(lambda url, link_text, page_text: function(url.href, link_text, page_text))
        terms = study.focus.terms
        return cls(lambda url, link_text, page_text: topic_score(terms, url, link_text, page_text)) if terms else None

    def score(self, url: Url, link_text: str, page_text: str) -> float:
        """Returns 0 to 1. A link that the function fails on is kept, since dropping it would lose data."""
        try:
            score = float(self._score(url, link_text, page_text))
            if not 0 <= score <= 1:
                raise ValueError(f"it returned {score}, which is not between 0 and 1")
        except Exception as error:
            if not self._warned:
                self._warned = True
                log.warning("focus.function failed for %s (%r). Such links are followed.", url.href, error)
            return 1.0
        return score
