"""Opens a list of any format as a table of cells."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import polars as pl

from crawl_pipeline.parse.charsets import xml_charset
from crawl_pipeline.seeds.cells import HEAD_ROWS, SPACE, CellTable, find_layout
from crawl_pipeline.seeds.delimited import read_delimited
from crawl_pipeline.seeds.exports import read_bookmarks, read_json_bookmarks, read_opml
from crawl_pipeline.seeds.files import (
    MAX_EXPORT_BYTES,
    MAX_LINE,
    MAX_MARKDOWN_BYTES,
    Unreadable,
    check_columns,
    check_rows,
    check_size,
    unpack,
)
from crawl_pipeline.seeds.markdown import is_markdown, read_markdown
from crawl_pipeline.study.settings import Seeds
from crawl_pipeline.study.text_files import MARK_BAD_BYTES, decode_chunks

_CONTROL = re.compile(r"[\0-\x08\x0e-\x1f]")
_OPML = re.compile(r"<(opml|outline)\b", re.IGNORECASE)
_BOOKMARKS = re.compile(r"<!doctype\s+netscape-bookmark|<a\s[^<>]*\b(add_date|time_added)=", re.IGNORECASE)
_JSON_BOOKMARKS = re.compile(r'"roots"\s*:\s*\{|"text/x-moz-place')
_WEB_PAGE = re.compile(r"<(!doctype|\?xml|html|head|body|urlset|rss|feed)", re.IGNORECASE)

_PARQUET_BATCH_CELLS = 200_000


@contextmanager
def open_table(file: Path, seeds: Seeds, work: Path) -> Iterator[CellTable]:
    """Yields the list in `file`, whose batches can be read until the block ends."""
    try:
        if not file.is_fifo():
            file.open("rb").close()
    except OSError as error:
        raise Unreadable(str(error.strerror).lower()) from None
    file, kind = unpack(file, work)
    if seeds.sheet is not None and kind != "xlsx":
        raise Unreadable("a sheet is named, but it is not a workbook. Remove `seeds.sheet` or --sheet")
    with file.open("rb") as stream:
        if kind == "parquet":
            yield _read_parquet(file, seeds.column)
        elif kind == "xlsx":
            from crawl_pipeline.seeds.workbooks import read_workbook  # openpyxl is slow to import.

            yield read_workbook(stream, seeds.column, seeds.sheet)
        else:
            yield _read_text(stream, file.stat().st_size, seeds.column)


def _read_text(stream: IO[bytes], size: int, column: int | str | None) -> CellTable:
    head, chunks = stream.read(MAX_LINE), iter(lambda: stream.read(MAX_LINE), b"")
    pieces, encoding = decode_chunks(itertools.chain([head], chunks), xml_charset(head) or "utf-8")
    first = next(pieces, "")
    if len(_CONTROL.findall(first, 0, 4096)) > 2 + min(len(first), 4096) / 20:
        raise Unreadable(
            "it is not text in UTF-8, or in UTF-16 with a byte order mark, nor any other format that a list can have. "
            "Save it as UTF-8"
        )
    start, pieces = first[:100_000].lstrip(SPACE), itertools.chain([first], pieces)

    def whole(kind: str, limit: int) -> str:
        if size > limit:
            raise Unreadable(f"it is larger than the limit of {limit // 10**6} MB for {kind}")
        return "".join(pieces)

    is_markup, is_json = start.startswith("<"), re.match(r'\{\s*"|\[\s*["{\[]', start)
    if is_markup and _OPML.search(start, 0, 20_000):
        table = read_opml(whole("OPML", MAX_EXPORT_BYTES), column)
    elif is_markup and _BOOKMARKS.search(start):
        table = read_bookmarks(whole("bookmarks", MAX_EXPORT_BYTES), column)
    elif start.startswith("{") and _JSON_BOOKMARKS.search(start):
        table = read_json_bookmarks(whole("bookmarks", MAX_EXPORT_BYTES), column)
    elif is_json:
        raise Unreadable("it is JSON. Save the list as CSV, or with one address on each line")
    elif not (is_markup and _WEB_PAGE.search(start, 0, 2000)) and is_markdown(start):
        table = read_markdown(whole("Markdown", MAX_MARKDOWN_BYTES), column)
    elif start.startswith("<!--") or _WEB_PAGE.match(start):
        raise Unreadable("it is a web page or XML, not a list. If it was downloaded, use the link to the raw file")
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
