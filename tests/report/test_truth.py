"""What the report, the methods, the terminal and `status` say of real waves, against what their tables hold."""

import json
import re
import shutil
import time
from collections import Counter
from datetime import timedelta

import msgspec
import polars as pl
import pytest

from crawl_pipeline.api import open_study
from crawl_pipeline.dataset.compare import changes, preview
from crawl_pipeline.demo.answers import hang, in_turn, page, redirect, reply, robots
from crawl_pipeline.report.selection import select_urls
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.storage.wave.lease import own, record_death
from tests.crash import victim
from tests.dataset.export.commands import output
from tests.report.reading import cards, followed_counts, methods, page_of, table, words
from tests.trial import SHARD_STAGES, Trial, first_pass, seed_list, tables, wait_until
from tests.web import Web

BUSY, ADS = reply(status=503), robots("google.com, 1, DIRECT")
FEED = "<rss><channel>{}</channel></rss>".format("".join(f"<item><link>/{n}</link></item>" for n in "abc"))


@pytest.fixture(scope="module")
def web():
    with Web() as web:
        yield web


@pytest.fixture(scope="module")
def new_trial(web, tmp_path_factory):
    return lambda seeds, **settings: Trial(tmp_path_factory.mktemp("truth"), web, seeds, **settings)


def status(trial, wave="w1"):
    return json.loads(output("status", trial.file, "--wave", wave, "--json"))


def closed_after_first_pass(trial, wave):
    seed_list(context := trial.context(), wave)
    for shard in range(context.study.shards):
        first_pass(context, wave, shard)
    return status(trial, wave), trial.crawl(wave, closing=True)


@pytest.fixture(scope="module")
def listed(web, new_trial):
    """A ranked list with `paths`. In w2, which is closed before its retries, one site goes, one comes, one changes."""
    flaky = lambda hit: BUSY if hit.nth % 2 else page("back")  # noqa: E731
    web.site("steady.test", {"/": page("steady"), "/ads.txt": flaky})
    web.site("edited.test", {"/": in_turn(page("old"), page("new")), "/ads.txt": ADS})
    web.site("going.test", {"/": in_turn(page("here"), reply(status=410))})
    web.site("coming.test", {"/": in_turn(reply(status=403), page("here"))})
    web.site("moved.test", {"/": redirect("https://edited.test/ads.txt")})
    web.site("plain.test", {"*": page("the same for any path")}, schemes=["http"])
    for name in ("busy1", "busy2"):
        web.site(f"{name}.test", {"/": flaky, "/ads.txt": ADS})
    names = ["steady", "edited", "going", "coming", "moved", "plain", "busy1", "busy2", "gone", "steady"]
    seeds = [f"{rank},{name}.test" for rank, name in enumerate(names, 1)]
    trial = new_trial(seeds, shards=2, paths=["/ads.txt", "/no.txt"], retry={"attempts": 2})
    trial.crawl("w1")
    trial.between_passes, _ = closed_after_first_pass(trial, "w2")
    return trial


@pytest.fixture(scope="module")
def site(web, new_trial):
    home = '<img src="/logo.png"><img src="/lost.png">' + "".join(
        f'<a href="{link}">link</a>' for link in ("/flaky", "/broken", "/copy1", "/copy2", "/paper.pdf", "/x/y")
    )
    same = page("The same long notice about opening hours stands on both of these pages.")
    routes = {"/flaky": in_turn(BUSY, page("back")), "/copy1": same, "/copy2": same, "/x/y": page("deep", "/z")}
    web.site("uni.test", {"/": reply(home), "/logo.png": reply("x", content_type="image/png"), **routes})
    settings = {"mode": "site", "requisites": True, "retry": {"attempts": 2}, "limits": {"depth": 1}}
    trial = new_trial(["http://uni.test/", "http://nowhere.test/"], **settings)
    trial.crawl()
    return trial


@pytest.fixture(scope="module")
def killed(web, new_trial):
    """A site crawl that is killed with two requests hanging and four sites between their requests, and then closed."""
    web.site("big.test", {"/": page("home", "/first", *(f"/{n}" for n in range(9))), "/first": hang})
    for n in range(4):
        web.site(f"slow{n}.test", {"/robots.txt": robots("User-agent: *\nCrawl-delay: 100")})
    web.site("stuck.test", {"/": hang})
    seeds = [f"http://{name}.test/" for name in ("big", "stuck", "slow0", "slow1", "slow2", "slow3")]
    trial = new_trial(seeds, mode="site", scope={"sitemaps": False}, fetch={"concurrency": 3}, vantage="Oslo")
    process = victim.start(trial)
    wait_until(lambda: "/first" in web.paths("big.test") and web.paths("stuck.test"))
    wait_until(lambda: [status(trial)[key] for key in ("done", "running", "in_flight")] == [1, 6, 2])
    trial.at_work = output("status", trial.file)
    process.kill()
    process.join()
    time.sleep(1.1)  # so that the close is in another second
    trial.configure(vantage="a laptop")
    victim.carry(trial.context(closing=True))
    return trial


