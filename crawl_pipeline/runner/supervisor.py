"""Carrying a wave to its end on this machine: ask the planner what is due, and give each step a process."""

import os
import shlex
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Protocol

from crawl_pipeline.assets.runs import fail_abandoned_runs
from crawl_pipeline.errors import BadInput, Busy, CrawlPipelineError, Interrupted
from crawl_pipeline.policy.pacing import SHORT_SLEEP
from crawl_pipeline.runner.capacity import capacity_now
from crawl_pipeline.runner.instance import instance_folder, open_instance
from crawl_pipeline.runner.workers import Assignment, WorkerExit, Workers
from crawl_pipeline.signals import StopSignals, noting_hang_ups, stop_signals
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.effort import read_effort
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.stages.planner import (
    REPORT,
    SEEDS,
    Failure,
    FailureKind,
    Plan,
    Step,
    StepState,
    plan_steps,
    plan_wave,
    room_for_workers,
)
from crawl_pipeline.stages.stopping import accept_start
from crawl_pipeline.storage.store.disk import check_room, local_faults
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.commands import Command, running_command
from crawl_pipeline.storage.wave.lease import record_death
from crawl_pipeline.storage.wave.records import read_manifest, read_start
from crawl_pipeline.storage.wave.stops import read_stop

#: Seconds that a second Ctrl-C leaves for recording the stop.
_LAST_SECONDS = 3


class Display(Protocol):
    """Where the supervisor shows a wave's progress. It must start no thread, so that workers can still be forked."""

    def say(self, text: str) -> None: ...

    def refresh(self) -> None: ...


def supervise(context: Context, wave: str, workers: int | None, display: Display) -> CrawlPipelineError | None:
    """Runs a wave until it is published, or raises. Returns the error of what follows that, such as its comparison."""
    study = context.study
    with ExitStack() as stack:
        stack.enter_context(local_faults(study.state_folder))
        stack.callback(signal.alarm, 0)
        stop = stack.enter_context(noting_hang_ups())  # for as long as the command has a record to keep
        command = stack.enter_context(running_command(context.store, context.machine, wave, current_setup(study)))
        if not read_start(context.store, wave):  # later stages look for themselves, once they have cleared up
            check_room(context.store, study.state_folder, reserve=study.operations.min_free_disk)
        context = replace(context, command=command.id, longest_sleep=SHORT_SLEEP)
        supervisor = _Supervisor(context, wave, command, display, workers, stop)
        for number, handler in supervisor.signal_handlers().items():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        return supervisor.carry()


