"""Carrying a wave to its end on this machine: ask the planner what is due, and give each step a process."""

import os
import shlex
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace

from crawl_pipeline.cli.progress import ProgressDisplay
from crawl_pipeline.crawl.frontier import CRASHES_BEFORE_ALONE
from crawl_pipeline.errors import BadInput, Busy, CrawlPipelineError, Interrupted
from crawl_pipeline.resources.reuse import reuse_engines_and_migrations
from crawl_pipeline.runner.instance import instance_folder, open_instance
from crawl_pipeline.runner.workers import STOP_SIGNALS, Ending, Workers, fail_abandoned_runs, instance_faults
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.stages.planner import Job, Plan, Step, plan_wave
from crawl_pipeline.storage.store.disk import check_room, local_faults
from crawl_pipeline.storage.wave.commands import Command, running_command
from crawl_pipeline.storage.wave.heads import read_head
from crawl_pipeline.storage.wave.lease import record_death
from crawl_pipeline.storage.wave.records import read_start

#: A worker that sleeps until its next pass keeps another shard waiting, so it may not sleep long.
_LONGEST_SLEEP = 10.0
#: Seconds that a second Ctrl-C leaves for recording the stop.
_LAST_SECONDS = 3


def drive(context: Context, wave: str, workers: int | None, *, closing: bool) -> None:
    """Returns when the wave is published, and raises if it is not."""
    study = context.study
    reuse_engines_and_migrations()
    with ExitStack() as stack:
        stack.enter_context(local_faults(study.state_folder))
        stack.callback(signal.alarm, 0)
        run = stack.enter_context(running_command(context.store, context.machine, wave, current_setup(study)))
        if not read_start(context.store, wave):  # later stages look for themselves, once they have cleared up
            check_room(context.store, study.state_folder, reserve=study.operations.min_free_disk)
        context = replace(context, run=run.id, closing=closing, longest_sleep=_LONGEST_SLEEP)
        display = stack.enter_context(ProgressDisplay(context, wave))
        driver = _Driver(context, wave, run, display, workers or max(os.cpu_count() or 1, 4))
        for number in STOP_SIGNALS:
            stack.callback(signal.signal, number, signal.signal(number, driver.on_signal))
        driver.drive()


