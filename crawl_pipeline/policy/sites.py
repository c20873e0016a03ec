"""What follows from a host: its site, its shard, its spellings, and whether a list of hosts covers it."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

from publicsuffixlist import PSLFILE, PublicSuffixList

from crawl_pipeline.policy.urls import InvalidUrl, Url, canonical, canonical_href, split


@lru_cache(maxsize=20_000)
def site_of(host: str) -> str:
    """Returns the registered domain. An address, or a name that is itself a public suffix, is its own site."""
    if is_address(host):
        return host
    return str(_suffixes(only_icann=False).privatesuffix(host) or host)


def registered_domain(host: str) -> str:
    """Returns the site without regard to the list's private section, so that all of github.io is one."""
    return str(_suffixes(only_icann=True).privatesuffix(host) or host)


def names_for(host: str) -> list[str]:
    """Lists the names under which a host may be forgotten: its own, and those above it as far as its site."""
    names, site = [host.removeprefix("www."), host], site_of(host)
    while host != site and "." in host:
        names.append(host := host.partition(".")[2])
    return names


def is_address(host: str) -> bool:
    """Says whether a parsed URL's host is an IP address. Parsing has already rewritten every odd form of one."""
    return ":" in host or host.rpartition(".")[2].isdigit()


def shard_of(site: str, shards: int) -> int:
    """Returns a site's shard, the same on every machine and in every release: stored waves depend on it."""
    return int.from_bytes(hashlib.blake2b(site.encode(), digest_size=8).digest()) % shards


def spellings_of(url: Url) -> list[str]:
    authorities = [url.authority]
    if not url.host.startswith("www.") and not is_address(url.host):
        authorities.append(f"www.{url.authority}")
    return [f"{scheme}://{authority}{url.target}" for authority in authorities for scheme in ("https", "http")]


class HostList:
    """Domains and URL prefixes, such as the opt-outs or the hosts that redirects may not leave.

    A domain covers its subdomains. A prefix holds for http and https, and with or without `www.`.
    """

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
        prefixes = self._prefixes.get(host.removeprefix("www.")) if self._prefixes else None
        # A redirect's URL may spell its escapes another way.
        if prefixes and split(canonical_href(url.href) or url.href).target.startswith(prefixes):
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

    def _add(self, entry: str) -> None:
        entry = entry.removeprefix("*").removeprefix(".")
        url = canonical(entry.removesuffix("*") if "://" in entry else f"http://{entry.removesuffix('*')}")
        if url.userinfo or not re.fullmatch(r"[a-z0-9_.:-]+", url.host):
            raise InvalidUrl("not a domain")
        host = url.host.removeprefix("www.")
        if url.target == "/":
            self._domains.add(url.host)
        else:
            self._prefixes[host] = (*self._prefixes.get(host, ()), url.target)


@cache
def suffix_endings() -> list[str]:
    """Returns each rule's last two labels. An ASCII name's site is its last two, unless they or `*.tld` are here."""
    lines = Path(PSLFILE).read_text("utf-8").lower().splitlines()
    rules = (line.split()[0].lstrip("!") for line in lines if line.strip() and not line.startswith("//"))
    return sorted({".".join(rule.split(".")[-2:]) for rule in rules if "." in rule})


@cache
def _suffixes(*, only_icann: bool) -> PublicSuffixList:
    # The copy bundled with the package. An unknown suffix counts as one label.
    return PublicSuffixList(accept_unknown=True, only_icann=only_icann)
