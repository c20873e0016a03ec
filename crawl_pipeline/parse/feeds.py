"""RSS 0.9x, 1.0 and 2.0, Atom and JSON Feed."""

import hashlib
import html
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from crawl_pipeline.parse.dates import read_date
from crawl_pipeline.parse.lenient_xml import MAX_VALUE_BYTES, Element, XmlReader
from crawl_pipeline.policy.urls import canonical_href

MAX_FEED_BYTES = 50 * 2**20
MAX_JSON_FEED_BYTES = 10 * 2**20
MAX_ITEMS = 50_000
MAX_LINE = 1_000

_PERIODS = {"hourly": 3600, "daily": 86_400, "weekly": 604_800, "monthly": 2_592_000, "yearly": 31_536_000}
_COUNT = re.compile(r"[1-9][0-9]{0,6}")
_PLAINLY_HTML = re.compile(rb"\s*+<(?:!doctype )?html[\s>]", re.I)
_TAG = re.compile(r"</?[a-zA-Z][^<>]*+>")
# Matches a surrogate's escape without its other half, as a cut emoji leaves. What the group holds is to be kept.
_ESCAPE = re.compile(rb"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w")


class Item(msgspec.Struct, frozen=True):
    """One entry of a feed."""

    id: str  #: the feed's own, else the URL, else a digest of the item
    url: str | None
    title: str | None
    author: str | None
    published: float | None
    updated: float | None
    content: str | None  #: as published, which is usually HTML; the summary if there is no more


class Feed(msgspec.Struct, frozen=True):
    """A feed in any of the formats, with its distinct items."""

    title: str | None
    ttl: float | None  #: the seconds for which the publisher asks not to be asked again
    items: list[Item]
    truncated: bool


def read_feed(body: bytes, content_type: str | None, url: str) -> Feed | None:
    """Returns None if the bytes are not a feed, whatever the type says. The type gives only the charset."""
    if _PLAINLY_HTML.match(body):  # which saves decoding it
        return None
    reader = XmlReader(body[:MAX_FEED_BYTES], content_type)
    if reader.data[:256].lstrip().startswith(b"{"):
        return _json_feed(reader.data, url)
    root = reader.find_root(("rss", "feed", "rdf"))
    if root is None:
        return None
    base = _url(reader.root.attribute("xml:base"), url) or url
    items, more = _distinct(_xml_item(reader, record, base) for record in reader.records(("item", "entry")))
    channel = next((child for child in reader.root.children if child.name == "channel"), None)
    if root == "rdf" and channel is None:
        return None
    channel = channel or reader.root
    if author := _author(channel):  # RFC 4287, 4.2.1
        items = [item if item.author else msgspec.structs.replace(item, author=author) for item in items]
    return Feed(_title(reader, channel), _ttl(channel), items, more or reader.truncated or len(body) > MAX_FEED_BYTES)


def _xml_item(reader: XmlReader, record: Element, base: str) -> Item | None:
    base = _url(record.attribute("xml:base"), base) or base
    identifier = record.value("guid", "id") or record.attribute("rdf:about") or record.attribute("about")
    alternates = (
        link.attribute("href")
        for link in record.children
        if link.name in ("link", "atom:link") and link.attribute("rel") in ("", "alternate")
    )
    url = _url(record.value("link") or next(alternates, ""), base) or _url(identifier, None)
    content = record.child("content:encoded", "content", "description", "summary", "dc:description")
    return _item(
        identifier,
        url,
        _title(reader, record),
        _author(record),
        record.value("pubdate", "published", "issued", "dc:date"),
        record.value("updated", "atom:updated", "modified", "dcterms:modified"),
        (reader.markup(content).strip() if content.children else content.text) if content else "",
    )


def _title(reader: XmlReader, parent: Element) -> str | None:
    title = parent.child("title", "dc:title")
    if title is None:
        return None
    if title.children or "html" in title.attribute("type"):
        markup = reader.markup(title) if title.children else title.text
        return _line(html.unescape(_TAG.sub("", markup[: 4 * MAX_LINE])))
    return _line(title.text)


def _author(parent: Element) -> str | None:
    author = parent.child("dc:creator", "author", "itunes:author")
    return _line(author.value("name", "email") or author.text) if author else None


def _ttl(channel: Element) -> float | None:
    if _COUNT.fullmatch(minutes := channel.value("ttl")):
        return 60.0 * int(minutes)
    period, frequency = (
        channel.value("sy:updateperiod", "syn:updateperiod"),
        channel.value("sy:updatefrequency", "syn:updatefrequency"),
    )
    if (period or frequency) and (seconds := _PERIODS.get(period.lower() or "daily")):
        return seconds / (int(frequency) if _COUNT.fullmatch(frequency) else 1)
    return None


def _json_feed(data: bytes, url: str) -> Feed | None:
    if len(data) > MAX_JSON_FEED_BYTES or b"jsonfeed.org" not in data:
        return None
    try:
        feed = msgspec.json.decode(_ESCAPE.sub(lambda escape: escape[1] or rb"\ufffd", data))
    except (msgspec.DecodeError, RecursionError):
        return None
    if "jsonfeed.org" not in _string(feed, "version") or not isinstance(feed.get("items"), list):
        return None
    items, more = _distinct(_json_items(feed, url))
    return Feed(_line(_string(feed, "title")), None, items, more)


def _json_items(feed: dict[str, Any], base: str) -> Iterator[Item | None]:
    feed_author = _json_author(feed)
    for entry in feed["items"]:
        identifier = _string(entry, "id")
        yield _item(
            identifier,
            _url(_string(entry, "url") or _string(entry, "external_url"), base) or _url(identifier, None),
            _line(_string(entry, "title")),
            _json_author(entry) or feed_author,
            _string(entry, "date_published"),
            _string(entry, "date_modified"),
            _string(entry, "content_html") or _string(entry, "content_text") or _string(entry, "summary"),
        )


def _json_author(parent: Any) -> str | None:
    if not isinstance(parent, dict):
        return None
    authors = parent.get("authors")
    return _line(_string(authors[0] if authors and isinstance(authors, list) else parent.get("author"), "name"))


def _string(parent: Any, key: str) -> str:
    value = parent.get(key) if isinstance(parent, dict) else None
    return str(value) if type(value) in (str, int) else ""


def _item(
    identifier: str, url: str | None, title: str | None, author: str | None, published: str, updated: str, content: str
) -> Item | None:
    if not (identifier or url or title or content):
        return None
    if not (identifier := identifier or url or "") or len(identifier) > MAX_LINE:
        identifier = "sha256:" + hashlib.sha256((identifier or f"{title}\n{published}\n{content}").encode()).hexdigest()
    return Item(
        identifier, url, title, author, read_date(published), read_date(updated), content[:MAX_VALUE_BYTES] or None
    )


def _distinct(items: Iterable[Item | None]) -> tuple[list[Item], bool]:
    """Returns the distinct items, and whether a limit cut them. Some feeds reuse one id, so the URL counts too."""
    found: dict[tuple[str, str | None], Item] = {}
    characters = 0
    for count, item in enumerate(items):
        if count == MAX_ITEMS or characters > MAX_FEED_BYTES:
            return list(found.values()), True
        if item:
            found.setdefault((item.id, item.url), item)
            characters += len(item.url or "")  # A long base is repeated in each.
    return list(found.values()), False


def _line(text: str) -> str | None:
    return " ".join(text[: 4 * MAX_LINE].split())[:MAX_LINE] or None


def _url(reference: str, base: str | None) -> str | None:
    return canonical_href(reference, base) if reference else None