@pytest.fixture(scope="module")
def feed(web, new_trial):
    routes = {"/": reply(FEED, content_type="application/rss+xml"), "/a": page("a"), "/b": page("b")}
    web.site("news.test", routes)
    trial = new_trial(["http://news.test/"], mode="feed")
    trial.crawl("w1")
    trial.crawl("w2")
    return trial


@pytest.fixture(scope="module")
def refused(new_trial):
    """One seed, an address that the guard refuses."""
    trial = new_trial(["http://127.0.0.1/"], network={"allow_private": False}, prices={"machine_hour": 1})
    trial.crawl()
    return trial


WAVES = [("listed", "w1"), ("listed", "w2"), ("site", "w1"), ("killed", "w1"), ("feed", "w2"), ("refused", "w1")]


@pytest.mark.parametrize(("study", "name"), WAVES)
def test_every_marked_count_is_that_of_its_urls(request, study, name):
    wave = request.getfixturevalue(study).wave(name)
    assert wave.manifest.attrition["left_out_of_report"] == [] and wave.problems() == []
    assert {"kind": "seed"} in followed_counts(page_of(wave), wave.files)
    assert not page_of(wave).css("[href]") and "data-urls" not in methods(wave)
    assert not re.search(r"\b(the|all) 1 |\b1 (seeds|URLs|hosts|origins|attempts)\b", words(wave) + methods(wave))


@pytest.mark.parametrize(("study", "name"), WAVES)
def test_status_counts_success_by_the_seeds(request, study, name):
    trial = request.getfixturevalue(study)
    found, outcomes = status(trial, name), trial.wave(name).table("outcomes")
    tried = outcomes.filter(pl.col("attempts") > 0)
    seeds, reached = tried.filter(kind="seed").height, tried.filter(kind="seed", reason="ok").height
    assert (found["tried"], found["seeds_tried"], found["seeds_reached"]) == (tried.height, seeds, reached)
    assert found["success"] == reached / seeds
    assert found["attempts"] == Counter(trial.wave(name).table("attempts")["reason"])


