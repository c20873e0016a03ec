"""Subscription lists. Exports are often not well-formed XML, so outlines are found by pattern, not by a parser."""

import html
import re
from collections.abc import Iterator

from crawl_pipeline.seeds.layout import Cells, Layout, named_column
from crawl_pipeline.seeds.limits import Unreadable
from crawl_pipeline.seeds.tables import CellTable, in_batches

_NAMES = ["xmlUrl", "htmlUrl", "title", "folder"]
_MAX_FOLDER_DEPTH = 20
_ATTRIBUTE = re.compile(r"""(?<![\w:-])([\w:-]{1,40})\s{0,20}=\s{0,20}(?:"([^"]*)"|'([^']*)'|([^\s"'<>]+))""")
# Only references with a semicolon: in a URL whose "&" was not escaped, "&copy=1" is a parameter.
_REFERENCE = re.compile(r"&#?\w{1,32};")


def is_opml(start: str) -> bool:
    return start.startswith("<") and re.search(r"<(opml|outline)\b", start, re.IGNORECASE) is not None


def read_opml(text: str, column: int | str | None) -> CellTable:
    address = 0 if column is None else named_column(_NAMES, column)
    rows = [row for row in _outlines(_without_comments(text.replace("\0", ""))) if row[0] or row[1]]
    if not rows:
        raise Unreadable("no outline in this OPML file has an xmlUrl, url or htmlUrl")
    if address == 0:
        rows = [[row[0] or row[1], *row[1:]] for row in rows]
    layout = Layout(_NAMES, 0, _NAMES, address, None)
    return CellTable("OPML", layout, in_batches(rows, len(_NAMES), " "), has_comments=False)


def _without_comments(text: str) -> str:
    closed, end, rest = text.rpartition("-->")
    return re.sub(r"<!--.*?(?:-->|\Z)", "", closed + end, flags=re.DOTALL) + rest


def _outlines(text: str) -> Iterator[Cells]:
    folders: list[str] = []
    for outline in re.split(r"<outline\b", text, flags=re.IGNORECASE)[1:]:
        tag, *closed = re.split(r"</outline\s*>", outline, flags=re.IGNORECASE)
        attributes: dict[str, str] = {}
        for name, double, single, bare in _ATTRIBUTE.findall(tag):
            value = _REFERENCE.sub(lambda reference: html.unescape(reference[0]), double or single or bare)
            attributes.setdefault(name.lower(), value.strip())
        title = attributes.get("title") or attributes.get("text", "")
        feed = attributes.get("xmlurl") or attributes.get("url", "")
        yield [feed, attributes.get("htmlurl", ""), title, "/".join(filter(None, folders[:_MAX_FOLDER_DEPTH]))]
        if not re.search(r"/\s?>", tag):
            folders.append("" if feed else title[:200])
        del folders[max(0, len(folders) - len(closed)) :]
