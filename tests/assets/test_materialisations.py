import asyncio
import logging
import subprocess
import sys

import dagster as dg
import pytest

from crawl_pipeline.assets.checks import archive_and_index_agree, reach_is_as_before, wave_is_not_empty
from crawl_pipeline.assets.markdown import LinkCell, escape, markdown_table
from crawl_pipeline.assets.metadata import stage_metadata
from crawl_pipeline.demo.answers import in_turn, page, reply
from crawl_pipeline.errors import BadInput
from crawl_pipeline.stages.frame import run_stage
from crawl_pipeline.stages.planner import SEEDS
from crawl_pipeline.stages.stage_table import STAGES
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.tables.wave_files import WaveFiles
from tests.trial import CHECKOUT, SHARD_STAGES


def test_metadata_checks_warnings_and_data_versions_of_a_wave(web, study, deploy):
    def warn(hit):
        logging.getLogger("crawl_pipeline.crawl.outages").warning("Said on another thread: 100%s.")
        return page("A")

    web.site("a.test", {"/": warn})
    deployment = deploy(study(["a.test", "gone.test"]))
    deployment.start()
    shard, report = deployment.settle()

    logs = deployment.instance.all_logs(shard.run_id)
    assert [log.user_message for log in logs if log.level == logging.WARNING] == ["Said on another thread: 100%s."]
    first, tables, attrition = (
        deployment.materialisation(stage).metadata for stage in ("first_pass", "tables", "attrition_report")
    )
    assert "| nxdomain | 1 |" in first["other_outcomes"].value
    assert isinstance(first["pages_per_second"], dg.FloatMetadataValue)
    assert tables["dagster/row_count"].value == 2
    assert "reason" in [column.name for column in tables["dagster/column_schema"].schema.columns]
    assert "https://gone.test/" in tables["preview/outcomes"].value
    assert "| nxdomain | 1 | 50.0% |" in attrition["attrition"].value
    assert attrition["path"] == dg.MetadataValue.path(deployment.trial.wave().folder)
    checks = report.get_asset_check_evaluations()
    assert [(check.passed, check.partition) for check in checks] == [(True, "w1")] * 4

    def versions():
        return [deployment.materialisation(stage).tags["dagster/data_version"] for stage in STAGES]

    before = versions()
    for step in deployment.names.steps:
        deployment.command_runs(step)
    assert versions() == before
    assert len(set(before)) == len(STAGES)


def test_a_stages_error_is_the_failure_message_and_reaches_the_command_line(study, deploy):
    deployment = deploy(study(["a.test"]))
    deployment.start()
    deployment.trial.write_seeds(["b.test"])
    failure = deployment.start("w2").failure_data_for_node("start_wave")
    assert failure.user_failure_data.description.startswith("The seed list has changed")
    assert "cannot name a wave" in deployment.start("../w").failure_data_for_node("start_wave").error.message
    assert deployment.instance.get_dynamic_partitions("trial_waves") == ["w1"]
    assert failure.user_failure_data.description.endswith("Launch this again once that is mended.")
    with pytest.raises(BadInput, match="The seed list has changed") as refusal:
        deployment.command_runs(SEEDS, "w2")
    assert "Launch" not in str(refusal.value)


def test_the_checks_fail_on_a_lost_file_and_on_a_wave_that_reached_nothing(web, study):
    answers = [page("A")]
    web.site("a.test", {"/": lambda hit: answers[-1]})
    trial = study(["a.test"])
    first = trial.crawl("w1")
    answers.append(reply(status=404))
    second = trial.crawl("w2")
    for check in (wave_is_not_empty, reach_is_as_before):
        assert [check(wave.store, wave.manifest).passed for wave in (first, second)] == [True, False]

    (path,) = first.manifest.paths("warc")
    (first.folder / path).unlink()
    verdict = archive_and_index_agree(first.store, first.manifest)
    assert not verdict.passed
    assert path in verdict.text