class TestListWithPaths:
    def test_success_is_of_the_seeds_while_it_runs(self, listed):
        assert listed.between_passes["success"] == 5 / 9 and listed.between_passes["done"] > 5
        text = output("status", listed.file, "--wave", "w1")
        assert "77.8% of 9 seeds tried" in text and "70.0% of 10 seeds listed" in text

    def test_recoveries_are_of_all_urls(self, listed):
        assert cards(listed.wave())["Recovered"] == ("3", "URLs by a retry; seeds among them: 2")
        assert "Pass 2 recovered both seeds that it tried." in methods(listed.wave())
        assert "the passes of different shards could overlap" in methods(listed.wave())
        assert "Names were looked up at" in methods(listed.wave())

    def test_a_close_names_the_retries_that_it_cancelled(self, listed):
        wave = listed.wave("w2")
        cancelled = wave.table("outcomes").filter("retry_cancelled")
        assert sorted(cancelled["url"]) == ["https://busy1.test/", "https://busy2.test/", "https://steady.test/ads.txt"]
        assert "may not have failed for good: 2; other URLs: 1." in words(wave)
        assert "cancelled the retry of 2 seeds and 1 other URL" in methods(wave)
        assert re.search(r"http_503 +2 .*\n +retry cancelled +2 ", output("report", listed.file))
        assert r"\quad retry cancelled & 2 &" in wave.read("attrition.tex").decode()
        assert status(listed, "w2")["closed"] == {"not_attempted": 0, "retry_cancelled": 3}

    def test_the_share_of_a_path_leaves_out_what_the_close_left_open(self, listed):
        wave = listed.wave("w2")
        rows = open_study(listed.file).wave("w2").table("seed_paths").filter(path="/ads.txt").collect()
        assert set(rows.filter(because="http_503")["result"]) == {"unreachable"}
        present, known = rows.filter(result="present").height, rows.remove(result="unreachable").height
        row = table(wave, "Paths")["/ads.txt"]
        assert (row["Known"], row["Share present"]) == (str(known), f"{present / known:.1%}") and present

    def test_cancelled_retries_are_neither_lost_nor_gained(self, listed):
        study = open_study(listed.file)
        forward, back = study.compare("w1", "w2").summary(), study.compare("w2", "w1").summary()
        assert (forward["lost"], forward["gained"]) == (back["gained"], back["lost"]) == (1, 1)
        assert forward["not_compared_by_cause"]["retry_cancelled"] == 3
        assert forward["panel"] == {"waves": ["w1", "w2"], "listed": 9, "reached": 4, "left_open": 2}
        assert [forward[f"top_{change}"] for change in ("lost", "gained", "changed")] == [
            [{"rank": 3, "site": "going.test", "url": "https://going.test/", "reason": "http_410"}],
            [{"rank": 4, "site": "coming.test", "url": "https://coming.test/", "reason": "http_403"}],
            [{"rank": 2, "site": "edited.test", "url": "https://edited.test/"}],
        ]

    def test_that_holds_for_a_wave_that_release_1_closed(self, listed, new_trial):
        trial = new_trial([], shards=2)
        shutil.copytree(listed.folder / "data/trial/waves", trial.folder / "data/trial/waves")
        wave = trial.wave("w2")
        for part in wave.folder.glob("outcomes/*"):
            pl.read_parquet(part.read_bytes()).drop("retry_cancelled", "parked", "forwards_to").write_parquet(part)
        counts, manifest = wave.attrition(), msgspec.to_builtins(wave.manifest)
        for key in ("attempted", "retries_cancelled", "other_retries_cancelled"):
            del counts[key], manifest["stages"]["attrition_report"]["wave"][key]
        (wave.folder / "attrition.json").write_text(json.dumps(counts))
        (wave.folder / "manifest.json").write_text(json.dumps(manifest | {"tried": None}))

        summary = open_study(trial.file).compare("w1", "w2").summary()
        assert (summary["lost"], summary["not_compared_by_cause"]["retry_cancelled"]) == (1, 3)
        assert select_urls(wave.files, {"retry_cancelled": "true", "parked": "false"}).collect().height == 3
        assert re.search(r"retry cancelled +2 ", output("report", trial.file))
        assert status(trial, "w2")["success"] == 5 / 9

    def test_the_report_has_the_changes_that_compare_finds(self, listed):
        summary, wave = open_study(listed.file).compare("w1", "w2").summary(), listed.wave("w2")
        marks = page_of(wave).css("a[data-changes=w1]")
        kinds = ("lost", "gained", "changed", "unchanged", "unreached", "not_compared")
        assert {mark.attributes["data-change"]: int(mark.text()) for mark in marks} == {k: summary[k] for k in kinds}
        assert table(wave, "Lost") == {"3": {"A URL of the site": "https://going.test/", "Now": "http_410"}}
        assert "What changed" not in words(listed.wave("w1"))

    def test_the_trend_names_waves_and_what_is_behind_a_dip(self, listed):
        wave = listed.wave("w2")
        assert re.findall(r">(w\d)</text>", wave.read("charts/trend.svg").decode()) == ["w1", "w2"]
        assert table(wave, "Reach, and")["w2closed early"]["Behind a dip"] == "retry cancelled 20.0%"

    def test_a_closed_wave_is_no_baseline(self, listed):
        seed_list(listed.context(), "w3")
        assert status(listed, "w3")["baseline"] == {"low": 7 / 9, "high": 7 / 9, "source": "wave w1"}


class TestSiteCrawl:
    def test_one_table_has_every_url(self, site):
        outcomes, rows = site.wave().table("outcomes"), table(site.wave(), "What became of each kind")
        for kind, row in rows.items():
            states = Counter((outcomes if kind == "total" else outcomes.filter(kind=kind))["state"])
            shown = [int(row[column]) for column in ("URLs", "Reached", "Failed", "Skipped")]
            assert shown == [states.total(), states["done"], states["failed"], states["skipped"]]
        assert list(rows) == ["seed", "page", "file", "requisite", "total"]

    def test_the_headline_is_of_its_pages(self, site):
        assert cards(site.wave())["Pages reached"] == (
            "71.4%",
            "5 of 7 due, with seeds and files; limits kept out 1 more",
        )
        assert cards(site.wave())["Recovered"] == ("1", "URL by a retry; seeds among them: 0")

    def test_it_names_what_failed(self, site):
        assert "http://uni.test/broken from http://uni.test/" in words(site.wave())
        assert "http://uni.test/lost.png from http://uni.test/" in words(site.wave())

    def test_the_methods_say_which_total_has_the_requisites(self, site):
        for sentence in [
            "we attempted 7 URLs and reached 5, counting the seeds but neither requisites nor paths.",
            "In 1 scope no attempt reached anything.",
            "The pages needed 2 requisites",
            "retries recovered the only URL that failed at first",
        ]:
            assert sentence in methods(site.wave())


