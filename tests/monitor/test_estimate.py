import json
import tarfile

import pytest
from typer.testing import CliRunner

from crawl_pipeline.cli import app
from crawl_pipeline.demo.answers import hang, page, redirect, reply, slowly
from crawl_pipeline.errors import BadInput
from crawl_pipeline.monitor.estimate.assumptions import Assumptions
from crawl_pipeline.monitor.estimate.duration import Fleet
from crawl_pipeline.monitor.estimate.wave import estimate
from crawl_pipeline.monitor.estimate.workload import Busiest, Workload
from crawl_pipeline.monitor.status import StatusReader
from crawl_pipeline.study import load_study
from crawl_pipeline.study.monitoring import Prices
from tests.formats.sample import SEEDS, SETTINGS
from tests.trial import CHECKOUT

POLITE = {"politeness": {"delay": "1s"}}
SITES = [f"site{n}.test" for n in range(40)]
MILLION = Workload(10**6, 10**6, 10**6, Busiest("a.test", 1, 3, "politeness.delay"), False, [3], 0, [[[]]], [])


def text_of(trial, *options):
    return CliRunner().invoke(app, ["plan", str(trial.file), *options], catch_exceptions=False).stdout


def plan(trial, *options):
    return json.loads(text_of(trial, "--json", *options))


def sources(found):
    return {each["name"]: each["source"] for each in found["assumptions"]}


def test_a_million_sites_at_a_given_rate_and_price(study):
    settings = study(SITES, shards=64, prices={"machine_hour": 0.8148}).context().study
    one, many = (estimate(settings, MILLION, Fleet(n, 4, 2, 300), Assumptions(None), None) for n in (1, 50))
    assert round(one.hours) == round(one.machine_hours) == round(many.machine_hours) == 3333
    assert round(one.cost) == round(many.cost) == 2716 and round(many.hours) == 67


def test_it_asks_for_nothing_and_writes_nothing(web, study):
    trial = study([*SITES, SITES[0], "not a url"], prices={"machine_hour": 2})
    before = set(trial.folder.iterdir())
    found = plan(trial, "--rate", "10")
    assert (found["urls"], found["hours"], found["cost"], found["warnings"]) == (40, 4, 8, [])
    assert sources(found)["rate"] == "--rate" and sources(found)["stored_per_url"] == "default"
    assert found["missing_prices"] == ["prices.storage_gb_month", "prices.egress_gb"]
    assert "no prices.egress_gb" in text_of(trial)
    assert not web.hits and not web.lookups and set(trial.folder.iterdir()) == before


def test_one_host_can_set_the_time(study):
    found = plan(study([*SITES, *(f"http://big.test/{n}" for n in range(1800))], **POLITE))
    assert found["bound_by"] == "politeness" and found["hours"] == pytest.approx(1, rel=0.01)
    assert "big.test dominates: its 1,800 URLs" in found["warnings"][0]


def test_so_can_one_site_with_many_hosts(study):
    found = plan(study([f"blog{n}.big.test" for n in range(800)]))
    assert found["busiest"] == {"name": "big.test", "urls": 800, "seconds": 100, "setting": "politeness.per_site"}


@pytest.mark.parametrize(
    ("settings", "urls"),
    [
        ({"mode": "site"}, 40 * 500),
        ({"mode": "site", "limits": {"time_per_site": "100s"}}, 40 * 50),
        ({"mode": "site", "scope": {"within": "path"}}, 41 * 500),
        ({"mode": "site", "scope": {"within": "site"}, "requisites": True}, 40 * 500 * 4),
        ({"mode": "feed"}, 41 * 21),
        ({"mode": "feed", "feeds": {"fetch_items": False}}, 41),
        ({"paths": ["/ads.txt", "/security.txt"]}, 41 * 3),
    ],
)
def test_each_kind_of_crawl_is_sized_by_its_limits(study, settings, urls):
    found = plan(study([*SITES, "www.site0.test"], **POLITE, **settings))
    assert found["urls"] == urls and found["warnings"] == []


def test_shards_that_wait_for_a_worker_add_up(study):
    trial = study(SITES, mode="site", shards=4, **POLITE)
    one, four = (plan(trial, "--workers", n)["politeness_hours"] for n in "14")
    assert one == pytest.approx(4 * four) and four == pytest.approx(1001 / 3600)


def test_the_last_wave_and_its_pinned_list_replace_the_defaults(web, study):
    web.site("a.test", {"*": page("a")})
    web.site("127.0.0.1", {"/list.txt": reply("http://a.test/1\nhttp://a.test/2\n", content_type="text/plain")})
    trial = study([])
    trial.configure(seeds=f"http://127.0.0.1:{web.ports[80]}/list.txt")
    assert plan(trial)["urls"] == 2
    wave, hits = trial.crawl(), len(web.hits)
    found = plan(trial)
    assert found["stored_bytes"] == sum(file.size for file in wave.manifest.files) and len(web.hits) == hits
    assert sources(found)["seconds_per_request"] == sources(found)["known_hosts"] == "wave w1"

    trial.write_seeds(SITES)
    trial.configure(seeds="seeds.txt", shards=2)
    found = plan(trial)
    assert sources(found)["stored_per_url"] == "wave w1"
    assert ["refuses" in warning for warning in found["warnings"]] == [False, True, True]


