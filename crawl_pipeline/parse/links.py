"""The links of a page, as a browser reads them, and the robots directives on following them."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

import msgspec
from selectolax.lexbor import LexborNode

from crawl_pipeline.parse.directives import robots_directives
from crawl_pipeline.parse.forwards import read_refresh
from crawl_pipeline.parse.html import Document
from crawl_pipeline.parse.images import Attributes
from crawl_pipeline.parse.link_list import REQUISITE_KINDS, Link, LinkList
from crawl_pipeline.parse.requisites import add_inline_modules, add_lazy_requisites, add_requisites, add_srcset
from crawl_pipeline.policy.urls import InvalidUrl, parse

# Each selector is tried on each element. So the commonest elements, which can link only from a style, leave early,
# and the others are known by their attributes, which are fewer than their names.
_CANDIDATES = (
    ":is([style],:not(span,div,li,p)"
    ":is([href]:not(a[href^='#']:not([href^='#/'],[href^='#!']))"
    ",[src],[srcset],[background],[poster],[data-src],object,meta,style))"
)
_RELATIONS = {
    "stylesheet": "stylesheet",
    "modulepreload": "script",
    "canonical": "canonical",
    "sitemap": "sitemap",
    **dict.fromkeys(("icon", "apple-touch-icon", "apple-touch-icon-precomposed", "mask-icon"), "icon"),
    **dict.fromkeys(("next", "prev"), "link"),
}
_PRELOADS = {"style": "stylesheet", "script": "script", "image": "image", "font": "font"}
_PRELOADS |= dict.fromkeys(("audio", "video", "track"), "media")
_FEED_TYPES = frozenset({"application/rss+xml", "application/atom+xml", "application/rdf+xml", "application/feed+json"})
_NODES_IN_LINK_TEXT = 60

_CANONICAL_HEADER = re.compile(r"<([^<>]*+)>[^<]*?;\s?rel=\"?canonical\b", re.I)


class PageLinks(msgspec.Struct, frozen=True):
    """The links of one page, and what it asks of crawlers."""

    links: list[Link]
    canonical: str | None
    noindex: bool
    nofollow: bool  #: when set, so is `nofollow` on every link that is not a requisite
    truncated: bool  #: the page, or its links, went past a limit


def links_of(
    document: Document,
    *,
    strip_params: Collection[str] = (),
    headers: Sequence[tuple[str, str]] = (),
    agent: str = "",
    for_replay: bool = False,
) -> PageLinks:
    """Reads a page's links. `agent` is our product token, which meta tags and X-Robots-Tag headers may address.

    `for_replay` adds the requisites that scripts will load, which can take longer to find than all the rest.
    """
    found = LinkList(document.url.partition("#")[0], document.encoding, strip_params)
    _add_header_links(found, headers)
    nodes = document.tree.css(_CANDIDATES)
    found.base = _base(found.base, nodes)
    robots: list[str] = []
    settled: set[str] = set()
    for node in nodes:
        tag, attributes = node.tag, node.attributes
        if tag == "a" or tag == "area":
            # Most anchors of a long page lead to places in pages that it has named already.
            reference, _, fragment = (attributes.get("href") or "").partition("#")
            if reference not in settled and not _add_anchor(found, node, found.resolve(reference, "link"), "link"):
                settled.add(reference)
            if fragment.startswith(("/", "!")):
                _add_anchor(found, node, found.route(reference, fragment), "route")
            if "style" not in attributes:
                continue
        elif tag == "link":
            _add_link_element(found, attributes)
        elif tag == "meta":
            if _keyword(attributes, "name") in ("robots", agent.lower() or "robots"):
                robots.append(attributes.get("content") or "")
            elif _keyword(attributes, "http-equiv") == "refresh":
                _add_refresh(found, attributes.get("content") or "")
        add_requisites(found, node, tag or "", attributes)
    if for_replay:
        add_lazy_requisites(found, document)
        add_inline_modules(found, document)

    noindex, nofollow = robots_directives(headers, agent, robots)
    links = found.links
    if nofollow:
        links = [Link(link.target, link.text, link.kind, link.kind not in REQUISITE_KINDS) for link in links]
    canonical = next((link.target for link in links if link.kind == "canonical"), None)
    return PageLinks(links, canonical, noindex, nofollow, found.truncated or document.truncated)


def merged_links(plain: PageLinks, rendered: PageLinks) -> PageLinks:
    """Returns the plain page's links, and then those that only the rendered one has."""
    known = {(link.target, link.kind) for link in plain.links}
    added = [link for link in rendered.links if (link.target, link.kind) not in known]
    return PageLinks(
        plain.links + added,
        plain.canonical or rendered.canonical,
        plain.noindex or rendered.noindex,
        plain.nofollow or rendered.nofollow,
        plain.truncated or rendered.truncated,
    )


def _base(url: str, nodes: list[LexborNode]) -> str:
    for node in nodes:
        if node.tag == "base" and "href" in node.attributes:
            try:
                return parse(node.attributes["href"] or "", url).href
            except InvalidUrl:
                break
    return url


def _keyword(attributes: Attributes, name: str) -> str:
    return (attributes.get(name) or "").strip().lower()


def _add_header_links(found: LinkList, headers: Iterable[tuple[str, str]]) -> None:
    for name, value in headers:
        if name.lower() == "refresh":
            _add_refresh(found, value)
        elif name.lower() == "link" and (canonical := _CANONICAL_HEADER.search(value)):
            found.add(canonical[1], "canonical")


def _add_anchor(found: LinkList, node: LexborNode, target: str | None, kind: str) -> bool:
    """Returns whether the anchor had anything to add."""
    if not target or not found.lacks(target, kind):
        return False
    attributes = node.attributes
    text = _anchor_text(node) or attributes.get("alt") or attributes.get("aria-label") or attributes.get("title")
    nofollow = "rel" in attributes and "nofollow" in _keyword(attributes, "rel").replace(",", " ").split()
    found.put(target, kind, text or "", nofollow)
    return True


def _anchor_text(anchor: LexborNode) -> str:
    """Returns an anchor's words, or else those of its image. Anchors can nest, so only the start of each is read."""
    text = alternative = ""
    for node in islice(anchor.traverse(include_text=True), 1, _NODES_IN_LINK_TEXT):
        tag = node.tag
        if tag == "-text":
            if (parent := node.parent) and parent.tag not in ("style", "script"):
                text += node.text_content or ""
        elif tag == "img":
            alternative = alternative or node.attributes.get("alt") or ""
        elif tag in ("br", "div", "p", "li", "h1", "h2", "h3", "h4"):
            text += " "
    return text.strip() or alternative


def _add_link_element(found: LinkList, attributes: Attributes) -> None:
    href, relations = attributes.get("href"), _keyword(attributes, "rel").split()
    for relation in dict.fromkeys(relations):
        kind = _RELATIONS.get(relation)
        if relation == "preload":
            kind = _PRELOADS.get(_keyword(attributes, "as"))
            add_srcset(found, attributes.get("imagesrcset"))
        elif relation == "alternate" and _keyword(attributes, "type").partition(";")[0] in _FEED_TYPES:
            kind = "feed"
        elif relation == "alternate" and "hreflang" in attributes:
            kind = "link"
        if kind:
            found.add(href, kind, attributes.get("title"))


def _add_refresh(found: LinkList, content: str) -> None:
    if refresh := read_refresh(content):
        found.add(refresh.reference, "refresh")
