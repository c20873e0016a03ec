"""The Dagster definitions of the studies around us: `defs` to merge into a project, `code_location` to stand alone."""

import os
from pathlib import Path

import dagster as dg

from crawl_pipeline.assets.location import location_definitions
from crawl_pipeline.study.discovery import study_files, study_places


@dg.definitions
def defs() -> dg.Definitions:
    return location_definitions(study_files(study_places(os.environ, Path.cwd())))


@dg.definitions
def code_location() -> dg.Definitions:
    """Adds the executor that backfills use. Dagster's default starts a process for each stage, which Celery forbids."""
    return dg.Definitions.merge(defs(), dg.Definitions(executor=dg.in_process_executor))


def __dir__() -> list[str]:
    return ["code_location"]  # Dagster searches a module for its one entry point, and would refuse two
