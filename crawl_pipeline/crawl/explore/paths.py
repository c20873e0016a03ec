"""The study's `paths`: fetching them on the origin that answered, and seeing through catch-all pages."""

import hashlib
import posixpath
import re

import msgspec
from cachetools import LRUCache

from crawl_pipeline.crawl.door import Door
from crawl_pipeline.crawl.explore.discoveries import Seen
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.requests import REDIRECTS
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.net.exchange import FetchError
from crawl_pipeline.net.headers import Fields
from crawl_pipeline.policy.urls import Url, canonical, split
from crawl_pipeline.storage.ledger.changes import Change, Found, Kind

_COMPARED_BYTES = 32_768
_ALIKE = 0.8
_NOT_HTML = (".txt", ".json", ".xml")


class _Decoy(msgspec.Struct):
    """How an origin answers for a name that it cannot have."""

    status: int
    location: str | None
    words: frozenset[int]


class PathExplorer(Explorer):
    """Queues the study's `paths` once a seed has answered, and flags those that get a catch-all page."""

    def __init__(self, paths: list[str], door: Door, seen: Seen, pass_number: int) -> None:
        self._paths, self._door, self._seen, self._pass_number = paths, door, seen, pass_number
        self._decoys: LRUCache[str, _Decoy] = LRUCache(1000)

    async def inspect(self, visit: Visit) -> None:
        if visit.pending.kind == Kind.PATH and visit.page:
            visit.findings.soft_404 = await self._is_catch_all(visit, visit.page)

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        pending, hops = visit.pending, visit.trail.hops
        if pending.kind != Kind.SEED or not final or not hops or hops[-1].status in REDIRECTS:
            return []
        found: list[Change] = []
        for path in self._paths:
            url = canonical(split(hops[-1].url).origin + path)
            if not self._seen.look_up(url.href):
                row = Found(
                    url.href, url.host, Kind.PATH, pending.seed_row, self._pass_number, 1, hops[-1].url, label=path
                )
                found.append(self._seen.add(row))
        return found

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


def _words(body: bytes, url: Url) -> frozenset[int]:
    """Hashes a page's words, less those of its own path (often repeated) and those with digits (often nonces)."""
    own = set(re.findall(rb"\w+", url.path.encode()))
    return frozenset(
        hash(word) for word in set(re.findall(rb"[\w\x80-\xff]+", body)) - own if not re.search(rb"\d", word)
    )
