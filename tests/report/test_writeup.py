import re
import subprocess
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.report.attrition import attrition_notes
from crawl_pipeline.report.figures import work
from crawl_pipeline.report.interruptions import SetupChange
from crawl_pipeline.report.writeup import charts, formatting
from crawl_pipeline.report.writeup.charts import round_axis
from crawl_pipeline.report.writeup.documents import Documents
from crawl_pipeline.storage.formats import encode
from tests.report.reading import followed_counts
from tests.report.synthetic import Synthetic, gap
from tests.services import require

HOSTILE = "</td><script>x</script>\"'><img src=//a.test>`*_[a](http://a.test)|$\\input{b}%&~\n# \x1b[31m\u202e\uffff"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
texts = st.text(st.sampled_from(HOSTILE + "wW.:@^é") | st.characters(), max_size=40)


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    path = "/" + re.sub(r"[\s#]", "", HOSTILE)
    settings = {"vantage": HOSTILE, "paths": [path], "prices": {"machine_hour": 0.5}, "mode": "site"}
    wave = Synthetic(tmp_path_factory.mktemp("troubled"), name="a_b--c", **settings)
    for nth in range(1, 601):
        tries = [("ok", nth * 100)] if nth % 3 else [("timeout", nth * 100), (f"http_{400 + nth // 3}", 61_000)]
        wave.seed(*tries, rank=nth, input=HOSTILE * 50, detail=HOSTILE)
        wave.response(HOSTILE, nth)
    wave.seed(reason="not_attempted")
    wave.add("outcomes", kind="file", label=HOSTILE, reason="file")
    wave.add("sites", scope=HOSTILE, stopped_by="depth", **dict.fromkeys(_SITE_COUNTS, 1))
    for nth in (1, 2):
        wave.add("pages", url_id=nth, url=HOSTILE, title=HOSTILE, duplicate_group="same")
    changes = {"host": SetupChange(HOSTILE, None)}
    gaps = [gap(30_000 + n * 9, 30_004 + n * 9, cause=HOSTILE, in_flight=2, changes=changes) for n in range(900)]
    documents = Documents(wave.figures(*gaps, closed=True, seconds=72_000, browser="Chromium 141.0"))
    assert documents.left_out == []
    return documents.files


_SITE_COUNTS = (
    *("pages", "reached", "remaining", "past_queue_limit", "traps", "files"),
    *("requisites", "requisites_missing", "requisites_truncated"),
)


def words(html):
    return " ".join(LexborHTMLParser(html).body.text().split())


def test_the_report_is_self_contained_small_and_shows_hostile_text_as_text(troubled):
    page = LexborHTMLParser(troubled["report.html"])
    assert not page.css("script, img, link, iframe, [src], [href]")
    assert "url(" not in page.css_first("style").text()
    assert "<script>x</script>" in page.body.text()
    assert not re.search("[\x1b\u202e\uffff]", troubled["report.html"])
    assert len(troubled["report.html"]) < 250_000


def test_the_report_states_the_troubles(troubled):
    text = words(troubled["report.html"])
    for sentence in [
        "closed before it was complete. Seeds never attempted: 1; other URLs: 0.",
        "The 30 longest; attrition.json has all 900",
        "The touched seeds differ in rank from the others",
        "The shortest delay actually kept, over all shards, was 0.75 s",
        "599 of 599 delays fell short of the setting",
        "Exact or near copies of another: 1, in 1 group.",
    ]:
        assert sentence in text


def test_each_chart_is_described_and_saved_as_valid_svg(troubled):
    page = LexborHTMLParser(troubled["report.html"])
    drawn = [svg.attributes["aria-labelledby"].removesuffix("-title") for svg in page.css("figure svg")]
    assert set(drawn) == set(charts.CHARTS) - {"trend", "path_ranks", "path_trend"}
    for name in drawn:
        assert page.css_first(f"#{name}-title").text() and page.css_first(f"#{name}-words").text()
        root = ElementTree.fromstring(troubled[f"charts/{name}.svg"])
        assert root.find("{http://www.w3.org/2000/svg}title").text == page.css_first(f"#{name}-title").text()


def test_columns_and_shading_stand_where_the_data_say(made_up):
    made_up.seed(("ok", 0))
    made_up.seed(("nxdomain", 1))
    made_up.seed(("ok", 99.5))
    root = ElementTree.fromstring(Documents(made_up.figures(gap(25, 75), gap(200, 300))).files["charts/throughput.svg"])
    boxes = [box.attrib for box in root.iterfind(".//{*}rect") if box.get("width").endswith("%")]
    reached, last, failed, shaded = boxes
    assert (shaded["x"], shaded["width"]) == ("25.00%", "50.00%")
    assert reached["height"] == last["height"] == failed["height"] == "85.0"
    assert (failed["x"], failed["y"], reached["y"]) == (reached["x"], "8.0", "93.0")


def test_methods_give_the_figures_and_keep_hostile_text_as_text(troubled):
    html = MARKDOWN.render(troubled["methods.md"])
    assert not LexborHTMLParser(html).css("script, img, a, h1, em, s")
    for sentence in [
        "These are machine time",
        "We reached 400 of 601 seeds (66.6%; 95% Wilson interval 62.7\N{EN DASH}70.2%)",
        "Pass 2 recovered none of the 200 seeds that it tried",
        "900 interruptions (60 min in all)",
        "That cost 1,800 attempts.",
        "given to a browser (Chromium 141.0), which rendered 0.",
        "The vantage point was </td><script>x</script>",
        "cost about 10 USD: 20 machine-hours at 0.5 USD.",
        "[AUTHOR: the sum leaves out storage, egress,",
    ]:
        assert sentence in words(html)


