"""The Dagster resource that gives a stage its study and store."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

import dagster as dg
from pydantic import Field

from crawl_pipeline.errors import CrawlPipelineError
from crawl_pipeline.resources.presence import present
from crawl_pipeline.stages.context import Context
from crawl_pipeline.storage.store.disk import local_faults
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.study import load_study


class StudyResource(dg.ConfigurableResource["StudyResource"]):
    """A study file, and the store that it names."""

    file: str = Field(description="The study file. It is read afresh for each stage.")
    closing: bool = Field(default=False, description="End the wave as it stands instead of fetching.")
    longest_sleep: float = Field(default=60, description="Seconds that a run may sleep until its next retry pass.")
    run: str | None = Field(default=None, description="Set by `crawl-pipeline run`.")

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        with ExitStack() as stack:
            if context.instance and context.run:
                with suppress(CrawlPipelineError):  # the first stage meets the same error, and shows it better
                    study = load_study(self.file)
                    with local_faults(study.state_folder):
                        stack.enter_context(present(context.instance, study, context.run.run_id))
            yield self

    def open(self, stop: threading.Event | None = None) -> Context:
        study = load_study(self.file)
        return Context(study, open_store(study), stop or threading.Event(), self.run, self.closing, self.longest_sleep)


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """While it lasts, SIGINT and SIGTERM ask the stage to finish what is in flight and commit."""
    stop = threading.Event()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        yield stop
