"""Showing a Dagster instance the waves that were finished without it."""

from collections.abc import Iterator
from functools import cache, partial

import dagster as dg

from crawl_pipeline.assets.analyses import analysis_materialisation
from crawl_pipeline.assets.names import Names
from crawl_pipeline.assets.removals import materialised
from crawl_pipeline.assets.stages import stage_materialisation
from crawl_pipeline.dataset.analyses.results import WaveResults
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.planner import REPORT
from crawl_pipeline.stages.stage_table import stages_of
from crawl_pipeline.stages.wave_comparison import stored_summary
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.storage.wave.removals import deleted_waves


def unrecorded(
    instance: dg.DagsterInstance, context: Context, names: Names, manifest: Manifest
) -> Iterator[dg.AssetMaterialization]:
    """Yields what the store holds of a wave and the instance lacks, in the order in which it was made.

    The comparison is last, since it marks a wave as done. If the store has none, a run must make it.
    """
    wave, recorded = manifest.wave, cache(partial(materialised, instance, deleted=deleted_waves(context.store)))
    for step in names.steps:
        for stage in stages_of(step.job):
            summary = manifest.stages.get(stage, {}).get(layout.part_name(step.shard))
            if summary is not None and names.partition(wave, step) not in recorded(names.asset(stage)):
                yield stage_materialisation(names, stage, context, wave, step, summary)
    results = WaveResults(context.store, manifest)
    for name in names.analyses:
        if wave not in recorded(names.analysis(name)) and (result := results.get(name)):
            yield analysis_materialisation(names, results, result)
    if (summary := stored_summary(context, manifest)) is not None:
        yield stage_materialisation(names, Stage.WAVE_COMPARISON, context, wave, REPORT, summary)
