"""The one sensor. It asks the planner what is due in every unfinished wave, and launches that."""

import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any

import dagster as dg
import msgspec

from crawl_pipeline.assets.names import STOP_OP, Names, Tag
from crawl_pipeline.assets.removals import materialised, record_removals
from crawl_pipeline.assets.runs import UNSTARTED, RunHistory, fail_abandoned_runs
from crawl_pipeline.assets.stored_waves import unrecorded
from crawl_pipeline.errors import BadInput, CrawlPipelineError, Interrupted, OwnFault
from crawl_pipeline.monitor.alerts import Announced, Announcer, alert_for
from crawl_pipeline.policy.pacing import SHORT_SLEEP
from crawl_pipeline.resources.study import StoreResource, StudyResource, with_studies
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.planner import ANALYSES, Step, StepState, plan_steps, plan_wave
from crawl_pipeline.stages.stage_table import Job
from crawl_pipeline.stages.stopping import request_stops
from crawl_pipeline.storage.store.base import MANIFEST, Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.storage.wave.commands import open_commands
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.parts import WavePart, read_parts
from crawl_pipeline.storage.wave.records import read_manifest, unfinished_waves
from crawl_pipeline.storage.wave.removals import deleted_waves
from crawl_pipeline.storage.wave.stops import read_stop
from crawl_pipeline.study import StudySettings

#: Dagster's run queue decides how many run at once. This keeps one wave of many shards from filling that queue.
MOST_QUEUED = 32
#: Dagster may take this many seconds to replace a worker that died, so its loss is not announced sooner.
_GRACE = 60.0
#: A tick has a minute. It waits this long for its studies, and then launches what they have found so far.
_LOOKING_SECONDS = 25
#: It records waves that were finished elsewhere for this long, and the next one goes on.
_RECORDING_SECONDS = 15
_BEING_RECORDED = "was finished elsewhere, and is being recorded here"
_LATE = "It took too long to look at, and a later tick goes on. If that lasts, check its store and its webhook."


def wave_sensor(name: str, loaded: list[StudySettings], definitions: dg.Definitions) -> dg.SensorDefinition:
    carried = [_CarriedStudy(study) for study in loaded]
    launched = {study.names.job(job) for study in carried for job in Job}
    jobs = [job for job in definitions.jobs or () if job.name in launched]

    @dg.sensor(name=name, jobs=jobs, minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING)
    @with_studies(*(study.names.resource for study in carried))
    def sensor(
        context: dg.SensorEvaluationContext, *studies: StudyResource, crawl_store: StoreResource
    ) -> dg.SensorResult:
        """Carries every wave that has begun to its end: launches what is due, and retries what failed."""
        tick = _Tick(context)
        for study, resource in zip(carried, studies, strict=True):
            tick.begin(study, resource, crawl_store)
        return tick.result()

    return sensor


class _CarriedStudy:
    """What this process keeps of a study from tick to tick. It only saves time, and may be lost at any moment."""

    def __init__(self, loaded: StudySettings) -> None:
        self.names, self._loaded = Names(loaded), loaded
        self._stores: dict[str, Store] = {}  # one that stays open has its connections, and the heads that it has read
        #: The work of a tick that could not wait for it.
        self.late: Future[None] | None = None

    def context(self, resource: StudyResource, stores: StoreResource) -> Context:
        """Reads the study's file afresh. Refuses while an earlier tick's work on it goes on."""
        if late := self.late:
            if not late.done():
                raise CrawlPipelineError(_LATE)
            self.late = None
            with suppress(Interrupted):
                late.result()  # its error has not been told yet
        study = resource.load()
        if (study.name, study.shards) != (self._loaded.name, self._loaded.shards):
            raise CrawlPipelineError(f"{self._loaded.file} has a new name or number of shards. Reload the definitions.")
        self._stores = {study.store: self._stores.get(study.store) or stores.open(study)}
        return Context(study, self._stores[study.store], longest_sleep=SHORT_SLEEP)

    def close_store(self) -> None:
        self._stores = {}


