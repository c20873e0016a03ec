"""Finds the study files that Dagster shows."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from crawl_pipeline.demo.install import install_demo
from crawl_pipeline.study.loading import MAX_STUDY_BYTES
from crawl_pipeline.study.text_files import read_text

STUDIES_VARIABLE = "CRAWL_PIPELINE_STUDIES"
DEMO_FOLDER = "crawl-pipeline-demo"
#: Read as text, so that a study with broken YAML is still found, and can show its error.
_STUDY_KEY = re.compile(r"""(?:^|[{,]\s*)["']?(?:seeds|contact)["']?\s*:""", re.MULTILINE)


def study_places(environment: Mapping[str, str], folder: Path) -> list[Path]:
    """Returns the places that the environment names, else those around `folder` with studies, else the demo."""
    if named := [place for place in environment.get(STUDIES_VARIABLE, "").split(os.pathsep) if place]:
        return [folder / Path(place).expanduser() for place in named]
    if found := [place for place in (folder, folder / "studies") if place.is_dir() and study_files([place])]:
        return found
    install_demo(folder / DEMO_FOLDER)
    return [folder / DEMO_FOLDER]


def study_files(places: Iterable[Path]) -> list[Path]:
    """Lists the study files. One that is named always counts; in a folder, other programs' YAML is passed over."""
    files: list[Path] = []
    for place in places:
        files += filter(_looks_like_a_study, sorted(place.glob("[!.]*.y*ml"))) if place.is_dir() else [place]
    return list(dict.fromkeys(file.parent.resolve() / file.name for file in files))


def _looks_like_a_study(file: Path) -> bool:
    if file.suffix not in (".yaml", ".yml") or not file.is_file():
        return False
    try:
        return bool(_STUDY_KEY.search(read_text(file, MAX_STUDY_BYTES)[0]))
    except OSError:
        return True  # loading it says why it cannot be read
