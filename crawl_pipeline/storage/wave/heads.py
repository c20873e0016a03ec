"""The head object: all that other processes may know of one shard, or of the stages after the shards."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.outcomes import State
from crawl_pipeline.storage.formats import Versioned, decode_checked
from crawl_pipeline.storage.store.base import Store, StoredFile
from crawl_pipeline.storage.wave import layout

#: What a stage says of its result, as plain JSON values.
Summary = dict[str, Any]

ON_REQUEST = "stopped on request"
STALLED = "the process was suspended or starved"


class Stage(StrEnum):
    """The stages, in order. These names are stored in heads and manifests, and are the keys of the assets."""

    SEED_LIST = "seed_list"
    FIRST_PASS = "first_pass"
    RETRY_PASSES = "retry_passes"
    WARC_FILES = "warc_files"
    PAGES = "pages"
    TABLES = "tables"
    ATTRITION_REPORT = "attrition_report"
    WAVE_COMPARISON = "wave_comparison"


class Tried(msgspec.Struct):
    """The URLs that have had an attempt."""

    urls: int = 0
    seeds: int = 0
    seeds_reached: int = 0

    @classmethod
    def total(cls, parts: Sequence["Tried | None"]) -> "Tried | None":
        """Adds up the shards' counts, if all are known."""
        known = [msgspec.structs.astuple(part) for part in parts if part]
        return cls(*map(sum, zip(*known, strict=True))) if len(known) == len(parts) else None

    @property
    def success(self) -> float | None:
        return self.seeds_reached / self.seeds if self.seeds else None


class Progress(msgspec.Struct):
    """How far a shard has come. It travels in the shard's head."""

    counts: dict[str, int]  #: URLs by state
    reasons: dict[str, int]  #: URLs that have their outcome, by reason
    pass_number: int
    attempts: dict[str, int] = {}  #: finished attempts so far, in all passes, by reason
    challenges: int = 0  #: of those attempts, the ones that were served a bot challenge
    archived_bytes: int = 0
    #: Why fetching is paused, if it is.
    paused: str | None = None
    #: To what it is held back and why, if it is.
    held_back: str | None = None
    # Release 1.0 counted neither.
    tried: Tried | None = None
    requests: int | None = None  #: in flight

    @property
    def unfinished(self) -> int:
        return self.counts[State.PENDING] + self.counts[State.RUNNING]

    @property
    def finished(self) -> int:
        return sum(self.counts.values()) - self.unfinished


class Owner(msgspec.Struct):
    """A process that holds something. `Machine.is_alive` says whether it still does."""

    name: str  #: host and process, for people
    home: str  #: the `Machine.id` of the state folder whose file lock it holds
    boot: str  #: differs after a reboot
    command: str | None = msgspec.field(name="run")  #: the id of the `run` or `close` that started it, if one did
    lease: float
    since: float = 0  #: tells apart owners that one process id has had


class Commit(msgspec.Struct):
    """A stage's result."""

    inputs: str  #: a digest of what it was made from; in an amendment, when the wave was published
    files: dict[str, StoredFile]
    summary: Summary


class Stop(msgspec.Struct):
    """Work ended early, and has not been taken up again."""

    at: float
    cause: str
    command: str | None = msgspec.field(name="run")
    in_flight: int = 0
    crashed: bool = False  #: nobody asked for it and the work did not see it coming, so a page may be the cause
    requested: bool = False  #: it was asked to stop, and did so cleanly

    def __post_init__(self) -> None:
        self.requested |= self.cause == ON_REQUEST  # 1.0 stored only the words


class Gap(msgspec.Struct):
    """A time in which one part of the wave should have been worked on, and was not."""

    start: float
    end: float
    cause: str
    in_flight: int = 0  #: attempts that had begun, and were lost
    command: str | None = msgspec.field(default=None, name="run")
    resumed_by: str | None = None
    changes: dict[str, tuple[Any, Any]] = {}  #: of environment and operating settings: before, after
    repair: bool = False  #: the time went into repairing what the store had damaged
    requests: int | None = None  #: in flight when a worker died, if that is known


