import pytest

from crawl_pipeline.dataset.lookup.capture import ShownCapture
from crawl_pipeline.dataset.lookup.waves import StoredWave
from crawl_pipeline.demo.answers import reply

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("chromium")]

HOME = "http://app.test/"
APP = """<!doctype html><title>App</title><div id="app"></div><script>
const views = {"": "#/ferries", "#/ferries": "#/ferries/night", "#/ferries/night": "#/ferries"};
app.innerHTML = `<p>This is the view ${location.hash || "home"}.</p><a href="${views[location.hash]}">on</a>`;
</script>"""


def test_each_route_is_rendered_as_a_page_and_its_document_is_not_fetched_for_each(web, study):
    web.site("app.test", {"/": reply(APP)})
    trial = study([HOME], mode="site", render="auto", browser={"count": 1}, scope={"sitemaps": False})
    wave = trial.crawl()
    texts = dict(wave.table("pages").select("url", "text").rows())
    assert len(texts) == 3 and all(
        f"view {route}." in texts[HOME + route] for route in ("#/ferries", "#/ferries/night")
    )
    night = wave.row(f"{HOME}#/ferries/night")
    assert (night["referrer"], night["final_url"], night["depth"]) == (f"{HOME}#/ferries", night["url"], 2)
    assert web.paths("app.test") == ["/", "/"]
    assert wave.table("sites").select("stopped_by", "routes").row(0) == ("exhausted", 0) and wave.problems() == []
    shown = ShownCapture.of_outcome(StoredWave.named(trial.context().study, wave.store, "w1"), night["url"])
    assert "view #/ferries/night." in shown.text()[0]
