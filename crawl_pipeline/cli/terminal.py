"""Printing. Text from lists and servers must not be able to steer the terminal."""

import errno
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    return _CONTROLS.sub(lambda control: control[0].encode("unicode_escape").decode(), text)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


@contextmanager
def while_read(stream: TextIO | None = None) -> Iterator[None]:
    """Ends the block if nobody reads a stream any more, as after `head` or a closed terminal. The command goes on."""
    stream = stream or sys.stdout
    try:
        yield
    except OSError as error:
        is_hung_up = error.errno == errno.EIO and _was_terminal(stream)
        if not is_hung_up and not isinstance(error, BrokenPipeError):
            raise
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def _was_terminal(stream: TextIO) -> bool:
    return stat.S_ISCHR(os.fstat(stream.fileno()).st_mode) and not stream.isatty()


def show(text: str) -> None:
    """Prints a result, on standard output."""
    with while_read():
        print(plain(text), flush=True)


def say(text: str) -> None:
    """Prints progress or an error, on standard error."""
    with while_read(sys.stderr):
        print(plain(text), file=sys.stderr, flush=True)


def columns(rows: list[tuple[str, ...]], align: str) -> str:
    """Rows as text in columns. `align` has a `<` or `>` for each."""
    rows = [tuple(plain(" ".join(cell.splitlines())) for cell in row) for row in rows]
    widths = [max(len(row[column]) for row in rows) for column in range(len(align))]
    lines = (
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True)) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)
