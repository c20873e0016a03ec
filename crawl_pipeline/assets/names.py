"""What a study's parts are called in Dagster."""

import re
from enum import StrEnum

import dagster as dg

from crawl_pipeline.stages.planner import REPORT, SEEDS, Step
from crawl_pipeline.stages.stage_table import Job, stages_of
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.study import StudySettings

#: The name of the sensor. In another project each study has its own, whose name starts so.
SENSOR = "carry_waves"
#: The one op of each job that a person launches, as its config names it.
START_OP, PILOT_OP, STOP_OP = "start_wave", "pilot", "stop_wave"


class Tag:
    """The tags of a run that we write or read."""

    STUDY, WAVE = "crawl-pipeline/study", "crawl-pipeline/wave"
    COMMAND = "crawl-pipeline/command"  #: on the command line's runs: `run` or `close`
    ENDING = "crawl-pipeline/ending"  #: an `Ending`; a failed run without one was killed before it could say
    ATTEMPTS = "crawl-pipeline/attempts"  #: on the sensor's runs: those that the step had finished at its launch
    PARTITION, BACKFILL, SENSOR = "dagster/partition", "dagster/backfill", "dagster/sensor_name"
    SCHEDULE, PRIORITY, RETRY = "dagster/schedule_name", "dagster/priority", "dagster/retry_number"
    # On a materialisation. The last two are followed by a slash and the input's key.
    DATA_VERSION, CODE_VERSION = "dagster/data_version", "dagster/code_version"
    INPUT_VERSION, INPUT_EVENT = "dagster/input_data_version", "dagster/input_event_pointer"


class Ending(StrEnum):
    """Why a run ended before its last stage."""

    ERROR = "error"
    BUG = "bug"
    SIGNAL = "signal"  #: from outside Dagster, as when a machine shuts down
    DEFERRED = "deferred"  #: not due yet, or in other hands


def identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


class Names:
    """One study's asset keys, job names, partitions and resource key. They are public, and never change."""

    def __init__(self, study: StudySettings) -> None:
        self.study, self.group = study.name, identifier(study.name)
        self.resource = f"study_{self.group}"
        self.start_job, self.pilot_job, self.stop_job = (f"{self.group}_{op}" for op in (START_OP, PILOT_OP, STOP_OP))
        self.waves = dg.DynamicPartitionsDefinition(name=f"{self.group}_waves")
        shards = dg.StaticPartitionsDefinition([str(shard) for shard in range(study.shards)])
        self.shards = dg.MultiPartitionsDefinition({"wave": self.waves, "shard": shards})
        self.steps = [SEEDS, *(Step(Job.SHARD, shard) for shard in range(study.shards)), REPORT]
        self.analyses = list(study.analyses)

    @property
    def after_a_failure(self) -> str:
        return f"The sensor {SENSOR} retries a few times. After that, launch {self.start_job} once this is mended."

    def asset(self, stage: Stage) -> dg.AssetKey:
        return dg.AssetKey([self.group, stage.value])

    def analysis(self, name: str) -> dg.AssetKey:
        return dg.AssetKey([self.group, Job.ANALYSES.value, name])

    def assets(self, job: Job) -> list[dg.AssetKey]:
        if job == Job.ANALYSES:
            return [self.analysis(name) for name in self.analyses]
        return [self.asset(stage) for stage in stages_of(job)]

    def job(self, job: Job) -> str:
        return f"{self.group}_{job}"

    def partition(self, wave: str, step: Step) -> str:
        return wave if step.shard is None else dg.MultiPartitionKey({"wave": wave, "shard": str(step.shard)})

    def add_wave(self, instance: dg.DagsterInstance, wave: str) -> None:
        instance.add_dynamic_partitions(str(self.waves.name), [wave])

    def step_of(self, run: dg.DagsterRun) -> Step | None:
        """Returns the step of one of our jobs' runs or of a selection of our assets, and None for any other run."""
        if run.job_name == self.start_job:
            return SEEDS
        shard = run.tags.get(Tag.PARTITION, "").partition("|")[0]
        for job in Job:
            if run.job_name == self.job(job) or set(self.assets(job)) & set(run.asset_selection or ()):
                return Step(job) if job != Job.SHARD else Step(job, int(shard)) if shard.isdecimal() else None
        return None


def is_by_the_sensor(run: dg.DagsterRun) -> bool:
    return run.tags.get(Tag.SENSOR, "").startswith(SENSOR)


def wave_of(run: dg.DagsterRun) -> str | None:
    return run.tags.get(Tag.WAVE) or run.tags.get(Tag.PARTITION, "").rpartition("|")[2] or None
