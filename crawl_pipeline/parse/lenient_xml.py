"""Reads XML as sites really write it, one record at a time.

A recovering XML parser drops the `&b` of `?a=1&b=2`, which is the commonest fault of sitemaps and changes the URL.
This reader keeps it. It knows nothing of DTDs, so no entity is ever expanded or fetched.
"""

import html.entities
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from crawl_pipeline.parse.charsets import to_utf8, xml_charset
from crawl_pipeline.parse.namespaces import Namespaces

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


@dataclass(slots=True, eq=False)
class Element:
    """One XML element, with its children."""

    name: str  #: as `Namespaces` gives it, whatever prefix was written
    tag: bytes = b""  #: as written, in lower case
    namespaces: Namespaces = field(default_factory=Namespaces)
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
        """Returns the value of an attribute, or no text. A name such as `:about` fits any prefix, and none."""
        for written, value in _attributes(self.raw_attributes) if self.raw_attributes else ():
            if written == name or (name[0] == ":" and f":{written}".endswith(name)):
                return value
        return ""

    def all(self, *names: str) -> list["Element"]:
        """Returns the children of these names, in the order of the names."""
        found = [child for child in self.children if child.name in names]
        return sorted(found, key=lambda child: names.index(child.name)) if len(found) > 1 else found

    def child(self, *names: str) -> "Element | None":
        """Returns the first child with any content, trying these names in order."""
        for child in self.all(*names):
            if child.children or child.text:
                return child
        return None

    def value(self, *names: str) -> str:
        child = self.child(*names)
        return child.text if child else ""


class XmlReader:
    """Reads one body: `find_root` says what kind of document it is, and `records` then yields its entries."""

    def __init__(self, body: bytes, content_type: str | None = None) -> None:
        self.data = to_utf8(body, content_type, xml_charset)[0]
        self.truncated = False
        self.root = Element("")  #: while `records` runs, it gathers the elements that are in no record

    def find_root(self, names: Collection[str]) -> str | None:
        """Looks past the warnings that server software prints first, but not into an HTML page."""
        for token in _TOKEN.finditer(self.data, 0, 65_536):
            tag = (token[2] or b"").lower()
            name = tag.decode().rpartition(":")[2]
            if name in ("html", "head", "body") or token[0][:14].lower() == b"<!doctype html":
                break
            if name in names and not token[1]:
                namespaces = Namespaces.of_root(tag.decode(), _attributes(token[3]))
                self.root = Element(name, tag, namespaces, token[3], token.end())
                return name
        return None

    def markup(self, element: Element) -> str:
        """Returns what stands between an element's tags, as written."""
        self.truncated |= element.end - element.start > MAX_VALUE_BYTES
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
            if start > position:
                self._add_text(top, position, data[position:start], is_escaped=True)
            if cdata:
                self._add_text(top, start, cdata, is_escaped=False)
            position = token.end()
            if raw_name is None:
                continue
            tag, namespaces = raw_name.lower(), top.namespaces
            if b"xmlns" in attributes:
                is_container = tag == b"channel" or (record is None and tag.decode() in names)
                namespaces = namespaces.within(_attributes(attributes), default_is_own=is_container)
            name = namespaces.name_of(tag)
            # The <url> of an extension, inside a <url>, is not the next record.
            starts_record = name in names and not closing and (record is None or record is top or top.name == "loc")
            ending = tag if closing else record.tag if starts_record and record else None
            if ending and (top.tag == ending or any(element.tag == ending for element in stack)):
                while len(stack) > 1:
                    closed = stack.pop()
                    closed.end = start
                    if closed is record:
                        yield closed
                        record, kept = None, kept_outside
                    if closed.tag == ending:
                        break
            if closing:
                continue
            element = Element(name, tag, namespaces, attributes, position)
            if starts_record and not attributes.endswith(b"/"):
                record, kept, kept_outside = element, 0, kept
            elif (kept := kept + 1) <= MAX_ELEMENTS_PER_RECORD or not stack[-1].children:
                stack[-1].children.append(element)
            elif stack[-1] is record:  # Long markup in one of its values must not cost it the values that follow.
                if len(record.children) < MAX_ELEMENTS_PER_RECORD:
                    record.children.append(element)
                else:
                    self.truncated = True
            if element is record or (len(stack) < MAX_DEPTH and not attributes.endswith(b"/")):
                stack.append(element)
        if record is not None:  # The file was cut short. Only the values that were closed are whole.
            self.truncated = True
            for element in stack[stack.index(record) :]:
                element.parts.clear()
            yield record

    def _add_text(self, element: Element, start: int, raw: bytes, *, is_escaped: bool) -> None:
        has_room = start - element.start < MAX_VALUE_BYTES or not element.parts
        if has_room:
            kept = raw[:MAX_VALUE_BYTES]
            element.parts.append(_unescaped(kept) if is_escaped else kept.decode(errors="replace"))
        # What stands between a long document's records is no value.
        if len(raw) > MAX_VALUE_BYTES or not (has_room or element.children or raw.isspace()):
            self.truncated = True


def unescaped(text: str) -> str:
    """Decodes the references that end in a semicolon. In `?a=1&copy=2` there is none."""
    return _REFERENCE.sub(_character, text) if "&" in text else text


def _attributes(raw: bytes) -> Iterator[tuple[str, str]]:
    for found in _ATTRIBUTE.finditer(raw, 0, 32_768):
        yield found[1].decode().lower(), _unescaped(found[2] or found[3] or found[4] or b"").strip()


def _unescaped(raw: bytes) -> str:
    return unescaped(raw.decode(errors="replace"))


def _character(reference: re.Match[str]) -> str:
    if reference[0][1] == "#":
        return html.unescape(reference[0])
    return html.entities.html5.get(reference[0][1:], reference[0])
