import logging
import subprocess
import sys

import dagster as dg
import pytest

from crawl_pipeline.assets.checks import archive_and_index_agree, reach_is_as_before, wave_is_not_empty
from crawl_pipeline.assets.metadata import escape, stage_metadata, summary_metadata
from crawl_pipeline.demo.answers import page, reply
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
    assert first["by_reason/nxdomain"] == dg.MetadataValue.int(1)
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
    with pytest.raises(BadInput, match="The seed list has changed"):
        deployment.command_runs(SEEDS, "w2")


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


def test_any_summary_is_shown():
    summary = {"n": 1, "flag": True, "none": None, "by": {"a": 2.5, "b": "x"}, "matrix": {"ok": {"ok": 1, "lost": 2}}}
    metadata = summary_metadata(summary | {"rows": [{"a": [1]}], "notes": ["<b>"], "text": "*as is*"})
    assert {key: value.value for key, value in metadata.items()} == {
        "n": 1,
        "flag": True,
        "by": "| key | value |\n| --- | --- |\n| a | 2.5 |\n| b | x |",
        "by/a": 2.5,
        "matrix": "|  | ok | lost |\n| --- | --- | --- |\n| ok | 1 | 2 |",
        "rows": "| a |\n| --- |\n| \\[1\\] |",
        "notes": "| \\# | value |\n| --- | --- |\n| 1 | \\<b\\> |",
        "text": "*as is*",
    }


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
    assert metadata["dagster/row_count"].value == 1
    assert "https://gone.test/" in metadata["preview/outcomes"].value
