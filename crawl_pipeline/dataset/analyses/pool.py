"""Spreading captures over child processes, so that one which crashes or hangs an analysis costs only itself."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import NamedTuple

from crawl_pipeline.archive.capture import Capture, stored_size
from crawl_pipeline.dataset.analyses import child
from crawl_pipeline.dataset.analyses.child import Analysed, Batch, ChildAnswer
from crawl_pipeline.dataset.analyses.columns import ColumnTypes
from crawl_pipeline.errors import BadInput
from crawl_pipeline.processes import describe_exit
from crawl_pipeline.study.code import UserCode

#: An analysis that hangs or crashes on so many captures, and has got through none, is given up.
MOST_DEATHS = 20
#: Importing a file, with the libraries and models that it loads, may take this many times as long as a capture.
_LOAD_FACTOR, _LEAST_LOAD_SECONDS = 4, 120
_TICK = 0.2
_BATCH_CAPTURES, _BATCH_BYTES = 200, 4_000_000


class Launch(NamedTuple):
    """What a child is started with."""

    code: UserCode
    folder: Path  #: its working folder
    timeout: float  #: for one capture


def check_loads(launch: Launch, check_stop: Callable[[], None]) -> None:
    """Raises `BadInput` unless the code can be imported."""
    for _ in _answers(launch, iter([]), 1, check_stop):
        pass


def analyse_captures(
    launch: Launch, captures: Iterable[Capture], total: int, check_stop: Callable[[], None]
) -> Iterator[ChildAnswer]:
    """Yields what became of each of the `total` captures, in no particular order."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    size = max(1, min(_BATCH_CAPTURES, total // (8 * cores)))
    return _answers(launch, _batches(captures, size), max(1, min(cores, total)), check_stop)


def _batches(captures: Iterable[Capture], size: int) -> Iterator[list[Capture]]:
    batch, held = list[Capture](), 0
    for capture in captures:
        batch.append(capture)
        held += stored_size(capture)
        if len(batch) == size or held > _BATCH_BYTES:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def _answers(
    launch: Launch, batches: Iterator[list[Capture]], count: int, check_stop: Callable[[], None]
) -> Iterator[ChildAnswer]:
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(_Worker(launch))) for _ in range(count)]
        looked_at = time.monotonic()
        while busy := [worker for worker in workers if worker.keep_busy(batches)]:
            check_stop()
            ready = wait([worker.pipe for worker in busy], _TICK)
            # A longer round means that this process was suspended or waited for the store, which is no child's fault.
            elapsed, looked_at = min(time.monotonic() - looked_at, 5 * _TICK), time.monotonic()
            for worker in busy:
                if answer := worker.listen() if worker.pipe in ready else worker.note_silence(elapsed):
                    yield answer
            if not any(each.survived for each in workers) and sum(each.deaths for each in workers) >= MOST_DEATHS:
                cause = next(each.last_death for each in workers if each.deaths)
                raise BadInput(f"{launch.code.setting} has died on each of its first {MOST_DEATHS} captures: {cause}.")


class _Worker:
    """One child at a time, and the captures that it has yet to answer for.

    After a death those are given to a new child one by one. So a capture is blamed only when it is known to be the
    cause, and never for the first death, which may be somebody's `kill` or the work of an earlier capture.
    """

    def __init__(self, launch: Launch) -> None:
        self._launch, self._batch = launch, Batch([], one_by_one=False)
        self._is_loaded, self._silence = False, 0.0
        self.survived, self.deaths, self.last_death = False, 0, ""
        self._start()

    def keep_busy(self, batches: Iterator[list[Capture]]) -> bool:
        """Hands out a batch if the child has none, and says whether it owes an answer."""
        if self._is_loaded and not self._batch.captures:
            self._batch = Batch(next(batches, []), one_by_one=False)
            self._send_batch()
        return not self._is_loaded or bool(self._batch.captures)

    def listen(self) -> ChildAnswer | None:
        try:
            answer: ChildAnswer | BadInput = self.pipe.recv()
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            return self._died(f"its process {describe_exit(self.close())}")
        if isinstance(answer, BadInput):
            raise answer
        self._silence, self.survived = 0.0, self.survived or bool(answer.analysed)
        del self._batch.captures[: len(answer.analysed)]
        if not self._is_loaded:
            self._is_loaded = True
            self._send_batch()
        return answer

    def note_silence(self, seconds: float) -> ChildAnswer | None:
        self._silence += seconds
        timeout = self._launch.timeout
        limit = timeout if self._is_loaded else max(_LOAD_FACTOR * timeout, _LEAST_LOAD_SECONDS)
        if self._silence <= limit:
            return None
        self.close()
        return self._died(f"it was still at work after {limit:g} s (see operations.analysis_timeout)")

    def close(self) -> int:
        """Ends the child, with whatever it has started, and returns its exit status."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self.pipe.close()
        return self._process.wait()

    def _died(self, cause: str) -> ChildAnswer | None:
        code, captures, blamed = self._launch.code, self._batch.captures, None
        if not self._is_loaded:
            raise BadInput(f"{code.setting}: cannot load {code.path.name}: {cause}.")
        if self._batch.one_by_one:
            self.deaths, self.last_death = self.deaths + 1, cause
            blamed = ChildAnswer([Analysed(captures.pop(0).url_id, 0, b"", cause)], ColumnTypes(), [])
        self._batch, self._is_loaded, self._silence = Batch(captures, one_by_one=True), False, 0.0
        self._start()
        return blamed

    def _start(self) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            serve = f"from {child.__name__} import serve; serve({theirs.fileno()}, {os.getpid()})"
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-B", "-P", "-c", serve],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what an analysis prints is no result of the command
                pass_fds=[theirs.fileno()],
                cwd=self._launch.folder,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the parent
            )
        self._send(self._launch.code)

    def _send_batch(self) -> None:
        if self._batch.captures:
            self._send(self._batch)

    def _send(self, message: UserCode | Batch) -> None:
        with suppress(ConnectionError):  # `listen` finds out why
            self.pipe.send(message)
