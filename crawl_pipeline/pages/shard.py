"""Extracting one shard: its drafts of `pages`, `links` and `items`, and their signatures."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

import msgspec
from isal import igzip_lib

from crawl_pipeline.pages.candidates import candidates_of
from crawl_pipeline.pages.drafts import DRAFTS, SIGNATURES, Workspace
from crawl_pipeline.pages.extraction import (
    Candidate,
    Extracted,
    ExtractedPage,
    ExtractionSettings,
    Unread,
    read_candidate,
)
from crawl_pipeline.pages.isolation import Isolated
from crawl_pipeline.parse.feeds import MAX_FEED_BYTES, Feed
from crawl_pipeline.parse.signatures import SIGNATURE_VERSION, signature_of
from crawl_pipeline.parse.text import MIN_PAGES, Boilerplate, Page
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.parse_cache import ParseCache
from crawl_pipeline.storage.store.base import Missing, Store
from crawl_pipeline.storage.wave.heads import Summary
from crawl_pipeline.tables.schemas import ITEMS, LINKS, PAGES
from crawl_pipeline.tables.wave_files import WaveFiles
from crawl_pipeline.tables.writing import Parts

#: No more of a record is read, since no reader would use it.
_MAX_RECORD = MAX_FEED_BYTES + 2 * 2**20
_MAX_STRETCH = 8 * 2**20
#: S3 sends about this much in the time that it takes to answer another request.
_MAX_GAP = 2**20

_UNREAD_NAMED = 20
_PAGES_PER_ROOM_CHECK = 100


def with_records(store: Store, candidates: Iterable[Candidate]) -> Iterator[tuple[Candidate, bytes | None]]:
    """Each with its gzip member, or None if it is a revisit whose original has been deleted."""
    for stretch in _stretches(candidates):
        first, last = stretch[0], stretch[-1]
        try:
            data = b"".join(store.read(first.key, first.offset, _end(last) - first.offset))
        except Missing:
            if first.fresh_headers is None:
                raise
            yield from ((candidate, None) for candidate in stretch)
        else:
            for each in stretch:
                yield _with_dom(store, each), data[each.offset - first.offset : _end(each) - first.offset]


def _with_dom(store: Store, candidate: Candidate) -> Candidate:
    if candidate.dom_place is None:
        return candidate
    return msgspec.structs.replace(candidate, dom_record=b"".join(store.read(*candidate.dom_place)))


def _stretches(candidates: Iterable[Candidate]) -> Iterator[list[Candidate]]:
    """Runs of records that lie close together in one file."""
    stretch: list[Candidate] = []
    for candidate in candidates:
        if stretch and (
            candidate.key != stretch[0].key
            or candidate.offset - _end(stretch[-1]) > _MAX_GAP
            or _end(candidate) - stretch[0].offset > _MAX_STRETCH
        ):
            yield stretch
            stretch = []
        stretch.append(candidate)
    if stretch:
        yield stretch


def _end(candidate: Candidate) -> int:
    return candidate.offset + min(candidate.length, _MAX_RECORD)


class Held(msgspec.Struct, array_like=True):
    candidate: Candidate
    page: Page
    body_digest: bytes
    noindex: bool
    truncated: bool


class SiteTexts:
    def __init__(self, db: sqlite3.Connection, check_stop: Callable[[], None]) -> None:
        self._db, self._check_stop = db, check_stop
        self._decode = msgspec.msgpack.Decoder(Held).decode
        db.executescript("CREATE TABLE pages (site, host, held); CREATE INDEX by_site ON pages (site, host)")

    def add(self, held: Held) -> None:
        host = split(held.candidate.url).host.removeprefix("www.")
        packed = igzip_lib.compress(msgspec.msgpack.encode(held), 0)
        self._db.execute("INSERT INTO pages VALUES (?, ?, ?)", (held.candidate.site, host, packed))

    def stripped(self) -> Iterator[tuple[Held, str]]:
        """Each page with its own text. Every site is counted by itself, so that none can affect another."""
        for site, hosts in self._db.execute("SELECT site, count(DISTINCT host) FROM pages GROUP BY site"):
            # The hosts of one site may share a template, and each may have one of its own.
            of_site = self._repeated("site = ?", site)
            for (host,) in self._db.execute("SELECT DISTINCT host FROM pages WHERE site = ?", (site,)):
                of_host = self._repeated("site = ? AND host = ?", site, host) if hosts > 1 else Boilerplate()
                for held in self._pages("site = ? AND host = ?", site, host):
                    yield held, of_host.strip(site, of_site.strip(site, held.page.text))

    def _repeated(self, where: str, *values: str) -> Boilerplate:
        boilerplate = Boilerplate()
        if self._db.execute(f"SELECT count(*) FROM pages WHERE {where}", values).fetchone()[0] >= MIN_PAGES:
            for held in self._pages(where, *values):
                boilerplate.count(held.candidate.site, held.page.text)
        return boilerplate

    def _pages(self, where: str, *values: str) -> Iterator[Held]:
        for (packed,) in self._db.execute(f"SELECT held FROM pages WHERE {where}", values):
            self._check_stop()
            yield self._decode(igzip_lib.decompress(packed))


def extract_shard(
    files: WaveFiles, shard: int, rules: ExtractionSettings, space: Workspace, handover: ParseCache, *, isolated: bool
) -> Summary:
    """`files` are the shard's. `isolated` is a little slower, and survives a response that crashes a parser."""
    with (
        space.database("candidates") as chosen,
        space.database("texts") as texts,
        closing(Isolated(read_candidate)) as in_child,
    ):
        drafts = _Drafts(shard, rules, space, SiteTexts(texts, space.check_stop))
        read = in_child if isolated else read_candidate
        records = with_records(files.store, candidates_of(files, rules, chosen, space))
        for count, (candidate, record) in enumerate(records):
            space.check_stop()
            if count % _PAGES_PER_ROOM_CHECK == 0:
                space.check_room()
            if record is None:
                drafts.add(candidate, Unread("original_missing", f"{candidate.key} is not in the store"))
            else:
                drafts.add(candidate, _handed_over(candidate, handover) or read(candidate, record, rules))
        return drafts.finish()


