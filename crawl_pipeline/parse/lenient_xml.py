"""Reads XML as sites really write it, one record at a time.

A recovering XML parser drops the `&b` of `?a=1&b=2`, which is the commonest fault of sitemaps and changes the URL.
This reader keeps it. It knows nothing of DTDs, so no entity is ever expanded or fetched.
"""

import html.entities
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from crawl_pipeline.parse.charsets import to_utf8, xml_charset

MAX_TAGS = 3_000_000
MAX_DEPTH = 32
MAX_ELEMENTS_PER_RECORD = 2_000
MAX_VALUE_BYTES = 1_000_000

_TOKEN = re.compile(
    rb"""<(?:(/?)([A-Za-z_][\w.:-]*+)((?:"[^"<]*+"|'[^'<]*+'|[^<>])*+)>"""
    rb"|!\[CDATA\[(.*?)(?:\]\]>|\Z)|!--.*?(?:-->|\Z)|[!?][^<>]*+>?)",
    re.S,
)
_ATTRIBUTE = re.compile(rb"""([\w.:-]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s"']*+)))?""")
_REFERENCE = re.compile(r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});")


@dataclass(slots=True)
class Element:
    """One XML element, with its children."""

    name: str  #: in lower case, with its prefix unless that is the root's
    raw_attributes: bytes = b""
    start: int = 0
    end: int = 0
    parts: list[str] = field(default_factory=list)
    children: list["Element"] = field(default_factory=list)

    @property
    def text(self) -> str:
        """Its own text, without that of its children."""
        return "".join(self.parts).strip()

    def attribute(self, name: str) -> str:
        for found in _ATTRIBUTE.finditer(self.raw_attributes, 0, 32_768):
            if found[1].lower() == name.encode():
                return _unescaped(found[2] or found[3] or found[4] or b"").strip()
        return ""

    def child(self, *names: str) -> "Element | None":
        """Returns the first child with any content, trying these names in order."""
        return next((c for name in names for c in self.children if c.name == name and (c.children or c.text)), None)

    def value(self, *names: str) -> str:
        child = self.child(*names)
        return child.text if child else ""


class XmlReader:
    """Reads one body: `find_root` says what kind of document it is, and `records` then yields its entries."""

    def __init__(self, body: bytes, content_type: str | None = None) -> None:
        self.data = to_utf8(body, content_type, xml_charset)[0]
        self.truncated = False
        self.root = Element("")  #: while `records` runs, it gathers the elements that are in no record
        self._prefix = ""

    def find_root(self, names: Collection[str]) -> str | None:
        """Looks past the warnings that server software prints first, but not into an HTML page."""
        for token in _TOKEN.finditer(self.data, 0, 65_536):
            prefix, colon, name = (token[2] or b"").decode().lower().rpartition(":")
            if name in ("html", "head", "body") or token[0][:14].lower() == b"<!doctype html":
                break
            if name in names and not token[1]:
                self.root, self._prefix = Element(name, token[3], token.end()), prefix + colon
                return name
        return None

    def markup(self, element: Element) -> str:
        """Returns what stands between an element's tags, as written."""
        return self.data[element.start : min(element.end, element.start + MAX_VALUE_BYTES)].decode(errors="replace")

    def records(self, names: Collection[str]) -> Iterator[Element]:
        """Returns the elements of these names. One left open ends where the next starts, or with its parent."""
        data, stack, position = self.data, [self.root], self.root.start
        record: Element | None = None
        kept = kept_outside = 0
        for count, token in enumerate(_TOKEN.finditer(data, position)):
            if count == MAX_TAGS:
                self.truncated = True
                return
            start, top = token.start(), stack[-1]
            closing, raw_name, attributes, cdata = token.groups()
            if start - top.start < MAX_VALUE_BYTES or not top.parts:
                if start > position:
                    top.parts.append(_unescaped(data[position : min(start, position + MAX_VALUE_BYTES)]))
                if cdata:
                    top.parts.append(cdata[:MAX_VALUE_BYTES].decode(errors="replace"))
            position = token.end()
            if raw_name is None:
                continue
            name = raw_name.decode().lower().removeprefix(self._prefix)
            # The <url> of an extension, inside a <url>, is not the next record.
            starts_record = name in names and not closing and (record is None or record is top or top.name == "loc")
            ending = name if closing else record.name if starts_record and record else None
            if ending and (top.name == ending or any(element.name == ending for element in stack)):
                while len(stack) > 1:
                    closed = stack.pop()
                    closed.end = start
                    if closed is record:
                        yield closed
                        record, kept = None, kept_outside
                    if closed.name == ending:
                        break
            if closing:
                continue
            element = Element(name, attributes, position)
            if starts_record and not attributes.endswith(b"/"):
                record, kept, kept_outside = element, 0, kept
            elif (kept := kept + 1) <= MAX_ELEMENTS_PER_RECORD:
                stack[-1].children.append(element)
            if element is record or (len(stack) < MAX_DEPTH and not attributes.endswith(b"/")):
                stack.append(element)
        if record is not None:  # The file was cut short. Only the values that were closed are whole.
            self.truncated = True
            for element in stack[stack.index(record) :]:
                element.parts.clear()
            yield record


def _unescaped(raw: bytes) -> str:
    text = raw.decode(errors="replace")
    return _REFERENCE.sub(_character, text) if "&" in text else text


def _character(reference: re.Match[str]) -> str:
    if reference[0][1] == "#":
        return html.unescape(reference[0])
    return html.entities.html5.get(reference[0][1:], reference[0])
