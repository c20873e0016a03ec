"""What becomes of a URL that a site names: it is queued, or passed over as an alias, a file, a trap or off topic."""

from dataclasses import dataclass

from crawl_pipeline.crawl.explore.aliases import Aliases
from crawl_pipeline.crawl.explore.discoveries import Finds, Seen
from crawl_pipeline.crawl.explore.focus import LinkScorer
from crawl_pipeline.crawl.explore.learning import Yields
from crawl_pipeline.crawl.explore.scopes import Budget
from crawl_pipeline.crawl.explore.series import SeriesWatch
from crawl_pipeline.crawl.explore.sitemaps import Sitemaps
from crawl_pipeline.crawl.visit import FetchedPage
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.media import kind_of_url, may_be_a_page
from crawl_pipeline.policy.traps import trap_in_url, without_session_id
from crawl_pipeline.policy.urls import Url, split
from crawl_pipeline.policy.yields import patterns_of
from crawl_pipeline.storage.ledger.changes import Found, Kind
from crawl_pipeline.storage.ledger.ledger import PendingUrl
from crawl_pipeline.study import StudySettings

#: An unpromising URL or a trap is stored only while less than this much of its scope's queue is filled.
_SHARE_FOR_THE_UNPROMISING = 0.5


@dataclass
class Admission:
    """Judges a URL when it is found, and again when its turn comes."""

    study: StudySettings
    seen: Seen
    aliases: Aliases
    yields: Yields
    series: SeriesWatch
    sitemaps: Sitemaps
    focus: LinkScorer | None

    def new(self, href: str, budget: Budget, finds: Finds, text: str | None = None) -> Found | None:
        """Returns a row for a URL if it is in scope, and naming it may change something."""
        # The cheapest question first. Links to other sites are many, and the ledger need not be asked about them.
        if _is_decided(self.seen.recall(href), budget) or not budget.covers(url := split(href)):
            return None
        return None if _is_decided(self.seen.look_up(href), budget) else finds.found(url, Kind.PAGE, text)

    def store(
        self, found: Found, budget: Budget, finds: Finds, page: FetchedPage | None = None, *, is_no_copy: bool = False
    ) -> None:
        url = split(found.url)
        if (file_kind := kind_of_url(url)) and not may_be_a_page(url):
            found.kind, found.label = Kind.FILE, file_kind
        # An origin's home page is always fetched, and shows whether that origin is a mirror.
        if not is_no_copy and url.target != "/" and (twin := self.aliases.twin_of(url, budget)):
            found.reason, found.detail = Reason.DUPLICATE, f"the same page as {twin[:200]}"
        elif found.kind == Kind.FILE and file_kind not in self.study.files.fetch:
            found.reason = Reason.FILE
        elif why := trap_in_url(url, finds.now) or self._in_trap(url, finds.referrer, budget):
            found.reason, found.detail = Reason.TRAP, why
        elif self.focus and finds.referrer:
            score = self.focus.score(url, found.link_text or "", page.text if page else "")
            found.priority = 1 - score
            if score < self.study.focus.threshold:
                found.reason, found.detail = Reason.OFF_TOPIC, f"scored {score:.2f}"

        prospect = self.yields.prospect(url, budget)
        is_crowding = (found.reason == Reason.TRAP or prospect.is_unpromising) and not self._is_listed(finds.referrer)
        finds.add_within(budget, found, share=_SHARE_FOR_THE_UNPROMISING if is_crowding else 1)
        if not (found.reason or prospect.place):
            budget.has_news.add(url.host)
        clean = without_session_id(url) if found.reason == Reason.TRAP else url
        if clean is not url and (instead := self.new(clean.href, budget, finds, found.link_text)):
            instead.priority, instead.lastmod, instead.changefreq = found.priority, found.lastmod, found.changefreq
            self.store(instead, budget, finds, page)

    def refusal(self, pending: PendingUrl, budget: Budget) -> tuple[Reason, str] | None:
        """Says why a URL is not worth a request after all, by what has been learnt since it was queued."""
        if holder := self.aliases.fetched_as(pending.url, asker=pending.url):
            return Reason.DUPLICATE, f"it was fetched as {holder[:200]}"
        if pending.kind == Kind.FILE:
            return None
        url = split(pending.url)
        if (kind := kind_of_url(url)) and kind not in self.study.files.fetch and self.yields.are_files(url, budget):
            return Reason.FILE, "others like it were files"
        why = self._in_trap(url, pending.referrer, budget)
        return (Reason.TRAP, why) if why else None

    def _in_trap(self, url: Url, referrer: str | None, budget: Budget) -> str | None:
        if self.yields.is_trap(url, referrer, budget) and not self._is_listed(referrer):
            return f"pages like {patterns_of(url).own} kept giving nothing new"
        return self.series.in_run(url.href, referrer)

    def _is_listed(self, referrer: str | None) -> bool:
        """Says whether a URL comes from a sitemap, or from an earlier wave, as one without a referrer does."""
        return referrer is None or self.sitemaps.is_one(referrer)


def _is_decided(known: str | None, budget: Budget) -> bool:
    """Says whether another link to a URL changes nothing. A better one may bring it on topic or within depth."""
    if known == Reason.DUPLICATE:
        return not budget.noted.apart
    return known is not None and known != Reason.OFF_TOPIC and (known != Reason.OVER_BUDGET or budget.spent is not None)
