"""What a shard is doing, as any process can tell from its head. The planner, `status` and the alerts all ask here."""

import time
from enum import StrEnum, auto

from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Head, Owner, Stage, Stop, read_head, read_heads
from crawl_pipeline.storage.wave.machine import Machine
from crawl_pipeline.storage.wave.records import read_start


class ShardPhase(StrEnum):
    """How far a shard has come, as its head shows."""

    NOT_STARTED = auto()
    WAITING_FOR_WORKER = auto()
    FETCHING = auto()
    PAUSED = auto()  #: by its own worker, while our network is out
    WAITING_FOR_PASS = auto()
    PACKING = auto()
    EXTRACTING = auto()
    FINISHED = auto()
    SILENT = auto()  #: its worker exists, but has stopped writing
    STOPPED = auto()  #: by a fault or a crash
    STOPPED_ON_REQUEST = auto()


class WavePart:
    """A head as it was just read: a shard's, or with `shard` None that of the stages after the shards."""

    def __init__(
        self, store: Store, machine: Machine, wave: str, shard: int | None, seen: tuple[float, Head] | None = None
    ) -> None:
        """`seen` is the head, if it has been read with others, and when that began."""
        self.shard, self.name = shard, layout.part_name(shard)
        self.worker: Owner | None = None  #: its owner, if that is alive
        for _ in range(2):  # an owner that seems dead may only have let go since the head was read
            # The time is from before the read, so that a slow one does not make a worker look silent.
            self.now, self.head = seen or (time.time(), read_head(store, wave, self.name))
            head, seen = self.head, None
            if head.owner and machine.is_alive(head.owner, head.heartbeat, machine.lock(wave, self.name)):
                self.worker = head.owner
            if self.worker == head.owner:
                break
        #: How work on it ended, if that was early and nobody has taken it up again.
        self.stop: Stop | None = head.stopped
        if head.owner and not self.worker:
            self.stop = machine.death_of(head.owner, head.heartbeat)

    @property
    def phase(self) -> ShardPhase:
        head, done = self.head, self.head.stages
        if Stage.PAGES in done:
            return ShardPhase.FINISHED
        if self.stop:
            return ShardPhase.STOPPED_ON_REQUEST if self.stop.requested else ShardPhase.STOPPED
        if self.worker and self.now > head.heartbeat + self.worker.lease:
            return ShardPhase.SILENT
        if (head.not_before or 0) > self.now and Stage.RETRY_PASSES not in done:
            return ShardPhase.WAITING_FOR_PASS
        if not self.worker:
            return ShardPhase.WAITING_FOR_WORKER if head.epoch else ShardPhase.NOT_STARTED
        if Stage.RETRY_PASSES not in done:
            return ShardPhase.PAUSED if head.progress and head.progress.paused else ShardPhase.FETCHING
        return ShardPhase.EXTRACTING if Stage.WARC_FILES in done else ShardPhase.PACKING


def read_parts(store: Store, machine: Machine, wave: str) -> list[WavePart]:
    """Reads every head of an unfinished wave: the shards', and last that of the stages after them."""
    start = read_start(store, wave)
    shards, now = [*range(len(start.shards) if start else 0), None], time.time()
    heads = dict(zip(shards, read_heads(store, wave, shards), strict=True))
    return store.each(lambda shard: WavePart(store, machine, wave, shard, (now, heads[shard])), shards)
