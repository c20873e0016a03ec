"""Reading responses in a child process, so that one that crashes or hangs a parser costs only itself."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from crawl_pipeline.archive.reader import Record
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.pages.extraction import Candidate, Extracted, ExtractionSettings, Unread

#: Processor time, not wall time, so that a busy machine loses no page.
MAX_CPU_SECONDS = 60

Read = Callable[[Candidate, Record, Record | None, ExtractionSettings], Extracted]


class Isolated:
    """Calls `read` in a child, which ends when this process does."""

    def __init__(self, read: Read, cpu_seconds: float = MAX_CPU_SECONDS) -> None:
        self._setup = read, cpu_seconds
        self._child: subprocess.Popen[bytes] | None = None

    def __call__(
        self, candidate: Candidate, record: Record, dom: Record | None, rules: ExtractionSettings
    ) -> Extracted:
        # The first death may be somebody's `kill`, or the work of an earlier page.
        for _ in range(2):
            if self._child is None:
                self._start()
            try:
                answer = self._ask((candidate, record, dom, rules))
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                status = self.close()
            else:
                if isinstance(answer, Exception):
                    raise answer
                return answer
        if status == -signal.SIGPROF:
            return Unread("too_slow", f"not read after {self._setup[1]} s of processor time")
        return Unread("crash", signal.strsignal(-status) or "" if status < 0 else f"exit status {status}")

    def close(self) -> int:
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

    def _ask(self, question: object) -> Extracted | Exception:
        assert self._child and self._child.stdin and self._child.stdout
        pickle.dump(question, self._child.stdin)
        self._child.stdin.flush()
        answer: Extracted | Exception = pickle.load(self._child.stdout)
        return answer


def serve() -> None:
    """Answers the parent's questions, in the child."""
    questions, answers = sys.stdin.buffer, os.dup(1)
    os.dup2(2, 1)  # whatever a library prints must stay out of the answers
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), os.fdopen(answers, "wb") as out:
        read, cpu_seconds = pickle.load(questions)
        answer: Extracted | Exception = None
        while True:
            pickle.dump(answer, out)
            out.flush()
            question = pickle.load(questions)
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # unhandled, it ends even a parser that is stuck in C
            try:
                answer = read(*question)
            except (OSError, OwnFault) as error:
                answer = error
