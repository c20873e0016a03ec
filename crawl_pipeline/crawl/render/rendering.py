"""Deciding which pages to render, and recording what the browser made of them."""

import time

from playwright.async_api import Request

from crawl_pipeline.crawl.door import Door
from crawl_pipeline.crawl.explore.discoveries import Seen
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.recorder import Recorder
from crawl_pipeline.crawl.render.browsers import Browsers
from crawl_pipeline.crawl.render.subresources import STATIC, Served, Subresources
from crawl_pipeline.crawl.render.tab import RenderFailure, Tab
from crawl_pipeline.crawl.scheduler import NotNow, PassControl
from crawl_pipeline.crawl.visit import MAX_PAGE, FetchedPage, Visit
from crawl_pipeline.parse.script_shell import script_shell
from crawl_pipeline.policy.strain import Doubt
from crawl_pipeline.storage.ledger.changes import Change, Kind
from crawl_pipeline.study import StudySettings

#: Hosts at work per browser. Each may hold a page that waits for it.
_LANES_PER_BROWSER = {"auto": 256, "always": 32}


class Renderer(Explorer):
    """Shows a fetched page to a browser, and archives its DOM and screenshot."""

    def __init__(self, study: StudySettings, door: Door, recorder: Recorder, seen: Seen, control: PassControl) -> None:
        self._study, self._recorder, self._seen, self._control = study, recorder, seen, control
        self._browsers, self._subresources = Browsers(study.browser), Subresources(study, door)
        self.most_lanes = _LANES_PER_BROWSER[study.render] * study.browser.count

    async def close(self) -> None:
        await self._browsers.close()

    async def inspect(self, visit: Visit) -> None:
        if not (page := visit.page) or not (why := self._why(visit, page)):
            return

        async def fetch(request: Request) -> Served | None:
            served = await self._subresources.get(request.url, request.resource_type, request.headers, visit)
            if served and served.status == 200 and request.resource_type in STATIC:
                page.loaded.append(request.url)
            return served

        tab = Tab(self._study, page.url, _as_html(page), fetch)
        async with self._browsers.free:
            if self._control.is_stopping:
                raise NotNow(visit.pending.host)
            timeout = self._study.browser.timeout * self._study.retry.timeout_factor**visit.pending.attempts
            began = time.monotonic()
            try:
                async with self._browsers.lend() as browser:
                    await tab.render(browser, timeout)
            except RenderFailure as failure:
                tab.error = str(failure)
        visit.findings.render_reason, visit.findings.render_error = why, tab.error
        if tab.error:
            visit.doubts.append(Doubt(began, is_passing=True, is_lookup=False, is_ours=False))
        page.dom, page.screenshot = tab.dom, tab.screenshot
        page.navigations = tab.navigations

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        page, trail = visit.page, visit.trail
        if not page or not trail.last:
            return []
        if page.dom is not None:
            trail.dom = self._recorder.archive_rendering(trail.last, "dom", page.dom)
        if page.screenshot is not None:
            trail.screenshot = self._recorder.archive_rendering(trail.last, "screenshot", page.screenshot)
        if not self._study.requisites:
            return []
        return [change for url in page.loaded for change in self._seen.add_fetched(url)]

    def _why(self, visit: Visit, page: FetchedPage) -> str | None:
        # Running a challenge's scripts would be a way round it, and we evade no block.
        if visit.pending.kind not in (Kind.SEED, Kind.PAGE) or visit.findings.challenge or not page.document:
            return None
        return "render is always" if self._study.render == "always" else script_shell(page.document)


def _as_html(page: FetchedPage) -> Served:
    """Returns the document that was fetched already, in a form that the browser shows rather than saves."""
    served = Served.of(page.response, MAX_PAGE)
    if "html" not in served.headers.get("content-type", ""):
        served.headers["content-type"] = "text/html"
    return served._replace(status=200)
