"""Site mode: following links and sitemaps within each seed's scope."""

import logging
import runpy
from collections.abc import Callable
from zlib import crc32

from crawl_pipeline.crawl.door import Door
from crawl_pipeline.crawl.explore.discoveries import Leads, Seen
from crawl_pipeline.crawl.explore.following import FollowingExplorer
from crawl_pipeline.crawl.explore.scopes import Budget, Scopes
from crawl_pipeline.crawl.frontier import PendingUrl
from crawl_pipeline.crawl.recent import Recent
from crawl_pipeline.crawl.visit import MAX_LISTING, FetchedPage, Visit
from crawl_pipeline.errors import BadInput
from crawl_pipeline.net.exchange import FetchError, Request
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.parse.html import Document
from crawl_pipeline.parse.signatures import sketch_of
from crawl_pipeline.parse.sitemaps import Entry, read_sitemap
from crawl_pipeline.policy.focus import topic_score
from crawl_pipeline.policy.media import kind_of_url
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
from crawl_pipeline.policy.urls import InvalidUrl, Url, canonical, split
from crawl_pipeline.storage.ledger.changes import BUDGETED, Change, Found, Kind, Settled, note
from crawl_pipeline.storage.ledger.ledger import Ledger
from crawl_pipeline.study import StudySettings

log = logging.getLogger(__name__)

FOLLOWED = ("link", "frame", "refresh")
MAX_SITEMAPS, MAX_SITEMAP_NESTING = 200, 3
_SITEMAPS_FIRST = -1.0
_USUAL_SITEMAP = "/sitemap.xml"


class LinkScorer:
    def __init__(self, score: Callable[[Url, str, str], float]) -> None:
        self._score = score
        self._warned = False

    @classmethod
    def of(cls, study: StudySettings) -> "LinkScorer | None":
        if study.focus.function:
            function = _load(study, study.focus.function)
            return cls(lambda url, link_text, page_text: function(url.href, link_text, page_text))
        terms = study.focus.terms
        return cls(lambda url, link_text, page_text: topic_score(terms, url, link_text, page_text)) if terms else None

    def score(self, url: Url, link_text: str, page_text: str) -> float:
        """From 0 to 1. A link that the function fails on is kept, since dropping it would lose data."""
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


