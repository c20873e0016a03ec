"""Plain lists, and tables with any usual separator."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from crawl_pipeline.seeds.cells import (
    HEAD_ROWS,
    Cells,
    CellTable,
    address_counts,
    find_layout,
    in_batches,
    is_address_name,
    is_data,
    seems_address,
)
from crawl_pipeline.seeds.files import MAX_LINE, Unreadable

_PLAIN = ""
_SPACES = " "
_KINDS = {"\t": "TSV", ",": "CSV", ";": "CSV (semicolons)", "|": "CSV (bars)"}
_TRAILING_COMMENT = re.compile(r"\s#.*")


def read_delimited(lines: Iterator[str], column: int | str | None) -> CellTable:
    head = _head(lines)
    separator = _separator(head, column)
    layout = find_layout(_sample(head, separator), column)
    rows = itertools.islice(_rows(itertools.chain(head, lines), separator), layout.start, None)
    kind = _KINDS.get(separator, "text")
    return CellTable(kind, layout, in_batches(rows, len(layout.names), separator))


def most_addresses(lines: list[str]) -> int:
    """Counts the addresses in the fullest column, under the separator that suits the lines best."""
    return max(_addresses(_sample(lines, separator)) for separator in (_PLAIN, *_KINDS))


def _head(lines: Iterator[str]) -> list[str]:
    head, entries, size = [], 0, 0
    for line in lines:
        head.append(line)
        entries += is_data([line])
        size += len(line) + 10
        if entries == HEAD_ROWS or size > 2 * MAX_LINE:
            break
    return head


def _sample(head: list[str], separator: str) -> list[Cells]:
    """Splits the head, which may end inside a quoted cell or have another separator. The full read raises faults."""
    rows = []
    try:
        for row in _rows(head, separator):
            rows.append(row)
    except Unreadable:
        rows += [line.split(separator or "\n") for line in head[len(rows) :]]
    return rows


def _separator(head: list[str], column: int | str | None) -> str:
    """Picks the separator that sets the most addresses apart, among those that the header or most rows have."""
    plain = _addresses(_sample(head, _PLAIN))
    samples = {separator: _sample(head, separator) for separator in _KINDS}
    if headed := [separator for separator, rows in samples.items() if _has_header(rows) and _addresses(rows)]:
        samples = {separator: samples[separator] for separator in headed}  # a quoted cell may hold any of the others
    found = {s: _addresses(rows) for s, rows in samples.items() if _has_header(rows) or _mostly_split(rows)}
    best = max(found, key=lambda separator: (found[separator], _has_header(samples[separator])), default=_PLAIN)
    most = found.get(best, 0)
    if _addresses(_sample(head, _SPACES)) > 2 * max(plain, most) and _mostly_split(_sample(head, _SPACES)):
        return _SPACES
    if most != plain or not most:
        return best if most > plain else _PLAIN
    # Each line reads as one URL, and also as a URL and further cells.
    rows = [row for row in samples[best] if is_data(row)]
    entries = [row for row in rows if seems_address(row[0])]
    if _has_header(rows) or (len(rows[0]) > 1 and not seems_address(rows[0][0])):
        return best
    if is_address_name(rows[0][0]) or len({len(row) for row in entries}) > 1:
        return _PLAIN
    if column or all(row[0].endswith("/") or not row[1][:1].strip() for row in entries):
        return best
    raise Unreadable(
        f"it is ambiguous whether the {best!r} in its lines is part of the URLs or separates columns. "
        f"Add a header line: `url` for the first, or one like `url{best}notes` for the second"
    )


def _addresses(rows: list[Cells]) -> int:
    return max(address_counts(rows).values(), default=0)


def _has_header(rows: list[Cells]) -> bool:
    titles = itertools.takewhile(lambda row: not any(map(seems_address, row)), filter(is_data, rows))
    return any(len(row) > 1 and any(map(is_address_name, row)) for row in titles)


def _mostly_split(rows: list[Cells]) -> bool:
    split = [len(row) > 1 for row in rows if is_data(row) and any(map(seems_address, row))]
    return 2 * sum(split) > len(split)


def _rows(lines: Iterable[str], separator: str) -> Iterator[Cells]:
    if separator in _KINDS:
        return _separated(iter(lines), separator)
    bare = (_unquoted(line) if "#" in line or '"' in line else line for line in lines)
    return (line.split() for line in bare) if separator == _SPACES else ([line] for line in bare)


def _unquoted(line: str) -> str:
    text = line.strip()
    if len(text) > 1 and text[0] == text[-1] == '"' and '"' not in text[1:-1].replace('""', ""):
        text = text[1:-1].replace('""', '"')
    return _TRAILING_COMMENT.sub("", text)


def _separated(lines: Iterator[str], separator: str) -> Iterator[Cells]:
    continued = 0
    for number, line in enumerate(lines, 1):
        if '"' not in line or line.lstrip().startswith("#"):
            yield line.split(separator)
            continue
        row, extra_lines = _quoted(line, lines, separator)
        if row is None:
            raise Unreadable(f'the quotation mark on line {number + continued} is not closed properly. Write one as ""')
        continued += extra_lines
        yield row


def _quoted(first: str, lines: Iterator[str], separator: str) -> tuple[Cells | None, int]:
    """Reads one record, and says how many further lines it took."""
    taken = [first + "\n"]

    def feed() -> Iterator[str]:
        yield taken[0]
        for line in lines:
            taken.append(line + "\n")
            yield taken[-1]
        raise csv.Error

    with contextlib.suppress(csv.Error):
        row = next(csv.reader(feed(), delimiter=separator, skipinitialspace=True))
        if len(taken) > 1:
            # Sloppy quoting is harmless within a line. Across lines it would swallow entries without a trace.
            tidy = [re.sub(r'" +', '"', line) for line in taken]
            next(csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True))
        return row, len(taken) - 1
    return None, 0
