import json
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from crawl_pipeline.cli import app
from crawl_pipeline.cli.progress import ProgressDisplay
from crawl_pipeline.cli.status_text import status_line, status_text
from crawl_pipeline.demo.answers import page, slowly
from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.monitor.alerts import post_alert
from crawl_pipeline.monitor.metrics import METRICS, StatusCollector, metrics_text, serving_metrics
from crawl_pipeline.monitor.status import StatusReader
from crawl_pipeline.monitor.timeline import Alert, AlertKind
from crawl_pipeline.monitor.watcher import Watcher
from crawl_pipeline.outcomes import State
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.storage.wave.heads import Commit, Progress
from crawl_pipeline.storage.wave.lease import own
from crawl_pipeline.storage.wave.records import read_start
from crawl_pipeline.study import load_study
from tests.trial import CHECKOUT, seed_list

SEEDS = [f"http://site{n}.test/" for n in range(1000)]


def command(trial, *options):
    return CliRunner().invoke(app, ["status", str(trial.file), *options], catch_exceptions=False).stdout


def begun(trial):
    seed_list(context := trial.context(), "w1")
    return context


def owning(context):
    return own(context.store, context.machine, "w1", "shard-0", command=None, setup=current_setup(context.study))


def watcher_of(context, lease, now):
    return Watcher(context.study, read_start(context.store, "w1"), 0, lease, context.study.file.with_name("no"), now)


def progress(ok, refused=0):
    counts = dict.fromkeys(State, 0) | {"pending": 1000 - ok - refused, "done": ok, "failed": refused}
    reasons = {reason: count for reason, count in (("ok", ok), ("http_403", refused)) if count}
    return Progress(counts, reasons, 1, reasons, archived_bytes=10_000 * (ok + refused))


def values_of(text):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return [(sample.name.removeprefix("crawl_pipeline_"), sample.labels, sample.value) for sample in samples]


def test_another_machine_gets_the_figures_from_the_store(study, store_url, tmp_path):
    """Ten minutes at a URL a second, the last five with every second one refused."""
    trial = study(SEEDS, store=store_url, vantage='a "lab"\n', operations={"lease": "1h"})
    context = begun(trial)
    elsewhere = load_study(shutil.copy(trial.file, tmp_path / "elsewhere.yaml"))
    with owning(context) as lease:
        began = time.time() - 600
        watcher = watcher_of(context, lease, began)
        for second in range(0, 601, 10):
            refused = max(second - 300, 0) // 2
            lease.progress = progress(second - refused, refused)
            watcher.tick(lease.progress, began + second)
        watcher.finish(lease.progress, began + 600)
        lease.update()
        status = StatusReader(elsewhere, open_store(elsewhere), "w1").read()

    assert (status.pending, status.done, status.failed, status.success) == (400, 450, 150, 0.75)
    assert 2500 < status.rows_per_hour <= 3600
    assert status.seconds_left == pytest.approx(400, rel=0.3)
    assert status.mix_now["http_403"] > 100 and status.mix_earlier["ok"] >= 280
    assert (status.baseline.low, status.baseline.high) == (0.88, 0.94) and status.disk.will_last
    assert [alert.kind for alert in status.alerts] == ["blocked"] and "ALERT    blocked" in status_text(status)
    values, labels = values_of(metrics_text(elsewhere, status)), {"study": "trial", "vantage": 'a "lab"\n'}
    assert ("urls", labels | {"shard": "0", "state": "done"}, 450) in values
    assert ("alert", labels | {"shard": "0", "kind": "blocked"}, 1) in values
    assert {name for name, *_ in values} == set(METRICS)


def test_the_time_left_goes_on_between_passes(study):
    trial = study(SEEDS, fetch={"timeout": "30s"}, retry={"attempts": 2, "wait": "1h"})
    context = begun(trial)
    with owning(context) as lease:
        lease.progress = progress(990)
        lease.progress.attempts = {"ok": 990, "timeout": 10}
        first = Commit("", {}, {"by_reason": lease.progress.attempts, "seconds": 33, "attempts": 1000, "to_retry": 10})
        lease.update(lambda head: head.stages.update(first_pass=first))
        lease.update(lambda head: setattr(head, "not_before", time.time() + 600))
    status = StatusReader(context.study, context.store, "w1").read()
    assert status.shards[0].seconds_left < status.seconds_left == pytest.approx(600 + 45, abs=10)
    assert "Pace     not fetching, about 11 min left" in status_text(status) and "11 min left" in status_line(status)


def test_every_metric_and_alert_is_documented():
    manual = (CHECKOUT / "docs/monitoring.md").read_text()
    assert [name for name in [*METRICS, *AlertKind] if f"| `{name}` |" not in manual] == []


