"""The commands that make a wave, and that stop one."""

import gc
import shlex
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from crawl_pipeline.cli.analyse import analyse_new_wave
from crawl_pipeline.cli.arguments import StudyFile, open_study, wave_option
from crawl_pipeline.cli.finished import show_attrition
from crawl_pipeline.cli.terminal import say, show
from crawl_pipeline.errors import BadInput, CrawlPipelineError, Interrupted

if TYPE_CHECKING:
    from crawl_pipeline.stages.context import Context

WorkersOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=1024,
        metavar="N",
        help="The most processes. Default: one per core and at least 4, and more while shards only wait.",
    ),
]


def run(
    study: StudyFile,
    wave: Annotated[str | None, wave_option("Default: the unfinished wave, or a new one named by the time.")] = None,
    workers: WorkersOption = None,
    pilot: Annotated[
        int | None,
        typer.Option(metavar="N", help="Instead of a wave, try N seeds drawn from the list. It pins nothing."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Another setting for the pilot, such as fetch.timeout=10s."),
    ] = None,
) -> None:
    """Run or resume a wave, or try the study with a pilot. A finished wave is left untouched."""
    context = open_study(study)
    if pilot is None:
        if settings:
            raise BadInput("--set is only for a --pilot. A wave takes its settings from the study file.")
        _finish(context, wave or next_wave(context), workers)
    elif wave:
        raise BadInput("A pilot is not a wave, and is named by its time. Give --pilot or --wave, not both.")
    else:
        from crawl_pipeline.cli.pilot import try_study

        try_study(context, pilot, settings or [])


def stop(
    study: StudyFile,
    wave: Annotated[
        str | None, typer.Option(metavar="W", help="A wave or pilot. Default: all that are unfinished.")
    ] = None,
) -> None:
    """Stop a wave on every machine. It returns when every shard has finished its requests and committed."""
    from crawl_pipeline.signals import handling_stop_signals
    from crawl_pipeline.stages.stopping import stop_waves

    context = open_study(study)
    with handling_stop_signals(lambda *_: context.stop.set()):
        for name in stop_waves(context, wave, say):
            named = f"{shlex.quote(str(study))} --wave {name}"
            show(f"Wave {name} is stopped, and nothing is lost.\nTo go on fetching: crawl-pipeline run {named}")
            show(f"To end it as it stands: crawl-pipeline close {named}")


def close(
    study: StudyFile, wave: Annotated[str, wave_option("The unfinished wave.")], workers: WorkersOption = None
) -> None:
    """Finish a wave as it stands. What was never tried becomes not_attempted."""
    from crawl_pipeline.storage.wave.records import finished_wave, unfinished_waves

    context = open_study(study)
    if wave not in unfinished_waves(context.store):
        finished_wave(context.store, wave)  # or it says which waves there are
    _finish(replace(context, closing=True), wave, workers)


def next_wave(context: "Context") -> str:
    from crawl_pipeline.storage.wave.records import unfinished_wave, wave_named_by

    return unfinished_wave(context.store) or wave_named_by(datetime.now(UTC))


def _finish(context: "Context", wave: str, workers: int | None) -> None:
    problem = crawl(context, wave, workers)
    if not isinstance(problem, Interrupted) and (failure := analyse_new_wave(context, wave)):
        problem = CrawlPipelineError(f"{problem}\n{failure}") if problem else failure
    if problem:
        raise problem


def crawl(context: "Context", wave: str, workers: int | None) -> CrawlPipelineError | None:
    """Carries a wave to its report and shows that. Returns what is wrong although the wave is published.

    Its workers are forked, so it must come before anything in this process that uses Polars, as an analysis does.
    """
    from crawl_pipeline.stages.context import tidy
    from crawl_pipeline.storage.wave.records import finished_wave, read_manifest

    problem = None
    if read_manifest(context.store, wave):
        say(f"Wave {wave} is already finished, and stays as it is.")
    else:
        gc.disable()  # importing Dagster makes a million objects and no garbage
        from crawl_pipeline.cli.progress import ProgressDisplay
        from crawl_pipeline.runner.supervisor import supervise

        gc.freeze()
        gc.enable()
        with ProgressDisplay(context, wave) as display:
            problem = supervise(context, wave, workers, display)
    tidy(context, wave)
    show_attrition(context, wave)
    if not problem and finished_wave(context.store, wave).is_empty:
        return CrawlPipelineError("The wave reached nothing at all. Check the reasons above, the list and the network.")
    return problem
