import json
import shutil
import tarfile
from pathlib import Path

import polars as pl
import pytest

from crawl_pipeline.api import open_study
from crawl_pipeline.dataset.compare.releases import rules_of
from crawl_pipeline.dataset.compare.results import differences_between
from crawl_pipeline.dataset.compare.text_source import TextSource
from crawl_pipeline.demo.answers import page
from crawl_pipeline.errors import BadInput
from crawl_pipeline.net.client import Client
from crawl_pipeline.stages.work import Work
from crawl_pipeline.storage.formats import FORMAT_VERSION
from crawl_pipeline.storage.wave.records import read_manifest
from crawl_pipeline.tables import writing
from crawl_pipeline.tables.schemas.content import PAGES
from crawl_pipeline.tables.writing import write_part
from tests.crash.damage import harm_record, repairs_in
from tests.dataset.removal import studies
from tests.formats.sample import OUTCOMES, SEEDS, SETTINGS, populate
from tests.trial import SHARD_STAGES, seed_list

FIRST_ONLY = pytest.mark.parametrize("version", [1])


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def version(request):
    return request.param


@pytest.fixture
def trial(version, web, study):
    populate(web)
    return unpack(f"version-{version}", study(SEEDS, **SETTINGS))


def unpack(name, trial):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.gz")) as archive:
        archive.extractall(trial.folder, filter="data")
    return trial


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_waves_that_have_lost_a_site_and_an_archive_open_whole(version, web, study):
    trial = unpack(f"version-{version}-revised", studies.crawled(study, web, (), shards=1))
    api = open_study(trial.file)
    assert trial.wave("w1").problems() == trial.wave("w2").problems() == [] and trial.wave("w1").manifest.pruned
    assert b"a tagged page" in api.wave("w2").body("http://kept.test/tagged")
    assert api.compare("w1", "w2").summary()["unread"] == 0 and api.query("FROM words").height > 0
    later = trial.crawl("w3")
    assert later.row("http://owner.test/")["reason"] == "opted_out"
    assert later.row("http://kept.test/tagged")["revisit_of"] == "w2"


def test_a_stored_wave_can_be_pruned_and_a_site_forgotten(trial):
    trial.crawl("halfway")
    studies.forget(trial, "flaky.test")
    studies.prune(trial, "finished")
    assert trial.wave("finished").problems() == trial.wave("halfway").problems() == []
    assert open_study(trial.file).query("SELECT url FROM outcomes WHERE forgotten").rows() == [(SEEDS[1],)] * 2
    assert b"The first page" in open_study(trial.file).wave("halfway").body("http://a.test/")
    for record in ("study.json", "waves/finished/manifest.json"):  # which release 1.0 must now refuse
        assert json.loads(trial.context().store.get(record))["format_version"] == FORMAT_VERSION


def test_a_finished_wave_opens_whole(trial):
    wave = trial.wave("finished")
    assert wave.reason_by_url() == OUTCOMES and wave.problems() == [] and wave.attrition()["reached"] == 1
    study = open_study(trial.file)
    assert b"Moved here" in study.wave("finished").body("http://a.test/old")
    assert any("Moved here" in capture.text for capture in study.wave("finished").captures())
    assert study.query("SELECT count(*) FROM latest").item() == 3
    assert study.query("SELECT status FROM robots ORDER BY seed_row")["status"].to_list() == [404, 404, None, None]
    assert study.query("SELECT DISTINCT target_site, third_party FROM links").rows() == [("a.test", False)]


@pytest.mark.parametrize("ledger", ["kept", "lost"])
def test_a_half_finished_wave_resumes(trial, version, web, ledger):
    if ledger == "kept":
        shutil.move(trial.folder / "journal", trial.context().machine.folder("halfway", "shard-0") / "journal")
    wave = trial.crawl("halfway")
    assert wave.reason_by_url() == OUTCOMES and wave.problems() == [] and len(wave.interruptions()) == 2
    assert wave.row("http://a.test/")["revisit_of"] == "finished"
    hops = wave.table("hops").filter(status=200)
    assert set(hops.filter(address="127.0.0.1")["hop_url"]) >= {"http://a.test/last"}
    assert hops.filter(url="http://a.test/")["address"].to_list() == [None if version == 1 else "127.0.0.1"]
    asked = [path for path in web.paths("a.test") if path != "/sitemap.xml"]
    assert asked == (["/last"] if ledger == "kept" else ["/old", "/new", "/last"])


