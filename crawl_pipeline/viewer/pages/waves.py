"""A wave or pilot: its progress or its report, and the URLs behind a count."""

from starlette.responses import PlainTextResponse, Response

from crawl_pipeline.dataset.analyses.results import WaveResults
from crawl_pipeline.dataset.lookup.waves import StoredWave
from crawl_pipeline.report.attrition import METHODS, read_attrition
from crawl_pipeline.report.selection import describe, select_urls
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.viewer.paging import URL_COLUMNS, URL_ORDER, RowList, listing, selection
from crawl_pipeline.viewer.request import NoSuchPage, PageRequest
from crawl_pipeline.viewer.stored_report import linked_report

REFRESH_SECONDS = 5


def wave(request: PageRequest) -> Response:
    wave = request.wave()
    if not wave.manifest:
        status = request.study.status(wave.name) if wave.start else None
        return request.render("progress.html", wave=wave, status=status, seconds=REFRESH_SECONDS)
    report = linked_report(wave, request.links)
    attrition = None if report.has_links else read_attrition(wave.store, wave.name)
    context = {"previous": _previous(wave), "analyses": WaveResults(wave.store, wave.manifest).all()}
    removed = [removal.in_words(wave.name) for removal in wave.manifest.removals]
    return request.render("report.html", wave=wave, report=report.html, attrition=attrition, removed=removed, **context)


def methods(request: PageRequest) -> Response:
    wave = request.wave()
    if not (text := wave.store.get(f"{layout.published(wave.name)}/{METHODS}")):
        raise NoSuchPage(f"Wave {wave.name} has its methods once it is finished.")
    return PlainTextResponse(text)


def urls(request: PageRequest) -> Response:
    wave, query = request.wave(), selection(request)
    tables = wave.tables()
    rows = RowList(select_urls(tables, query), URL_COLUMNS, URL_ORDER, source=tables.outcomes())
    context = {"title": describe(query), "wave": wave, "of": "outcomes", "shards_left_out": tables.shards_left_out}
    return listing(request, rows, f"{wave.name}-urls", **context)


def _previous(wave: StoredWave) -> str | None:
    assert wave.manifest
    earlier = None if wave.is_pilot else next(Catalogue(wave.store).newest_first(wave.manifest.started_at), None)
    return earlier.wave if earlier else None
