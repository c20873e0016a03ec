"""The rows of what a rendered page did."""

from collections.abc import Mapping

from msgspec.structs import asdict

from crawl_pipeline.policy.sites import site_of
from crawl_pipeline.policy.urls import InvalidUrl, parse
from crawl_pipeline.storage.ledger.changes import Attempted
from crawl_pipeline.tables.schemas.rendering import COOKIES, REQUESTS
from crawl_pipeline.tables.writing import TableWriter


def add_rendering_rows(parts: Mapping[str, TableWriter], url_id: int, attempt: Attempted) -> None:
    """Adds the rows of a URL's last attempt, if these tables are being written. Release 1.0 recorded none."""
    activity, page = attempt.findings.activity, attempt.trail.last
    if not activity or not page or REQUESTS.name not in parts:
        return
    own_site = _site_at(page.url)

    def whose(site: str | None) -> dict[str, object]:
        return {"url_id": url_id, "site": site, "third_party": site != own_site if site else None}

    for position, request in enumerate(activity.requests):
        row = REQUESTS.new_row(position=position, **whose(_site_at(request.url)), **asdict(request))
        row.unlisted = activity.unlisted if request is activity.requests[-1] else 0
        parts[REQUESTS.name].add(row, len(request.url))
    for cookie in activity.cookies:
        row = COOKIES.new_row(**whose(site_of(cookie.domain.strip(".[]"))), **asdict(cookie))
        parts[COOKIES.name].add(row, len(cookie.value))


def _site_at(url: str) -> str | None:
    """Returns the site of a URL, which may be a WebSocket's. A link that a script clicks may have no valid host."""
    authority = url.partition("://")[2].partition("/")[0]
    try:
        return site_of(parse(f"http://{authority}").host)
    except InvalidUrl:
        return None
