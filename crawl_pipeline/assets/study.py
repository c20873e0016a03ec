"""All the Dagster definitions of one study."""

import dagster as dg

from crawl_pipeline.assets.checks import wave_checks
from crawl_pipeline.assets.names import STUDY_TAG, Names
from crawl_pipeline.assets.schedule import schedule_definitions
from crawl_pipeline.assets.stages import stage_assets
from crawl_pipeline.assets.starting import start_job
from crawl_pipeline.resources.study import StudyResource
from crawl_pipeline.stages.planner import Job
from crawl_pipeline.study import StudySettings

_JOBS = {
    Job.SEEDS: "Pin the seed list and begin a wave whose partition exists.",
    Job.SHARD: "Fetch, archive and extract one shard of a wave.",
    Job.REPORT: "Join a wave's shards, publish it, check it and compare it with the wave before.",
}


def study_definitions(study: StudySettings, resource: StudyResource | None = None) -> dg.Definitions:
    names = Names(study)
    start = start_job(study, names)
    steps = [
        dg.define_asset_job(names.job(job), names.assets(job), description=text, run_tags={STUDY_TAG: study.name})
        for job, text in _JOBS.items()
    ]
    definitions = dg.Definitions(
        assets=stage_assets(names),
        asset_checks=[wave_checks(names)],
        jobs=[start, *steps],
        resources={names.resource: resource or StudyResource(file=str(study.file))},
        executor=dg.in_process_executor,
    )
    if study.schedule is None:
        return definitions
    return dg.Definitions.merge(definitions, schedule_definitions(study, study.schedule, start))
