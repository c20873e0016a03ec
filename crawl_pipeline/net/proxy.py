"""What to say to an HTTP proxy, and which of its answers are its own."""

import re
from base64 import b64encode
from urllib.parse import unquote_to_bytes, urlsplit

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net.exchange import FetchError, PassingFault, Phase
from crawl_pipeline.net.headers import Headers, ResponseHead
from crawl_pipeline.outcomes import Reason

_PROXY_STATUS_ERROR = re.compile(r";\s*error=([a-z_]{1,60})")  # RFC 9209, 2.1.1
_SQUID_ERROR = re.compile(r"[A-Z_]{1,60}")
# These name themselves only on pages of their own making.
_PROXY_SERVERS = ("tinyproxy", "mitmproxy")
_LOGIN_REFUSED = {401, 407}  # tinyproxy answers a wrong password with 401
_CANNOT_TUNNEL = {405, 429, 501, 505, 511}


class ProxyReport(FetchError):
    """The proxy works, and says that it could not get the site's answer."""


class Proxy:
    """The proxy of `network.proxy`: its address, its credentials, and the checks that tell its faults from a site's."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.secure = parts.scheme == "https"
        self.host = parts.hostname or ""
        self.port = parts.port or (443 if self.secure else 80)
        self.authority = parts.netloc.rpartition("@")[2]
        self.credentials: Headers = []
        self.has_answered = False
        if parts.username or parts.password:
            secret = unquote_to_bytes(f"{parts.username or ''}:{parts.password or ''}")
            self.credentials.append(("Proxy-Authorization", f"Basic {b64encode(secret).decode()}"))

    def fault(self, what: str) -> PassingFault:
        return PassingFault(f"The proxy {self.authority} {what}. Check network.proxy, then try again.")

    def check_tunnel(self, head: ResponseHead) -> None:
        """Raises unless this answer to CONNECT opens the tunnel."""
        self.has_answered = True
        if head.status in _LOGIN_REFUSED:
            raise self._login_refused()
        if 300 <= head.status < 400 or head.status in _CANNOT_TUNNEL:
            raise self.fault(f"answers CONNECT with status {head.status}")
        if not 200 <= head.status < 300:
            raise _report(head.status, _own_error(head))

    def check_relayed(self, head: ResponseHead) -> None:
        """Raises if the answer to a plain request is the proxy's own."""
        self.has_answered = True
        if head.status < 400:
            return
        error = _own_error(head)
        # A site can send 407 too, and must not be able to stop the wave. What a proxy relays has a Via header.
        unrelayed_407 = head.status == 407 and head.headers.first("via") is None
        if unrelayed_407 or (error and head.status in _LOGIN_REFUSED):
            raise self._login_refused()
        if error:
            raise _report(head.status, error)

    def _login_refused(self) -> OwnFault:
        return self.fault("refused the credentials" if self.credentials else "wants credentials")


def _own_error(head: ResponseHead) -> str | None:
    # Only the last member speaks for our proxy; earlier ones are the site's own intermediaries.
    nearest = head.headers.joined("proxy-status").rpartition(",")[2]
    if found := _PROXY_STATUS_ERROR.search(nearest):
        return found[1]
    if found := _SQUID_ERROR.match(head.headers.first("x-squid-error") or ""):
        return found[0]
    server = (head.headers.first("server") or "").lower()
    return next((name for name in _PROXY_SERVERS if server.startswith(name)), None)


def _report(status: int, error: str | None) -> ProxyReport:
    reason = Reason.CONNECT_ERROR
    if status in (408, 504):
        reason = Reason.TIMEOUT
    elif status in (403, 451):  # its rules forbid this one host or port, which is no cause to stop the wave
        reason = Reason.ADDRESS_BLOCKED
    return ProxyReport(reason, f"the proxy reported {status}" + (f" ({error})" if error else ""), Phase.CONNECT)
