import csv
import io
import json
import re
import shutil
import tarfile

import pytest

from crawl_pipeline.cli.site import site
from crawl_pipeline.demo.answers import page
from crawl_pipeline.stages.pilot import run_pilot
from crawl_pipeline.stages.seed_list import begin_pilot
from crawl_pipeline.viewer import comparisons, paging
from tests.dataset.removal.studies import forget
from tests.formats import sample
from tests.trial import CHECKOUT, first_pass, seed_list
from tests.viewer.scene import FORMULA, MARKUP, SEEDS, checksums, link, rows_of, text_of, viewing, words


def test_studies_lead_to_their_waves_and_reports(viewer):
    study = viewer.open(link(viewer.open("/"), "trial"))
    assert [(row[0], row[2], row[4], row[5]) for row in rows_of(study, "Waves")] == [
        ("w2", "finished", str(len(SEEDS)), "Changes"),
        ("w1", "finished", str(len(SEEDS)), ""),
    ]
    report = viewer.open(link(study, "w2"))
    assert "http_410" in words(report) and "robots.txt" in viewer.get(link(report, "Methods")).text


@pytest.mark.parametrize("path", ["/trial/waves/w2/", "/trial/changes/w1/w2"])
def test_every_count_leads_to_that_many_urls(viewer, path):
    anchors = viewer.open(path).css("a[href*='/urls']")
    counts = {anchor.attrs["href"]: text for anchor in anchors if (text := text_of(anchor)).isdecimal()}
    assert len(counts) > 10
    for address, count in counts.items():
        assert text_of(viewer.open(address).css_first("header p")).startswith(f"{count} URL"), address


def test_a_list_is_paged_in_the_order_of_the_seeds(viewer, monkeypatch):
    monkeypatch.setattr(paging, "ROWS_PER_PAGE", 4)
    path, seen = "/trial/waves/w1/urls", []
    listed = viewer.open(path, kind="seed")
    while True:
        seen += [row[0] for row in rows_of(listed, "URLs")]
        if not (following := listed.css_first("a[rel=next]")):
            break
        listed = viewer.open(path + following.attrs["href"])
    assert seen == SEEDS and "Page 3 of 3" in words(listed)


def test_a_list_downloads_whole_and_holds_no_formula(viewer):
    path = "/trial/waves/w2/urls"
    response = viewer.get(path + link(viewer.open(path, kind="seed", state="failed"), "Download as CSV"))
    rows = {row["input"]: row["reason"] for row in csv.DictReader(io.StringIO(response.text))}
    assert rows == {"http://shop.test/": "http_410", "http://gone.test/": "nxdomain", f"'{FORMULA}": "invalid_url"}
    assert response.headers["content-disposition"] == 'attachment; filename="trial-w2-urls.csv"'


def test_a_site_across_the_waves(viewer):
    shown = viewer.open("/trial/search", q=" WWW.Shop.test ")
    assert [(row[0], row[2], row[4]) for row in rows_of(shown, "Across the waves")] == [
        ("wave w2", "http_410", "3"),
        ("wave w1", "ok", "3"),
    ]
    assert not shown.css("script") and "status 410 Gone" in words(shown) and f"x-note {MARKUP}" in words(shown)
    assert [row[0] for row in rows_of(shown, "URLs")] == ["http://moved.test/"] * 2


def test_a_url_has_its_attempts_and_redirects(viewer):
    back = viewer.open("/trial/search", q="http://back.test/")
    assert [(row[0], row[2]) for row in rows_of(back, "Attempts")] == [
        ("1", "ok"),
        ("1", "http_503"),
        ("2", "http_503"),
    ]
    hops = [text_of(hop) for hop in viewer.open("/trial/sites/moved.test").css("summary")][:2]
    assert hops == ["http://moved.test/ 301 3 headers", "Redirected to http://shop.test/in 200 2 headers"]


def test_part_of_a_name_finds_sites_and_is_no_pattern(viewer):
    assert [text_of(item) for item in viewer.open("/trial/search", q="ST").css("li")][:2] == [
        "steady.test",
        "shop.test",
    ]
    assert not viewer.open("/trial/search", q=f"(.*){MARKUP}").css("li, script")
    nothing = viewer.open("/trial/search", q="shop.example")
    assert text_of(viewer.open(link(nothing, "sites with a similar name")).css_first("li")) == "shop.test"


def test_a_capture_as_text_source_and_headers(viewer):
    text = viewer.open("/trial/waves/w1/capture/text", url="http://shop.test/")
    assert text_of(text.css_first(".prose")) == f"{MARKUP} open"
    source = viewer.open(link(text, "Source")).css_first("pre").text()
    assert source == page(f"{MARKUP} open").partition(b"\r\n\r\n")[2].decode()
    assert "Content-Type text/html" in words(viewer.open(link(text, "Headers")))


def test_a_comparison_lists_the_lost_gained_and_changed_and_shows_the_difference(viewer):
    changes = viewer.open("/trial/compare", before="w1", after="w2")
    assert [(row[0], row[-1]) for row in rows_of(changes, "Changes")] == [
        ("http://shop.test/", "lost"),
        ("http://back.test/", "gained"),
        ("http://news.test/", "text changed"),
    ]
    difference = viewer.open(link(changes, "text changed"))
    assert [(mark.tag, text_of(mark)) for mark in difference.css(".prose :is(del, ins)")] == [
        ("del", "nine"),
        ("ins", "ten"),
    ]


