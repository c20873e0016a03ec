"""What a study's parts are called in Dagster."""

import re
from enum import StrEnum

import dagster as dg

from crawl_pipeline.stages.planner import REPORT, SEEDS, Step
from crawl_pipeline.stages.table import Job, stages_of
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.study import StudySettings

STUDY_TAG, WAVE_TAG = "crawl-pipeline/study", "crawl-pipeline/wave"
#: On the runs of the command line: `run` or `close`.
COMMAND_TAG = "crawl-pipeline/command"
#: Holds an `Ending`. A failed run without it had no chance to speak: its process was killed.
ENDING_TAG = "crawl-pipeline/ending"
#: On the sensor's runs: how many attempts the step had finished when it was launched.
ATTEMPTS_TAG = "crawl-pipeline/attempts"
PARTITION_TAG, BACKFILL_TAG, SENSOR_TAG = "dagster/partition", "dagster/backfill", "dagster/sensor_name"

SENSOR = "carry_waves"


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
        self.group = identifier(study.name)
        self.resource = f"study_{self.group}"
        self.start_job = f"{self.group}_start_wave"
        self.waves = dg.DynamicPartitionsDefinition(name=f"{self.group}_waves")
        shards = dg.StaticPartitionsDefinition([str(shard) for shard in range(study.shards)])
        self.shards = dg.MultiPartitionsDefinition({"wave": self.waves, "shard": shards})
        self.steps = [SEEDS, *(Step(Job.SHARD, shard) for shard in range(study.shards)), REPORT]

    def asset(self, stage: Stage) -> dg.AssetKey:
        return dg.AssetKey([self.group, stage.value])

    def assets(self, job: Job) -> list[dg.AssetKey]:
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
        for job in Job:
            if run.job_name == self.job(job) or set(self.assets(job)) & set(run.asset_selection or ()):
                return Step(job, int(run.tags[PARTITION_TAG].partition("|")[0]) if job == Job.SHARD else None)
        return None


def wave_of(run: dg.DagsterRun) -> str | None:
    return run.tags.get(WAVE_TAG) or run.tags.get(PARTITION_TAG, "").rpartition("|")[2] or None
