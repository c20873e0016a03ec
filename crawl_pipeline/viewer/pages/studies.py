"""The list of studies, and each one's waves and pilots."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from starlette.responses import Response

from crawl_pipeline.dataset.lookup.waves import READS_AT_ONCE, ListedWave, list_waves
from crawl_pipeline.errors import CrawlPipelineError
from crawl_pipeline.monitor.status import Status
from crawl_pipeline.report.attrition import Attrition, read_attrition
from crawl_pipeline.viewer.paging import Pager
from crawl_pipeline.viewer.request import PageRequest
from crawl_pipeline.viewer.studies import ViewedStudy, read_studies

_WAVES_PER_PAGE, _LATEST = 50, 3


class _WaveRow(NamedTuple):
    wave: ListedWave
    previous: str | None  #: the finished wave to compare it with
    attrition: Attrition | None = None
    status: Status | None = None
    problem: str | None = None


def all_studies(request: PageRequest) -> Response:
    studies, problems = read_studies(request.state.places)
    shown = []
    for name, each in studies.items():
        try:
            waves = list_waves(each.store)
        except CrawlPipelineError as error:
            problems.append(f"Study {name}: {error}")
        else:
            shown.append((each.settings, request.links_of(each), len(waves), _rows(each, waves, slice(_LATEST))))
    return request.render("studies.html", studies=shown, problems=problems)


def study(request: PageRequest) -> Response:
    waves = list_waves(request.study.store)
    pager = Pager.of(request, len(waves), _WAVES_PER_PAGE)
    rows = _rows(request.study, waves, pager.rows)
    return request.render("study.html", rows=rows, pager=pager, finished=comparable(waves))


def comparable(waves: list[ListedWave]) -> list[str]:
    return [wave.name for wave in waves if wave.is_finished and not wave.is_pilot]


def _rows(study: ViewedStudy, waves: list[ListedWave], wanted: slice) -> list[_WaveRow]:
    """Describes a slice of the waves, counted from the newest."""
    finished = comparable(waves)
    previous = dict(zip(finished[1:], finished, strict=False))

    def row(wave: ListedWave) -> _WaveRow:
        try:
            if wave.is_finished:
                return _WaveRow(wave, previous.get(wave.name), attrition=read_attrition(study.store, wave.name))
            return _WaveRow(wave, None, status=study.status(wave.name))
        except CrawlPipelineError as error:
            return _WaveRow(wave, None, problem=str(error))

    with ThreadPoolExecutor(READS_AT_ONCE) as pool:
        return list(pool.map(row, waves[::-1][wanted]))
