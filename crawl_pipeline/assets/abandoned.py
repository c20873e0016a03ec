"""Ending the Dagster runs whose process has died."""

import time

import dagster as dg

from crawl_pipeline.resources.presence import forget_lock, holds_lock, last_sign
from crawl_pipeline.stages.context import Context

Status = dg.DagsterRunStatus
UNDER_WAY = [Status.NOT_STARTED, Status.STARTING, Status.STARTED, Status.CANCELING]
UNFINISHED = [Status.QUEUED, *UNDER_WAY]
#: Seconds that a process on this machine may take to give its first sign of life.
_LONGEST_START = 300


def fail_abandoned_runs(instance: dg.DagsterInstance, context: Context) -> None:
    """Those of this machine, where a file lock proves it."""
    for record in instance.get_run_records(dg.RunsFilter(statuses=UNDER_WAY)):
        run_id = record.dagster_run.run_id
        sign = last_sign(instance, run_id)
        if sign and sign.home == context.machine.id and not holds_lock(context.study.state_folder, run_id):
            _end(instance, run_id, "Its process was killed or crashed.")
            forget_lock(context.study.state_folder, run_id)


def fail_if_silent(instance: dg.DagsterInstance, context: Context, record: dg.RunRecord) -> None:
    """For a run of this study that holds no live lease: its worker may be dead, or may never have started."""
    run = record.dagster_run
    if run.status not in UNDER_WAY:
        return
    if sign := last_sign(instance, run.run_id):
        if sign.home != context.machine.id and time.time() > sign.at + 2 * context.study.operations.lease:
            _end(instance, run.run_id, "Its worker fell silent, and its lease has run out.")
        return
    # Other launchers have queues of their own, in which a run may rightly wait for hours.
    starts_at_once = isinstance(instance.run_launcher, dg.DefaultRunLauncher)
    if starts_at_once and time.time() > record.update_timestamp.timestamp() + _LONGEST_START:
        _end(instance, run.run_id, "Its process never started.")


def _end(instance: dg.DagsterInstance, run_id: str, cause: str) -> None:
    run = instance.get_run_by_id(run_id)  # it may have finished while we looked
    if run is None or run.is_finished:
        return
    report = instance.report_run_canceled if run.status == Status.CANCELING else instance.report_run_failed
    report(run, f"{cause} The wave resumes from its last commit.")
    instance.event_log_storage.free_concurrency_slots_for_run(run_id)
