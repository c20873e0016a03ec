"""The cookies that a page ended with, and whether a header or a script set each."""

from collections import defaultdict
from urllib.parse import urlsplit

from playwright.async_api import Cookie

from crawl_pipeline.crawl.render.interception import Served
from crawl_pipeline.storage.ledger.page_activity import PageCookie


class CookieSources:
    """Remembers the Set-Cookie headers that one page was served, since the browser's jar does not."""

    def __init__(self) -> None:
        self._hosts: defaultdict[tuple[str, str], set[str]] = defaultdict(set)  # by name and value

    def note(self, url: str, served: Served) -> None:
        for header in served.values("set-cookie"):
            name, equals, value = header.partition(";")[0].partition("=")
            pair = (name.strip(" \t"), value.strip(" \t")) if equals else ("", name.strip(" \t"))
            self._hosts[pair].add(urlsplit(url).hostname or "")

    def described(self, cookie: Cookie) -> PageCookie:
        name, value, domain = cookie["name"], cookie["value"], cookie["domain"]
        by_header = any(_is_within(host, domain) for host in self._hosts.get((name, value), ()))
        return PageCookie(
            name=_storable(name),
            value=_storable(value),
            domain=domain,
            path=_storable(cookie["path"]),
            set_by="header" if by_header else "script",
            expires=cookie["expires"] if cookie["expires"] > 0 else None,
            secure=cookie["secure"],
            http_only=cookie["httpOnly"],
            same_site=cookie["sameSite"],
            partitioned=bool(cookie.get("partitionKey")),
        )


def _storable(text: str) -> str:
    """Replaces the lone surrogates that a script can put in a cookie, and that UTF-8 cannot hold."""
    return text.encode("utf-8", "replace").decode()


def _is_within(host: str, domain: str) -> bool:
    return f".{host}".endswith(domain) if domain.startswith(".") else host == domain.strip("[]")
