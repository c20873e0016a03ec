"""What Dagster's runs say of a wave: which are dead, which have failed, and what people have asked for."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import Any

import dagster as dg

from crawl_pipeline.assets.names import Ending, Names, Tag, is_by_the_sensor, wave_of
from crawl_pipeline.resources.presence import Presence
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.planner import SEEDS, Failure, FailureKind, Step, read_step
from crawl_pipeline.stages.stage_table import Job

RunStatus = dg.DagsterRunStatus
_STARTING, _STARTED = [RunStatus.NOT_STARTED, RunStatus.STARTING], [RunStatus.STARTED, RunStatus.CANCELING]
UNSTARTED = [RunStatus.QUEUED, *_STARTING]
UNFINISHED = [*UNSTARTED, *_STARTED]
#: Seconds that a run may be without a process of ours: while one starts, and while Dagster ends the run.
_LONGEST_ABSENCE = 300
#: A backfill submits a job's runs one by one. It has done so when it has added none for this many seconds.
_SUBMITTING = 30
_in_order = attrgetter("storage_id")
_FAILURE_KINDS = {Ending.ERROR.value: FailureKind.ERROR, Ending.BUG.value: FailureKind.BUG}
#: The sensor looks at its studies side by side, and several may find the same run dead.
_ending = threading.Lock()


def fail_abandoned_runs(instance: dg.DagsterInstance, context: Context) -> None:
    """Ends the runs whose process has died, so that their steps can be launched again."""
    records = instance.get_run_records(dg.RunsFilter(statuses=[*_STARTING, *_STARTED]))
    causes = context.store.each(partial(_why_abandoned, instance, context, Names(context.study)), records)
    for record, cause in zip(records, causes, strict=True):
        if not cause:
            continue
        presence = Presence.of(record.dagster_run)
        with _ending:
            # Read again: since the first reading, its process may have left in good order, or the run have ended.
            run = instance.get_run_by_id(record.dagster_run.run_id)
            if run and not run.is_finished and Presence.of(run) == presence:
                end = instance.report_run_canceled if run.status == RunStatus.CANCELING else instance.report_run_failed
                end(run, f"{cause} The wave resumes from its last commit." if wave_of(run) else cause)
                if presence:
                    presence.remove_files(context.machine)


def _why_abandoned(instance: dg.DagsterInstance, context: Context, names: Names, record: dg.RunRecord) -> str | None:
    run, machine, presence = record.dagster_run, context.machine, Presence.of(record.dagster_run)
    if presence and machine.is_alive(presence.owner, presence.heartbeat, presence.lock(machine)):
        return None
    if presence and machine.is_local(presence.owner):
        return "Its process was killed or crashed."
    if not presence:
        # Other launchers have queues of their own, in which a run may rightly wait for hours.
        may_queue = run.status in _STARTING and not isinstance(instance.run_launcher, dg.DefaultRunLauncher)
        # Under a user's executor, one of their assets may be at work in a process of its own.
        is_shared = not {key for job in Job for key in names.assets(job)}.issuperset(run.asset_selection or ())
        if may_queue or is_shared or time.time() < record.update_timestamp.timestamp() + _LONGEST_ABSENCE:
            return None
    # Silence is no proof, as when Dagster's database was out. So the run must be this study's, and its step unowned.
    if (step := names.step_of(run)) is None:
        return None
    if (wave := wave_of(run)) and (state := read_step(context, wave, step)) and state.worker:
        return None
    return "Its worker fell silent, and its lease has run out." if presence else "No process is working on it."


class RunHistory:
    """One wave's Dagster runs and their backfills, read once. Those from before its name was `deleted` don't count."""

    def __init__(self, instance: dg.DagsterInstance, names: Names, wave: str, deleted: datetime | None = None) -> None:
        self._names, keys = names, sorted({str(names.partition(wave, step)) for step in names.steps})
        records = [
            *instance.get_run_records(dg.RunsFilter(tags={Tag.PARTITION: keys}, created_after=deleted)),
            *instance.get_run_records(
                dg.RunsFilter(job_name=names.start_job, tags={Tag.WAVE: wave}, created_after=deleted)
            ),
        ]
        self._runs: dict[Step, list[dg.RunRecord]] = defaultdict(list)
        for record in sorted(records, key=_in_order):
            if step := names.step_of(record.dagster_run):
                self._runs[step].append(record)
        ids = {record.dagster_run.tags.get(Tag.BACKFILL) for _, record in self._all()}
        self._backfills = {key: backfill for key in ids if key and (backfill := instance.get_backfill(key))}

    @property
    def is_empty(self) -> bool:
        return not self._runs

    def unfinished(self) -> list[tuple[Step, dg.RunRecord]]:
        return [(step, record) for step, record in self._all() if not record.dagster_run.is_finished]

    def is_left_to_backfill(self, job: Job) -> bool:
        """Says whether a live backfill has selected this job, and not yet submitted all its runs of it."""
        of_job = sorted((record for step, record in self._all() if step.job == job), key=_in_order)
        newest = {record.dagster_run.tags.get(Tag.BACKFILL): record.create_timestamp.timestamp() for record in of_job}
        return any(
            backfill.status.value == "REQUESTED"
            and set(self._names.assets(job)) & set(backfill.asset_selection or ())
            and newest.get(key, math.inf) > time.time() - _SUBMITTING
            for key, backfill in self._backfills.items()
        )

    def failures(self) -> dict[Step, list[Failure]]:
        """Returns each step's failures since someone last asked for it, or for the whole wave."""
        failures, started = defaultdict(list), self._asked_at(SEEDS)
        for step, records in self._runs.items():
            since = max(self._asked_at(step), started)
            for record in records:
                tags = record.dagster_run.tags
                if record.dagster_run.status == RunStatus.FAILURE and record.create_timestamp.timestamp() >= since:
                    unexplained = FailureKind.CRASH if record.start_time else FailureKind.NOT_LAUNCHED
                    kind = _FAILURE_KINDS.get(tags.get(Tag.ENDING, ""), unexplained)
                    attempts = int(tags[Tag.ATTEMPTS]) if Tag.ATTEMPTS in tags else None
                    failures[step].append(Failure(kind, record.end_time or 0, attempts))
        return failures

    def launched_at(self) -> float:
        """Returns when a person, or the schedule, last asked for any of the wave."""
        return max(map(self._asked_at, self._runs), default=0)

    def is_terminated(self) -> bool:
        canceled = [each for each in self._backfills.values() if each.status.value in ("CANCELING", "CANCELED")]
        stops = [backfill.backfill_end_timestamp or time.time() for backfill in canceled]
        for _, record in self._all():
            run = record.dagster_run
            if run.status in (RunStatus.CANCELING, RunStatus.CANCELED) and run.tags.get(Tag.ENDING) != Ending.SIGNAL:
                stops.append(record.end_time or time.time())
        return max(stops, default=0) > self.launched_at()

    def is_being_closed(self) -> bool:
        closing = [record for _, record in self._all() if record.dagster_run.tags.get(Tag.COMMAND) == "close"]
        return max((record.create_timestamp.timestamp() for record in closing), default=-1) >= self.launched_at()

    def _all(self) -> list[tuple[Step, dg.RunRecord]]:
        return [(step, record) for step, records in self._runs.items() for record in records]

    def _asked_at(self, step: Step) -> float:
        launches = (record for record in self._runs.get(step, ()) if _is_launch(step, record.dagster_run))
        return max((_asked_for(record, self._backfills.get) for record in launches), default=0)


