"""A shard's counters over time. Its worker keeps them in the store, so that any machine can work out rates."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple, Self

import msgspec

from crawl_pipeline.monitor.disks import Disk
from crawl_pipeline.outcomes import State
from crawl_pipeline.storage.formats import Versioned
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Progress

MAX_SAMPLES = 120
#: So many of the newest samples are never thinned: two windows' worth.
_KEPT_WHOLE = 40


class Spread(msgspec.Struct):
    """What counts of attempts cannot say: over how many hosts and sites they are spread."""

    hosts_left: int = 0  #: with a URL that this pass has yet to try
    nxdomain_sites: int = 0  #: with a URL whose last attempt ended so
    unreachable_sites: int = 0  #: the same, for the other network failures
    most_left: int = 0  #: the URLs that this pass has yet to try at the host that has the most


class Sample(msgspec.Struct, kw_only=True):
    """A shard's counters at one moment."""

    at: float
    #: Seconds of fetching so far. It stands still between passes, in a pause and while no worker runs.
    clock: float
    pass_number: int = 1
    finished: int = 0
    running: int = 0
    attempts: dict[str, int] = {}
    challenges: int = 0
    archived_bytes: int = 0
    paused: str | None = None
    spread: Spread = msgspec.field(default_factory=Spread, name="census")

    @classmethod
    def of(cls, progress: Progress, spread: Spread, *, at: float, clock: float) -> Self:
        return cls(
            at=at,
            clock=clock,
            pass_number=progress.pass_number,
            finished=progress.finished,
            running=progress.counts[State.RUNNING],
            attempts=progress.attempts,
            challenges=progress.challenges,
            archived_bytes=progress.archived_bytes,
            paused=progress.paused,
            spread=spread,
        )

    @property
    def attempted(self) -> int:
        return sum(self.attempts.values())


class Span(NamedTuple):
    """What happened between two samples."""

    first: Sample
    last: Sample

    @property
    def seconds(self) -> float:
        return self.last.clock - self.first.clock

    @property
    def attempted(self) -> int:
        return self.last.attempted - self.first.attempted

    @property
    def attempts(self) -> Counter[str]:
        return Counter(self.last.attempts) - Counter(self.first.attempts)

    def count(self, reasons: Collection[str]) -> int:
        return sum(count for reason, count in self.attempts.items() if reason in reasons)

    def per_second(self, count: float) -> float:
        return count / self.seconds if self.seconds > 0 else 0


class AlertKind(StrEnum):
    BLOCKED = "blocked"
    NXDOMAIN = "nxdomain"
    NETWORK = "network"
    LIMITED = "limited"
    PAUSED = "paused"
    SLOW = "slow"
    STALLED = "stalled"
    DISK = "disk"
    SILENT = "silent"
    STOPPED = "stopped"


class Alert(msgspec.Struct):
    """Trouble that a person should hear of, from when it began."""

    kind: AlertKind
    shard: int | None  #: None for the stages after the shards
    since: float
    message: str  #: what was seen, and what to decide

    def in_words(self, *, place: bool) -> str:
        where = f"shard {self.shard}: " if place and self.shard is not None else ""
        return f"{where}Alert ({self.kind}): {self.message}"


class Timeline(Versioned):
    epoch: int = 0  #: of the owner that wrote it
    samples: list[Sample] = []
    alerts: list[Alert] = []  #: those that hold now
    told: dict[AlertKind, float] = {}  #: when each kind was last announced
    disk: Disk | None = None  #: the worker's own


def timeline_key(wave: str, part: str) -> str:
    return f"{layout.work(wave)}/timelines/{part}.json"


def with_sample(samples: Sequence[Sample], new: Sample) -> list[Sample]:
    """Returns the samples of the new one's pass and itself, at most `MAX_SAMPLES`. Older ones lie further apart."""
    # A takeover loses what was not sealed, so counters can go back.
    kept = [old for old in samples if old.pass_number == new.pass_number and old.attempted <= new.attempted] + [new]
    while len(kept) > MAX_SAMPLES:

        def gap_for_its_age(index: int) -> float:
            return (kept[index + 1].clock - kept[index - 1].clock) / (new.clock - kept[index].clock + 1)

        del kept[min(range(1, len(kept) - _KEPT_WHOLE), key=gap_for_its_age)]
    return kept


def up_to_date(samples: Sequence[Sample], progress: Progress, at: float) -> list[Sample]:
    """Returns the samples of the pass under way. The timeline is written seldom, so the head supplies the last."""
    kept = [sample for sample in samples if sample.pass_number == progress.pass_number]
    if kept and at > (last := kept[-1]).at:
        kept.append(Sample.of(progress, last.spread, at=at, clock=last.clock + at - last.at))
    return kept


def sample_at(samples: Sequence[Sample], clock: float) -> Sample:
    """Returns the last sample taken by then, or else the first."""
    return samples[max(bisect_right(samples, clock, key=lambda sample: sample.clock) - 1, 0)]


def latest(samples: Sequence[Sample], seconds: float, attempts: int = 0) -> Span:
    """Returns the shortest span up to now that has so many seconds and attempts, or else all that there is."""
    spans = (Span(first, samples[-1]) for first in reversed(samples))
    enough = (span for span in spans if span.seconds >= seconds and span.attempted >= attempts)
    return next(enough, Span(samples[0], samples[-1]))
