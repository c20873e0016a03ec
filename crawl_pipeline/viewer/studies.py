"""The studies that the viewer shows. Their files are read again when they change."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from crawl_pipeline.errors import BadInput
from crawl_pipeline.monitor.status import Status, StatusReader
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.study import StudySettings, load_study
from crawl_pipeline.study.discovery import study_files


class ViewedStudy(NamedTuple):
    settings: StudySettings
    store: Store

    def status(self, wave: str) -> Status:
        return StatusReader(self.settings, self.store, wave).read()


def read_studies(places: list[Path]) -> tuple[dict[str, ViewedStudy], list[str]]:
    """Returns the studies by name, and why each of the other files cannot be shown."""
    studies: dict[str, ViewedStudy] = {}
    problems = []
    for file in study_files(places):
        try:
            study = _open(file, file.stat().st_mtime_ns if file.exists() else 0)
        except BadInput as error:
            problems.append(str(error))
            continue
        if (first := studies.setdefault(name := study.settings.name, study)) is not study:
            problems.append(f"{file} is left out, since {first.settings.file} names its study {name} too.")
    return studies, problems


@lru_cache(maxsize=1000)
def _open(file: Path, modified: int) -> ViewedStudy:
    settings = load_study(file)
    return ViewedStudy(settings, open_store(settings))