class _Tick:
    """One evaluation of the sensor. Its cursor holds only which alerts have been announced, by study and wave.

    Each study has a thread, so that neither its errors nor a slow store hold up the others.
    """

    def __init__(self, sensor: dg.SensorEvaluationContext) -> None:
        self.instance, self.log, self.began = sensor.instance, sensor.log, time.monotonic()
        self.announced: dict[str, Announced] = {}
        with suppress(msgspec.DecodeError):  # it is empty at first, and anyone may edit it in the UI
            self.announced = msgspec.json.decode(sensor.cursor or "", type=dict[str, Announced])
        self._looks: dict[Future[None], tuple[_CarriedStudy, _Look]] = {}
        self._troubles: list[str] = []

    def begin(self, study: _CarriedStudy, resource: StudyResource, stores: StoreResource) -> None:
        with self._noting_trouble(study):
            look, thread = _Look(self, study.context(resource, stores), study.names), ThreadPoolExecutor(1)
            self._looks[thread.submit(look.carry_study)] = study, look
            thread.shutdown(wait=False)

    def result(self) -> dg.SensorResult:
        late = wait(self._looks, self.began + _LOOKING_SECONDS - time.monotonic()).not_done
        requests, notes = [], []
        for work, (study, look) in self._looks.items():
            look.context.stop.set()
            with self._noting_trouble(study):
                if work in late:
                    study.late = work
                    raise CrawlPipelineError(_LATE)
                work.result()
            requests += look.requests
            notes += look.notes
        reason = None if requests else " ".join([*self._troubles, *notes][:20]) or "No wave is unfinished."
        cursor = {key: announced for key, announced in self.announced.copy().items() if announced != Announced()}
        return dg.SensorResult(requests, skip_reason=reason, cursor=msgspec.json.encode(cursor).decode())

    @contextmanager
    def _noting_trouble(self, study: _CarriedStudy) -> Iterator[None]:
        try:
            yield
        except CrawlPipelineError as error:
            self.log.warning(trouble := f"{study.names.study}: {error}")
            self._troubles.append(trouble)
            if isinstance(error, OwnFault):  # so that renewed credentials are found
                study.close_store()


class _Look:
    """One tick's work on one study. Once its context is stopped, the tick is over and it must announce nothing."""

    def __init__(self, tick: _Tick, context: Context, names: Names) -> None:
        self._tick, self._instance, self.context, self._names = tick, tick.instance, context, names
        self._deleted: dict[str, datetime] = {}
        self.requests: list[dg.RunRequest] = []
        #: Why the rest is not launched.
        self.notes: list[str] = []

    def carry_study(self) -> None:
        instance, context, names, store = self._instance, self.context, self._names, self.context.store
        fail_abandoned_runs(instance, context)
        _pass_on_stops(instance, context, names)
        record_removals(instance, store, names)
        self._deleted = deleted_waves(store)
        known, reported = instance.get_dynamic_partitions(str(names.waves.name)), self._reported()
        stored = sorted(store.stamps(layout.WAVES, MANIFEST).keys() - reported)
        unreported = filter(None, store.each(partial(read_manifest, store), stored))
        published = [manifest.wave for manifest in sorted(unreported, key=lambda manifest: manifest.started_at)]
        waves = dict.fromkeys([*published, *unfinished_waves(store)])
        context.check_stop()
        for wave in set(known) - waves.keys():
            self._tick.announced.pop(f"{context.study.name}/{wave}", None)
        for wave in waves:
            if wave not in known:  # begun with another Dagster instance
                names.add_wave(instance, wave)
        is_behind = False  # with recording, so the later published waves wait, and the unfinished ones need not
        for wave in waves:
            context.check_stop()
            notes = [_BEING_RECORDED] if is_behind and wave in published else self._carry(wave)
            is_behind |= _BEING_RECORDED in notes
            self._note(wave, notes)
        for wave, owed in _owed_analyses(instance, context, names, self._deleted).items():
            if wave in reported and wave in known:
                self._note(wave, self._analyse(wave, owed))

    def _note(self, wave: str, notes: list[str]) -> None:
        self.notes += [f"{self.context.study.name}: wave {wave} {note}." for note in notes]

    def _carry(self, wave: str) -> list[str]:
        """Requests the runs that are due, and returns why the others are not."""
        context, names = self.context, self._names
        # Read in the order in which work moves, so that a step that moves on meanwhile is seen at least once.
        history = RunHistory(self._instance, names, wave, self._deleted.get(wave))
        if hold := _hold(context, names, wave, history):
            return [hold]
        if history.is_empty and not self._record(wave):
            return [_BEING_RECORDED]
        failures, active = history.failures(), history.unfinished()
        parts = read_parts(context.store, context.machine, wave)
        plan = plan_wave(context, wave, failures, reported=wave in self._reported(), parts=parts)

        taken, left = {step for step, _ in active}, set(filter(history.is_left_to_backfill, Job))
        room = MOST_QUEUED - sum(record.dagster_run.status == dg.DagsterRunStatus.QUEUED for _, record in active)
        free = (step for step in plan.due if step not in taken and step.job not in left)
        self.requests += [_request(names, wave, step, plan.due[step]) for step in islice(free, max(room, 0))]
        watched = {step.shard for step in (*plan.owned, *failures)}
        self._announce(wave, [part for part in parts if part.shard in watched])

        notes = []
        if failed := [f"{step} ({count} times)" for step, count in plan.given_up.items() if step not in taken]:
            is_published = read_manifest(context.store, wave) is not None
            job = names.job(Job.REPORT) if is_published else names.start_job
            notes.append(f"has failed in {', '.join(failed)}; mend the cause, then backfill it or launch {job}")
        for times, what in ((plan.backing_off, "tries a failed step again"), (plan.waiting, "has its next pass")):
            if times:
                notes.append(f"{what} at {datetime.fromtimestamp(min(times.values()), UTC):%Y-%m-%d %H:%M:%S} UTC")
        return [*notes, "is under way"] if taken or plan.owned or plan.due else notes

    def _record(self, wave: str) -> bool:
        """Records a wave without runs here, if it is finished. Returns False if that takes another tick."""
        manifest = read_manifest(self.context.store, wave)
        for materialisation in unrecorded(self._instance, self.context, self._names, manifest) if manifest else ():
            if time.monotonic() > self._tick.began + _RECORDING_SECONDS:
                return False
            self._instance.report_runless_asset_event(materialisation)
        return True

    def _analyse(self, wave: str, owed: list[dg.AssetKey]) -> list[str]:
        """Requests a run of the analyses that a reported wave is owed, or returns why not."""
        context, names = self.context, self._names
        history = RunHistory(self._instance, names, wave, self._deleted.get(wave))
        if history.unfinished() or context.machine.is_analysing():
            return ["is being analysed"]
        plan = plan_steps({ANALYSES: StepState()}, history.failures(), context.study.operations, time.time())
        if plan.given_up or history.is_terminated():
            return [f"lacks the results of {', '.join(key.path[-1] for key in owed)}; backfill them"]
        if plan.due:
            self.requests.append(_request(names, wave, ANALYSES, 0, owed))
        return ["is being analysed"]

    def _reported(self) -> set[str]:
        return materialised(self._instance, self._names.asset(Stage.WAVE_COMPARISON), self._deleted)

    def _announce(self, wave: str, parts: list[WavePart]) -> None:
        context = self.context

        def say(text: str) -> None:
            context.check_stop()
            self._tick.log.warning(f"{context.study.name}, wave {wave}: {text}")

        announced = self._tick.announced.setdefault(f"{context.study.name}/{wave}", Announced())
        announcer = Announcer(context.study, wave, say, since=0, grace=_GRACE, memory=announced)
        announcer.announce(filter(None, map(alert_for, parts)), time.time())


