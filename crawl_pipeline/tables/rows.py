"""The rows of the crawl's tables, from a shard's ledger and its sealed changes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import lru_cache
from itertools import compress
from typing import Any

import polars as pl
from msgspec.structs import asdict

from crawl_pipeline.archive.cdxj import surt
from crawl_pipeline.outcomes import Reason, State
from crawl_pipeline.policy.media import charset, kind_of_url, media_type
from crawl_pipeline.policy.sites import is_address, registered_domain, site_of
from crawl_pipeline.policy.urls import InvalidUrl, parse, split
from crawl_pipeline.storage.ledger.changes import (
    BUDGETED,
    NO_ANSWER,
    RENDERINGS,
    Attempted,
    Captured,
    Hop,
    Kind,
    LeftOut,
    UnansweredRequest,
)
from crawl_pipeline.storage.ledger.ledger import Ledger, ScopeTally, UrlRow
from crawl_pipeline.tables.connection_rows import hop_rows
from crawl_pipeline.tables.rendering_rows import add_rendering_rows
from crawl_pipeline.tables.schemas.crawl import ATTEMPTS, HEADERS, INDEX, OUTCOMES, SITES, UNANSWERED
from crawl_pipeline.tables.schemas.table import INT, TEXT
from crawl_pipeline.tables.writing import TableWriter

#: A `url_id` is the shard times this, plus the URL's place in the shard's ledger.
IDS_PER_SHARD = 10**12

#: A hop with its headers as one text, of which the first `sent` lines came in its own response.
_HOP = {name: HEADERS.schema[name] for name in ("url_id", "seed_row", "url", "hop", "hop_url", "status", "final")}
_HOP |= {"sent": INT, "lines": TEXT}

_UNFETCHED = (Reason.OVER_BUDGET, Reason.NOT_ATTEMPTED)

Locate = Callable[[Captured], tuple[str, int]]


class Rows:
    """Writes one shard's rows into its `parts`, by table. `place` gives a capture's WARC file and offset."""

    def __init__(self, ledger: Ledger, wave: str, shard: int, place: Locate, parts: dict[str, TableWriter]) -> None:
        self._ledger, self._wave, self._shard, self._place, self._parts = ledger, wave, shard, place, parts
        self._truncated_requisites: Counter[str] = Counter()  # by scope
        self._scopes_due_retries: set[str | None] = set()

    def add_captures(self, captures: Sequence[Captured]) -> None:
        for capture in captures:
            if capture.role not in RENDERINGS:
                self._parts["index"].add(_index_row(capture, self._place(capture), self._wave, self._shard))

    def add_attempts(self, attempts: Sequence[Attempted]) -> None:
        """Adds a row for each attempt and, for a URL's last, its outcome, hops and headers."""
        urls = {url.id: url for url in self._ledger.urls([attempt.url_id for attempt in attempts])}
        hops: list[dict[str, Any]] = []
        for attempt in attempts:
            url = urls[attempt.url_id]
            if url.kind == Kind.SITEMAP:
                continue
            self._parts["attempts"].add(self._attempt(url, attempt))
            if attempt.number == url.attempts:
                self._parts["outcomes"].add(outcome := self._outcome(url, attempt))
                for row in hop_rows(outcome, attempt):
                    self._parts["hops"].add(row)
                add_rendering_rows(self._parts, outcome.url_id, attempt)
                if outcome.retry_cancelled:
                    self._scopes_due_retries.add(url.scope)
                hops += self._hops(url, attempt.trail.hops)
                if url.kind == Kind.REQUISITE and url.reason == Reason.OK and attempt.trail.last:
                    self._truncated_requisites[str(url.scope)] += attempt.trail.last.truncated is not None
        self._parts["headers"].add_frame(_header_rows(hops))

    def finish(self) -> None:
        """Adds the URLs that were never attempted, the unanswered requests and the scopes, and closes every table."""
        for url in self._ledger.unattempted():
            self._parts["outcomes"].add(self._outcome(url, None))
        for _, request in self._ledger.notes(NO_ANSWER, UnansweredRequest):
            self._parts["unanswered"].add(UNANSWERED.new_row(site=site_of(split(request.url).host), **asdict(request)))
        if "sites" in self._parts:
            for row in _site_rows(self._ledger, self._truncated_requisites, self._scopes_due_retries):
                self._parts["sites"].add(row)
        for table in self._parts.values():
            table.close()

    def _outcome(self, url: UrlRow, attempt: Attempted | None) -> Any:
        row = OUTCOMES.new_row(
            url_id=self._shard * IDS_PER_SHARD + url.id,
            seed_row=url.seed_row,
            url=url.url,
            rank=url.rank,
            input=url.input,
            kind=url.kind,
            label=url.label,
            site=url.site or (url.url and site_of(split(url.url).host)),
            shard=self._shard,
            scope=url.scope,
            depth=url.depth,
            referrer=url.referrer,
            link_text=url.link_text,
            sitemap_lastmod=url.lastmod,
            sitemap_changefreq=url.changefreq,
            seed_columns=url.columns,
            state=url.state,
            reason=url.reason,
            detail=url.detail,
            attempts=url.attempts,
            truncated=False,
            chain_repaired=False,
            forgotten=False,
            retry_cancelled=bool(attempt and attempt.retry_in) and url.state == State.FAILED,
        )
        if not attempt:
            if url.kind == Kind.PAGE and url.reason == Reason.FILE:  # others with such a name were files
                row.kind, row.label = Kind.FILE, kind_of_url(split(str(url.url)))
            return row
        found, trail = attempt.findings, attempt.trail
        if found.file_kind:
            row.kind, row.label = Kind.FILE, found.file_kind
        row.fetched_at, row.variant = trail.started, trail.answered_as
        row.https_failure, row.tls_problem = trail.https_failure, trail.tls_problem
        row.soft_404, row.challenge, row.chain_repaired = found.soft_404, found.challenge, trail.chain_repaired
        row.parked, row.forwards_to = found.parked, found.forwards_to
        row.noindex, row.nofollow, row.canonical_url = found.noindex, found.nofollow, found.canonical
        row.render_reason, row.render_error = found.render_reason, found.render_error
        if last := trail.last:
            row.status, row.final_url, row.fetched_at = last.status, last.url + trail.route, last.time
            row.final_site = row.site if last.url == url.url else site_of(split(last.url).host)
            row.content_type, row.size, row.content_digest = media_type(last.content_type), last.size, last.digest
            row.truncated, row.revisit_of = last.truncated is not None, last.original and last.original.wave
            (row.warc_filename, row.warc_record_offset), row.warc_record_length = self._place(last), last.length
        if dom := trail.dom:
            (row.dom_filename, row.dom_offset), row.dom_length = self._place(dom), dom.length
        if shot := trail.screenshot:
            (row.screenshot_filename, row.screenshot_offset), row.screenshot_length = self._place(shot), shot.length
        return row

    def _attempt(self, url: UrlRow, attempt: Attempted) -> Any:
        trail, last, connection = attempt.trail, attempt.trail.last, attempt.connection
        row = ATTEMPTS.new_row(
            url_id=self._shard * IDS_PER_SHARD + url.id,
            seed_row=url.seed_row,
            url=url.url,
            shard=self._shard,
            reason=attempt.reason,
            detail=attempt.detail,
            worker=attempt.worker,
            started_at=trail.started,
            finished_at=attempt.finished,
            timeout=attempt.timeout,
            status=last and last.status,
            final_url=last and last.url + trail.route,
            hops=len(trail.hops),
            size=last and last.size,
            dns_time=trail.dns_time,
        )
        setattr(row, "pass", attempt.number)  # a keyword
        found = attempt.findings
        row.dns_recheck, row.challenge, row.render_error = found.dns_recheck, found.challenge, found.render_error
        row.address, row.connect_time, row.tls_time = connection.address, connection.connect_time, connection.tls_time
        row.first_byte_time, row.total_time = connection.first_byte_time, connection.total_time
        row.tls_version, row.tls_issuer = connection.tls_version, connection.tls_issuer
        row.tls_expires_at = connection.tls_expires
        return row

    def _hops(self, url: UrlRow, hops: Sequence[Hop]) -> Iterator[dict[str, Any]]:
        for number, hop in enumerate(hops):
            if text := hop.headers + hop.inherited:
                yield {
                    "url_id": self._shard * IDS_PER_SHARD + url.id,
                    "seed_row": url.seed_row,
                    "url": url.url,
                    "hop": number,
                    "hop_url": hop.url,
                    "status": hop.status,
                    "final": number == len(hops) - 1,
                    "sent": hop.headers.count("\n"),
                    "lines": text[1:],
                }


