"""The Dagster definitions of one study, and of many. A file that cannot be used shows its error, and hides no other."""

import warnings
from pathlib import Path

import dagster as dg

from crawl_pipeline.assets.analyses import analysis_asset
from crawl_pipeline.assets.checks import wave_checks
from crawl_pipeline.assets.markdown import escape
from crawl_pipeline.assets.names import SENSOR, Names, Tag, identifier
from crawl_pipeline.assets.operating import pilot_job, start_job, stop_job
from crawl_pipeline.assets.schedule import schedule_definitions
from crawl_pipeline.assets.sensor import wave_sensor
from crawl_pipeline.assets.stages import stage_assets
from crawl_pipeline.errors import BadInput
from crawl_pipeline.resources.study import STORE, study_resource
from crawl_pipeline.stages.stage_table import Job
from crawl_pipeline.study import StudySettings, load_study
from crawl_pipeline.study.discovery import study_files

BROKEN_GROUP = "broken_study_files"
_JOBS = {
    Job.SEEDS: "Pin the seed list and begin a wave whose partition exists.",
    Job.SHARD: "Fetch, archive and extract one shard of a wave.",
    Job.REPORT: "Join a wave's shards, publish it, check it and compare it with the wave before.",
    Job.ANALYSES: "Run the study's analyses over a finished wave, unless it has their results for the same code.",
}


def study_definitions(study: StudySettings) -> dg.Definitions:
    names = Names(study)
    start = start_job(names)
    steps = [
        dg.define_asset_job(
            names.job(job),
            names.assets(job),
            description=text,
            run_tags={Tag.STUDY: study.name},
            executor_def=dg.in_process_executor,
        )
        for job, text in _JOBS.items()
        if names.assets(job)
    ]
    definitions = dg.Definitions(
        assets=[*stage_assets(names), *(analysis_asset(names, study, name) for name in study.analyses)],
        asset_checks=[wave_checks(names)],
        jobs=[start, pilot_job(names), stop_job(names), *steps],
        resources={names.resource: study_resource(study.file), **STORE},
    )
    if study.schedule is None:
        return definitions
    return dg.Definitions.merge(definitions, schedule_definitions(study, study.schedule, start))


def location_definitions(files: list[Path]) -> dg.Definitions:
    """Defines the studies with one sensor for them all."""
    studies, merged = _load(files)
    return dg.Definitions.merge(
        merged, dg.Definitions(sensors=[wave_sensor(SENSOR, studies, merged)] if studies else [])
    )


def project_definitions(files: list[Path]) -> dg.Definitions:
    """Defines the studies with a sensor for each, so that any number of such definitions can be merged."""
    studies, merged = _load(study_files(files))
    sensors = [wave_sensor(f"{SENSOR}_{identifier(study.name)}", [study], merged) for study in studies]
    return dg.Definitions.merge(merged, dg.Definitions(sensors=sensors))


def _load(files: list[Path]) -> tuple[list[StudySettings], dg.Definitions]:
    # Dagster warns of its own use of this parameter, whenever it binds a sensor or a schedule to its jobs.
    warnings.filterwarnings("ignore", "Parameter `owners`", dg.BetaWarning)
    studies: dict[str, StudySettings] = {}
    broken: dict[str, dg.AssetsDefinition] = {}
    for file in files:
        try:
            study = load_study(file)
            if (first := studies.setdefault(identifier(study.name), study)) is not study:
                raise BadInput(
                    f"{file} names its study {study.name}, which Dagster cannot tell from {first.name} "
                    f"in {first.file}. Change `name` in one of them."
                )
        except BadInput as error:
            name = identifier(file.name)
            while name in broken:
                name += "_"
            broken[name] = _broken_file(name, file, str(error))
    merged = dg.Definitions.merge(
        dg.Definitions(assets=list(broken.values())), *map(study_definitions, studies.values())
    )
    return list(studies.values()), merged


def _broken_file(name: str, file: Path, error: str) -> dg.AssetsDefinition:
    lines = [*error.replace(str(file), file.name, 1).splitlines(), "Mend the file, then press Reload definitions."]

    @dg.asset(
        key=[BROKEN_GROUP, f"file_{name}"],
        group_name=BROKEN_GROUP,
        description="\n\n".join(map(escape, lines)),
        metadata={"path": dg.MetadataValue.path(file)},
        kinds={"yaml"},
    )
    def broken_file() -> None:
        raise dg.Failure(error)

    return broken_file
