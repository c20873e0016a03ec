"""What a request says, and who may see its secrets."""

from base64 import b64encode
from functools import cached_property
from urllib.parse import unquote_to_bytes

from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.exchange import Exchange, FetchError, Request
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.sites import site_of
from crawl_pipeline.policy.urls import InvalidUrl, Url, parse, split, without_credentials
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.storage.ledger.ledger import Ledger
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.network import is_secret_header

# Only gzip is offered, since the tools that read and replay WARC files cannot all decode br or zstd.
_DEFAULT_HEADERS = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8", "Accept-Encoding": "gzip"}


class Requests:
    """Makes requests with the study's headers, and with secrets only where they belong."""

    def __init__(self, study: StudySettings, ledger: Ledger) -> None:
        extra = [(name, value.get_secret_value()) for name, value in study.fetch.headers.items()]
        replaced = {name.lower() for name, _ in extra}
        self.headers = [
            ("User-Agent", study.user_agent),
            *(header for header in _DEFAULT_HEADERS.items() if header[0].lower() not in replaced),
            *(header for header in extra if not is_secret_header(header[0])),
        ]
        self._secret = [header for header in extra if is_secret_header(header[0])]
        self._max_body, self._ledger = study.fetch.max_body, ledger
        self._connect_share = min(study.fetch.connect_timeout / study.fetch.timeout, 1)

    def new(self, url: Url, visit: Visit) -> Request:
        pending = visit.pending
        may_have = self._secret or (pending.userinfo if pending.kind == Kind.SEED else self._some_seed_has_credentials)
        credentials = self._credentials(url, visit) if may_have else []
        request = Request(url, list(self.headers), min(visit.timeout, visit.whole_timeout), self._max_body, credentials)
        request.connect_timeout = min(self.connect_timeout(visit), visit.answer_timeout)
        request.answer_timeout = visit.answer_timeout
        return request

    def connect_timeout(self, visit: Visit) -> float:
        """Returns the attempt's time for connecting, which grows from attempt to attempt as its timeout does."""
        return visit.timeout * self._connect_share

    @cached_property
    def _some_seed_has_credentials(self) -> bool:
        return self._ledger.has_credentials()

    def _credentials(self, url: Url, visit: Visit) -> list[tuple[str, str]]:
        """Returns the secret headers only on the seed's site, and the seed's own credentials only on its host."""
        row = self._ledger.seed_of(visit.pending)
        seed, bare, userinfo = split(row.url), row.bare, row.userinfo
        was_secure = (seed.scheme == "https" and not bare) or any(h.url.startswith("https:") for h in visit.trail.hops)
        was_secure |= visit.pending.kind == Kind.PATH and (visit.pending.referrer or "").startswith("https:")
        if (was_secure and url.scheme == "http") or site_of(url.host) != site_of(seed.host):
            return []
        if not userinfo or url.authority != seed.authority:
            return self._secret
        user, _, password = userinfo.partition(":")
        basic = b64encode(unquote_to_bytes(user) + b":" + unquote_to_bytes(password)).decode()
        return [("Authorization", f"Basic {basic}"), *(h for h in self._secret if h[0].lower() != "authorization")]


def requestable(href: str) -> Url:
    """Returns the URL that a page or a certificate names, less any credentials. Raises `FetchError` if it is none."""
    try:
        return split(parse(href).href)
    except InvalidUrl as error:
        raise FetchError(Reason.INVALID_URL, str(error)) from None


def redirect_target(exchange: Exchange) -> Url:
    location = exchange.location()
    if not location:
        raise FetchError(Reason.BAD_REDIRECT, f"status {exchange.status} without a Location")
    try:
        return split(parse(location, exchange.url.href).href)  # less any credentials
    except InvalidUrl as error:
        raise FetchError(Reason.BAD_REDIRECT, f"{error}: {without_credentials(location)[:200]}") from None
