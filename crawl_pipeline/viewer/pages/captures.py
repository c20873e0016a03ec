"""One response: its text, its source, its screenshot, and the page itself."""

from datetime import UTC, datetime

from starlette.responses import HTMLResponse, Response

from crawl_pipeline.dataset.lookup.capture import MAX_DECODED, ShownCapture
from crawl_pipeline.errors import BadInput
from crawl_pipeline.viewer.guard import CAPTURE_POLICY
from crawl_pipeline.viewer.inert import inert_page
from crawl_pipeline.viewer.request import NoSuchPage, PageRequest
from crawl_pipeline.viewer.requisites import ArchivedRequisites, data_url

VIEWS = ("text", "page", "screenshot", "source", "headers")
_SANDBOXED = {"Content-Security-Policy": CAPTURE_POLICY}


def capture(request: PageRequest) -> Response:
    if (view := request.path["view"]) not in VIEWS:
        raise NoSuchPage(f"A capture's views are: {', '.join(VIEWS)}.")
    found = _find(request)
    views = [] if found.obstacle else _views_of(found)
    view = view if view in views or not views else views[0]
    return request.render("capture.html", wave=found.wave, capture=found, views=views, view=view, limit=MAX_DECODED)


def framed(request: PageRequest) -> Response:
    """Serves the page itself. A site's bytes are never sent as they came, nor under a type of its choosing."""
    found = _find(request)
    if page := found.rendered or found.document:
        return HTMLResponse(inert_page(page, ArchivedRequisites(found, page)), headers=_SANDBOXED)
    if not _is_image(found):
        raise NoSuchPage("This response is neither a page nor an image.")
    image = data_url(found.row["content_mime_type"], found.content.data)
    return HTMLResponse(f'<!doctype html><img alt="" style="max-width: 100%" src="{image}">', headers=_SANDBOXED)


def screenshot(request: PageRequest) -> Response:
    return Response(_find(request).screenshot(), headers=_SANDBOXED, media_type="image/png")


def _find(request: PageRequest) -> ShownCapture:
    wave, time = request.wave(), None
    if text := request.query.get("time"):
        try:
            time = datetime.fromisoformat(text).astimezone(UTC)
        except (ValueError, OverflowError):
            raise BadInput(f"{text[:50]!r} is not a time in ISO 8601.") from None
    return ShownCapture(wave, request.required("url"), time)


def _views_of(found: ShownCapture) -> list[str]:
    is_page = found.document is not None
    has = is_page, is_page or _is_image(found), found.has_screenshot, found.source is not None, True
    return [view for view, is_there in zip(VIEWS, has, strict=True) if is_there]


def _is_image(found: ShownCapture) -> bool:
    return str(found.row["content_mime_type"]).startswith("image/")
