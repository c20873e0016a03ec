"""One wave from end to end, and what is refused around it."""

import json
from collections import Counter
from itertools import pairwise

import dagster as dg
import pytest

from crawl_pipeline.demo.answers import in_turn, page, reply
from crawl_pipeline.errors import BadInput
from crawl_pipeline.stages import warc_files
from tests.trial import CONTACT, first_pass, seed_list

OK = page("hello")


def test_the_command_accounts_for_every_seed_and_leaves_a_finished_wave_alone(web, study):
    for n in range(100):
        answer = {7: in_turn(reply(status=503), reply(status=503), OK), 8: reply(status=404)}.get(n % 10, OK)
        if n % 10 != 6:
            web.site(f"site{n}.test", {"/": answer})
    seeds = [*(f"http://site{n}.test/" for n in range(100)), "HTTP://SITE0.test:80/#top", "http://[oops"]
    trial = study(seeds, shards=3, retry={"attempts": 3})
    result = trial.command("run", "study.yaml")
    assert result.returncode == 0, result.stderr

    wave = trial.wave(None)
    assert wave.reasons() == {"ok": 80, "nxdomain": 10, "http_404": 10, "duplicate": 1, "invalid_url": 1}
    assert sorted(wave.table("outcomes")["seed_row"]) == list(range(1, 103))
    attrition = wave.attrition()
    assert (attrition["reached_by_pass"], attrition["answered"], attrition["attempts"]) == ([70, 0, 10], 90, 120)
    assert Counter(attrition["by_reason"]) == wave.reasons() and wave.interruptions() == []
    assert ["total", "102", "100.0%"] in [line.split() for line in result.stdout.splitlines()]
    assert all(CONTACT in hit.headers["user-agent"] for hit in web.hits)
    on_disk = {str(path.relative_to(wave.folder)) for path in wave.folder.rglob("*") if path.is_file()}
    assert on_disk == {*wave.files.keys, "manifest.json"} and not list(wave.folder.parent.parent.glob("work/*"))
    with dg.DagsterInstance.from_config(str(trial.folder / ".crawl-pipeline/dagster")) as instance:
        assert len(instance.get_materialized_partitions(dg.AssetKey(["trial", "warc_files"]))) == 3
        assert {run.status for run in instance.get_runs()} == {dg.DagsterRunStatus.SUCCESS}
        assert not instance.telemetry_enabled

    before = wave.digests(), len(web.hits)
    assert trial.command("run", "study.yaml", "--wave", wave.manifest.wave).stdout == result.stdout
    assert json.loads(trial.command("status", "study.yaml", "--json").stdout)["done"] == 80
    assert (wave.digests(), len(web.hits)) == before


def test_the_order_is_shuffled_by_a_recorded_seed(web, study):
    web.site("a.test", {"*": OK})
    wave = study([f"http://a.test/{n}" for n in range(200)]).crawl()
    order = [int(path[1:]) for path in web.paths("a.test")]
    assert 60 < sum(a < b for a, b in pairwise(order)) < 140 and wave.manifest.shuffle_seed >= 0


def test_a_wave_that_reached_nothing_is_written_and_exits_1(study):
    trial = study(["http://gone.test/"])
    result = trial.command("run", "study.yaml", "--wave", "w1")
    assert result.returncode == 1 and "reached nothing" in result.stderr and trial.wave().reasons() == {"nxdomain": 1}


def test_a_changed_list_is_refused_unless_it_is_repinned(web, study):
    web.site("a.test", {"*": OK})
    trial = study(["http://a.test/1"])
    pinned = trial.crawl("w1").manifest.seeds.fingerprint
    trial.write_seeds(["# only its spelling has changed", "  HTTP://A.TEST/1"])
    assert trial.crawl("w2").manifest.seeds.fingerprint == pinned

    trial.write_seeds(["http://a.test/2"])
    result = trial.command("run", "study.yaml", "--wave", "w3")
    assert result.returncode == 2 and pinned in result.stderr and "repin" in result.stderr
    assert "Traceback" not in result.stderr and "/2" not in web.paths("a.test")
    trial.configure(seeds={"source": "seeds.txt", "repin": True})
    repinned = trial.crawl("w4").manifest.seeds.fingerprint
    assert repinned != pinned and repinned in result.stderr
    assert json.loads(trial.command("status", "study.yaml", "--json").stdout)["wave"] == "w4"


