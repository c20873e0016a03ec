"""The pool of processes on this machine. Each runs one step's assets, recorded in the Dagster instance."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import dagster as dg

from crawl_pipeline.assets.location import study_definitions
from crawl_pipeline.assets.names import Names, Tag
from crawl_pipeline.assets.running import StageFailure
from crawl_pipeline.errors import CrawlPipelineError, Interrupted
from crawl_pipeline.processes import describe_exit, die_with
from crawl_pipeline.resources.presence import present
from crawl_pipeline.runner.instance import open_instance
from crawl_pipeline.signals import stop_signals
from crawl_pipeline.stages.planner import FailureKind, Step
from crawl_pipeline.storage.wave.machine import Machine
from crawl_pipeline.study import load_study

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass(frozen=True)
class Assignment:
    """What all the workers of one command are told."""

    study_file: Path
    wave: str
    instance: Path
    command: str  #: its id
    closing: bool
    renders: bool = False


@dataclass
class WorkerExit:
    """How a worker ended. Without a `failure`, its step went well."""

    failure: FailureKind | None = None
    error: CrawlPipelineError | None = None  #: the failure, for the user
    process: str = ""


class Workers:
    """The running workers, by their step. What they log goes to `say`."""

    def __init__(self, assignment: Assignment, say: Callable[[str], None]) -> None:
        self._assignment, self._say = assignment, say
        # Forking saves importing Dagster again. It is safe while this process has used neither threads nor Polars.
        self._processes = (
            multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
        )
        # Workers share this process's memory for as long as their collector leaves it alone.
        gc.freeze()
        self._running: dict[Step, tuple[BaseProcess, Connection]] = {}

    def __len__(self) -> int:
        return len(self._running)

    def __contains__(self, step: Step) -> bool:
        return step in self._running

    @property
    def pids(self) -> list[int]:
        return [process.pid for process, _ in self._running.values() if process.pid]

    def start(self, step: Step) -> None:
        ours, theirs = self._processes.Pipe(duplex=False)
        process = self._processes.Process(target=_work, args=(self._assignment, step, theirs, os.getpid()))
        # Until it has its own, a forked worker has this process's handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*stop_signals(), signal.SIGTSTP])
        try:
            process.start()
            self._running[step] = process, ours
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()

    def signal(self, number: int) -> None:
        """Sends a signal to every worker. It is safe in a signal handler."""
        for process, _ in self._running.values():
            if process.pid and process.is_alive():
                with suppress(ProcessLookupError):
                    os.kill(process.pid, number)

    def suspend_with_parent(self, *_: object) -> None:
        """Handles Ctrl-Z, which does not reach a worker that has left the terminal's process group."""
        self.signal(signal.SIGSTOP)
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        self.signal(signal.SIGCONT)

    def wait(self, seconds: float, until: Callable[[], bool] = bool) -> list[tuple[Step, WorkerExit]]:
        """Passes on what the workers say, and returns as soon as any have ended."""
        deadline, ended = time.monotonic() + seconds, list[tuple[Step, WorkerExit]]()
        while not ended and not until() and time.monotonic() < deadline:
            wait([pipe for _, pipe in self._running.values()], 0.1)
            ended = [(step, ending) for step in list(self._running) if (ending := self._listen(step))]
        return ended

    def _listen(self, step: Step) -> WorkerExit | None:
        process, pipe = self._running[step]
        alive, ending = process.is_alive(), None
        with suppress(EOFError, OSError):
            while ending is None and pipe.poll():
                message = pipe.recv()
                if isinstance(message, WorkerExit):
                    ending = message
                else:
                    self._say(f"{step}: {message}")
        if alive and ending is None:
            return None
        process.join()
        pipe.close()
        del self._running[step]
        crash = CrawlPipelineError(f"the worker {describe_exit(process.exitcode or 0)}")
        ending = ending or WorkerExit(FailureKind.CRASH, crash)
        return replace(ending, process=f"{socket.gethostname()}:{process.pid}")


def _work(assignment: Assignment, step: Step, parent: Connection, parent_id: int) -> None:
    die_with(parent_id)
    if assignment.renders:  # a terminal signals its whole process group, and Playwright would close the browsers
        os.setpgid(0, 0)
    for number in stop_signals():  # a stage listens for them while it runs
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    logging.getLogger("crawl_pipeline").addHandler(_Relay(parent))
    ending = WorkerExit()
    try:
        execute_step(assignment, step)
    except CrawlPipelineError as error:
        ending = WorkerExit(FailureKind.ERROR, error)
    except BaseException:
        ending = WorkerExit(FailureKind.BUG, CrawlPipelineError(traceback.format_exc(limit=-6)))
    parent.send(ending)
    os._exit(0)  # everything is committed; unloading the libraries would only take time


def execute_step(assignment: Assignment, step: Step) -> None:
    """Runs a step's job in this process. Raises what a stage raised, except `NotDue` and `Busy`."""
    study, wave, run_id = load_study(assignment.study_file), assignment.wave, str(uuid.uuid4())
    names = Names(study)
    job = study_definitions(study).resolve_job_def(names.job(step.job))
    tags = {Tag.STUDY: study.name, Tag.WAVE: wave, Tag.COMMAND: "close" if assignment.closing else "run"}
    with (
        open_instance(assignment.instance) as instance,
        present(instance, Machine(study), run_id, assignment.command) as presence,
    ):
        names.add_wave(instance, wave)
        try:
            job.execute_in_process(
                instance=instance,
                run_id=run_id,
                partition_key=names.partition(wave, step),
                run_config=_QUIET,
                tags=tags | presence.tags(),
            )
        except dg.DagsterExecutionInterruptedError:
            raise Interrupted("Stopped on request.") from None
        except StageFailure as failure:
            raise failure.error from None


class _Relay(logging.Handler):
    def __init__(self, parent: Connection) -> None:
        super().__init__(logging.WARNING)
        self._parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        self._parent.send(self.format(record))
