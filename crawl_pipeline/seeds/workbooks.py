"""Excel workbooks: which sheet is the list, and the text and links of its cells."""

import itertools
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, time
from functools import cached_property
from typing import IO, Any, NamedTuple
from xml.parsers.expat import ExpatError

import openpyxl
from openpyxl.worksheet.formula import ArrayFormula

from crawl_pipeline.seeds.cells import (
    HEAD_ROWS,
    Cells,
    CellTable,
    address_counts,
    as_for_layout,
    find_layout,
    in_batches,
    is_address_name,
    seems_address,
)
from crawl_pipeline.seeds.files import MAX_COLUMNS, Unreadable
from crawl_pipeline.seeds.hyperlinks import Place, cell_links, formula_link, meant, mentions

_EXCEL_ROWS = 2**20
# openpyxl passes on whatever its parsers raise. XML errors are SyntaxErrors.
_FAULTS = zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError, ExpatError, LookupError, ValueError, TypeError


class _LinkedRow(NamedTuple):
    texts: Cells
    links: dict[int, str | None]  #: by the index of the cell. None stands for a formula that cannot be worked out.

    def address(self, index: int) -> str:
        text, link = self.texts[index], self.links.get(index)
        return (link and meant(text, link)) or text


class _Book:
    """A workbook, streamed. openpyxl gives either the values of its cells or their formulas."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.archive = stream, zipfile.ZipFile(stream)
        self.values = self._load(data_only=True)

    @cached_property
    def formulas(self) -> Any:
        return self._load(data_only=False)

    def _load(self, *, data_only: bool) -> Any:
        with _faults():
            return openpyxl.load_workbook(self._stream, read_only=True, data_only=data_only, keep_links=False)


class _Sheet:
    def __init__(self, book: _Book, sheet: Any) -> None:
        self._book, self._sheet = book, sheet
        self.title: str = sheet.title
        self.is_visible: bool = sheet.sheet_state == "visible"

    @cached_property
    def head(self) -> list[_LinkedRow]:
        return list(itertools.islice(self.rows(), HEAD_ROWS))

    @cached_property
    def addresses(self) -> int:
        """How many the fullest column of its head has."""
        return max(address_counts(as_for_layout(_with_links(self.head))).values(), default=0)

    @property
    def has_data(self) -> bool:
        return any(map(any, itertools.islice(_texts(self._sheet), HEAD_ROWS)))

    def rows(self) -> Iterator[_LinkedRow]:
        linked, has_formulas = self._links
        formulas = _texts(self._book.formulas[self.title]) if has_formulas else itertools.repeat([])
        known: dict[int, Cells] = {}  # A formula may name cells of its own row, and of the head above it.

        def text_at(place: Place) -> str | None:
            row, column = place
            return "".join(known[row][column - 1 : column]) if row in known else None

        for number, (texts, written) in enumerate(zip(_texts(self._sheet), formulas, strict=False), 1):
            known[number], links = texts, dict(linked.get(number, {}))
            for index, formula in enumerate(written):
                if formula.startswith("=") and "HYPERLINK(" in formula.upper():
                    link = formula_link(formula, text_at)
                    if link is None or seems_address(link):  # Others lead to a cell, a file or a mailbox.
                        links[index] = link
            yield _LinkedRow(texts + [""] * (max(links, default=-1) + 1 - len(texts)), links)
            if number > HEAD_ROWS:
                del known[number]

    @cached_property
    def _links(self) -> tuple[dict[int, dict[int, str | None]], bool]:
        """The cell links by row, and whether a formula may make more."""
        archive, member = self._book.archive, self._sheet._worksheet_path
        by_row: dict[int, dict[int, str | None]] = {}
        with _faults():
            for (row, column), link in cell_links(archive, member).items():
                by_row.setdefault(row, {})[column - 1] = link
            return by_row, mentions(archive, member, b"hyperlink(")


def read_workbook(stream: IO[bytes], column: int | str | None, sheet: int | str | None) -> CellTable:
    book = _Book(stream)
    sheets = sorted((_Sheet(book, each) for each in book.values.worksheets), key=lambda each: not each.is_visible)
    chosen = _guess_sheet(sheets) if sheet is None else _named_sheet(sheets, sheet)
    head = _with_links(chosen.head)
    width = max(map(len, head), default=0)
    try:
        layout = find_layout([row + [""] * (width - len(row)) for row in head], column)
    except Unreadable as error:
        raise Unreadable(f"in sheet {chosen.title!r}, {error}") from None
    doubts = Counter[str]()
    rows = _entries(itertools.islice(chosen.rows(), layout.start, None), layout.address, doubts)
    if layout.address == len(layout.names) - 1:
        rows = (row[: len(layout.names)] for row in rows)  # A note in the margin is no part of the address.
    table = CellTable(f"xlsx (sheet {chosen.title})", layout, in_batches(rows, len(layout.names), " "), doubts=doubts)
    if others := [each for each in sheets if each is not chosen and each.has_data]:
        left_out = f"sheets with data that were not read: {_listed(others, sheets)}"
        (doubts if sheet is None else table.notes)[left_out] = 0
    return table


def _guess_sheet(sheets: list[_Sheet]) -> _Sheet:
    visible = [sheet for sheet in sheets if sheet.is_visible]
    if not (most := max((sheet.addresses for sheet in visible), default=0)):
        raise Unreadable(
            f"no visible sheet has a URL or domain name in its first {HEAD_ROWS:,} rows. "
            f"Its sheets are {_listed(sheets, sheets)}"
        )
    # A sheet of notes may cite an address or two.
    lists = [sheet for sheet in visible if sheet.addresses > 2 or sheet.addresses == most]
    if len(lists) > 1:
        raise Unreadable(
            f"it is ambiguous which sheet is the list: {_listed(lists, sheets)}. "
            "Choose one by name or number, with `seeds.sheet` in the study or with --sheet"
        )
    return lists[0]


def _named_sheet(sheets: list[_Sheet], wanted: int | str) -> _Sheet:
    name = str(wanted).strip().casefold()
    named = [sheet for sheet in sheets if sheet.title.strip().casefold() == name]
    numbered = [sheet for number, sheet in enumerate(sheets, 1) if str(number) == name]
    if found := (numbered + named if isinstance(wanted, int) else named + numbered):  # A sheet may be called 2024.
        return found[0]
    raise Unreadable(f"it has no sheet {str(wanted)[:60]!r}. Its sheets are {_listed(sheets, sheets)}")


def _listed(some: list[_Sheet], sheets: list[_Sheet]) -> str:
    names = (f"{s.title[:60]!r} ({sheets.index(s) + 1}{'' if s.is_visible else ', hidden'})" for s in some[:20])
    return ", ".join(names) + (", ..." if len(some) > 20 else "")


def _with_links(head: list[_LinkedRow]) -> list[Cells]:
    """Returns the head with addresses in place of its linked cells. A column's name stays, though it be linked."""
    rows = [[row.address(index) for index in range(len(row.texts))] for row in head]
    for index in {index for row in head for index in row.links}:
        column = [(row.texts[index], shown) for row, shown in zip(head, rows, strict=True) if index < len(shown)]
        texts = [text for text, _ in column if text]
        name, first = next(((t, row) for t, row in column if is_address_name(t) or seems_address(row[index])), ("", []))
        if is_address_name(name) and texts.count(name) == 1 and texts[-1] != name:
            first[index] = name
    return rows


def _entries(rows: Iterable[_LinkedRow], address: int, doubts: Counter[str]) -> Iterator[Cells]:
    """Yields rows with the links of the column of addresses put in. The other columns keep their text."""
    for row in rows:
        if address not in row.links:
            yield row.texts
            continue
        if (link := row.links[address]) is None:
            doubts["HYPERLINK formulas that cannot be worked out, and are read as their text"] += 1
        elif meant(row.texts[address], link) is None:
            doubts["cells that show one address and link to another, and are read as they show"] += 1
        yield [*row.texts[:address], row.address(address), *row.texts[address + 1 :]]


def _texts(sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # Many programs write them wrong, which would cut the list short.
    values = itertools.islice(sheet.iter_rows(values_only=True), _EXCEL_ROWS)
    while True:
        with _faults():
            some = list(itertools.islice(values, 100))
        if not some:
            return
        yield from ([_cell_as_text(value) for value in row[:MAX_COLUMNS]] for row in some)


def _cell_as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, ArrayFormula):
        return value.text or ""
    return "" if value is None else str(value)


@contextmanager
def _faults() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of every style that it drops.
            yield
    except _FAULTS:
        raise Unreadable("the workbook is damaged. Save it again, as xlsx or CSV") from None
