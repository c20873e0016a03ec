"""Opens a list of any format as a table of cells: text, OPML, Parquet or an Excel workbook."""

import html
import io
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, time
from pathlib import Path
from typing import IO, Any

import polars as pl

from crawl_pipeline.parse.charsets import xml_charset
from crawl_pipeline.seeds.cells import (
    HEAD_ROWS,
    SPACE,
    Cells,
    CellTable,
    Layout,
    address_counts,
    find_layout,
    in_batches,
    named_column,
)
from crawl_pipeline.seeds.delimited import read_delimited
from crawl_pipeline.seeds.files import (
    MAX_COLUMNS,
    MAX_LINE,
    MAX_OPML_BYTES,
    Unreadable,
    check_columns,
    check_rows,
    check_size,
    unpack,
)
from crawl_pipeline.study.text_files import MARK_BAD_BYTES, decode_chunks

_CONTROL = re.compile(r"[\0-\x08\x0e-\x1f]")

_OPML_COLUMNS = ["xmlUrl", "htmlUrl", "title", "folder"]
_MAX_FOLDER_DEPTH = 20
_ATTRIBUTE = re.compile(r"""(?<![\w:-])([\w:-]{1,40})\s{0,20}=\s{0,20}(?:"([^"]*)"|'([^']*)'|([^\s"'<>]+))""")
# Only references with a semicolon: in a URL whose "&" was not escaped, "&copy=1" is a parameter.
_REFERENCE = re.compile(r"&#?\w{1,32};")

_PARQUET_BATCH_CELLS = 200_000

_EXCEL_ROWS = 2**20
# openpyxl passes on whatever its parsers raise. XML errors are SyntaxErrors.
_OPENPYXL_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError, LookupError, ValueError, TypeError)


@contextmanager
def open_table(file: Path, column: int | str | None, work: Path) -> Iterator[CellTable]:
    """Yields the list in `file`, whose batches can be read until the block ends."""
    try:
        if not file.is_fifo():
            file.open("rb").close()
    except OSError as error:
        raise Unreadable(str(error.strerror).lower()) from None
    file, kind = unpack(file, work)
    with file.open("rb") as stream:
        if kind == "parquet":
            yield _read_parquet(file, column)
        elif kind == "xlsx":
            yield _read_workbook(stream, column)
        else:
            yield _read_text(stream, file.stat().st_size, column)


def _read_text(stream: IO[bytes], size: int, column: int | str | None) -> CellTable:
    head, chunks = stream.read(MAX_LINE), iter(lambda: stream.read(MAX_LINE), b"")
    pieces, encoding = decode_chunks(itertools.chain([head], chunks), xml_charset(head) or "utf-8")
    first = next(pieces, "")
    if len(_CONTROL.findall(first, 0, 4096)) > 2 + min(len(first), 4096) / 20:
        raise Unreadable(
            "it is not text in UTF-8, or in UTF-16 with a byte order mark, nor any other format that a list can have. "
            "Save it as UTF-8"
        )
    start, pieces = first[:20_000].lstrip(SPACE), itertools.chain([first], pieces)
    if start.startswith("<") and re.search(r"<(opml|outline)\b", start, re.IGNORECASE):
        if size > MAX_OPML_BYTES:
            raise Unreadable(f"it is larger than the limit of {MAX_OPML_BYTES // 10**6} MB for OPML")
        table = _read_opml("".join(pieces), column)
    elif re.match(r"<(!doctype|!--|\?xml|html|head|body|urlset|rss|feed)", start, re.IGNORECASE):
        raise Unreadable("it is a web page or XML, not a list. If it was downloaded, use the link to the raw file")
    elif re.match(r'\{\s*"|\[\s*["{\[]', start):
        raise Unreadable("it is JSON. Save the list as CSV, or with one address on each line")
    else:
        table = read_delimited(_lines(pieces), column)
    if encoding.startswith("utf-16"):
        table.kind += " in UTF-16"
    return table


def _lines(pieces: Iterable[str]) -> Iterator[str]:
    """Yields lines without their ends (LF, CRLF or CR), and without the marks that joining two files leaves."""
    newlines, rest = io.IncrementalNewlineDecoder(None, translate=True), ""
    for piece in pieces:
        lines = (rest + newlines.decode(piece).replace("\ufeff", "")).split("\n")
        if len(lines[0]) > MAX_LINE:
            raise Unreadable(f"a line is longer than the limit of {MAX_LINE:,} characters")
        rest = lines.pop()
        yield from lines
    yield rest


