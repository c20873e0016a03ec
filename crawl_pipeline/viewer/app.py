"""The viewer's routes, and the pages for what goes wrong."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path

from polars.exceptions import PolarsError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.viewer.comparisons import Comparisons, StillComparing
from crawl_pipeline.viewer.guard import Guard
from crawl_pipeline.viewer.pages import analyses, captures, changes, sites, studies, waves
from crawl_pipeline.viewer.request import PageRequest

View = Callable[[PageRequest], Response]

ROUTES: dict[str, View] = {
    "/": studies.all_studies,
    "/{study}/": studies.study,
    "/{study}/search": sites.search,
    "/{study}/sites/{name:path}": sites.site,
    "/{study}/waves/{wave}/": waves.wave,
    "/{study}/waves/{wave}/methods.md": waves.methods,
    "/{study}/waves/{wave}/urls": waves.urls,
    "/{study}/waves/{wave}/analyses/{name}": analyses.analysis,
    "/{study}/waves/{wave}/analyses/{name}/errors": analyses.errors,
    "/{study}/waves/{wave}/site/{table}": sites.rows_in_wave,
    "/{study}/waves/{wave}/capture/framed": captures.framed,
    "/{study}/waves/{wave}/capture/screenshot.png": captures.screenshot,
    "/{study}/waves/{wave}/capture/{view}": captures.capture,
    "/{study}/compare": changes.choose,
    "/{study}/changes/{before}/{after}": changes.summary,
    "/{study}/changes/{before}/{after}/urls": changes.urls,
    "/{study}/changes/{before}/{after}/{view}": changes.page_difference,
}
_UNREADABLE = (OwnFault, PolarsError, OSError)


def make_app(places: list[Path], address: str) -> ASGIApp:
    routes = [Route(path, _endpoint(view)) for path, view in ROUTES.items()]
    app = Starlette(routes=routes, exception_handlers={404: _no_route}, lifespan=_lifespan)
    app.state.places = places
    return Guard(app, address)


@asynccontextmanager
async def _lifespan(app: Starlette) -> AsyncIterator[None]:
    with closing(Comparisons()) as app.state.comparisons:
        yield


def _endpoint(view: View) -> Callable[[Request], Response]:
    def answer(received: Request) -> Response:
        request = PageRequest(received)
        try:
            try:
                return view(request)
            except _UNREADABLE:  # a running wave moves its files as it goes
                return view(request)
        except StillComparing:
            return request.render("comparing.html", 202)
        except BadInput as error:
            return _problem(request, 404 if isinstance(error, LookupError) else 400, str(error))
        except OwnFault as fault:
            return _problem(request, 500, str(fault))
        except _UNREADABLE as error:
            cause = str(error).partition("\n")[0]
            return _problem(request, 500, f"Cannot read a table ({cause}). `verify` names files that are damaged.")

    return answer


def _no_route(request: Request, _: Exception) -> Response:
    return _problem(PageRequest(request), 404, "There is no such page.")


def _problem(request: PageRequest, status: int, message: str) -> Response:
    title = {400: "That cannot be shown", 404: "Not found", 500: "The store cannot be read"}[status]
    return request.render("problem.html", status, title=title, text=message)
