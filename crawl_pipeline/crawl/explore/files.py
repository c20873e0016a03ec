"""Linked files, which are not pages."""

from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.exchange import Request
from crawl_pipeline.net.headers import Fields
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.media import kind_of_type, kind_of_url, media_type
from crawl_pipeline.policy.urls import Url, split
from crawl_pipeline.storage.ledger.changes import BUDGETED, Kind
from crawl_pipeline.study import StudySettings


class FileExplorer(Explorer):
    """Knows a file by its response if its URL did not show it, and gives the kinds that are wanted larger caps."""

    def __init__(self, study: StudySettings) -> None:
        self._files, self._page_cap, self._follows = study.files, study.fetch.max_body, study.mode != "list"

    def prepare(self, request: Request, visit: Visit) -> None:
        if visit.pending.kind not in BUDGETED:
            return
        url = request.url  # were `cap` to hold the request, that cycle would keep each parsed page in memory
        if kind_of_url(url) in self._files.fetch:
            request.timeout = max(request.timeout, self._files.timeout)

        def cap(status: int, headers: Fields) -> int:
            kind = _kind_of(url, headers.first("content-type")) if status == 200 else None
            if kind and (kind in self._files.fetch or visit.pending.kind == Kind.FILE):
                return self._files.max_body
            return 0 if self._is_unwanted(kind, visit) else self._page_cap

        request.body_limit = cap

    async def inspect(self, visit: Visit) -> None:
        page = visit.page
        if visit.pending.kind == Kind.PAGE and page and (kind := _kind_of(split(page.url), page.content_type)):
            visit.findings.file_kind = kind
            if self._is_unwanted(kind, visit) and visit.trail.hops[-1].status == 200:
                visit.reason, visit.detail, visit.page = Reason.FILE, "known by its Content-Type", None

    def _is_unwanted(self, kind: str | None, visit: Visit) -> bool:
        """Says whether a file's body is left unread. A seed's never is: the user asked for it by name."""
        return kind is not None and self._follows and visit.pending.kind == Kind.PAGE and kind not in self._files.fetch


def _kind_of(url: Url, content_type: str | None) -> str | None:
    """Goes by the type, unless that is one which servers give to any file."""
    is_vague = media_type(content_type) in ("text/plain", "application/octet-stream")
    return (kind_of_url(url) if is_vague else None) or kind_of_type(content_type)
