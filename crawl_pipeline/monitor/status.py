"""A wave's progress, from the store alone. It works during a run, after a crash and from another machine."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property, partial
from typing import Any

import msgspec

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.monitor.alerts import alert_for
from crawl_pipeline.monitor.baseline import (
    Baseline,
    baseline_for,
    first_attempts,
    last_wave,
    telling_pilots,
    tried_in,
    tried_only,
)
from crawl_pipeline.monitor.disks import Disk, progress_of, store_disk
from crawl_pipeline.monitor.estimate.model import Patience, Silence
from crawl_pipeline.monitor.estimate.standing import most_at_once, standing_of
from crawl_pipeline.monitor.estimate.time_left import Forecaster, Habits
from crawl_pipeline.monitor.timeline import Alert, Span, Timeline, latest, timeline_key, up_to_date
from crawl_pipeline.outcomes import Reason, State
from crawl_pipeline.storage.formats import MESSAGE_VERSION, load
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave.heads import Head, Progress, Stage, Tried
from crawl_pipeline.storage.wave.machine import Machine
from crawl_pipeline.storage.wave.parts import ShardPhase, WavePart
from crawl_pipeline.storage.wave.records import (
    Manifest,
    ShardSeeds,
    WaveStart,
    finished_wave,
    read_manifest,
    read_start,
    unfinished_wave,
    unfinished_waves,
)
from crawl_pipeline.storage.wave.stops import read_stop
from crawl_pipeline.study import StudySettings

_ADDED_UP = (*State, "tried", "seeds_tried", "seeds_reached", "challenges", "archived_bytes")
_FETCHING = (ShardPhase.FETCHING, ShardPhase.PAUSED)
_STOPPED = (ShardPhase.STOPPED, ShardPhase.STOPPED_ON_REQUEST, ShardPhase.SILENT)


class Figures(msgspec.Struct, kw_only=True):
    """What `status` says of a wave and of each shard alike. `status --json` is these, field for field."""

    pending: int = 0
    running: int = 0
    done: int = 0
    failed: int = 0
    skipped: int = 0
    in_flight: int | None = None  #: requests. The rest of `running` waits for its host or to be recorded.
    #: Over the last `monitoring.window`. None while nothing fetches.
    rows_per_hour: float | None = None
    attempts_per_hour: float | None = None
    #: Until it is finished, retries and waits included. None while it is stopped or paused, or has no pace yet.
    seconds_left: float | None = None
    tried: int = 0  #: URLs that have had their first attempt
    seeds_tried: int = 0  #: the seeds among them
    seeds_reached: int = 0
    success: float | None = None  #: the share of the seeds tried that has been reached
    #: Attempts by reason: all, those in the window, and the first attempts before it.
    attempts: dict[str, int] = {}
    mix_now: dict[str, int] = {}
    mix_earlier: dict[str, int] = {}
    pass_number: int = 1  #: that `mix_now` is of
    challenges: int = 0
    archived_bytes: int = 0
    disk: Disk | None = None
    #: To what fetching is held back, and why. For a wave, that of the first such shard.
    held_back: str | None = None

    @property
    def finished(self) -> int:
        return self.done + self.failed + self.skipped

    @property
    def total(self) -> int:
        return self.finished + self.pending + self.running


class ShardStatus(Figures, kw_only=True):
    shard: int
    phase: ShardPhase
    activity: str  #: the phase in words
    owner: str | None  #: its live worker
    vantage: str | None
    heartbeat: float | None
    paused: str | None


class LeftOpen(msgspec.Struct):
    """The URLs that a `close` cut short."""

    not_attempted: int  #: of those `skipped`
    retry_cancelled: int | None  #: of those `failed`. None for a wave that release 1.0 closed.


class Status(Figures, kw_only=True):
    """A wave's progress and alerts at one moment, as `status` shows them."""

    format_version: int = MESSAGE_VERSION
    study: str
    wave: str
    is_finished: bool
    activity: str
    seeds: int = 0  #: the rows of the list, invalid and repeated ones included
    closed: LeftOpen | None = None  #: None unless it was closed before it was complete
    baseline: Baseline | None = None
    alerts: list[Alert] = []
    shards: list[ShardStatus] = []


