"""The jobs that a person launches: starting a wave, trying the study with a pilot, and stopping."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import dagster as dg
from pydantic import Field

from crawl_pipeline.assets.metadata import stage_metadata
from crawl_pipeline.assets.names import PILOT_OP, SENSOR, START_OP, STOP_OP, Names, Tag
from crawl_pipeline.assets.running import stage_context
from crawl_pipeline.assets.stages import stage_materialisation
from crawl_pipeline.errors import BadInput, Interrupted
from crawl_pipeline.monitor.links import wave_link
from crawl_pipeline.monitor.status import StatusReader
from crawl_pipeline.resources.presence import add_tags
from crawl_pipeline.resources.study import StoreResource, StudyResource, with_studies
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.frame import run_stage
from crawl_pipeline.stages.pilot import MOST_PILOT_SEEDS, run_pilot
from crawl_pipeline.stages.planner import SEEDS
from crawl_pipeline.stages.progress import telling_progress
from crawl_pipeline.stages.stage_table import Job
from crawl_pipeline.stages.stopping import stop_waves
from crawl_pipeline.storage.store.disk import local_faults
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.machine import file_lock
from crawl_pipeline.storage.wave.records import finished_wave, read_manifest, unfinished_wave, wave_named_by
from crawl_pipeline.storage.wave.stops import read_stop
from crawl_pipeline.study import check_wave_name
from crawl_pipeline.study.loading import load_for_pilot

#: Above that of any run that is likely to be queued beside it.
_STOP_PRIORITY = 1000


class WaveChoice(dg.Config):
    wave: str = Field(default="", description="Leave it empty for the unfinished wave, or a new one named by the time.")


class StopChoice(dg.Config):
    wave: str = Field(default="", description="Leave it empty for every unfinished wave and pilot.")


class PilotChoice(dg.Config):
    seeds: int = Field(default=200, description=f"How many seeds to draw from the list, up to {MOST_PILOT_SEEDS:,}.")
    settings: dict[str, Any] = Field(default={}, description="Settings for this pilot alone, as in the study file.")


def start_job(names: Names) -> dg.JobDefinition:
    @dg.op(name=f"{names.group}__{START_OP}")
    @with_studies(names.resource)
    def start_wave(
        context: dg.OpExecutionContext, study: StudyResource, config: WaveChoice, crawl_store: StoreResource
    ) -> None:
        """Adds the wave's partition and materialises its seed list."""
        with stage_context(context, study, crawl_store) as given:
            folder = given.study.state_folder
            # The second of two launches at once must find the wave of the first, not begin another.
            with local_faults(folder), file_lock(folder / f"start-{names.study}.lock"):
                wave = _wave_to_start(given, names, config.wave)
                add_tags(context.instance, context.run.run_id, {Tag.WAVE: wave})
                summary = run_stage(Stage.SEED_LIST, given, wave)
            names.add_wave(context.instance, wave)
            context.log_event(stage_materialisation(names, Stage.SEED_LIST, given, wave, SEEDS, summary))
            if read_stop(given.store, wave):
                context.log.warning(f"Wave {wave} was stopped after this launch. Launch it again to go on.")
                return
            context.log.info(
                f"The sensor {SENSOR} now launches the shards of wave {wave}, as runs of {names.job(Job.SHARD)}. "
                f"{names.stop_job} stops them all. Watch the wave at {wave_link(names.study, wave)}"
            )

    text = f"Start a wave of {names.study}, or resume the unfinished one. It then runs to its report."
    return _job(names, names.start_job, start_wave, START_OP, text)


def _wave_to_start(given: Context, names: Names, named: str) -> str:
    wave = named or unfinished_wave(given.store, "Set `wave` to one in the Launchpad.")
    wave = check_wave_name(wave or wave_named_by(datetime.now(UTC)))
    if read_manifest(given.store, wave):
        raise BadInput(
            f"Wave {wave} is finished, and is never crawled again. Its report is at {wave_link(names.study, wave)} "
            f"and {names.job(Job.REPORT)} checks and compares it anew. "
            "For the next wave, leave `wave` empty or give a new name."
        )
    return wave


def pilot_job(names: Names) -> dg.JobDefinition:
    @dg.op(name=f"{names.group}__{PILOT_OP}")
    @with_studies(names.resource)
    def pilot(
        context: dg.OpExecutionContext, study: StudyResource, config: PilotChoice, crawl_store: StoreResource
    ) -> None:
        """Crawls a few seeds, and reports on them."""
        with stage_context(context, study, crawl_store) as given:
            trial = replace(given, study=load_for_pilot(given.study.file, config.settings))

            @contextmanager
            def watching(name: str) -> Iterator[None]:
                context.log.info(f"Watch the pilot at {wave_link(names.study, name)}")
                with telling_progress(StatusReader(trial.study, trial.store, name), 0, context.log.info):
                    yield

            name = run_pilot(trial, config.seeds, watching)
            summary = finished_wave(trial.store, name).attrition
            context.add_output_metadata(stage_metadata(Stage.ATTRITION_REPORT, trial, name, summary))
            context.log.info(
                f"The pilot reached {summary['reached']:,} of {summary['seeds']:,} seeds. `crawl-pipeline plan` uses "
                f"its figures, and {names.start_job} starts a wave. Its report is at {wave_link(names.study, name)}"
            )
            if trial.stop.is_set():
                raise Interrupted

    text = f"Try {names.study} on a few seeds of its list, and report on them. It pins nothing, and is not a wave."
    return _job(names, names.pilot_job, pilot, PILOT_OP, text)


def stop_job(names: Names) -> dg.JobDefinition:
    @dg.op(name=f"{names.group}__{STOP_OP}")
    @with_studies(names.resource)
    def stop_wave(
        context: dg.OpExecutionContext, study: StudyResource, config: StopChoice, crawl_store: StoreResource
    ) -> None:
        """Asks every shard to stop, and waits until all have."""
        with stage_context(context, study, crawl_store) as given:
            for wave in stop_waves(given, config.wave or None, context.log.info):
                context.log.info(
                    f"Wave {wave} is stopped, and nothing is lost. {names.start_job} resumes it, "
                    "and `crawl-pipeline close` ends it as it stands."
                )

    text = f"Stop the wave of {names.study} on every machine. Requests in flight are finished, and nothing is lost."
    return _job(names, names.stop_job, stop_wave, STOP_OP, text, {Tag.PRIORITY: str(_STOP_PRIORITY)})


def _job(
    names: Names, name: str, op: dg.OpDefinition, alias: str, description: str, tags: dict[str, str] | None = None
) -> dg.JobDefinition:
    @dg.job(
        name=name,
        description=description,
        run_tags={Tag.STUDY: names.study, **(tags or {})},
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        op.alias(alias)()

    return job
