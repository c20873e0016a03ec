import gzip
import json

import polars as pl
import pytest

from crawl_pipeline.api import open_study, open_wave
from crawl_pipeline.assets.metadata import stage_metadata
from crawl_pipeline.crawl.explore import paths
from crawl_pipeline.demo.answers import in_turn, page, redirect, reply, robots
from crawl_pipeline.report.figures.adoption import published_paths
from crawl_pipeline.storage.wave.heads import Stage
from tests.dataset.export.commands import command, output, tagged
from tests.report.reading import followed_counts, methods, page_of, table
from tests.trial import Trial
from tests.web import Web

OK, ADS = page("hello"), reply("ads.example, 1, DIRECT", content_type="text/plain")
NO_AI, CLOSED = "User-agent: GPTBot\nDisallow: /\n", "User-agent: *\nDisallow: /\n"
AJAR = CLOSED + "Allow: /ads.txt\n"
PATHS = ["/ads.txt", {"path": "/ads.txt", "at": "site"}, "/robots.txt"]

#: By seed: its result for each of `PATHS`, and the `url`, `status` and `text` of its robots.txt.
EXPECTED = {
    "has.test": ("present present present", "https://has.test", 200, NO_AI),
    "alias.test": ("present present present", "https://has.test", 200, NO_AI),
    "other-alias.test": ("present present present", "https://has.test", 200, NO_AI),
    "https://has.test/": ("present present present", "https://has.test", 200, NO_AI),
    "https://has.test/ads.txt": ("present present present", "https://has.test", 200, NO_AI),
    "blog.shop.test": ("absent present absent", "https://blog.shop.test", 404, ""),
    "lacks.test": ("absent absent present", "https://lacks.test", 200, NO_AI),
    "any.test": ("soft_404 soft_404 absent", "https://any.test", 404, ""),
    "blank.test": ("empty empty empty", "https://blank.test", 200, ""),
    "broken.test": ("present present denied", "https://broken.test", 403, ""),
    "closed.test": ("denied denied present", "http://closed.test", 200, CLOSED),
    "to-closed.test": ("denied denied present", "http://closed.test", 200, CLOSED),
    "ajar.test": ("present present present", "https://ajar.test", 200, AJAR),
    "down.test": ("unreachable unreachable unreachable", "http://down.test", 503, None),
    "to-down.test": ("unreachable unreachable unreachable", "http://down.test", 503, None),
    "to-gone.test": ("unreachable unreachable unreachable", "https://gone.test", None, None),
    "circle.test": ("absent absent unreachable", "https://circle.test", 302, ""),
    "gone.test": ("unreachable unreachable unreachable", "https://gone.test", None, None),
    "not a url": ("unreachable unreachable unreachable", None, None, None),
}


def populate(web):
    web.site("has.test", {"/robots.txt": robots(NO_AI), "/": OK, "/ads.txt": ADS})
    web.site("shop.test", {"/ads.txt": tagged("ads.example, 2, DIRECT", content_type="text/plain")}, schemes=("http",))
    web.site("blog.shop.test", {"/": OK})
    web.site("lacks.test", {"/robots.txt": redirect("https://has.test/robots.txt"), "/": OK})
    web.site("any.test", {"*": OK})
    blank = reply(gzip.compress(b" \n", mtime=0), content_encoding="gzip")
    web.site("blank.test", {"/robots.txt": robots(""), "/": OK, "/ads.txt": blank})
    web.site("broken.test", {"/robots.txt": reply(status=403), "/": reply(status=500), "/ads.txt": ADS})
    web.site("closed.test", {"/robots.txt": robots(CLOSED)}, schemes=("http",))
    web.site("ajar.test", {"/robots.txt": robots(AJAR), "/ads.txt": ADS})
    web.site("down.test", {"/robots.txt": reply(status=503)}, schemes=("http",))
    web.site("circle.test", {"/robots.txt": redirect("/robots.txt", 302), "/": OK})
    for name in ("alias", "other-alias"):
        web.site(f"{name}.test", {"/": redirect("https://has.test/")})
    for target in ("http://closed.test/", "http://down.test/", "https://gone.test/"):
        web.site(f"to-{target.split('/')[2]}", {"/": redirect(target)})


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    with Web() as web:
        populate(web)
        seeds = [f"{10 * row},{seed}" for row, seed in enumerate(EXPECTED, 1)]
        trial = Trial(tmp_path_factory.mktemp("seeds"), web, seeds, shards=3, paths=PATHS, revisit=True, extract=True)
        trial.crawl("w1")
        trial.hits = list(web.hits)
        trial.crawl("w2")
    return trial


@pytest.mark.parametrize("wave", ["w1", "w2"])
def test_every_seed_has_its_paths_and_its_robots_txt(trial, wave):
    wave = open_wave(trial.wave(wave).folder)
    results = wave.table("seed_paths").group_by("seed_row", "rank").agg(pl.col("result").str.join(" "))
    rows = results.join(wave.table("robots"), on=["seed_row", "rank"]).sort("rank").collect()
    found = rows.select("result", pl.col("url").str.strip_suffix("/robots.txt"), "status", "text").rows()
    assert dict(zip(EXPECTED, found, strict=True)) == EXPECTED