def shard_status(study: StudySettings, part: WavePart, seeds: ShardSeeds, timeline: Timeline | None) -> ShardStatus:
    """Works out one shard's figures. `timeline` is given only while it fetches."""
    assert part.shard is not None
    head, progress = part.head, progress_of(part.head, seeds)
    counts = {state.value: progress.counts[state] for state in State}
    if not part.worker:
        counts[State.PENDING], counts[State.RUNNING] = progress.unfinished, 0
    first = head.stages.get(Stage.FIRST_PASS)
    mix = tried_only(first.summary["by_reason"]) if first else Counter(progress.attempts)
    status = ShardStatus(
        shard=part.shard,
        phase=part.phase,
        activity=_activity(part, progress),
        owner=part.worker.name if part.worker else None,
        vantage=head.setups[-1].operating.get("vantage") if head.setups else study.vantage,
        heartbeat=head.heartbeat or None,
        paused=progress.paused if part.phase == ShardPhase.PAUSED else None,
        held_back=progress.held_back if part.phase == ShardPhase.FETCHING else None,
        in_flight=progress.requests if part.worker else 0,
        attempts=progress.attempts,
        mix_earlier=dict(+mix),
        pass_number=progress.pass_number,
        challenges=progress.challenges,
        archived_bytes=progress.archived_bytes,
        disk=timeline.disk if timeline else None,
        **counts,  # type: ignore[arg-type]
    )
    _add_tried(status, progress.tried or _tried_by_release_1(progress, seeds, mix.total()))
    if status.paused:
        status.rows_per_hour = status.attempts_per_hour = 0
    elif timeline and (now := _window(study, head, progress, timeline)):
        status.rows_per_hour = 3600 * now.per_second(now.last.finished - now.first.finished)
        status.attempts_per_hour = 3600 * now.per_second(now.attempted)
        status.mix_now = dict(now.attempts)
        if progress.pass_number == 1:
            status.mix_earlier = dict(mix - now.attempts)
    return status


def _tried_by_release_1(progress: Progress, seeds: ShardSeeds, urls: int) -> Tried:
    """Stands in for what release 1.0 did not count. Its seeds can be told apart only while there is nothing else."""
    only_seeds = sum(progress.counts.values()) == sum(seeds.counts.values())
    return Tried(urls, urls, min(progress.counts[State.DONE], urls)) if only_seeds else Tried(urls)


def _add_tried(figures: Figures, tried: Tried) -> None:
    figures.tried, figures.seeds_tried, figures.seeds_reached = tried.urls, tried.seeds, tried.seeds_reached
    figures.success = tried.success


def _window(study: StudySettings, head: Head, progress: Progress, timeline: Timeline) -> Span | None:
    samples = up_to_date(timeline.samples, progress, head.heartbeat)
    span = latest(samples, study.monitoring.window) if samples else None
    return span if span and span.seconds > 0 else None


def _activity(part: WavePart, progress: Progress) -> str:
    due = time.strftime("%H:%M:%S", time.gmtime(part.head.not_before))
    detailed = {
        ShardPhase.FETCHING: f"pass {progress.pass_number}" + (", held back" if progress.held_back else ""),
        ShardPhase.PAUSED: f"paused: {progress.paused}",
        ShardPhase.WAITING_FOR_PASS: f"next pass at {due} UTC",
        ShardPhase.STOPPED: f"stopped: {part.stop and part.stop.cause}",
    }
    return detailed.get(part.phase, in_words(part.phase))


def in_words(phase: ShardPhase) -> str:
    return phase.replace("_for_", " for a ").replace("_", " ")


def current_wave(store: Store) -> str:
    """Returns the unfinished wave, or else the latest."""
    return unfinished_wave(store) or finished_wave(store, None).wave


