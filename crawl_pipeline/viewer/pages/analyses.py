"""What an analysis gave for a wave: its adoption, its rows, and the captures that it failed on."""

from typing import Any

import polars as pl
from starlette.responses import Response

from crawl_pipeline.dataset.analyses.results import ANALYSED, Result, WaveResults
from crawl_pipeline.tables.wave_files import WaveFiles
from crawl_pipeline.viewer.paging import ROWS_PER_PAGE, Pager, as_csv
from crawl_pipeline.viewer.request import NoSuchPage, PageRequest

_SHOWN_COLUMNS = 20


def analysis(request: PageRequest) -> Response:
    results, result = _found(request)
    return _rows(request, results, result, results.scan(result), result.rows, of="rows")


def errors(request: PageRequest) -> Response:
    results, result = _found(request)
    failed = results.scan(result, ANALYSED.name).drop_nulls("error").select("url_id", "error")
    return _rows(request, results, result, failed, result.errors, of="errors")


def _found(request: PageRequest) -> tuple[WaveResults, Result]:
    wave, name = request.wave(), request.path["name"]
    results = wave.manifest and WaveResults(wave.store, wave.manifest)
    if not results or name not in results.names() or not (result := results.get(name)):
        raise NoSuchPage(f"Wave {wave.name} has no result of an analysis {name[:80]!r}. `analyse` makes them.")
    return results, result


def _rows(
    request: PageRequest, results: WaveResults, result: Result, rows: pl.LazyFrame, total: int, of: str
) -> Response:
    if "format" in request.query:
        return as_csv(request, rows, f"{result.wave}-{result.name}{'-errors' if of == 'errors' else ''}")
    pager = Pager.of(request, total, ROWS_PER_PAGE)
    columns = rows.collect_schema().names()
    page = rows.select(columns[: _SHOWN_COLUMNS + 1])[pager.rows].collect()
    outcomes = WaveFiles.published(results.store, results.manifest).scan("outcomes")
    urls = outcomes.filter(pl.col("url_id").is_in(page["url_id"].implode())).select("url_id", "url").collect()
    context: dict[str, Any] = {
        "urls": dict(urls.iter_rows()),
        "columns": page.columns[1:],
        "more_columns": len(columns) - page.width,
        "is_stale": result.is_stale(request.study.settings),
    }
    return request.render("analysis.html", result=result, of=of, rows=page.rows(), pager=pager, **context)
