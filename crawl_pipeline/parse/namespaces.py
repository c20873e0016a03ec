"""Names XML elements by their namespace (Namespaces in XML 1.0), whatever prefix a document gave it."""

import re
from collections.abc import Iterable
from typing import Self

_OWN, _FOREIGN = "", "?"
_REMEMBERED = 500

#: The prefix under which each namespace's elements are known here. Those of RSS and sitemaps have none.
_PREFIXES = {
    "purl.org/rss/1.0": _OWN,
    "my.netscape.com/rdf/simple/0.9": _OWN,
    "channel.netscape.com/rdf/simple/0.9": _OWN,
    "backend.userland.com/rss2": _OWN,
    "sitemaps.org/schemas/sitemap/0.9": _OWN,
    "w3.org/2005/atom": "atom",
    "purl.org/atom/ns": "atom",
    "purl.org/dc/elements/1.0": "dc",
    "purl.org/dc/elements/1.1": "dc",
    "purl.org/dc/terms": "dcterms",
    "purl.org/rss/1.0/modules/content": "content",
    "purl.org/rss/1.0/modules/syndication": "sy",
    "purl.oclc.org/net/rss_2.0/enc": "enc",
    "search.yahoo.com/mrss": "media",
    "video.search.yahoo.com/mrss": "media",
    "rssboard.org/media-rss": "media",
    "itunes.com/dtds/podcast-1.0.dtd": "itunes",
    "google.com/schemas/play-podcasts/1.0": "googleplay",
}
#: A prefix that was never declared is taken at its word, or as its usual meaning.
_UNDECLARED = {"a10": "atom", "atom10": "atom", "syn": "sy"}
# Publishers retype namespaces, and vary these parts.
_VARIES = re.compile(r"^https?://(?:www\.)?|[/#]{1,2}$")


class Namespaces:
    """The declarations that hold inside one element."""

    __slots__ = ("_declared", "_names", "_outer", "_own")

    def __init__(self, outer: "Namespaces | None" = None) -> None:
        self._outer = outer
        self._own: frozenset[str] = outer._own if outer else frozenset()  #: the namespaces of the document's format
        self._declared: dict[str, str] = {}
        self._names: dict[bytes, str] = {}

    @classmethod
    def of_root(cls, tag: str, attributes: Iterable[tuple[str, str]]) -> Self:
        root = cls()
        root._declare(attributes)
        prefix = tag.rpartition(":")[0]
        root._own = frozenset({root._declared.get(prefix, prefix), root._declared.get("", _OWN)})
        if tag.endswith("feed"):
            root._own |= {"atom"}
        return root

    def within(self, attributes: Iterable[tuple[str, str]], *, default_is_own: bool) -> "Namespaces":
        """Returns those of a child. On a channel or a record, any default namespace is taken for the format's."""
        inner = Namespaces(self)
        inner._declare(attributes)
        if default_is_own:
            inner._own |= {inner._declared.get("", _OWN)}
        return inner

    def name_of(self, tag: bytes) -> str:
        """Returns `title` for the format's own element, and the likes of `dc:title` for that of an extension."""
        if (name := self._names.get(tag)) is None:
            prefix, _, local = tag.decode().rpartition(":")
            namespace = self._namespace_of(prefix)
            name = local if namespace == _OWN or namespace in self._own else f"{namespace}:{local}"
            if len(self._names) < _REMEMBERED:
                self._names[tag] = name
        return name

    def _declare(self, attributes: Iterable[tuple[str, str]]) -> None:
        for name, value in attributes:
            declares, _, prefix = name.partition(":")
            if declares == "xmlns" and (value or not prefix):
                uri = _VARIES.sub("", value[:200].lower())
                self._declared[prefix] = _PREFIXES.get(uri, uri and _FOREIGN + uri)

    def _namespace_of(self, prefix: str) -> str:
        if prefix in self._declared:
            return self._declared[prefix]
        return self._outer._namespace_of(prefix) if self._outer else _UNDECLARED.get(prefix, prefix)
