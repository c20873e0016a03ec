"""Long lists, a page at a time or whole as CSV."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import polars as pl
from starlette.responses import Response, StreamingResponse

from crawl_pipeline.dataset.export.files import csv_pieces
from crawl_pipeline.errors import BadInput
from crawl_pipeline.viewer.addresses import with_query
from crawl_pipeline.viewer.request import NoSuchPage, PageRequest

ROWS_PER_PAGE = 100
#: What a list shows of `outcomes`, and its order: by rank, and then as in the seed list and as discovered.
URL_COLUMNS = (
    "url",
    "input",
    "kind",
    "state",
    "reason",
    "detail",
    "retry_cancelled",
    "forgotten",
    "status",
    "final_url",
    "fetched_at",
)
URL_ORDER = ("rank", "seed_row", "url_id")
_MOST_DIGITS = 9


@dataclass(frozen=True)
class Pager:
    """Where one page stands in a list. Its addresses are relative to the page itself."""

    number: int
    total: int  #: of the rows on all pages
    size: int
    query: dict[str, str]

    @classmethod
    def of(cls, request: PageRequest, total: int, size: int) -> "Pager":
        text = request.query.get("page", "1")
        if not (text.isascii() and text.isdecimal() and len(text) <= _MOST_DIGITS and int(text)):
            raise BadInput(f"A page is a number from 1, with at most {_MOST_DIGITS} digits.")
        pager = cls(int(text), total, size, selection(request))
        if pager.number > pager.last:
            raise NoSuchPage(f"There is no page {pager.number:,}: the last is {pager.last:,}.")
        return pager

    @property
    def last(self) -> int:
        return max(math.ceil(self.total / self.size), 1)

    @property
    def rows(self) -> slice:
        return slice((self.number - 1) * self.size, min(self.number * self.size, self.total))

    @property
    def csv(self) -> str:
        return with_query("", self.query | {"format": "csv"})

    def link(self, number: int) -> str:
        return with_query("", self.query | {"page": str(number)})


def selection(request: PageRequest) -> dict[str, str]:
    """Returns the parameters that say which rows a list has."""
    return {key: value for key, value in request.query.items() if key not in ("page", "format")}


def first_rows(rows: pl.LazyFrame, order: Sequence[str], count: int) -> pl.DataFrame:
    return rows.sort(order, nulls_last=True, maintain_order=True).head(count).collect()


class RowList(NamedTuple):
    """Rows to list, and how."""

    rows: pl.LazyFrame
    shown: Sequence[str]
    order: Sequence[str]  #: rows that are equal in these stay as they are stored
    key: str = "url_id"  #: the column that tells the rows apart
    source: pl.LazyFrame | None = None  #: the table that they were picked from, if picking is slow


def listing(request: PageRequest, listed: RowList, name: str, **context: Any) -> Response:
    """Answers with a page of the list, or with every row and column as `<name>.csv`."""
    if "format" in request.query:
        return as_csv(request, listed.rows, name)
    pager, rows = _page(request, listed)
    return request.render("list.html", pager=pager, rows=rows.to_dicts(), **context)


def as_csv(request: PageRequest, rows: pl.LazyFrame, name: str) -> Response:
    if request.query["format"] != "csv":
        raise BadInput("The only format is csv.")
    pieces = csv_pieces(rows)
    opening = [next(pieces), next(pieces, "")]  # so that a table that cannot be read gives an error page
    headers = {"Content-Disposition": f'attachment; filename="{request.study.settings.name}-{name}.csv"'}
    return StreamingResponse(chain(opening, pieces), headers=headers, media_type="text/csv")


def _page(request: PageRequest, listed: RowList) -> tuple[Pager, pl.DataFrame]:
    """Sorts only the columns of the order, and reads the others for one page."""
    rows, shown, order, key, source = listed
    keys = rows.select(*{*order, key}).collect()
    pager = Pager.of(request, keys.height, ROWS_PER_PAGE)
    for column in reversed(order):  # several times as fast as one sort by them all
        keys = keys.sort(column, nulls_last=True, maintain_order=True)
    wanted = keys[key][pager.rows]
    page = (rows if source is None else source).filter(pl.col(key).is_in(wanted.implode()))
    return pager, first_rows(page.select(*{*shown, *order}), order, pager.size)