def _load(study: StudySettings, reference: str) -> Callable[[str, str, str], float]:
    file, _, name = reference.rpartition(":")
    try:
        function = runpy.run_path(str(study.file.parent / file)).get(name)
    except Exception as error:
        raise BadInput(f"focus.function: cannot load {file}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise BadInput(f"focus.function: {file} has no function named {name}.")
    return function  # type: ignore[no-any-return]


class Traps:
    in_url = staticmethod(trap_in_url)

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._streaks: Recent[Streak] = Recent(50_000)

    def observe(self, url: str, reading: FetchedPage) -> list[Change]:
        if not (pattern := _series(url)) or not (document := reading.shown):
            return []
        streak = observe(self._streak(pattern), _sketch(url, document))
        return [note("streak", pattern, self._streaks.put(pattern, streak))]

    def in_run(self, url: str, referrer: str | None) -> str | None:
        """A series is endless only if its pages link to more of it. What an index or a sitemap lists is finite."""
        if not (pattern := _series(url)) or not self._streak(pattern).is_trap or not referrer:
            return None
        source = _series(referrer)
        return f"a run of near-identical pages like {pattern}" if source and self._streak(source).run else None

    def _streak(self, pattern: str) -> Streak:
        return self._streaks.ensure(pattern, lambda: self._ledger.note("streak", pattern, Streak) or Streak())


def _sketch(url: str, document: Document) -> Sketch:
    sketch, body = sketch_of(document), document.tree.body
    words = body.text(separator=" ").split(maxsplit=MIN_WORDS) if body else []
    if numbers_may_be_its_content(split(url), len(words)):
        return Sketch(crc32(" ".join(words).encode(), sketch.words), sketch.figures)
    return sketch


def _series(url: str) -> str | None:
    pattern = pattern_of(split(url))
    return pattern if "{}" in pattern or "?" in pattern else None


class SiteExplorer(FollowingExplorer):
    def __init__(self, study: StudySettings, scopes: Scopes, seen: Seen, round: int, door: Door, traps: Traps) -> None:
        super().__init__(study, scopes, seen, round)
        self._door, self._traps, self._focus = door, traps, LinkScorer.of(study)

    async def screen(self, job: PendingUrl) -> list[Change] | None:
        if job.kind == Kind.SITEMAP and self.scopes.of(job).is_full:
            return [Settled(job.id, Reason.OVER_BUDGET)]
        if job.kind == Kind.PAGE and not job.attempts and (why := self._traps.in_run(job.url, job.referrer)):
            return [Settled(job.id, Reason.TRAP, why)]
        return await super().screen(job)

    def prepare(self, request: Request, visit: Visit) -> None:
        if visit.job.kind == Kind.SITEMAP:
            request.max_body = MAX_LISTING

    def check_redirect(self, target: Url, visit: Visit) -> None:
        """A seed may lead anywhere, and a file to wherever it is hosted. A page must stay in scope."""
        if visit.job.kind == Kind.PAGE and not self.scopes.of(visit.job).covers(target) and not kind_of_url(target):
            raise FetchError(Reason.OUT_OF_SCOPE, f"redirects to {target.href[:200]}")

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        job, reading = visit.job, visit.reading
        changes = self._traps.observe(job.url, reading) if reading and job.kind == Kind.PAGE else []
        if job.kind == Kind.SEED and final and not reading and visit.trail.hops:
            # A site whose home page is missing or forbidden may still have sitemaps.
            leads = Leads(self.seen, job, self.round, visit.trail.hops[-1].url)
            self._open(split(leads.referrer), self.scopes.of(job), leads)
            changes += leads.changes()
        if job.kind == Kind.SITEMAP and (url := split(job.url)).target == _USUAL_SITEMAP and not job.nesting:
            # By now robots.txt has been read, as it has not for a seed that is not due.
            leads = Leads(self.seen, job, self.round, job.referrer or job.url)
            self._add_sitemaps_of(url, self.scopes.of(job), leads)
            changes += leads.changes()
        return changes + super().changes(visit, final=final)

    def stands_for_its_end(self, job: PendingUrl, reading: FetchedPage, budget: Budget) -> bool:
        # A seed may lead into another seed's scope, which has yet to follow that page's links.
        strayed = job.kind == Kind.SEED and not budget.terms.scope.follow_redirects
        strayed = strayed and not budget.covers(split(reading.url))
        return not strayed and super().stands_for_its_end(job, reading, budget)

    def reorders(self, job: PendingUrl) -> bool:
        return job.kind == Kind.SITEMAP or self._focus is not None

    def follow(self, reading: FetchedPage, budget: Budget, leads: Leads) -> None:
        if leads.job.kind == Kind.SITEMAP:
            self._follow_sitemap(reading, budget, leads)
        if leads.job.kind == Kind.SEED:
            self._open(split(reading.url), budget, leads)
        if leads.job.kind in BUDGETED:
            for link in reading.all_links():
                if link.kind in FOLLOWED and not link.nofollow:
                    self._consider(link.target, link.text, reading, budget, leads)

    def _open(self, landed: Url, budget: Budget, leads: Leads) -> None:
        area = budget.terms.area_of(landed)
        if budget.terms.scope.follow_redirects and area not in (budget.name, *budget.noted.widened):
            budget.noted.widened.append(area)
        self._add_sitemaps_of(landed, budget, leads)

    def _add_sitemaps_of(self, url: Url, budget: Budget, leads: Leads) -> None:
        if budget.terms.scope.sitemaps and budget.is_home(url):
            for sitemap in (*self._door.robots.sitemaps_of(url), _USUAL_SITEMAP):
                self._add_sitemap(sitemap, url.origin, 0, budget, leads)

    def _add_sitemap(self, text: str, base: str, nesting: int, budget: Budget, leads: Leads) -> None:
        try:
            url = canonical(text, base)
        except InvalidUrl:
            return
        if nesting <= MAX_SITEMAP_NESTING and budget.sitemaps < MAX_SITEMAPS and not self.seen.fate(url.href):
            budget.sitemaps += 1
            found = leads.found(url, Kind.SITEMAP)
            found.priority, found.nesting = _SITEMAPS_FIRST, nesting
            leads.add(found)

    def _follow_sitemap(self, reading: FetchedPage, budget: Budget, leads: Leads) -> None:
        sitemap = read_sitemap(reading.response.content(MAX_LISTING).data, reading.url)
        for child in sorted(sitemap.children, key=lambda entry: -(entry.lastmod or 0)):
            self._add_sitemap(child.url, reading.url, leads.job.nesting + 1, budget, leads)
        for entry in sorted(sitemap.entries, key=lambda entry: _lateness(entry, leads.now)):
            try:
                href = canonical(entry.url, strip_params=self.study.fetch.strip_params).href
            except InvalidUrl:
                continue
            self._consider(href, "", None, budget, leads, entry)

    def _consider(
        self, href: str, text: str, page: FetchedPage | None, budget: Budget, leads: Leads, entry: Entry | None = None
    ) -> None:
        # The cheapest question first. Links to other sites are many, and the ledger need not be asked about them.
        if _is_decided(self.seen.recent_fate(href), budget) or not budget.covers(url := split(href)):
            return
        if _is_decided(self.seen.fate(href), budget):
            return
        found = leads.found(url, Kind.PAGE, text)
        if entry:
            found.priority += _lateness(entry, leads.now)
            found.lastmod, found.changefreq = entry.lastmod, entry.changefreq
        self._judge(found, url, page, leads)
        leads.add_within(budget, found)
        if found.reason == Reason.TRAP and (clean := without_session_id(url)) is not url:
            self._consider(clean.href, text, page, budget, leads, entry)

    def _judge(self, found: Found, url: Url, page: FetchedPage | None, leads: Leads) -> None:
        if file_kind := kind_of_url(url):
            found.kind, found.label = Kind.FILE, file_kind
        if file_kind and file_kind not in self.study.files.fetch:
            found.reason = Reason.FILE
        elif why := self._traps.in_url(url, leads.now) or self._traps.in_run(url.href, leads.referrer):
            found.reason, found.detail = Reason.TRAP, why
        elif self._focus:
            score = self._focus.score(url, found.link_text or "", page.text if page else "")
            found.priority = 1 - score
            if score < self.study.focus.threshold:
                found.reason, found.detail = Reason.OFF_TOPIC, f"scored {score:.2f}"


def _is_decided(fate: str | None, budget: Budget) -> bool:
    """A better link may yet make a URL worth fetching, and a shorter way bring it within the depth limit."""
    return fate is not None and fate != Reason.OFF_TOPIC and (fate != Reason.OVER_BUDGET or budget.spent is not None)


def _lateness(entry: Entry, now: float) -> float:
    """From 0 to 1: the place of a sitemap's entry among the URLs of its depth. Important and recent ones go first."""
    days = max(now - entry.lastmod, 0) / 86400 if entry.lastmod else 365
    often = entry.changefreq in ("always", "hourly", "daily")
    importance = 0.5 if entry.priority is None else min(max(entry.priority, 0), 1)
    return 0.01 + 0.6 * (1 - importance) + 0.3 * days / (days + 30) + 0.05 * (not often)