def asked_at(instance: dg.DagsterInstance, run: dg.DagsterRun) -> float | None:
    """Returns when a person, or the schedule, launched a run. Returns None if it was launched for them."""
    records = instance.get_run_records(dg.RunsFilter(run_ids=[run.run_id])) if _is_by_a_person(run) else []
    return _asked_for(records[0], instance.get_backfill) if records else None


def _asked_for(record: dg.RunRecord, find_backfill: Callable[[str], Any]) -> float:
    """Returns when a run was asked for. The person who launched a backfill asked for all its runs at that moment."""
    backfill = find_backfill(key) if (key := record.dagster_run.tags.get(Tag.BACKFILL)) else None
    return float(backfill.backfill_timestamp if backfill else record.create_timestamp.timestamp())


def _is_by_a_person(run: dg.DagsterRun) -> bool:
    is_reexecuted = run.parent_run_id is not None  # and so has inherited its tags
    return Tag.RETRY not in run.tags if is_reexecuted else not is_by_the_sensor(run)


def _is_launch(step: Step, run: dg.DagsterRun) -> bool:
    if not _is_by_a_person(run):
        return False
    if step == SEEDS:  # unless it was refused
        return run.status == RunStatus.SUCCESS
    return Tag.COMMAND not in run.tags or run.parent_run_id is not None  # the command line begins with the seeds
