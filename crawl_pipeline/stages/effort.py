"""How hard a worker is working, as it measures that itself and tells whoever starts the workers of its machine.

It keeps one small file. Nothing depends on that but speed: a worker that says nothing counts as working.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import msgspec
import psutil

from crawl_pipeline.storage.wave.machine import Machine, beating

_SAMPLE_SECONDS, _SAMPLES = 0.5, 6
_STALE_SECONDS = 5
#: A worker that wants this much of a core is working in full. The rest is left for its bursts.
_BUSY_CORE = 0.5

#: Says what share of its slots a worker fills, or None while that is not known yet.
SlotShare = Callable[[], float | None]


class WorkerEffort(msgspec.Struct):
    """One worker's latest word."""

    share: float  #: from 0 if it only waits, to 1 if its slots are full or it keeps a core busy
    memory: int  #: resident bytes, its browsers' included
    at: float = 0  #: by the monotonic clock


def read_effort(file: Path) -> WorkerEffort | None:
    with suppress(OSError, msgspec.DecodeError):
        effort = msgspec.json.decode(file.read_bytes(), type=WorkerEffort)
        return effort if abs(time.monotonic() - effort.at) < _STALE_SECONDS else None
    return None


@contextmanager
def telling_effort(machine: Machine, slot_share: SlotShare, *, has_browsers: bool = False) -> Iterator[None]:
    """Keeps this process's effort in its file, during work that may be mostly waiting."""
    file, meter = machine.effort(os.getpid()), _Meter(slot_share, has_browsers)

    def tell() -> None:
        with suppress(OSError, psutil.Error):
            if effort := meter.read():
                file.parent.mkdir(parents=True, exist_ok=True)
                (draft := file.with_suffix(".draft")).write_bytes(msgspec.json.encode(effort))
                draft.replace(file)

    try:
        with beating(tell, _SAMPLE_SECONDS):
            yield
    finally:
        with suppress(OSError):
            file.unlink()


class _Sample(NamedTuple):
    at: float
    processor_seconds: float
    slot_share: float


class _Meter:
    """Averages over the last few seconds, so that a lull between two rounds of requests does not look like waiting."""

    def __init__(self, slot_share: SlotShare, has_browsers: bool) -> None:
        self._slot_share, self._has_browsers = slot_share, has_browsers
        self._process, self._samples = psutil.Process(), deque[_Sample](maxlen=_SAMPLES)

    def read(self) -> WorkerEffort | None:
        if (slot_share := self._slot_share()) is None:
            self._samples.clear()
        family = [self._process, *(self._process.children(recursive=True) if self._has_browsers else ())]
        seconds = sum(sum(member.cpu_times()[:4]) + _seconds_kept_from_a_core(member.pid) for member in family)
        self._samples.append(last := _Sample(time.monotonic(), seconds, slot_share or 0))
        first, *later = self._samples
        if not later:
            return None
        # The seconds fall when a browser ends, which is a sign of work too.
        cores = abs(last.processor_seconds - first.processor_seconds) / (last.at - first.at)
        share = max(cores / _BUSY_CORE, fmean(sample.slot_share for sample in later))
        return WorkerEffort(min(share, 1), sum(member.memory_info().rss for member in family), last.at)


def _seconds_kept_from_a_core(pid: int) -> float:
    """Without these, busy workers would look idle on a crowded machine. Only Linux tells them."""
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
    return 0
