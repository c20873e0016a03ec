"""Writing a table of any length as CSV, JSON or Parquet, a batch at a time, to a file or standard output."""

import atexit
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

import polars as pl
import polars.selectors as cs

from crawl_pipeline.errors import BadInput
from crawl_pipeline.storage.store.base import MANIFEST
from crawl_pipeline.storage.store.disk import disk_fault, disk_faults, move, unfinished
from crawl_pipeline.tables.writing import write_parquet

_BATCH_ROWS = 5000
_TIME = "%Y-%m-%dT%H:%M:%S%.f"
#: Tabs and line ends stay. The other control characters could steer a terminal.
_ESCAPES = {"\r\n": "\r\n"} | {
    chr(code): f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\t\n"
}
#: The control characters that JSON lets through unescaped.
_RAW_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def write_table(rows: pl.LazyFrame, format: str, file: BinaryIO) -> None:
    if format == "parquet":
        write_parquet(rows, file)
    else:
        pieces = {"csv": csv_pieces, "jsonl": _json_lines, "json": _json}[format](_without_bytes(rows))
        file.writelines(text.encode() for text in pieces)


def _without_bytes(rows: pl.LazyFrame) -> pl.LazyFrame:
    in_lists = cs.list(cs.binary()).list.eval(pl.element().bin.encode("base64"))
    return rows.with_columns(cs.binary().bin.encode("base64"), in_lists)


def flattened(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Lists and structs become JSON text, bytes Base64, and times ISO 8601."""
    rows, columns = _without_bytes(rows), []
    for position, (name, kind) in enumerate(rows.collect_schema().items()):
        column = pl.nth(position)  # not by name, which Polars may take for a pattern
        if kind.is_nested():
            encoded = pl.struct(column.alias("v")).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
            column = pl.when(column.is_not_null()).then(encoded)
        elif isinstance(kind, pl.Datetime):
            column = column.dt.to_string(_TIME + ("Z" if kind.time_zone else ""))
        columns.append(column.alias(name))
    return rows.select(columns)


@contextmanager
def destination(path: Path | None) -> Iterator[BinaryIO]:
    """Opens a file that appears only once it is whole, or standard output if there is no path."""
    if path is None:
        try:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise disk_fault("write", Path("standard output"), error) from error
        return
    with disk_faults("write", path):
        target = _checked(path)
        if path.exists() and not path.is_file():  # a pipe or a device, which a rename would replace
            with path.open("wb") as file:
                yield file
            return
        with unfinished(target.parent) as draft:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            move(draft, target)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="crawl-pipeline-") as folder:
        yield Path(folder)


@cache
def lasting_scratch_folder() -> Path:
    """Returns a folder that lasts until this process ends, for the files behind a lazy frame that a user holds."""
    folder, owner = tempfile.mkdtemp(prefix="crawl-pipeline-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not in a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def _checked(path: Path) -> Path:
    target = path.resolve()
    if target.is_dir():
        raise BadInput(f"{path} is a folder. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise BadInput(f"Cannot write {path}: there is no folder {target.parent}.")
    if any((folder / MANIFEST).is_file() and (folder / "outcomes").is_dir() for folder in target.parents):
        raise BadInput(f"{path} is inside a finished wave, which holds only what its manifest lists. Write elsewhere.")
    return target


def csv_pieces(rows: pl.LazyFrame) -> Iterator[str]:
    """Yields CSV in which no cell is a formula to a spreadsheet, or can steer a terminal."""
    safe = neutralised(cs.string().as_expr()).str.replace_many(list(_ESCAPES), list(_ESCAPES.values()), leftmost=True)
    names = pl.DataFrame([rows.collect_schema().names()], orient="row")
    yield names.with_columns(safe).write_csv(include_header=False)
    for batch in flattened(rows).with_columns(safe).collect_batches(chunk_size=_BATCH_ROWS):
        yield batch.write_csv(include_header=False)


def neutralised(cell: pl.Expr) -> pl.Expr:
    """Puts an apostrophe before text that a spreadsheet would run as a formula, which makes it text there too."""
    return cell.str.replace(r"^([\t\r\n]|\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])", "'${1}")


def _json_lines(rows: pl.LazyFrame) -> Iterator[str]:
    for batch in rows.with_columns(cs.decimal().cast(pl.Float64)).collect_batches(chunk_size=_BATCH_ROWS):
        yield _RAW_IN_JSON.sub(lambda control: f"\\u{ord(control[0]):04x}", batch.write_ndjson())


def _json(rows: pl.LazyFrame) -> Iterator[str]:
    yield "["
    for number, lines in enumerate(filter(None, _json_lines(rows))):
        yield (",\n" if number else "\n") + lines.removesuffix("\n").replace("\n", ",\n")
    yield "\n]\n"
