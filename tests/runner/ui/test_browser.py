import hashlib
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from crawl_pipeline.demo.answers import page
from tests.services import require

pytestmark = [pytest.mark.services, pytest.mark.timeout(900)]

JOBS = "/locations/crawl-pipeline/jobs"
PATIENCE = 120_000


@pytest.fixture
def tab():
    chromium = require("chromium")
    with sync_playwright() as playwright:
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[loopback_only])
        tab = browser.new_page(viewport={"width": 1400, "height": 1000})
        tab.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        yield tab
        browser.close()


def checksums(files):
    return {f"{file.parent.name}/{file.name}": hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def test_launch_a_wave_see_a_shard_fail_backfill_it_and_read_the_report(web, study, tab, serve):
    hosts = [f"site{number}.test" for number in range(8)]
    for host in hosts:
        web.site(host, {"/": page(host)})
    trial = study([*hosts, "gone.test"], shards=2, operations={"shard_retries": 1})
    (trial.folder / "news.yaml").write_text("name: news\ncontact: https://lab.test/\nseeds: seeds.txt\nshardz: 3\n")
    obstacle = trial.context().machine.folder("w1", "shard-1")  # a file, where the shard needs a folder
    obstacle.parent.mkdir(parents=True)
    obstacle.touch()
    ui = serve(trial)

    tab.goto(f"{ui.url}{JOBS}/trial_start_wave/playground")
    editor = tab.locator(".CodeMirror").first
    expect(editor).to_contain_text("start_wave")
    expect(editor).not_to_contain_text("resources")
    editor.click()
    tab.keyboard.press("ControlOrMeta+a")
    tab.keyboard.insert_text("ops: {start_wave: {config: {wave: w1}}}")
    tab.wait_for_function("() => JSON.stringify(localStorage).includes('wave: w1')")
    tab.get_by_role("button", name="Launch Run").click()
    tab.wait_for_url(re.compile("/runs/"))

    tab.goto(f"{ui.url}/assets/broken_study_files/file_news_yaml")
    expect(tab.get_by_text("shardz: unknown key. Did you mean shards?").first).to_be_visible()

    first_try = [("0|w1", "SUCCESS"), ("1|w1", "FAILURE"), ("1|w1", "FAILURE")]
    ui.wait_until(lambda: sorted(ui.runs("trial_shard")) == first_try)
    tab.goto(f"{ui.url}/assets/trial/first_pass?view=partitions")
    expect(tab.get_by_text("Failed (1)")).to_be_visible()
    expect(tab.get_by_text("Materialized (1)")).to_be_visible()
    before = checksums(trial.folder.glob("data/trial/work/w1/shard-0/warc_files/*/*/*.*"))
    assert any(name.endswith(".warc.gz") for name in before)

    obstacle.unlink()
    tab.goto(f"{ui.url}{JOBS}/trial_shard")
    tab.get_by_role("button", name="Materialize all").click()
    dialog = tab.get_by_role("dialog")

    def select_all():  # the dialog forgets a selection that is made while it still loads
        for dimension in range(2):
            dialog.get_by_role("button", name="All", exact=True).nth(dimension).click()
        return dialog.get_by_text("2 partitions").count()

    ui.wait_until(select_all)
    dialog.get_by_text("Backfill only failed and missing").click()
    dialog.get_by_role("button", name=re.compile("^Launch")).click()
    expect(dialog).to_be_hidden()

    ui.wait_until(lambda: ui.runs("trial_report") == [("w1", "SUCCESS")])
    assert ui.runs("trial_shard")[3:] == [("1|w1", "SUCCESS")]
    tab.goto(f"{ui.url}/assets/trial/attrition_report?view=partitions&partition=w1")
    expect(tab.get_by_role("row", name="reached 8", exact=True)).to_be_visible()
    expect(tab.get_by_role("row", name="nxdomain 1 11.1%", exact=True)).to_be_visible()

    wave = trial.wave()
    assert before.items() <= checksums(wave.folder.glob("*/*")).items()
    assert [web.paths(host).count("/") for host in hosts] == [1] * 8
    assert wave.problems() == []
