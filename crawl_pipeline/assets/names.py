"""What a study's parts are called in Dagster."""

import re
from enum import StrEnum

import dagster as dg

from crawl_pipeline.stages.planner import SHARD_STAGES, WAVE_STAGES, Job, Step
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
JOB_STAGES = {Job.SEEDS: ("seed_list",), Job.SHARD: SHARD_STAGES, Job.REPORT: (*WAVE_STAGES, "wave_comparison")}


class Ending(StrEnum):
    """Why a run ended before its last stage."""

    ERROR = "error"
    SIGNAL = "signal"  #: from outside Dagster, as when a machine shuts down
    DEFERRED = "deferred"  #: not due yet, or in other hands
    HANDED_OVER = "handed-over"  #: deferred, and its backfill no longer waits for it


def identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


class Names:
    def __init__(self, study: StudySettings) -> None:
        self.group = identifier(study.name)
        self.resource = f"study_{self.group}"
        self.start_job = f"{self.group}_start_wave"
        self.waves = dg.DynamicPartitionsDefinition(name=f"{self.group}_waves")
        shards = dg.StaticPartitionsDefinition([str(shard) for shard in range(study.shards)])
        self.shards = dg.MultiPartitionsDefinition({"wave": self.waves, "shard": shards})
        self.steps = [Step(Job.SEEDS), *(Step(Job.SHARD, shard) for shard in range(study.shards)), Step(Job.REPORT)]

    def asset(self, stage: str) -> dg.AssetKey:
        return dg.AssetKey([self.group, stage])

    def assets(self, job: Job) -> list[dg.AssetKey]:
        return [self.asset(stage) for stage in JOB_STAGES[job]]

    def job(self, job: Job) -> str:
        return f"{self.group}_{job}"

    def partition(self, wave: str, step: Step) -> str:
        return wave if step.shard is None else dg.MultiPartitionKey({"wave": wave, "shard": str(step.shard)})

    def add_wave(self, instance: dg.DagsterInstance, wave: str) -> None:
        instance.add_dynamic_partitions(str(self.waves.name), [wave])

    def step_of(self, run: dg.DagsterRun) -> Step | None:
        """Whether it came from one of our jobs or from a selection of assets. None for another study's run."""
        if run.job_name == self.start_job:
            return Step(Job.SEEDS)
        for job in Job:
            if run.job_name == self.job(job) or set(self.assets(job)) & set(run.asset_selection or ()):
                return Step(job, int(run.tags[PARTITION_TAG].partition("|")[0]) if job == Job.SHARD else None)
        return None
