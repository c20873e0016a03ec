"""Who wrote a page, when, and what it is about. Only what the page declares is taken: nothing is guessed."""

from collections.abc import Iterable, Iterator
from html import unescape
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec
from selectolax.lexbor import LexborHTMLParser

from crawl_pipeline.parse.dates import read_date

MAX_AUTHOR, MAX_DESCRIPTION = 1_000, 5_000
MAX_METAS = 1_000
_MAX_THINGS, _MAX_VALUES, _MAX_DATE = 1_000, 100, 100

# The names of meta tags, the most trusted first.
_AUTHORS = ("citation_author", "author", "dc.creator", "dcterms.creator", "article:author", "parsely-author")
_DATES = (
    *("article:published_time", "citation_publication_date", "citation_date", "dcterms.issued", "dc.date.issued"),
    *("datepublished", "parsely-pub-date", "pubdate", "dc.date", "date"),
)
_DESCRIPTIONS = ("description", "og:description", "twitter:description", "dc.description", "dcterms.abstract")
# The same in microdata and microformats.
_AUTHOR_ELEMENTS = "[itemprop=author],a[rel=author],.p-author"
_DATE_ELEMENTS = "[itemprop=datePublished],time[pubdate],time.published,time.dt-published"
#: What JSON-LD describes besides the page, with authors and dates of its own.
_OTHER_THINGS = ("Comment", "Review", "ImageObject", "WebSite", "Organization", "Person")

Metas = dict[str, list[str]]


class Metadata(NamedTuple):
    author: str | None
    published: float | None
    description: str | None


def metas_of(tree: LexborHTMLParser) -> Metas:
    """Returns the contents of the meta tags, by their lower-case names."""
    metas: Metas = {}
    for meta in tree.tags("meta")[:MAX_METAS]:
        said = meta.attributes
        if content := said.get("content"):
            for name in {said.get("name"), said.get("property"), said.get("http-equiv")}:
                if name:
                    metas.setdefault(name.strip().lower(), []).append(content)
    return metas


def metadata_of(tree: LexborHTMLParser, metas: Metas, json_ld: list[str]) -> Metadata:
    """Takes each value from the meta tags, else from JSON-LD, else from marked elements."""
    things = list(islice(_things(json_ld), _MAX_THINGS))
    own = [thing for thing in things if thing.get("@type") not in _OTHER_THINGS]
    names = {thing["@id"]: thing.get("name") for thing in things if isinstance(thing.get("@id"), str)}

    def tagged(keys: Iterable[str]) -> Iterator[str]:
        return (value for key in keys for value in metas.get(key, ()))

    def stated(key: str) -> Iterator[str]:
        return (unescape(value[:MAX_DESCRIPTION]) for thing in own if isinstance(value := thing.get(key), str))

    authors = chain(
        (metas.get(key, []) for key in _AUTHORS),
        (_names(thing.get("author"), names) for thing in own),
        ([name] for name in _marked(tree, _AUTHOR_ELEMENTS)),
    )
    dates = islice(chain(tagged(_DATES), stated("datePublished"), _marked(tree, _DATE_ELEMENTS)), 10)
    descriptions = chain(tagged(_DESCRIPTIONS), stated("description"))
    return Metadata(
        next(filter(None, map(_joined, authors)), None),
        next((time for date in dates if (time := read_date(one_line(date, _MAX_DATE))) is not None), None),
        next(filter(None, (one_line(text, MAX_DESCRIPTION) for text in descriptions)), None),
    )


def one_line(text: str, most: int) -> str:
    return " ".join(text.lstrip()[: 10 * most].split())[:most]


def _things(json_ld: list[str]) -> Iterator[dict[str, Any]]:
    for script in json_ld:
        for top in _listed(msgspec.json.decode(script)):
            if isinstance(top, dict):
                inner = *_listed(top.get("mainEntity")), *_listed(top.get("@graph"))
                yield from (thing for thing in (top, *inner) if isinstance(thing, dict))


def _names(authors: object, by_id: dict[str, object]) -> list[str]:
    """Reads schema.org's `author`: names, persons, or references to persons."""
    found = (
        author.get("name") or by_id.get(str(author.get("@id"))) if isinstance(author, dict) else author
        for author in _listed(authors)[:_MAX_VALUES]
    )
    return [unescape(name[:MAX_AUTHOR]) for name in found if isinstance(name, str)]


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _marked(tree: LexborHTMLParser, selector: str) -> Iterator[str]:
    """Yields the value of the first such element. Later ones belong to comments and teasers."""
    if node := tree.css_first(selector):
        node = node.css_first("[itemprop=name],.p-name") or node
        yield node.attributes.get("content") or node.attributes.get("datetime") or node.text()


def _joined(authors: list[str]) -> str:
    names = (one_line(author, MAX_AUTHOR) for author in authors[:_MAX_VALUES])
    # `article:author` is often the address of a profile.
    return "; ".join(dict.fromkeys(name for name in names if name and "://" not in name))[:MAX_AUTHOR]