def test_metadata_leads_with_what_a_person_came_for_and_keeps_its_numbers_from_wave_to_wave(web, study, monkeypatch):
    monkeypatch.setenv("CRAWL_PIPELINE_VIEWER", "https://viewer.test/")
    web.site("lost.test", {"/": in_turn(page("A"), reply(status=503))})
    web.site("gained.test", {"/": in_turn(reply(status=404), page("B"))})
    web.site("changed.test", {"/": in_turn(page("Apples and pears"), page("Nothing like it"))})
    trial = study(["http://lost.test/", "http://gained.test/", "http://changed.test/", "http://lost.test/"])
    trial.crawl("w1")
    trial.crawl("w2")

    def metadata(stage, wave):
        shard = 0 if STAGES[stage].job == "shard" else None
        return stage_metadata(stage, trial.context(), wave, run_stage(stage, trial.context(), wave, shard))

    first, second = ({stage: metadata(stage, wave) for stage in Stage} for wave in ("w1", "w2"))
    before, after = first[Stage.ATTRITION_REPORT], second[Stage.ATTRITION_REPORT]
    assert list(after)[:2] == ["reached_percent", "report"]
    assert (after["reached_percent"], after["report"].url) == (50, "https://viewer.test/trial/waves/w2/")
    assert before.keys() == after.keys()
    assert [(each["failed/http_4xx"], each["failed/http_5xx"]) for each in (before, after)] == [(1, 0), (0, 1)]
    parts = [value for key, value in after.items() if key.startswith("failed/") or key in ("reached", "skipped")]
    assert sum(parts) == after["seeds"] == 4

    changes = second[Stage.WAVE_COMPARISON]
    assert list(changes.items())[:3] == [("lost", 1), ("gained", 1), ("changed", 1)]
    assert changes["changes"].url == "https://viewer.test/trial/changes/w1/w2"
    for change in ("lost", "gained", "changed"):
        assert f"[{change}.test](<https://viewer.test/trial/sites/{change}.test>)" in changes[f"top_{change}"].value
    assert "http\\_503" in changes["top_lost"].value

    assert "nothing to compare" in first[Stage.WAVE_COMPARISON]["note"]
    assert "`extract`" in first[Stage.PAGES]["note"]
    assert "retry.attempts" in first[Stage.RETRY_PASSES]["note"]
    assert not [key for each in second.values() for key in each if "version" in key]


def test_a_shards_run_logs_its_progress(web, study, deploy, monkeypatch):
    async def until_told(hit):
        while not lines():
            await asyncio.sleep(0.1)
        return page("A")

    def lines():
        logs = [log for run in deployment.instance.get_runs() for log in deployment.instance.all_logs(run.run_id)]
        return [log.user_message for log in logs if log.user_message.startswith("1 of 2 URLs have their outcome")]

    monkeypatch.setattr("crawl_pipeline.stages.progress.PROGRESS_SECONDS", 0.3)
    web.site("slow.test", {"/": until_told})
    deployment = deploy(study(["http://slow.test/", "http://gone.test/"]))
    launch = deployment.start()
    deployment.launch(*deployment.tick().run_requests)

    assert "(pass 1)" in lines()[0] and "nxdomain 100.0%" in lines()[0]
    told = [log.user_message for log in deployment.instance.all_logs(launch.run_id)]
    assert any(line.endswith("Watch the wave at http://127.0.0.1:3001/trial/waves/w1/") for line in told)


def test_a_table_holds_any_value_as_text():
    rows = [[[1], "<b>", None, LinkCell("[a]", "http://viewer.test/a")]]
    assert markdown_table("abcd", rows).splitlines()[2] == r"| \[1\] | \<b\> |  | [\[a\]](<http://viewer.test/a>) |"


@pytest.mark.parametrize(
    ("text", "markdown"),
    [
        ("a|b\n# c", r"a\|b \# c"),
        ("![x](y) <img>", r"!\[x\](y) \<img\>"),
        ("https://a.test/`|[x](y)", "`` https://a.test/`%7C[x](y) ``"),
    ],
)
def test_text_stays_text_in_markdown(text, markdown):
    assert escape(text) == markdown


def test_importing_the_launcher_starts_no_thread_so_the_command_line_can_fork():
    code = "import threading, crawl_pipeline.runner.workers; print(threading.active_count())"
    result = subprocess.run([sys.executable, "-c", code], cwd=CHECKOUT, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("1\n", "")


def test_previews_survive_another_worker_publishing_the_wave(study, store_url, monkeypatch):
    context, scan = study(["gone.test"], store=store_url).context(), WaveFiles.scan
    run_stage(Stage.SEED_LIST, context, "w1")
    for stage in SHARD_STAGES:
        stage(context, "w1", 0)
    summary = run_stage(Stage.TABLES, context, "w1")

    def publish_first(files, table):
        monkeypatch.setattr(WaveFiles, "scan", scan)
        run_stage(Stage.ATTRITION_REPORT, context, "w1")
        assert context.store.get(next(iter(files.keys.values()))) is None
        return scan(files, table)

    monkeypatch.setattr(WaveFiles, "scan", publish_first)
    metadata = stage_metadata(Stage.TABLES, context, "w1", summary)
    assert WaveFiles.scan is scan
    assert metadata["dagster/row_count"] == 1
    assert "https://gone.test/" in metadata["preview/outcomes"].value
