"""The run queue of our own Dagster instance. Instances name this module and its class, so they must stay."""

from pathlib import Path
from typing import Any

import dagster as dg

from crawl_pipeline.resources.presence import Presence
from crawl_pipeline.runner.capacity import capacity_now
from crawl_pipeline.stages.effort import WorkerEffort, read_effort
from crawl_pipeline.stages.planner import room_for_workers

_UNDER_WAY = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
_NOT_FIXED = -1


class RunQueue(dg.QueuedRunCoordinator[dg.DagsterInstance]):
    """Lets runs start by the rule that `crawl-pipeline run` has for workers, unless `max_concurrent_runs` is fixed.

    The queue sees every run of this machine: the sensor's of all studies, a backfill's, and those launched by hand.
    """

    def get_run_queue_config(self) -> Any:
        """Dagster's daemon asks this each time before it takes runs from the queue."""
        config = super().get_run_queue_config()
        if config.max_concurrent_runs != _NOT_FIXED:
            return config
        records = self._instance.get_run_records(dg.RunsFilter(statuses=_UNDER_WAY))
        efforts = [_effort_of(record.dagster_run) for record in records]
        return config._replace(max_concurrent_runs=len(efforts) + room_for_workers(efforts, capacity_now()))


def _effort_of(run: dg.DagsterRun) -> WorkerEffort | None:
    presence = Presence.of(run)
    return read_effort(Path(presence.effort)) if presence and presence.effort else None
