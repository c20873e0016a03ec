"""Extracting one shard: its drafts of `pages`, `links` and `items`, and their signatures."""

from collections import Counter
from contextlib import closing

from crawl_pipeline.content.candidates import candidates_of
from crawl_pipeline.content.drafts import DRAFTS, SIGNATURES
from crawl_pipeline.content.isolation import Isolated
from crawl_pipeline.content.reading import Candidate, PageReading, Reading, Rules, Unread, read_candidate
from crawl_pipeline.content.records import with_records
from crawl_pipeline.content.site_texts import Held, SiteTexts
from crawl_pipeline.content.workspace import Workspace
from crawl_pipeline.crawl.explore.handover import Handover
from crawl_pipeline.extract.feeds import Feed
from crawl_pipeline.extract.signatures import SIGNATURE_VERSION, signature_of
from crawl_pipeline.storage.heads import Summary
from crawl_pipeline.tables.content_schemas import ITEMS, LINKS, PAGES
from crawl_pipeline.tables.parts import Parts
from crawl_pipeline.tables.reading import WaveFiles

_UNREAD_NAMED = 20
_PAGES_PER_ROOM_CHECK = 100


def extract_shard(
    files: WaveFiles, shard: int, rules: Rules, space: Workspace, handover: Handover, *, isolated: bool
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


def _handed_over(candidate: Candidate, handover: Handover) -> PageReading | None:
    # A page may have been rendered in a later pass than the one that fetched it.
    if candidate.dom_place or not (found := handover.get(candidate.url, candidate.fetched_at)):
        return None
    page, links = found
    return PageReading(page, links, b"", page.truncated or links.truncated)


class _Drafts:
    def __init__(self, shard: int, rules: Rules, space: Workspace, texts: SiteTexts) -> None:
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

    def add(self, candidate: Candidate, reading: Reading) -> None:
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

    def _add_page(self, candidate: Candidate, reading: PageReading, inherited: bool) -> None:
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