def test_a_list_at_a_url_is_fetched_once(web, study):
    web.site("127.0.0.1", {"/list.txt": in_turn(reply("http://a.test/"), reply("http://b.test/"))})
    web.site("a.test", {"/": OK})
    trial = study([])
    trial.configure(seeds=f"http://127.0.0.1:{web.ports[80]}/list.txt")
    assert trial.crawl("w1").reason_by_url() == trial.crawl("w2").reason_by_url() == {"http://a.test/": "ok"}
    assert web.paths("127.0.0.1") == ["/list.txt"]


def test_a_wave_keeps_its_measurement_settings_and_records_its_operating_ones(web, study):
    web.site("a.test", {"*": in_turn(reply(status=500), OK)})
    trial = study(["http://a.test/"], retry={"attempts": 2})
    seed_list(trial.context(), "w1")
    first_pass(trial.context(), "w1", 0)
    trial.configure(fetch={"timeout": "9s"})
    with pytest.raises(BadInput, match=r'fetch\.timeout: "20s" -> "9s"'):
        trial.crawl()
    trial.configure(fetch={"timeout": "20s", "concurrency": 7})
    assert [setup.operating["fetch.concurrency"] for setup in trial.crawl().manifest.setups] == [256, 7]
    trial.configure(shards=2)
    with pytest.raises(BadInput, match="first wave had 1"):
        trial.crawl("w2")


def test_rerunning_a_failed_shard_changes_no_byte_of_a_completed_one(web, study, monkeypatch):
    for n in range(8):
        web.site(f"site{n}.test", {"/": OK})
    trial, warcinfo = study([f"http://site{n}.test/" for n in range(8)], shards=2), warc_files._warcinfo
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(warc_files, "_warcinfo", lambda work: warcinfo(work) if work.shard == 0 else 1 / 0)
        trial.crawl()
    completed = {path.name: path.read_bytes() for path in trial.folder.glob("data/trial/work/w1/shard-0/**/warc/*")}
    wave = trial.crawl()
    assert completed and all(wave.read(f"warc/{name}") == data for name, data in completed.items())
    assert wave.reasons() == {"ok": 8} and len(web.hits) == 16


def test_init_writes_a_study_that_loads_and_never_overwrites_one(study):
    trial = study(["a.test"])
    arguments = ("init", "mine", "--seeds", "seeds.txt", "--contact", "lab@example.org")
    assert trial.command(*arguments).returncode == 0
    trial.file = trial.folder / "mine.yaml"
    assert trial.context().study.user_agent == "crawl-pipeline (+mailto:lab@example.org)"
    assert trial.command(*arguments).returncode == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "none.yaml"), "Cannot read the study file"),
        (("run", "study.yaml", "--wave", "../up"), "cannot name a wave"),
        (("verify", "study.yaml"), "There is no wave"),
    ],
)
def test_bad_input_exits_2_with_its_cause(study, arguments, message):
    result = study(["a.test"]).command(*arguments)
    assert (
        (result.returncode, result.stdout) == (2, "") and message in result.stderr and "Traceback" not in result.stderr
    )


def test_the_demo_meets_every_kind_of_site(study):
    trial = study([])
    result = trial.command("demo")
    assert result.returncode == 0, result.stderr
    for words in ("recovered in pass 2", "nxdomain", "timeout", "robots_denied", "http_403", "library", "compressed"):
        assert words in result.stdout
    assert "crawl-pipeline view crawl-pipeline-demo\n" in result.stderr
    assert trial.command("verify", "crawl-pipeline-demo/study.yaml").returncode == 0
