"""How a table is described: the name, type and meaning of every column."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import polars as pl

TEXT, INT, BIG, FLAG, SECONDS = pl.String(), pl.Int32(), pl.Int64(), pl.Boolean(), pl.Float64()
TIME = pl.Datetime("us", "UTC")


class Column(NamedTuple):
    name: str
    type: pl.DataType
    meaning: str


@dataclass(frozen=True)
class Table:
    """A table's name and columns. The reference page and Dagster's metadata are made from these descriptions."""

    name: str
    row: str  #: what one row is
    columns: tuple[Column, ...]

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: column.type for column in self.columns})

    @cached_property
    def new_row(self) -> type[Any]:
        """Makes a row from values by column name. A column that is left out is null, and an unknown one an error."""
        fields = [(column.name, Any, None) for column in self.columns]
        return msgspec.defstruct(self.name, fields, kw_only=True, gc=False)


def table(name: str, row: str, *columns: tuple[str, pl.DataType, str]) -> Table:
    return Table(name, row, tuple(Column(*column) for column in columns))
