import gzip

import pytest

from crawl_pipeline.api import open_study
from crawl_pipeline.archive import capture as capture_module
from crawl_pipeline.demo.answers import page, redirect, reply
from crawl_pipeline.storage.store.base import Missing
from tests.trial import Trial
from tests.web import Web

CYRILLIC = '<meta charset="windows-1251"><p>Привет'


def unchanged(hit):
    if "if-none-match" in hit.headers:
        return reply("", 304, etag='"1"', x_seen="again")
    return reply(gzip.compress(b"<p>packed"), etag='"1"', content_encoding="gzip", server="first")


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    with Web() as web:
        web.site("same.test", {"/": unchanged, "/ads.txt": reply("ads", content_type="text/plain")})
        web.site("old.test", {"/": reply(CYRILLIC.encode("cp1251"), content_type="text/html")})
        web.site("moved.test", {"/": redirect("https://new.test/")})
        web.site("new.test", {"/": page("New")})
        web.site("refused.test", {"/": reply("No", 403)})
        seeds = [f"{rank},{name}.test" for rank, name in enumerate(["old", "same", "moved", "refused", "gone"], 11)]
        trial = Trial(tmp_path_factory.mktemp("captures"), web, seeds, revisit=True, paths=["/ads.txt"], shards=2)
        for wave in ("w1", "w2"):
            trial.crawl(wave)
    return trial


def captures(trial, wave):
    return {capture.url: capture for capture in open_study(trial.file).wave(wave).captures()}


@pytest.mark.parametrize("wave", ["w1", "w2"])
def test_every_reached_url_is_a_capture_with_its_seeds_rank(trial, wave):
    found = captures(trial, wave)
    assert {url: (each.kind, each.site, each.rank, each.status) for url, each in found.items()} == {
        "https://old.test/": ("seed", "old.test", 11, 200),
        "https://same.test/": ("seed", "same.test", 12, 200),
        "https://same.test/ads.txt": ("path", "same.test", 12, 200),
        "https://moved.test/": ("seed", "moved.test", 13, 200),
    }
    assert found["https://moved.test/"].final_url == "https://new.test/"
    assert found["https://old.test/"].text == CYRILLIC
    assert found["https://same.test/"].content == b"<p>packed"
    assert not any(each.truncated or each.dom for each in found.values())


def test_a_revisit_has_its_own_headers_over_the_originals(trial):
    assert trial.wave("w2").row("same.test")["status"] == 304
    headers = captures(trial, "w2")["https://same.test/"].headers
    assert (headers["SERVER"], headers["x-seen"]) == ("first", "again")


def test_a_body_past_the_limit_is_cut_and_says_so(trial, monkeypatch):
    monkeypatch.setattr(capture_module, "MAX_CONTENT", 4)
    capture = captures(trial, "w1")["https://same.test/"]
    assert (capture.content, capture.truncated) == (b"<p>p", True)


def test_a_missing_original_is_an_error_and_not_an_empty_page(trial):
    folder = trial.wave("w1").folder / "warc"
    moved = folder.rename(folder.with_name("away"))
    try:
        with pytest.raises(Missing, match="is missing from the store"):
            captures(trial, "w2")
    finally:
        moved.rename(folder)


@pytest.mark.services
def test_a_rendered_page_has_its_dom_beside_its_source(chromium, web, study):
    web.site("app.test", {"/": reply('<p id="a"></p><script>a.textContent = "Made " + "here"</script>')})
    web.site("file.test", {"/": reply("{}", content_type="application/json")})
    trial = study(["app.test", "file.test"], render="always")
    trial.crawl()
    app, file = (captures(trial, "w1")[f"https://{name}.test/"] for name in ("app", "file"))
    assert ("Made here" in app.dom, "Made here" in app.text) == (True, False)
    assert (file.dom, file.text) == (None, "{}")
