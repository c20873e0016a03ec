import signal

import httpx
import pytest
import yaml

from crawl_pipeline.demo.answers import in_turn
from tests.services import BUCKET, free_ports
from tests.trial import CHECKOUT, first_pass, seed_list, wave_comparison
from tests.viewer.scene import Browser, article, link, rows_of, words

pytestmark = pytest.mark.services

ELSEWHERE = "127.0.0.2"


def test_the_service_of_the_cluster_shows_every_kind_of_page_and_writes_nothing(
    web, study, seaweed_endpoint, monkeypatch
):
    monkeypatch.setenv("AWS_ENDPOINT_URL", seaweed_endpoint)
    web.site("news.test", {"/": in_turn(*map(article, ("Monday", "Tuesday", "Wednesday")))})
    trial = study(["http://news.test/", "http://gone.test/"], store=f"s3://{BUCKET}/viewer")
    for wave in ("w1", "w2"):
        trial.crawl(wave)
    wave_comparison(context := trial.context(), "w2")
    seed_list(context, "w3")
    first_pass(context, "w3", 0)
    stored, (port,) = list(context.store.list("")), free_ports(1)

    monkeypatch.setenv("CRAWL_PIPELINE_VIEWER", "https://crawls.lab.test")
    command = yaml.safe_load((CHECKOUT / "deploy/compose.yaml").read_text())["services"]["viewer"]["command"]
    process = trial.start(*({"0.0.0.0": ELSEWHERE, "3001": port}.get(word, word) for word in command[1:]))
    with Browser(f"http://{ELSEWHERE}:{port}") as viewer:
        assert viewer.get("/").status_code == 421
        viewer.headers["Host"] = "crawls.lab.test"
        assert [row[0] for row in rows_of(viewer.open("/"), "Waves")] == ["w3", "w2", "w1"]
        assert "nxdomain" in words(viewer.open("/trial/waves/w2/")) and "2 of 2" in words(
            viewer.open("/trial/waves/w3/")
        )
        assert "gone.test" in viewer.get("/trial/waves/w1/urls?reason=nxdomain&format=csv").text
        assert "Wednesday" in words(viewer.open(link(viewer.open("/trial/sites/news.test"), "Text")))
        for pair in ("w1/w2", "w2/w1"):
            changes = viewer.open(f"/trial/changes/{pair}")
            assert len(viewer.open(link(changes, "text changed")).css(".prose :is(del, ins)")) == 2
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"http://127.0.0.1:{port}/", trust_env=False)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0 and list(context.store.list("")) == stored
