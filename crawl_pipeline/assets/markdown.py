"""Markdown for Dagster's UI, in which outside text stays text."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from crawl_pipeline.report.writeup.formatting import fenced

MOST_ROWS = 100
LONGEST_CELL = 200
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$]|^[-+=](?!\d)|(?<=\d)[.)](?= )")


class LinkCell(NamedTuple):
    """A cell that leads to a page of ours."""

    text: str
    address: str


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [[_cell(cell) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines[: MOST_ROWS + 2])
    return table + (f"\n\nAnd {more:,} more rows." if (more := len(lines) - 2 - MOST_ROWS) > 0 else "")


def escape(text: str) -> str:
    """Returns one line of Markdown that shows exactly this text."""
    line = " ".join(text.split())
    # Dagster's Markdown makes a link of whatever looks like an address, escaped or not, unless it is code.
    if re.search(r"://|www\.|@", line, re.IGNORECASE):
        return fenced(f" {line.replace('|', '%7C')} ")
    return _MARKUP.sub(r"\\\g<0>", line)


def _cell(value: object) -> str:
    if isinstance(value, LinkCell):
        return f"[{_cell(value.text)}](<{value.address}>)"
    text = "" if value is None else json.dumps(value) if isinstance(value, dict | list) else str(value)
    return escape(text if len(text) <= LONGEST_CELL else f"{text[:LONGEST_CELL]}…")
