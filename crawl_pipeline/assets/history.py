"""What has been launched for a wave, and whether a step may be launched again."""

import time
from collections import defaultdict
from collections.abc import Callable

import dagster as dg

from crawl_pipeline.assets.backfills import canceled_at
from crawl_pipeline.assets.names import (
    ATTEMPTS_TAG,
    BACKFILL_TAG,
    COMMAND_TAG,
    ENDING_TAG,
    PARTITION_TAG,
    SENSOR,
    SENSOR_TAG,
    WAVE_TAG,
    Ending,
    Names,
)
from crawl_pipeline.crawl.frontier import CRASHES_BEFORE_ALONE
from crawl_pipeline.stages.planner import Job, Step
from crawl_pipeline.study.settings import Operations

Status = dg.DagsterRunStatus
_SEEDS = Step(Job.SEEDS)


class RunHistory:
    """The wave's Dagster runs, read once. `attempts` says how many a step has finished by now."""

    def __init__(self, instance: dg.DagsterInstance, names: Names, wave: str, attempts: Callable[[Step], int]) -> None:
        self._attempts = attempts
        keys = sorted({str(names.partition(wave, step)) for step in names.steps})
        records = [
            *instance.get_run_records(dg.RunsFilter(tags={PARTITION_TAG: keys})),
            *instance.get_run_records(dg.RunsFilter(job_name=names.start_job, tags={WAVE_TAG: wave})),
        ]
        self._runs: dict[Step, list[dg.RunRecord]] = defaultdict(list)
        for record in sorted(records, key=lambda record: record.storage_id):
            if step := names.step_of(record.dagster_run):
                self._runs[step].append(record)
        ids = {record.dagster_run.tags.get(BACKFILL_TAG) for record in self._all()}
        self._backfills = {key: backfill for key in ids if key and (backfill := instance.get_backfill(key))}

    def unfinished(self) -> list[tuple[Step, dg.RunRecord]]:
        return [(step, run) for step, runs in self._runs.items() for run in runs if not run.dagster_run.is_finished]

    def launched_at(self) -> float:
        """When a person, or the schedule, last asked for any of the wave."""
        return max(map(self._asked_at, list(self._runs)), default=0)

    def is_terminated(self) -> bool:
        stops = [canceled_at(backfill) for backfill in self._backfills.values()]
        for record in self._all():
            run = record.dagster_run
            if run.status in (Status.CANCELING, Status.CANCELED) and run.tags.get(ENDING_TAG) != Ending.SIGNAL:
                stops.append(record.end_time or time.time())
        return max(stops, default=0) > self.launched_at()

    def is_being_closed(self) -> bool:
        closing = [record for record in self._all() if record.dagster_run.tags.get(COMMAND_TAG) == "close"]
        return any(record.create_timestamp.timestamp() >= self.launched_at() for record in closing)

    def failures(self, step: Step) -> list[dg.RunRecord]:
        """Since someone last asked for this step, or for the whole wave, and since it last got further.

        A month's crawl may meet many failures, so they count only while they come at the same point.
        """
        since = max(self._asked_at(step), self._asked_at(_SEEDS))
        failed = [
            record
            for record in self._runs[step]
            if record.dagster_run.status == Status.FAILURE and record.create_timestamp.timestamp() >= since
        ]
        now = self._attempts(step) if failed else 0
        got_further = [
            n for n, record in enumerate(failed) if int(record.dagster_run.tags.get(ATTEMPTS_TAG, now)) < now
        ]
        return failed[max(got_further, default=0) :]

    def next_try(self, step: Step, operations: Operations) -> float | None:
        """When the step may be launched, or None if it has used up its retries."""
        if not (failures := self.failures(step)):
            return 0
        # A page that kills its worker takes several crashes to single out.
        extra = 0 if ENDING_TAG in failures[-1].dagster_run.tags else CRASHES_BEFORE_ALONE + 1
        if len(failures) > operations.shard_retries + extra:
            return None
        # Each retry waits longer, so that one short outage does not use them all.
        return (failures[-1].end_time or 0) + (len(failures) - 1) * operations.lease

    def _all(self) -> list[dg.RunRecord]:
        return [record for records in self._runs.values() for record in records]

    def _asked_at(self, step: Step) -> float:
        times = []
        for record in self._runs[step]:
            if self._is_launch(step, record):
                # A backfill's later runs are no new wish of the person who launched it.
                backfill = self._backfills.get(record.dagster_run.tags.get(BACKFILL_TAG, ""))
                times.append(backfill.backfill_timestamp if backfill else record.create_timestamp.timestamp())
        return max(times, default=0)

    def _is_launch(self, step: Step, record: dg.RunRecord) -> bool:
        run = record.dagster_run
        if run.tags.get(SENSOR_TAG) == SENSOR and not run.parent_run_id:  # a person's re-execution inherits the tag
            return False
        if step == _SEEDS:  # unless it was refused
            return run.status == Status.SUCCESS
        return COMMAND_TAG not in run.tags or run.parent_run_id is not None  # the command line begins with the seeds
