"""Excel workbooks."""

import itertools
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from typing import IO, Any

from crawl_pipeline.seeds.layout import HEAD_ROWS, Cells, address_counts, find_layout
from crawl_pipeline.seeds.limits import MAX_COLUMNS, Unreadable
from crawl_pipeline.seeds.tables import CellTable, in_batches

_EXCEL_ROWS = 2**20
# openpyxl passes on whatever its parsers raise. XML errors are SyntaxErrors.
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError, LookupError, ValueError, TypeError)


def read_workbook(stream: IO[bytes], column: int | str | None) -> CellTable:
    import openpyxl  # Slow to import, and few lists need it.

    with _openpyxl_faults():
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    sheets = {sheet.title: sheet for sheet in book.worksheets if sheet.sheet_state == "visible"}
    heads = {title: list(itertools.islice(_rows(sheet), HEAD_ROWS)) for title, sheet in sheets.items()}
    counts = {title: max(address_counts(head).values(), default=0) for title, head in heads.items()}
    if not any(counts.values()):
        raise Unreadable(f"no sheet has a URL or domain name in its first {HEAD_ROWS:,} rows")
    # A sheet of notes may cite an address or two.
    lists = [title for title, count in counts.items() if count > 2 or count == max(counts.values())]
    if len(lists) > 1:
        titles = ", ".join(map(repr, lists[:10]))
        raise Unreadable(f"it is ambiguous which sheet is the list: {titles}. Hide the others, or save it on its own")
    width = max(map(len, heads[lists[0]]))
    layout = find_layout([row + [""] * (width - len(row)) for row in heads[lists[0]]], column)
    rows: Iterator[Cells] = itertools.islice(_rows(sheets[lists[0]]), layout.start, None)
    if layout.address == len(layout.names) - 1:
        rows = (row[: len(layout.names)] for row in rows)  # A note in the margin is no part of the address.
    return CellTable(f"xlsx (sheet {lists[0]})", layout, in_batches(rows, len(layout.names), " "))


def _rows(sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # Many programs write them wrong, which would cut the list short.
    values = itertools.islice(sheet.iter_rows(values_only=True), _EXCEL_ROWS)
    while True:
        with _openpyxl_faults():
            some = list(itertools.islice(values, 100))
        if not some:
            return
        yield from ([_text(value) for value in row[:MAX_COLUMNS]] for row in some)


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)


@contextmanager
def _openpyxl_faults() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # It warns of every style that it drops.
            yield
    except _FAULTS:
        raise Unreadable("the workbook is damaged. Save it again, as xlsx or CSV") from None