class TestKilledAndClosed:
    def test_what_was_not_fetched_remains(self, killed):
        wave = killed.wave()
        assert wave.reasons() == {"ok": 1, "not_attempted": 15}
        assert cards(wave)["Pages reached"] == ("6.2%", "1 of 16 due, with seeds and files")
        row = table(wave, "The largest scopes")["big.test"]
        assert (row["Attempted"], row["Ended by"], row["Remaining"]) == ("1", "closed", "10")
        assert wave.table("sites")["remaining"].sum() == 15 and "closing the wave left 15." in methods(wave)

    def test_only_requests_were_in_flight_and_none_was_made_again(self, killed):
        assert "6 running, 1 done, 0 failed, 0 skipped; 2 requests in flight" in killed.at_work
        (gap,) = killed.wave().interruptions()
        assert (gap["in_flight"], gap["waiting"], gap["resumed"]) == (2, 4, False)
        assert "Attempts lost: 6, of which 2 had a request in flight" in methods(killed.wave())
        assert "What was still there at the close was not tried again." in words(killed.wave())
        assert cards(killed.wave())["Interruptions"] == ("1", "nothing was fetched after it")

    def test_the_crawl_ended_before_the_close(self, killed):
        wave = killed.wave()
        responses = wave.table("index").select("fetch_time", "fetch_seconds").rows()
        ends = [*wave.table("attempts")["finished_at"], *(at + timedelta(seconds=took) for at, took in responses)]
        assert f" to {max(ends):%F %T} UTC (study" in methods(wave) and f" to {max(ends):%F %T} UTC," in words(wave)
        assert f"closed the wave at {wave.manifest.finished_at:%F %T} UTC" in methods(wave)
        assert "The vantage point was Oslo." in methods(wave)
        assert "with 15 URLs never attempted" in output("status", killed.file)


def test_a_feed_counts_only_the_items_that_were_due(feed):
    assert feed.wave("w2").reasons() == {"ok": 1, "seen_before": 2, "http_404": 1}
    assert cards(feed.wave("w2"))["Pages reached"] == ("50.0%", "1 of 2 due, with seeds and feeds")
    assert "We did not fetch 2 items that an earlier wave had." in methods(feed.wave("w2"))


def test_the_methods_of_one_refused_address_claim_nothing_that_did_not_happen(refused):
    text = methods(refused.wave())
    assert "We did not reach the only seed." in text and "cost less than 0.01 USD" in text
    assert re.search(r"took [\d.]+ worker-second", text)
    assert not re.search("looked up at|bare domain|shuffled|Wilson|Among the seeds reached|answered", text)


def test_a_wave_that_nothing_answered_does_not_vouch_for_the_network(new_trial):
    wave = new_trial(["gone.test", "lost.test"]).crawl()
    assert "This wave reached nothing at all." in words(wave) and "Distinct sites" not in words(wave)
    assert "No host answered, so the failures may have been those of our own network" in methods(wave)
    assert "We reached 0 of 2 seeds" in methods(wave) and "Names were looked up at" in methods(wave)


def test_requisites_of_a_list_are_not_called_following_links(site, new_trial):
    wave = new_trial(["http://uni.test/"], requisites=True).crawl()
    assert "**Requisites.** The pages needed 2 requisites" in methods(wave) and "We reached 1." in methods(wave)
    assert "followed links" not in methods(wave) and "limit" not in words(wave).partition("For the record")[0]


class TestChangesNeverHoldAWaveBack:
    @pytest.fixture
    def trial(self, web, new_trial):
        """A second wave that is ready for its report."""
        web.site("daily.test", {"/": lambda hit: page(f"day {hit.nth}")})
        trial = new_trial(["http://daily.test/"])
        trial.crawl("w1")
        seed_list(context := trial.context(), "w2")
        for stage in SHARD_STAGES:
            stage(context, "w2", 0)
        tables(context, "w2")
        return trial

    @pytest.mark.parametrize("trouble", ["many bodies", "no archive", "a crash"])
    def test_without_the_bodies_it_has_the_outcomes(self, trial, monkeypatch, trouble):
        if trouble == "many bodies":
            monkeypatch.setattr(preview, "MOST_RECORDS", 1)
        elif trouble == "no archive":
            shutil.rmtree(trial.wave().folder / "warc")
        else:
            monkeypatch.setattr(changes, "_read_digests", lambda *_: pytest.fail("it would crash again"))
            store, machine = (context := trial.context()).store, context.machine
            with own(store, machine, "w2", "wave", command=None, setup=current_setup(context.study)) as lease:
                record_death(store, machine, "w2", "wave", process=lease.owner.name, cause="SIGSEGV")
        wave = trial.crawl("w2")
        rows = table(wave, "Distinct URLs")
        assert rows["reached in both"]["URLs"] == "1" and "changed" not in rows
        assert "The bodies were not compared" in words(wave)

    def test_without_the_outcomes_it_says_so(self, trial):
        shutil.rmtree(trial.wave().folder / "outcomes")
        wave = trial.crawl("w2")
        assert wave.manifest.attrition["left_out_of_report"] == ["report/changes.html"]
        assert "could not be compared" in words(wave) and wave.problems() == []
