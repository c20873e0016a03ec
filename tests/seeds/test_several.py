import csv
import io
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawl_pipeline.seeds.addresses import read_address
from crawl_pipeline.seeds.several import MAY_BE_SEVERAL, addresses_in

SEVERAL = {
    "a.test, b.test;c.test": ["a.test", "b.test", "c.test"],
    "https://a.test/one; https://a.test/two;": ["https://a.test/one", "https://a.test/two"],
    "https://a.test/one,https://b.test/two": ["https://a.test/one", "https://b.test/two"],
    "https://a.test/?p=1|https://a.test/?p=2": ["https://a.test/?p=1", "https://a.test/?p=2"],
    "a.test/x\r\nb.test/y": ["a.test/x", "b.test/y"],
    "www.a.test/x and www.b.test": ["www.a.test/x", "www.b.test"],
    "example.org / bücher.de": ["example.org", "bücher.de"],
    "feed://a.test/rss feed:https://b.test/rss": ["feed://a.test/rss", "feed:https://b.test/rss"],
}
ONE = [
    "https://maps.test/@52.52,13.40,12z",
    "https://a.test/page;jsessionid=1.node2",
    "https://web.archive.test/web/2020id_/https://a.test/x",
    "https://a.test/out?to=https://b.test/,https://c.test/",
    "https://a.test/compare/b.com,c.com",
    "https://a.test/?sites=1,b.com",
    "https://a.test/Annual report.pdf",
    "https://a.test/min/f=a.js,b.js",
    "https://fonts.test/css?family=Lato|Open+Sans&v=1.2",
]
DOUBTFUL = [
    "https://a.test/wiki/History of Amazon.com",
    "https://a.test/one,b.test",
    "https://a.test/onehttps://b.test/two",
    "https://a.test/old (now https://b.test/new)",
]


def table(*cells):
    text = io.StringIO()
    csv.writer(text).writerows([("rank", "url", "note"), *((n, cell, f"row {n}") for n, cell in enumerate(cells, 1))])
    return text.getvalue()


@pytest.mark.parametrize("cell", SEVERAL)
def test_each_address_of_a_cell_is_an_entry_with_the_rank_and_columns_of_its_row(read, cell):
    seeds, count = read(table(cell, "z.test")), len(SEVERAL[cell])
    assert (seeds["input"], seeds["rank"]) == ([*SEVERAL[cell], "z.test"], [1] * count + [2])
    assert [json.loads(columns)["note"] for columns in seeds["columns"]] == ["row 1"] * count + ["row 2"]
    assert set(seeds["problem"]) == {None} and seeds.described.endswith("cells split into several addresses: 1")


def test_a_url_may_hold_separators_and_other_urls(read, caplog):
    seeds = read(table(*ONE))
    assert seeds["input"] == ONE and set(seeds["problem"]) == {None} and not caplog.text


def test_a_cell_that_may_be_one_address_or_two_is_invalid_and_warned_of(read, caplog):
    seeds = read(table("z.test", *DOUBTFUL))
    assert seeds["input"][1:] == DOUBTFUL and seeds["url"] == ["https://z.test/"] + [None] * len(DOUBTFUL)
    assert set(seeds["problem"][1:]) == {"invalid_url"} and "give each a row" in seeds["detail"][1]
    assert "may hold several addresses, and are invalid: 4" in caplog.text


def test_the_lines_of_a_plain_list_are_split_too(read):
    assert read("a.test\nb.test c.test\nd.test, e.test\nf.test\ng.test")["host"] == [f"{x}.test" for x in "abcdefg"]


def test_credentials_stay_out_of_cells_with_several_addresses(read):
    seeds = read(table("http://u:secret@a.test/ http://u:secret@b.test/", "http://c.test/xhttp://u:secret@d.test/"))
    assert seeds["host"] == ["a.test", "b.test", None] and "secret" not in "".join(seeds["input"])


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("feed://a.test/rss", "http://a.test/rss"),
        ("FEED:https://a.test/rss", "https://a.test/rss"),
        ("feed://https://a.test/rss", "https://a.test/rss"),
        ("feeds://a.test/rss", "https://a.test/rss"),
        ("itpc://a.test/rss", "http://a.test/rss"),
        ("feed:a.test/rss", "https://a.test/rss"),
        ("feed.test:8080/rss", "https://feed.test:8080/rss"),
        ("feed:ftp://a.test/rss", None),
    ],
)
def test_feed_addresses(read, typed, url):
    seeds = read(f"{typed}\nz.test")
    assert (seeds["input"][0], seeds["url"][0]) == (typed, url)


def test_a_feed_address_keeps_its_credentials_out_of_sight():
    for typed in ("feed://u:secret@a.test/", "feed:https://u:secret@a.test/"):
        address = read_address(typed)
        assert address.userinfo == "u:secret" and "secret" not in address.input + address.url


URLS = st.builds(
    "{}://{}{}".format,
    st.sampled_from(["http", "https"]),
    st.sampled_from(["a.test", "www.b.test:8080", "bücher.test", "10.0.0.1"]),
    st.sampled_from(["", "/", "/x", "/x/y.html", "/1,2", "/x;v=1", "/?a=1&b=2", "/x#top"]),
)


@given(st.lists(URLS, min_size=1, max_size=5), st.sampled_from([" ", ", ", "; ", " | ", "\n", " and "]))
def test_urls_that_are_set_apart_come_back_as_typed(urls, gap):
    assert addresses_in(gap.join(urls)) == urls


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*" ,;|\n/?=x", "a.test", "www.b.test", "http://", "https://c.test/"])).map("".join))
def test_splitting_loses_only_separators_and_the_quick_check_misses_no_cell(cell):
    found = addresses_in(cell := cell.strip())
    assert found == [cell] or re.search(MAY_BE_SEVERAL, cell)
    assert found is None or re.sub(r"[\s,;|/]", "", "".join(found)) == re.sub(r"[\s,;|/]", "", cell)
