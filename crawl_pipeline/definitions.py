"""The code location that `workspace.yaml` loads."""

import os
from pathlib import Path

import dagster as dg

from crawl_pipeline.assets.location import location_definitions
from crawl_pipeline.study.discovery import study_files, study_places


@dg.definitions
def defs() -> dg.Definitions:
    return location_definitions(study_files(study_places(os.environ, Path.cwd())))
