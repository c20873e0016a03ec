"""A few browsers without a network, each lent to one page at a time and replaced before it grows."""

import asyncio
import gc
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import psutil
from playwright.async_api import Browser as PlaywrightBrowser
from playwright.async_api import Error, Playwright, async_playwright

from crawl_pipeline.crawl.render.chromium import find_chromium, has_sandbox
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.study import network as settings

_CLOSE_SECONDS = 10
_PAGES_PER_COLLECTION = 25
#: Whatever gets past request interception (WebSockets, WebTransport, WebRTC, prefetching) meets these.
_NO_NETWORK = (
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--proxy-bypass-list=<-loopback>",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
)
#: A pop-up keeps the frames of its opener from loading. The headless shell needs the first flag to block them, and a
#: whole Chromium needs to be without the second, which Playwright would add.
_NO_POPUPS, _POPUPS = "--block-new-web-contents", "--disable-popup-blocking"


class RunningBrowser:
    """A Chromium with a Playwright driver of its own, because that grows with every page too."""

    def __init__(self, driver: Playwright, handle: PlaywrightBrowser, process: psutil.Process) -> None:
        self._driver, self.handle, self._process = driver, handle, process
        self.pages = 0

    def memory(self) -> int:
        """Returns the bytes that all its processes use, with shared pages counted once."""
        total = 0
        for process in self._family():
            with suppress(psutil.Error):
                used = process.memory_full_info()
                total += getattr(used, "pss", used.uss)
        return total

    def kill(self) -> None:
        for process in self._family():
            with suppress(psutil.Error):
                process.kill()

    async def close(self) -> None:
        with suppress(Error, TimeoutError):
            await asyncio.wait_for(self.handle.close(), _CLOSE_SECONDS)
        self.kill()
        await self._driver.stop()

    def _family(self) -> list[psutil.Process]:
        try:
            return [self._process, *self._process.children(recursive=True)]
        except psutil.Error:
            return []


class Browsers:
    """A pool of browsers, each started when a page needs it. Playwright's driver ends them if this process dies."""

    def __init__(self, config: settings.Browser, flags: Sequence[str]) -> None:
        self._config, self._flags = config, flags
        #: The caller holds this around `lend`, and so waits until a browser is free.
        self.free = asyncio.Semaphore(config.count)
        self._idle: list[RunningBrowser] = []
        # The browsers' proxy: a port that is ours, and on which nothing listens.
        self._dead_end = socket.socket()
        self._dead_end.bind(("127.0.0.1", 0))

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[RunningBrowser]:
        while self._idle and not self._idle[-1].handle.is_connected():
            await self._idle.pop().close()
        browser = self._idle.pop() if self._idle else await self._launch()
        browser.pages += 1
        try:
            yield browser
        except BaseException:  # it may be stuck, and the next page must not pay for that
            browser.kill()
            await browser.close()
            raise
        if browser.pages % _PAGES_PER_COLLECTION == 0:
            gc.collect()  # a page leaves few objects, but large ones, and in cycles
        worn = browser.pages >= self._config.pages_each
        if worn or await asyncio.to_thread(browser.memory) > self._config.max_memory:
            await browser.close()
        else:
            self._idle.append(browser)

    async def close(self) -> None:
        await asyncio.gather(*(browser.close() for browser in self._idle))
        self._dead_end.close()

    async def _launch(self) -> RunningBrowser:
        path, driver = find_chromium(self._config.executable).path, await async_playwright().start()
        dead_end = f"127.0.0.1:{self._dead_end.getsockname()[1]}"
        try:
            handle = await driver.chromium.launch(
                executable_path=path,
                chromium_sandbox=has_sandbox(),
                args=[f"--proxy-server={dead_end}", *_NO_NETWORK, _NO_POPUPS, *self._flags],
                ignore_default_args=[_POPUPS],
                handle_sigint=False,  # the crawl decides when to stop
                handle_sigterm=False,
            )
            processes = await (await handle.new_browser_cdp_session()).send("SystemInfo.getProcessInfo")
        except Error as error:
            await driver.stop()
            raise OwnFault(f"Chromium ({path}) does not start: {error.message[:1500]}") from None
        return RunningBrowser(
            driver, handle, psutil.Process(next(p["id"] for p in processes["processInfo"] if p["type"] == "browser"))
        )
