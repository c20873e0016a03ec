"""The arguments that several commands share."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from crawl_pipeline.stages.context import Context


def _checked(name: str | None) -> str | None:
    from crawl_pipeline.study import check_wave_name

    return None if name is None else check_wave_name(name)


StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
WaveOption = Annotated[
    str | None, typer.Option("--wave", metavar="W", callback=_checked, help="The wave. Default: the latest.")
]


def wave_option(help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option("--wave", metavar="W", callback=_checked, help=help)
    return option


def open_study(file: Path) -> "Context":
    asked_at = time.time()  # before the imports, which take a while
    from crawl_pipeline.stages.context import Context
    from crawl_pipeline.storage.store.schemes import open_store
    from crawl_pipeline.study import load_study

    study = load_study(file)
    return Context(study, open_store(study), asked_at=asked_at)
