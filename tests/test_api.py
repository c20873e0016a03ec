import shutil
import subprocess
import sys

import polars as pl
import pytest

from crawl_pipeline.api import CrawlPipelineError, NotCaptured, open_study, open_wave
from crawl_pipeline.demo.answers import page, redirect, reply, robots
from tests.dataset.export.commands import chunked, gzipped, tagged
from tests.trial import CHECKOUT


def test_tables_and_bodies_on_any_store(web, study, store_url):
    web.site("a.test", {"/": redirect("/home"), "/home": gzipped("Hello"), "/robots.txt": robots("# none")})
    trial = study(["a.test"], store=store_url)
    trial.crawl("w1")
    trial.crawl("w2")
    opened = open_study(trial.file)
    assert [wave.name for wave in opened.waves()] == ["w1", "w2"]
    assert opened.table("outcomes").select("wave", "reason").collect().rows() == [("w1", "ok"), ("w2", "ok")]
    assert opened.query("SELECT count(*) FROM outcomes").item() == 2
    for wave in (opened.wave(), open_wave(f"{store_url}/trial/waves/w2/")):
        assert wave.name == "w2" and "headers" in wave.tables and isinstance(wave.table("index"), pl.LazyFrame)
        for url in ("a.test", "HTTPS://A.test:443#top", "https://a.test/home"):
            assert wave.body(url) == b"Hello"
        assert wave.body("https://a.test/robots.txt") == b"# none"


def test_a_response_is_as_it_was_sent(web, study):
    legacy = reply("<meta charset=windows-1251><p>Привет".encode("cp1251"), content_type="text/html", x_name="é")
    web.site("a.test", {"/legacy": legacy, "/chunked": chunked(b"c" * 50), "/big": reply("b" * 2000)})
    paths = ("legacy", "chunked", "big", "absent", "legacy")
    trial = study([*(f"http://a.test/{path}" for path in paths), "http://nowhere.test/"], fetch={"max_body": "1kB"})
    wave = open_wave(trial.crawl().folder)
    response = wave.response("http://a.test/legacy")
    assert response.text.endswith("Привет") and response.headers["x-name"] == "é"
    assert response.url == "http://a.test/legacy" and not response.extensions["truncated"]
    assert wave.body("http://a.test/chunked") == b"c" * 50
    assert wave.response("http://a.test/chunked", limit=5).extensions["truncated"]
    assert wave.response("http://a.test/big").extensions["truncated"]
    assert wave.response("http://a.test/absent").status_code == 404
    for url, why in (("http://nowhere.test/", "nxdomain"), ("http://a.test/other", "not part"), ("[", "not part")):
        with pytest.raises(NotCaptured, match=why):
            wave.response(url)


def test_revisits_resolve_wherever_the_waves_are_kept(web, study, tmp_path):
    web.site("a.test", {"/tagged": tagged("Tagged", server="s"), "/same": gzipped("Same")})
    trial = study(["http://a.test/tagged", "http://a.test/same"], revisit=True)
    for name in ("w1", "w2", "w3"):
        folder = trial.crawl(name).folder
    shutil.move(folder.parent, tmp_path / "kept")
    wave = open_wave(tmp_path / "kept" / "w3")
    response = wave.response("http://a.test/tagged")
    assert (response.status_code, response.text, response.extensions["revisit_of"]) == (200, "Tagged", "w1")
    assert (response.headers["server"], response.headers["x-checked"]) == ("s", "again")
    assert wave.body("http://a.test/same") == b"Same"
    shutil.rmtree(tmp_path / "kept" / "w1")
    with pytest.raises(CrawlPipelineError, match=r"w1/warc/.* is missing"):
        wave.body("http://a.test/same")


def test_errors_name_their_cause(web, study, tmp_path):
    web.site("a.test", {"/": page("a")})
    trial = study(["http://a.test/"])
    with pytest.raises(CrawlPipelineError, match="no wave"):
        open_study(trial.file).table("outcomes")
    trial.crawl()
    with pytest.raises(CrawlPipelineError, match="no table 'pages'"):
        open_study(trial.file).table("pages")
    with pytest.raises(CrawlPipelineError, match="not a finished wave"):
        open_wave(tmp_path)


def test_importing_is_light():
    script = "import sys, crawl_pipeline.cli; assert 'polars' not in sys.modules; import crawl_pipeline.api; "
    script += "assert not {'dagster', 'boto3', 'duckdb'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, check=True)
