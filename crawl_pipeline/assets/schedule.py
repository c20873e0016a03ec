"""Starting waves on a study's schedule."""

import logging
import time

import dagster as dg

from crawl_pipeline.assets.names import START_OP, Names, Tag
from crawl_pipeline.assets.running import stage_context
from crawl_pipeline.assets.runs import UNFINISHED
from crawl_pipeline.errors import CrawlPipelineError
from crawl_pipeline.monitor.alerts import post_alert
from crawl_pipeline.monitor.timeline import Alert, AlertKind
from crawl_pipeline.resources.study import StoreResource, StudyResource, with_studies
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.records import read_manifest, unfinished_waves, wave_named_by
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.schedule import Schedule

_CHECK = "schedule_is_not_held_up"


def schedule_definitions(settings: StudySettings, schedule: Schedule, start: dg.JobDefinition) -> dg.Definitions:
    names = Names(settings)
    seeds = names.asset(Stage.SEED_LIST)

    def record_check(instance: dg.DagsterInstance, text: str, *, passed: bool) -> None:
        severity = dg.AssetCheckSeverity.ERROR
        instance.report_runless_asset_event(
            dg.AssetCheckEvaluation(seeds, _CHECK, passed=passed, severity=severity, description=text)
        )

    def raise_alarm(instance: dg.DagsterInstance, log: logging.Logger, wave: str, text: str) -> None:
        """Turns the study's first asset red, since nobody reads the ticks of a schedule that seems to work."""
        record_check(instance, text, passed=False)
        log.warning(text)
        if problem := post_alert(settings, wave, Alert(AlertKind.STOPPED, None, time.time(), text)):
            log.warning(problem)

    @dg.schedule(
        name=f"{names.group}_schedule",
        job=start,
        cron_schedule=schedule.cron,
        execution_timezone=schedule.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    @with_studies(names.resource)
    def waves(
        context: dg.ScheduleEvaluationContext, study: StudyResource, crawl_store: StoreResource
    ) -> dg.RunRequest | dg.SkipReason:
        """Starts a wave named by the time of the tick, unless the one before is unfinished."""
        wave, instance = wave_named_by(context.scheduled_execution_time), context.instance
        try:
            store = crawl_store.open(study.load())
            unfinished = unfinished_waves(store)
            if wave in unfinished or read_manifest(store, wave):
                return dg.SkipReason(f"Wave {wave} has already been started.")
            obstacle = _obstacle(names, unfinished)
        except CrawlPipelineError as error:
            obstacle = str(error)
        if not obstacle and instance.get_run_records(dg.RunsFilter(job_name=start.name, statuses=UNFINISHED), limit=1):
            obstacle = "Another wave is just being started."
        if obstacle:
            raise_alarm(instance, context.log, wave, reason := f"The scheduled wave {wave} was skipped. {obstacle}")
            return dg.SkipReason(reason)
        record_check(instance, f"Nothing holds up wave {wave}.", passed=True)
        config = {"ops": {START_OP: {"config": {"wave": wave}}}}
        return dg.RunRequest(run_key=wave, run_config=config, tags={Tag.WAVE: wave})

    @dg.run_failure_sensor(
        name=f"{names.group}_failed_starts", monitored_jobs=[start], default_status=dg.DefaultSensorStatus.RUNNING
    )
    def failed_starts(context: dg.RunFailureSensorContext) -> None:
        """Makes a scheduled start that fails as loud as one that is skipped."""
        if Tag.SCHEDULE in (tags := context.dagster_run.tags):
            wave, cause = tags.get(Tag.WAVE, ""), _cause_of(context)
            raise_alarm(context.instance, context.log, wave, f"The scheduled wave {wave} failed to start. {cause}")

    @dg.asset_check(asset=seeds, name=_CHECK)
    @with_studies(names.resource)
    def held_up(
        context: dg.AssetCheckExecutionContext, study: StudyResource, crawl_store: StoreResource
    ) -> dg.AssetCheckResult:
        """No other wave is unfinished. Each tick of the schedule reports here whether its wave could start."""
        own = context.partition_key if context.has_partition_key else None
        with stage_context(context.op_execution_context, study, crawl_store) as given:
            obstacle = _obstacle(names, [wave for wave in unfinished_waves(given.store) if wave != own])
        return dg.AssetCheckResult(passed=not obstacle, description=obstacle or "No other wave is unfinished.")

    return dg.Definitions(schedules=[waves], sensors=[failed_starts], asset_checks=[held_up])


def _cause_of(context: dg.RunFailureSensorContext) -> str:
    for event in context.get_step_failure_events():
        if (failure := event.step_failure_data.user_failure_data) and failure.description:
            return failure.description
    return context.failure_event.message or "Its run says why."


def _obstacle(names: Names, unfinished: list[str]) -> str | None:
    if not unfinished:
        return None
    return (
        f"Wave {', '.join(unfinished)} is unfinished, and no scheduled wave starts until it has ended. "
        f"If it has failed or was stopped, launch {names.start_job}, or end it with `crawl-pipeline close`."
    )
