import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawl_pipeline.errors import BadInput

BOOKMARKS = """<!DOCTYPE NETSCAPE-Bookmark-file-1>
<!-- This is an automatically generated file. -->
<TITLE>Bookmarks</TITLE>
<H1>Bookmarks</H1>
<DL><p>
    <DT><H3 ADD_DATE="1">Bar</H3>
    <DL><p>
        <DT><H3>R&amp;D</H3>
        <DL><p>
            <DT><A HREF="https://a.test/?x=1&copy=2&amp;y" ICON="data:image/png;base64,AA==">Tom&#39;s</A>
            <DD>A note
        </DL><p>
        <DT><A HREF="javascript:if(1<2)write('<a href=https://no.test/>')" ADD_DATE="1">Tool</A>
    </DL><p>
    <DT><A HREF="https://b.test/">B</A>
</DL><p>
"""
MARKDOWN = """<div align="center"><img src="https://images.test/logo.png"></div>

# Awesome things

- [Tools](#tools)

## Tools

- [**A**](https://a.test/x_(y) "Title") - fast, small; see also <https://b.test/>.
    * [C][c] ![stars](https://images.test/stars.svg)
- https://d.test/a_b_c, which is new
- e.test: no link
- Nothing yet
<!-- - [Gone](https://gone.test/) -->

| Name | Notes |
|---|---|
| [F](https://f.test/) | <a href="https://g.test/">G</a> |

```
curl https://code.test/
```

[c]: https://c.test/
"""


def columns_of(seeds):
    return [tuple(json.loads(columns).values()) for columns in seeds["columns"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_bookmarks_as_browsers_export_them(read, encoding):
    seeds = read(BOOKMARKS.replace("\n", "\r\n").encode(encoding))
    assert seeds["url"] == ["https://a.test/?x=1&copy=2&y", None, "https://b.test/"]
    assert columns_of(seeds) == [("Tom's", "Bar/R&D"), ("Tool", "Bar"), ("B", "")]


def test_bookmarks_as_browsers_keep_them(read):
    chrome = {"roots": {"bar": {"name": "Bar", "children": [{"name": "A", "url": "https://a.test/"}]}}, "version": 1}
    place = {"title": "A", "type": "text/x-moz-place", "uri": "https://a.test/"}
    firefox = {"title": "", "children": [{"title": "Bar", "children": [place, {"type": "separator"}]}]}
    for text in map(json.dumps, (chrome, firefox)):
        seeds = read(text)
        assert (seeds["url"], columns_of(seeds)) == (["https://a.test/"], [("A", "Bar")])
        with pytest.raises(BadInput, match="damaged or cut short"):
            read(text[:-3])


def test_an_export_without_links_is_refused(read):
    with pytest.raises(BadInput, match="has no links"):
        read("<!DOCTYPE NETSCAPE-Bookmark-file-1><DL></DL>")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_markdown(read, line_end):
    seeds = read(MARKDOWN.replace("\n", line_end))
    assert seeds["host"] == [f"{letter}.test" for letter in "abcdefg"]
    assert seeds["url"][0] == "https://a.test/x_(y)" and seeds["url"][3] == "https://d.test/a_b_c"
    assert columns_of(seeds)[0] == ("A", "Tools")
    assert seeds.described.split("; ")[3:] == [
        "links within the document or its folder, passed over: 1",
        "items without a link, passed over: 1",
        "URLs in blocks of code, passed over: 1",
    ]


@pytest.mark.parametrize(
    "form", ["- {}", "* <{}>", "1. {}", "1. [x]({})", "[x]({})", "- [ ] {}", "- Name: {}", "| x | {} |", "> [x]({})"]
)
def test_lists_as_people_write_them(read, form):
    urls = ["https://a.test/", "https://b.test/x"]
    assert read("# Sites\n\n" + "\n".join(map(form.format, urls)))["url"] == urls


def test_no_break_spaces_in_pasted_markdown_are_spaces(read):
    assert read(MARKDOWN.replace(" ", "\xa0")).fingerprint == read(MARKDOWN).fingerprint


def test_a_table_with_markdown_in_its_notes_is_still_a_table(read):
    assert read("url,note\na.test,[x](https://x.test/)\nb.test,- [y](https://y.test/)")["host"] == ["a.test", "b.test"]


@settings(max_examples=60)
@given(
    st.sampled_from(["<!DOCTYPE NETSCAPE-Bookmark-file-1>", "- [a](https://a.test/)\n"]),
    st.lists(st.sampled_from([*'[]()<>"\n#*`\xa0', "- ", "<a href=", "</a>", "<dl>", "</dl>", "https://b.test/"])),
)
def test_any_markup_is_read_or_refused(read, start, pieces):
    try:
        assert len(read(start + "".join(pieces)).entries) > 0
    except BadInput as error:
        assert str(error).startswith("Cannot read the seed list")