class _Supervisor:
    """Does for one command what the sensor and the run queue do for Dagster: it starts what is due and has room."""

    def __init__(
        self, context: Context, wave: str, command: Command, display: Display, size: int | None, stop: StopSignals
    ) -> None:
        self._context, self._wave, self._command, self._display, self._size = context, wave, command, display, size
        self._stop = stop
        self._asked_at = context.asked_at or time.time()
        self._next_up: list[Step] = []  # due, and without a worker
        self._attempts_at_start: dict[Step, int] = {}
        self._failures: dict[Step, list[Failure]] = {}
        self._errors: dict[Step, CrawlPipelineError] = {}  # of the steps whose last try failed
        self._told: set[str] = set()
        self._checked = False
        self._instance = instance_folder(context.study.state_folder)
        renders = context.study.render != "never"
        assignment = Assignment(context.study.file, wave, self._instance, command.id, context.closing, renders)
        self._workers = Workers(assignment, display.say)
        self._file = shlex.quote(os.path.relpath(context.study.file))
        self._resume = f"To resume: crawl-pipeline {'close' if context.closing else 'run'} {self._file} --wave {wave}"
        self._uncompared = f"Wave {wave} is published, but was not checked and compared with the wave before."
        self._compare = f"crawl-pipeline compare {self._file} EARLIER_WAVE {wave}"

    def signal_handlers(self) -> dict[signal.Signals, Callable[..., None]]:
        return {
            **dict.fromkeys(stop_signals(), self._on_stop_signal),
            signal.SIGTSTP: self._workers.suspend_with_parent,
        }

    def carry(self) -> CrawlPipelineError | None:
        self._fail_abandoned_runs()
        try:
            plan = self._work()
        finally:
            self._stop_workers()
        if plan is None and read_manifest(self._context.store, self._wave):
            return Interrupted(f"Stopped. {self._uncompared} To compare it: {self._compare}")
        if plan is None:
            raise Interrupted(f"Stopped. Nothing is lost. {self._resume}")
        if plan.is_finished:
            return None
        failed = [*plan.given_up, *plan.backing_off]
        error = self._errors[failed[0]]
        if (count := plan.given_up.get(failed[0], 0)) > 1 and not isinstance(error, BadInput):
            error = CrawlPipelineError(f"{failed[0]} failed {count} times: {error}")
        if read_manifest(self._context.store, self._wave):
            return CrawlPipelineError(f"{error}\n{self._uncompared} Mend the cause, then run: {self._compare}")
        if isinstance(error, BadInput):
            raise error
        steps = ", ".join(map(str, failed))
        raise CrawlPipelineError(f"{error}\nWave {self._wave} is unfinished ({steps} failed). {self._resume}")

    def _work(self) -> Plan | None:
        """Returns the last plan, or None after a signal."""
        while not self._stop:
            plan = self._plan()
            # With nothing else to do, a command does not sit through a back-off: it ends, and names the cause.
            has_failed = (plan.given_up or plan.backing_off) and not (plan.due or plan.waiting)
            if not self._workers and (plan.is_finished or has_failed):
                return plan
            self._next_up = [step for step in plan.due if step not in self._workers]
            while self._may_start():
                self._workers.start(step := self._next_up.pop(0))
                self._attempts_at_start[step] = plan.due[step]
            self._tell(plan)
            ended = self._workers.wait(1.0, until=lambda: bool(self._stop) or self._may_start())
            self._heed_stop_request()
            for step, ending in ended:
                self._ended(step, ending)
            self._command.beat()
            self._display.refresh()
        return None

    def _heed_stop_request(self) -> None:
        request = read_stop(self._context.store, self._wave)
        has_lifted = self._checked and not self._context.closing  # whatever was there before this command
        if request and not self._stop and (has_lifted or request.is_later_than(self._asked_at)):
            self._display.say("The wave has been asked to stop.")
            self._stop.add(signal.SIGTERM)

    def _plan(self) -> Plan:
        plan = plan_wave(self._context, self._wave, self._failures, reported=REPORT not in self._errors)
        if self._checked or plan.is_finished:
            return plan
        # A wave that is resumed begins with its seeds too, since that stage checks the list and the settings.
        return plan_steps({SEEDS: StepState()}, self._failures, self._context.study.operations, time.time())

    def _may_start(self) -> bool:
        if not self._next_up:
            return False
        efforts = [read_effort(self._context.machine.effort(pid)) for pid in self._workers.pids]
        return room_for_workers(efforts, capacity_now(self._size)) > 0

    def _ended(self, step: Step, ending: WorkerExit) -> None:
        store, error = self._context.store, ending.error
        if ending.failure == FailureKind.CRASH:
            asked = self._stop.at_once
            cause, part = "stopped at once on request" if asked else str(error), layout.part_name(step.shard)
            machine = self._context.machine
            record_death(store, machine, self._wave, part, process=ending.process, cause=cause, crashed=not asked)
            self._fail_abandoned_runs()
        if self._stop or isinstance(error, Busy):
            return
        # `close` is the way out for a wave whose list or settings no longer pass the checks.
        if step == SEEDS and self._context.closing and isinstance(error, BadInput) and read_start(store, self._wave):
            error = None
        if ending.failure and error:
            self._failures.setdefault(step, []).append(
                Failure(ending.failure, time.time(), self._attempts_at_start[step])
            )
            self._errors[step] = error
            if ending.failure != FailureKind.ERROR:  # `_tell` says that, unless it is the command's last word
                self._display.say(f"The worker for {step} failed: {error}")
            return
        self._errors.pop(step, None)
        self._failures.pop(step, None)
        if step == SEEDS:
            self._checked = True
            self._command.accept()
            accept_start(self._context, self._wave)
            self._heed_stop_request()

    def _tell(self, plan: Plan) -> None:
        others = {step: owner for step, owner in plan.owned.items() if step not in self._workers}
        news = [f"{owner} is working on {step}; waiting for it." for step, owner in others.items()]
        news += [f"Work on {step} has stopped: {self._errors[step]}" for step in (*plan.given_up, *plan.backing_off)]
        for line in news:
            if line not in self._told:
                self._told.add(line)
                self._display.say(line)

    def _stop_workers(self) -> None:
        if self._workers and self._stop:
            self._display.say("Finishing the requests in flight. Press Ctrl-C again to stop at once.")
        while self._workers:
            self._signal_workers()  # again and again, because a worker that is between two stages does not listen
            for step, ending in self._workers.wait(0.2):
                with suppress(CrawlPipelineError):  # the store may be the very reason for stopping
                    self._ended(step, ending)

    def _on_stop_signal(self, number: int, *_: object) -> None:
        """Tells the workers itself, since this process may be waiting for a store that does not answer."""
        was_at_once = self._stop.at_once
        self._stop.add(number)
        self._signal_workers()
        if self._stop.at_once and not was_at_once:
            signal.signal(signal.SIGALRM, self._leave)
            signal.alarm(_LAST_SECONDS)

    def _signal_workers(self) -> None:
        self._workers.signal(signal.SIGKILL if self._stop.at_once else signal.SIGTERM)

    def _leave(self, *_: object) -> None:
        with suppress(OSError):  # the terminal may be gone
            os.write(sys.stderr.fileno(), f"Stopped. Nothing is lost. {self._resume}\n".encode())
        os._exit(Interrupted.exit_status)

    def _fail_abandoned_runs(self) -> None:
        with open_instance(self._instance) as instance:
            fail_abandoned_runs(instance, self._context)
