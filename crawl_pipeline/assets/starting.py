"""Starting a wave with one launch."""

from datetime import UTC, datetime

import dagster as dg
from pydantic import Field

from crawl_pipeline.assets.metadata import data_version, summary_metadata
from crawl_pipeline.assets.names import SENSOR, STUDY_TAG, WAVE_TAG, Names
from crawl_pipeline.assets.running import stage_context
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.seed_list import seed_list
from crawl_pipeline.storage.store.disk import local_faults
from crawl_pipeline.storage.wave.machine import file_lock
from crawl_pipeline.storage.wave.records import unfinished_wave, wave_named_by
from crawl_pipeline.study import StudySettings, check_wave_name

START_OP = "start_wave"


class WaveChoice(dg.Config):
    wave: str = Field(default="", description="Leave it empty for the unfinished wave, or a new one named by the time.")


def start_job(study: StudySettings, names: Names) -> dg.JobDefinition:
    @dg.op(name=f"{names.group}__{START_OP}", required_resource_keys={names.resource})
    def start_wave(context: dg.OpExecutionContext, config: WaveChoice) -> None:
        """Adds the wave's partition and materialises its seed list."""
        with stage_context(context, names) as given:
            folder = given.study.state_folder
            # The second of two launches at once must find the wave of the first, not begin another.
            with local_faults(folder), file_lock(folder / f"start-{study.name}.lock"):
                wave = check_wave_name(config.wave or _default_wave(given))
                context.instance.add_run_tags(context.run.run_id, {WAVE_TAG: wave})
                summary = seed_list(given, wave)
            names.add_wave(context.instance, wave)
            version = {"dagster/data_version": data_version(wave, summary).value}
            seeds, metadata = names.asset("seed_list"), summary_metadata(summary)
            context.log_event(dg.AssetMaterialization(seeds, partition=wave, metadata=metadata, tags=version))
            context.log.info(f"The sensor {SENSOR} launches whatever remains of wave {wave}.")

    @dg.job(
        name=names.start_job,
        description=f"Start a wave of {study.name}, or resume the unfinished one. It then runs to its report.",
        run_tags={STUDY_TAG: study.name},
    )
    def job() -> None:
        start_wave.alias(START_OP)()

    return job


def _default_wave(context: Context) -> str:
    return unfinished_wave(context.store, "Set `wave` to one in the launchpad.") or wave_named_by(datetime.now(UTC))
