"""From what an analysis returns to plain rows, and the types of their columns."""

import dataclasses
import json
import math
import re
import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum, StrEnum
from types import NoneType, UnionType
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

MAX_ROWS = 100_000  #: for one capture
MAX_COLUMNS = 500
#: The columns that a table of all waves has already.
OUR_COLUMNS = ("url_id", "wave", "study")

Row = dict[str, Any]
_LISTS = (list, tuple, set, frozenset)


class Scalar(StrEnum):
    """The types of value, in the words of a message."""

    FLAG = "true or false"
    WHOLE = "a whole number"
    NUMBER = "a number"
    TEXT = "text"
    BYTES = "bytes"
    TIME = "a time"
    DATE = "a date"
    JSON = "a dict"


_SCALARS = {
    bool: Scalar.FLAG,
    int: Scalar.WHOLE,
    float: Scalar.NUMBER,
    Decimal: Scalar.NUMBER,
    str: Scalar.TEXT,
    bytes: Scalar.BYTES,
    datetime: Scalar.TIME,
    date: Scalar.DATE,
    dict: Scalar.JSON,
}


class ColumnType(NamedTuple):
    """What a column holds. Its `scalar` is None for as long as it has only had nulls or empty lists."""

    scalar: Scalar | None = None
    is_list: bool = False

    def __str__(self) -> str:
        return f"a list{f' with {self.scalar}' if self.scalar else ''}" if self.is_list else str(self.scalar)


_UNKNOWN = ColumnType()


class Disagreement(Exception):
    """Rows do not fit in one table. That is the fault of the analysis, not of one capture."""


class ColumnTypes:
    """The columns of a table, in the order in which they came. They widen as more rows are seen."""

    def __init__(self) -> None:
        self.seen: dict[str, ColumnType] = {}
        self.declared: dict[str, ColumnType] = {}
        self._classes: set[type] = set()

    def settled(self) -> dict[str, ColumnType]:
        """Returns the declared types, except where the values have shown another, as after a field's serializer."""
        types = dict(self.seen)
        for name, declared in self.declared.items():
            with suppress(Disagreement):
                types[name] = _widened(name, declared, types[name])
        return types

    def merge(self, other: "ColumnTypes") -> None:
        self.declared |= other.declared
        for name, kind in other.seen.items():
            self._add(name, kind)

    def declare(self, annotation: Any) -> None:
        """Adds the fields of any class of rows that an annotation names, as in `Iterator[Library]`."""
        if _is_class(annotation, RootModel):
            self.declare(annotation.model_fields["root"].annotation)
        elif isinstance(annotation, type) and annotation not in self._classes:
            self._classes.add(annotation)
            for name, inner in _fields_of(annotation).items():
                if name != "url_id":
                    self._add(name, _UNKNOWN)
                    self.declared[name] = _declared(name, inner)
        for inner in typing.get_args(annotation):
            self.declare(inner)

    def rows_of(self, returned: object, url_id: int) -> list[Row]:
        """Makes plain rows of what a function returned for one capture, and takes note of their types."""
        returned = returned.root if isinstance(returned, RootModel) else returned
        is_one = _is_row(returned) or isinstance(returned, str | bytes) or not isinstance(returned, Iterable)
        rows: list[Row] = []
        for each in [] if returned is None else [returned] if is_one else typing.cast(Iterable[object], returned):
            if len(rows) == MAX_ROWS:
                raise ValueError(f"it gave more than {MAX_ROWS:,} rows for one capture")
            if type(each) is not dict:
                self.declare(type(each))
            rows.append(row := {})
            for name, value in _values_of(each).items():
                if name != "url_id" or value != url_id:
                    row[name], kind = _plain(name, value)
                    self._add(name, kind)
        return rows

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_classes": set()}  # only the analysis's own process has those

    def _add(self, name: str, kind: ColumnType) -> None:
        if (known := self.seen.get(name)) is None:
            self._check_new(name)
        if known != kind:
            self.seen[name] = _widened(name, known or _UNKNOWN, kind)

    def _check_new(self, name: object) -> None:
        if not isinstance(name, str) or not 0 < len(name) <= 200 or not name.isprintable():
            raise Disagreement(f"a column's name must be 1 to 200 printable characters, which {name!r:.80} is not")
        if re.fullmatch(r"\*|\^.*\$", name):
            raise Disagreement(f"Polars would take the column {name} for a pattern; give it another name")
        if name.lower() in OUR_COLUMNS:
            raise Disagreement(f"the column {name} is one that the table gets from the crawl; give yours another name")
        if twin := next((other for other in self.seen if other.lower() == name.lower()), None):
            raise Disagreement(f"SQL cannot tell the column {name} from {twin}")
        if len(self.seen) == MAX_COLUMNS:
            raise Disagreement(f"{name} would be column {MAX_COLUMNS + 1}; give such names as values, a row for each")


def _is_row(value: object) -> bool:
    return isinstance(value, Mapping | BaseModel) or dataclasses.is_dataclass(value) or hasattr(value, "_asdict")


