"""Which steps of a wave are due, what follows a failure, and how many steps may start.

`crawl-pipeline run` and Dagster both ask here. `plan_wave` reads the heads. `plan_steps` and `room_for_workers` are
the policies, without I/O.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from crawl_pipeline.policy.fate import CRASHES_BEFORE_ALONE
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.effort import WorkerEffort
from crawl_pipeline.stages.stage_table import Job
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.parts import ShardPhase, WavePart, read_parts
from crawl_pipeline.study.settings import Operations


class Step(NamedTuple):
    """What one process does at a stretch: a job's stages, for one shard or for the whole wave."""

    job: Job
    shard: int | None = None

    def __str__(self) -> str:
        return f"shard {self.shard}" if self.job == Job.SHARD else f"the {self.job}"


SEEDS, REPORT, ANALYSES = Step(Job.SEEDS), Step(Job.REPORT), Step(Job.ANALYSES)


class StepState(NamedTuple):
    """What the store says of a step that is not finished."""

    worker: str | None = None  #: the live one that has it
    not_before: float = 0  #: when its next pass is due, if that is too distant for a worker to sleep until
    attempts: int = 0  #: at URLs, so far: the measure of how far it has got
    in_flight: int = 0  #: the most URLs that were, when it was interrupted


class FailureKind(StrEnum):
    ERROR = "error"  #: it named its cause, such as a full disk or a store that is out
    BUG = "bug"  #: an exception that nothing expected
    CRASH = "crash"  #: its process died without a word
    NOT_LAUNCHED = "not_launched"  #: Dagster could not start it, as when its broker is out


class Failure(NamedTuple):
    """One failed try at a step."""

    kind: FailureKind
    at: float
    attempts: int | None  #: the step's `StepState.attempts` when this try began, if that is known


class RetryRule(NamedTuple):
    extra_retries: int  #: beyond `operations.shard_retries`
    backs_off: bool  #: by one `operations.lease` more after each failure
    halves: bool = False  #: it gets one more for each halving of the URLs that were in flight


#: By the kind of a step's last failure.
RETRY_RULES = {
    # Trying again at once would not mend it, and one short outage should not use up every retry.
    FailureKind.ERROR: RetryRule(extra_retries=0, backs_off=True),
    FailureKind.BUG: RetryRule(extra_retries=0, backs_off=False),
    # A page that kills its worker takes several crashes to single out.
    FailureKind.CRASH: RetryRule(extra_retries=CRASHES_BEFORE_ALONE + 1, backs_off=False, halves=True),
    FailureKind.NOT_LAUNCHED: RetryRule(extra_retries=4, backs_off=True),
}


@dataclass
class Plan:
    """Every step that the wave needs next, each in one of five places. A finished wave has none."""

    due: dict[Step, int] = field(default_factory=dict)  #: with its `StepState.attempts`, for a `Failure` to name
    owned: dict[Step, str] = field(default_factory=dict)  #: by which live worker
    waiting: dict[Step, float] = field(default_factory=dict)  #: for a pass, until when
    backing_off: dict[Step, float] = field(default_factory=dict)  #: after a failure, until when
    given_up: dict[Step, int] = field(default_factory=dict)  #: after how many failures

    @property
    def is_finished(self) -> bool:
        return self == Plan()


class Capacity(NamedTuple):
    """What a machine has for workers."""

    working: int  #: how many may be working at once. So many may always run.
    most: int  #: how many may run, with those that wait
    free_memory: int


def plan_wave(
    context: Context,
    wave: str,
    failures: Mapping[Step, Sequence[Failure]],
    *,
    reported: bool,
    parts: Sequence[WavePart] = (),
) -> Plan:
    """Plans a wave from its heads, and from each step's `failures` since a person last asked for it, oldest first.

    A wave is published before it is checked and compared, so its report stays due until the caller has `reported`.
    A caller that has just read the `parts` may give them.
    """
    *shards, whole = parts or read_parts(context.store, context.machine, wave)
    steps = {Step(Job.SHARD, part.shard): state for part in shards if (state := _state_of(context, part))}
    steps = steps or {REPORT: _state_of(context, whole) or StepState()}
    # Asked last: publishing removes the heads, so what was read above may be a wave that is being tidied away.
    if context.store.get(layout.manifest(wave)) is not None:
        steps = {} if reported else {REPORT: StepState()}
    elif not shards:
        steps = {SEEDS: StepState()}
    return plan_steps(steps, failures, context.study.operations, time.time())


def read_step(context: Context, wave: str, step: Step) -> StepState | None:
    """Returns None for a shard that is finished."""
    return _state_of(context, WavePart(context.store, context.machine, wave, step.shard))


def _state_of(context: Context, part: WavePart) -> StepState | None:
    if part.phase == ShardPhase.FINISHED:
        return None
    next_pass, progress = part.head.not_before or 0, part.head.progress
    # One that is further off than a whole wait shows that the clock has been set back. A worker will reckon it anew.
    is_distant = context.longest_sleep < next_pass - part.now <= context.study.retry.wait + 1 and not context.closing
    attempts = sum(progress.attempts.values()) if progress else 0
    in_flight = max((gap.in_flight for gap in part.head.gaps), default=0)
    return StepState(part.worker.name if part.worker else None, next_pass if is_distant else 0, attempts, in_flight)


def plan_steps(
    steps: Mapping[Step, StepState], failures: Mapping[Step, Sequence[Failure]], operations: Operations, now: float
) -> Plan:
    """Applies the failure policy, and gives each step its place in the plan."""
    plan = Plan()
    for step, state in steps.items():
        failed = _since_progress(failures.get(step, ()), state.attempts)
        rule = RETRY_RULES[failed[-1].kind] if failed else RetryRule(0, backs_off=False)
        halvings = max(state.in_flight - 1, 0).bit_length() if rule.halves else 0
        if state.worker:
            plan.owned[step] = state.worker
        elif len(failed) > operations.shard_retries + rule.extra_retries + halvings:
            plan.given_up[step] = len(failed)
        elif rule.backs_off and failed[-1].at - 1 <= now < (until := failed[-1].at + len(failed) * operations.lease):
            plan.backing_off[step] = until
        elif state.not_before > now:
            plan.waiting[step] = state.not_before
        else:
            plan.due[step] = state.attempts
    return plan


def room_for_workers(efforts: Sequence[WorkerEffort | None], capacity: Capacity) -> int:
    """Says how many workers may start beside the running ones. Those that have told no effort are working.

    Each counts for as much as it works, so that one which waits keeps no other from starting. But one starts beyond
    `capacity.working` only if the free memory then still lets every worker double, as it may when it wakes.
    """
    certain, known = max(capacity.working - len(efforts), 0), [effort for effort in efforts if effort]
    if not known:
        return certain
    unknown, largest = len(efforts) - len(known), max(effort.memory for effort in known)
    by_work = round(capacity.working - unknown - sum(effort.share for effort in known))
    # One that has not been measured may only be starting, and have yet to take the size that it must be able to double.
    by_memory = (capacity.free_memory - sum(effort.memory for effort in known)) // (2 * largest) - unknown
    return max(certain, min(by_work, by_memory, capacity.most - len(efforts)))


def _since_progress(failures: Sequence[Failure], attempts: int) -> Sequence[Failure]:
    """Drops the failures before the last try that got further. A month's crawl may meet many, and still end."""
    further = [n for n, failure in enumerate(failures) if failure.attempts is not None and failure.attempts < attempts]
    return failures[max(further, default=0) :]
