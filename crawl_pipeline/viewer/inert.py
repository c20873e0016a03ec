"""A captured page, written anew from the elements and attributes that cannot act.

A sandbox and a security policy stop scripts and loads, but not a click on a link, nor a browser's early lookups and
connections. So no address is left in the markup. Every `<` in the result begins a tag that was written here, and
however a browser parses it, it finds no other elements.
"""

# ruff: noqa: SIM905  (a list of words reads better than a column of strings)

import re
from collections.abc import Iterable, Iterator
from html import escape

from selectolax.lexbor import LexborNode

from crawl_pipeline.parse.html import Document
from crawl_pipeline.parse.images import lazy_references, srcset_references
from crawl_pipeline.policy.urls import canonical_href
from crawl_pipeline.viewer.requisites import NOTHING, ArchivedRequisites

_VOID = frozenset("br col hr img input wbr".split())
_KEPT = _VOID | frozenset(
    """a abbr address article aside b bdi bdo big blockquote body button caption center cite code colgroup dd del
    details dfn dialog div dl dt em fieldset figcaption figure font footer h1 h2 h3 h4 h5 h6 head header hgroup html i
    ins kbd label legend li main mark menu nav nobr ol optgroup option p picture pre q rp rt ruby s samp section select
    small span strike strong sub summary sup table tbody td textarea tfoot th thead time tr tt u ul var
    svg circle clippath defs ellipse g line lineargradient path polygon polyline radialgradient rect stop symbol text
    tspan use""".split()
)
_RENAMED = {"form": "div", "plaintext": "pre", "xmp": "pre", "listing": "pre"}
#: These go with their content. Any other element leaves its content in its place.
_DROPPED = frozenset("iframe noembed noframes script template title".split())
_CUSTOM = re.compile(r"[a-z][a-z0-9]*-[a-z0-9-]*")
_ATTRIBUTES = frozenset(
    """align alt bgcolor border cellpadding cellspacing checked class color cols colspan dir disabled face height hidden
    id lang open placeholder role rows rowspan selected size span start title type valign value width
    clip-rule cx cy d fill fill-rule offset opacity points r rx ry stop-color stroke stroke-linecap stroke-linejoin
    stroke-width transform viewbox x x1 x2 y y1 y2""".split()
)
_DOCTYPE = re.compile(rb"<!doctype\s+html", re.IGNORECASE)


def inert_page(page: Document, requisites: ArchivedRequisites) -> str:
    doctype = "<!doctype html>" if _DOCTYPE.search(page.markup, 0, 2048) else ""
    return doctype + "".join(_Rewriter(page, requisites).pieces())


class _Rewriter:
    def __init__(self, page: Document, requisites: ArchivedRequisites) -> None:
        self._root, self._requisites = page.tree.root, requisites
        base = page.tree.css_first("base[href]")
        self._base = (base and canonical_href(base.attributes["href"] or "", page.url)) or page.url

    def pieces(self) -> Iterator[str]:
        waiting: list[LexborNode | str] = [self._root] if self._root else []  # nodes, and the end tags after them
        while waiting:
            node = waiting.pop()
            if isinstance(node, str):
                yield node
            elif (tag := (node.tag or "-").lower()) == "-text":
                yield escape(node.text_content or "", quote=False)
            elif tag in ("style", "link"):
                yield self._style(node)
            elif tag not in _DROPPED and not tag.startswith("-"):
                if (tag := _RENAMED.get(tag, tag)) in _KEPT or _CUSTOM.fullmatch(tag):
                    attributes = "".join(f' {name}="{escape(value)}"' for name, value in self._attributes(tag, node))
                    yield f"<{tag}{attributes}>"
                    waiting.append("" if tag in _VOID else f"</{tag}>")
                waiting += reversed(list(node.iter(include_text=True)))

    def _style(self, node: LexborNode) -> str:
        given = {name: value or "" for name, value in node.attributes.items()}
        if node.tag == "style":
            css = self._requisites.css(node.text(deep=False), self._base)
        elif given.get("rel", "").lower().split() == ["stylesheet"]:
            css = self._requisites.stylesheet(given.get("href", ""), self._base)
        else:
            return ""
        css = css.replace("<", "\\3c ")
        return f'<style media="{escape(given.get("media", "all"))}">{css}</style>'

    def _attributes(self, tag: str, node: LexborNode) -> Iterator[tuple[str, str]]:
        given = {name.lower(): value or "" for name, value in node.attributes.items()}
        reference = given.get("href", given.get("xlink:href"))
        if tag == "a" and reference is not None:
            yield from (("href", "#"), ("title", reference))
        elif tag == "use" and reference and reference.startswith("#"):
            yield "href", reference
        # No script will load a lazy picture here, nor undo the style that hides it until then.
        lazy = self._first_archived(reference for reference, kind in lazy_references(tag, given) if kind == "image")
        if tag == "img":
            usual = [given.get("src", ""), *srcset_references(given.get("srcset"))]
            yield "src", lazy or self._first_archived(filter(None, usual)) or NOTHING
        if lazy:
            shown = "opacity:1" if tag == "img" else f'background-image:url("{lazy}")'
            given["style"] = f"{given.get('style', '')};{shown}"
        for name, value in given.items():
            if name in ("style", "fill", "stroke"):
                yield name, self._requisites.css(value, self._base)
            elif name in _ATTRIBUTES:
                yield name, value

    def _first_archived(self, references: Iterable[str]) -> str | None:
        embedded = (self._requisites.embedded(reference, self._base) for reference in references)
        return next((address for address in embedded if address != NOTHING), None)
