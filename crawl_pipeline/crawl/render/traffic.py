"""What becomes of each request of one rendered page, and the list of them all."""

import time
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import urlsplit

from playwright.async_api import Cookie, Page, Request

from crawl_pipeline.crawl.render.cookies import CookieSources
from crawl_pipeline.crawl.render.interception import Asked, Served
from crawl_pipeline.crawl.render.subresources import STATIC
from crawl_pipeline.net.exchange import FetchError
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.urls import MAX_URL_LENGTH, without_credentials
from crawl_pipeline.storage.ledger.page_activity import BlockedBy, ListedRequest, PageActivity
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.network import is_secret_header

#: Of the requests that never get to the door, a page has this many listed, and the rest counted.
MOST_REFUSALS_LISTED = 2000
_MAX_NAVIGATIONS = 20
_MAX_METHOD_LENGTH = 32
_NOT_LOADED = ("navigation", "media", "eventsource", "serviceworker", "ping", "cspviolationreport")
_WEB = ("http://", "https://", "ws://", "wss://")

#: The reasons for which the door sends nothing, as against those that are a request's failure.
_BLOCKED_BY: dict[str, BlockedBy] = {
    Reason.ROBOTS_DENIED: BlockedBy.ROBOTS,
    Reason.ROBOTS_UNREACHABLE: BlockedBy.ROBOTS,
    Reason.OPTED_OUT: BlockedBy.OPT_OUT,
    Reason.ADDRESS_BLOCKED: BlockedBy.ADDRESS,
    Reason.WAIT_TOO_LONG: BlockedBy.LIMIT,
    Reason.HOST_PAUSED: BlockedBy.LIMIT,
    Reason.INVALID_URL: BlockedBy.LIMIT,  # the browser has parsed it, so it is only too long
}


