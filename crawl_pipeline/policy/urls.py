"""URLs as the WHATWG standard parses them, and one canonical spelling for each."""

import re
import string
from collections.abc import Collection
from fnmatch import fnmatchcase
from urllib.parse import unquote

import ada_url
import msgspec

MAX_URL_LENGTH = 8192

_DEFAULT_PORTS = {"http": 80, "https": 443}
_UNRESERVED = frozenset(string.ascii_letters + string.digits + "-._~")
_ESCAPE = re.compile(r"%([0-9A-Fa-f]{2})")
_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
# After a colon that starts no port comes a password, which may hold an unescaped "/", "?" or "#".
_USERINFO = re.compile(
    r"^(?!mailto:)([\0- ]*+(?:[a-z][a-z0-9+.-]*:[/\\]+|//)?+)(?:[^/?#\\]*@|[^/?#\\:\[]*:(?![0-9]*[/?#\\]).*@)",
    re.IGNORECASE | re.DOTALL,
)
_IGNORED_BY_PARSERS = str.maketrans("", "", "\t\n\r")


class InvalidUrl(ValueError):
    """The text is not an http or https URL. The message says why, and does not repeat the text."""


class Url(msgspec.Struct, frozen=True, gc=False):
    """An http or https URL, without fragment unless `with_route` made it.

    Credentials are kept apart, so that `href` is safe to store.
    """

    href: str
    scheme: str
    authority: str  #: the value of the Host header
    hostname: str  #: as the URL spells it, an IPv6 address in brackets
    host: str  #: the name to resolve and to be polite to: no brackets, no trailing dot
    port: int
    target: str  #: path and query
    userinfo: str = ""

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def path(self) -> str:
        return self.target.partition("?")[0].partition("#")[0]

    def __repr__(self) -> str:
        return f"Url({self.href!r})"


def standard_href(text: str, base: str | None = None) -> str:
    """Returns exactly what the standard serialises, for any scheme."""
    try:
        return ada_url.normalize_url(text) if base is None else ada_url.join_url(base, text)
    except ValueError:
        raise InvalidUrl("not a valid URL") from None


def parse(text: str, base: str | None = None) -> Url:
    """Returns the URL that a browser would request. Redirects use this: a server may insist on its own escapes."""
    if len(text) > MAX_URL_LENGTH or len(href := standard_href(text, base).partition("#")[0]) > MAX_URL_LENGTH:
        raise InvalidUrl(f"longer than {MAX_URL_LENGTH} characters")
    if not href.startswith(("http://", "https://")):
        raise InvalidUrl("the scheme is not http or https")
    return split(href)


def split(href: str) -> Url:
    """Returns the parts of a URL that `parse` or `canonical` made earlier. It checks nothing."""
    scheme, _, rest = href.partition("://")
    authority, _, tail = rest.partition("/")
    userinfo, _, authority = authority.rpartition("@")
    hostname, colon, port = authority.rpartition(":")
    if not colon or authority.endswith("]"):
        hostname, port = authority, ""
    number = int(port) if port else _DEFAULT_PORTS[scheme]
    host = hostname.strip("[]").removesuffix(".")
    return Url(f"{scheme}://{authority}/{tail}", scheme, authority, hostname, host, number, f"/{tail}", userinfo)


def canonical(text: str, base: str | None = None, strip_params: Collection[str] = ()) -> Url:
    """Parses a URL, normalises its percent-escapes (RFC 3986, 6.2.2) and removes the matching query parameters."""
    url = parse(text, base)
    target = url.target
    if "%" in target:
        target = _normalise_escapes(target)
    if strip_params and "?" in target:
        target = _without_params(target, strip_params)
    if target == url.target:
        return url
    return msgspec.structs.replace(url, href=url.origin + target, target=target)


def canonical_href(text: str, base: str | None = None, strip_params: Collection[str] = ()) -> str | None:
    """Returns the canonical URL, or None if the text is not one."""
    try:
        return canonical(text, base, strip_params).href
    except InvalidUrl:
        return None


def route_of(url: str) -> str:
    """Returns a URL's fragment with its "#" if that is a route, such as `#/page`, and otherwise nothing."""
    fragment = url.partition("#")[2]
    return f"#{fragment}" if fragment.startswith(("/", "!")) else ""


def with_route(href: str, fragment: str) -> str | None:
    """Returns a URL with a fragment that begins with "/" or "!", or None if that names no more than the page itself."""
    if not fragment.strip("/! \t\n\r\f") or len(href) + len(fragment) >= MAX_URL_LENGTH:
        return None
    route = standard_href(f"{href}#{fragment}")
    return route if len(route) <= MAX_URL_LENGTH else None


def without_credentials(text: str) -> str:
    """Returns text that may be a URL, valid or not, less any `user:password@`."""
    return _USERINFO.sub(r"\1", text.translate(_IGNORED_BY_PARSERS)) if "@" in text else text


def _normalise_escapes(target: str) -> str:
    # Next to a stray "%", decoding could spell a new escape ("%%34%31"), so only the letter case is changed.
    decodable = () if _STRAY_PERCENT.search(target) else _UNRESERVED

    def normal(escape: re.Match[str]) -> str:
        character = chr(int(escape[1], 16))
        return character if character in decodable else escape[0].upper()

    return _ESCAPE.sub(normal, target)


def _without_params(target: str, patterns: Collection[str]) -> str:
    path, _, query = target.partition("?")
    pairs = query.split("&")
    kept = [pair for pair in pairs if not any(fnmatchcase(unquote(pair.partition("=")[0]), p) for p in patterns)]
    if len(kept) == len(pairs):
        return target
    return _normalise_escapes(f"{path}?{'&'.join(kept)}" if kept else path)
