"""Running a parser in a child process, so that an input that crashes or hangs it costs only itself."""

import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, ParamSpec, TypeVar

from crawl_pipeline.errors import OwnFault

P = ParamSpec("P")
T = TypeVar("T")


class ParserDied(Exception):
    """The child ended before it had answered."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


class Isolated(Generic[P, T]):
    """Calls `read` in a child, which starts with the first call and ends when this process does.

    The limit is on processor time, not wall time, so that a busy machine loses no page.
    """

    def __init__(self, read: Callable[P, T], cpu_seconds: float, memory: int | None = None) -> None:
        self._setup = read, cpu_seconds, memory
        self._forget_child()
        os.register_at_fork(after_in_child=self._forget_child)

    def _forget_child(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._lock:
            for _ in range(2):  # The first death may be somebody's `kill`, or the work of an earlier page.
                if self._child is None:
                    self._start()
                try:
                    answer: T | Exception = self._ask((args, kwargs))
                except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                    if (status := self.close()) == -signal.SIGPROF:
                        raise ParserDied("too_slow", f"not read after {self._setup[1]} s of processor time") from None
                except BaseException:
                    self.close()  # or else the next question would get this one's answer
                    raise
                else:
                    if isinstance(answer, Exception):
                        raise answer
                    return answer
        raise ParserDied("crash", signal.strsignal(-status) or "" if status < 0 else f"exit status {status}")

    def close(self) -> int:
        with self._lock:
            child, self._child = self._child, None
        if child is None:
            return 0
        child.kill()
        child.communicate()
        return child.returncode

    def _start(self) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the parent
        )
        try:
            self._ask(self._setup)
        except (BrokenPipeError, EOFError):  # or else every page would get the blame
            raise OwnFault(f"The process that reads pages did not start (exit status {self.close()}).") from None

    def _ask(self, question: object) -> Any:
        assert self._child and self._child.stdin and self._child.stdout
        pickle.dump(question, self._child.stdin)
        self._child.stdin.flush()
        return pickle.load(self._child.stdout)


def serve() -> None:
    """Answers the parent's questions, in the child."""
    questions, answers = sys.stdin.buffer, os.dup(1)
    os.dup2(2, 1)  # whatever a library prints must stay out of the answers
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), os.fdopen(answers, "wb") as out:
        read, cpu_seconds, memory = pickle.load(questions)
        if memory:
            with suppress(ValueError, OSError):  # macOS has no such limit
                resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        answer = None
        while True:
            pickle.dump(answer, out)
            out.flush()
            args, kwargs = pickle.load(questions)
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # unhandled, it ends even a parser that is stuck in C
            try:
                answer = read(*args, **kwargs)
            except (OSError, OwnFault) as error:
                answer = error
