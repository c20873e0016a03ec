"""Printing. Text from lists and servers must not be able to steer the terminal."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    return _CONTROLS.sub(lambda control: control[0].encode("unicode_escape").decode(), text)


@contextmanager
def while_read() -> Iterator[None]:
    """Ends the block if the reader of standard output leaves, as `head` does. The command goes on."""
    try:
        yield
    except BrokenPipeError:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())


def show(text: str) -> None:
    """Prints a result, on standard output."""
    with while_read():
        print(plain(text), flush=True)


def say(text: str) -> None:
    """Prints progress or an error, on standard error."""
    print(plain(text), file=sys.stderr, flush=True)


def columns(rows: list[tuple[str, ...]], align: str) -> str:
    """Rows as text in columns. `align` has a `<` or `>` for each."""
    rows = [tuple(plain(" ".join(cell.splitlines())) for cell in row) for row in rows]
    widths = [max(len(row[column]) for row in rows) for column in range(len(align))]
    lines = (
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True)) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)