class StatusReader:
    """Reads one wave's status again and again, keeping what cannot change."""

    def __init__(self, study: StudySettings, store: Store, wave: str) -> None:
        self._study, self._store, self.wave = study, store, wave
        self._machine = Machine(study)
        self._start: WaveStart | None = None
        self._last_wave = cache(partial(last_wave, store))
        self._finished: dict[int | None, WavePart] = {}

    def read(self) -> Status:
        start = self._start = self._start or read_start(self._store, self.wave)
        status = self._under_way(start) if start else None
        # Asked last: publishing removes the heads, so what was read above may be a wave that is being tidied away.
        if manifest := read_manifest(self._store, self.wave):
            return self._published(manifest)
        if status is None and self.wave not in unfinished_waves(self._store):
            return self._published(finished_wave(self._store, self.wave))  # or it says which waves there are
        return status or Status(study=self._study.name, wave=self.wave, is_finished=False, activity="reading the list")

    def read_shard(self, shard: int) -> ShardStatus | None:
        """Reads one shard alone, as if it had a worker to itself. Returns None once the wave is published."""
        if (start := read_start(self._store, self.wave)) is None:
            return None
        part, timeline = self._read_part(shard)
        own = shard_status(self._study, part, start.shards[shard], _if_live(part, timeline))
        alone = Status(study=self._study.name, wave=self.wave, is_finished=False, activity="", shards=[own])
        self._add_time_left(alone, start, [(part, timeline)])
        return own

    def _under_way(self, start: WaveStart) -> Status:
        study = self._study
        *read, (whole, _) = self._store.each(self._read_part, [*range(len(start.shards)), None])
        live = [_if_live(part, timeline) for part, timeline in read]
        shards = [shard_status(study, part, start.shards[n], live[n]) for n, (part, _) in enumerate(read)]
        heads = [part.head for part, _ in read]
        sums: dict[str, Any] = {str(name): sum(getattr(shard, name) for shard in shards) for name in _ADDED_UP}
        status = Status(
            study=study.name,
            wave=self.wave,
            is_finished=False,
            activity=_wave_activity(shards, whole),
            seeds=start.seeds.rows,
            baseline=self._baseline(start.started_at),
            shards=shards,
            held_back=next((shard.held_back for shard in shards if shard.held_back), None),
            attempts=_added(shard.attempts for shard in shards),
            mix_earlier=_added(shard.mix_earlier for shard in shards),
            **sums,
        )
        requests = [shard.in_flight for shard in shards if shard.in_flight is not None]
        status.in_flight = sum(requests) if requests else None
        status.success = status.seeds_reached / status.seeds_tried if status.seeds_tried else None
        status.alerts = [alert for part, _ in [*read, (whole, None)] if (alert := alert_for(part))]
        status.alerts += [alert for timeline in live if timeline for alert in timeline.alerts]
        disks = [disk for disk in (store_disk(study, self._store, start, heads), *(s.disk for s in shards)) if disk]
        status.disk = min(disks, key=lambda disk: disk.free - (disk.needed or 0), default=None)
        if status.disk and status.disk.will_last and self._store.free_bytes() is not None:
            status.disk = disks[0]  # the store's says more than a worker's
        _add_rates(status)
        if read_stop(self._store, self.wave):
            is_at_work = whole.worker or any(shard.owner for shard in shards)
            status.activity = f"{'stopping' if is_at_work else 'stopped'} on request; {status.activity}"
        else:
            self._add_time_left(status, start, read)
        return status

    def _add_time_left(self, status: Status, start: WaveStart, read: list[tuple[WavePart, Timeline | None]]) -> None:
        study, last = self._study, self._last_wave(start.started_at) or self._last_pilot
        valid = sum(seeds.counts[State.PENDING] for seeds in start.shards)
        forecaster = Forecaster(
            Patience.of(start.settings),
            slots=study.fetch.concurrency,
            extracts=study.text if study.extract and not study.extracts_while_fetching else None,
            silences=Silence.of_list(start.summary.get("bare_domains"), of=valid),
            last_wave=Habits.of_wave(last) if last and last.settings["mode"] == study.mode else None,
        )
        standings = [
            standing_of(study, part.head, start.shards[shard.shard], timeline, part.now)
            for (part, timeline), shard in zip(read, status.shards, strict=True)
        ]
        left = forecaster.time_left(standings, most_at_once([part.head for part, _ in read]))
        for shard, seconds in zip(status.shards, left.shards, strict=True):
            if shard.phase in (ShardPhase.FETCHING, ShardPhase.WAITING_FOR_PASS):
                shard.seconds_left = seconds
        phases = {shard.phase for shard in status.shards}
        is_held_up = ShardPhase.FETCHING not in phases and not phases.isdisjoint([ShardPhase.PAUSED, *_STOPPED])
        status.seconds_left = None if is_held_up or phases == {ShardPhase.NOT_STARTED} else left.wave

    def _read_part(self, shard: int | None) -> tuple[WavePart, Timeline | None]:
        if shard in self._finished:
            return self._finished[shard], None
        part = WavePart(self._store, self._machine, self.wave, shard)
        if part.phase == ShardPhase.FINISHED and not part.head.owner:
            self._finished[shard] = part
        if shard is not None and part.head.epoch and Stage.RETRY_PASSES not in part.head.stages:
            with suppress(OwnFault):  # the counts are worth having without it
                return part, load(self._store, timeline_key(self.wave, part.name), Timeline)
        return part, None

    def _published(self, manifest: Manifest) -> Status:
        status = Status(
            study=self._study.name,
            wave=self.wave,
            is_finished=True,
            activity="closed before it was complete" if manifest.closed else "finished",
            seeds=manifest.seeds.rows,
            closed=_left_open(manifest) if manifest.closed else None,
            baseline=self._baseline(manifest.started_at),
            in_flight=0,
            seconds_left=0,
            attempts=manifest.attempts,
            mix_earlier=dict(first_attempts(manifest)),
            challenges=manifest.challenges,
            archived_bytes=sum(file.size for file in manifest.files if file.path.startswith("warc/")),
            **manifest.counts,  # type: ignore[arg-type]
        )
        _add_tried(status, tried_in(manifest))
        return status

    @cached_property
    def _last_pilot(self) -> Manifest | None:
        with suppress(OwnFault):
            return next(iter(telling_pilots(self._store)), None)
        return None

    def _baseline(self, began: datetime) -> Baseline | None:
        last = self._last_wave(began)
        return baseline_for(self._study, self._last_wave(began, complete=True) if last and last.closed else last)