def _request(
    names: Names, wave: str, step: Step, attempts: int, only: list[dg.AssetKey] | None = None
) -> dg.RunRequest:
    tags = {Tag.STUDY: names.study, Tag.WAVE: wave, Tag.ATTEMPTS: str(attempts)}
    partition = names.partition(wave, step)
    return dg.RunRequest(job_name=names.job(step.job), partition_key=partition, tags=tags, asset_selection=only)


def _owed_analyses(
    instance: dg.DagsterInstance, context: Context, names: Names, deleted: dict[str, datetime]
) -> dict[str, list[dg.AssetKey]]:
    """Owes each analysis to the waves after the last that has it, or a new one to the latest. Others are backfilled."""
    owed: dict[str, list[dg.AssetKey]] = {}
    keys = [names.analysis(name) for name in names.analyses if name in context.study.analyses]
    finished = Catalogue(context.store).finished_by(datetime.now(UTC)) if keys else []
    waves = [wave.name for wave in finished if wave.has_archive]
    for key in keys:
        done = materialised(instance, key, deleted)
        first = max((number + 1 for number, wave in enumerate(waves) if wave in done), default=-1)
        for wave in waves[first:]:
            owed.setdefault(wave, []).append(key)
    return owed


def _pass_on_stops(instance: dg.DagsterInstance, context: Context, names: Names) -> None:
    """Does the first half of a stop job that waits for a place. The shards that it stops then make one for it."""
    for record in instance.get_run_records(dg.RunsFilter(job_name=names.stop_job, statuses=UNSTARTED)):
        with suppress(BadInput):  # the job says so
            ops: Any = record.dagster_run.run_config.get("ops") or {}
            wave = ((ops.get(STOP_OP) or {}).get("config") or {}).get("wave")
            request_stops(context.store, wave or None, record.create_timestamp.timestamp())


def _hold(context: Context, names: Names, wave: str, history: RunHistory) -> str | None:
    """Says why the wave is not the sensor's to carry just now."""
    commands, is_asked = open_commands(context.store, wave), read_stop(context.store, wave) is not None
    for command in commands:
        if command.is_alive(context.machine, wave):
            return f"is being run on the command line, by {command.owner.name}"
    is_interrupted = any(each.requested and each.heartbeat > history.launched_at() for each in commands)
    if is_asked or is_interrupted or history.is_terminated():
        at_work = {part.shard for part in read_parts(context.store, context.machine, wave) if part.worker}
        if not is_asked:  # a run that has no head just now will take one
            at_work |= {step.shard for step, record in history.unfinished()}
        if not at_work:
            return f"was stopped on request; launch {names.start_job} to resume it"
        if is_asked:
            return f"is stopping; still at work: {len(at_work):,}"
        return (
            f"was stopped in part, so nothing more is launched; still queued or at work: {len(at_work):,}; "
            f"launch {names.stop_job} to stop those too, or {names.start_job} to go on"
        )
    if history.is_being_closed():
        return f"was being closed; repeat `crawl-pipeline close`, or launch {names.start_job} to go on fetching"
    return None