def _read_opml(text: str, column: int | str | None) -> CellTable:
    """Exports are often not well-formed XML, so outlines are found by pattern, not by a parser."""
    address = 0 if column is None else named_column(_OPML_COLUMNS, column)
    rows = [row for row in _outlines(_without_comments(text)) if row[0] or row[1]]
    if not rows:
        raise Unreadable("no outline in this OPML file has an xmlUrl, url or htmlUrl")
    if address == 0:
        rows = [[row[0] or row[1], *row[1:]] for row in rows]
    layout = Layout(_OPML_COLUMNS, 0, _OPML_COLUMNS, address, None)
    return CellTable("OPML", layout, in_batches(rows, len(_OPML_COLUMNS), " "), has_comments=False)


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


def _read_parquet(file: Path, column: int | str | None) -> CellTable:
    with _polars_faults():
        scan = pl.scan_parquet(file.absolute(), glob=False, hive_partitioning=False)
        schema = scan.collect_schema()
        check_columns(len(schema))
        rows = scan.select(pl.len()).collect().item()
        check_rows(rows)
        check_size(rows, packed=file.stat().st_size)
        texts = scan.select(_column_as_text(pl.nth(at), kind).alias(str(at)) for at, kind in enumerate(schema.dtypes()))
        head = texts.head(HEAD_ROWS).select(pl.all().fill_null("").str.head(2000)).collect()
    layout = find_layout([schema.names(), *map(list, head.rows())], column, starts_with_header=True)
    return CellTable("Parquet", layout, _parquet_batches(texts, len(schema), file.stat().st_size), has_comments=False)


def _parquet_batches(texts: pl.LazyFrame, width: int, packed: int) -> Iterator[pl.DataFrame]:
    size = 0
    with _polars_faults():
        for batch in texts.collect_batches(chunk_size=_PARQUET_BATCH_CELLS // width):
            # Values from a dictionary share memory until they are changed, so they are measured first.
            size += sum(batch.select(pl.all().str.len_bytes().cast(pl.Int64).sum()).row(0))
            check_size(size, packed=packed)
            yield batch


def _column_as_text(cell: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if kind.is_nested():
        return pl.struct(cell.alias("v")).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    if kind == pl.Binary:  # Some writers do not mark their text as such.
        return cell.map_elements(lambda value: value.decode(errors=MARK_BAD_BYTES), pl.String)
    return cell.dt.to_string("iso") if kind == pl.Duration else cell.cast(pl.String, strict=False)


@contextmanager
def _polars_faults() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise Unreadable(f"the Parquet file is damaged or unusual ({str(error).splitlines()[0][:200]!r})") from None


def _read_workbook(stream: IO[bytes], column: int | str | None) -> CellTable:
    import openpyxl  # Slow to import, and few lists need it.

    with _openpyxl_faults():
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    sheets = {sheet.title: sheet for sheet in book.worksheets if sheet.sheet_state == "visible"}
    heads = {title: list(itertools.islice(_sheet_rows(sheet), HEAD_ROWS)) for title, sheet in sheets.items()}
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
    rows: Iterator[Cells] = itertools.islice(_sheet_rows(sheets[lists[0]]), layout.start, None)
    if layout.address == len(layout.names) - 1:
        rows = (row[: len(layout.names)] for row in rows)  # A note in the margin is no part of the address.
    return CellTable(f"xlsx (sheet {lists[0]})", layout, in_batches(rows, len(layout.names), " "))


def _sheet_rows(sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # Many programs write them wrong, which would cut the list short.
    values = itertools.islice(sheet.iter_rows(values_only=True), _EXCEL_ROWS)
    while True:
        with _openpyxl_faults():
            some = list(itertools.islice(values, 100))
        if not some:
            return
        yield from ([_cell_as_text(value) for value in row[:MAX_COLUMNS]] for row in some)


def _cell_as_text(value: object) -> str:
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
    except _OPENPYXL_FAULTS:
        raise Unreadable("the workbook is damaged. Save it again, as xlsx or CSV") from None