def _header_rows(hops: list[dict[str, Any]]) -> pl.DataFrame:
    name, value = (pl.col("line").str.splitn(":", 2).struct[place] for place in (0, 1))
    return (
        pl.LazyFrame({column: [hop[column] for hop in hops] for column in _HOP}, _HOP)
        .with_columns(line=pl.col("lines").str.split("\n"))
        .drop("lines")
        .with_columns(position=pl.int_ranges(pl.col("line").list.len()))
        .explode("line", "position")
        .with_columns(
            name=name.str.to_lowercase(),
            value=value.str.strip_chars(" \t"),
            inherited=pl.col("position") >= pl.col("sent"),
        )
        .collect(engine="in-memory")
    )


def _index_row(capture: Captured, place: tuple[str, int], wave: str, shard: int) -> Any:
    url = split(capture.url)
    row = copy(_index_row_of_host(url.host))
    path, mark, query = url.target.partition("?")
    row.url_surtkey, row.url, row.url_protocol = surt(url), url.href, url.scheme
    row.url_port = url.port if url.authority != url.hostname else None
    row.url_path, row.url_query = path, query if mark else None
    row.fetch_time, row.fetch_seconds = capture.time, capture.seconds
    row.fetch_status, row.fetch_redirect = capture.status, _redirect(capture)
    row.content_digest, row.content_size, row.content_truncated = capture.digest, capture.size, capture.truncated
    row.content_mime_type, row.content_charset = media_type(capture.content_type), charset(capture.content_type)
    row.warc_filename, row.warc_record_offset = place
    row.warc_record_length, row.warc_record_id, row.warc_segment = capture.length, capture.record_id, str(shard)
    row.crawl, row.subset, row.role = wave, _subset(capture), capture.role
    if original := capture.original:
        row.original_wave, row.original_filename = original.wave, original.filename
        row.original_record_id, row.original_time = original.record_id, original.time
        row.original_offset, row.original_length = original.offset, original.length
    return row


