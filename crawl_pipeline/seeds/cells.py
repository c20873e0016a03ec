"""A list as a table of text cells: where its header, addresses and ranks are, and the record that each row gives."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import polars as pl

from crawl_pipeline.seeds.files import Unreadable, check_columns
from crawl_pipeline.seeds.several import MAY_BE_SEVERAL, addresses_in
from crawl_pipeline.study.text_files import BAD_BYTES, NOT_UTF8, UNDECODED

Cells = list[str]

#: How many rows the layout is told from.
HEAD_ROWS = 1000
_BATCH_BYTES = 16_000_000
_BYTES_PER_CELL = 100

_LABEL = r"[^\s.,;|:/@\"'<>=()#]{1,63}"
_ADDRESS = re.compile(
    rf"(?:feed:)?(?:(?:https?|feeds?|itpc|pcast)://(?:[^\s/@]+@)?(?:[^\s,;|/?#\"]+)"
    rf"|(?://)?(?:(?:{_LABEL}\.)+(?![\d_]){_LABEL}\.?|localhost"
    r"|\d{1,3}(?:\.\d{1,3}){3}|\[[0-9a-f:.]+\])(?::\d+)?)(?:[/?#][^\t]*)?",
    re.IGNORECASE,
)
_ADDRESS_WORD = "url|uri|domain|host|site|origin|link|address|homepage|seed|feed|fqdn"
_ADDRESS_NAME = re.compile(
    rf"(?:web|root|home|page|start|xml|rss|{_ADDRESS_WORD})*(?:{_ADDRESS_WORD})(?:name|list)?(?:e?s)?"
)
_RANK_NAME = re.compile(r"(?:global|overall|tranco|alexa|site|domain)?(?:rank|ranking|rang|position|pos)")

#: What is stripped from both ends of a cell: white space, and the invisible marks that pasting or padding leaves.
SPACE = (
    " \0\t\n\r\v\f\x1a\x85\xa0\u1680\u2028\u2029\u202f\u205f\u2060\u3000\ufeff"
    + "".join(map(chr, range(0x2000, 0x200C)))
    + "\u200e\u200f\u202a\u202c"
)
#: How a comment line starts, or a Markdown fence; and a spreadsheet's error value, which starts no comment.
_COMMENT = r"^(#|```)"
_SHEET_ERROR = r"^#(N/A|[A-Z/0]+[!?])$"


@dataclass(frozen=True)
class Layout:
    """Where a table's entries begin, and which of its columns hold the addresses and the ranks."""

    header: Cells | None
    start: int  #: the index of the first row below any title and header
    names: list[str]  #: distinct, one per column
    address: int
    rank: int | None
    titles: int = 0  #: rows of text above the header, or above the entries

    def describe(self) -> str:
        def column(index: int) -> str:
            return self.names[index][:60] if self.header else str(index + 1)

        ranks = "no ranks" if self.rank is None else f"ranks in column {column(self.rank)}"
        return f"{'with' if self.header else 'without'} header; addresses in column {column(self.address)}; {ranks}"


