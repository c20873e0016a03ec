"""The two ways to ask for a clean stop: a signal to one process, and a request in the store to a whole wave."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from crawl_pipeline.errors import CrawlPipelineError, Interrupted
from crawl_pipeline.stages.context import Context, tidy
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.commands import open_commands
from crawl_pipeline.storage.wave.machine import beating
from crawl_pipeline.storage.wave.parts import ShardPhase, read_parts
from crawl_pipeline.storage.wave.records import finished_wave, read_manifest, unfinished_pilots, unfinished_waves
from crawl_pipeline.storage.wave.stops import read_stop, request_stop

_REMIND_SECONDS = 15


def stop_signals() -> list[signal.Signals]:
    """Returns the signals that ask for a clean stop. A closed terminal's is among them, except under `nohup`."""
    is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if is_nohup else [signal.SIGHUP])]


@contextmanager
def handling_stop_signals(handler: Callable[..., object]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in stop_signals():
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def check_not_stopped(context: Context, wave: str) -> None:
    """Raises `Interrupted` if this process, or the whole wave, has been asked to stop."""
    is_ending = context.closing and layout.is_pilot(wave)  # which is how a pilot stops
    if not is_ending and read_stop(context.store, wave):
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


def request_stops(context: Context, wave: str | None, at: float) -> list[str]:
    """Asks this wave to stop, or else all that are unfinished and the pilots. Returns those that were asked."""
    store, waves = context.store, unfinished_waves(context.store)
    if wave is None:
        waves += unfinished_pilots(store)
    elif wave in waves:
        waves = [wave]
    else:
        finished_wave(store, wave)  # or it says which waves there are
        return []
    for name in waves:
        request_stop(store, name, at)
    return waves


def stop_waves(context: Context, wave: str | None, say: Callable[[str], None]) -> list[str]:
    """Stops what `request_stops` names, and waits for every worker. Returns the waves that are left unfinished."""
    if not (waves := request_stops(context, wave, time.time())):
        say(f"Wave {wave} is finished." if wave else f"No wave of {context.study.name} is under way.")
    for name in waves:
        _wait_for_workers(context, name, say)
        if read_manifest(context.store, name):  # it ended meanwhile, and the request is all that is left of its work
            tidy(context, name)
        if layout.is_pilot(name):
            say(f"The {layout.called(name)} is stopped.")
    return [name for name in waves if name in unfinished_waves(context.store)]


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