def test_the_counts_of_gaps_and_caveats_lead_to_their_urls(made_up):
    flags = {"challenge": "x", "parked": "x", "forwards_to": "x", "https_failure": "x", "tls_problem": "x"}
    for nth, columns in enumerate([*({name: value} for name, value in flags.items()), {"chain_repaired": True}] * 3):
        made_up.seed(("ok" if nth % 7 else "nxdomain", nth * 3000), **columns)
    made_up.seed(reason="not_attempted")
    figures = made_up.figures(gap(20_000, 21_000), closed=True)
    made_up.store.put("waves/w1/attrition.json", encode(figures.attrition))
    queries = followed_counts(LexborHTMLParser(Documents(figures).files["report.html"]), figures.files)
    assert {"touched", "hour", "challenged", "parked", "forwarding", "insecure_tls"} < set().union(*queries)


def test_a_pilot_says_that_it_is_one(made_up):
    for _ in range(3):
        made_up.seed(("ok", 0))
    figures = made_up.figures(wave="_pilot-2026-03-02")
    files = Documents(figures).files
    report = words(files["report.html"])
    for text in (report, files["methods.md"], files["attrition.tex"], attrition_notes(figures.attrition)[0]):
        assert "This is a pilot of 3 seeds drawn from the list, and not a wave of the study." in text
    assert "pilot 2026-03-02" in report and report.count("wave") == 1


def test_what_is_not_known_is_marked_for_the_author(made_up):
    made_up.seed(("ok", 0))
    text = Documents(made_up.figures()).files["methods.md"]
    assert "The vantage point was **[AUTHOR" in text and "**[AUTHOR: what that cost" in text
    assert "No scripts were run." in text and "USD" not in text


def test_the_latex_table_adds_up_and_fits_a_page(troubled):
    rows = [line.split("&") for line in troubled["attrition.tex"].splitlines() if "&" in line][1:]
    counts = [int(row[1].replace(",", "")) for row in rows if "quad" not in row[0]]
    assert sum(counts[:-1]) == counts[-1] == 601
    assert len(rows) <= 30 and r"a\_b{-}{-}c" in troubled["attrition.tex"]


@pytest.mark.services
def test_latex_compiles_the_table_and_hostile_text(troubled, tmp_path):
    body = troubled["attrition.tex"] + str(formatting.latex(HOSTILE + "é漢"))
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    command = [require("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@given(texts)
def test_markdown_escapes_read_back_as_the_text(text):
    for escaped, wrapper in (formatting.markdown(text), []), (formatting.markdown_code(text), ["code"]):
        paragraph = LexborHTMLParser(MARKDOWN.render(f"a {escaped!s} z")).css_first("p")
        assert [node.tag for node in paragraph.iter()] == wrapper
        assert paragraph.text().split() == f"a {formatting.printable(text)} z".split()


@given(texts)
def test_latex_escapes_leave_no_active_character(text):
    rest = re.sub(r"\\text[a-z]+\{\}|\\[#$%&_{}]|\{[][*`'\"-]\}", "", str(formatting.latex(text)))
    assert rest.isascii() and not re.search(r"[\\#$%&_{}~^\n]", rest)


@given(st.floats(0, 1e7), st.floats(1e-4, 1e7))
def test_an_axis_covers_its_range_with_a_few_ticks(low, span):
    axis = round_axis(low, low + span, str)
    assert -1e-3 <= axis.place(low) <= axis.place(low + span) <= 1 + 1e-3
    assert 2 <= len(axis.ticks) <= 8


def test_rounding_hides_neither_a_few_nor_the_last_few():
    assert [formatting.percent(share) for share in (0, 1e-6, 0.5, 1 - 1e-6, 1)] == [
        *("0.0%", "<0.1%", "50.0%", ">99.9%", "100.0%")
    ]
    assert [formatting.number(value) for value in (0, 0.000012345, 10, 99.96, 1234567)] == [
        *("0", "0.0000123", "10", "100", "1,234,567")
    ]
    assert [formatting.duration(seconds) for seconds in (-1e-7, 0.9999, 150, 7200)] == ["0 s", "1 s", "2.5 min", "2 h"]


@pytest.mark.parametrize("tries", [[], [("ok", 0)], [("nxdomain", 0)], [("timeout", 50), ("ok", 0)]])
def test_the_smallest_waves_get_a_whole_report(made_up, tries):
    made_up.seed(*tries, reason=None if tries else "not_attempted", rank=1)
    assert Documents(made_up.figures(gap(0, 0), closed=True, seconds=0)).left_out == []


def test_a_store_that_is_down_is_not_taken_for_a_bug(made_up, monkeypatch):
    def down(*_):
        raise OwnFault("The store does not answer.")

    made_up.seed(("ok", 0))
    monkeypatch.setattr(work, "load_on_hosts", down)
    with pytest.raises(OwnFault):
        Documents(made_up.figures())