@lru_cache(maxsize=20_000)
def _index_row_of_host(host: str) -> Any:
    if is_address(host):
        return INDEX.new_row(url_host_name=host)
    labels, registered, private = host.split(".")[::-1], registered_domain(host), site_of(host)
    from_end = dict(enumerate(labels, 1))
    return INDEX.new_row(
        url_host_name=host,
        url_host_tld=from_end[1],
        url_host_2nd_last_part=from_end.get(2),
        url_host_3rd_last_part=from_end.get(3),
        url_host_4th_last_part=from_end.get(4),
        url_host_5th_last_part=from_end.get(5),
        url_host_registry_suffix=registered.partition(".")[2] or None,
        url_host_registered_domain=registered,
        url_host_private_suffix=private.partition(".")[2] or None,
        url_host_private_domain=private,
        url_host_name_reversed=".".join(labels),
    )


def _redirect(capture: Captured) -> str | None:
    try:
        return parse(capture.location, capture.url).href if capture.location else None
    except InvalidUrl:
        return None


def _subset(capture: Captured) -> str:
    if capture.role == "robots":
        return "robotstxt"
    return "warc" if 200 <= capture.status < 300 or capture.original else "crawldiagnostics"


def _site_rows(ledger: Ledger, truncated_requisites: Counter[str], due_retries: set[str | None]) -> Iterator[Any]:
    for scope in ledger.scopes():
        overflow, overflow_files = ledger.left_out(scope.name, LeftOut.PAST_QUEUE_LIMIT)
        remaining = sum(scope.count(*BUDGETED, reason=reason) for reason in _UNFETCHED) + overflow
        remaining_files = sum(scope.count(Kind.FILE, reason=reason) for reason in _UNFETCHED) + overflow_files
        left_open = scope.name in due_retries or scope.count(*Kind, reason=Reason.NOT_ATTEMPTED) > 0
        unread = ledger.left_out(scope.name, LeftOut.SITEMAP)[0]
        unread += scope.count(Kind.SITEMAP, reason=Reason.OVER_BUDGET)
        routes, behind_pages = (ledger.left_out(scope.name, why)[0] for why in (LeftOut.ROUTE, LeftOut.NOFOLLOW_PAGE))
        causes = compress(("sitemaps", "nofollow", "routes"), (unread, behind_pages, routes))
        yield SITES.new_row(
            scope=scope.name,
            site=scope.site,
            seed_row=scope.seed_row,
            pages=sum(group.attempted for group in scope.budgeted),
            reached=scope.count(*BUDGETED, reason=Reason.OK),
            seconds=scope.noted.seconds,
            stopped_by=_limit_met(scope, overflow, left_open=left_open) or next(causes, "exhausted"),
            remaining=remaining,
            remaining_pages=remaining - remaining_files,
            remaining_files=remaining_files,
            past_queue_limit=overflow,
            files=scope.count(*BUDGETED, reason=Reason.FILE),
            traps=scope.count(*BUDGETED, reason=Reason.TRAP),
            sitemaps=scope.count(Kind.SITEMAP, reason=Reason.OK) + scope.noted.sitemaps,
            requisites=scope.count(Kind.REQUISITE),
            requisites_missing=scope.count(Kind.REQUISITE) - scope.count(Kind.REQUISITE, reason=Reason.OK),
            requisites_truncated=truncated_requisites[scope.name],
            sitemaps_unread=unread,
            nofollow=ledger.left_out(scope.name, LeftOut.NOFOLLOW_PAGE, LeftOut.NOFOLLOW_LINK)[0],
            routes=routes,
        )


def _limit_met(scope: ScopeTally, overflow: int, *, left_open: bool) -> str | None:
    """Names the limit to lift first, of those that kept a URL out. A `close` goes before those that end no crawl."""
    refused = [group for group in scope.budgeted if group.reason == Reason.OVER_BUDGET]
    if any(not scope.terms.is_too_deep(group.least_depth) for group in refused):
        # No page begins once a limit is spent, so the one that refused them is the one that is spent now. Pages that
        # were in flight when a wave was closed had counted too, though the ledger no longer shows them as begun.
        return scope.terms.spent(scope.begun, scope.noted.seconds) or "pages_per_site"
    if left_open:
        return "closed"
    if overflow or scope.count(Kind.SITEMAP, reason=Reason.OVER_BUDGET):
        return "queue_per_site"
    return "depth" if refused else None
