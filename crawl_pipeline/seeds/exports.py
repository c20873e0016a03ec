"""What feed readers and browsers export: OPML, and bookmarks as HTML or JSON.

Their markup is often not well-formed, so tags are found by pattern, not by a parser.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from crawl_pipeline.parse.lenient_xml import unescaped
from crawl_pipeline.seeds.cells import Cells, CellTable, Layout, in_batches, named_column
from crawl_pipeline.seeds.files import Unreadable

_OPML_COLUMNS = ["xmlUrl", "htmlUrl", "title", "folder"]
_BOOKMARK_COLUMNS = ["url", "title", "folder"]
_MAX_FOLDER_DEPTH = 20
_ATTRIBUTE = re.compile(r"""(?<![\w:-])([\w:-]{1,40})\s{0,20}=\s{0,20}(?:"([^"]*)"|'([^']*)'|([^\s"'<>]+))""")
_BOOKMARK_TAG = re.compile(r"""<(/?dl|h3|a)\b((?:"[^"\r\n]*+"|[^<>])*+)>?([^<]*+)""", re.IGNORECASE)


def link_table(kind: str, names: list[str], rows: list[Cells], column: int | str | None) -> CellTable:
    """Makes a table of links, whose first column is the address unless `column` says otherwise."""
    if not rows:
        raise Unreadable(f"it is {kind}, but has no links")
    layout = Layout(names, 0, names, 0 if column is None else named_column(names, column), None)
    return CellTable(kind, layout, in_batches(rows, len(names), " "), has_comments=False, is_typed=False)


def read_opml(text: str, column: int | str | None) -> CellTable:
    rows = [row for row in _outlines(without_comments(text)) if row[0] or row[1]]
    if not rows:
        raise Unreadable("no outline in this OPML file has an xmlUrl, url or htmlUrl")
    if column is None or named_column(_OPML_COLUMNS, column) == 0:
        rows = [[row[0] or row[1], *row[1:]] for row in rows]
    return link_table("OPML", _OPML_COLUMNS, rows, column)


def read_bookmarks(text: str, column: int | str | None) -> CellTable:
    """Reads the Netscape format, which every browser exports."""
    rows, folders, heading = [], list[str](), ""
    for found in _BOOKMARK_TAG.finditer(without_comments(text)):
        tag, title = found[1].lower(), " ".join(unescaped(found[3]).split())
        if tag == "h3":
            heading = title[:200]
        elif tag == "dl":
            folders.append(heading)
            heading = ""
        elif tag == "/dl":
            del folders[-1:]
        elif url := attributes_of(found[2]).get("href"):
            rows.append([url, title, _path(folders)])
    return link_table("bookmarks (HTML)", _BOOKMARK_COLUMNS, rows, column)


def read_json_bookmarks(text: str, column: int | str | None) -> CellTable:
    """Reads the file `Bookmarks` of Chrome and its kin, or a backup of Firefox."""
    try:
        top = json.loads(text.strip("\ufeff\0\x1a"))
        roots = top["roots"].values() if isinstance(top.get("roots"), dict) else [top]
        rows = [row for root in roots for row in _json_bookmarks(root, [])]
    except (ValueError, RecursionError):
        raise Unreadable("its JSON is damaged or cut short. Export the bookmarks again") from None
    return link_table("bookmarks (JSON)", _BOOKMARK_COLUMNS, rows, column)


def _json_bookmarks(node: Any, folders: list[str]) -> Iterator[Cells]:
    def text(*keys: str) -> str:
        value = next((node[key] for key in keys if isinstance(node.get(key), str)), "")
        return value.encode(errors="replace").decode()  # A title may end in half an emoji.

    if not isinstance(node, dict):
        return
    if url := text("url", "uri"):
        yield [url, text("name", "title"), _path(folders)]
    if isinstance(children := node.get("children"), list):
        inside = [*folders, text("name", "title")[:200]]
        for child in children:
            yield from _json_bookmarks(child, inside)


def attributes_of(tag: str) -> dict[str, str]:
    attributes: dict[str, str] = {}
    for name, double, single, bare in _ATTRIBUTE.findall(tag):
        attributes.setdefault(name.lower(), unescaped(double or single or bare).strip())
    return attributes


def without_comments(text: str) -> str:
    closed, end, rest = text.rpartition("-->")
    return re.sub(r"<!--.*?(?:-->|\Z)", "", closed + end, flags=re.DOTALL) + rest


def _outlines(text: str) -> Iterator[Cells]:
    folders: list[str] = []
    for outline in re.split(r"<outline\b", text, flags=re.IGNORECASE)[1:]:
        tag, *closed = re.split(r"</outline\s*>", outline, flags=re.IGNORECASE)
        attributes = attributes_of(tag)
        title = attributes.get("title") or attributes.get("text", "")
        feed = attributes.get("xmlurl") or attributes.get("url", "")
        yield [feed, attributes.get("htmlurl", ""), title, _path(folders)]
        if not re.search(r"/\s?>", tag):
            folders.append("" if feed else title[:200])
        del folders[max(0, len(folders) - len(closed)) :]


def _path(folders: list[str]) -> str:
    return "/".join(filter(None, folders[:_MAX_FOLDER_DEPTH]))