@dataclass
class CellTable:
    """What every format is read into: batches of text cells, with their layout."""

    kind: str  #: the format, for people
    layout: Layout
    batches: Iterable[pl.DataFrame]  #: one text column for each of the layout's names
    has_comments: bool = True
    is_typed: bool = True  #: by people, who may put several addresses in a cell
    #: What was passed over or mended, and how often, unless that is 0. `doubts` are worth a warning too.
    notes: Counter[str] = field(default_factory=Counter)
    doubts: Counter[str] = field(default_factory=Counter)
    comments: int = 0  #: counted while `records` is read
    undecoded: int = 0  #: records with bytes of another encoding, counted likewise

    def records(self) -> Iterator[pl.DataFrame]:
        """Yields `rank`, `input`, `columns` and `is_doubtful` for each address.

        Blank rows, comments and repeats of the header have none.
        """
        names, address, rank = self.layout.names, self.layout.address, self.layout.rank
        cells = [pl.nth(index) for index in range(len(names))]
        others = [cell.alias(names[index]) for index, cell in enumerate(cells) if index not in (address, rank)]
        comment = cells[0].str.contains(_COMMENT) & ~cells[0].str.contains(_SHEET_ERROR) & self.has_comments
        wanted = pl.any_horizontal(cell != "" for cell in cells) & ~comment
        if (header := self.layout.header) and address < len(header) and header[address]:
            wanted &= cells[address] != header[address]
        # Another column may repeat the address, credentials included.
        columns = pl.struct(others).struct.json_encode().str.replace_all(r'://[^/?#\s"\\]*@', "://") if others else None
        undecoded = pl.any_horizontal(cell.str.contains(UNDECODED.pattern) for cell in cells)
        for batch in self.batches:
            stripped = batch.select(pl.all().fill_null("").str.strip_chars(SPACE))
            self.comments += stripped.select(comment.sum()).item()
            rows = stripped.filter(wanted)
            self.undecoded += rows.select(undecoded.sum()).item()
            records = rows.select(
                rank=pl.lit(None, pl.Int64) if rank is None else as_ranks(rows.to_series(rank)),
                input=cells[address].str.replace(r"\s+#.*", "") if self.has_comments else cells[address],
                columns=pl.lit(None, pl.String) if columns is None else columns,
                is_doubtful=False,
            )
            yield self._one_address_each(records) if self.is_typed else records

    def _one_address_each(self, records: pl.DataFrame) -> pl.DataFrame:
        suspects = records["input"].str.contains(MAY_BE_SEVERAL).arg_true()
        found = {at: addresses_in(cell) for at, cell in zip(suspects, records["input"].gather(suspects), strict=True)}
        if doubtful := [at for at, addresses in found.items() if addresses is None]:
            self.doubts["cells that may hold several addresses, and are invalid"] += len(doubtful)
            records = records.with_columns(records["is_doubtful"].scatter(doubtful, True))
        if not (split := {at: addresses for at, addresses in found.items() if addresses and len(addresses) > 1}):
            return records
        self.notes["cells split into several addresses"] += len(split)
        cells = [split.get(at) or [cell] for at, cell in enumerate(records["input"])]
        return records.with_columns(input=pl.Series(cells, dtype=pl.List(pl.String))).explode("input")


def in_batches(rows: Iterable[Cells], width: int, separator: str) -> Iterator[pl.DataFrame]:
    """Batches rows. A short one is padded, and a long one's surplus joins its last cell: a separator went unquoted."""

    def fitted(row: Cells) -> Cells:
        if len(row) < width:
            return row + [""] * (width - len(row))
        return [*row[: width - 1], separator.join(row[width - 1 :]).rstrip(separator + SPACE)]

    def frame(cells: list[str]) -> pl.DataFrame:
        return pl.DataFrame([pl.Series(str(index), cells[index::width], pl.String) for index in range(width)])

    remaining, cells, size = iter(rows), list[str](), 0
    while some := [
        cell for row in itertools.islice(remaining, 64) for cell in (row if len(row) == width else fitted(row))
    ]:
        cells += some
        size += sum(map(len, some)) + _BYTES_PER_CELL * len(some)
        if size > _BATCH_BYTES:
            yield frame(cells)
            cells, size = [], 0
    yield frame(cells)


def find_layout(head: list[Cells], column: int | str | None, *, starts_with_header: bool = False) -> Layout:
    rows = as_for_layout(head)
    if not any(map(is_data, rows)):
        raise Unreadable("it has no entries")
    check_columns(max(map(len, rows)))
    counts = address_counts(rows)
    if not counts:
        raise Unreadable(f"it has no entries: there is no URL or domain name in its first {HEAD_ROWS:,} rows")
    header_at, start = (0, 1) if starts_with_header else _find_header(rows, counts, column)
    header = None if header_at is None else rows[header_at]
    data = [row for row in rows[start:] if is_data(row)]
    names = _names(header, data)
    columns = [[row[index] for row in data if index < len(row) and row[index]] for index in range(len(names))]
    address = _guess_address(names, columns) if column is None else named_column(names, column)
    entries = [row for row in data if address < len(row) and seems_address(row[address])]
    if not entries:
        raise Unreadable(f"column {names[address][:60]!r} has no URL or domain name in its first {HEAD_ROWS:,} rows")
    rank = _guess_rank(names if header else None, entries, address)
    titles = sum(is_data(row) for row in rows[:start] if row is not header)
    return Layout(header, start, names, address, rank, titles)


