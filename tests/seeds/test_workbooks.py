import io
import json

import openpyxl
import pytest
from openpyxl.worksheet.formula import ArrayFormula

from crawl_pipeline.errors import BadInput
from tests.seeds.test_formats import workbook


def linked(*rows, filled_down=None):
    """A workbook in which a pair of a text and a URL is a linked cell."""
    book, data = openpyxl.Workbook(), io.BytesIO()
    for number, row in enumerate(rows, 1):
        for column, value in enumerate(row, 1):
            cell = book.active.cell(number, column)
            cell.value, cell.hyperlink = value if isinstance(value, tuple) else (value, None)
    if filled_down:
        book.active[filled_down.partition(":")[0]].hyperlink.ref = filled_down
    book.save(data)
    return data.getvalue()


def test_a_linked_cell_is_its_link_and_other_columns_keep_their_text(read):
    seeds = read(
        linked(
            ["Name", ("Website", "https://help.test/")],
            [("One", "https://wiki.test/One"), ("Visit", "https://a.test/?x=1&y=2")],
            ["Two", ("b.test", "http://b.test/")],
            ["Three", ("c.test/a-long…", "https://c.test/a-long-path")],
            ["Four", ("d.test", "https://www.d.test/en/")],
            ["Five", ("Write to us", "mailto:us@e.test")],
        )
    )
    urls = ["https://a.test/?x=1&y=2", "b.test", "https://c.test/a-long-path", "https://www.d.test/en/"]
    assert seeds["input"] == [*urls, "Write to us"] and seeds["problem"][-1] == "invalid_url"
    assert json.loads(seeds["columns"][0]) == {"Name": "One"}


def test_a_column_of_linked_names_is_a_list(read):
    rows = [[("One", "https://a.test/")], [("Two", "https://b.test/")], ["Three"]]
    assert read(linked(*rows, filled_down="A2:A3"))["host"] == ["a.test", "b.test", "b.test"]


def test_a_cell_that_shows_one_address_and_links_to_another_is_warned_of(read, caplog):
    assert read(linked([("new.test", "https://old.test/")]))["host"] == ["new.test"]
    assert "link to another, and are read as they show: 1" in caplog.text


def test_hyperlink_formulas(read, caplog):
    formulas = [
        '=HYPERLINK("https://a.test/","Visit")',
        '=hyperlink("https://b.test/" & A3)',
        '=IF(A4="","",HYPERLINK(CONCATENATE("https://c.test/",$A$2,"/",A4),"x"))',
        '=HYPERLINK(VLOOKUP(A5,D:E,2),"Visit")',
        ArrayFormula("B6", '=HYPERLINK("https://d.test/"&A6)'),
    ]
    seeds = read(linked(["Page", "Link"], *([f"p{n}", formula] for n, formula in enumerate(formulas, 2))))
    assert seeds["url"] == ["https://a.test/", "https://b.test/p3", "https://c.test/p2/p4", None, "https://d.test/p6"]
    assert "formulas that cannot be worked out, and are read as their text: 1" in caplog.text


def test_links_below_the_head_are_read(read):
    seeds = read(linked(*([f"s{n}.test"] for n in range(1100)), [("Visit", "https://last.test/")]))
    assert seeds["url"][-1] == "https://last.test/"


def test_a_sheet_is_chosen_by_name_or_number(read):
    book = workbook(News=[["a.test"]], Shops=[["b.test"]], **{"2024": [["c.test"]]})  # after an empty one
    chosen = {"shops": "b", 2: "a", "3": "b", 2024: "c", "2024": "c"}
    assert {sheet: read(book, sheet=sheet)["host"][0][0] for sheet in chosen} == chosen
    assert read(book, sheet=2).described.endswith("not read: 'Shops' (3), '2024' (4)")
    for missing in ("Blogs", 0, 5):
        with pytest.raises(BadInput, match=r"no sheet.*'Sheet' \(1\), 'News' \(2\), 'Shops' \(3\), '2024' \(4\)"):
            read(book, sheet=missing)
    with pytest.raises(BadInput, match="in sheet 'Sheet', it has no entries"):
        read(book, sheet=1)
    with pytest.raises(BadInput, match="not a workbook"):
        read("a.test", sheet=1)


def test_sheets_that_a_guess_left_out_are_warned_of(read, caplog):
    seeds = read(workbook(List=[["a.test"], ["b.test"], ["c.test"]], More=[["d.test"]]))
    assert len(seeds["url"]) == 3 and "sheets with data that were not read: 'More' (3)" in caplog.text
