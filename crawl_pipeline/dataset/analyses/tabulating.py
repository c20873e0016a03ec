"""Making Parquet files of an analysis's answers. Rows wait on disk until the last has settled the columns' types."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import polars as pl

from crawl_pipeline.dataset.analyses.child import ChildAnswer
from crawl_pipeline.dataset.analyses.columns import ColumnType, ColumnTypes, Row, Scalar
from crawl_pipeline.dataset.analyses.results import ANALYSED, ROWS
from crawl_pipeline.tables.schemas.table import BIG, FLAG, TEXT, TIME, Table, table
from crawl_pipeline.tables.writing import TableWriter

_TYPES: dict[Scalar | None, pl.DataType] = {
    Scalar.FLAG: FLAG,
    Scalar.WHOLE: BIG,
    Scalar.NUMBER: pl.Float64(),
    Scalar.TEXT: TEXT,
    Scalar.BYTES: pl.Binary(),
    Scalar.TIME: TIME,
    Scalar.DATE: pl.Date(),
    Scalar.JSON: TEXT,
    None: pl.Null(),
}
_BATCH_BYTES = 2_000_000
_NAMED_ERRORS = 5


class Tabulator:
    """Takes answers as they come, and leaves the two tables in `scratch`."""

    def __init__(self, name: str, scratch: Path, spool: BinaryIO) -> None:
        self._name, self._scratch, self._spool = name, scratch, spool
        self._columns = ColumnTypes()
        self._analysed = TableWriter(ANALYSED, "part", scratch, self._keep)
        self.files: dict[str, Path] = {}
        self.captures = self.rows = self.errors = 0
        self.first_errors: dict[str, int] = {}  #: distinct ones, each with a `url_id`

    def add(self, answer: ChildAnswer) -> None:
        self._columns.merge(answer.columns)
        for url_id, count, rows, error in answer.analysed:
            self._analysed.add(ANALYSED.new_row(analysis=self._name, url_id=url_id, rows=count, error=error))
            self.captures, self.rows, self.errors = self.captures + 1, self.rows + count, self.errors + bool(error)
            if count:
                pickle.dump((url_id, rows), self._spool)
            if error and len(self.first_errors) < _NAMED_ERRORS:
                self.first_errors.setdefault(error, url_id)

    def finish(self, check: Callable[[], None]) -> Table:
        """Writes the rows, and returns the description of their table. It calls `check` now and then."""
        own = ((name, _stored_as(kind), "") for name, kind in self._columns.settled().items())
        described = table(ROWS, "", ("url_id", BIG, "The capture's outcome."), *own)
        writer, end = TableWriter(described, "part", self._scratch, self._keep), self._spool.tell()
        self._spool.seek(0)
        while self._spool.tell() < end:
            check()
            writer.add_frame(_frame(self._next_rows(min(end, self._spool.tell() + _BATCH_BYTES)), described.schema))
        writer.close()
        self._analysed.close()
        return described

    def scan(self, kind: str) -> pl.LazyFrame:
        return pl.scan_parquet([path for name, path in self.files.items() if name.startswith(f"{kind}/")], glob=False)

    def _next_rows(self, until: int) -> list[Row]:
        rows: list[Row] = []
        while self._spool.tell() < until:
            url_id, pickled = pickle.load(self._spool)
            rows += [row | {"url_id": url_id} for row in pickle.loads(pickled)]
        return rows

    def _keep(self, name: str, path: Path) -> None:
        self.files[name] = path.rename(self._scratch / name.replace("/", "-"))


def _frame(rows: list[Row], schema: pl.Schema) -> pl.DataFrame:
    return pl.DataFrame({name: [row.get(name) for row in rows] for name in schema}, schema, strict=False)


def _stored_as(kind: ColumnType) -> pl.DataType:
    return pl.List(_TYPES[kind.scalar]) if kind.is_list else _TYPES[kind.scalar]
