"""One asset for each row of the table of stages."""

import time
from collections.abc import Iterator
from dataclasses import replace

import dagster as dg

from crawl_pipeline.assets.metadata import data_version, declared_metadata, stage_metadata
from crawl_pipeline.assets.names import SENSOR, Names, Tag
from crawl_pipeline.assets.running import stage_context
from crawl_pipeline.errors import Busy, Interrupted, NotDue
from crawl_pipeline.monitor.status import StatusReader
from crawl_pipeline.resources.study import StoreResource, StudyResource, with_studies
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.effort import telling_effort
from crawl_pipeline.stages.frame import run_stage
from crawl_pipeline.stages.planner import Step, read_step
from crawl_pipeline.stages.practice import practice_network
from crawl_pipeline.stages.progress import telling_progress
from crawl_pipeline.stages.stage_table import STAGES, Job
from crawl_pipeline.stages.stopping import check_not_stopped
from crawl_pipeline.storage.wave.heads import Stage, Summary
from crawl_pipeline.study import check_wave_name

#: A run of a backfill that only waits looks about this often, and gives way to a run that has been queued this long.
_LOOK_SECONDS, _GIVE_WAY_SECONDS = 5.0, 60.0


def stage_assets(names: Names) -> list[dg.AssetsDefinition]:
    assets: list[dg.AssetsDefinition] = []
    for stage in STAGES:
        assets.append(_asset(names, stage, after=assets[-1:]))
    return assets


def stage_materialisation(
    names: Names, stage: Stage, context: Context, wave: str, step: Step, summary: Summary
) -> dg.AssetMaterialization:
    """Describes a stage's result outside a run of its asset."""
    partition, metadata = names.partition(wave, step), stage_metadata(stage, context, wave, summary)
    tags = {Tag.DATA_VERSION: data_version(str(partition), summary).value}
    return dg.AssetMaterialization(names.asset(stage), partition=partition, metadata=metadata, tags=tags)


def _asset(names: Names, stage: Stage, after: list[dg.AssetsDefinition]) -> dg.AssetsDefinition:
    row = STAGES[stage]

    @dg.asset(
        key=names.asset(stage),
        group_name=names.group,
        description=row.description,
        kinds=set(row.kinds),
        metadata=declared_metadata(row.table),
        partitions_def=names.shards if row.job == Job.SHARD else names.waves,
        deps=after,
        output_required=False,
    )
    @with_studies(names.resource)
    def asset(
        context: dg.AssetExecutionContext, study: StudyResource, crawl_store: StoreResource
    ) -> Iterator[dg.MaterializeResult[None]]:
        result: dg.MaterializeResult[None] | None = None
        with stage_context(context.op_execution_context, study, crawl_store, names.after_a_failure) as given:
            key = str(context.partition_key)
            shard, _, wave = key.partition("|") if row.job == Job.SHARD else ("", "", key)
            summary = _run(context, given, stage, check_wave_name(wave), Step(row.job, int(shard) if shard else None))
            metadata = stage_metadata(stage, given, wave, summary)
            result = dg.MaterializeResult(metadata=metadata, data_version=data_version(key, summary))
        if result:
            yield result

    return asset


def _run(context: dg.AssetExecutionContext, given: Context, stage: Stage, wave: str, step: Step) -> Summary:
    while True:
        try:
            if step.shard is None:
                return run_stage(stage, given, wave)
            progress = telling_progress(StatusReader(given.study, given.store, wave), step.shard, context.log.info)
            with practice_network(given.study) as network, progress:
                return run_stage(stage, replace(given, practice_network=network), wave, step.shard)
        except (NotDue, Busy) as later:
            # Dagster calls a backfill failed if one of its runs ends without materialising, so such a run waits.
            if Tag.BACKFILL not in context.run.tags:
                raise
            context.log.info(f"{later} This run waits, so that its backfill can complete.")
            if not _wait_until_due(context.instance, given, wave, step):
                context.log.warning(
                    "Other runs need this one's place. Dagster will list its backfill as failed, "
                    f"but nothing has: the sensor {SENSOR} carries the wave on."
                )
                raise


def _wait_until_due(instance: dg.DagsterInstance, given: Context, wave: str, step: Step) -> bool:
    """Waits without holding the shard. Returns False as soon as that keeps another run from starting."""
    queued = dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED])
    with telling_effort(given.machine, lambda: 0):
        while not given.stop.wait(_LOOK_SECONDS):
            check_not_stopped(given, wave)
            state = read_step(given, wave, step)
            if not state or not (state.worker or state.not_before):
                return True
            oldest = instance.get_run_records(queued, limit=1, ascending=True)
            if oldest and oldest[0].create_timestamp.timestamp() < time.time() - _GIVE_WAY_SECONDS:
                return False
    raise Interrupted