class _Driver:
    def __init__(self, context: Context, wave: str, run: Command, display: ProgressDisplay, size: int) -> None:
        self._context, self._wave, self._run, self._display, self._size = context, wave, run, display, size
        self._signals: list[float] = []
        self._failures: Counter[tuple[Step, int]] = Counter()
        self._given_up: dict[Step, CrawlPipelineError] = {}
        self._told: set[str] = set()
        self._checked = False
        self._instance = instance_folder(context.study.state_folder)
        self._workers = Workers(context, wave, self._instance, display.say)
        file = shlex.quote(os.path.relpath(context.study.file))
        self._resume = f"To resume: crawl-pipeline {'close' if context.closing else 'run'} {file} --wave {wave}"

    def on_signal(self, *_: object) -> None:
        """It tells the workers itself, since this process may be waiting for a store that does not answer."""
        # One Ctrl-C can arrive twice, when a wrapper such as make passes it on.
        if not self._signals or time.monotonic() - self._signals[-1] > 0.1:
            self._signals.append(time.monotonic())
        self._signal_workers()
        if len(self._signals) == 2:
            signal.signal(signal.SIGALRM, self._leave)
            signal.alarm(_LAST_SECONDS)

    def drive(self) -> None:
        self._fail_abandoned_runs()
        try:
            finished = self._work()
        finally:
            self._stop_workers()
        if finished:
            return
        if self._signals:
            raise Interrupted(f"Stopped. Nothing is lost. {self._resume}")
        error = next(iter(self._given_up.values()))
        if isinstance(error, BadInput):
            raise error
        failed = ", ".join(map(str, self._given_up))
        raise CrawlPipelineError(f"{error}\nWave {self._wave} is unfinished ({failed} failed). {self._resume}")

    def _work(self) -> bool:
        while not self._signals:
            plan = plan_wave(self._context, self._wave)
            if not self._checked and not plan.finished:  # also on resuming, where it checks the list and settings
                plan = Plan(due=[Step(Job.SEEDS)])
            due = [step for step in plan.due if step not in self._given_up and step not in self._workers]
            if not self._workers and (plan.finished or (self._given_up and not (due or plan.waiting))):
                return plan.finished
            for step in due[: self._size - len(self._workers)]:
                self._workers.start(step)
            self._tell(plan)
            self._tick()
        return False

    def _tick(self) -> None:
        for step, ending in self._workers.wait(1.0, until=lambda: bool(self._signals)):
            self._ended(step, ending)
        self._run.beat()
        self._display.refresh()

    def _ended(self, step: Step, ending: Ending) -> None:
        if ending.crash:
            asked = len(self._signals) > 1
            cause = "stopped at once on request" if asked else ending.crash
            store, machine = self._context.store, self._context.machine
            record_death(store, machine, self._wave, step.part, process=ending.process, cause=cause, crashed=not asked)
            self._fail_abandoned_runs()
        if self._signals or isinstance(ending.error, Busy):
            return
        if step.job == Job.SEEDS and self._may_go_on(ending):
            self._checked = True
            self._run.accept()
        elif ending.error:  # it names a cause that trying again at once would not mend
            self._given_up[step] = ending.error
        elif ending.crash or ending.bug:
            self._failed(step, ending)

    def _may_go_on(self, seeds: Ending) -> bool:
        if self._context.closing and isinstance(seeds.error, BadInput):
            # `close` is the way out for a wave whose list or settings no longer pass the checks.
            return read_start(self._context.store, self._wave) is not None
        return not (seeds.error or seeds.crash or seeds.bug)

    def _failed(self, step: Step, ending: Ending) -> None:
        """Failures count only while they come at the same point: a month's crawl may meet many."""
        progress = read_head(self._context.store, self._wave, step.part).progress
        point, cause = (step, sum(progress.attempts.values()) if progress else 0), ending.crash or ending.bug
        self._failures[point] += 1
        # A page that kills its worker takes several crashes to single out.
        allowed = self._context.study.operations.shard_retries + bool(ending.crash) * (CRASHES_BEFORE_ALONE + 1)
        if self._failures[point] > allowed:
            self._given_up[step] = CrawlPipelineError(f"{step} failed {self._failures[point]} times: {cause}")
        self._display.say(f"The worker for {step} failed: {cause}")

    def _tell(self, plan: Plan) -> None:
        news = [
            f"{owner} is working on {step}; waiting for it."
            for step, owner in plan.owned.items()
            if step not in self._workers
        ]
        news += [f"Work on {step} has stopped: {error}" for step, error in self._given_up.items()]
        for line in news:
            if line not in self._told:
                self._told.add(line)
                self._display.say(line)

    def _stop_workers(self) -> None:
        if self._workers and self._signals:
            self._display.say("Finishing the requests in flight. Press Ctrl-C again to stop at once.")
        while self._workers:
            self._signal_workers()  # again and again, because a worker that is between two stages does not listen
            for step, ending in self._workers.wait(0.2):
                with suppress(CrawlPipelineError):  # the store may be the very reason for stopping
                    self._ended(step, ending)

    def _signal_workers(self) -> None:
        self._workers.signal(signal.SIGKILL if len(self._signals) > 1 else signal.SIGTERM)

    def _leave(self, *_: object) -> None:
        os.write(sys.stderr.fileno(), f"Stopped. Nothing is lost. {self._resume}\n".encode())
        os._exit(Interrupted.exit_status)

    def _fail_abandoned_runs(self) -> None:
        with instance_faults(self._instance), open_instance(self._instance) as instance:
            fail_abandoned_runs(instance, self._context)
