"""RSS 0.9x, 1.0 and 2.0, Atom and JSON Feed, with the extensions for podcasts and media."""

import hashlib
import html
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
from pydantic_core import from_json

from crawl_pipeline.parse.dates import read_date
from crawl_pipeline.parse.lenient_xml import MAX_TAGS, MAX_VALUE_BYTES, Element, XmlReader, unescaped
from crawl_pipeline.policy.urls import canonical_href

MAX_FEED_BYTES = 50 * 2**20
MAX_ITEMS = 250_000
MAX_ENCLOSURES = 1_000
MAX_LINE = 1_000
#: What is read of a JSON feed that has more than `MAX_TAGS` values, each of which takes memory.
_DENSE_JSON_BYTES = 10 * 2**20

# Where each value may stand, best first.
_TITLES = "title", "atom:title", "dc:title", "dcterms:title", "media:title", "itunes:title"
_AUTHORS = "dc:creator", "author", "atom:author", "dcterms:creator", "itunes:author"
_PUBLISHED = "pubdate", "published", "atom:published", "issued", "dc:date", "dcterms:issued", "dcterms:created"
_UPDATED = "updated", "atom:updated", "modified", "dcterms:modified"
_CONTENTS = (
    *("content:encoded", "content", "atom:content", "description", "summary", "atom:summary", "dc:description"),
    *("dcterms:description", "itunes:summary", "googleplay:description", "media:description", "itunes:subtitle"),
)

_PERIODS = {"hourly": 3600, "daily": 86_400, "weekly": 604_800, "monthly": 2_592_000, "yearly": 31_536_000}
_COUNT = re.compile(r"[1-9][0-9]{0,6}")
_PLAINLY_HTML = re.compile(rb"\s*+<(?:!doctype )?html[\s>]", re.I)
_TAG = re.compile(r"</?[a-zA-Z][^<>]*+>")
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
# Matches a surrogate's escape without its other half, as a cut emoji leaves. What the group holds is to be kept.
_ESCAPE = re.compile(rb"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w")


class Enclosure(msgspec.Struct, frozen=True):
    """A file that comes with an item, such as a podcast's episode."""

    url: str
    type: str | None  #: as the feed declares it


class Item(msgspec.Struct, frozen=True):
    """One entry of a feed."""

    id: str  #: the feed's own, else the URL with its fragment, else a digest. Items may share one.
    url: str | None
    title: str | None
    author: str | None
    published: float | None
    updated: float | None
    content: str | None  #: as published, which is usually HTML; the summary if there is no more
    fragment: str | None = None  #: of its link
    enclosures: tuple[Enclosure, ...] = ()


class Feed(msgspec.Struct, frozen=True):
    """A feed in any of the formats, with its items."""

    title: str | None
    ttl: float | None  #: the seconds for which the publisher asks not to be asked again
    items: list[Item]
    truncated: bool  #: it was cut short, or it or one of its values went past a limit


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
    records = reader.records(("item", "entry"))
    items, more = _listed((reader.data[each.start : each.end], _xml_item(reader, each, base)) for each in records)
    channel = next((child for child in reader.root.children if child.name == "channel"), None)
    if root == "rdf" and channel is None:
        return None
    channel = channel or reader.root
    if author := _author(channel):  # RFC 4287, 4.2.1
        items = [item if item.author else msgspec.structs.replace(item, author=author) for item in items]
    return Feed(_title(reader, channel), _ttl(channel), items, more or reader.truncated or len(body) >= MAX_FEED_BYTES)


