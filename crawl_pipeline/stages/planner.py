"""Which steps of a wave are due. The command line and the Dagster sensor both ask here."""

import time
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from crawl_pipeline.stages.context import Context
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import read_head
from crawl_pipeline.storage.wave.records import read_manifest, read_start, unfinished_waves

SHARD_STAGES = ("first_pass", "retry_passes", "warc_files", "pages")
WAVE_STAGES = ("tables", "attrition_report")


class Job(StrEnum):
    SEEDS = "seeds"
    SHARD = "shard"
    REPORT = "report"


class Step(NamedTuple):
    """What one process does at a stretch."""

    job: Job
    shard: int | None = None

    @property
    def part(self) -> str:
        return layout.WHOLE_WAVE if self.shard is None else layout.shard_part(self.shard)

    def __str__(self) -> str:
        return f"shard {self.shard}" if self.job == Job.SHARD else f"the {self.job}"


@dataclass
class Plan:
    finished: bool = False
    due: list[Step] = field(default_factory=list)
    waiting: dict[Step, float] = field(default_factory=dict)  #: until when
    owned: dict[Step, str] = field(default_factory=dict)  #: by which live worker


def plan_wave(context: Context, wave: str) -> Plan:
    store, plan = context.store, Plan()
    start = read_start(store, wave)
    shards = [Step(Job.SHARD, shard) for shard in range(len(start.shards) if start else 0)]
    heads = {step: read_head(store, wave, step.part) for step in shards}
    heads = {step: head for step, head in heads.items() if SHARD_STAGES[-1] not in head.stages}
    heads = heads or {Step(Job.REPORT): read_head(store, wave, layout.WHOLE_WAVE)}
    # Asked last: publishing removes the heads, so what was read above may be a wave that is being tidied away.
    if store.get(layout.manifest(wave)) is not None:
        return Plan(finished=True)
    if start is None:
        return Plan(due=[Step(Job.SEEDS)])
    for step, head in heads.items():
        if head.owner and context.machine.is_alive(head.owner, head.heartbeat, wave, step.part):
            plan.owned[step] = head.owner.name
        elif head.not_before and head.not_before > time.time() + context.longest_sleep and not context.closing:
            plan.waiting[step] = head.not_before
        else:
            plan.due.append(step)
    return plan


def tidy(context: Context, wave: str) -> None:
    """Remove what published waves no longer need: this one, and any whose tidying was cut short or done elsewhere."""
    store = context.store
    for known in sorted({wave, *context.machine.waves(), *store.folders(layout.WORK)}):
        if manifest := read_manifest(store, known):
            if not unfinished_waves(store):  # so nobody is pinning a list
                store.drop_unfinished("")
                store.drop_unfinished(layout.pinned_list(manifest.seeds.fingerprint))
            store.delete_prefix(layout.work(known))
            context.machine.forget(known)