def as_for_layout(head: list[Cells]) -> list[Cells]:
    """Strips each cell, and lets the first of several addresses stand for them."""

    def first(cell: str) -> str:
        return (addresses_in(cell[:2000]) or [cell])[0] if re.search(MAY_BE_SEVERAL, cell[:200]) else cell

    return [[first(cell.strip(SPACE)) for cell in row] for row in head]


def seems_address(cell: str) -> bool:
    """Says whether a cell looks like one. This only guides the layout: addresses.py decides what is valid."""
    return _ADDRESS.fullmatch(cell[:2000].strip(SPACE)) is not None


def is_address_name(cell: str) -> bool:
    return len(cell) < 60 and not seems_address(cell) and _ADDRESS_NAME.fullmatch(_letters(cell)) is not None


def is_data(row: Cells) -> bool:
    """Says whether a row is neither blank nor a comment."""
    if not any(cell.strip(SPACE) for cell in row):
        return False
    first = row[0].strip(SPACE)
    return not re.match(_COMMENT, first) or bool(re.match(_SHEET_ERROR, first))


def address_counts(rows: list[Cells]) -> Counter[int]:
    return Counter(index for row in rows if is_data(row) for index, cell in enumerate(row) if seems_address(cell))


def _find_header(rows: list[Cells], counts: Counter[int], column: int | str | None) -> tuple[int | None, int]:
    """Returns the index of the header, if there is one, and of the first row of entries."""
    main = counts.most_common(1)[0][0]
    found = [at for at, row in enumerate(rows) if is_data(row) and main < len(row) and seems_address(row[main])]
    first, typical = found[0], rows[found[len(found) // 2]]
    blanks = [at for at, row in enumerate(rows) if not any(row)]

    def names_the_addresses(row: Cells) -> bool:
        if not is_data(row) and (len(row) != len(typical) or len(row) == 1):
            return False
        wanted = str(column).strip().casefold() if isinstance(column, str) and not column.isdigit() else None
        return any(at in counts and (is_address_name(cell) or cell.casefold() == wanted) for at, cell in enumerate(row))

    named = [at for at, row in enumerate(rows) if names_the_addresses(row)]
    if above := [at for at in named if at < first]:
        at = max(above, key=lambda at: (is_data(rows[at]), _filled(rows[at]), at))
        return at, at + 1
    # A title may cite an address, such as the list's source. A blank row then parts it from the header.
    if named and len(typical) > 1 and named[0] - 1 in blanks and sum(at < named[0] for at in found) == 1:
        return named[0], named[0] + 1

    above = [at for at in range(first) if is_data(rows[at])]
    if _filled(typical) == 1:
        # In a plain list, only a blank line tells a title from a mistyped first entry.
        title_ends = [at for at in blanks if at < first and not any("/" in "".join(row)[:8] for row in rows[:at])]
        return None, max(title_ends, default=0)
    numeric = [at for at, cell in enumerate(typical) if cell.isdigit()]
    entries = [at for at in above if numeric and all(rows[at][n : n + 1] and rows[at][n].isdigit() for n in numeric)]
    start = min(entries, default=first)
    if headers := [at for at in above if at < start and _filled(rows[at]) > 1]:
        at = max(headers, key=lambda at: (_filled(rows[at]), sum(blank < at for blank in blanks)))
        return at, at + 1
    return None, start


def _names(header: Cells | None, data: list[Cells]) -> list[str]:
    header = [header[0].removeprefix("#").strip() or header[0], *header[1:]] if header else []
    widths = Counter(map(len, data))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    # Spreadsheets pad rows with empty cells. What only a few rows have past the usual width is joined to the last cell.
    used = (index + 1 for row in data for index, cell in enumerate(row[: max(usual, len(header))]) if cell)
    width = max([*used, *(index + 1 for index, name in enumerate(header) if name)])
    names: list[str] = []
    for index in range(width):
        name = " ".join(header[index].split())[:200] if index < len(header) else ""
        name = name or f"column_{index + 1}"
        while name in names:
            name += f"_{index + 1}"
        names.append(name)
    return names


def named_column(names: list[str], column: int | str) -> int:
    wanted = str(column).strip()
    if isinstance(column, str):
        for spellings, spelling in ((names, wanted), ([name.casefold() for name in names], wanted.casefold())):
            if spelling in spellings:
                return spellings.index(spelling)
    if re.fullmatch(r"[0-9]{1,4}", wanted) and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    listed = _listed(names, list(range(len(names))))
    cause = f". The header {NOT_UTF8}" if UNDECODED.search("".join(names)) else ""
    raise Unreadable(f"it has no column {wanted[:60]!r}. Its columns are {listed}{cause}")


def _guess_address(names: list[str], columns: list[list[str]]) -> int:
    counts = [sum(map(seems_address, cells)) for cells in columns]
    mostly = [index for index, cells in enumerate(columns) if 2 * counts[index] >= len(cells) > 0]
    fullest = [index for index, count in enumerate(counts) if 2 * count >= max(counts)]
    candidates = (
        [index for index in sorted({*mostly, *fullest}) if is_address_name(names[index])]
        or [index for index in fullest if re.search(_ADDRESS_WORD, names[index], re.IGNORECASE)]
        or fullest
    )
    if any(columns[index] != columns[candidates[0]] for index in candidates):
        raise Unreadable(
            f"the column of addresses is ambiguous: it could be {_listed(names, candidates)}. "
            "Choose one by name or number, with `seeds.column` in the study or with --column"
        )
    return candidates[0]


def _guess_rank(header: list[str] | None, entries: list[Cells], address: int) -> int | None:
    def ranks(index: int) -> list[int]:
        """Returns a column's ranks, or none unless most of it is whole numbers."""
        cells = pl.Series("cell", [row[index] for row in entries if index < len(row) and row[index]], pl.String)
        numbers = as_ranks(cells).drop_nulls().to_list()
        return numbers if 2 * len(numbers) > len(cells) else []

    if header:
        exact = [index for index, name in enumerate(header) if _RANK_NAME.fullmatch(_letters(name))]
        loose = [index for index, name in enumerate(header) if "rank" in re.split(r"[\W_]+", name.lower())]
        numbered = [index for index, name in enumerate(header) if name == "#"]
        return next((index for index in exact or (loose if len(loose) == 1 else numbered) if ranks(index)), None)
    if address > 0 and ranks(0):
        return 0
    # After the address, numbers may as well be visits or years: they must start from 1, or only ever rise.
    after = ranks(address + 1)
    return address + 1 if after and (min(after) == 1 or (after == sorted(after) and len(after) > 1)) else None


def _letters(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.lower())


def _filled(row: Cells) -> int:
    return sum(map(bool, row))


def _listed(names: list[str], indexes: list[int]) -> str:
    listed = ", ".join(f"{names[index][:60]!r} ({index + 1})" for index in indexes[:20])
    return listed + (", ..." if len(indexes) > 20 else "")


def as_ranks(cells: pl.Series) -> pl.Series:
    """Reads each whole number however a spreadsheet shows it (1000, 1,000, 1.000, 1 000, 1000.0, 1E+03), else null."""
    cell, plain = pl.first(), cells.str.normalize("NFKC").to_frame()  # Digits may be full-width.
    mark = rf"[,.'\u2019\s{BAD_BYTES}]"  # The last is what is left of a no-break space in a file that is not UTF-8.
    grouped = cell.str.contains(rf"^[1-9][0-9]{{0,2}}({mark}[0-9]{{2,3}})*{mark}[0-9]{{3}}([.,]0{{1,2}})?$")
    digits = cell.str.replace(r"[.,]0{1,2}$", "").str.replace_all(r"[^0-9]", "")
    number = pl.when(grouped).then(digits).otherwise(cell.str.replace(",", ".", literal=True))
    value = number.cast(pl.Float64, strict=False)
    is_whole = (value == value.floor()) & value.is_between(0, 2**53)
    return plain.select(pl.when(is_whole).then(value.cast(pl.Int64, strict=False))).to_series()
