"""Extracting one shard: its drafts of `pages`, `links` and `items`, and their signatures."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing

import msgspec
from isal import igzip_lib

from crawl_pipeline.pages.candidates import candidates_of
from crawl_pipeline.pages.content_signals import ContentSignals
from crawl_pipeline.pages.drafts import DRAFTS, SIGNATURES, Workspace
from crawl_pipeline.pages.extraction import (
    Candidate,
    Extracted,
    ExtractedPage,
    ExtractionSettings,
    Unread,
    read_candidate,
)
from crawl_pipeline.parse.feeds import MAX_FEED_BYTES, Feed
from crawl_pipeline.parse.isolation import Isolated, ParserDied
from crawl_pipeline.parse.main_text import extractor_of
from crawl_pipeline.parse.precise_text import TRAFILATURA
from crawl_pipeline.parse.signatures import SIGNATURE_VERSION, signature_of
from crawl_pipeline.parse.text import MIN_PAGES, Boilerplate, Page
from crawl_pipeline.policy.sites import site_of
from crawl_pipeline.policy.urls import canonical_href, split
from crawl_pipeline.storage.parse_cache import ParseCache
from crawl_pipeline.storage.store.base import Missing
from crawl_pipeline.storage.wave.heads import Summary
from crawl_pipeline.tables.schemas.content import ITEMS, LINKS, PAGES
from crawl_pipeline.tables.wave_files import WaveFiles
from crawl_pipeline.tables.writing import TableWriter

#: No more of a record is read, since no parser would use it.
_MAX_RECORD = MAX_FEED_BYTES + 2 * 2**20

_MAX_CPU_SECONDS = 60
_UNREAD_NAMED = 20
_PAGES_PER_ROOM_CHECK = 100


def extract_shard(
    files: WaveFiles, shard: int, rules: ExtractionSettings, space: Workspace, cache: ParseCache, *, isolated: bool
) -> Summary:
    """Writes the drafts of one shard's `files`. `isolated` is a little slower, and survives a parser's crash."""
    with (
        space.database("candidates") as chosen,
        space.database("texts") as texts,
        closing(Isolated(read_candidate, _MAX_CPU_SECONDS)) as in_child,
        closing(TRAFILATURA),
    ):
        signals = ContentSignals(files, rules.agent, space.check_stop)
        drafts = _Drafts(shard, rules, space, _SiteTexts(texts, space.check_stop), signals)
        read = in_child if isolated else read_candidate
        candidates = candidates_of(files, rules, chosen, space)
        records = files.archive.read_many(candidates, lambda candidate: candidate.body, _MAX_RECORD)
        for count, (candidate, record) in enumerate(records):
            space.check_stop()
            if count % _PAGES_PER_ROOM_CHECK == 0:
                space.check_room()
            if not isinstance(record.fault, Missing):
                dom = files.archive.read(candidate.dom) if candidate.dom else None
                try:
                    extracted = _cached(candidate, cache) or read(candidate, record, dom, rules)
                except ParserDied as death:
                    extracted = Unread(death.reason, death.detail)
                drafts.add(candidate, extracted)
            elif candidate.is_revisit:
                drafts.add(candidate, Unread("original_missing", f"{candidate.body.key} is not in the store"))
            else:
                raise record.fault
        return drafts.finish()


def _cached(candidate: Candidate, cache: ParseCache) -> ExtractedPage | None:
    # A page may have been rendered in a later pass than the one that fetched it.
    if candidate.dom or not (found := cache.get(candidate.url, candidate.fetched_at)):
        return None
    page, links = found
    return ExtractedPage(page, links, b"", page.truncated or links.truncated)


class _HeldPage(msgspec.Struct, array_like=True):
    """A page that waits for the rest of its site."""

    candidate: Candidate
    page: Page
    body_digest: bytes
    noindex: bool
    truncated: bool


class _SiteTexts:
    """Keeps the pages on disk until all are read, and then strips the text that each site repeats."""

    def __init__(self, db: sqlite3.Connection, check_stop: Callable[[], None]) -> None:
        self._db, self._check_stop = db, check_stop
        self._decode = msgspec.msgpack.Decoder(_HeldPage).decode
        db.executescript("CREATE TABLE pages (site, host, held); CREATE INDEX by_site ON pages (site, host)")

    def add(self, held: _HeldPage) -> None:
        host = split(held.candidate.url).host.removeprefix("www.")
        packed = igzip_lib.compress(msgspec.msgpack.encode(held), 0)
        self._db.execute("INSERT INTO pages VALUES (?, ?, ?)", (held.candidate.site, host, packed))

    def stripped(self) -> Iterator[tuple[_HeldPage, str]]:
        """Yields each page with its own text. Every site is counted by itself, so that none can affect another."""
        for site, hosts in self._db.execute("SELECT site, count(DISTINCT host) FROM pages GROUP BY site"):
            # The hosts of one site may share a template, and each may have one of its own.
            of_site = self._repeated("site = ?", site)
            for (host,) in self._db.execute("SELECT DISTINCT host FROM pages WHERE site = ?", (site,)):
                of_host = self._repeated("site = ? AND host = ?", site, host) if hosts > 1 else Boilerplate()
                for held in self._pages("site = ? AND host = ?", site, host):
                    yield held, of_host.strip(of_site.strip(held.page.text))

    def _repeated(self, where: str, *values: str) -> Boilerplate:
        boilerplate = Boilerplate()
        if self._db.execute(f"SELECT count(*) FROM pages WHERE {where}", values).fetchone()[0] >= MIN_PAGES:
            for held in self._pages(where, *values):
                boilerplate.count(held.page.text)
        return boilerplate

    def _pages(self, where: str, *values: str) -> Iterator[_HeldPage]:
        for (packed,) in self._db.execute(f"SELECT held FROM pages WHERE {where}", values):
            self._check_stop()
            yield self._decode(igzip_lib.decompress(packed))


class _Drafts:
    """Turns what was extracted into the shard's rows, and counts it for the summary."""

    def __init__(
        self, shard: int, rules: ExtractionSettings, space: Workspace, texts: _SiteTexts, signals: ContentSignals
    ) -> None:
        self._texts, self._signals = texts, signals
        self._method, self._strip_params = rules.text, rules.strip_params
        self._counts = dict.fromkeys(("feeds", "inherited", "noindex", "truncated"), 0)
        self._unread: Counter[str] = Counter()
        self._unread_urls: dict[str, str] = {}
        tables = [SIGNATURES, *[PAGES, LINKS] * rules.pages, *[ITEMS] * rules.items]
        self._parts = {
            table.name: TableWriter(
                table, f"shard-{shard:04d}", space.scratch, lambda name, path: space.keep(f"{DRAFTS}/{name}", path)
            )
            for table in tables
        }

    def add(self, candidate: Candidate, extracted: Extracted) -> None:
        if isinstance(extracted, Unread):
            self._unread[extracted.reason] += 1
            if len(self._unread_urls) < _UNREAD_NAMED:
                self._unread_urls[candidate.url] = f"{extracted.reason}: {extracted.detail}"
        elif extracted is not None:
            self._counts["inherited"] += candidate.is_revisit
            self._counts["truncated"] += extracted.truncated
            if isinstance(extracted, Feed):
                self._add_feed(candidate, extracted)
            else:
                self._add_page(candidate, extracted)

    def finish(self) -> Summary:
        for held, text in self._texts.stripped():
            self._write_page(held, text)
        for parts in self._parts.values():
            parts.close()
        rows = {name: parts.count for name, parts in self._parts.items() if name != SIGNATURES.name}
        unread = {"unread": dict(self._unread), "unread_urls": self._unread_urls, "unread_robots": self._signals.unread}
        made_by = {"text": self._method, "extractor": extractor_of(self._method)}
        return rows | self._counts | unread | made_by | {"signature_version": SIGNATURE_VERSION}

    def _add_feed(self, candidate: Candidate, feed: Feed) -> None:
        self._counts["feeds"] += 1
        self._add_signature(candidate, is_feed=True)
        of_feed = {"feed": candidate.url, "inherited": candidate.is_revisit, "truncated": feed.truncated}
        for item in feed.items:
            row = ITEMS.new_row(**of_feed, **msgspec.structs.asdict(item))
            row.url = item.url and self._as_fetched(item.url)
            row.enclosures = [self._as_fetched(file.url) for file in item.enclosures]
            self._parts["items"].add(row, sum(map(len, (item.content or "", item.url or "", *row.enclosures))))

    def _as_fetched(self, url: str) -> str:
        return (self._strip_params and canonical_href(url, strip_params=self._strip_params)) or url

    def _add_page(self, candidate: Candidate, extracted: ExtractedPage) -> None:
        url, inherited, found = candidate.url, candidate.is_revisit, extracted.links
        self._counts["noindex"] += found.noindex
        self._texts.add(_HeldPage(candidate, extracted.page, extracted.body_digest, found.noindex, extracted.truncated))
        add, new_row = self._parts["links"].add, LINKS.new_row
        for link in found.links:
            target_site = site_of(split(link.target).host)
            row = new_row(
                source=url,
                target=link.target,
                text=link.text,
                kind=link.kind,
                nofollow=link.nofollow,
                inherited=inherited,
                target_site=target_site,
                third_party=target_site != candidate.site,
            )
            add(row, len(url) + len(link.target))

    def _write_page(self, held: _HeldPage, text: str) -> None:
        candidate, page, signature = held.candidate, held.page, signature_of(text, held.body_digest)
        self._add_signature(candidate, is_feed=False, digest=signature.digest, bands=signature.bands)
        row = PAGES.new_row(
            url=candidate.url,
            url_id=candidate.url_id,
            site=candidate.site,
            fetched_at=candidate.fetched_at,
            title=page.title,
            text=None if held.noindex else text,
            language=page.language,
            json_ld=[] if held.noindex else page.json_ld,  # it often repeats the article
            duplicate_group=signature.digest,
            noindex=held.noindex,
            inherited=candidate.is_revisit,
            truncated=held.truncated,
            author=page.author,
            published=page.published,
            description=None if held.noindex else page.description,
            reservations=sorted({*page.reservations, *self._signals.reserved_for(candidate.url)}),
        )
        self._parts["pages"].add(row, len(text) + len(row.description or "") + sum(map(len, row.json_ld)))

    def _add_signature(self, candidate: Candidate, **columns: object) -> None:
        row = SIGNATURES.new_row(url=candidate.url, url_id=candidate.url_id, rank=candidate.rank, **columns)
        self._parts["signatures"].add(row)