def test_a_damaged_segment_is_found_without_a_stored_checksum(trial, web):
    harm_record(trial.context().store, "http://a.test/", wave="halfway")
    wave = trial.crawl("halfway")
    assert wave.reason_by_url() == OUTCOMES and wave.problems() == []
    assert [repair["in_flight"] for repair in repairs_in(wave)] == [1] and web.paths("a.test").count("/") == 1


@FIRST_ONLY
def test_a_wave_after_an_older_one_has_the_same_settings_and_a_resumed_one_must(trial):
    trial.configure(fetch={"connect_timeout": "1m"})  # none but `timeout`, as in 1.0
    trial.crawl("new")
    assert b"other settings" not in trial.wave("new").read("report.html")
    assert "settings" not in [
        each.kind for each in differences_between(*(trial.wave(w).manifest for w in ("finished", "new")))
    ]
    assert open_study(trial.file).query(
        "SELECT count(chain_repaired) FROM outcomes GROUP BY wave ORDER BY wave"
    ).to_series().to_list() == [0, len(OUTCOMES)]
    trial.configure(fetch={"follow_forwards": True})
    with pytest.raises(BadInput, match=r"fetch\.follow_forwards: false -> true"):
        trial.crawl("halfway")


@FIRST_ONLY
def test_text_of_an_older_release_is_queried_with_the_new_and_never_set_against_it(trial):
    trial.crawl("new")
    study = open_study(trial.file)
    looked = study.query("SELECT DISTINCT wave, reservations IS NOT NULL, author FROM pages ORDER BY wave")
    assert looked.rows() == [("finished", False, None), ("new", True, None)]
    assert study.wave("finished").table("pages").collect_schema() == PAGES.schema
    before, after = (trial.wave(name).manifest for name in ("finished", "new"))
    assert "extractor" in [each.key for each in differences_between(before, after)]
    assert not TextSource.of(before, after).from_pages and TextSource.of(before, before).from_pages
    assert set(study.compare("finished", "new").table("changes").collect()["text_changed"].drop_nulls()) == {False}


def test_pages_that_an_older_release_drafted_get_the_later_columns(web, study, monkeypatch):
    def without_them(rows, path):
        write_part(rows.drop("author", "published", "description", "reservations", strict=False), path)

    for n in range(8):
        web.site(f"site{n}.test", {"/": page("hello")})
    trial = study([f"site{n}.test" for n in range(8)], shards=2, extract=True, text="fast")
    seed_list(context := trial.context(), "w1")
    with monkeypatch.context() as patch:
        patch.setattr(writing, "write_part", without_them)
        for stage in SHARD_STAGES:
            stage(context, "w1", 0)
    pages = pl.read_parquet(trial.crawl().folder / "pages/*.parquet")
    assert pages.height == 8 and set(pages["reservations"].list.len()) == {None, 0}


def test_a_comparison_warns_of_the_rules_that_have_changed(trial, version):
    trial.crawl("halfway")
    assert (b"the rules of release 1.0" in trial.crawl("new").read("report.html")) == (version == 1)
    for before in ("finished", "halfway"):
        differences = open_study(trial.file).compare(before, "new").summary()["differences"]
        rules = {each["key"]: each["before"] for each in differences if each["kind"] == "rules"}
        assert ("unlinked pages" in rules) == (version == 1) and "feed items" not in rules
    assert version > 1 or rules["unlinked pages"] == ["left alone", "tried again"]
    assert ("docs/upgrading.md" in trial.command("compare", "study.yaml", "finished", "new").stdout) == (version == 1)


