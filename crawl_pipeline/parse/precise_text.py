"""A page's article, as trafilatura finds it.

Small pages can be made that keep trafilatura busy for minutes, so it runs in a child process, which alone imports it.
"""

import atexit
import warnings
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.parse.blocks import NEW_LINE, flowing_blocks, preformatted_blocks
from crawl_pipeline.parse.isolation import Isolated, ParserDied

if TYPE_CHECKING:
    from lxml.etree import _Element

#: An honest page of this size takes about a second, so its text never depends on the speed of the machine.
MAX_TAGS, MAX_BYTES = 20_000, 4_000_000
MAX_CPU_SECONDS, MAX_MEMORY = 10, 2**30

_WITHIN_A_WORD = frozenset({"hi", "ref", "del"})
_WITHIN_A_BLOCK = _WITHIN_A_WORD | {"cell", "lb"}


def precise_blocks(markup: bytes) -> list[str]:
    """Returns the article's headings and paragraphs, or none if the page is beyond a limit."""
    if len(markup) > MAX_BYTES or markup.count(b"<") > MAX_TAGS:
        return []
    try:
        return TRAFILATURA(markup)
    except ParserDied:
        return []


def _article(markup: bytes) -> list[str]:
    trafilatura = _trafilatura()
    if (tree := trafilatura.load_html(markup.decode(errors="replace"))) is None:
        return []
    for cell in tree.iter("td", "th"):  # It would make a cell for every place that one spans.
        for span in ("colspan", "rowspan"):
            cell.attrib.pop(span, None)
    for time in tree.findall(".//p//time"):  # It would drop the date from a sentence.
        time.tag = "span"
    try:
        found = trafilatura.bare_extraction(tree, fast=True, include_comments=False, prune_xpath="//body//*[@hidden]")
        return [] if found is None or _is_whole_page(found.body) else list(_blocks_under(found.body))
    except (RecursionError, MemoryError):
        return []


TRAFILATURA = Isolated(_article, MAX_CPU_SECONDS, MAX_MEMORY)
atexit.register(TRAFILATURA.close)


@cache
def _trafilatura() -> ModuleType:
    try:
        with warnings.catch_warnings(action="ignore"):  # Its downloader, which is never used, misses a SOCKS library.
            import trafilatura
    except ImportError as error:  # or else every page would pass for one without an article
        raise OwnFault(f"`text: precise` needs trafilatura, which cannot be loaded: {error}") from None
    return trafilatura


def _is_whole_page(body: "_Element") -> bool:
    """Says whether trafilatura gave up, and returned every line of the page as one paragraph."""
    return len(body) == 1 and body[0].tag == "p" and len(body[0]) == 0 and "\n" in (body[0].text or "").strip()


def _blocks_under(element: "_Element") -> Iterator[str]:
    """Reads trafilatura's tree. A table's row is one block."""
    if element.tag == "code" or element.get("rend") == "pre":
        yield from preformatted_blocks(_text_of(element))
        return
    run = [element.text or ""]
    for child in element:
        is_inline_code = child.tag == "code" and element.tag != "body" and "\n" not in _text_of(child).strip()
        if child.tag in _WITHIN_A_BLOCK or is_inline_code:
            run.append(_text_of(child))
        else:
            yield from flowing_blocks("".join(run))
            yield from _blocks_under(child)
            run = []
        run.append(child.tail or "")
    yield from flowing_blocks("".join(run))


def _text_of(element: "_Element") -> str:
    text = (element.text or "") + "".join(_text_of(child) + (child.tail or "") for child in element)
    if element.tag == "lb":
        return NEW_LINE + text
    return text if element.tag in (*_WITHIN_A_WORD, "code") or element.get("rend") == "pre" else f" {text} "
