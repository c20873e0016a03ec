"""What a person asks about: a whole site, or one URL."""

import re
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv6Address
from typing import NamedTuple

from crawl_pipeline.errors import BadInput
from crawl_pipeline.policy.sites import spellings_of
from crawl_pipeline.policy.urls import MAX_URL_LENGTH, parse, route_of, split
from crawl_pipeline.seeds.addresses import read_address

_ONE_LABEL = re.compile(r"[a-z][a-z0-9-]{0,62}", re.IGNORECASE | re.ASCII)


class Subject(NamedTuple):
    """A site or, if it has `urls`, one URL on it."""

    name: str
    site: str
    urls: tuple[str, ...] = ()  #: the ways in which the tables may spell it


def read_host(text: str) -> str:
    """Reads a host, or the URL of its home page, and returns it without `www.`."""
    subject = read_subject(text)
    if _ONE_LABEL.fullmatch(subject.name):
        return subject.name
    url = split(
        subject.urls[0] if subject.urls else f"http://[{subject.site}]/" if ":" in subject.site else _home(text)
    )
    if url.target != "/":
        raise BadInput(f"{subject.name[:200]} is one page. Give its host, {url.host}, for all that is there.")
    return url.host if url.host == subject.site else url.host.removeprefix("www.")


def _home(bare: str) -> str:
    return str(read_address(bare.strip(), ()).url)


def read_subject(text: str, strip_params: Sequence[str] = ()) -> Subject:
    """Reads a host as its whole site, and anything with a scheme or a path as one URL."""
    if len(text) > MAX_URL_LENGTH:
        raise BadInput(f"A site or URL has at most {MAX_URL_LENGTH:,} characters.")
    text = text.strip()
    if _ONE_LABEL.fullmatch(text):  # no list takes it for a domain, but it is the site of `http://intranet/`
        return Subject(text.lower(), text.lower())
    with suppress(ValueError):
        text = f"[{IPv6Address(text)}]"
    address = read_address(text, strip_params)
    if not (address.url and address.site):
        raise BadInput(f"Cannot look up {address.input[:100]!r}: {address.detail}. Give a name such as example.org.")
    url = split(address.url)
    if not address.bare:
        routed = [url.href + route] if (route := route_of(text)) else []
        return Subject(url.href + route, address.site, (*routed, url.href, parse(text).href))
    if url.target == "/":
        return Subject(address.site, address.site)
    return Subject(url.authority + url.target, address.site, tuple(spellings_of(url)))