def _handed_over(candidate: Candidate, handover: ParseCache) -> ExtractedPage | None:
    # A page may have been rendered in a later pass than the one that fetched it.
    if candidate.dom_place or not (found := handover.get(candidate.url, candidate.fetched_at)):
        return None
    page, links = found
    return ExtractedPage(page, links, b"", page.truncated or links.truncated)


class _Drafts:
    def __init__(self, shard: int, rules: ExtractionSettings, space: Workspace, texts: SiteTexts) -> None:
        self._texts = texts
        self._counts = dict.fromkeys(("feeds", "inherited", "noindex", "truncated"), 0)
        self._unread: Counter[str] = Counter()
        self._unread_urls: dict[str, str] = {}
        tables = [SIGNATURES, *[PAGES, LINKS] * rules.pages, *[ITEMS] * rules.items]
        self._parts = {
            table.name: Parts(
                table, f"shard-{shard:04d}", space.scratch, lambda name, path: space.keep(f"{DRAFTS}/{name}", path)
            )
            for table in tables
        }

    def add(self, candidate: Candidate, reading: Extracted) -> None:
        if isinstance(reading, Unread):
            self._unread[reading.reason] += 1
            if len(self._unread_urls) < _UNREAD_NAMED:
                self._unread_urls[candidate.url] = f"{reading.reason}: {reading.detail}"
        elif reading is not None:
            inherited = candidate.fresh_headers is not None
            self._counts["inherited"] += inherited
            self._counts["truncated"] += reading.truncated
            if isinstance(reading, Feed):
                self._add_feed(candidate, reading, inherited)
            else:
                self._add_page(candidate, reading, inherited)

    def finish(self) -> Summary:
        for held, text in self._texts.stripped():
            self._write_page(held, text)
        for parts in self._parts.values():
            parts.close()
        rows = {name: parts.count for name, parts in self._parts.items() if name != SIGNATURES.name}
        unread = {"unread": dict(self._unread), "unread_urls": self._unread_urls}
        return rows | self._counts | unread | {"signature_version": SIGNATURE_VERSION}

    def _add_feed(self, candidate: Candidate, feed: Feed, inherited: bool) -> None:
        self._counts["feeds"] += 1
        self._parts["signatures"].add((candidate.url, candidate.url_id, candidate.rank, True, None, None))
        for item in feed.items:
            row = candidate.url, item.id, item.url, item.title, item.author, item.published, item.updated, item.content
            self._parts["items"].add((*row, inherited), len(item.content or "") + len(item.url or ""))

    def _add_page(self, candidate: Candidate, reading: ExtractedPage, inherited: bool) -> None:
        url, found = candidate.url, reading.links
        self._counts["noindex"] += found.noindex
        self._texts.add(Held(candidate, reading.page, reading.body_digest, found.noindex, reading.truncated))
        add = self._parts["links"].add
        for link in found.links:
            add((url, link.target, link.text, link.kind, link.nofollow, inherited), len(url) + len(link.target))

    def _write_page(self, held: Held, text: str) -> None:
        candidate, page, signature = held.candidate, held.page, signature_of(text, held.body_digest)
        self._parts["signatures"].add(
            (candidate.url, candidate.url_id, candidate.rank, False, signature.digest, signature.bands)
        )
        # JSON-LD often repeats the article, so `noindex` leaves it out too.
        shown, json_ld = (None, []) if held.noindex else (text, page.json_ld)
        row = (
            *(candidate.url, candidate.url_id, candidate.site, candidate.fetched_at),
            *(page.title, shown, page.language, json_ld, signature.digest),
            *(held.noindex, candidate.fresh_headers is not None, held.truncated),
        )
        self._parts["pages"].add(row, len(text) + sum(map(len, json_ld)))
