"""The frame around `forget`, `prune` and `delete`: one at a time, beside no work that it would disturb, and recorded.

The command owns a head before it looks for unfinished waves, and every stage looks for that head once its wave has
begun. So of two that start together, at least one sees the other.
"""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from crawl_pipeline.errors import Busy
from crawl_pipeline.stages.context import Context, tidy
from crawl_pipeline.storage.formats import DamagedRecord, encode
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.store.disk import local_faults, scratch_in
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.commands import open_commands
from crawl_pipeline.storage.wave.heads import Setup
from crawl_pipeline.storage.wave.lease import Lease, own
from crawl_pipeline.storage.wave.parts import WavePart
from crawl_pipeline.storage.wave.records import unfinished_pilots, unfinished_waves
from crawl_pipeline.storage.wave.removals import Removal, RemovalKind, RemovalLog, read_removals
from crawl_pipeline.storage.wave.transaction import Transaction, finish_transaction

log = logging.getLogger(__name__)


class Remover(Protocol):
    """One of the commands, with what it has found in the store."""

    kind: RemovalKind
    subject: str

    def disturbs(self, unfinished: str) -> str | None:
        """Says why an unfinished wave or pilot stands in the way, if it does."""

    def preview(self) -> list[str]:
        """Says what would go."""

    def stage(self, removal: Removal, scratch: Path) -> Iterator[Transaction]:
        """Yields the changes, and keeps `removal` true of them. Each is committed before the next is asked for."""


def remove(context: Context, survey: Callable[[], Remover], shown: list[str]) -> Removal:
    """Carries a command out, unless what would go is no longer what was `shown`."""
    store = context.store
    with _owning(context) as lease, scratch_in(context.machine.folder(lease.wave, lease.part)) as scratch:
        check_undisturbed(context, remover := survey())
        _drop_leftovers(context)
        if remover.preview() != shown:
            raise Busy("The study has changed meanwhile, so nothing was removed. Repeat the command.")
        removal = Removal(remover.kind, remover.subject, datetime.now(UTC))
        earlier = [each for each in read_removals(store) if not each.is_repeated_by(removal)]
        for change in remover.stage(removal, scratch):
            change.put(layout.REMOVALS, encode(RemovalLog([*earlier, removal])))
            lease.update()  # a process that has been replaced stops here
            change.commit()
    return removal


def _drop_leftovers(context: Context) -> None:
    """Removes what work on published waves has left behind, which may hold the same content."""
    tidy(context, layout.REMOVAL)
    context.machine.drop_analysis_scratch()
    for name in filter(layout.is_amendment, context.machine.waves()):
        context.machine.forget(name)


def check_undisturbed(context: Context, remover: Remover) -> None:
    store, study = context.store, context.study.file.name
    for wave in (*unfinished_waves(store), *unfinished_pilots(store)):
        worker, refusal = _worker_of(context, wave), f"Nothing was removed: {layout.called(wave)} is"
        if remover.kind == RemovalKind.DELETE and wave == remover.subject:
            if worker:
                raise Busy(f"{refusal} running, in {worker}. First give `crawl-pipeline stop {study}`.")
        elif why := remover.disturbs(wave):
            or_end = f"end it with `crawl-pipeline close {study} --wave {wave}`"
            if layout.is_pilot(wave):
                or_end = "repeat this command with --yes once it has been silent for operations.lease, which closes it"
            raise Busy(f"{refusal} {'running' if worker else 'unfinished'}, and {why}. Let it finish, or {or_end}.")
    for name in filter(layout.is_amendment, store.folders(layout.WORK)):
        if worker := _worker_of(context, name):
            raise Busy(f"Nothing was removed: {worker} is extracting a wave's pages. Let it finish.")
    if context.machine.is_analysing():
        raise Busy("Nothing was removed: an analysis is running. Let it finish.")


def _worker_of(context: Context, wave: str) -> str | None:
    """Names a live process that works on a wave or an amendment, however damaged its records are."""
    store, machine = context.store, context.machine
    owners = [WavePart(store, machine, wave, shard).worker for shard in _shards_with_heads(store, wave)]
    with suppress(DamagedRecord):
        owners += [command.owner for command in open_commands(store, wave) if command.is_alive(machine, wave)]
    return next((owner.name for owner in owners if owner), None)


def _shards_with_heads(store: Store, wave: str) -> list[int | None]:
    numbers = (re.search(r"/shard-(\d+)\.json$", key) for key, _ in store.list(layout.heads(wave)))
    return [*(int(number[1]) for number in numbers if number), None]


def finish_removal(context: Context) -> None:
    """Completes what a killed command had committed. Raises `Busy` while one is at work."""
    if context.store.get(layout.head(layout.REMOVAL, layout.WHOLE_WAVE)) is not None:
        with _owning(context):
            pass


def await_removal(context: Context) -> None:
    """Returns when no command is changing the finished waves, and none has left them half changed."""
    has_told = False
    while True:
        try:
            return finish_removal(context)
        except Busy:
            if not has_told:
                log.warning("Waiting for a `forget`, `prune` or `delete` of this study to end.")
        has_told = True
        context.stop.wait(1)
        context.check_stop()


@contextmanager
def _owning(context: Context) -> Iterator[Lease]:
    store, machine, name = context.store, context.machine, layout.REMOVAL
    if worker := WavePart(store, machine, name, None).worker:
        raise Busy(f"{worker.name} is removing something from this study. Try again when it has ended.")
    owning = own(store, machine, name, layout.WHOLE_WAVE, command=None, setup=Setup(time.time(), {}, {}))
    with local_faults(context.study.state_folder), owning as lease:
        finish_transaction(store)
        try:
            yield lease
        finally:
            lease.update()
            finish_transaction(store)
        store.delete_prefix(layout.work(name))
    machine.forget(name)
