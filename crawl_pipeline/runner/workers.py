"""The processes that run steps."""

import ctypes
import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import dagster as dg
from sqlalchemy.exc import OperationalError

from crawl_pipeline.assets.abandoned import fail_abandoned_runs
from crawl_pipeline.assets.names import COMMAND_TAG, STUDY_TAG, WAVE_TAG, Names
from crawl_pipeline.assets.running import StageFailure
from crawl_pipeline.assets.study import study_definitions
from crawl_pipeline.cli.arguments import open_study
from crawl_pipeline.errors import CrawlPipelineError, Interrupted
from crawl_pipeline.resources.presence import present
from crawl_pipeline.resources.study import StudyResource
from crawl_pipeline.runner.instance import open_instance
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.planner import Step
from crawl_pipeline.storage.store.disk import local_faults

__all__ = ["execute_step", "fail_abandoned_runs"]

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PR_SET_PDEATHSIG = 1


def execute_step(instance: dg.DagsterInstance, context: Context, wave: str, step: Step) -> None:
    """Raises what the stage raised, except `NotDue` and `Busy`, which the planner knows of."""
    study, names = context.study, Names(context.study)
    resource = StudyResource(
        file=str(study.file), closing=context.closing, longest_sleep=context.longest_sleep, run=context.run
    )
    names.add_wave(instance, wave)
    job = study_definitions(study, resource).resolve_job_def(names.job(step.job))
    run_id = str(uuid.uuid4())
    with local_faults(study.state_folder), present(instance, study, run_id):
        try:
            job.execute_in_process(
                instance=instance,
                run_id=run_id,
                partition_key=names.partition(wave, step),
                run_config=_QUIET,
                tags={STUDY_TAG: study.name, WAVE_TAG: wave, COMMAND_TAG: "close" if context.closing else "run"},
            )
        except dg.DagsterExecutionInterruptedError:
            raise Interrupted("Stopped on request.") from None
        except StageFailure as failure:
            raise failure.error from None


@dataclass
class Ending:
    """With none of the three set, the step went well."""

    process: str = ""
    error: CrawlPipelineError | None = None
    bug: str | None = None
    crash: str | None = None


class Workers:
    def __init__(self, context: Context, wave: str, instance: Path, say: Callable[[str], None]) -> None:
        self._say = say
        self._task = _Task(context.study.file, wave, instance, context.run, context.closing, context.longest_sleep)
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

    def start(self, step: Step) -> None:
        ours, theirs = self._processes.Pipe(duplex=False)
        process = self._processes.Process(target=self._task.run, args=(step, theirs, os.getpid()))
        # Until it has its own, a forked worker has this process's handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            process.start()
            self._running[step] = process, ours
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            theirs.close()

    def signal(self, number: int) -> None:
        """Safe in a signal handler."""
        for process, _ in self._running.values():
            if process.pid and process.is_alive():
                with suppress(ProcessLookupError):
                    os.kill(process.pid, number)

    def wait(self, seconds: float, until: Callable[[], bool] = bool) -> list[tuple[Step, Ending]]:
        """Pass on what the workers say, and return as soon as any have ended."""
        deadline, ended = time.monotonic() + seconds, list[tuple[Step, Ending]]()
        while not ended and not until() and time.monotonic() < deadline:
            wait([pipe for _, pipe in self._running.values()], 0.1)
            ended = [(step, ending) for step in list(self._running) if (ending := self._listen(step))]
        return ended

    def _listen(self, step: Step) -> Ending | None:
        process, pipe = self._running[step]
        alive, ending = process.is_alive(), None
        with suppress(EOFError, OSError):
            while ending is None and pipe.poll():
                message = pipe.recv()
                if isinstance(message, Ending):
                    ending = message
                else:
                    self._say(f"{step}: {message}")
        if alive and ending is None:
            return None
        process.join()
        pipe.close()
        del self._running[step]
        ending = ending or Ending(crash=_describe_exit(process.exitcode or 0))
        return replace(ending, process=f"{socket.gethostname()}:{process.pid}")


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"the worker exited with {code}"
    name = {number.value: number.name for number in signal.Signals}.get(-code, f"signal {-code}")
    return f"the worker was killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")


@dataclass(frozen=True)
class _Task:
    file: Path
    wave: str
    instance: Path
    run_id: str | None
    closing: bool
    longest_sleep: float

    def run(self, step: Step, parent: Connection, parent_id: int) -> None:
        _die_with(parent_id)
        for number in STOP_SIGNALS:  # a stage listens for them while it runs
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        logging.getLogger("crawl_pipeline").addHandler(_Relay(parent))
        ending = Ending()
        try:
            context = replace(
                open_study(self.file), run=self.run_id, closing=self.closing, longest_sleep=self.longest_sleep
            )
            with instance_faults(self.instance), open_instance(self.instance) as instance:
                execute_step(instance, context, self.wave, step)
        except CrawlPipelineError as error:
            ending.error = error
        except BaseException:
            ending.bug = traceback.format_exc(limit=-6)
        parent.send(ending)
        os._exit(0)  # everything is committed; unloading the libraries would only take time


class _Relay(logging.Handler):
    def __init__(self, parent: Connection) -> None:
        super().__init__(logging.WARNING)
        self._parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        self._parent.send(self.format(record))


@contextmanager
def instance_faults(folder: Path) -> Iterator[None]:
    """Dagster's records are on a disk too, and may be the first to find it full."""
    with local_faults(folder):
        try:
            yield
        except OperationalError as error:
            raise OSError(str(error.orig)) from error


def _die_with(parent_id: int) -> None:
    def watch() -> None:
        while os.getppid() == parent_id:
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)

    # The kernel's way also ends a worker that is suspended, or stuck in a library that holds the GIL.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=watch, daemon=True).start()
