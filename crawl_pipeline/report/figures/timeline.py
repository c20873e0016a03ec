"""Attempts over time, and how they ended."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.report.attrition import rows_of
from crawl_pipeline.report.figures.reasons import family_of
from crawl_pipeline.tables.wave_files import WaveFiles

_FEWEST_SLOTS, _MOST_SLOTS, _ATTEMPTS_PER_SLOT = 10, 60, 10


@dataclass
class Slot:
    start: datetime
    reached: int = 0
    failed: Counter[str] = field(default_factory=Counter)  #: by family

    @property
    def attempts(self) -> int:
        return self.reached + self.failed.total()


@dataclass
class AttemptsOverTime:
    start: datetime  #: of the first attempt
    end: datetime  #: of the last
    slots: list[Slot]  #: of equal length. An attempt counts where it ended.

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()

    @property
    def slot_seconds(self) -> float:
        return self.seconds / len(self.slots)


def timeline(files: WaveFiles) -> AttemptsOverTime | None:
    attempts, finished = files.scan("attempts"), pl.col("finished_at")
    first = pl.min_horizontal("started_at", finished).min()  # a clock that was set back can swap the two
    ((start, end, count),) = rows_of(attempts.select(start=first, end=finished.max(), count=pl.len()))
    if not count:
        return None
    end = max(end, start + timedelta(milliseconds=1))
    size = min(max(count // _ATTEMPTS_PER_SLOT, _FEWEST_SLOTS), _MOST_SLOTS)
    slots = [Slot(start + (end - start) * number / size) for number in range(size)]
    place = (finished - start).dt.total_microseconds() * size // ((end - start) // timedelta(microseconds=1))
    for reason, number, count in rows_of(attempts.group_by("reason", slot=place.clip(0, size - 1)).len()):
        if reason == Reason.OK:
            slots[number].reached += count
        else:
            slots[number].failed[family_of(reason)] += count
    return AttemptsOverTime(start, end, slots)
