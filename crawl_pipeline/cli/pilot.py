"""`run --pilot`: a trial in this process."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from crawl_pipeline.cli.finished import show_attrition
from crawl_pipeline.cli.progress import ProgressDisplay
from crawl_pipeline.cli.terminal import say
from crawl_pipeline.errors import CrawlPipelineError, Interrupted
from crawl_pipeline.signals import StopSignals, handling_stop_signals
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.pilot import run_pilot
from crawl_pipeline.storage.wave.machine import beating
from crawl_pipeline.study.loading import load_for_pilot, setting_from

_REFRESH_SECONDS = 0.5


def try_study(context: Context, size: int, assignments: list[str]) -> None:
    file, signals = context.study.file, StopSignals()
    context = replace(context, study=load_for_pilot(file, dict(map(setting_from, assignments))))

    def on_signal(number: int, *_: object) -> None:
        if not signals:
            _say_at_once("Finishing the requests in flight. Press Ctrl-C again to stop at once.")
        signals.add(number)
        context.stop.set()
        if signals.at_once:
            _say_at_once("Stopped. The next pilot closes this one, and reports on it.")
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
    named = shlex.quote(os.path.relpath(file))
    say(f"\nTo estimate a wave from it: crawl-pipeline plan {named}\nTo start one: crawl-pipeline run {named}")


def _say_at_once(text: str) -> None:
    """Writes past the stream's buffer, which a signal handler may have interrupted."""
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"{text}\n".encode())
