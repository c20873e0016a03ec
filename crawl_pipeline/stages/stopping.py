"""Stopping a whole wave by a request in the store: making one, heeding it, and lifting it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from crawl_pipeline.errors import CrawlPipelineError, Interrupted
from crawl_pipeline.stages.context import Context, tidy
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.commands import open_commands
from crawl_pipeline.storage.wave.machine import beating
from crawl_pipeline.storage.wave.parts import ShardPhase, read_parts
from crawl_pipeline.storage.wave.records import finished_wave, read_manifest, unfinished_pilots, unfinished_waves
from crawl_pipeline.storage.wave.stops import lift_stop, read_stop, request_stop, stop_since
from crawl_pipeline.study import check_wave_name

_REMIND_SECONDS = 15


def lift_earlier_stop(context: Context, wave: str) -> None:
    """Lets the wave go on, if a person has asked for this work since it was stopped. Call it once the checks pass."""
    if context.asked_at is not None and not context.closing:
        lift_stop(context.store, wave, launched_at=context.asked_at)


def accept_start(context: Context, wave: str) -> None:
    """Lifts a stop from before this start, and passes on to the wave one that came while it was beginning."""
    lift_earlier_stop(context, wave)
    if context.asked_at is not None and (request := stop_since(context.store, None, context.asked_at)):
        request_stop(context.store, wave, request.at)


def check_not_stopped(context: Context, wave: str) -> None:
    """Raises `Interrupted` if this process or the whole wave is to stop. Closing fetches nothing, and so may go on."""
    if not context.closing and read_stop(context.store, wave):
        context.stop.set()
    context.check_stop()


@contextmanager
def heeding_stops(context: Context, wave: str) -> Iterator[None]:
    """Keeps looking for a request to stop. Enter it as a head's owner, so that `stop_waves` knows to wait."""

    def look() -> None:
        with suppress(CrawlPipelineError):  # the work meets the stop, or the same fault, for itself
            check_not_stopped(context, wave)

    check_not_stopped(context, wave)
    with beating(look, _look_seconds(context)):
        yield


def request_stops(store: Store, wave: str | None, at: float) -> list[str]:
    """Asks this wave or pilot to stop, or else all of them. Returns those that were found unfinished."""
    if wave is None:
        request_stop(store, None, at)  # first, so that a wave which is not listed yet finds it
    else:
        check_wave_name(wave.removeprefix(layout.PILOT_PREFIX))
    waves = [name for name in (*unfinished_waves(store), *unfinished_pilots(store)) if wave in (None, name)]
    if wave and not waves:
        finished_wave(store, wave)  # or it says which waves there are
    for name in waves:
        request_stop(store, name, at)
    return waves


def stop_waves(context: Context, wave: str | None, say: Callable[[str], None]) -> Iterator[str]:
    """Stops what `request_stops` names, and waits for every worker. Yields the waves that are left unfinished."""
    if not (waves := request_stops(context.store, wave, context.asked_at or time.time())):
        nothing = f"No wave of {context.study.name} is under way. One that is just being started stays stopped."
        say(f"The {layout.called(wave)} is finished." if wave else nothing)
    for name in waves:
        _wait_for_workers(context, name, say)
        if read_manifest(context.store, name):
            tidy(context, name)  # of the request
            say(f"The {layout.called(name)} has ended, and has its report.")
        elif layout.is_pilot(name):
            say(f"The {layout.called(name)} sends no more requests.")
        else:
            yield name


def _wait_for_workers(context: Context, wave: str, say: Callable[[str], None]) -> None:
    store, machine, told_at = context.store, context.machine, -float("inf")
    while read_stop(store, wave):
        owned = [part for part in read_parts(store, machine, wave) if part.worker]
        workers = {part.worker.name for part in owned if part.worker and part.phase != ShardPhase.SILENT}
        commands = (each for each in open_commands(store, wave) if each.is_alive(machine, wave))
        workers |= {each.owner.name for each in commands if time.time() < each.heartbeat + each.owner.lease}
        if not workers:
            for part in owned:
                say(f"The worker of {part.name} is suspended or stuck. It sends nothing, and stops if it wakes.")
            return
        if time.monotonic() > told_at + _REMIND_SECONDS:
            told_at = time.monotonic()
            say(f"{wave}: waiting for {', '.join(sorted(workers)[:10])} to finish what is in flight.")
        if context.stop.wait(_look_seconds(context) / 4):
            raise Interrupted(f"No longer waiting. Wave {wave} stops all the same.")
    if not read_manifest(store, wave):
        raise CrawlPipelineError(f"Wave {wave} was launched again while it was stopping, and goes on.")


def _look_seconds(context: Context) -> float:
    return 5 if context.store.is_remote else 1
