"""What the signals that a command gets ask of it."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from crawl_pipeline.stages.stopping import stop_signals

#: One Ctrl-C can arrive twice, when a wrapper such as make passes it on.
_ECHO_SECONDS = 0.1


class StopRequests:
    """The first signal asks for a clean stop, and a further one for a stop at once."""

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
def noting_hang_ups() -> Iterator[StopRequests]:
    """Keeps a closed terminal from killing this process: within the block and, after a stop, until it has exited."""
    stop, usual = StopRequests(), signal.getsignal(signal.SIGHUP)
    if signal.SIGHUP in stop_signals():
        signal.signal(signal.SIGHUP, stop.add)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN if stop else usual)
