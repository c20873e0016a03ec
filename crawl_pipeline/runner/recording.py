"""Recording in this machine's Dagster instance what a command has done outside any run."""

from collections.abc import Callable

from crawl_pipeline.assets.analyses import analysis_materialisation
from crawl_pipeline.assets.names import Names
from crawl_pipeline.assets.removals import record_removals
from crawl_pipeline.dataset.analyses.results import Result, WaveResults
from crawl_pipeline.runner.instance import instance_folder, open_instance
from crawl_pipeline.stages.analyses import analyse_wave
from crawl_pipeline.stages.context import Context


def analyse_and_record(context: Context, results: WaveResults, name: str, say: Callable[[str], None]) -> Result:
    result, names = analyse_wave(context, results.manifest.wave, name, say), Names(context.study)
    with open_instance(instance_folder(context.study.state_folder)) as instance:
        names.add_wave(instance, result.wave)
        instance.report_runless_asset_event(analysis_materialisation(names, results, result))
    return result


def record_removals_here(context: Context) -> None:
    with open_instance(instance_folder(context.study.state_folder)) as instance:
        record_removals(instance, context.store, Names(context.study))
