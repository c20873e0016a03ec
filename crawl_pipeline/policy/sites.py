"""Lists of domains and URL prefixes: the opt-outs, and the hosts that redirects may not leave."""

import hashlib
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

from publicsuffixlist import PSLFILE, PublicSuffixList

from crawl_pipeline.policy.urls import InvalidUrl, Url, canonical


@cache
def _suffixes() -> PublicSuffixList:
    # The copy bundled with the package, private section included. An unknown suffix counts as one label.
    return PublicSuffixList(accept_unknown=True, only_icann=False)


def suffix_endings() -> set[str]:
    """The last two labels of every rule. An ASCII name's site is its own last two, unless they or `*.tld` are here."""
    lines = Path(PSLFILE).read_text("utf-8").lower().splitlines()
    rules = (line.split()[0].lstrip("!") for line in lines if line.strip() and not line.startswith("//"))
    return {".".join(rule.split(".")[-2:]) for rule in rules if "." in rule}


def is_address(host: str) -> bool:
    """For a parsed URL's host, where the standard has already rewritten every spelling of an address."""
    return ":" in host or host.rpartition(".")[2].isdigit()


@lru_cache(maxsize=20_000)
def site_of(host: str) -> str:
    """The registered domain. An address, or a name that is itself a public suffix, is its own site."""
    if is_address(host):
        return host
    return str(_suffixes().privatesuffix(host) or host)


def registered_domain(host: str) -> str:
    """As `site_of`, but without the list's private section: all of github.io is one."""
    return str(_registry_suffixes().privatesuffix(host) or host)


@cache
def _registry_suffixes() -> PublicSuffixList:
    return PublicSuffixList(accept_unknown=True, only_icann=True)


def shard_of(site: str, shards: int) -> int:
    """Stable across machines and releases: stored waves depend on it."""
    return int.from_bytes(hashlib.blake2b(site.encode(), digest_size=8).digest()) % shards


def spellings_of(url: Url) -> list[str]:
    authorities = [url.authority]
    if not url.host.startswith("www.") and not is_address(url.host):
        authorities.append(f"www.{url.authority}")
    return [f"{scheme}://{authority}{url.target}" for authority in authorities for scheme in ("https", "http")]


class HostList:
    """A domain covers its subdomains. A prefix holds for http and https, and with or without `www.`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._domains: set[str] = set()
        self._prefixes: dict[str, tuple[str, ...]] = {}
        #: Entries that are neither a domain nor a URL.
        self.unreadable: list[str] = []
        for entry in entries:
            try:
                self._add(entry.strip())
            except InvalidUrl:
                self.unreadable.append(entry)

    def covers(self, url: Url) -> bool:
        host = url.host
        if self._prefixes and (prefixes := self._prefixes.get(host.removeprefix("www."))):
            try:
                target = canonical(url.href).target  # a redirect's URL may spell its escapes another way
            except InvalidUrl:
                target = url.target
            if target.startswith(prefixes):
                return True
        while host and self._domains:
            if host in self._domains:
                return True
            host = host.partition(".")[2]
        return False

    def update(self, other: "HostList") -> None:
        self._domains |= other._domains
        for host, prefixes in other._prefixes.items():
            self._prefixes[host] = tuple({*self._prefixes.get(host, ()), *prefixes})
        self.unreadable = other.unreadable

    def _add(self, entry: str) -> None:
        entry = entry.removeprefix("*").removeprefix(".")
        url = canonical(entry.removesuffix("*") if "://" in entry else f"http://{entry.removesuffix('*')}")
        if url.userinfo or any(mark in url.host for mark in ',;"*'):
            raise InvalidUrl("not a domain")
        host = url.host.removeprefix("www.")
        if url.target == "/":
            self._domains.add(url.host)
        else:
            self._prefixes[host] = (*self._prefixes.get(host, ()), url.target)
