"""What one wave did about a site or URL: its outcomes, their attempts and redirects, and every request."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl
from polars import col

from crawl_pipeline.dataset.lookup.subject import Subject
from crawl_pipeline.dataset.lookup.waves import StoredWave
from crawl_pipeline.outcomes import Reason, State
from crawl_pipeline.policy.sites import is_address, site_of
from crawl_pipeline.policy.urls import split
from crawl_pipeline.report.figures.reach import meaning_of
from crawl_pipeline.storage.wave.removals import RemovalKind
from crawl_pipeline.tables.schemas.crawl import UNANSWERED
from crawl_pipeline.tables.schemas.table import INT, TEXT, TIME

#: `role` is as in `index`, and `error` says why a request got no answer.
REQUESTS = pl.Schema({"time": TIME, "url": TEXT, "status": INT, "role": TEXT, "error": TEXT})

#: The failures that come of trying a server, and not of looking up its name.
_AT_THE_SERVER = (Reason.TIMEOUT, Reason.CONNECT_ERROR, Reason.TLS_ERROR, Reason.TLS_CERTIFICATE, Reason.PROTOCOL_ERROR)


class HopHeaders(NamedTuple):
    url: str
    status: int
    headers: list[tuple[str, str]]


class UrlStory(NamedTuple):
    """A row of `outcomes`, with its rows of `attempts` and the responses of the last one."""

    outcome: dict[str, Any]
    attempts: list[dict[str, Any]]
    hops: list[HopHeaders]


def cause_of(outcome: Mapping[str, Any]) -> str:
    """Says in words why a row of `outcomes` ended as it did, or where it stands."""
    if not outcome["reason"]:
        return "not attempted yet"
    meaning = (
        f"reached, with status {outcome['status']}" if outcome["reason"] == Reason.OK else meaning_of(outcome["reason"])
    )
    retry = "to be tried again" if outcome["state"] == State.PENDING else None
    cancelled = "the wave was closed before its retry" if outcome["retry_cancelled"] else None
    forgotten = "its content has since been removed by `forget`" if outcome["forgotten"] else None
    return "; ".join(filter(None, (meaning, outcome["detail"], retry, cancelled, forgotten)))


class Trace:
    """Picks a subject's rows from one wave. A URL that has no outcome yet has the state `pending`."""

    def __init__(self, wave: StoredWave, subject: Subject) -> None:
        self.wave, self._subject, self._files = wave, subject, wave.tables(subject.site)

    @property
    def is_inferred(self) -> bool:
        """Says whether the wave is from before `unanswered`, so that those requests are worked out from attempts."""
        return self.wave.manifest is not None and not self._files.has(UNANSWERED.name)

    @property
    def was_forgotten(self) -> bool:
        """Says whether `forget` has taken some of the site's responses from the wave, which `requests` then lacks."""
        removals = self.wave.manifest.removals if self.wave.manifest else []
        return any(each.kind == RemovalKind.FORGET and site_of(each.subject) == self._subject.site for each in removals)

    def outcomes(self) -> pl.LazyFrame:
        return self._of_one_url.lazy() if self._subject.urls else self._files.outcomes().filter(self._is_own)

    def arrivals(self) -> pl.LazyFrame:
        """Returns the outcomes of other sites or URLs whose redirects ended here."""
        urls, site = self._subject.urls, self._subject.site
        ended_here = col("final_url").is_in(urls) if urls else col("final_site") == site
        return self._files.outcomes().filter(ended_here).filter(~self._is_own)

    def requests(self) -> pl.LazyFrame:
        """Returns the `REQUESTS` to the site, whichever seed they served. For a URL, its own and its robots.txt's."""
        site = self._subject.site
        is_wanted = col("url").is_in(self._asked_urls) if self._subject.urls else None
        is_on_site = col("url_host_name" if is_address(site) else "url_host_private_domain") == site
        index = self._files.scan("index").filter(is_on_site if is_wanted is None else is_wanted)
        answered = index.select("url", "role", time="fetch_time", status="fetch_status")
        unanswered = self._inferred(answered) if self.is_inferred else self._files.scan("unanswered").filter(site=site)
        error = pl.concat_str("reason", "detail", separator=": ", ignore_nulls=True)
        failed = unanswered.filter(True if is_wanted is None else is_wanted).select("time", "url", error=error)
        return pl.concat([answered, failed], how="diagonal").select(REQUESTS.names()).cast(REQUESTS)

    def stories(self, outcomes: list[dict[str, Any]]) -> Iterator[UrlStory]:
        """Adds their attempts and responses to a few rows of `outcomes`."""
        if not outcomes:
            return
        wanted = pl.any_horizontal(col("url_id") == outcome["url_id"] for outcome in outcomes)
        attempts = self._files.scan("attempts").filter(wanted).sort("pass").collect()
        headers = self._files.scan("headers").filter(wanted).sort("hop", "position").collect()
        for outcome in outcomes:
            hops = headers.filter(url_id=outcome["url_id"]).partition_by("hop")
            yield UrlStory(
                outcome,
                attempts.filter(url_id=outcome["url_id"]).to_dicts(),
                [HopHeaders(hop["hop_url"][0], hop["status"][0], hop.select("name", "value").rows()) for hop in hops],
            )

    @property
    def _is_own(self) -> pl.Expr:
        return col("url").is_in(urls) if (urls := self._subject.urls) else col("site") == self._subject.site

    @cached_property
    def _of_one_url(self) -> pl.DataFrame:
        return self._files.outcomes().filter(self._is_own).collect()

    @property
    def _asked_urls(self) -> list[str]:
        ends = self._of_one_url.select("variant", "final_url").unique()
        urls = {*self._subject.urls, *(url for row in ends.rows() for url in row if url)}
        urls = {url for url in urls if site_of(split(url).host) == self._subject.site}
        return [*urls, *(f"{split(url).origin}/robots.txt" for url in urls)]

    def _inferred(self, answered: pl.LazyFrame) -> pl.LazyFrame:
        """Takes an attempt without a response for one request: for robots.txt, if that was never answered."""
        robots = col("url").str.extract(r"^[a-z]+://[^/]*", 0) + "/robots.txt"
        attempts = (
            self._files.scan("attempts")
            .filter(col("status").is_null(), col("reason").is_in([reason.value for reason in _AT_THE_SERVER]))
            .filter(~col("detail").fill_null("").str.contains("not requested: ", literal=True))
            .join(self._files.scan("outcomes").filter(site=self._subject.site).select("url_id"), on="url_id")
            .with_columns(robots=robots)
            .join(answered.select(robots="url", had_robots=True).unique(), on="robots", how="left")
        )
        return (
            attempts.with_columns(url=pl.when("had_robots").then("url").otherwise("robots"), time="started_at")
            .sort("time")
            .unique(["url", "pass"], keep="first")
        )
