"""A command on a real terminal, which is then closed."""

import fcntl
import os
import pty
import select
import signal
import termios
import threading
from contextlib import contextmanager, suppress

import pytest


@contextmanager
def on_terminal(trial, *arguments, nohup=False):
    """Starts the command. The block's end closes its terminal: it gets SIGHUP, and its writes fail with EIO."""

    def adopt():
        fcntl.ioctl(1, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else signal.SIG_DFL)

    def read():
        with suppress(OSError):  # the command has ended
            while not closing.is_set():
                if select.select([window], [], [], 0.05)[0]:
                    os.read(window, 65536)

    (window, terminal), closing = pty.openpty(), threading.Event()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TERM", "xterm")
        process = trial.start(*arguments, output=terminal, preexec_fn=adopt)
    os.close(terminal)
    (reader := threading.Thread(target=read)).start()
    try:
        yield process
    finally:
        closing.set()
        reader.join()
        os.close(window)
