"""One analysis of two waves: whom its shares count, and how the viewer shows them."""

import pytest
from selectolax.lexbor import LexborHTMLParser

from crawl_pipeline.demo.answers import page, redirect, reply
from crawl_pipeline.stages.analyses import analyse_wave
from tests.trial import Trial
from tests.viewer.scene import viewing
from tests.web import Web

CODE = """
def detect(capture):
    if capture.kind == "path":
        yield {"sells": "DIRECT" in capture.text}
    elif "bug" in capture.text:
        raise ValueError("<b>a bug</b>")
    elif "unsure" in capture.text:
        yield {"old": None}
    elif "scripts" in capture.text:
        yield {"old": False, "<i>name</i>": "<script>alert(1)</script>"}
        yield {"old": "ancient" in capture.text}
"""
SITES = {"old": "ancient scripts", "new": "scripts", "bare": "nothing", "bug": "bug", "unsure": "unsure"}


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    with Web() as web:
        ads = reply("a, 1, DIRECT", content_type="text/plain")
        for name, text in SITES.items():
            web.site(f"{name}.test", {"/": page(text), **({"/ads.txt": ads} if name == "bare" else {})})
        web.site("alias.test", {"/": redirect("https://bare.test/")})
        web.site("closed.test", {"/": reply("No", 403), "/ads.txt": reply("RESELLER", content_type="text/plain")})
        web.site("busy.test", {"/": page("nothing"), "/ads.txt": reply("Later", 503)})
        names = [*SITES, "alias", "closed", "gone", "old", "busy"]
        seeds = [f"{rank * 30},{name}.test" for rank, name in enumerate(names, 1)]
        trial = Trial(tmp_path_factory.mktemp("adoption"), web, seeds, paths=["/ads.txt"])
        for wave in ("w1", "w2"):
            trial.crawl(wave)
    trial.configure(analyses={"found": "detect.py:detect"})
    for wave in ("w1", "w2"):
        (trial.folder / "detect.py").write_text(f"{CODE}# as it was for {wave}")
        trial.result = analyse_wave(trial.context(), wave, "found", print)
    return trial


def test_each_seed_counts_once_and_only_if_its_answer_is_known(trial):
    counts = {name: (each.overall.count, each.overall.denominator) for name, each in trial.result.adoption.items()}
    # old.test and its repeat, of those with new, bare, alias and busy. closed.test gave only a path.
    assert counts["old"] == (2, 6)
    # bare.test and the alias that shares its file, of those with closed.test. busy.test gave no answer.
    assert counts["sells"] == (2, 3)
    assert trial.result.adoption["old"].unknown == 4
    assert sum(bucket.adoption.denominator for bucket in trial.result.adoption["old"].by_rank) == 6


def test_a_page_counts_for_every_seed_of_its_scope(web, study):
    web.site("m.test", {"/": page("one", "/x"), "/two": page("two", "/x"), "/x": page("jquery")})
    web.site("n.test", {"/": page("none")})
    trial = study(["https://m.test/", "https://m.test/two", "n.test"], mode="site", analyses={"found": "d.py:f"})
    (trial.folder / "d.py").write_text("def f(capture): return {'has': 'jquery' in capture.text}")
    trial.crawl()
    overall = analyse_wave(trial.context(), "w1", "found", print).adoption["has"].overall
    assert (overall.count, overall.denominator) == (2, 3)


def test_the_viewer_shows_shares_rows_and_errors_as_text(trial):
    with viewing(trial.file) as viewer:
        report = LexborHTMLParser(viewer.get("/trial/waves/w2/").text)
        (address,) = (link.attrs["href"] for link in report.css("a") if link.text() == "Analysis: found")
        shown = LexborHTMLParser(viewer.get(address).text)
        by_wave = shown.css_first('[aria-label="old by wave"] tbody').text(separator=" ").split()
        assert by_wave[:4] == ["w2", "2", "6", "33.3%"]
        assert by_wave[5:8] == ["w1", "other", "code"]
        assert len(shown.css(".pair svg[role=img]")) == 4
        assert "<script>alert(1)</script>" in shown.body.text()
        assert not shown.css("script, i, .warning")

        assert "The code has changed" in viewer.get("/trial/waves/w1/analyses/found").text
        assert "ValueError: <b>a bug</b>" in LexborHTMLParser(viewer.get(f"{address}/errors").text).body.text()
        assert len(viewer.get(address, params={"format": "csv"}).text.splitlines()) == 1 + trial.result.rows
        assert viewer.get("/trial/waves/w2/analyses/other").status_code == 404
