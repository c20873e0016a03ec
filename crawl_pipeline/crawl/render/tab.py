"""One page in a fresh browser context, from its first byte to its DOM."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from playwright.async_api import Error, Page, Request, Route

from crawl_pipeline.crawl.render.browsers import RunningBrowser
from crawl_pipeline.crawl.render.subresources import Served
from crawl_pipeline.crawl.visit import MAX_PAGE
from crawl_pipeline.study import StudySettings

#: A page has settled when it has asked for nothing for this long.
QUIET_SECONDS = 0.5
#: After its deadline, a page gets this long to give what it has.
_GRACE_SECONDS = 10
_NOT_LOADED = ("media", "eventsource", "websocket", "ping", "cspviolationreport")
_MAX_NAVIGATIONS = 20

_WITHOUT_PEER_CONNECTIONS = (
    "for (const name of ['RTCPeerConnection', 'webkitRTCPeerConnection']) delete globalThis[name]"
)
_DOM = "most => ((document.doctype ? '<!doctype html>' : '') + document.documentElement.outerHTML).slice(0, most)"


class RenderFailure(Exception):
    """The page, not the crawler, is to blame."""


class Tab:
    """Renders one page. Every request that the page makes is put to `fetch`, or refused."""

    def __init__(
        self, study: StudySettings, url: str, document: Served, fetch: Callable[[Request], Awaitable[Served | None]]
    ) -> None:
        self._study, self._url, self._document, self._fetch = study, url, document, fetch
        self.dom: bytes | None = None
        self.screenshot: bytes | None = None
        self.navigations: list[str] = []  #: where its scripts tried to send the visitor
        self.error: str | None = None
        self._loading: set[asyncio.Task[Served | None]] = set()
        self._requests, self._last_activity, self._served, self._ended = 0, 0.0, False, False
        self._fault: Exception | None = None

    async def render(self, browser: RunningBrowser, timeout: float) -> None:
        """Fills in `dom` and the rest. Raises `RenderFailure` if the browser should not be used again."""
        work, watch = asyncio.create_task(self._work(browser, timeout)), asyncio.create_task(self._watch(browser))
        try:
            await asyncio.wait([work, watch], timeout=timeout + _GRACE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if self._fault:
                raise self._fault
            if watch.done():
                raise RenderFailure("it used more than browser.max_memory")
            if not work.done():
                raise RenderFailure(f"it stopped responding within {timeout:g} s")
            work.result()
        except Error as error:
            raise RenderFailure(error.message.splitlines()[0][:200]) from None
        finally:
            self._ended = True
            for task in (tasks := (work, watch, *self._loading)):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _work(self, browser: RunningBrowser, timeout: float) -> None:
        context = await browser.handle.new_context(
            user_agent=self._study.user_agent, service_workers="block", accept_downloads=False
        )
        await context.add_init_script(_WITHOUT_PEER_CONNECTIONS)
        await context.route("**/*", self._route)
        page = await context.new_page()  # without a listener, Playwright dismisses every dialog
        page.set_default_timeout(0)
        deadline = time.monotonic() + timeout
        await page.goto(self._url, wait_until="commit")
        while not await self._has_settled(page):
            if time.monotonic() > deadline:
                # One that polls for ever has loaded all the same.
                if self._loading and time.monotonic() - self._last_activity > timeout / 2:
                    self.error = f"it was still loading after {timeout:g} s"
                break
            await asyncio.sleep(0.05)
        self.dom = str(await page.evaluate(_DOM, MAX_PAGE)).encode("utf-8", "replace")[:MAX_PAGE]
        if self._study.browser.screenshot:
            self.screenshot = await page.screenshot()
        await context.close()

    async def _has_settled(self, page: Page) -> bool:
        def is_quiet() -> bool:
            return not self._loading and time.monotonic() - self._last_activity > QUIET_SECONDS

        if not is_quiet():
            return False
        # On a busy machine a page may be silent only because it has not had the processor yet.
        asked = time.monotonic()
        await page.evaluate("new Promise(done => requestIdleCallback(done, {timeout: 1000}))")
        await asyncio.sleep(min(time.monotonic() - asked, QUIET_SECONDS))
        return is_quiet()

    async def _watch(self, browser: RunningBrowser) -> None:
        while True:
            await asyncio.sleep(1.5)
            if await asyncio.to_thread(browser.memory) > self._study.browser.max_memory:
                return

    async def _route(self, route: Route) -> None:
        with suppress(Error):  # the page may be gone by now
            if served := await self._answer(route.request):
                await route.fulfill(status=served.status, headers=served.headers, body=served.body)
            else:
                await route.abort("aborted")  # which leaves the present document in place
        self._last_activity = time.monotonic()

    async def _answer(self, request: Request) -> Served | None:
        self._last_activity = time.monotonic()
        if request.is_navigation_request() and self._is_top_level(request):
            if not self._served:
                self._served = True
                return self._document
            if len(self.navigations) < _MAX_NAVIGATIONS:
                self.navigations.append(request.url)
            return None
        self._requests += 1
        if self._ended or self._requests > self._study.browser.max_requests:
            return None
        if request.method != "GET" or request.resource_type in _NOT_LOADED:
            return None
        self._loading.add(task := asyncio.ensure_future(self._fetch(request)))
        await asyncio.wait([task])
        self._loading.discard(task)
        if task.cancelled():
            return None
        if isinstance(fault := task.exception(), Exception):
            self._fault = fault
            return None
        return task.result()

    def _is_top_level(self, request: Request) -> bool:
        try:
            return request.frame.parent_frame is None
        except Error:  # a pop-up has no frame yet
            return True
