"""Lists of links in Markdown (CommonMark), such as an "awesome list"."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from crawl_pipeline.seeds.cells import HEAD_ROWS, Cells, CellTable, seems_address
from crawl_pipeline.seeds.delimited import most_addresses
from crawl_pipeline.seeds.exports import attributes_of, link_table, without_comments
from crawl_pipeline.seeds.several import starts_with_address

if TYPE_CHECKING:
    from markdown_it.token import Token

_LINK = r"\]\( ?<?(?:https?://|feed:|www\.)|\]: https?://|<https?://"
_LINE_WITH_LINK = re.compile(rf"\s*+(?:[-*+]\s.*https?://|(?=[-*+>|#\[<_]|\d+[.)]\s|[^,;\t\[]*+\[).*(?:{_LINK}))", re.I)
_HAS_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:|//", re.I)
_BARE_URL = re.compile(
    r"(?:\b(?:https?|feed)://|(?<![\w.@/-])www\.)(?:[^\s<>|()\[\]\"]|[(\[][^\s()\[\]]*+[)\]])++", re.I
)
_MARKS = "*_~ "


def is_markdown(start: str) -> bool:
    """Says whether more of a text's first lines are Markdown with a link than are rows with an address."""
    lines = start.splitlines()[:HEAD_ROWS]
    linked = sum(bool(_LINE_WITH_LINK.match(line[:2000])) for line in lines)
    return linked > 0 and linked > most_addresses(lines)


def read_markdown(text: str, column: int | str | None) -> CellTable:
    notes = Counter[str]()
    rows = list(_links(text, notes))
    table = link_table("Markdown", ["url", "title", "section"], rows, column)
    table.notes += notes
    return table


def _links(text: str, notes: Counter[str]) -> Iterator[Cells]:
    from markdown_it import MarkdownIt  # Few lists need it.

    # These rules would hide links that are indented too far or follow a tag, or take the "_" out of a bare URL.
    parser = MarkdownIt("commonmark", {"maxNesting": 50}).disable(["code", "html_block", "emphasis"])
    parser.normalizeLink = str  # type: ignore[assignment,method-assign]
    found: dict[str, Any] = {}
    section, used, earlier = "", set(), ["", ""]
    for block in parser.parse(without_comments(text).replace("\xa0", " "), found):
        inline = block.children or []
        if earlier[-1] == "heading_open":
            section = "".join(token.content for token in inline if token.type != "html_inline").strip(_MARKS)[:200]
        elif block.type == "fence" and (count := len(_BARE_URL.findall(block.content))):
            notes["URLs in blocks of code, passed over"] += count
        links = list(_inline_links(inline))
        if not links and earlier[-2] == "list_item_open" and inline:
            first = block.content.split()[0].strip("*_`,;:")
            if seems_address(first) and starts_with_address(first):
                links = [(first, "")]
            else:
                notes["items without a link, passed over"] += 1
        for url, title in links:
            used.add(url)
            if _HAS_SCHEME.match(url) or starts_with_address(url):
                yield [url, " ".join(title.split()).strip(_MARKS), section]
            else:
                notes["links within the document or its folder, passed over"] += 1
        used.update(str(token.attrs["src"]) for token in inline if token.type == "image")
        earlier = [earlier[-1], block.type]
    for label, definition in found.get("references", {}).items():
        if definition["href"] not in used and starts_with_address(definition["href"]):
            yield [definition["href"], definition["title"] or label.lower(), ""]


def _inline_links(tokens: list["Token"]) -> Iterator[tuple[str, str]]:
    """Yields each link's target and text, and each URL that is written bare. An image is no link."""
    target, title = None, list[str]()
    for token in tokens:
        tag = token.content[:3].lower() if token.type == "html_inline" else ""
        if target is not None and (token.type == "link_close" or tag in ("</a", "<a ")):
            yield target, "".join(title)
            target = None
        if token.type == "link_open" or tag == "<a ":
            target, title = attributes_of(token.content).get("href") if tag else str(token.attrs["href"]), []
        elif target is not None and not tag:
            title.append(token.content or " ")
        elif token.type in ("text", "code_inline"):
            yield from ((url.rstrip(".,;:!?'*"), "") for url in _BARE_URL.findall(token.content))
    if target is not None:
        yield target, "".join(title)