def _values_of(row: Any) -> Mapping[str, Any]:
    if not _is_row(row):
        raise TypeError(f"a row must be a dict or a pydantic model, not {type(row).__name__}")
    if isinstance(row, Mapping):
        return row
    if isinstance(row, BaseModel):
        return row.model_dump(by_alias=False)
    return row._asdict() if isinstance(row, tuple) else dataclasses.asdict(row)  # type: ignore[attr-defined]


def _fields_of(kind: type) -> dict[str, Any]:
    """Returns the annotations of a class of rows, and nothing for any other class."""
    if issubclass(kind, BaseModel):
        fields = {name: field.annotation for name, field in kind.model_fields.items() if not field.exclude}
        return fields | {name: field.return_type for name, field in kind.model_computed_fields.items()}
    with suppress(NameError):  # the values tell the types then
        if dataclasses.is_dataclass(kind):
            hints = typing.get_type_hints(kind)
            return {field.name: hints[field.name] for field in dataclasses.fields(kind)}
        if typing.is_typeddict(kind) or hasattr(kind, "_asdict"):
            return typing.get_type_hints(kind)
    return {}


def _plain(name: str, value: Any, *, in_list: bool = False) -> tuple[Any, ColumnType]:
    """Returns a value that Parquet can hold, and its type."""
    if value is None:
        return None, _UNKNOWN
    if isinstance(value, Enum):
        return _plain(name, value.value, in_list=in_list)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return _plain(name, value.tolist(), in_list=in_list)
    if isinstance(value, _LISTS) and not in_list:
        ordered = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        items, kind = [_plain(name, item, in_list=True) for item in ordered], _UNKNOWN
        for other in dict.fromkeys(other for _, other in items):
            kind = _widened(name, kind, other)
        return [item for item, _ in items], ColumnType(kind.scalar, is_list=True)
    scalar = _SCALARS.get(type(value)) or _scalar_of(type(value))
    if scalar not in (None, Scalar.JSON):
        return _bare(name, value, scalar), ColumnType(scalar)
    try:
        value = to_jsonable_python(dict(value) if isinstance(value, Mapping) else value)
    except PydanticSerializationError as error:
        raise TypeError(f"the column {name} has a value that a table cannot hold: {error}") from None
    if isinstance(value, dict | list):
        return _bare(name, json.dumps(value, ensure_ascii=False), Scalar.TEXT), ColumnType(Scalar.JSON)
    return _plain(name, value, in_list=in_list)  # as a URL, a path or a UUID


def _bare(name: str, value: Any, scalar: Scalar | None) -> Any:
    """Strips a value of any subclass, which only the analysis's own process may know."""
    match scalar:
        case Scalar.TEXT:
            return str.encode(value, errors="replace").decode()
        case Scalar.WHOLE if not -(2**63) <= value < 2**63:
            raise ValueError(f"the column {name} has a number that does not fit in 64 bits")
        case Scalar.WHOLE:
            return int(value)
        case Scalar.NUMBER:
            return None if math.isnan(value) else float(value)
        case Scalar.BYTES:
            return bytes(value)
        case Scalar.TIME:
            return datetime.combine((utc := value.astimezone(UTC) if value.tzinfo else value).date(), utc.time(), UTC)
        case Scalar.DATE:
            return date(value.year, value.month, value.day)
    return value


def _declared(name: str, annotation: Any) -> ColumnType:
    """Returns the type that a model's field declares, as far as it says. The values tell the rest."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _declared(name, arguments[0])
    if origin in (typing.Union, UnionType):
        kinds = {_declared(name, inner) for inner in arguments if inner is not NoneType}
        return kinds.pop() if len(kinds) == 1 else _UNKNOWN
    if origin is typing.Literal or _is_class(annotation, Enum):
        return _plain(name, next(iter(arguments or annotation), None))[1]
    if (origin or annotation) in _LISTS:
        inner = _declared(name, arguments[0]) if arguments else _UNKNOWN
        return ColumnType(Scalar.JSON if inner.is_list else inner.scalar, is_list=True)
    return ColumnType(_scalar_of(origin or annotation))


def _scalar_of(annotation: object) -> Scalar | None:
    return next((scalar for kind, scalar in _SCALARS.items() if _is_class(annotation, kind)), None)


def _is_class(annotation: object, base: type) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base)


def _widened(name: str, known: ColumnType, seen: ColumnType) -> ColumnType:
    if _UNKNOWN in (known, seen):
        return seen if known == _UNKNOWN else known
    scalars = {known.scalar, seen.scalar} - {None}
    if scalars == {Scalar.WHOLE, Scalar.NUMBER}:
        scalars = {Scalar.NUMBER}
    if known.is_list != seen.is_list or len(scalars) > 1:
        raise Disagreement(f"the column {name} has both {known} and {seen}; give it one type, with None for no value")
    return ColumnType(next(iter(scalars), None), known.is_list)
