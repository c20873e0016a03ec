"""What an analysis gave for a wave: its adoption, its rows, and the captures that it failed on."""

from itertools import islice
from typing import Any, NamedTuple

import polars as pl
from starlette.responses import Response

from crawl_pipeline.dataset.analyses.results import ANALYSED, Result, WaveResults
from crawl_pipeline.report.figures.trend import caveats_of
from crawl_pipeline.report.shares import Adoption, Share
from crawl_pipeline.report.writeup.charts import by_rank, by_wave
from crawl_pipeline.report.writeup.documents import drawn
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.tables.wave_files import WaveFiles
from crawl_pipeline.viewer.paging import ROWS_PER_PAGE, Pager, as_csv
from crawl_pipeline.viewer.request import NoSuchPage, PageRequest

_SHOWN_COLUMNS, _EARLIER_WAVES = 20, 23


class _Flag(NamedTuple):
    """A true-or-false column, in this wave and in those before it."""

    name: str
    adoption: Adoption
    waves: list[tuple[str, Share, list[str]]]  #: oldest first, each with its caveats
    rank_chart: str | None
    wave_chart: str | None


def analysis(request: PageRequest) -> Response:
    results, result = _found(request)
    if "format" in request.query:
        return as_csv(request, results.scan(result), f"{result.wave}-{result.name}")
    page = _page(request, results, results.scan(result), result.rows)
    flags = _flags(results, result) if page["pager"].number == 1 else []
    return _render(request, result, of="rows", flags=flags, **page)


def errors(request: PageRequest) -> Response:
    results, result = _found(request)
    failed = results.scan(result, ANALYSED.name).drop_nulls("error").select("url_id", "error")
    if "format" in request.query:
        return as_csv(request, failed, f"{result.wave}-{result.name}-errors")
    return _render(request, result, of="errors", flags=[], **_page(request, results, failed, result.errors))


def _found(request: PageRequest) -> tuple[WaveResults, Result]:
    wave, name = request.wave(), request.path["name"]
    results = WaveResults(wave.store, wave.manifest) if wave.manifest else None
    if not results or name not in results.names() or not (result := results.get(name)):
        raise NoSuchPage(f"Wave {wave.name} has no result of an analysis {name[:80]!r}. `analyse` makes them.")
    return results, result


def _render(request: PageRequest, result: Result, **context: Any) -> Response:
    return request.render("analysis.html", result=result, is_stale=result.is_stale(request.study.settings), **context)


def _page(request: PageRequest, results: WaveResults, rows: pl.LazyFrame, total: int) -> dict[str, Any]:
    pager, columns = Pager.of(request, total, ROWS_PER_PAGE), rows.collect_schema().len()
    page = rows.select(pl.nth(range(min(columns, _SHOWN_COLUMNS + 1))))[pager.rows].collect()
    outcomes = WaveFiles.published(results.store, results.manifest).scan("outcomes")
    urls = outcomes.filter(pl.col("url_id").is_in(page["url_id"].implode())).select("url_id", "url").collect()
    shown = {"rows": page.rows(), "columns": page.columns[1:], "more_columns": columns - page.width}
    return shown | {"pager": pager, "urls": dict(urls.iter_rows())}


def _flags(results: WaveResults, result: Result) -> list[_Flag]:
    store, manifest = results.store, results.manifest
    history: list[tuple[Result, list[str]]] = [(result, caveats_of(manifest, manifest))]
    for earlier in islice(Catalogue(store).newest_first(manifest.started_at), _EARLIER_WAVES if result.adoption else 0):
        if other := WaveResults(store, earlier).get(result.name):
            is_other_code = other.instrument != result.instrument
            history.insert(0, (other, caveats_of(earlier, manifest) + ["other code"] * is_other_code))
    flags = []
    for nth, (name, adoption) in enumerate(result.adoption.items()):
        waves = [(each.wave, each.adoption[name].overall, notes) for each, notes in history if name in each.adoption]
        buckets = [(bucket.last, bucket.adoption) for bucket in adoption.by_rank if bucket.adoption.denominator]
        ranks = by_rank(f"Share with {name}, in each bucket of ranks", buckets)
        trend = by_wave(f"Share with {name}, by wave", [wave for wave in waves if wave[1].denominator])
        charts = (drawn(each, f"{kind}-{nth}") if each else None for kind, each in (("ranks", ranks), ("waves", trend)))
        flags.append(_Flag(name, adoption, waves, *charts))
    return flags
