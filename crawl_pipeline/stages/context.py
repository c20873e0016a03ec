"""What every stage is given."""

import threading
from dataclasses import dataclass, field
from functools import cached_property

from crawl_pipeline.errors import Interrupted
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.machine import Machine
from crawl_pipeline.storage.wave.records import read_manifest, unfinished_waves
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.network import Network


@dataclass(frozen=True)
class Context:
    """A study and its store, and how this process is to work on them."""

    study: StudySettings
    store: Store
    #: Set to ask the work to finish what is in flight, commit and end.
    stop: threading.Event = field(default_factory=threading.Event)
    #: The id of the `crawl-pipeline run` or `close` on whose behalf the work is done, if any.
    command: str | None = None
    #: When a person asked for the work, if one did. It lifts a stop of the wave that was requested before then.
    asked_at: float | None = None
    #: End the wave as it stands instead of fetching.
    closing: bool = False
    #: A retry pass that is further away than this many seconds is left for a later process.
    longest_sleep: float = 60
    #: The way to the practice web that the caller has started, for a study that asks for one.
    practice_network: Network | None = None

    @cached_property
    def machine(self) -> Machine:
        return Machine(self.study)

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise Interrupted("Stopped on request.")


def tidy(context: Context, wave: str) -> None:
    """Removes what published waves no longer need: this one, and any whose tidying was cut short or done elsewhere."""
    store = context.store
    for known in sorted({wave, *context.machine.waves(), *store.folders(layout.WORK)}):
        if manifest := read_manifest(store, known):
            if not layout.is_pilot(known) and not unfinished_waves(store):  # so nobody is pinning a list
                store.drop_unfinished("")
                store.drop_unfinished(layout.pinned_list(manifest.seeds.fingerprint))
            for name in [known, layout.amendment(known)] if manifest.has_pages else [known]:
                store.delete_prefix(layout.work(name))
                context.machine.forget(name)
