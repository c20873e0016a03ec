import asyncio
import json

import pytest

from crawl_pipeline.demo.answers import page
from crawl_pipeline.errors import BadInput
from crawl_pipeline.stages.pilot import run_pilot
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import finished_pilots, finished_waves, unfinished_pilots
from crawl_pipeline.study.loading import load_for_pilot, setting_from
from tests.trial import kill, wait_until


def sites(web, count):
    for n in range(count):
        web.site(f"site{n}.test", {"/": page(f"Page {n}")})
    return [f"http://site{n}.test/" for n in range(count)]


def test_a_pilot_pins_nothing_and_feeds_the_plan(web, study):
    seeds = sites(web, 12)
    trial = study([*seeds[:8], *seeds[:8], "not an address"], shards=2)
    result = trial.command("run", "study.yaml", "--pilot", 5, "--set", "fetch.timeout=9s", "--set", "seeds.top=7")
    assert result.returncode == 0, result.stderr

    store = trial.context().store
    (pilot,) = finished_pilots(store)
    wave = trial.wave(pilot.wave)
    assert (wave.reasons(), wave.problems(), pilot.settings["fetch.timeout"]) == ({"ok": 5}, [], "9s")
    assert set(wave.table("outcomes")["url"]) < set(seeds[:7])
    assert f"{wave.folder}/report.html" in result.stdout
    assert {key.partition("/")[0] for key, _ in store.list("")} == {"pilots"}
    plan = json.loads(trial.command("plan", "study.yaml", "--json").stdout)
    assert any("the pilot of" in assumption["source"] for assumption in plan["assumptions"])
    assert any("another list" in warning for warning in plan["warnings"])

    trial.write_seeds(seeds)
    trial.configure(shards=3)
    assert trial.crawl().reasons() == {"ok": 12}
    assert [each.wave for each in finished_waves(store)] == ["w1"]


@pytest.mark.parametrize("store_url", ["local", pytest.param("seaweed", marks=pytest.mark.services)], indirect=True)
def test_a_pilot_and_the_waves_know_nothing_of_each_other(web, study, store_url):
    trial = study(sites(web, 6), store=store_url, revisit=True, shards=2)
    first = trial.wave(run_pilot(trial.context(), 3))
    assert trial.crawl("w1").table("index")["original_wave"].count() == 0
    trial.crawl("w2")
    kept = {key: size for key, size in first.store.list("") if not key.startswith(layout.PILOTS)}

    second = trial.wave(run_pilot(trial.context(), 3))
    assert second.table("index")["original_wave"].count() == 0
    assert second.reason_by_url() == first.reason_by_url()
    assert {key: size for key, size in first.store.list("") if not key.startswith(layout.PILOTS)} == kept
    assert trial.wave(run_pilot(trial.context(), 100)).reasons() == {"ok": 6}


def test_a_pilot_that_is_stopped_or_killed_keeps_what_it_fetched(web, study):
    async def slowly(hit):
        await asyncio.sleep(0.2)
        return page("A")

    trial = study([])
    store = trial.context().store

    def started(host):
        web.site(host, {f"/{n}": slowly for n in range(500)})
        trial.write_seeds([f"http://{host}/{n}" for n in range(500)])
        process = trial.start("run", "study.yaml", "--pilot", 500)
        wait_until(lambda: len(web.paths(host)) > 6)
        return process

    kill(started("a.test"))
    process = started("b.test")
    assert trial.command("stop", "study.yaml").returncode == 0
    asked = len(web.hits)
    assert (process.wait(), len(web.hits), unfinished_pilots(store)) == (130, asked, [])
    for pilot in (pilots := finished_pilots(store)):
        assert pilot.closed and trial.wave(pilot.wave).reasons().keys() == {"ok", "not_attempted"}
    assert len(pilots) == 2


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("fetch.timeout", "Write KEY=VALUE"),
        ("fetch.timeout=[", "not valid YAML"),
        ("fetch.timout=3s", "The pilot's settings cannot be used:\n  fetch.timout: unknown key. Did you mean"),
        ("mode.deeper=1", "mode: should be"),
        ("store=elsewhere", "cannot change `store`"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(study, assignment, message):
    with pytest.raises(BadInput, match=message):
        load_for_pilot(study(["a.test"]).file, dict([setting_from(assignment)]))


def test_other_settings_leave_the_rest_of_their_section(study):
    file = study(["a.test"], retry={"attempts": 2, "wait": "5s"}).file
    changed = load_for_pilot(file, {"retry.wait": "1s", "mode": "site", "fetch.timeout": None})
    assert (changed.retry.attempts, changed.retry.wait, changed.extract, changed.fetch.timeout) == (2, 1, True, 30)


@pytest.mark.parametrize("size", [0, 10**6])
def test_a_pilot_of_an_impossible_size_is_refused(study, size):
    with pytest.raises(BadInput, match="from 1 to 100,000"):
        run_pilot(study(["a.test"]).context(), size)
