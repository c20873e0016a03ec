"""The signals that ask one process to stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

#: One Ctrl-C can arrive twice, when a wrapper such as make passes it on.
_ECHO_SECONDS = 0.1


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


class StopSignals:
    """The stop signals that have come. The first asks for a clean stop, and a further one for a stop at once."""

    def __init__(self) -> None:
        self._first: float | None = None
        self.at_once = False

    def __bool__(self) -> bool:
        return self._first is not None

    def add(self, number: int, *_: object) -> None:
        """Takes a signal. A closed terminal sends SIGHUP more than once, and nobody is there to be in a hurry."""
        if self._first is None:
            self._first = time.monotonic()
        elif number != signal.SIGHUP and time.monotonic() - self._first > _ECHO_SECONDS:
            self.at_once = True


@contextmanager
def noting_hang_ups() -> Iterator[StopSignals]:
    """Keeps a closed terminal from killing this process: within the block and, after a stop, until it has exited."""
    stop, usual = StopSignals(), signal.getsignal(signal.SIGHUP)
    if signal.SIGHUP in stop_signals():
        signal.signal(signal.SIGHUP, stop.add)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN if stop else usual)
