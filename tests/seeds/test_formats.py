import csv
import gzip
import hashlib
import io
import json
import zipfile

import openpyxl
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from crawl_pipeline.errors import BadInput
from crawl_pipeline.seeds import read_list
from crawl_pipeline.study.settings import Seeds

RANKED = "1,a.test\n2,bücher.test\n1000,https://c.test/Path\n"
ROWS = [[1, "a.test"], [2, "bücher.test"], [1000, "https://c.test/Path"]]
FINGERPRINT = hashlib.sha256(b"1\ta.test/\n2\txn--bcher-kva.test/\n1000\thttps://c.test/Path\n").hexdigest()


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def workbook(**sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(data)
    return data.getvalue()


def parquet(frame):
    data = io.BytesIO()
    frame.write_parquet(data)
    return data.getvalue()


SAVED = {
    "as published": RANKED,
    "header": "Rank,Domain\n" + RANKED,
    "commented header": "# rank,domain\n" + RANKED,
    "numbered header": "#,Web site\n" + RANKED,
    "title": "My list\n\n" + RANKED,
    "titles and header": "Top sites,,\nExported by,the lab,\n,,\nrank,url,\n" + RANKED.replace("\n", ",\n"),
    "title with an address": "Source,https://lists.test/\n\nrank,url\n" + RANKED,
    "repeated header": "rank,url\n" + RANKED.replace("\n2", "\nrank,url\n2"),
    "comments and blanks": "# it's \"new\n\n" + RANKED.replace("\n", "\n,\n # b.test\n"),
    "fenced": f"```csv\n{RANKED}```",
    "semicolons": "sep=;\n" + RANKED.replace(",", ";"),
    "tabs": RANKED.replace(",", "\t"),
    "bars": RANKED.replace(",", " | "),
    "spaces": RANKED.replace(",", "   "),
    "quoted": '"1", "a.test"\n"2.0","bücher.test" \n"1,000","https://c.test/Path"',
    "case and stray spaces": " 1 ,A.TEST\xa0\n2,\u200bBÜCHER.test\n1000, HTTPS://C.test/Path \n",
    "CRLF and BOM": RANKED.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": RANKED.replace("\n", "\r"),
    **{encoding: f"\ufeff{RANKED}".encode(encoding) for encoding in ("utf-16-le", "utf-16-be")},
    "two files joined": RANKED.replace("\n2,", '\n\ufeff"2",'),
    "padded with zeros": RANKED + "\0\0",
    "gzip": gzip.compress(RANKED.encode()),
    "zip": zipped({"top/list.csv": RANKED, "__MACOSX/top/._list.csv": "x", "README.md": "Hello"}),
    "xlsx": workbook(Notes=[["From", "https://lists.test/"]], List=[["Top sites"], [], ["Rank", "Domain"], *ROWS]),
    "zipped xlsx": zipped({"list.xlsx": workbook(List=ROWS)}),
    "Parquet": parquet(pl.DataFrame(ROWS, {"rank": pl.Float64, "domain": pl.Categorical}, orient="row")),
}


@pytest.mark.parametrize("how", SAVED)
def test_however_it_is_saved_the_fingerprint_is_the_same(read, how):
    assert read(SAVED[how]).fingerprint == FINGERPRINT


@pytest.mark.parametrize(
    ("text", "inputs", "ranks"),
    [
        ("origin,rank\nhttps://a.test,1000\nhttps://b.test,1000", ["https://a.test", "https://b.test"], [1000, 1000]),
        ("GlobalRank,TldRank,Domain,TLD,IDN_Domain\n7,1,a.test,test,b.test", ["a.test"], [7]),
        ("domain\na.test", ["a.test"], [None]),
        ("name,url,source\nShop.test,http://a.test/,lists.test", ["http://a.test/"], [None]),
        ("Firma;Netzadresse\nEins;a.test\nZwei;\n", ["a.test", ""], [None, None]),
        ("a.test,5000\nb.test,20", ["a.test", "b.test"], [None, None]),
        ("a.test,2\nb.test,1", ["a.test", "b.test"], [2, 1]),
        ("1,not a domain\n2,a.test", ["not a domain", "a.test"], [1, 2]),
        ("rank,url\n#N/A,a.test\n2,b.test\n3,c.test", ["a.test", "b.test", "c.test"], [None, 2, 3]),
        (
            "not a url\na.test # ours\n# b.test\nhttp://c.test/#x",
            ["not a url", "a.test", "http://c.test/#x"],
            [None] * 3,
        ),
        ("http://a.test/1,2\nhttp://b.test/x y", ["http://a.test/1,2", "http://b.test/x y"], [None, None]),
        ("url\nhttp://a.test/1,2", ["http://a.test/1,2"], [None]),
        ("url,n\nhttp://a.test/1,2", ["http://a.test/1"], [None]),
        ("1,a.test\n2,b.test\n3,http://c.test/1,2", ["a.test", "b.test", "http://c.test/1,2"], [1, 2, 3]),
    ],
)
def test_layouts(read, text, inputs, ranks):
    seeds = read(text)
    assert (seeds["input"], seeds["rank"]) == (inputs, ranks)


def test_other_columns_are_kept(read):
    seeds = read('Rank,URL,note,note,\n1,a.test,"two\n# lines, ""quoted""",see http://u:secret@b.test/,x\n2,c.test')
    assert [json.loads(columns) for columns in seeds["columns"]] == [
        {"note": 'two\n# lines, "quoted"', "note_4": "see http://b.test/", "column_5": "x"},
        {"note": "", "note_4": "", "column_5": ""},
    ]
    assert seeds.described == "CSV with header; addresses in column URL; ranks in column Rank"
    assert read(RANKED)["columns"] == [None] * 3


def test_what_is_passed_over_is_counted(read):
    assert read("Top sites\n\nrank,url\n1,a.test\n# 2,b.test\n,c.test".encode("utf-16")).described == (
        "CSV in UTF-16 with header; addresses in column url; ranks in column rank; "
        "title rows: 1; entries without a rank: 1; comment lines: 1"
    )


def test_excel_s_windows_csv_is_crawled_if_its_addresses_are_ascii(read, caplog):
    text = "Rang;Domain;Catégorie\r\n1;a.test;Café\r\n2;b.test;x\r\n1\xa0000;https://c.test/;Müller\r\n"
    clean = read(text)
    assert not caplog.text
    seeds = read(text.encode("cp1252"))
    assert (seeds.fingerprint, seeds["rank"], seeds["problem"]) == (clean.fingerprint, [1, 2, 1000], [None] * 3)
    assert json.loads(seeds["columns"][0]) == {"Cat\ufffdgorie": "Caf\ufffd"}
    assert seeds.described == f"{clean.described}; entries with bytes that are not UTF-8: 2"
    assert "Save the file as UTF-8" in caplog.text
    with pytest.raises(BadInput, match=r"no column 'Catégorie'.*not UTF-8"):
        read(text.encode("cp1252"), column="Catégorie")


@pytest.mark.parametrize("form", ["{}\n", '<outline xmlUrl="{}"/>'])
@pytest.mark.parametrize(
    ("address", "encoding"),
    [("bücher.test", "cp1252"), ("http://b.test/é", "cp1252"), ("пример.рф", "cp1251"), ("ポータル.jp", "cp932")],
)
def test_an_undecodable_address_is_never_guessed(read, form, address, encoding):
    content = "".join(map(form.format, ["a.test", address])).encode(encoding)
    with pytest.raises(BadInput, match=r"seed 2, '.*\ufffd.*', holds bytes that are not UTF-8"):
        read(content)
    assert read(content, top=1)["url"] == ["https://a.test/"]


def test_an_undecodable_address_in_a_binary_column_is_refused_too(read):
    with pytest.raises(BadInput, match=r"seed 2, .*not UTF-8"):
        read(parquet(pl.DataFrame({"url": [b"a.test", b"http://b.test/caf\xe9"]})))


def test_undecodable_junk_is_only_an_invalid_entry(read):
    seeds = read(b"a.test\n\xff\xfd junk\n")
    assert (seeds["input"], seeds["problem"]) == (["a.test", "\ufffd\ufffd junk"], [None, "invalid_url"])


def test_a_replacement_character_in_a_sound_file_is_text_like_any_other(read, caplog):
    assert read("http://a.test/caf\ufffd")["url"] == ["http://a.test/caf%EF%BF%BD"]
    assert not caplog.text


@pytest.mark.parametrize(("encoding", "name"), [("ISO-8859-1", "bücher"), ("koi8-r", "пример"), ("UTF-16", "日本")])
def test_opml_is_read_in_the_encoding_that_it_declares(read, encoding, name):
    outlines = f'<opml><outline title="{name}" xmlUrl="http://{name}.test/"/></opml>'
    declared = read(f'<?xml version="1.0" encoding="{encoding}"?>{outlines}'.encode(encoding))
    assert declared.entries.equals(read(outlines).entries)


def test_utf_16_that_was_appended_to_utf_8_is_named(read):
    with pytest.raises(BadInput, match=r"seed 101, .*not UTF-8"):
        read(b"a.test\n" * 100 + "https://b.test/".encode("utf-16-le"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_where_a_block_of_text_ends_changes_nothing(read, monkeypatch, encoding):
    text = 'url,note\r\nbücher.test,"😀\r\né"\r\n' + "日本.test,😀\r" * 5
    whole = read(text).entries
    for size in range(17, 29):
        monkeypatch.setattr("crawl_pipeline.seeds.formats.MAX_LINE", size)
        assert read(text.encode(encoding)).entries.equals(whole)


def test_parquet_columns_of_any_type(read):
    seeds = read(parquet(pl.DataFrame({"*": ["a.test"], "tags": [["x"]], "^n$": [None], "raw": [b"\xff"], "n": [1.5]})))
    assert json.loads(seeds["columns"][0]) == {"tags": '["x"]', "^n$": "", "raw": "\ufffd", "n": "1.5"}


def test_an_ambiguous_column_must_be_chosen(read):
    text = "old,new\na.test,b.test\n"
    with pytest.raises(BadInput, match=r"ambiguous.*'old' \(1\), 'new' \(2\)"):
        read(text)
    assert [read(text, column=column)["host"] for column in ("NEW", 2, "2")] == [["b.test"]] * 3
    with pytest.raises(BadInput, match=r"no column 'third'.*'old'"):
        read(text, column="third")


def test_sloppy_opml(read):
    seeds = read(
        """<?xml version="1.0"?><opml><head><url>https://app.test/</url></head><body>
        <outline text="Новости">
          <outline text="Q&A: "why" > <b>how</b>" xmlUrl="http://a.test/?x=1&copy=2&amp;y" htmlUrl="http://a.test/"/>
          <!-- <outline xmlUrl="http://gone.test/"/> -->
          <OUTLINE TITLE='B &amp; C' XMLURL='http://b.test/feed'></OUTLINE>
        </outline>
        <outline type=link url=http://c.test/ >"""
    )
    assert seeds["url"] == ["http://a.test/?x=1&copy=2&y", "http://b.test/feed", "http://c.test/"]
    assert json.loads(seeds["columns"][1]) == {"htmlUrl": "", "title": "B & C", "folder": "Новости"}
    assert json.loads(seeds["columns"][2])["folder"] == ""


REFUSED = {
    "no entries": ["", "# nothing\n\n", "rank,domain\n", "just\nwords\n", gzip.compress(b"")],
    "zip bomb": [
        zipped({"list.csv": b"a.test\n" * 2_000_000}),
        gzip.compress(gzip.compress(b"a.test\n" * 2_000_000)),
        # Within the ratio as a whole, but not at its start. Python reads up to 128 kB ahead.
        gzip.compress(b"a.test\n" * 7_000_000) + bytes(1_000_000),
        zipped({"xl/workbook.xml": b" " * 11_000_000}),
        parquet(pl.select(url=pl.repeat("a.test/" + "x" * 20_000, 2000))),
    ],
    "damaged": [
        SAVED["zip"][:-30],
        SAVED["zip"][:-4] + b"\xff\0\0\0",
        SAVED["gzip"][:-5],
        SAVED["Parquet"][:-20],
        zipped({"xl/workbook.xml": "<"}),
    ],
    "2 files.*'a.csv', 'b.csv'": [zipped({"a.csv": RANKED, "b.csv": RANKED})],
    "which sheet.*'One' .2., 'Two' .3.*--sheet": [workbook(One=ROWS, Two=ROWS)],
    "inside an archive": [gzip.compress(gzip.compress(SAVED["gzip"]))],
    "line 3 is not closed": ['url,x\na.test,y\nb.test,"z\nc.test,y\n', 'url,x\na.test,\nb.test,"z\nc.test,"y\n'],
    "part of the URLs": ["http://a.test/1,2\nhttp://b.test/3,4\n"],
    "line is longer": ["a.test\n" + "x" * 1_000_001],
    "1,000 columns": ["a.test," * 1001],
    "web page": ["<!DOCTYPE html>\n<p>Sign in\na.test\n"],
    "JSON": ['[\n"a.test"\n]'],
    "old or password-protected Excel": [b"\xd0\xcf\x11\xe0"],
    "not text in UTF-8.*Save it as UTF-8": [
        bytes(range(256)),
        *map(RANKED.encode, ("utf-16-le", "utf-16-be", "utf-32")),
    ],
}


@pytest.mark.parametrize("why", REFUSED)
def test_refusals_name_the_cause(read, why):
    for content in REFUSED[why]:
        with pytest.raises(BadInput, match=why):
            read(content)


def test_too_many_rows(read, monkeypatch):
    monkeypatch.setattr("crawl_pipeline.seeds.files.MAX_ROWS", 2)
    with pytest.raises(BadInput, match="limit of 2 rows"):
        read(RANKED)


@pytest.mark.parametrize(("name", "why"), [("missing.csv", "no such file"), (".", "is a directory")])
def test_no_file(tmp_path, name, why):
    with pytest.raises(BadInput, match=why):
        read_list(tmp_path / name, Seeds(source=name), strip_params=(), scratch=tmp_path / "scratch")


@settings(max_examples=25)
@given(st.lists(st.text(',;\t|"\n #x', max_size=8), min_size=1, max_size=4), st.sampled_from(",;\t|"))
@example(["\n", ",\n"], ";")
def test_any_note_survives_any_separator(read, notes, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("url", "note"), *(("https://a.test/x", n) for n in notes)])
    seeds = read(text.getvalue())
    assert seeds["url"] == ["https://a.test/x"] * len(notes)
    assert [json.loads(columns)["note"] for columns in seeds["columns"]] == [note.strip() for note in notes]


@settings(max_examples=100)
@given(st.lists(st.sampled_from([*',;\t"\n\n #1²x\0', "a.test", "http://b.test/", "url", "rank", "<outline url="])))
def test_any_text_is_read_or_refused(read, pieces):
    try:
        assert len(read("".join(pieces)).entries) > 0
    except BadInput as error:
        assert str(error).startswith("Cannot read the seed list")
