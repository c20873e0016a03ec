"""What every format is read into: batches of text cells, and then of rank, address and other columns."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from crawl_pipeline.seeds.cells import COMMENT, SHEET_ERROR, SPACE, as_rank
from crawl_pipeline.seeds.layout import Cells, Layout

_BATCH_BYTES = 16_000_000
_BYTES_PER_CELL = 100


@dataclass
class CellTable:
    kind: str  #: the format, for people
    layout: Layout
    batches: Iterable[pl.DataFrame]  #: one text column for each of the layout's names
    has_comments: bool = True
    comments: int = 0  #: counted while `records` is read

    def records(self) -> Iterator[pl.DataFrame]:
        """`rank`, `input` and `columns` of each row but blank ones, comments and repeats of the header."""
        names, address, rank = self.layout.names, self.layout.address, self.layout.rank
        cells = [pl.nth(index) for index in range(len(names))]
        others = [cell.alias(names[index]) for index, cell in enumerate(cells) if index not in (address, rank)]
        comment = cells[0].str.contains(COMMENT) & ~cells[0].str.contains(SHEET_ERROR) & self.has_comments
        wanted = pl.any_horizontal(cell != "" for cell in cells) & ~comment
        if (header := self.layout.header) and address < len(header) and header[address]:
            wanted &= cells[address] != header[address]
        # Another column may repeat the address, credentials included.
        columns = pl.struct(others).struct.json_encode().str.replace_all(r'://[^/?#\s"\\]*@', "://") if others else None
        for batch in self.batches:
            stripped = batch.select(pl.all().fill_null("").str.strip_chars(SPACE))
            self.comments += stripped.select(comment.sum()).item()
            yield stripped.filter(wanted).select(
                rank=pl.lit(None, pl.Int64) if rank is None else as_rank(cells[rank]),
                input=cells[address].str.replace(r"\s+#.*", "") if self.has_comments else cells[address],
                columns=pl.lit(None, pl.String) if columns is None else columns,
            )


def in_batches(rows: Iterable[Cells], width: int, separator: str) -> Iterator[pl.DataFrame]:
    """Short rows are padded. The surplus of a long one is joined to its last cell, where a separator went unquoted."""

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