class Traffic:
    """Answers one page's requests, and lists them in `activity`.

    `arrival` is the URLs and responses that lead to the document, which is the last. They have been fetched already.
    """

    def __init__(
        self,
        study: StudySettings,
        arrival: Sequence[tuple[str, Served]],
        fetch: Callable[[Asked], Awaitable[Served]],
    ) -> None:
        self._study, self._arrival, self._fetch = study, list(arrival), fetch
        self.first_url = arrival[0][0]
        self.activity = PageActivity()
        self.navigations: list[str] = []  #: where its scripts tried to send the visitor
        #: The static files that need not be fetched again as requisites, with the URLs that redirected to them.
        #: A stylesheet is none: a browser loads only those of its images and fonts that this page shows.
        self.loaded: list[str] = []
        self.in_flight = 0
        self.fault: Exception | None = None  #: ours, met in fetching
        self._cookies = CookieSources()
        self._chains: dict[str, list[str]] = {}  # by `Asked.id`: its URL, after those that redirected to it
        self._admitted = self._refused = 0
        self._last_activity, self._has_ended = time.monotonic(), False

    @property
    def silence(self) -> float:
        """The seconds since the page last asked for something or was answered."""
        return time.monotonic() - self._last_activity

    async def answer(self, asked: Asked) -> Served | None:
        """Returns the response for the browser, or None if it gets none."""
        if self._has_ended or not asked.url.startswith(_WEB):
            return None
        self._last_activity = time.monotonic()
        if served := self._arrive(asked) if self._arrival else await self._answer_page(asked):
            self._cookies.note(asked.url, served)
        self._last_activity = time.monotonic()
        return served

    async def watch(self, page: Page) -> None:
        """Lists the page's requests that are not intercepted, and that go nowhere."""
        page.on("websocket", lambda socket: self._refuse(_listed(socket.url, "websocket", "GET"), BlockedBy.TYPE))
        page.on("requestfailed", self._note_failure)
        session = await page.context.new_cdp_session(page)
        session.on("Page.windowOpen", lambda event: self._refuse(_listed(event["url"], "popup", "GET"), BlockedBy.TYPE))
        await session.send("Page.enable")

    def end(self, cookies: Sequence[Cookie] = ()) -> None:
        """Closes the list."""
        self._has_ended = True
        self.activity.cookies += map(self._cookies.described, cookies)

    def _arrive(self, asked: Asked) -> Served | None:
        """Serves the next step towards the document. Any other request is left over from the page before."""
        return self._arrival.pop(0)[1] if asked.type == "navigation" else None

    async def _answer_page(self, asked: Asked) -> Served | None:
        request, earlier = _listed(asked.url, asked.type, asked.method), self._chains.get(asked.id, [])
        request.redirected_from = earlier[-1] if earlier else None
        if rule := self._rule_against(asked, redirects=len(earlier)):
            self._refuse(request, rule)
            return None
        self._admitted += not earlier
        self._chains[asked.id] = chain = [*earlier, request.url]
        self.activity.requests.append(request)
        served = await self._load(_without_tokens(asked) if _leaves_origin(chain) else asked, request)
        if served and served.status == 200 and asked.type in STATIC and asked.type != "stylesheet":
            self.loaded += chain
        return served

    def _rule_against(self, asked: Asked, redirects: int) -> BlockedBy | None:
        if asked.method != "GET":
            return BlockedBy.METHOD
        if asked.type in _NOT_LOADED:
            return BlockedBy.TYPE
        if redirects:
            return BlockedBy.LIMIT if redirects > self._study.fetch.max_redirects else None
        return BlockedBy.LIMIT if self._admitted >= self._study.browser.max_requests else None

    async def _load(self, asked: Asked, request: ListedRequest) -> Served | None:
        """Fetches what the browser asked for, and writes what came of it into the listed `request`."""
        request.error = "unfinished"  # which stands if this is cancelled
        self.in_flight += 1
        try:
            served = await self._fetch(asked)
        except FetchError as error:
            request.status = error.partial.status if error.partial else None
            request.blocked_by, request.error = _BLOCKED_BY.get(error.reason), str(error.reason)
            return None
        except Exception as fault:
            self.fault = fault
            return None
        finally:
            self.in_flight -= 1
        request.status, request.from_cache, request.error = served.status, served.from_cache, None
        return served

    def _note_failure(self, failed: Request) -> None:
        kind = {"xhr": "fetch", "document": "frame"}.get(failed.resource_type, failed.resource_type)
        request = _listed(failed.url, kind, failed.method)
        if failed.failure in ("csp", "mixed-content", "origin"):
            request.error = failed.failure
            self._refuse(request, None)
        elif failed.failure == "net::ERR_PROXY_CONNECTION_FAILED":  # as with a speculation rule's prefetch
            self._refuse(request, BlockedBy.TYPE)

    def _refuse(self, request: ListedRequest, rule: BlockedBy | None) -> None:
        if self._has_ended or not request.url.startswith(_WEB):
            return
        if request.type in ("navigation", "popup") and len(self.navigations) < _MAX_NAVIGATIONS:
            self.navigations.append(request.url)
        request.blocked_by = rule
        self._refused += 1
        if self._refused <= MOST_REFUSALS_LISTED:
            self.activity.requests.append(request)
        else:
            self.activity.unlisted += 1


def _leaves_origin(chain: list[str]) -> bool:
    return urlsplit(chain[0])[:2] != urlsplit(chain[-1])[:2]


def _without_tokens(asked: Asked) -> Asked:
    """Drops the secrets that a script meant for the origin that it asked. The browser chooses the cookies anew."""
    return asked._replace(headers={n: v for n, v in asked.headers.items() if n == "cookie" or not is_secret_header(n)})


def _listed(url: str, kind: str, method: str) -> ListedRequest:
    return ListedRequest(without_credentials(url.partition("#")[0])[:MAX_URL_LENGTH], kind, method[:_MAX_METHOD_LENGTH])
