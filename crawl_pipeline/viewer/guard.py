"""What holds for every request and response: the host name, the limits, and the browser's security policy."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crawl_pipeline.monitor.links import VIEWER_VARIABLE

#: Of a request's path and query, in bytes. That is room for the longest URL with every character escaped.
MAX_TARGET = 32_768
MAX_PARAMETERS = 20

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
#: No page has a script, and none loads anything from elsewhere.
_PAGE_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src 'self'; frame-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'"
)
#: What a site sent has an origin of its own, and may use only what is embedded in it.
CAPTURE_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline' data:; img-src data:; font-src data:; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
)
_HEADERS = {
    "Content-Security-Policy": _PAGE_POLICY,
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Guard:
    """Refuses other host names, which a hostile site's DNS could point here, and requests past the limits."""

    def __init__(self, app: ASGIApp, address: str) -> None:
        parts = urlsplit(address)
        self._app, self._hosts, self._root = app, {*_LOOPBACK, parts.hostname}, parts.path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._refusal(scope) if scope["type"] == "http" else None
        await (app or self._app)({**scope, "root_path": self._root}, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        if not self._is_own(Headers(scope=scope).get("host", "")):
            return PlainTextResponse(f"This is not the viewer's host name. {VIEWER_VARIABLE} sets that.", 421)
        query = scope["query_string"]
        if len(scope["raw_path"]) + len(query) > MAX_TARGET or query.count(b"&") >= MAX_PARAMETERS:
            return PlainTextResponse(
                f"An address has at most {MAX_TARGET:,} bytes and {MAX_PARAMETERS} parameters.", 414
            )
        return None

    def _is_own(self, host: str) -> bool:
        name, colon, port = host.lower().rpartition(":")
        return (name if colon and port.isdecimal() else host.lower()).strip("[]") in self._hosts
