"""Tells about how long a list is without reading its entries, and how many shards suit that."""

import math
import zipfile
import zlib
from pathlib import Path

import polars as pl

from crawl_pipeline.seeds.files import MAX_ROWS, Unreadable, unpack

#: A shard costs a few seconds to start. One of this size repays that, and so a list is spread over a machine's cores.
_SMALL_SHARD, _FEWEST, _ENOUGH_FOR_CORES = 25_000, 4, 64
#: The largest measured has 250,000 URLs. The rest is for uneven shards, and for the error of an estimate.
_LARGE_SHARD = 200_000

_BLOCK, _BLOCKS = 2**18, 256


def shards_for(rows: int) -> int:
    for_cores = min(math.ceil(rows / _SMALL_SHARD), _ENOUGH_FOR_CORES)
    return max(_FEWEST, for_cores, math.ceil(min(rows, MAX_ROWS) / _LARGE_SHARD))


def estimate_rows(file: Path, scratch: Path) -> int | None:
    """Counts headers, comments and blank rows too. Returns None for a file that is no list, which `run` explains."""
    try:
        file, kind = unpack(file, scratch)
        if kind == "parquet":
            return int(pl.scan_parquet(file.absolute(), glob=False).select(pl.len()).collect().item())
        return _rows_of_workbook(file) if kind == "xlsx" else _rows_of_text(file)
    except (Unreadable, OSError, zipfile.BadZipFile, zlib.error, EOFError, pl.exceptions.PolarsError):
        return None


def _rows_of_text(file: Path) -> int:
    """Counts lines, or OPML's outlines. Of a long file it reads only evenly spaced blocks."""
    size, rows, read = file.stat().st_size, 0, 0
    with file.open("rb") as stream:
        for start in range(0, size, max(size // _BLOCKS, _BLOCK)):
            stream.seek(start)
            block = stream.read(_BLOCK)
            rows, read = rows + max(map(block.count, (b"\n", b"\r", b"<outline"))), read + len(block)
    return rows * size // max(read, 1)


def _rows_of_workbook(file: Path) -> int:
    """Counts the rows that end in its largest sheet."""
    with zipfile.ZipFile(file) as book:
        sheets = [member for member in book.infolist() if member.filename.startswith("xl/worksheets/")]
        if not sheets:
            raise Unreadable("it has no sheet")
        with book.open(max(sheets, key=lambda sheet: sheet.file_size)) as sheet:
            return sum(block.count(b"row>") for block in iter(lambda: sheet.read(_BLOCK), b""))