def _xml_item(reader: XmlReader, record: Element, base: str) -> Item | None:
    base = _url(record.attribute("xml:base"), base) or base
    guid = record.child("guid", "id", "atom:id")
    identifier = guid.text if guid else record.attribute(":about")
    is_permalink = not guid or guid.attribute("ispermalink").lower() not in ("false", "0", "no")
    links = record.all("link", "atom:link")
    alternates = (link.attribute("href") for link in links if link.attribute("rel").lower() in ("", "alternate"))
    groups = record.all("media:group")
    # A group holds one work in several sizes or formats.
    media = [*record.all("media:content"), *filter(None, map(_default_of, groups))]
    files = [
        *record.all("enclosure", "enc:enclosure"),
        *(e for e in links if e.attribute("rel") == "enclosure"),
        *media,
    ]
    described = [record, *groups, *media]
    # A picture only illustrates an item. WordPress adds the author's, with the author's name for its title.
    titled = [record, *groups, *(each for each in media if not _declared_file(each)[1].startswith("image/"))]
    source = record.child("source", "atom:source")  # where an aggregator took it from
    content = next(filter(None, (parent.child(*_CONTENTS) for parent in described)), None)
    return _item(
        identifier,
        _link([record.value("link"), *alternates], base) or _link([identifier] if is_permalink else [], None),
        next(filter(None, (_title(reader, parent) for parent in titled)), None),
        _author(record) or (_author(source) if source else None),
        [_date_text(date) for date in record.all(*_PUBLISHED)],
        [_date_text(date) for date in record.all(*_UPDATED)],
        (reader.markup(content).strip() if content.children else content.text) if content else "",
        _enclosures(map(_declared_file, files), base),
    )


def _default_of(group: Element) -> Element | None:
    return min(group.all("media:content"), key=lambda each: each.attribute("isdefault") != "true", default=None)


def _declared_file(file: Element) -> tuple[str, str]:
    medium = file.attribute("medium")
    return (
        file.attribute(":url") or file.attribute("href") or file.attribute(":resource"),
        file.attribute(":type") or (f"{medium}/*" if medium in ("image", "audio", "video") else ""),
    )


def _title(reader: XmlReader, parent: Element) -> str | None:
    title = parent.child(*_TITLES)
    if title is None:
        return None
    if title.children or "html" in title.attribute("type"):
        markup = reader.markup(title) if title.children else title.text
        return _line(html.unescape(_TAG.sub("", markup[: 4 * MAX_LINE])))
    return _line(title.text) if title.attribute("type") == "text" else _name(title.text)


def _author(parent: Element) -> str | None:
    author = parent.child(*_AUTHORS)
    return _name(author.value("name", "atom:name", "email", "atom:email") or _inner_text(author)) if author else None


def _date_text(date: Element) -> str:
    """Prefers the attribute of HTML's `time`, whose text is mostly without its zone."""
    return next((time.attribute("datetime") for time in date.all("time")), "") or _inner_text(date)


def _inner_text(element: Element) -> str:
    """Looks into the HTML in which templates, such as Drupal's, wrap a value."""
    wrappers = element.all("a", "div", "span", "time")
    return element.text or next(filter(None, map(_inner_text, wrappers)), "")


def _ttl(channel: Element) -> float | None:
    if _COUNT.fullmatch(minutes := channel.value("ttl")):
        return 60.0 * int(minutes)
    period, frequency = channel.value("sy:updateperiod"), channel.value("sy:updatefrequency")
    if (period or frequency) and (seconds := _PERIODS.get(period.lower() or "daily")):
        return seconds / (int(frequency) if _COUNT.fullmatch(frequency) else 1)
    return None


def _json_feed(data: bytes, url: str) -> Feed | None:
    if b"jsonfeed.org" not in data:
        return None
    if len(data) > _DENSE_JSON_BYTES and sum(map(_JSON_STRING.sub(b"", data).count, (b",", b"[", b"{"))) > MAX_TAGS:
        data = data[:_DENSE_JSON_BYTES]
    feed, is_cut = _json(_ESCAPE.sub(lambda escape: escape[1] or rb"\ufffd", data))
    if "jsonfeed.org" not in _string(feed, "version") or not isinstance(entries := feed.get("items"), list):
        return None
    author = _json_author(feed)
    whole = entries[:-1] if is_cut else entries
    items, more = _listed((repr(entry).encode(), _json_item(entry, author, url)) for entry in whole)
    return Feed(_name(_string(feed, "title")), None, items, more or is_cut)


def _json(data: bytes) -> tuple[Any, bool]:
    """Returns as much as can be read, and whether that was less than all."""
    for is_cut in (False, True):
        with suppress(ValueError):
            return from_json(data, allow_partial=is_cut), is_cut
    return None, True


