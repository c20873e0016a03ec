"""One page in a fresh browser context, from its first byte to its DOM."""

import asyncio
import time
from collections.abc import Callable

from playwright.async_api import Error, Page

from crawl_pipeline.crawl.render.browsers import RunningBrowser
from crawl_pipeline.crawl.render.identity import identity_of
from crawl_pipeline.crawl.render.interception import intercepting
from crawl_pipeline.crawl.render.traffic import Traffic
from crawl_pipeline.parse.html import MAX_HTML_BYTES
from crawl_pipeline.study import StudySettings

#: A page has settled when it has asked for nothing for this long.
QUIET_SECONDS = 0.5
#: After its deadline, a page gets this long to give what it has.
_GRACE_SECONDS = 10
#: A page that has settled as an empty shell is watched for this share of its timeout, in case it fills.
_SHARE_FOR_A_SHELL = 0.2

_WITHOUT_PEER_CONNECTIONS = (
    "for (const name of ['RTCPeerConnection', 'webkitRTCPeerConnection']) delete globalThis[name]"
)
#: A page whose policy is `sandbox` runs no scripts, and so would never call back.
_IDLE = "matchMedia('(scripting: none)').matches || new Promise(done => requestIdleCallback(done, {timeout: 1000}))"
_DOM = "most => ((document.doctype ? '<!doctype html>' : '') + document.documentElement.outerHTML).slice(0, most)"


class RenderFailure(Exception):
    """The page, not the crawler, is to blame."""


class Tab:
    """Renders one page, whose requests go to `traffic`. `is_empty` says whether a DOM is still to be filled."""

    def __init__(self, study: StudySettings, traffic: Traffic, is_empty: Callable[[bytes], bool], route: str) -> None:
        self._study, self._traffic, self._is_empty, self._route = study, traffic, is_empty, route
        self.dom: bytes | None = None
        self.screenshot: bytes | None = None
        self.error: str | None = None

    async def render(self, browser: RunningBrowser, timeout: float) -> None:
        """Fills in `dom` and the rest. Raises `RenderFailure` if the browser should not be used again."""
        work, watch = asyncio.create_task(self._work(browser, timeout)), asyncio.create_task(self._watch(browser))
        longest = timeout + self._study.browser.wait + _GRACE_SECONDS
        try:
            await asyncio.wait([work, watch], timeout=longest, return_when=asyncio.FIRST_COMPLETED)
            if self._traffic.fault:
                raise self._traffic.fault
            if watch.done():
                raise RenderFailure("it used more than browser.max_memory")
            if not work.done():
                raise RenderFailure(f"it stopped responding within {timeout:g} s")
            work.result()
        except Error as error:
            raise RenderFailure(error.message.splitlines()[0][:200]) from None
        finally:
            self._traffic.end()
            work.cancel()
            watch.cancel()
            await asyncio.gather(work, watch, return_exceptions=True)

    async def _work(self, browser: RunningBrowser, timeout: float) -> None:
        async with intercepting(browser.handle, self._traffic.answer):
            context = await browser.handle.new_context(user_agent=self._study.user_agent, accept_downloads=False)
            await context.add_init_script(f"{_WITHOUT_PEER_CONNECTIONS};{identity_of(self._study).script}")
            page = await context.new_page()  # without a listener, Playwright dismisses every dialog
            page.set_default_timeout(0)
            await self._traffic.watch(page)
            await self._show(page, timeout)
            self._traffic.end(await context.cookies())
            if self._study.browser.screenshot:
                self.screenshot = await page.screenshot()
            await context.close()

    async def _show(self, page: Page, timeout: float) -> None:
        """Loads the page, and takes its DOM once it is done. `browser.wait` comes on top of the timeout."""
        traffic, deadline = self._traffic, time.monotonic() + timeout
        await page.goto(traffic.first_url + self._route, wait_until="commit")
        if wait := self._study.browser.wait:
            while await page.evaluate("document.readyState") != "complete" and time.monotonic() < deadline:
                await asyncio.sleep(0.1)
            await asyncio.sleep(wait)
            deadline += wait
        await self._settle(page, deadline)
        patience = min(time.monotonic() + timeout * _SHARE_FOR_A_SHELL, deadline)
        while (is_empty := self._is_empty(await self._take_dom(page))) and time.monotonic() < patience:
            await asyncio.sleep(QUIET_SECONDS)
            await self._settle(page, deadline)
        # One that polls for ever has loaded all the same.
        if traffic.in_flight and traffic.silence > timeout / 2:
            self.error = f"it was still loading after {timeout:g} s"
        elif is_empty:
            self.error = "it was still an empty shell at the end"

    async def _take_dom(self, page: Page) -> bytes:
        self.dom = str(await page.evaluate(_DOM, MAX_HTML_BYTES)).encode("utf-8", "replace")[:MAX_HTML_BYTES]
        return self.dom

    async def _settle(self, page: Page, deadline: float) -> None:
        while not await self._has_settled(page) and time.monotonic() < deadline:
            await asyncio.sleep(0.05)

    async def _has_settled(self, page: Page) -> bool:
        def is_quiet() -> bool:
            return not self._traffic.in_flight and self._traffic.silence > QUIET_SECONDS

        if not is_quiet():
            return False
        # On a busy machine a page may be silent only because it has not had the processor yet.
        asked = time.monotonic()
        await page.evaluate(_IDLE)
        await asyncio.sleep(min(time.monotonic() - asked, QUIET_SECONDS))
        return is_quiet()

    async def _watch(self, browser: RunningBrowser) -> None:
        while True:
            await asyncio.sleep(1.5)
            if await asyncio.to_thread(browser.memory) > self._study.browser.max_memory:
                return
