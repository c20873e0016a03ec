import pytest

from crawl_pipeline.crawl.render import chromium
from crawl_pipeline.errors import BadInput


def test_without_chromium_the_study_is_refused_before_any_request(web, study):
    result = study(["http://a.test/"], render="auto", browser={"executable": "no-such-browser"}).command(
        "run", "study.yaml"
    )
    assert result.returncode == 2 and "playwright install chromium" in result.stderr and web.lookups == []


def test_without_playwright_the_message_gives_the_command(monkeypatch, tmp_path):
    monkeypatch.setattr(chromium, "find_spec", lambda name: None)
    with pytest.raises(BadInput, match=r"pip install '\.\[render\]'"):
        chromium.find_chromium(tmp_path)