def _json_item(entry: Any, feed_author: str | None, base: str) -> Item | None:
    identifier = _string(entry, "id")
    attachments = entry.get("attachments") if isinstance(entry, dict) else None
    files = attachments if isinstance(attachments, list) else []
    return _item(
        identifier,
        _link([_string(entry, "url"), _string(entry, "external_url")], base) or _link([identifier], None),
        _name(_string(entry, "title")),
        _json_author(entry) or feed_author,
        [_string(entry, "date_published")],
        [_string(entry, "date_modified")],
        _string(entry, "content_html") or _string(entry, "content_text") or _string(entry, "summary"),
        _enclosures(((_string(file, "url"), _string(file, "mime_type")) for file in files), base),
    )


def _json_author(parent: Any) -> str | None:
    if not isinstance(parent, dict):
        return None
    authors = parent.get("authors")
    return _name(_string(authors[0] if authors and isinstance(authors, list) else parent.get("author"), "name"))


def _string(parent: Any, key: str) -> str:
    value = parent.get(key) if isinstance(parent, dict) else None
    return str(value) if type(value) in (str, int) else ""


def _item(
    identifier: str,
    link: str,
    title: str | None,
    author: str | None,
    published: list[str],
    updated: list[str],
    content: str,
    enclosures: tuple[Enclosure, ...],
) -> Item | None:
    if not (identifier or link or title or content or enclosures):
        return None
    if not (identifier := identifier or link) or len(identifier) > MAX_LINE:
        said = f"{title}\n{''.join(published[:1])}\n{content}" if title or content or identifier else enclosures[0].url
        identifier = "sha256:" + hashlib.sha256((identifier or said).encode()).hexdigest()
    url, _, fragment = link.partition("#")
    dates = _first_date(published), _first_date(updated)
    return Item(identifier, url or None, title, author, *dates, content or None, fragment or None, enclosures)


def _link(references: list[str], base: str | None) -> str:
    """Returns the first that is a web address, as its canonical URL and its fragment."""
    for reference in references:
        if url := _url(reference, base):
            fragment = reference.strip().partition("#")[2][:MAX_LINE]
            return f"{url}#{fragment}" if fragment else url
    return ""


def _first_date(texts: list[str]) -> float | None:
    return next((date for date in map(read_date, texts[:3]) if date is not None), None)


def _enclosures(files: Iterable[tuple[str, str]], base: str) -> tuple[Enclosure, ...]:
    found: dict[str, Enclosure] = {}
    for reference, declared_type in islice(files, MAX_ENCLOSURES + 1):
        if url := _url(reference, base):
            found.setdefault(url, Enclosure(url, _line(declared_type)))
    return tuple(found.values())


def _listed(entries: Iterable[tuple[bytes, Item | None]]) -> tuple[list[Item], bool]:
    """Returns the items, and whether a limit cut them. Only one whose source is that of an earlier one is left out."""
    found: dict[bytes, Item] = {}
    characters, is_cut = 0, False
    for count, (source, item) in enumerate(entries):
        if count == MAX_ITEMS or characters > MAX_FEED_BYTES:
            return list(found.values()), True
        if item is None:
            continue
        content = item.content and item.content[:MAX_VALUE_BYTES]
        kept = msgspec.structs.replace(item, content=content, enclosures=item.enclosures[:MAX_ENCLOSURES])
        is_cut |= kept != item
        found.setdefault(hashlib.sha256(source).digest(), kept)
        # A long base is repeated in each URL.
        characters += len(kept.url or "") + sum(len(file.url) for file in kept.enclosures)
    return list(found.values()), is_cut


def _name(text: str) -> str | None:
    """Reads a title or an author. Much software escapes these for HTML, and then again for the feed."""
    return _line(unescaped(text[: 4 * MAX_LINE]))


def _line(text: str) -> str | None:
    return " ".join(text[: 4 * MAX_LINE].split())[:MAX_LINE] or None


def _url(reference: str, base: str | None) -> str | None:
    return canonical_href(reference, base) if reference else None