class Setup(msgspec.Struct):
    """The software, machine and operating settings that a worker ran with."""

    since: float
    environment: dict[str, str]
    operating: dict[str, Any]

    @property
    def is_first_release(self) -> bool:
        return self.environment["crawl-pipeline"].startswith("1.0.")

    def changes_from(self, earlier: "Setup") -> dict[str, tuple[Any, Any]]:
        return differences(earlier.operating | earlier.environment, self.operating | self.environment)


class SealedSegment(NamedTuple):
    number: int
    warc: str
    changes: str


class Head(Versioned):
    """The one mutable record of a part of a wave: its owner, its sealed segments and its committed stages."""

    epoch: int = 0  #: counts owners
    owner: Owner | None = None
    heartbeat: float = 0
    write: str = ""  #: unique to each write, so that a writer whose reply was lost can recognise its own
    ledger: str | None = None  #: the one local ledger that is up to date
    sealed: dict[int, int] = {}  #: by epoch, the number of segments sealed by its end
    lost_ledgers: int = 0  #: crashes after which the ledger had to be rebuilt
    in_flight: list[str] = []  #: URLs, kept only while a page that kills its worker is being looked for
    crashes: dict[str, int] = {}  #: by URL, the crashes at which it was in `in_flight`
    stages: dict[str, Commit] = {}
    progress: Progress | None = None
    not_before: float | None = None  #: the next pass is not due until then
    busy_seconds: float = 0  #: time owned, over all owners
    stopped: Stop | None = None
    gaps: list[Gap] = []
    setups: list[Setup] = []
    repaired_at: int | None = None  #: its `segment_count` after its last repair, which may have cost it commits

    @property
    def running(self) -> int:
        return self.progress.counts[State.RUNNING] if self.progress else 0

    @property
    def segment_count(self) -> int:
        return max(self.sealed.values(), default=0)

    def segments(self, wave: str, part: str) -> list[SealedSegment]:
        segments: list[SealedSegment] = []
        for epoch, count in sorted(self.sealed.items()):
            segments += [segment_keys(wave, part, number, epoch) for number in range(len(segments), count)]
        return segments


def segment_keys(wave: str, part: str, number: int, epoch: int) -> SealedSegment:
    stem = f"{layout.segments(wave, part)}/{number:07d}-{epoch}"
    return SealedSegment(number, f"{stem}.warc.gz", f"{stem}.changes.gz")


def read_head(store: Store, wave: str, part: str) -> Head:
    return read_versioned_head(store, wave, part)[0]


def read_heads(store: Store, wave: str, shards: Iterable[int | None]) -> list[Head]:
    """Reads many of a wave's heads. A remote store is asked only for those that exist and have changed."""
    stored = store.get_all(layout.heads(wave))
    keys = (layout.head(wave, layout.part_name(shard)) for shard in shards)
    return [_decoded(store, key, stored[key]) if key in stored else Head() for key in keys]


def read_versioned_head(store: Store, wave: str, part: str) -> tuple[Head, str | None]:
    """Returns a head and its version in the store. A missing or damaged one reads as blank, with no `write`."""
    key = layout.head(wave, part)
    if not (found := store.get_versioned(key)):
        return Head(), None
    return _decoded(store, key, found[0]), found[1]


def _decoded(store: Store, key: str, data: bytes) -> Head:
    with suppress(OwnFault):
        if (head := decode_checked(data, Head, store.location(key))).write and head.epoch > 0:
            return head
    return Head(stopped=Stop(time.time(), f"{key} is damaged", None), repaired_at=0)


def differences(before: dict[str, Any], after: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    keys = sorted(before.keys() | after.keys())
    return {key: (before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)}
