"""The comparison of two waves: its counts, the URLs behind each, and how one page's text has changed."""

from typing import Any

from starlette.responses import RedirectResponse, Response

from crawl_pipeline.dataset.compare.comparing import Finished
from crawl_pipeline.dataset.compare.results import differences_between
from crawl_pipeline.dataset.lookup.capture import ShownCapture
from crawl_pipeline.dataset.lookup.waves import StoredWave
from crawl_pipeline.errors import BadInput
from crawl_pipeline.viewer.comparisons import ComparedWaves
from crawl_pipeline.viewer.difference import MAX_LINES, difference
from crawl_pipeline.viewer.paging import RowList, first_rows, listing, selection
from crawl_pipeline.viewer.request import NoSuchPage, PageRequest

_SHOWN = ("url", "site", "change", "cause", "text_changed", "headers_changed", "reason_before", "reason_after")
_ORDER = ("rank",)
_TOP = 10


def choose(request: PageRequest) -> Response:
    return RedirectResponse(request.links.changes(request.required("before"), request.required("after")), 303)


def summary(request: PageRequest) -> Response:
    before, after = _waves(request)
    compared = _compared(request, before, after)
    tops = {
        change: first_rows(compared.select({"change": change}).select(*_SHOWN, "rank"), _ORDER, _TOP).to_dicts()
        for change in ("lost", "gained", "changed")
    }
    differences = differences_between(_finished(before).manifest, _finished(after).manifest)
    return request.render("changes.html", counts=compared.counts, tops=tops, differences=differences, **_names(request))


def urls(request: PageRequest) -> Response:
    before, after = _waves(request)
    query = selection(request)
    rows = _compared(request, before, after).select(query)
    words = (value if key == "change" else f"{key}: {value or 'none'}" for key, value in query.items())
    title = ", ".join(words).replace("_changed", " changed").replace("_compared", " compared") or "All URLs"
    name = f"{before.name}-{after.name}-changes"
    return listing(
        request, RowList(rows, _SHOWN, _ORDER, key="url"), name, title=title, of="changes", **_names(request)
    )


def page_difference(request: PageRequest) -> Response:
    if (view := request.path["view"]) not in ("text", "source"):
        raise NoSuchPage("A page's difference is in its text or in its source.")
    url = request.required("url")
    old, new = (ShownCapture.of_outcome(wave, url) for wave in _waves(request))
    obstacle, found = old.obstacle or new.obstacle, None
    if not obstacle:
        found = difference(
            *(each.text(new.text_method) if view == "text" else (each.source or "").splitlines() for each in (old, new))
        )
    context = {"url": url, "view": view, "captures": (old, new), "obstacle": obstacle, "limit": MAX_LINES}
    return request.render("difference.html", difference=found, **context, **_names(request))


def _waves(request: PageRequest) -> tuple[StoredWave, StoredWave]:
    return request.wave(request.path["before"]), request.wave(request.path["after"])


def _names(request: PageRequest) -> dict[str, Any]:
    return {side: request.path[side] for side in ("before", "after")}


def _compared(request: PageRequest, before: StoredWave, after: StoredWave) -> ComparedWaves:
    compared: ComparedWaves = request.state.comparisons.get(before.study, _finished(before), _finished(after))
    return compared


def _finished(wave: StoredWave) -> Finished:
    if not wave.manifest:
        raise BadInput(f"Wave {wave.name} can be compared once it is finished.")
    return Finished(wave.store, wave.manifest)
