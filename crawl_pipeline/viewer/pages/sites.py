"""Searching, and a site or URL across the waves."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl
from starlette.responses import RedirectResponse, Response

from crawl_pipeline.dataset.lookup.subject import Subject
from crawl_pipeline.dataset.lookup.trace import REQUESTS, Trace, UrlStory
from crawl_pipeline.dataset.lookup.waves import READS_AT_ONCE, ListedWave, list_waves
from crawl_pipeline.errors import BadInput
from crawl_pipeline.report.attrition import height
from crawl_pipeline.viewer.paging import URL_COLUMNS, URL_ORDER, Pager, RowList, first_rows, listing
from crawl_pipeline.viewer.request import NoSuchPage, PageRequest

WAVES_PER_PAGE = 12
#: What a site's page shows of each wave: URLs in full, and rows of the other lists.
_STORIES, _ROWS = 3, 20
_LONGEST_NAME, _MATCHES = 253, 200


class _Some(NamedTuple):
    """The first rows of a list."""

    rows: list[dict[str, Any]]
    total: int


class _WaveSection(NamedTuple):
    wave: ListedWave
    stories: list[UrlStory]
    outcomes: _Some
    arrivals: _Some
    requests: _Some
    is_inferred: bool
    was_forgotten: bool

    @property
    def is_involved(self) -> bool:
        return bool(self.outcomes.total or self.arrivals.total or self.requests.total)


def search(request: PageRequest) -> Response:
    """Leads to a site or URL. Any other text is looked for in the names of the latest wave's sites."""
    links, text = request.links, request.query.get("q", "").strip()
    if not text:
        return RedirectResponse(links.home, 303)
    if "part" not in request.query and any(mark in text for mark in ".:/"):
        with suppress(BadInput):
            return RedirectResponse(links.site(request.subject(text).name), 303)
    if len(text) > _LONGEST_NAME:
        raise BadInput(f"That is no URL, and a site's name has at most {_LONGEST_NAME} characters.")
    waves = list_waves(request.study.store)
    latest = max(waves, key=lambda wave: (wave.is_finished, not wave.is_pilot, wave.started_at), default=None)
    matches = []
    if latest:
        outcomes = request.wave(latest.name).tables().scan("outcomes")
        named = outcomes.filter(pl.col("site").str.contains(text.lower(), literal=True), kind="seed")
        best = first_rows(named.select("site", *URL_ORDER), URL_ORDER, 10 * _MATCHES)
        matches = best.unique("site", keep="first", maintain_order=True).to_dicts()
    more = len(matches) > _MATCHES
    return request.render("search.html", text=text, wave=latest, matches=matches[:_MATCHES], has_more=more)


def site(request: PageRequest) -> Response:
    subject, waves = request.subject(request.path["name"]), list_waves(request.study.store)
    pager = Pager.of(request, len(waves), WAVES_PER_PAGE)
    with ThreadPoolExecutor(READS_AT_ONCE) as pool:
        sections = list(pool.map(lambda wave: _section(request, wave, subject), waves[::-1][pager.rows]))
    return request.render("site.html", subject=subject, sections=sections, pager=pager)


def rows_in_wave(request: PageRequest) -> Response:
    """Lists all of a site's or URL's `outcomes`, `arrivals` or `requests` in one wave."""
    wave, subject, table = request.wave(), request.subject(request.required("name")), request.path["table"]
    name, trace = f"{wave.name}-{table}", Trace(wave, subject)
    if table == "requests":
        title, rows = f"Requests to {subject.name}", trace.requests().sort("time")
        return listing(
            request, RowList(rows, REQUESTS.names(), ["time"], key="time"), name, title=title, wave=wave, of="requests"
        )
    if table == "outcomes":
        title, rows = f"URLs of {subject.name}", trace.outcomes()
    elif table == "arrivals":
        title, rows = f"URLs that were redirected to {subject.name}", trace.arrivals()
    else:
        raise NoSuchPage("A site's lists are outcomes, arrivals and requests.")
    return listing(request, RowList(rows, URL_COLUMNS, URL_ORDER), name, title=title, wave=wave, of="outcomes")


def _section(request: PageRequest, wave: ListedWave, subject: Subject) -> _WaveSection:
    trace = Trace(request.wave(wave.name), subject)
    outcomes = _some(trace.outcomes(), URL_ORDER)
    arrivals = _some(trace.arrivals().select(*URL_COLUMNS, *URL_ORDER), URL_ORDER)
    stories = list(trace.stories(outcomes.rows if outcomes.total <= _STORIES else outcomes.rows[:1]))
    requests = _some(trace.requests(), ("time",))
    return _WaveSection(wave, stories, outcomes, arrivals, requests, trace.is_inferred, trace.was_forgotten)


def _some(rows: pl.LazyFrame, order: tuple[str, ...]) -> _Some:
    first = first_rows(rows, order, _ROWS)
    return _Some(first.to_dicts(), height(rows) if first.height == _ROWS else first.height)
