"""Studies in Dagster.

For your own project there are `definitions_for`, `waves_of` and `CrawlStudyComponent`. `defs` gives the studies that
are found around the working folder, and `code_location` is those standing alone.
"""

import os
from pathlib import Path

import dagster as dg

from crawl_pipeline.assets.component import CrawlStudyComponent
from crawl_pipeline.assets.location import location_definitions, project_definitions
from crawl_pipeline.assets.names import Names
from crawl_pipeline.study import load_study
from crawl_pipeline.study.discovery import study_files, study_places

__all__ = ["CrawlStudyComponent", "code_location", "definitions_for", "defs", "waves_of"]


def definitions_for(*files: str | os.PathLike[str]) -> dg.Definitions:
    """Returns the assets, jobs, sensors and schedules of these studies, to merge into any project."""
    return project_definitions([Path(file) for file in files])


def waves_of(file: str | os.PathLike[str]) -> dg.DynamicPartitionsDefinition:
    """Returns a study's partitions, one for each wave, for your assets downstream."""
    return Names(load_study(Path(file))).waves


@dg.definitions
def defs() -> dg.Definitions:
    return location_definitions(study_files(study_places(os.environ, Path.cwd())))


@dg.definitions
def code_location() -> dg.Definitions:
    """Adds the executor that backfills use. Dagster's default starts a process for each stage, which Celery forbids."""
    return dg.Definitions.merge(defs(), dg.Definitions(executor=dg.in_process_executor))


def __dir__() -> list[str]:
    return ["code_location"]  # Dagster searches a module for its one entry point, and would refuse two
