"""Giving a sign of life from a thread, however busy the work keeps its own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def beating(beat: Callable[[], None], interval: float) -> Iterator[None]:
    """Calls `beat` every `interval` seconds, and never after the block has ended. An error in it ends the beats."""
    ended = threading.Event()

    def keep_beating() -> None:
        while not ended.wait(interval):
            beat()

    thread = threading.Thread(target=keep_beating, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
