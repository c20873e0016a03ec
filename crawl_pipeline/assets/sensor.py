"""The one sensor. It asks the planner what is due in every unfinished wave, and launches that."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

import dagster as dg

from crawl_pipeline.assets.abandoned import fail_abandoned_runs, fail_if_silent
from crawl_pipeline.assets.alerts import announce_alerts
from crawl_pipeline.assets.backfills import steps_in_backfills, take_over_deferred
from crawl_pipeline.assets.history import RunHistory
from crawl_pipeline.assets.names import ATTEMPTS_TAG, SENSOR, STUDY_TAG, WAVE_TAG, Names
from crawl_pipeline.errors import CrawlPipelineError, Interrupted
from crawl_pipeline.resources.study import StudyResource
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.planner import Job, Step, plan_wave
from crawl_pipeline.storage.formats import load
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.commands import CommandRecord
from crawl_pipeline.storage.wave.heads import read_head
from crawl_pipeline.storage.wave.lease import describe_stop
from crawl_pipeline.storage.wave.records import unfinished_waves
from crawl_pipeline.study import StudySettings

#: Dagster's run queue decides how many run at once. This keeps one wave of many shards from filling that queue.
MOST_QUEUED = 32


def wave_sensor(studies: list[StudySettings], definitions: dg.Definitions) -> dg.SensorDefinition:
    jobs = list(definitions.jobs or ())

    @dg.sensor(name=SENSOR, jobs=jobs, minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Carries every wave that has begun to its report: launches what is due, and retries what failed."""
        assert context.repository_def
        take_over_deferred(context.instance, context.repository_def.asset_graph)
        requests, notes = [], []
        for study in studies:
            try:
                for item in _look_at_study(context, study):
                    if isinstance(item, str):
                        notes.append(f"{study.name}: {item}")
                    else:
                        requests.append(item)
            except CrawlPipelineError as error:  # one study's trouble must not hold up the others
                context.log.warning(f"{study.name}: {error}")
                notes.append(f"{study.name}: {error}")
        reason = " ".join(notes[:20]) or "No wave is unfinished."
        return dg.SensorResult(requests) if requests else dg.SensorResult(skip_reason=reason)

    return sensor


def _look_at_study(sensor: dg.SensorEvaluationContext, study: StudySettings) -> Iterator[dg.RunRequest | str]:
    instance, names, context = sensor.instance, Names(study), StudyResource(file=str(study.file)).open()
    if (context.study.name, context.study.shards) != (study.name, study.shards):
        raise CrawlPipelineError(f"{study.file} has a new name or number of shards. Reload the definitions.")
    fail_abandoned_runs(instance, context)
    # A wave is published before it is compared, so a crash can leave a finished wave with work to do.
    known = instance.get_dynamic_partitions(str(names.waves.name))
    uncompared = set(known) - instance.get_materialized_partitions(names.asset("wave_comparison"))
    published = [wave for wave in context.store.folders(layout.WAVES) if wave in uncompared]
    for wave in dict.fromkeys([*unfinished_waves(context.store), *published]):
        if wave not in known:  # begun with another Dagster instance
            names.add_wave(instance, wave)
        for item in _look_at_wave(sensor, context, names, wave):
            if isinstance(item, str):
                yield f"wave {wave} {item}."
            else:
                tags = {STUDY_TAG: study.name, WAVE_TAG: wave, ATTEMPTS_TAG: str(_attempts(context, wave, item))}
                yield dg.RunRequest(job_name=names.job(item.job), partition_key=names.partition(wave, item), tags=tags)


def _look_at_wave(
    sensor: dg.SensorEvaluationContext, context: Context, names: Names, wave: str
) -> Iterator[Step | str]:
    """The steps to launch, and why the others are not."""
    assert sensor.repository_def
    # Read in the order in which work moves, so that a step that moves on meanwhile is seen at least once.
    promised = steps_in_backfills(sensor.instance, sensor.repository_def.asset_graph, names, wave)
    history = RunHistory(sensor.instance, names, wave, lambda step: _attempts(context, wave, step))
    plan, active = plan_wave(context, wave), history.unfinished()
    for step, record in active:
        if step not in plan.owned:
            fail_if_silent(sensor.instance, context, record)
    if hold := _hold(context, wave, history):
        yield hold
        return
    announce_alerts(sensor, context, wave, [*plan.owned, *filter(history.failures, plan.due)])

    if plan.finished and wave not in sensor.instance.get_materialized_partitions(names.asset("wave_comparison")):
        plan.due = [Step(Job.REPORT)]
    taken = promised | {step for step, _ in active}
    room = MOST_QUEUED - sum(record.dagster_run.status == dg.DagsterRunStatus.QUEUED for _, record in active)
    tries = {step: history.next_try(step, context.study.operations) for step in plan.due if step not in taken}
    yield from [step for step, at in tries.items() if at is not None and at <= time.time()][: max(room, 0)]
    if failed := [f"{step} ({len(history.failures(step))} times)" for step, at in tries.items() if at is None]:
        yield f"has failed in {', '.join(failed)}; mend the cause, then backfill it or launch {names.start_job}"
    if plan.waiting:
        yield f"has its next pass at {datetime.fromtimestamp(min(plan.waiting.values()), UTC):%Y-%m-%d %H:%M:%S} UTC"
    if taken or plan.owned or any(tries.values()):
        yield "is under way"


def _attempts(context: Context, wave: str, step: Step) -> int:
    progress = read_head(context.store, wave, step.part).progress
    return sum(progress.attempts.values()) if progress else 0


def _hold(context: Context, wave: str, history: RunHistory) -> str | None:
    """Why the wave is not the sensor's to carry just now."""
    stopped = history.is_terminated()
    for key, _ in list(context.store.list(layout.runs(wave))):
        if (command := load(context.store, key, CommandRecord)) and not command.gap:
            owner = command.owner
            if not command.cause and context.machine.is_alive(owner, command.heartbeat, wave, str(owner.run)):
                return f"is being run on the command line, by {owner.name}"
            stopped |= command.cause == describe_stop(Interrupted()) and command.heartbeat > history.launched_at()
    if stopped:
        return "was stopped on request; launch it again to resume it"
    if history.is_being_closed():
        return "was being closed; give `close` again, or launch it to go on fetching"
    return None
