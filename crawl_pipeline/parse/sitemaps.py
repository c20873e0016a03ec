"""Sitemaps (sitemaps.org) in each of their formats, told from the bytes."""

import io
import re
import zlib
from collections.abc import Iterable, Iterator

import msgspec

from crawl_pipeline.parse.dates import read_date
from crawl_pipeline.parse.feeds import read_feed
from crawl_pipeline.parse.lenient_xml import XmlReader
from crawl_pipeline.policy.freshness import CHANGE_RATES
from crawl_pipeline.policy.urls import canonical_href

MAX_URLS = 50_000
MAX_SITEMAP_BYTES = 50 * 2**20

_MAX_RECORDS = 4 * MAX_URLS  # Repeated and invalid ones take time too.
_MAX_GZIP_MEMBERS = 100
_GZIP = b"\x1f\x8b"
_ABSOLUTE = re.compile(rb"^[ \t]*+(https?://\S++)[ \t]*+$", re.I | re.M)


class Entry(msgspec.Struct, frozen=True):
    """A URL that a sitemap lists, with its hints."""

    url: str  #: canonical, and on any host: scope is for the caller to judge
    lastmod: float | None = None
    changefreq: str | None = None
    priority: float | None = None


class Sitemap(msgspec.Struct, frozen=True):
    """What one sitemap or sitemap index lists."""

    entries: list[Entry]
    children: list[Entry]  #: the sitemaps that an index names
    truncated: bool  #: it went past a limit, or was cut short


def read_sitemap(body: bytes, url: str) -> Sitemap:
    """Reads a sitemap. Anything else, such as the page that some sites give for every path, is an empty one."""
    cut = False
    for _ in range(2):  # Some servers compress a .gz file again.
        if body.startswith(_GZIP):
            body, cut_here = _gunzipped(body)
            cut |= cut_here
    cut |= len(body) > MAX_SITEMAP_BYTES
    reader = XmlReader(body := body[:MAX_SITEMAP_BYTES])
    records: Iterable[tuple[bool, Entry | None]] = ()
    if reader.find_root(("urlset", "sitemapindex")):
        records = _xml_records(reader, url)
    elif feed := read_feed(body, None, url):
        records = ((False, Entry(item.url, item.updated or item.published)) for item in feed.items if item.url)
        cut |= feed.truncated
    elif not reader.data[:4096].lstrip().startswith(b"<"):
        records = _text_records(reader.data, cut)

    entries: dict[str, Entry] = {}
    children: dict[str, Entry] = {}
    for count, (is_child, entry) in enumerate(records):
        found = children if is_child else entries
        if count == _MAX_RECORDS or (entry and entry.url not in found and len(entries) + len(children) == MAX_URLS):
            cut = True
            break
        if entry:
            found.setdefault(entry.url, entry)
    return Sitemap(list(entries.values()), list(children.values()), cut or reader.truncated)


def _gunzipped(body: bytes) -> tuple[bytes, bool]:
    """Returns as much as can be read within the limit, and whether that was less than all."""
    source, out = io.BytesIO(body), bytearray()
    pending = b""
    for _ in range(_MAX_GZIP_MEMBERS):
        member = zlib.decompressobj(wbits=31)
        while not member.eof:
            # In small steps, so that damage costs only what follows it.
            pending = pending or source.read(4096)
            if not pending or len(out) > MAX_SITEMAP_BYTES:
                return bytes(memoryview(out)[:MAX_SITEMAP_BYTES]), True
            try:
                out += member.decompress(pending)
            except zlib.error:
                return bytes(out), True
            pending = member.unused_data
        pending += source.read(2)
        if not pending.startswith(_GZIP):
            return bytes(out), False
    return bytes(out), True


def _xml_records(reader: XmlReader, base: str) -> Iterator[tuple[bool, Entry | None]]:
    for record in reader.records(("url", "sitemap")):
        location = record.value("loc") or record.text
        # A path from the root is a common slip. Other text that is not a URL would resolve to a page never meant.
        url = canonical_href(location, base if location.startswith("/") else None)
        changefreq = record.value("changefreq").lower()
        lastmod, priority = read_date(record.value("lastmod")), _priority(record.value("priority"))
        entry = Entry(url, lastmod, changefreq if changefreq in CHANGE_RATES else None, priority) if url else None
        yield record.name == "sitemap", entry


def _text_records(data: bytes, cut: bool) -> Iterator[tuple[bool, Entry | None]]:
    data = data.replace(b"\r", b"\n")
    for line in _ABSOLUTE.finditer(data, 0, data.rfind(b"\n") + 1 if cut else len(data)):
        url = canonical_href(line[1].decode())
        yield False, Entry(url) if url else None


def _priority(text: str) -> float | None:
    try:
        priority = float(text[:20].replace(",", "."))
    except ValueError:
        return None
    return priority if 0 <= priority <= 1 else None
