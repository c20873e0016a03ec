"""A worker's watch over its own shard: it takes samples, applies the rules and keeps the timeline in the store."""

import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from crawl_pipeline.errors import CrawlPipelineError
from crawl_pipeline.monitor.alerts import is_due, post_alert
from crawl_pipeline.monitor.baseline import first_attempts, last_wave
from crawl_pipeline.monitor.disks import Disk, store_disk, working_disk
from crawl_pipeline.monitor.rules import AlertRules
from crawl_pipeline.monitor.timeline import Alert, AlertKind, Sample, Spread, Timeline, timeline_key, with_sample
from crawl_pipeline.storage.formats import decode, encode
from crawl_pipeline.storage.ledger.changes import AddressRests
from crawl_pipeline.storage.ledger.watching import count_spread, read_rests
from crawl_pipeline.storage.store.base import Conflict
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Progress, read_heads
from crawl_pipeline.storage.wave.lease import Lease
from crawl_pipeline.storage.wave.records import WaveStart
from crawl_pipeline.study import StudySettings

_SAMPLES_PER_WINDOW, _WRITES_PER_WINDOW = 20, 5
#: Longer than this between two ticks, and the machine was asleep.
_LONGEST_TICK = 10.0
_MOST_POSTS = 10

log = logging.getLogger(__name__)


class Watcher:
    """Samples one pass of one shard, and raises its alerts. Call `tick` often and `finish` once, on one thread."""

    def __init__(
        self, study: StudySettings, start: WaveStart, shard: int, lease: Lease, ledger: Path, now: float
    ) -> None:
        self._study, self._start, self._shard, self._lease, self._ledger = study, start, shard, lease, ledger
        self._store, self._key = lease.store, timeline_key(start.wave, lease.part)
        self._version: str | None = None
        self._timeline = self._read() or Timeline()
        self._timeline.epoch = lease.head.epoch
        samples = self._timeline.samples
        self._clock, self._spread = (samples[-1].clock, samples[-1].spread) if samples else (0.0, Spread())
        self._ticked, self._next_sample, self._next_write = now, now, now
        self._rests: dict[str, AddressRests] = {}
        self._store_disk: Disk | None = None
        self._unposted: dict[AlertKind, tuple[Alert, int]] = {}  # with the tries so far

    def tick(self, progress: Progress, now: float) -> None:
        if not progress.paused:
            self._clock += min(max(now - self._ticked, 0), _LONGEST_TICK)
        if now < self._ticked:  # the clock has been set back
            self._next_sample = self._next_write = now
        self._ticked = now
        samples = self._timeline.samples
        if samples and samples[-1].pass_number != progress.pass_number:
            self._next_sample = self._next_write = now
        if now < self._next_sample:
            return
        window, began = self._study.monitoring.window, time.thread_time()
        with suppress(sqlite3.Error):  # the last one will do
            self._spread = Spread(*count_spread(self._ledger, progress.pass_number))
            self._rests = read_rests(self._ledger)
        # A young pass is sampled more often, so that a short one too shows its pace and its tail.
        is_same_pass = samples and samples[0].pass_number == progress.pass_number
        often = min(window, max(2 * (self._clock - samples[0].clock) if is_same_pass else 0, 20))
        # Counting the spread reads the whole ledger. However large that is, it gets only a hundredth of a core.
        self._next_sample = now + max(often / _SAMPLES_PER_WINDOW, 100 * (time.thread_time() - began))
        timeline, write = self._timeline, now >= self._next_write
        timeline.samples = with_sample(timeline.samples, Sample.of(progress, self._spread, at=now, clock=self._clock))
        if write:
            self._next_write = now + min(often / 10, window / _WRITES_PER_WINDOW)
            self._measure_disks(progress)
        # The log comes first and the store last: an alert may be about the store.
        if self._raise_alerts(now) or write:
            self._post()
            with suppress(CrawlPipelineError):  # the crawl meets the same fault, and says so
                self._write()

    def finish(self, progress: Progress, now: float) -> None:
        self._next_sample = self._next_write = now
        self.tick(progress, now)

    @cached_property
    def _rules(self) -> AlertRules:
        with suppress(CrawlPipelineError):
            if last := last_wave(self._store, before=self._start.started_at):
                return AlertRules(self._study, first_attempts(last))
        return AlertRules(self._study, Counter())

    def _measure_disks(self, progress: Progress) -> None:
        with suppress(CrawlPipelineError, OSError):
            self._timeline.disk = working_disk(self._study, self._ledger.parent, progress)
            if self._store.free_bytes() is not None:
                heads = read_heads(self._store, self._start.wave, range(len(self._start.shards)))
                self._store_disk = store_disk(self._study, self._store, self._start, heads)

    def _raise_alerts(self, now: float) -> bool:
        """Applies the rules, and says whether anything has changed that readers of the timeline should know at once."""
        timeline = self._timeline
        since = {alert.kind: alert.since for alert in timeline.alerts}
        settled = self._clock >= self._study.monitoring.window / _WRITES_PER_WINDOW
        disks: Sequence[Disk] = [disk for disk in (self._store_disk, timeline.disk) if disk and settled]
        found = self._rules.check(timeline.samples, disks, since, self._rests)
        timeline.alerts = [Alert(kind, self._shard, since.get(kind, now), text) for kind, text in found.items()]
        for alert in timeline.alerts:
            if is_due(self._study, timeline.told.get(alert.kind), now):
                timeline.told[alert.kind] = now
                log.warning("%s", alert.in_words(place=False))
                self._unposted[alert.kind] = alert, 0
        return found.keys() != since.keys()

    def _post(self) -> None:
        """Posts new alerts. One that does not get through is tried again, since its own outage may be the cause."""
        for kind, (alert, tries) in list(self._unposted.items()):
            problem = post_alert(self._study, self._start.wave, alert)
            if problem and not tries:
                log.warning("%s", problem)
            self._unposted[kind] = alert, tries + 1
            if not problem or tries + 1 == _MOST_POSTS:
                del self._unposted[kind]

    def _read(self) -> Timeline | None:
        with suppress(CrawlPipelineError):  # a timeline that is lost or damaged only begins anew
            if found := self._store.get_versioned(self._key):
                data, self._version = found
                return decode(data, Timeline, self._store.location(self._key))
        return None

    def _write(self) -> None:
        if not self._lease.is_fresh:
            return
        creating = self._version is None
        try:
            self._version = self._store.swap(self._key, encode(self._timeline), self._version)
        except Conflict:  # a write whose reply was lost, or a last one by the owner before us
            self._version = None
            self._read()
            return
        # A swap cannot bring back what publishing removed. Only a first write can, by a worker that slept through it.
        if creating and self._store.get(layout.manifest(self._start.wave)) is not None:
            self._store.delete_prefix(layout.work(self._start.wave))