@FIRST_ONLY
@pytest.mark.parametrize("focus", [{}, {"focus.terms": ["maps"]}, {"focus.function": "score.py:score"}])
def test_the_text_for_focus_is_a_changed_rule_only_where_there_is_a_focus(trial, focus):
    wave = read_manifest(trial.context().store, "finished")
    wave.settings |= focus
    assert rules_of(wave)[0].get("text for focus") == ("by block rules" if focus else None)


@FIRST_ONLY
def test_the_default_connect_timeout_is_for_new_waves_only_and_shows_as_a_difference(trial, monkeypatch):
    limits, send = set(), Client.send
    monkeypatch.setattr(Client, "send", lambda *call: limits.add(call[1].connect_timeout) or send(*call))
    trial.crawl("halfway")
    assert min(limits) == 20
    assert b"other settings" in trial.crawl("new").read("report.html") and min(limits) == 10


def test_shards_that_an_older_release_packed_get_the_later_columns(web, study, monkeypatch):
    def without_them(rows, path):
        write_part(rows.drop("chain_repaired", "forwards_to", "parked", strict=False), path)

    for n in range(8):
        web.site(f"site{n}.test", {"/": page("hello")})
    trial = study([f"site{n}.test" for n in range(8)], shards=2)
    seed_list(context := trial.context(), "w1")
    with monkeypatch.context() as patch:
        patch.setattr(writing, "write_part", without_them)
        for stage in SHARD_STAGES:
            stage(context, "w1", 0)
    wave = trial.crawl()
    flags = pl.read_parquet(wave.folder / "outcomes/*.parquet").select("shard", "chain_repaired").unique().rows()
    assert sorted(flags) == [(0, None), (1, False)] and wave.problems() == []


def test_a_shard_that_was_packed_without_connections_gets_its_answered_hops(web, study, monkeypatch):
    def without_them(work, name, path):
        if not name.startswith(("hops/", "certificates/", "dns/")):
            keep(work, name, path)

    for n in range(8):
        web.site(f"site{n}.test", {"/": page("hello")})
    trial, keep = study([f"site{n}.test" for n in range(8)], shards=2), Work.keep
    seed_list(context := trial.context(), "w1")
    with monkeypatch.context() as patch:
        patch.setattr(Work, "keep", without_them)
        for stage in SHARD_STAGES:
            stage(context, "w1", 0)
    assert trial.crawl().problems() == []
    rows = open_study(trial.file).query(
        "SELECT shard, host = site AND final, chain IS NULL FROM hops JOIN outcomes USING (url_id)"
    )
    assert len(rows) == 8 and set(rows.rows()) == {(0, True, True), (1, True, False)}


@pytest.mark.parametrize(
    "path", ["waves/finished/manifest.json", "work/halfway/wave.json", "work/halfway/heads/shard-0.json"]
)
def test_a_newer_format_is_refused_clearly(trial, web, path):
    file = trial.folder / "data/trial" / path
    file.write_text(json.dumps({"format_version": FORMAT_VERSION + 1, "something": "new"}))
    with pytest.raises(BadInput, match=rf"format version {FORMAT_VERSION + 1}.*Upgrade"):
        trial.crawl(path.split("/")[1])
    assert web.hits == []


def test_links_that_an_older_release_drafted_get_their_sites(web, study, monkeypatch):
    def without_them(rows, path):
        write_part(rows.drop("target_site", "third_party", strict=False), path)

    for n in range(8):
        web.site(f"site{n}.test", {"/": page("hello", "http://www.site0.test:81/")})
    trial = study([f"site{n}.test" for n in range(8)], shards=3, extract=True)
    seed_list(context := trial.context(), "w1")
    with monkeypatch.context() as patch:
        patch.setattr(writing, "write_part", without_them)
        for stage in SHARD_STAGES:
            stage(context, "w1", 0)
    links = trial.crawl().table("links").sort("source").select("target_site", "third_party")
    assert links.rows() == [("site0.test", n > 0) for n in range(8)]