def _left_open(manifest: Manifest) -> LeftOpen:
    counts = manifest.attrition
    not_attempted = sum(counts[urls].get(Reason.NOT_ATTEMPTED, 0) for urls in ("by_reason", "discovered"))
    if "retries_cancelled" not in counts:
        return LeftOpen(not_attempted, None)
    return LeftOpen(not_attempted, sum(counts["retries_cancelled"].values()) + counts["other_retries_cancelled"])


def _if_live(part: WavePart, timeline: Timeline | None) -> Timeline | None:
    """Returns the timeline only if a worker that is fetching keeps it, so that its rates and alerts are of now."""
    return timeline if timeline and part.phase in _FETCHING and timeline.epoch == part.head.epoch else None


def _add_rates(status: Status) -> None:
    if not (fetching := [shard for shard in status.shards if shard.attempts_per_hour is not None]):
        return
    status.rows_per_hour = sum(shard.rows_per_hour or 0 for shard in fetching)
    status.attempts_per_hour = sum(shard.attempts_per_hour or 0 for shard in fetching)
    # Retries would swamp the mix with failures, so they show only once no first pass is under way.
    status.pass_number = min(shard.pass_number for shard in fetching)
    status.mix_now = _added(shard.mix_now for shard in fetching if shard.pass_number == status.pass_number)


def _added(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each)
    return dict(total.most_common())


def _wave_activity(shards: list[ShardStatus], whole: WavePart) -> str:
    if whole.worker:
        return "writing the report" if Stage.TABLES in whole.head.stages else "joining the tables"
    finished = f"{sum(shard.phase == ShardPhase.FINISHED for shard in shards):,} of {len(shards):,} shards finished"
    return f"{finished}, {sum(shard.owner is not None for shard in shards) or 'none'} at work"
