"""The rows of `outcomes`, `attempts` and `headers`, from a shard's ledger and its sealed changes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import msgspec
import polars as pl

from crawl_pipeline.archive.cdxj import surt
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.media import charset, media_type
from crawl_pipeline.policy.sites import is_address, registered_domain, site_of
from crawl_pipeline.policy.urls import InvalidUrl, parse, split
from crawl_pipeline.storage.ledger.changes import (
    BUDGETED,
    Attempted,
    Captured,
    Findings,
    Hop,
    Kind,
    Original,
    ScopeNote,
    Trail,
)
from crawl_pipeline.storage.ledger.ledger import Ledger
from crawl_pipeline.tables.schemas import HEADERS, INT, TEXT
from crawl_pipeline.tables.writing import Parts

_OF_HOP = {name: HEADERS.schema[name] for name in ("url_id", "seed_row", "url", "hop", "hop_url", "status", "final")}

_GROUPS = """
SELECT scope, kind, reason, iif(reason = 'over_budget', detail, ''), attempts > 0, count(*), min(seed_row), min(site)
FROM urls WHERE scope NOT NULL GROUP BY 1, 2, 3, 4, 5 ORDER BY scope
"""
_LIMITS = ("pages_per_site", "time_per_site", "queue_per_site", "depth")  # the first that was met is the one to lift

#: A `url_id` is the shard times this, plus the URL's place in the shard's ledger.
IDS_PER_SHARD = 10**12


class HeaderRows:
    def __init__(self) -> None:
        self._hops: list[tuple[Any, ...]] = []

    def add(self, url: tuple[Any, ...], hops: Sequence[Hop]) -> None:
        for number, hop in enumerate(hops):
            if text := hop.headers + hop.inherited:
                final, sent = number == len(hops) - 1, hop.headers.count("\n")
                self._hops.append((*url, number, hop.url, hop.status, final, sent, text[1:]))

    def frame(self) -> pl.DataFrame:
        name, value = (pl.col("line").str.splitn(":", 2).struct[place] for place in (0, 1))
        return (
            pl.LazyFrame(self._hops, _OF_HOP | {"sent": INT, "line": TEXT}, orient="row")
            .with_columns(pl.col("line").str.split("\n"))
            .with_columns(position=pl.int_ranges(pl.col("line").list.len()))
            .explode("line", "position")
            .with_columns(
                name=name.str.to_lowercase(),
                value=value.str.strip_chars(" \t"),
                inherited=pl.col("position") >= pl.col("sent"),
            )
            .collect(engine="in-memory")
        )


def index_row(capture: Captured, place: tuple[str, int], wave: str, shard: int) -> tuple[Any, ...]:
    url = split(capture.url)
    path, mark, query = url.target.partition("?")
    port = url.port if url.authority != url.hostname else None
    return (
        *(surt(url), url.href, *_host_parts(url.host), url.scheme, port, path, query if mark else None),
        *(capture.time, capture.status, _redirect(capture), capture.digest),
        *(media_type(capture.content_type), None, charset(capture.content_type), None, capture.truncated),
        *(*place, capture.length, str(shard), wave, _subset(capture)),
        *(capture.role, capture.seconds, capture.size, capture.record_id),
        *_original(capture.original),
    )


def _original(original: Original | None) -> tuple[Any, ...]:
    if original is None:
        return (None,) * 6
    return original.wave, original.filename, original.record_id, original.time, original.offset, original.length


@lru_cache(maxsize=20_000)
def _host_parts(host: str) -> tuple[str | None, ...]:
    if is_address(host):
        return (host, *[None] * 10)
    labels = host.split(".")[::-1]
    registered, private = registered_domain(host), site_of(host)
    suffixes = registered.partition(".")[2] or None, registered, private.partition(".")[2] or None, private
    return (host, *[*labels, *[None] * 5][:5], *suffixes, ".".join(labels))


def _redirect(capture: Captured) -> str | None:
    try:
        return parse(capture.location, capture.url).href if capture.location else None
    except InvalidUrl:
        return None


def _subset(capture: Captured) -> str:
    if capture.role == "robots":
        return "robotstxt"
    return "warc" if 200 <= capture.status < 300 or capture.original else "crawldiagnostics"


def site_rows(ledger: Ledger, truncated_requisites: Counter[str]) -> Iterator[tuple[Any, ...]]:
    for scope, groups in groupby(ledger.db.execute(_GROUPS), key=lambda group: group[0]):
        yield _row(ledger, scope, list(groups), truncated_requisites[scope])


def _row(ledger: Ledger, scope: str, groups: list[tuple[Any, ...]], truncated: int) -> tuple[Any, ...]:
    by_reason: Counter[tuple[str, str]] = Counter()
    attempted, met = 0, set()
    for _, kind, reason, detail, was_attempted, count, _, _ in groups:
        by_reason[kind, reason] += count
        if kind in BUDGETED:
            attempted += count * was_attempted
            met |= {limit for limit in _LIMITS if limit in (detail or "")}

    def total(reason: str) -> int:
        return sum(by_reason[kind, reason] for kind in BUDGETED)

    overflow, files = ledger.db.execute(
        "SELECT count(*), total(is_file) FROM overflow WHERE scope = ?", (scope,)
    ).fetchone()
    if overflow or by_reason[Kind.SITEMAP, Reason.OVER_BUDGET]:
        met.add("queue_per_site")
    ended = "closed" if total(Reason.NOT_ATTEMPTED) else "exhausted"
    remaining, remaining_files = (
        total(Reason.OVER_BUDGET) + overflow,
        by_reason[Kind.FILE, Reason.OVER_BUDGET] + int(files),
    )
    requisites = sum(count for (kind, _), count in by_reason.items() if kind == Kind.REQUISITE)
    seed_row, site = min(group[6:] for group in groups if group[1] == Kind.SEED)
    return (
        *(
            scope,
            site,
            seed_row,
            attempted,
            total(Reason.OK),
            (ledger.note("scope", scope, ScopeNote) or ScopeNote()).seconds,
        ),
        next((limit for limit in _LIMITS if limit in met), ended),
        *(remaining, remaining - remaining_files, remaining_files, overflow),
        *(total(Reason.FILE), total(Reason.TRAP), by_reason[Kind.SITEMAP, Reason.OK]),
        *(requisites, requisites - by_reason[Kind.REQUISITE, Reason.OK], truncated),
    )


class _Url(msgspec.Struct, gc=False):
    id: int
    seed_row: int
    url: str | None
    rank: int | None
    input: str | None
    kind: str
    label: str | None
    site: str | None
    scope: str | None
    depth: int
    referrer: str | None
    link_text: str | None
    lastmod: float | None
    changefreq: str | None
    columns: str | None
    state: str
    reason: str
    detail: str | None
    attempts: int


_SELECT = f"SELECT {', '.join(_Url.__struct_fields__)} FROM urls"
_UNTRIED = Findings(), Trail(0, "")


class Rows:
    def __init__(
        self,
        ledger: Ledger,
        shard: int,
        place: Callable[[Captured], tuple[str, int]],
        *,
        outcomes: Parts,
        attempts: Parts,
        headers: Parts,
    ) -> None:
        self._db, self._shard, self._place = ledger.db, shard, place
        self._outcomes, self._attempts, self._headers = outcomes, attempts, headers
        #: By scope.
        self.truncated_requisites: Counter[str] = Counter()

    def add_attempts(self, attempts: Sequence[Attempted]) -> None:
        ids = msgspec.json.encode([attempt.url_id for attempt in attempts]).decode()
        found = self._db.execute(f"{_SELECT} WHERE id IN (SELECT value FROM json_each(?))", (ids,))
        urls = {row[0]: _Url(*row) for row in found}
        headers = HeaderRows()
        for attempt in attempts:
            url = urls[attempt.url_id]
            if url.kind == Kind.SITEMAP:
                continue
            self._attempts.add(self._attempt(url, attempt))
            if attempt.number == url.attempts:
                self._outcomes.add(self._outcome(url, attempt))
                headers.add(self._key(url), attempt.trail.hops)
                if url.kind == Kind.REQUISITE and url.reason == Reason.OK and attempt.trail.last:
                    self.truncated_requisites[str(url.scope)] += attempt.trail.last.truncated is not None
        self._headers.add_frame(headers.frame())

    def add_unattempted(self) -> None:
        for row in self._db.execute(f"{_SELECT} WHERE attempts = 0 AND kind != 'sitemap'"):
            self._outcomes.add(self._outcome(_Url(*row), None))

    def _key(self, url: _Url) -> tuple[int, int, str | None]:
        return self._shard * IDS_PER_SHARD + url.id, url.seed_row, url.url

    def _outcome(self, url: _Url, attempt: Attempted | None) -> tuple[Any, ...]:
        site = url.site or (url.url and site_of(split(url.url).host))
        seen, trail = (attempt.findings, attempt.trail) if attempt else _UNTRIED
        return (
            *self._key(url),
            *(
                url.rank,
                url.input,
                Kind.FILE if seen.file_kind else url.kind,
                seen.file_kind or url.label,
                site,
                self._shard,
                url.scope,
                url.depth,
            ),
            *(
                url.referrer,
                url.link_text,
                url.lastmod,
                url.changefreq,
                url.columns,
                url.state,
                url.reason,
                url.detail,
                url.attempts,
            ),
            *self._response(url, site, attempt),
            *(trail.answered_as, trail.https_failure, trail.tls_problem, seen.soft_404, seen.challenge),
            *(seen.noindex, seen.nofollow, seen.canonical, seen.render_reason, seen.render_error),
            *self._whereabouts(trail.dom),
            *self._whereabouts(trail.screenshot),
        )

    def _whereabouts(self, capture: Captured | None) -> tuple[Any, ...]:
        return (*self._place(capture), capture.length) if capture else (None, None, None)

    def _response(self, url: _Url, site: str | None, attempt: Attempted | None) -> tuple[Any, ...]:
        if not attempt or not (last := attempt.trail.last):
            return (*[None] * 6, attempt and attempt.trail.started, False, *[None] * 4)
        final_site = site if last.url == url.url else site_of(split(last.url).host)
        return (
            *(last.status, last.url, final_site, media_type(last.content_type), last.size, last.digest, last.time),
            *(last.truncated is not None, *self._place(last), last.length, last.original and last.original.wave),
        )

    def _attempt(self, url: _Url, attempt: Attempted) -> tuple[Any, ...]:
        trail, last = attempt.trail, attempt.trail.last
        return (
            *self._key(url),
            *(self._shard, attempt.number, attempt.reason, attempt.detail, attempt.worker),
            *(trail.started, attempt.finished, attempt.timeout),
            *(last and last.status, last and last.url, len(trail.hops), last and last.size),
            *(trail.dns_time, attempt.findings.dns_recheck, attempt.findings.challenge, attempt.findings.render_error),
            *msgspec.structs.astuple(attempt.connection),
        )
