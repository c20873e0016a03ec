import signal
import textwrap

import psutil
import pytest

from crawl_pipeline.api import open_study
from crawl_pipeline.dataset.analyses import pool
from crawl_pipeline.dataset.analyses.results import WaveResults
from crawl_pipeline.demo.answers import page
from crawl_pipeline.errors import BadInput, Busy, OwnFault
from crawl_pipeline.stages.analyses import analyse_wave
from tests.trial import Trial, kill, seed_list, wait_until
from tests.web import Web

HOSTS = [f"s{number}.test" for number in range(40)]


@pytest.fixture(scope="module")
def crawled(tmp_path_factory):
    with Web() as web:
        for host in HOSTS:
            web.site(host, {"/": page(f"This is {host}")})
        seeds = [f"{rank},{host}" for rank, host in enumerate([*HOSTS, "gone.test"], 1)]
        trial = Trial(tmp_path_factory.mktemp("analyses"), web, seeds, shards=2)
        trial.stored = [trial.crawl(wave).digests() for wave in ("w1", "w2")]
    yield trial
    trial.end()


@pytest.fixture
def trial(crawled):
    crawled.context().store.delete_prefix("analyses")
    crawled.configure(operations={"analysis_timeout": "30s"})
    return crawled


def write(trial, code, name="found"):
    (trial.folder / "detect.py").write_text(textwrap.dedent(code))
    trial.configure(analyses=None)
    trial.configure(analyses={name: "detect.py:detect"})


def analyse(trial, code=None, wave="w1"):
    if code:
        write(trial, code)
    return analyse_wave(trial.context(), wave, "found", lambda _: None)


def query(trial, sql):
    return open_study(trial.file).query(sql).rows()


def test_a_capture_that_raises_hangs_or_crashes_costs_only_itself(trial):
    trial.configure(operations={"analysis_timeout": "2s"})
    code = """
        import os, signal, socket, sys, time

        def detect(capture):
            yield {"host": capture.site}
            match capture.site:
                case "s1.test": 1 / 0
                case "s2.test": time.sleep(1000)
                case "s3.test": os.kill(os.getpid(), signal.SIGSEGV)
                case "s4.test": sys.exit(3)
                case "s5.test": socket.create_connection(("127.0.0.1", 9))
    """
    result = analyse(trial, code)

    errors = dict(
        query(trial, "SELECT site, error FROM analysed JOIN outcomes USING (wave, url_id) WHERE error NOTNULL")
    )
    assert errors == {
        "s1.test": "ZeroDivisionError: division by zero (detect.py, line 7)",
        "s2.test": "it was still at work after 2 s (see operations.analysis_timeout)",
        "s3.test": "its process was killed by SIGSEGV",
        "s4.test": "SystemExit: 3 (detect.py, line 10)",
        "s5.test": "PermissionError: an analysis reads only the archive, and may not use the network "
        "(detect.py, line 11)",
    }
    assert {host for (host,) in query(trial, "SELECT host FROM found")} == set(HOSTS) - errors.keys()
    assert (result.captures, result.rows, result.errors) == (40, 35, 5)
    assert query(trial, "SELECT count(DISTINCT url_id), sum(rows) FROM analysed") == [(40, 35)]


def test_one_death_that_does_not_come_again_costs_nothing(trial):
    code = """
        import os, pathlib

        def detect(capture):
            if capture.site == "s7.test" and not (mark := pathlib.Path("died")).exists():
                mark.touch()
                os._exit(1)
            return {"n": 1}
    """
    assert (analyse(trial, code).rows, (trial.folder / "died").exists()) == (40, True)


def test_an_analysis_that_always_dies_is_given_up(trial, monkeypatch):
    monkeypatch.setattr(pool, "MOST_DEATHS", 2)
    with pytest.raises(BadInput, match="has died on each of its first 2 captures: its process exited with 4"):
        analyse(trial, "import os\ndef detect(capture): os._exit(4)")


def test_only_changed_code_runs_again_and_a_failure_leaves_the_result_before(trial):
    first = analyse(trial, "def detect(capture): return {'n': 1}")
    assert analyse(trial) == first

    with pytest.raises(BadInput, match=r"analyses\.found: the column n has both"):
        analyse(trial, "def detect(capture): return {'n': 'one' if capture.rank == 9 else 1}")
    assert query(trial, "SELECT sum(n) FROM found") == [(40,)]

    second, store = analyse(trial, code := "def detect(capture): return {'n': 2}"), trial.context().store
    assert query(trial, "SELECT sum(n) FROM found") == [(80,)]
    assert len(store.folders("analyses/w1/found")) == 1
    assert store.get(f"code/{second.code_sha256}.py") == code.encode()
    assert [trial.wave(wave).digests() for wave in ("w1", "w2")] == trial.stored


def test_a_result_swaps_in_whole_whatever_fails_or_races(trial, monkeypatch):
    result, store = analyse(trial, "def detect(capture): return {'n': 1}"), trial.context().store
    results, swap = WaveResults(store, trial.wave().manifest), store.swap
    (other := trial.folder / "other.parquet").write_bytes(b"no table")

    def fail(*_):
        raise OwnFault("the store is out")

    def lose_the_race(*arguments):
        analyse(trial, "def detect(capture): return {'n': 3}")
        return swap(*arguments)

    for swapping, error, total in ((fail, OwnFault, 40), (lose_the_race, Busy, 120)):
        monkeypatch.setattr(store, "swap", swapping)
        with pytest.raises(error):
            results.swap_in(result, {"rows/part.parquet": other})
        assert query(trial, "SELECT sum(n) FROM found") == [(total,)]
    assert len(store.folders("analyses/w1/found")) == 1