def test_a_real_wave_shows_which_hosts_are_silent_and_what_other_timeouts_would_cost(web, study):
    web.site("a.test", {"/": page("a")})
    web.site("mute.test", {"/": slowly(5, page("late"))})
    trial = study(["http://a.test/", "http://mute.test/", "gone.test"], fetch={"timeout": "1s"})
    trial.crawl()
    trial.configure(fetch={"timeout": "100s"}, retry={"attempts": 3, "wait": "1h"})
    found = plan(trial)
    assert found["tail_hours"] * 3600 == pytest.approx(100, abs=10)
    assert found["retry_hours"] * 3600 == pytest.approx(150 + 225, abs=10) and found["retry_wait_hours"] == 2
    assert "retry passes" in text_of(trial)

    trial.write_seeds(["http://a.test/"])
    trial.configure(seeds={"source": "seeds.txt", "repin": True})
    assert plan(trial)["retry_wait_hours"] == 0


@pytest.mark.parametrize(("target", "requests"), [("http://parking.test/", 1), ("http://parking.test/{n}", 8)])
def test_seeds_that_lead_to_one_host_queue_there_unless_they_share_a_url(web, study, target, requests):
    web.site("parking.test", {"*": page("for sale")})
    for n, site in enumerate(SITES[:8]):
        web.site(site, {"/": redirect(target.format(n=n))})
    trial = study([f"http://{site}/" for site in SITES[:8]])
    trial.crawl()
    trial.configure(politeness={"delay": "100s"})
    found = plan(trial)
    assert found["busiest"]["name"] == "parking.test" or requests == 1
    assert found["politeness_hours"] * 3600 == pytest.approx(100 * (requests + 1), rel=0.05)


def test_the_waves_of_the_first_release_are_read(study):
    trial = study(SEEDS, **SETTINGS)
    with tarfile.open(CHECKOUT / "tests/formats/version-1.tar.gz") as archive:
        archive.extractall(trial.folder, filter="data")
    found = plan(trial)
    assert sources(found)["known_hosts"] == "wave finished" and 0 < found["hours"] < 0.1
    status = StatusReader(trial.context().study, trial.context().store, "halfway").read()
    assert status.pending and status.seconds_left is None  # it is stopped


def test_a_pinned_list_stays_pinned_although_a_later_release_would_read_it_otherwise(study, monkeypatch):
    trial = study(["a.test", "b.test"])
    trial.crawl()
    for reader in ("monitor.estimate.wave", "stages.seed_list"):
        monkeypatch.setattr(f"crawl_pipeline.{reader}.read_list", None)

    found = plan(trial)
    assert found["seeds"] == 2 and not any("pinned" in warning for warning in found["warnings"])
    assert trial.crawl("w2").manifest.seeds == trial.wave("w1").manifest.seeds


def test_a_pilot_that_met_a_timeout_is_not_said_to_have_met_no_silence(web, study):
    for name in SITES:
        web.site(name, {"/": page(name)})
    web.site(SITES[0], {"/": hang})
    trial = study(SITES, fetch={"timeout": "30s"}, retry={"attempts": 3})
    changes = ("--set=seeds.top=4", "--set=fetch.timeout=1s", "--set=retry.attempts=1")
    assert "timeout" in trial.command("run", "study.yaml", "--pilot", "4", *changes).stdout
    found = plan(trial)
    assert not [warning for warning in found["warnings"] if "No host was silent" in warning]
    assert {each["name"]: each["value"] for each in found["assumptions"]}["silent_hosts"] == 0.25


def test_a_pruned_wave_still_shows_how_much_disk_the_next_one_needs(web, study):
    web.site(SITES[0], {"/": page("text")})
    trial = study(SITES[:1])
    trial.crawl()
    before = plan(trial)["stored_bytes"]
    assert trial.command("prune", "study.yaml", "--wave", "w1", "--yes").returncode == 0
    assert plan(trial)["stored_bytes"] == before


def test_a_bucket_and_a_proxy_are_on_the_bill(study):
    prices = {"thousand_requests": 0.005, "proxy_gb": 4, "storage_gb_month": 0.02, "storage_months": 12}
    trial = study(SITES, store="s3://bucket", network={"proxy": "http://127.0.0.1:1"}, prices=prices)
    found = estimate(load_study(trial.file), MILLION, Fleet(1, 4, 2, None), Assumptions(None), None)
    amounts = {line["item"]: line["amount"] for line in found.bill}
    assert amounts["storage"] == pytest.approx(40 * 12 * 0.02) and amounts["proxy"] == pytest.approx(45 * 4)
    assert amounts["requests"] > 0 and amounts["machines"] is None


def test_warnings_of_a_small_disk_idle_workers_and_no_limits(study):
    lifted = {"pages_per_site": 0, "time_per_site": 0, "queue_per_site": 0}
    trial = study(SITES, mode="site", limits=lifted, operations={"min_free_disk": "900TB"})
    limits, workers, disk = plan(trial, "--workers", "8")["warnings"]
    assert "lifted" in limits and "only 1 of 8" in workers and "will not last" in disk


@pytest.mark.parametrize("rate", ["0", "-1", "nan", "inf"])
def test_a_rate_must_be_a_positive_number(study, rate):
    with pytest.raises(BadInput, match="--rate"):
        plan(study(SITES), "--rate", rate)


def test_a_bill_tells_unknown_from_unused_from_unpriced():
    used = {"machine_hours": 10, "stored_bytes": 10**9, "requests": 0, "egress_bytes": None, "proxy_bytes": 0}
    bill = Prices(machine_hour=0.5, egress_gb=1).cost(**used)
    assert [line.amount for line in bill.lines] == [5, None, 0, None, 0]
    assert bill.total == 5 and bill.missing_prices == ["prices.storage_gb_month"]
    assert Prices().cost(**used).total is None
