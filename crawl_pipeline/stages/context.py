"""What every stage is given."""

import threading
from dataclasses import dataclass, field
from functools import cached_property

from crawl_pipeline.errors import Interrupted
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave.machine import Machine
from crawl_pipeline.study import StudySettings


@dataclass(frozen=True)
class Context:
    study: StudySettings
    store: Store
    #: Set to ask the work to finish what is in flight, commit and end.
    stop: threading.Event = field(default_factory=threading.Event)
    #: The `crawl-pipeline run` on whose behalf the work is done, if any.
    run: str | None = None
    #: End the wave as it stands instead of fetching.
    closing: bool = False
    #: A retry pass that is further away than this is left for a later process.
    longest_sleep: float = 300

    @cached_property
    def machine(self) -> Machine:
        return Machine(self.study)

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise Interrupted("Stopped on request.")
