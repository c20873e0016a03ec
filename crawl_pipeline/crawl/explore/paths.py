"""The study's `paths`: fetching them where a seed ended, and seeing through catch-all pages."""

import hashlib
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from cachetools import LRUCache

from crawl_pipeline.crawl.door import Door
from crawl_pipeline.crawl.explore.discoveries import Seen
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.net.exchange import FetchError
from crawl_pipeline.net.headers import Fields
from crawl_pipeline.outcomes import REDIRECTS, Reason
from crawl_pipeline.policy.paths import site_origin
from crawl_pipeline.policy.urls import Url, canonical, split
from crawl_pipeline.storage.ledger.changes import Change, Found, Kind, Revived
from crawl_pipeline.storage.ledger.ledger import WANTED
from crawl_pipeline.study.paths import FurtherPath

_COMPARED_BYTES = 32_768
_ALIKE = 0.8
_NO_HTTPS = (Reason.CONNECT_ERROR, Reason.TIMEOUT, Reason.TLS_ERROR, Reason.TLS_CERTIFICATE)
_NOT_HTML = (".txt", ".json", ".xml")


class _Decoy(msgspec.Struct):
    """How an origin answers for a name that it cannot have."""

    status: int
    location: str | None
    words: frozenset[int]


class PathExplorer(Explorer):
    """Queues the study's `paths` once a seed has answered or been denied, and flags those that get a catch-all page."""

    def __init__(self, paths: list[FurtherPath], door: Door, seen: Seen, pass_number: int) -> None:
        self._paths, self._door, self._seen, self._pass_number = paths, door, seen, pass_number
        self._decoys: LRUCache[str, _Decoy] = LRUCache(1000)
        self._forbidden: dict[int, set[str]] = {}  # by denied seed, between the two hooks

    async def inspect(self, visit: Visit) -> None:
        if visit.pending.kind == Kind.PATH and visit.page:
            visit.findings.soft_404 = await self._is_catch_all(visit, visit.page)
        elif visit.pending.kind == Kind.SEED and visit.reason == Reason.ROBOTS_DENIED:
            self._forbidden[visit.pending.id] = await self._also_forbidden(visit, split(visit.trail.next_url))

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        pending, forbidden = visit.pending, self._forbidden.pop(visit.pending.id, ())
        if final and pending.kind == Kind.PATH and self._needs_http(visit):
            url = split(pending.url.replace("https:", "http:", 1))
            return self._queue(url, pending.label, pending.referrer, visit)
        if not final or pending.kind != Kind.SEED or not (ended := _ending(visit)):
            return []
        wanted = ((path, url) for path, url in self._urls(visit, ended) if url.href not in forbidden)
        return [change for path, url in wanted for change in self._queue(url, path.path, ended.href, visit)]

    def _queue(self, url: Url, label: str | None, referrer: str | None, visit: Visit) -> list[Change]:
        if (known := self._seen.look_up(url.href)) == WANTED:
            return []
        found = Found(
            url.href, url.host, Kind.PATH, visit.pending.seed_row, self._pass_number, 1, referrer, label=label
        )
        self._seen.add(found)
        return [Revived(known, found) if known else found]  # a link to it may have been passed over

    def _needs_http(self, visit: Visit) -> bool:
        """Says whether HTTPS failed at a site's own host. Only a seed that ended there shows which scheme it has."""
        pending, url = visit.pending, split(visit.pending.url)
        is_elsewhere = pending.referrer is not None and split(pending.referrer).host != url.host
        return is_elsewhere and url.scheme == "https" and visit.reason in _NO_HTTPS and not visit.trail.hops

    def _urls(self, visit: Visit, ended: Url) -> Iterator[tuple[FurtherPath, Url]]:
        began = split(visit.trail.answered_as or visit.pending.url)
        for path in self._paths:
            yield path, canonical((site_origin(began, ended) if path.at == "site" else ended.origin) + path.path)

    async def _also_forbidden(self, visit: Visit, denied: Url) -> set[str]:
        """Lists the paths that the robots.txt which denied a seed forbids too. They are not queued."""
        forbidden = set()
        for _, url in self._urls(visit, denied):
            with suppress(FetchError):
                if url.origin == denied.origin and not (await self._door.robots.rules_for(url, visit)).allows(url):
                    forbidden.add(url.href)
        return forbidden

    async def _is_catch_all(self, visit: Visit, answer: FetchedPage) -> bool | None:
        asked, first = split(visit.pending.url), visit.trail.hops[0]
        if split(answer.url).path == "/" != asked.path:
            return True
        body = answer.response.content(_COMPARED_BYTES).data
        if asked.path.endswith(_NOT_HTML) and re.match(rb"(?i)\W*(!doctype html|html|head|body)\b", body[:200]):
            return True
        try:
            decoy = await self._decoy(asked, visit)
        except FetchError:
            return None
        if first.status in REDIRECTS:
            sent_to = Fields(first.headers).first("location") or ""
            return decoy.location == sent_to.partition("?")[0]
        words = _words(body, asked)
        return 200 <= decoy.status < 300 and len(words & decoy.words) >= _ALIKE * len(words | decoy.words)

    async def _decoy(self, asked: Url, visit: Visit) -> _Decoy:
        """Asks for a made-up name in the same folder, with the same ending, since servers route by both."""
        folder, name = posixpath.split(asked.path.removesuffix("/"))
        token = hashlib.sha256(asked.host.encode()).hexdigest()[:12]
        url = split(f"{asked.origin}{folder.removesuffix('/')}/no-such-page-{token}{posixpath.splitext(name)[1]}")
        if decoy := self._decoys.get(url.href):
            return decoy
        answer = await self._door.fetch_auxiliary(self._door.requests.new(url, visit), visit, "probe")
        location = (answer.header("location") or "").partition("?")[0] or None
        words = _words(answer.content(_COMPARED_BYTES).data, url)
        decoy = self._decoys[url.href] = _Decoy(answer.status, location, words)
        return decoy


def _ending(visit: Visit) -> Url | None:
    """Returns the URL that answered a seed or was denied it, if any. `tables/endings.py` finds the same later."""
    hops = visit.trail.hops
    if visit.reason == Reason.ROBOTS_DENIED:  # its robots.txt may yet allow the paths
        return split(visit.trail.next_url)
    return split(hops[-1].url) if hops and hops[-1].status not in REDIRECTS else None


def _words(body: bytes, url: Url) -> frozenset[int]:
    """Hashes a page's words, less those of its own path (often repeated) and those with digits (often nonces)."""
    own = set(re.findall(rb"\w+", url.path.encode()))
    return frozenset(
        hash(word) for word in set(re.findall(rb"[\w\x80-\xff]+", body)) - own if not re.search(rb"\d", word)
    )