def test_a_site_is_asked_once_and_only_as_its_robots_txt_allows(trial):
    asked = [hit.host for hit in trial.hits if hit.path == "/ads.txt"]
    assert asked.count("shop.test") == asked.count("blank.test") == 1 and "closed.test" not in asked


def test_plain_paths_are_recorded_as_in_release_1_0(trial):
    assert trial.wave().manifest.settings["paths"] == PATHS


def test_who_bars_an_agent(trial):
    sql = "SELECT count_if(NOT allowed), count(allowed) FROM (SELECT robots_allows(text, 'GPTBot', '/') AS allowed "
    assert open_study(trial.file).query(sql + "FROM robots WHERE wave = 'w1')").rows() == [(9, 14)]


def test_any_url_joins_its_seeds_rank(trial):
    sql = (
        "SELECT DISTINCT seed_rank FROM headers JOIN ranks USING (study, wave, url_id) WHERE url LIKE '%//shop.test/%'"
    )
    assert open_study(trial.file).query(sql).rows() == [(60,)]


def test_a_comparison_is_read_without_being_stored(trial):
    study = open_study(trial.file)
    in_sql = study.query("SELECT wave, site FROM panel ORDER BY site")
    exported = json.loads(output("export", trial.file, "--table", "changes", "--format", "json"))
    assert study.wave("w1").table("changes").collect().is_empty() and set(in_sql["wave"]) == {"w2"}
    assert not (trial.folder / "data/trial/comparisons").exists()
    stored = study.compare("w1", "w2")
    assert in_sql["site"].to_list() == stored.table("panel").collect()["site"].sort().to_list()
    assert (
        exported == stored.table("changes").collect().to_dicts() == study.wave().table("changes").collect().to_dicts()
    )
    assert "seed_paths, robots, ranks, changes, panel" in command("export", trial.file).err


def test_only_the_tables_that_a_query_reads_are_worked_out(trial, monkeypatch):
    monkeypatch.setattr("crawl_pipeline.dataset.tables._written", None)
    study = open_study(trial.file)
    assert study.query("SELECT count(*) AS changes FROM index WHERE role = 'robots'").item()
    assert "text" in study.query("DESCRIBE robots")["column_name"] and "robots" in study.query("SHOW TABLES")["name"]


def test_a_denied_seed_of_release_1_0_was_asked_for_no_paths(web, study, monkeypatch):
    ending = paths._ending
    monkeypatch.setattr(paths, "_ending", lambda visit: visit.reason != "robots_denied" and ending(visit))
    populate(web)
    wave = open_wave(study(["ajar.test"], paths=["/ads.txt", "/robots.txt"]).crawl().folder)
    assert wave.table("seed_paths").select("result", "url_id").collect().rows() == [("denied", None), ("present", None)]


def test_the_report_counts_seeds_and_each_count_leads_to_them(trial):
    wave = trial.wave("w2")
    counts = [
        table(wave, "Paths")["/ads.txt"][name] for name in ("Present", "Absent", "Denied", "Known", "Share present")
    ]
    assert counts == ["7", "3", "2", "12", "58.3%"] and table(wave, "Paths")["/ads.txt at site"]["Present"] == "8"
    assert [row["Share"] for row in table(wave, "By wave: /ads.txt at site").values()] == ["66.7%", "66.7%"]
    assert "`/ads.txt` was present for 7 of the 12 seeds whose answer is known (58.3%; 95%" in methods(wave)
    assert {"charts/path_ranks-1.svg", "charts/path_trend-3.svg"} <= wave.files.keys.keys()
    page = page_of(wave)
    for mark in page.css('a[data-urls]:not([data-urls*="at+site"])'):
        mark.decompose()
    assert len(followed_counts(page, wave.files)) > 10 and wave.manifest.attrition["left_out_of_report"] == []


def test_dagster_gets_numbers_to_plot_even_from_a_wave_of_release_1_0(trial):
    manifest = trial.wave().manifest
    metadata = stage_metadata(Stage.ATTRITION_REPORT, trial.context(), "w1", manifest.attrition)
    assert [metadata[f"paths/ads.txt/{key}"] for key in ("percent", "seeds", "of", "unknown")] == [58.333, 7, 12, 7]
    stored = published_paths(trial.wave().store, manifest)
    del manifest.attrition["adoption"]
    assert published_paths(trial.wave().store, manifest) == stored


def test_a_path_is_asked_for_though_a_link_to_it_was_passed_over(web, study):
    web.site("a.test", {"/": page("Home", "http://www.a.test/policy.pdf", "/policy.pdf"), "/policy.pdf": ADS})
    web.site("www.a.test", {"/": in_turn(reply(status=503), OK), "/policy.pdf": ADS})
    seeds = ["http://a.test/", "http://www.a.test/"]
    wave = study(seeds, mode="site", paths=["/policy.pdf"], retry={"attempts": 2}).crawl()
    assert open_wave(wave.folder).table("seed_paths").collect()["result"].to_list() == ["present", "present"]
    assert wave.problems() == []


def test_a_site_that_is_asked_over_http_gets_no_secret_of_a_seed_that_had_https(web, study):
    populate(web)
    study(["blog.shop.test"], paths=PATHS, fetch={"headers": {"X-Api-Key": "hunter2"}}).crawl()
    sent = {(hit.host, hit.headers.get("x-api-key")) for hit in web.hits}
    assert sent == {("blog.shop.test", "hunter2"), ("shop.test", None)}