def test_a_late_worker_does_not_bring_back_the_work_folder(web, study):
    web.site("a.test", {"/": page("a")})
    trial = study(["http://a.test/"], operations={"lease": "1h"})
    context = begun(trial)
    with owning(context) as lease:
        has_written, has_not = watcher_of(context, lease, 0), watcher_of(context, lease, 0)
        has_written.tick(progress(0), 0)
    trial.crawl()
    for watcher in (has_written, has_written, has_not):
        watcher.finish(progress(1), 1)
        assert not Path(context.store.location("work/w1")).exists()


def test_a_finished_wave_is_the_next_ones_baseline(web, study):
    web.site("a.test", {"/": page("a")})
    trial = study(["http://a.test/", "http://a.test/", "http://gone.test/", "not a url"])
    trial.crawl()
    status = json.loads(command(trial, "--json", "--watch"))
    assert [status[state] for state in State] == [0, 0, 1, 2, 1] and status["is_finished"] and status["success"] == 0.5
    seed_list(trial.context(), "w2")
    status = json.loads(command(trial, "--json"))
    assert [status[state] for state in State] == [2, 0, 0, 1, 1]
    assert status["baseline"] == {"low": 0.5, "high": 0.5, "source": "wave w1"}
    with pytest.raises(BadInput, match="Its waves are: w1, w2"):
        command(trial, "--wave", "w3")


def test_watching_ends_with_the_wave(web, study):
    web.site("a.test", {"/": slowly(1.5, page("a"))})
    trial = study(["http://a.test/"])
    begun(trial)
    process = trial.start("status", "study.yaml", "--watch", output=subprocess.PIPE)
    assert "0 of 1 URLs" in process.stdout.readline()
    trial.crawl()
    assert "1 of 1 URLs" in process.communicate()[0] and process.returncode == 0


def test_many_shards_fit_a_screen_and_need_no_heavy_library(study):
    trial = study(SEEDS, shards=64)
    with owning(begun(trial)):
        text = command(trial)
        assert len(text.splitlines()) < 15 and "pass 1" in text and "Other shards: 63 not started" in text
        assert command(trial, "--all").count("not started") == 63
    code = (
        "import sys; from crawl_pipeline.cli import app; app(['status', sys.argv[1]], standalone_mode=False);"
        "assert not {'dagster', 'polars', 'httpx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, trial.file], cwd=CHECKOUT, check=True, capture_output=True)


def test_served_metrics_say_when_there_is_nothing_to_read(study):
    trial = study(SEEDS[:3])
    context = trial.context()
    collector = StatusCollector(context.study, StatusReader(context.study, context.store, "w1").read)
    with serving_metrics(collector, "127.0.0.1", 0) as port:
        url = f"http://127.0.0.1:{port}/metrics"
        assert [(name, value) for name, _, value in values_of(httpx.get(url).text)] == [("up", 0)]
        begun(trial)
        time.sleep(1)
        assert sum(value for name, _, value in values_of(httpx.get(url).text) if name == "urls") == 3
        with pytest.raises(BadInput, match="already in use"):
            command(trial, "--serve", str(port))


@pytest.mark.parametrize("options", [["--metrics", "--json"], ["--serve", "0", "--watch"], ["--watch", "--notify"]])
def test_options_that_cannot_work_are_refused(study, options):
    with pytest.raises(BadInput, match="--"):
        command(study(SEEDS[:1]), *options)


def test_the_display_outlives_a_store_outage_and_starts_no_thread(study, monkeypatch, capsys):
    def down(_):
        raise OwnFault("the store is down")

    context, threads = begun(study(SEEDS[:1])), set(threading.enumerate())
    monkeypatch.setattr(context.store, "get_versioned", down)
    with ProgressDisplay(context, "w1") as display:
        display.refresh()
        assert set(threading.enumerate()) <= threads
    assert "the store is down" in capsys.readouterr().err


def test_a_webhook_gets_credentials_and_plain_text_and_its_failure_keeps_the_secret(study, hook):
    alert = Alert(AlertKind.PAUSED, 3, 0, "<!channel> & co")
    settings = study([], monitoring={"webhook": hook.url.replace("//", "//me:pw@")}).context().study
    assert post_alert(settings, "w1", alert) is None and hook.headers["Authorization"] == "Basic bWU6cHc="
    assert hook.posts[0]["text"] == "trial, wave w1, shard 3: Alert (paused): &lt;!channel&gt; &amp; co"
    hook.shutdown()
    hook.server_close()
    problem = post_alert(settings, "w1", alert)
    assert "ConnectError" in problem and "s3cret" not in problem
    with pytest.raises(BadInput, match=r"monitoring\.webhook") as refusal:
        study([], monitoring={"webhook": "ftp://s3cret"}).context()
    assert "s3cret" not in str(refusal.value)
