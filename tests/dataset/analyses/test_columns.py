import dataclasses
import enum
import itertools
import pickle
import uuid
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Literal, NamedTuple, TypedDict

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, HttpUrl, RootModel, computed_field, field_serializer

from crawl_pipeline.dataset.analyses.child import ChildAnswer, _analyse
from crawl_pipeline.dataset.analyses.columns import ColumnTypes, Disagreement
from crawl_pipeline.dataset.analyses.tabulating import Tabulator


class Colour(enum.Enum):
    RED = "red"


class Inner(BaseModel):
    n: int


class Finding(BaseModel):
    seen: bool | None = None
    score: float = 1
    colour: Colour | None = None
    grade: Literal[1, 2] | None = None
    names: list[str] = []
    link: HttpUrl | None = None
    inner: Inner | None = None
    day: date | None = None


def tabulate(folder, *returned, annotation=None):
    """The table that a function gives which returns these in turn, each time in a process of its own."""
    with (folder / "spool").open("w+b") as spool:
        tabulator = Tabulator("t", folder, spool)
        for url_id, value in enumerate(returned):
            (columns := ColumnTypes()).declare(annotation)
            capture = type("Capture", (), {"url_id": url_id, "url": "http://a.test/"})
            analysed = _analyse(None, lambda _, value=value: value, capture, columns)
            tabulator.add(ChildAnswer([analysed], pickle.loads(pickle.dumps(columns)), []))
        tabulator.finish(lambda: None)
    return pl.read_parquet([path for name, path in tabulator.files.items() if name.startswith("rows/")])


def test_a_function_may_return_nothing_one_row_or_many(tmp_path):
    rows = tabulate(tmp_path, None, {"a": 1}, [{"a": 2.5}, {"b": "x", "url_id": 2}], iter([]))
    assert rows.rows() == [(1, 1.0, None), (2, 2.5, None), (2, None, "x")]
    assert rows.schema == {"url_id": pl.Int64, "a": pl.Float64, "b": pl.String}


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (Colour.RED, "red"),
        (Decimal("1.5"), 1.5),
        (float("nan"), None),
        ({"b", "a"}, ["a", "b"]),
        ((1, 2.5, None), [1.0, 2.5, None]),
        ({"é": [1]}, '{"é": [1]}'),
        ([{"a": 1}, [2]], ['{"a": 1}', "[2]"]),
        (b"\xff", b"\xff"),
        ("a\ud800", "a?"),
        (uuid.UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        (datetime(2020, 1, 1, 5, tzinfo=timezone(timedelta(hours=5))), datetime(2020, 1, 1, tzinfo=UTC)),
        (datetime.fromisoformat("2020-01-01T05:00"), datetime(2020, 1, 1, 5, tzinfo=UTC)),
        (date(2020, 1, 2), date(2020, 1, 2)),
        ([], []),
        (None, None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_are_stored_plainly(tmp_path, value, stored):
    assert tabulate(tmp_path, {"v": value})["v"].to_list() == [stored]


@pytest.mark.parametrize(("returned", "annotation"), [(Finding(), None), (None, Iterator[Finding | None])])
def test_a_model_gives_the_types_even_without_values(tmp_path, returned, annotation):
    schema = tabulate(tmp_path, returned, annotation=annotation).schema
    expected = {"seen": pl.Boolean, "score": pl.Float64, "colour": pl.String, "grade": pl.Int64, "day": pl.Date}
    assert {name: schema[name] for name in expected} == expected
    assert schema["names"] == pl.List(pl.String)


class Dressed(BaseModel, serialize_by_alias=True):
    day: date = Field(date(2020, 1, 2), alias="Day")

    @field_serializer("day")
    def in_words(self, day):
        return f"{day:%Y}"

    @computed_field
    def seen(self) -> bool:
        return True


@dataclasses.dataclass
class Plain:
    seen: bool


class Named(NamedTuple):
    seen: bool


class Typed(TypedDict):
    seen: bool


def test_a_model_is_stored_as_it_dumps_itself(tmp_path):
    assert tabulate(tmp_path, RootModel[list[Dressed]]([Dressed()])).to_dicts() == [
        {"url_id": 0, "day": "2020", "seen": True}
    ]


@pytest.mark.parametrize("kind", [Plain, Named, Typed])
def test_other_classes_of_rows_give_values_and_types_too(tmp_path, kind):
    assert tabulate(tmp_path, kind(seen=True), [kind(seen=False)]).rows() == [(0, True), (1, False)]
    assert tabulate(tmp_path, None, annotation=list[kind]).schema["seen"] == pl.Boolean


def test_a_models_other_fields_take_the_type_of_their_values(tmp_path):
    row = tabulate(tmp_path, Finding(link="https://a.test/", inner=Inner(n=1))).row(0, named=True)
    assert (row["link"], row["inner"]) == ("https://a.test/", '{"n": 1}')


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([{"size": 1}, {"size": "big"}], "column size has both a whole number and text"),
        ([{"ok": True}, {"ok": 0}], "column ok has both true or false and a whole number"),
        ([{"tags": ["a"]}, {"tags": "a"}], "column tags has both a list with text and text"),
        ([{"tags": ["a", 1]}], "column tags has both text and a whole number"),
        ([{"Name": 1}, {"name": 1}], "cannot tell the column name from Name"),
        ([{"wave": 1}], "column wave is one that the table gets from the crawl"),
        ([{"url_id": 99}], "column url_id is one"),
        ([{"^a.*$": 1}], "for a pattern"),
        ([{7: 1}], "which 7 is not"),
        ([{f"h{n}": n for n in range(501)}], "h500 would be column 501"),
    ],
)
def test_rows_that_cannot_share_a_table_name_the_column(rows, said):
    with pytest.raises(Disagreement, match=said):
        ColumnTypes().rows_of(rows, url_id=1)


@pytest.mark.parametrize(
    ("returned", "said"),
    [
        ("jquery", "must be a dict or a pydantic model, not str"),
        (True, "not bool"),
        ({"n": 2**63}, "column n has a number that does not fit"),
        ({"thing": object()}, "column thing has a value that a table cannot hold"),
        (itertools.repeat({}), "more than 100,000 rows"),
    ],
    ids=["text", "flag", "huge", "object", "endless"],
)
def test_what_is_no_row_costs_its_capture(returned, said):
    with pytest.raises((TypeError, ValueError), match=said):
        ColumnTypes().rows_of(returned, url_id=1)


COLUMNS = {
    "flag": st.booleans(),
    "n": st.integers(-(2**63), 2**63 - 1),
    "text": st.text(max_size=5),
    "names": st.lists(st.none() | st.text(max_size=3), max_size=2),
}


@settings(max_examples=30)
@given(
    st.lists(st.lists(st.fixed_dictionaries({}, optional={k: st.none() | v for k, v in COLUMNS.items()}), max_size=3))
)
def test_every_value_comes_back_in_its_row(tmp_path_factory, captures):
    stored = tabulate(tmp_path_factory.mktemp("rows"), *captures).to_dicts()
    given = [row | {"url_id": url_id} for url_id, rows in enumerate(captures) for row in rows]

    def filled(rows):
        return [{name: value for name, value in row.items() if value is not None} for row in rows]

    assert filled(stored) == filled(given)
