"""`run --pilot`: a trial in this process."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crawl_pipeline.cli.finished import show_attrition
from crawl_pipeline.cli.progress import ProgressDisplay
from crawl_pipeline.cli.terminal import say
from crawl_pipeline.errors import CrawlPipelineError, Interrupted
from crawl_pipeline.runner.stopping import StopRequests
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.pilot import run_pilot
from crawl_pipeline.stages.stopping import handling_stop_signals
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.storage.wave.machine import beating
from crawl_pipeline.study.loading import load_for_pilot, setting_from

_REFRESH_SECONDS = 0.5


def try_study(file: Path, size: int, assignments: list[str]) -> None:
    study = load_for_pilot(file, dict(map(setting_from, assignments)))
    context, requests = Context(study, open_store(study)), StopRequests()

    def on_signal(number: int, *_: object) -> None:
        requests.add(number)
        context.stop.set()
        if requests.at_once:  # the next pilot closes this one
            os._exit(Interrupted.exit_status)

    @contextmanager
    def watching(name: str) -> Iterator[None]:
        with ProgressDisplay(context, name) as display, beating(display.refresh, _REFRESH_SECONDS):
            yield

    with handling_stop_signals(on_signal):
        name = run_pilot(context, size, watching)
    reached = show_attrition(context, name).reached
    if context.stop.is_set():
        raise Interrupted("Stopped. The pilot was closed as it stood.")
    if not reached:
        raise CrawlPipelineError("The pilot reached nothing at all. Check the reasons above, the list and the network.")
    named = shlex.quote(str(file))
    say(f"\nTo estimate a wave from it: crawl-pipeline plan {named}\nTo start one: crawl-pipeline run {named}")
