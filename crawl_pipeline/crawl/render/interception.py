"""Standing between a browser and the network, with the Fetch domain of the Chrome DevTools Protocol.

Playwright's own routing would not do: it lets redirects, shared workers and the workers of workers pass.
"""

import asyncio
import re
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from playwright.async_api import Browser, CDPSession, Error

from crawl_pipeline.net.headers import Headers

_NAME = re.compile(r"[a-z0-9-]+")
_VALUE = re.compile(r"[\t -~\xa0-\ud7ff\ue000-\U0010ffff]*")
#: These describe the wire, or would have the browser turn to the network or to a download.
_NOT_SERVED = re.compile(
    r"content-(encoding|length|disposition)|transfer-encoding|alt-svc|link|nel|report-to|reporting-endpoints"
)

#: Only a whole Chromium asks for these, and not the headless shell. They are refused, so that the two agree.
_OF_A_WHOLE_BROWSER = ("favicon", "popup")


class Asked(NamedTuple):
    """A request that the browser is waiting to have answered."""

    id: str  #: which its redirects have too
    url: str
    type: str
    method: str
    headers: dict[str, str]  #: by lower-case name


class Served(NamedTuple):
    """A response as the browser gets it: decoded, and without the headers that it must not act on."""

    status: int
    headers: Headers
    body: bytes = b""
    from_cache: bool = False

    @classmethod
    def of(cls, status: int, headers: Iterable[tuple[str, str]], body: bytes = b"") -> "Served":
        return cls(status, [header for header in _well_formed(headers) if not _NOT_SERVED.fullmatch(header[0])], body)

    def values(self, name: str) -> list[str]:
        return [value for sent, value in self.headers if sent == name]

    def with_header(self, name: str, value: str) -> "Served":
        return self._replace(headers=[*(header for header in self.headers if header[0] != name), (name, value)])


#: It returns None to refuse the request.
Responder = Callable[[Asked], Awaitable[Served | None]]


@asynccontextmanager
async def intercepting(browser: Browser, answer: Responder) -> AsyncIterator[None]:
    """Puts every request of the browser's pages, frames and workers to `answer`."""
    session, replies = await browser.new_browser_cdp_session(), set[asyncio.Task[None]]()

    def on_request(event: dict[str, Any]) -> None:
        replies.add(task := asyncio.create_task(_reply(session, event, answer)))
        task.add_done_callback(replies.discard)

    session.on("Fetch.requestPaused", on_request)
    await session.send("Fetch.enable")
    try:
        yield
    finally:
        session.remove_listener("Fetch.requestPaused", on_request)
        for task in replies:
            task.cancel()
        await asyncio.gather(*replies, return_exceptions=True)
    await session.detach()  # not after a failure, when the browser may be stuck and is killed


async def _reply(session: CDPSession, event: dict[str, Any], answer: Responder) -> None:
    request, which = event["request"], {"requestId": event["requestId"]}
    headers = dict(_well_formed(request["headers"].items()))
    kind = await _type_of(session, event, headers)
    # A shared worker's requests have no network id. The other one numbers the redirects after a dot.
    chain = event.get("networkId") or event["requestId"].partition(".")[0]
    asked, served = Asked(chain, request["url"], kind, request["method"], headers), None
    if asked.method == "OPTIONS" and "access-control-request-method" in headers:
        served = _preflight_granted(headers)
    elif kind not in _OF_A_WHOLE_BROWSER:
        served = await answer(asked)
    with suppress(Error):  # the page may be gone by now
        if served:
            await session.send("Fetch.fulfillRequest", which | _as_parameters(served))
        else:  # of all errors, this one leaves the present document in place
            await session.send("Fetch.failRequest", which | {"errorReason": "Aborted"})


async def _type_of(session: CDPSession, event: dict[str, Any], headers: dict[str, str]) -> str:
    kind, accepts = str(event["resourceType"]).lower(), headers.get("accept", "")
    if kind == "document":
        with suppress(Error):  # most frames are not targets
            target = await session.send("Target.getTargetInfo", {"targetId": event["frameId"]})
            if target["targetInfo"]["type"] == "page":
                return "popup" if "openerId" in target["targetInfo"] else "navigation"
        return "frame"
    if "service-worker" in headers:
        return "serviceworker"
    if "sec-purpose" in headers:
        return "prefetch"
    if accepts == "text/event-stream":
        return "eventsource"
    if kind == "other" and accepts.startswith("image/"):
        return "favicon"
    return "fetch" if kind == "xhr" else kind


def _preflight_granted(headers: dict[str, str]) -> Served:
    """Answers a CORS preflight, which may not be sent, so that the browser shows the request behind it."""
    granted = {
        "origin": headers.get("origin", "*"),
        "methods": headers["access-control-request-method"],
        "headers": headers.get("access-control-request-headers", "*"),
        "credentials": "true",
    }
    return Served(204, [(f"access-control-allow-{name}", value) for name, value in granted.items()])


def _as_parameters(served: Served) -> dict[str, Any]:
    return {
        "responseCode": served.status if 200 <= served.status < 600 else 502,
        "responsePhrase": "-",  # without one, Chromium takes only the statuses that it knows
        "responseHeaders": [{"name": name, "value": value} for name, value in served.headers],
        "body": b64encode(served.body).decode(),
    }


def _well_formed(headers: Iterable[tuple[str, str]]) -> Headers:
    lowered = ((name.lower(), value) for name, value in headers)
    return [(name, value) for name, value in lowered if _NAME.fullmatch(name) and _VALUE.fullmatch(value)]
