"""What the parents and children among our processes share."""

import ctypes
import os
import signal
import sys
import threading
import time

_PR_SET_PDEATHSIG = 1


def die_with(parent_id: int) -> None:
    """Makes this process end when its parent does."""

    def watch() -> None:
        while os.getppid() == parent_id:
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)

    # The kernel's way also ends a process that is suspended, or stuck in a library that holds the GIL.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=watch, daemon=True).start()


def describe_exit(code: int) -> str:
    """Says how a process ended, in words that follow its name."""
    if code >= 0:
        return f"exited with {code}"
    name = {number.value: number.name for number in signal.Signals}.get(-code, f"signal {-code}")
    return f"was killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")