@pytest.mark.parametrize(
    ("name", "code", "said"),
    [
        ("found", "import no_such_module", r"cannot load detect.py: ModuleNotFoundError.*\(detect.py, line 1\)"),
        ("found", "def detect(:", "cannot load detect.py: SyntaxError"),
        ("found", "import os; os._exit(1)", "cannot load detect.py: its process exited with 1"),
        ("found", "def other(capture): pass", "detect.py has no function named detect"),
        ("found", "def detect(): pass", "detect must take one argument"),
        ("found", "async def detect(capture): pass", "without `async`"),
        ("outcomes", "def detect(capture): pass", "outcomes is the name of one of crawl-pipeline's own tables"),
        ("latest", "def detect(capture): pass", "own tables"),
        ("analysed", "def detect(capture): pass", "own tables"),
        ("robots", "def detect(capture): pass", "own tables"),
    ],
)
def test_a_bad_analysis_is_refused_before_the_crawl(trial, name, code, said):
    write(trial, code, name)
    with pytest.raises(BadInput, match=said):
        seed_list(trial.context(), "w3")
    assert trial.context().store.folders("work") == []


def test_a_file_saved_on_windows_runs_and_finds_its_neighbours(trial):
    write(trial, "")
    (trial.folder / "words.py").write_text("WORD = 'is'")
    code = "from words import WORD\r\ndef detect(capture):\r\n    return {'é': WORD in capture.text}\r\n"
    (trial.folder / "detect.py").write_bytes(code.encode("utf-8-sig"))
    first = analyse(trial)
    assert first.columns == {"url_id": "Int64", "é": "Boolean"}
    assert trial.context().store.get(f"code/{first.imports['words.py']}.py") == b"WORD = 'is'"
    assert analyse(trial) == first

    (trial.folder / "words.py").write_text("WORD = 'was not'")
    assert [each.adoption["é"].overall.count for each in (first, analyse(trial))] == [40, 0]


def test_a_result_that_failed_everywhere_or_has_lost_a_file_is_made_again(trial):
    assert analyse(trial, "def detect(capture): return {'model': open('model.txt').read()}").errors == 40
    (trial.folder / "model.txt").write_text("here now")
    result, store = analyse(trial), trial.context().store
    store.delete([f"analyses/w1/found/{result.files[0].path}"])
    assert (result.errors, analyse(trial).generation) == (0, 3)


def test_a_column_of_other_types_in_other_waves_is_named(trial, caplog):
    analyse(trial, "def detect(capture): return {'n': 1}")
    held = open_study(trial.file).wave("w1")
    assert held.table("found").collect()["n"][0] == 1
    for wave, value in (("w1", "2"), ("w2", "'two'")):
        analyse(trial, f"def detect(capture): return {{'n': {value}}}", wave)
    assert held.table("found").collect()["n"][0] == 2
    query(trial, "SELECT max(n) FROM found")
    assert "The column n of found is Int64 in wave w1 and String in wave w2" in caplog.text


def test_the_command_redoes_what_is_stale_and_readers_say_what_is(trial):
    analyse(trial, "def detect(capture): return {'n': 1, 'seen': None}")
    write(trial, "def detect(capture): return {'n': 2, 'seen': capture.rank <= 10}")
    asked = trial.command("query", "study.yaml", "SELECT count(*) FROM found")
    assert "found is from other code than the study has now in wave w1" in asked.stderr
    assert "found has no result in wave w2" in asked.stderr
    analyse(trial, wave="w2")
    assert query(trial, "SELECT count(*) FROM found WHERE seen") == [(10,)]

    done = trial.command("analyse", "study.yaml", "--all")
    assert done.returncode == 0, done.stderr
    assert "found is up to date in wave w2" in done.stderr
    assert "found, wave w1: 40 rows from 40 captures" in done.stdout
    assert "25.0%" in done.stdout

    exported = trial.command("export", "study.yaml", "--table", "found", "--format", "csv", "--wave", "w1")
    assert (exported.stdout.splitlines()[0], exported.stderr) == ("url_id,n,seen", "")
    study = open_study(trial.file)
    assert {"found", "analysed"} <= set(study.wave().tables)
    assert study.table("found").collect()["n"].to_list() == [2] * 80


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_or_killed_command_leaves_no_process_and_no_result(trial, number):
    (pids := trial.folder / "pids").write_text("")
    write(
        trial, "import os\ndef detect(capture):\n print(os.getpid(), file=open('pids', 'a'), flush=True)\n while 1: 0"
    )
    process = trial.start("analyse", "study.yaml")
    child = psutil.Process(int(wait_until(lambda: pids.read_text().split())[0]))
    process.send_signal(number)
    assert process.wait() == (130 if number == signal.SIGINT else -number)
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, seconds=30)
    kill(process)
    assert "found" not in open_study(trial.file).wave().tables


def test_results_are_kept_and_replaced_on_any_store(web, study, store_url):
    web.site("a.test", {"/": page("A")})
    trial = study(["a.test"], store=store_url)
    trial.crawl()
    for value in (1, 2):
        analyse(trial, f"def detect(capture): return {{'n': {value}, 'is_a': 'A' in capture.text}}")
    assert query(trial, "SELECT n, is_a FROM found") == [(2, True)]
    assert len(trial.context().store.folders("analyses/w1/found")) == 1
