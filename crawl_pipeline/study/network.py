"""The settings that say how requests are made: `politeness`, `fetch`, `retry`, `network` and `browser`."""

import ipaddress
import logging
import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_serializer, field_validator, model_validator

from crawl_pipeline.study.values import Duration, Secret, Section, Size, StudyPath, written

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,100}")
_SECRET_HEADER = re.compile(r"auth|cookie|token|secret|key|passw|session|signature|credential", re.IGNORECASE)
_OWN_HEADERS = {"host", "user-agent", "connection", "content-length", "transfer-encoding", "upgrade", "te"}
_UNRECORDED = "(secret)"

log = logging.getLogger(__name__)

Port = Annotated[int, Field(ge=1, le=65535)]


class Politeness(Section):
    delay: Duration = written("1s", description="Per host, from the end of one response to the next request.")
    max_wait: Duration = written("5m", description="The longest Crawl-delay or Retry-After that is waited for.")
    per_site: int = Field(8, ge=0, description="Requests in flight to one site, over all shards. 0 lifts the cap.")
    per_address: int = Field(16, ge=0, description="Requests in flight to one IP address. 0 lifts the cap.")
    opt_out: StudyPath | None = Field(None, description="A file of domains and URL prefixes never to request.")

    @model_validator(mode="after")
    def _delay_can_be_waited_for(self) -> Self:
        if self.delay > self.max_wait:
            raise ValueError("delay is longer than max_wait; raise max_wait")
        return self


class Fetch(Section):
    timeout: Duration = written("30s", gt=0, description="One whole request, from DNS to the last byte.")
    connect_timeout: Duration = written("10s", gt=0, description="Connecting and the TLS handshake; at most `timeout`.")
    max_body: Size = written("10MB", gt=0, le=900_000_000, description="A longer body is cut and marked `truncated`.")
    max_redirects: int = Field(10, ge=0, le=50, description="Redirects followed in one attempt.")
    follow_forwards: bool = Field(False, description="Follow an almost empty page that forwards at once, as a hop.")
    concurrency: int = Field(256, ge=1, le=20_000, description="The most requests in flight, per shard.")
    headers: dict[str, Secret] = Field({}, max_length=50, description="Extra request headers.")
    strip_params: list[str] = Field([], max_length=500, description="Query parameters to drop; `utm_*` matches many.")
    allowed_hosts: list[str] | None = Field(
        None, max_length=100_000, description="Hosts, with their subdomains, that redirects may not leave."
    )

    @field_validator("headers")
    @classmethod
    def _headers_can_be_sent(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not _TOKEN.fullmatch(name):
                raise ValueError(f"{name[:40]!r} is not a header name")
            if name.lower() in _OWN_HEADERS:
                raise ValueError(f"the crawler sets {name} itself; `agent` and `contact` make the User-Agent")
            if not re.fullmatch(r"[\t -~]{0,8192}", value.get_secret_value()):
                raise ValueError(f"the value of {name} must be one line of at most 8192 ASCII characters")
        for name in [name for name, value in headers.items() if value.get_secret_value() == _UNRECORDED]:
            log.warning("fetch.headers.%s is not sent, since a manifest does not have its value. Fill that in.", name)
            del headers[name]
        return headers

    @field_serializer("headers")
    def _without_secrets(self, headers: dict[str, SecretStr]) -> dict[str, str]:
        return {name: _UNRECORDED if is_secret_header(name) else v.get_secret_value() for name, v in headers.items()}


class Retry(Section):
    attempts: int = Field(3, ge=1, le=20, description="Attempts per URL, the first included.")
    wait: Duration = written("1m", description="From the end of one pass to the start of the next.")
    timeout_factor: float = Field(1.5, ge=1, le=10, description="Each further attempt multiplies the timeout by this.")


class Network(Section):
    """How this machine reaches the web, and what it trusts there."""

    allow_private: bool = Field(False, description="Allow loopback, private and other non-public addresses.")
    ca_bundle: StudyPath | None = Field(None, description="A PEM file of authorities to trust besides Mozilla's.")
    insecure_tls: bool = Field(False, description="Fetch despite a bad certificate or legacy TLS, and flag the row.")
    proxy: Secret | None = Field(None, description="An `http://` or `https://` proxy, with credentials if need be.")
    resolvers: list[str] = Field([], max_length=20, description="DNS servers, `address[:port]`. Empty: the system's.")
    dns_rate: int = Field(1000, ge=0, description="The most names looked up per second, per shard. 0: any number.")
    ports: dict[Port, Port] = Field({}, max_length=20, description="Connect to other ports than the URL's, for tests.")
    practice_web: bool = Field(False, description="Crawl the bundled practice web on loopback, not the real one.")

    @property
    def proxy_may_resolve(self) -> bool:
        """Behind a proxy the address guard still needs our own lookup. Without the guard, the proxy may know better."""
        return self.allow_private and self.proxy is not None

    @field_validator("proxy")
    @classmethod
    def _proxy_is_http(cls, proxy: SecretStr | None) -> SecretStr | None:
        if proxy is not None and not is_valid_http_url(proxy.get_secret_value()):
            raise ValueError("write it as http://host:port or https://host:port; SOCKS is not supported")
        return proxy

    @field_validator("resolvers")
    @classmethod
    def _resolvers_are_addresses(cls, resolvers: list[str]) -> list[str]:
        for resolver in resolvers:
            with_port = re.fullmatch(r"\[(.+)\]:\d{1,5}|([^:]+):\d{1,5}", resolver)
            try:
                ipaddress.ip_address((with_port[1] or with_port[2]) if with_port else resolver)
            except ValueError:
                raise ValueError(f"{resolver[:60]!r} is not an IP address, with or without a port") from None
        return resolvers

    @field_serializer("proxy")
    def _without_credentials(self, proxy: SecretStr | None) -> str | None:
        if proxy is None:
            return None
        parts = urlsplit(proxy.get_secret_value())
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


class Browser(Section):
    executable: StudyPath | None = Field(None, description="Chromium. Default: the one on PATH, else Playwright's own.")
    count: int = Field(2, ge=1, le=64, description="Browsers per worker. Each renders one page at a time.")
    pages_each: int = Field(200, ge=1, description="A browser is replaced after this many pages.")
    max_memory: Size = written("1GB", gt=0, description="Or when its processes together use more than this.")
    timeout: Duration = written("30s", gt=0, description="For one rendering. It grows by `retry.timeout_factor`.")
    wait: Duration = written("0s", le=300, description="The least time that a page is watched after it has loaded.")
    per_host: int = Field(4, ge=1, le=16, description="Subresource requests in flight to one host, over all shards.")
    max_requests: int = Field(300, ge=0, le=10_000, description="Subresources that one page may ask for.")
    screenshot: bool = Field(False, description="Also archive a picture of the first screen.")


def is_secret_header(name: str) -> bool:
    return _SECRET_HEADER.search(name) is not None


def is_valid_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and " " not in text
    except ValueError:
        return False
