"""What the elements of a page, or of an SVG file, need in order to be shown."""

import re
from html import unescape

from selectolax.lexbor import LexborNode

from crawl_pipeline.parse.charsets import to_utf8, xml_charset
from crawl_pipeline.parse.css import add_css_links
from crawl_pipeline.parse.html import Document, parse_html
from crawl_pipeline.parse.images import LOADERS, Attributes, lazy_attributes_in, lazy_references, srcset_references
from crawl_pipeline.parse.link_list import Link, LinkList
from crawl_pipeline.parse.modules import add_import_map, add_imports

#: The characters that are read of all the modules that stand in one page.
MAX_INLINE_MODULES = 2_000_000
#: Of the names of a page's lazy-loading attributes, so many are looked for on every element.
MAX_LAZY_ATTRIBUTES = 50

_SVG_REFERENCE = (("href", "image"), ("xlink:href", "image"))
#: By element, the attributes that name something to load, each with its kind of link.
_SOURCES = {
    "img": (("src", "image"),),
    "script": (("src", "script"), ("href", "script"), ("xlink:href", "script")),
    "iframe": (("src", "frame"),),
    "frame": (("src", "frame"),),
    "video": (("src", "media"), ("poster", "image")),
    "audio": (("src", "media"),),
    "source": (("src", "media"),),
    "track": (("src", "media"),),
    "embed": (("src", "media"),),
    "object": (("data", "media"),),
    "input": (("src", "image"),),
    **dict.fromkeys(("body", "table", "tr", "td", "th"), (("background", "image"),)),
    **dict.fromkeys(("image", "use", "feImage", "pattern", "linearGradient", "radialGradient"), _SVG_REFERENCE),
}
#: The attributes of SVG that take a `url()`, as the properties of CSS with the same names do.
_PAINTS = ("fill", "stroke", "filter", "mask", "clip-path", "marker-start", "marker-mid", "marker-end")
_IN_SVG = ":is(style,[href],[src]" + "".join(f",[{name}*='(']" for name in ("style", *_PAINTS)) + ")"
_XML_STYLESHEET = re.compile(r"""<\?xml-stylesheet\b[^<>]*?\shref\s*+=\s*+["']([^"'<>]*+)""")


def add_requisites(found: LinkList, node: LexborNode, tag: str, attributes: Attributes) -> None:
    """Adds what one element names in its attributes and styles."""
    if tag in _SOURCES:
        for name, kind in _SOURCES[tag]:
            if name in attributes:
                found.add(attributes[name], kind, _caption(attributes))
        if "srcset" in attributes:
            add_srcset(found, attributes["srcset"])
        if tag == "img" and "data-src" in attributes:  # the commonest way to load lazily, which costs little to find
            _add_lazy(found, tag, {"data-src": attributes["data-src"]}, _caption(attributes))
    elif tag == "style":
        add_css_links(found, node.text(deep=False))
    if style := attributes.get("style"):
        add_css_links(found, style)


def add_lazy_requisites(found: LinkList, document: Document) -> None:
    """Adds what the page's scripts are expected to load from the attributes of its elements."""
    names = lazy_attributes_in(document.markup)
    found.truncated |= len(names) > MAX_LAZY_ATTRIBUTES
    selectors = [*LOADERS, *(f"[{name}]" for name in names[:MAX_LAZY_ATTRIBUTES])]
    for node in document.tree.css(f":is({','.join(selectors)})"):
        attributes = node.attributes
        _add_lazy(found, node.tag or "", attributes, _caption(attributes))


def _add_lazy(found: LinkList, tag: str, attributes: Attributes, caption: str | None) -> None:
    for reference, kind in lazy_references(tag, attributes):
        found.add(reference, kind, caption)


def add_inline_modules(found: LinkList, document: Document) -> None:
    """Adds what the page's import maps name, and what the modules that stand in it import."""
    folders: dict[str, str] = {}
    room = MAX_INLINE_MODULES
    for node in document.tree.css("script[type]"):
        kind = (node.attributes["type"] or "").strip().lower()
        if kind == "importmap":
            folders |= add_import_map(found, node.text(deep=False))
        elif kind == "module":
            source = node.text(deep=False)
            add_imports(found, source[:room], folders)
            found.truncated |= len(source) > room
            room = max(room - len(source), 0)


def add_srcset(found: LinkList, srcset: str | None) -> None:
    for reference in srcset_references(srcset):
        found.add(reference, "image")


def _caption(attributes: Attributes) -> str | None:
    return attributes.get("alt") or attributes.get("title")


def svg_links(body: bytes, content_type: str | None, url: str) -> list[Link]:
    """Reads what an SVG file refers to. The parser of HTML knows SVG, and has our limits on hostile markup."""
    markup, found = to_utf8(body, content_type, xml_charset)[0], LinkList(url)
    for reference in _XML_STYLESHEET.findall(markup[:8192].decode(errors="replace")):
        found.add(unescape(reference), "stylesheet")
    for node in parse_html(markup, "text/html; charset=utf-8", url).tree.css(_IN_SVG):
        attributes = node.attributes
        add_requisites(found, node, node.tag or "", attributes)
        for name in _PAINTS:
            add_css_links(found, attributes.get(name) or "")
    return found.links
