"""Deciding which pages to render, and recording what the browser made of them."""

import time
from functools import partial

from crawl_pipeline.crawl.door import Door
from crawl_pipeline.crawl.explore.discoveries import Seen
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.recorder import Recorder
from crawl_pipeline.crawl.render.browsers import Browsers
from crawl_pipeline.crawl.render.identity import identity_of
from crawl_pipeline.crawl.render.interception import Served
from crawl_pipeline.crawl.render.subresources import Subresources
from crawl_pipeline.crawl.render.tab import RenderFailure, Tab
from crawl_pipeline.crawl.render.traffic import Traffic
from crawl_pipeline.crawl.scheduler import NotNow, PassControl
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.net.headers import Fields, Headers
from crawl_pipeline.parse.html import parse_html
from crawl_pipeline.parse.script_shell import is_still_empty, script_shell
from crawl_pipeline.policy.strain import Doubt
from crawl_pipeline.storage.ledger.changes import Change, Hop, Kind
from crawl_pipeline.study import StudySettings

#: Hosts at work per browser. Each may hold a page that waits for it.
_LANES_PER_BROWSER = {"auto": 256, "always": 32}
#: Chromium follows no more.
_MOST_REDIRECTS = 19


class Renderer(Explorer):
    """Shows a fetched page to a browser, and keeps its DOM, screenshot, requests and cookies."""

    def __init__(self, study: StudySettings, door: Door, recorder: Recorder, seen: Seen, control: PassControl) -> None:
        self._study, self._recorder, self._seen, self._control = study, recorder, seen, control
        self._browsers = Browsers(study.browser, identity_of(study).flags)
        self._subresources = Subresources(study, door)
        self.most_lanes = _LANES_PER_BROWSER[study.render] * study.browser.count

    async def close(self) -> None:
        await self._browsers.close()

    async def inspect(self, visit: Visit) -> None:
        if not (page := visit.page) or not (why := self._why(visit, page)):
            return
        traffic = Traffic(self._study, _arrival(page, visit.trail.hops), partial(self._subresources.get, visit))
        tab = Tab(self._study, traffic, partial(_is_empty, visit, page), visit.trail.route)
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
        visit.findings.activity = traffic.activity
        if tab.error:
            visit.doubts.append(Doubt(began, is_passing=True, is_lookup=False, is_ours=False))
        page.dom, page.screenshot = tab.dom, tab.screenshot
        page.loaded, page.navigations = traffic.loaded, traffic.navigations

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
        if visit.trail.route:
            return "a route in the fragment"
        return "render is always" if self._study.render == "always" else script_shell(page.document)


def _arrival(page: FetchedPage, hops: list[Hop]) -> list[tuple[str, Served]]:
    """Returns the document, after a redirect for each earlier hop that set cookies, so that the browser has those."""
    steps = [(page.url, _as_html(page, hops[-1]))]
    for hop in reversed(hops[:-1]):
        cookies = Served.of(302, _cookies_of(hop))
        if cookies.headers and len(steps) <= _MOST_REDIRECTS:
            steps.insert(0, (hop.url, cookies.with_header("location", steps[0][0])))
    return steps


def _cookies_of(hop: Hop) -> Headers:
    return [header for header in Fields(hop.inherited + hop.headers) if header[0].lower() == "set-cookie"]


def _as_html(page: FetchedPage, hop: Hop) -> Served:
    """Returns the document that was fetched already, in a form that the browser shows rather than saves."""
    # The response to a revisit may be an earlier wave's, with the cookies of that time.
    headers = [header for header in page.response.headers if header[0].lower() != "set-cookie"]
    served = Served.of(200, headers + _cookies_of(hop), page.body)
    return (
        served if "html" in "".join(served.values("content-type")) else served.with_header("content-type", "text/html")
    )


def _is_empty(visit: Visit, page: FetchedPage, dom: bytes) -> bool:
    if visit.findings.forwards_to or not page.document:  # a page that only forwards has nothing more to show
        return False
    shown = parse_html(dom, "text/html; charset=utf-8", page.url)
    return shown is not None and is_still_empty(page.document, shown)