def test_a_comparison_that_was_never_made_is_shown_and_not_stored(viewer, shared, monkeypatch):
    monkeypatch.setattr(comparisons, "_PATIENCE", 0)
    before = checksums(shared.folder / "data")
    assert viewer.get("/trial/changes/w2/w1").status_code == 202
    monkeypatch.setattr(comparisons, "_PATIENCE", 100)
    assert rows_of(viewer.open("/trial/changes/w2/w1/urls", change="lost"), "Changes")[0][0] == "http://back.test/"
    assert checksums(shared.folder / "data") == before


def test_a_running_wave_refreshes_and_has_its_urls_and_captures(web, study):
    web.site("a.test", {"/": page("Early days")})
    trial = study(["http://a.test/", "http://gone.test/"])
    seed_list(trial.context(), "w1")
    with viewing(trial.file) as viewer:
        assert "0 of 2 URLs" in words(viewer.open("/trial/waves/w1/"))
        first_pass(trial.context(), "w1", 0)
        progress = viewer.open("/trial/waves/w1/")
        assert progress.css("meta[http-equiv=refresh]") and "2 of 2 URLs" in words(progress)
        assert "Early days" in words(viewer.open(link(viewer.open(link(progress, "1 done")), "Capture")))
        assert viewer.get("/trial/changes/w1/w1").status_code == 400


def test_a_pilot_is_shown_running_and_finished_and_counts_only_among_the_requests(web, study, capfd):
    web.site("a.test", {"/": page("A trial")})
    trial, early = study(["http://a.test/"]), "_pilot-early"
    begin_pilot(trial.context(), early, 1)
    first_pass(trial.context(), early, 0)
    late = run_pilot(trial.context(), 1)
    with viewing(trial.file) as viewer:
        assert [row[2] == "finished" for row in rows_of(viewer.open("/trial/"), "Waves")] == [True, False]
        for pilot in (early, late):
            listed = viewer.open(viewer.open(f"/trial/waves/{pilot}/").css_first(".tabs a[href$=urls]").attrs["href"])
            assert "A trial" in words(viewer.open(link(listed, "Capture")))
        assert [row[-1] for row in rows_of(viewer.open("/trial/sites/a.test"), "Across the waves")] == ["2", "2"]
    site(trial.file, "a.test", as_json=True)
    found = json.loads(capfd.readouterr().out)
    assert found["outcomes"] == [] and [row["wave"] for row in found["requests"]] == [early, early, late, late]


def test_a_forgotten_site_has_no_link_to_a_capture(web, study):
    for host in ("a.test", "b.test"):
        web.site(host, {"/": page(host)})
    (trial := study(["a.test", "b.test"])).crawl()
    forget(trial, "a.test")
    with viewing(trial.file) as viewer:
        rows = rows_of(viewer.open("/trial/waves/w1/urls"), "URLs")
    assert [row[-1] for row in rows] == ["", "Capture"]


def test_the_waves_that_release_1_0_stored(study):
    trial = study(sample.SEEDS, **sample.SETTINGS)
    with tarfile.open(CHECKOUT / "tests/formats/version-1.tar.gz") as archive:
        archive.extractall(trial.folder, filter="data")
    with viewing(trial.file) as viewer:
        report = viewer.open("/trial/waves/finished/")
        assert ["http_503", "1"] in rows_of(report, "URLs by outcome") and "From list to reached" in words(report)
        assert len(rows_of(viewer.open(link(report, "4")), "URLs")) == 4
        assert "fell silent" in text_of(viewer.open("/trial/waves/halfway/").css_first("[role=alert]"))
        shown = viewer.open("/trial/sites/a.test")
        assert [row[0] for row in rows_of(shown, "Across the waves")] == ["wave halfway", "wave finished"]
        revisit = words(viewer.open(link(shown, "Text")))
        assert "The first page" in revisit and "Its body is that of wave finished" in revisit


def test_damage_is_named_and_a_broken_study_hides_no_other(shared, tmp_path):
    shutil.copytree(shared.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "other.yaml").write_text("name: other\nseeds: x\nshardz: 3\n")
    waves = tmp_path / "data/trial/waves"
    shutil.rmtree(waves / "w1/warc")
    next(waves.glob("w2/outcomes/*")).write_bytes(b"not Parquet")
    (waves / "w1/report.html").write_text(f'{MARKUP}<p>kept<meta http-equiv=refresh content="0;http://live.test">')
    with viewing(tmp_path) as viewer:
        assert re.search("shardz: unknown key.*w2", words(viewer.open("/")))
        report = viewer.open("/trial/waves/w1/")
        assert "kept" in words(report) and not report.css("script, meta[http-equiv]")
        for path, cause in {"w1/capture/text?url=http://shop.test/": "is missing", "w2/urls": "verify"}.items():
            response = viewer.get(f"/trial/waves/{path}")
            assert response.status_code == 500 and cause in response.text
