"""Estimating a wave's time, disk and cost. It asks no site for anything, and writes nothing to the store."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from crawl_pipeline.monitor.amounts import about_size, about_time
from crawl_pipeline.monitor.baseline import last_wave, telling_pilots
from crawl_pipeline.monitor.estimate.assumptions import Assumption, Assumptions
from crawl_pipeline.monitor.estimate.duration import Fleet, duration_of
from crawl_pipeline.monitor.estimate.model import Patience
from crawl_pipeline.monitor.estimate.precedent import is_alike, learn
from crawl_pipeline.monitor.estimate.workload import Workload, workload_of
from crawl_pipeline.seeds import read_list
from crawl_pipeline.seeds.pinning import is_as_pinned, list_file, pinned_entries, still_pinned
from crawl_pipeline.storage.formats import MESSAGE_VERSION, load
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.store.disk import local_faults
from crawl_pipeline.storage.store.schemes import is_remote_store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import Manifest, StudyRecord
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.monitoring import Bill
from crawl_pipeline.tables.wave_files import WaveFiles

#: A host dominates if it needs this share of the time that capacity needs for all, and more than so many seconds.
_DOMINANT, _NOTICEABLE = 0.8, 60
#: On S3, each second: a worker's heartbeats, seals and timeline.
_WRITES_PER_WORKER = 1 / 5 + 4 / 60
#: And what `run` reads: a few records and a listing to plan by, and each shard's head every 2 s to show progress.
_READS_PER_MACHINE, _READS_PER_SHARD = 5, 0.5
_WRITES_PER_REQUEST = 3 / 1000


class Estimate(msgspec.Struct, kw_only=True):
    """What `plan` says of a wave. `plan --json` is this, field for field."""

    format_version: int = MESSAGE_VERSION
    study: str
    seeds: int
    hosts: int
    urls: int
    hours: float
    bound_by: str  #: `capacity` or `politeness`: the larger bound on the first pass, to which the other hours add
    capacity_hours: float
    politeness_hours: float
    tail_hours: float
    retry_hours: float
    retry_wait_hours: float
    overhead_hours: float
    busiest: dict[str, Any] | None
    machines: int
    machine_hours: float
    stored_bytes: int
    peak_bytes: int  #: while shards are being packed
    free_bytes: int | None
    currency: str
    cost: float | None
    bill: list[dict[str, Any]]
    missing_prices: list[str]
    assumptions: list[Assumption]
    warnings: list[str]


def estimate(
    study: StudySettings, work: Workload, fleet: Fleet, assume: Assumptions, free_bytes: int | None
) -> Estimate:
    warnings = list(work.warnings)
    for name, count, unit in (("machines", fleet.machines, ""), ("workers", fleet.workers, "on each machine")):
        assume.given(name, count, unit, f"--{name}" if name in fleet.chosen else "default")
    machines, at_once = min(fleet.machines, study.shards), fleet.at_once(study.shards)
    if fleet.chosen and fleet.machines * fleet.workers > study.shards and (machines < fleet.machines or not fleet.rate):
        warnings.append(
            f"A shard has one worker, so only {at_once:,} of {fleet.machines * fleet.workers:,} can work at once. "
            "Raise `shards` before the first wave, which fixes it."
        )

    requests, takes = work.urls * assume.requests_per_url(study), duration_of(study, work, fleet, assume)
    seconds = takes.total
    if (host := work.busiest) and host.seconds > max(_DOMINANT * takes.capacity, _NOTICEABLE) and work.is_uneven:
        warnings.append(
            f"{host.name} dominates: its {host.urls:,} URLs take {about_time(host.seconds)} under {host.setting}, "
            f"of {about_time(seconds)} for the whole wave, so more machines would hardly help. "
            "Take fewer of its URLs, or agree a faster pace with its owner."
        )
    if warning := _unseen_silence(study, work, assume, seconds):
        warnings.append(warning)

    stored = work.urls * assume.measured("stored_per_url", 40_000, "bytes")
    peak = stored * (1 + at_once / study.shards)
    if free_bytes is not None and free_bytes < peak + study.operations.min_free_disk:
        warnings.append(
            f"The store's disk will not last: {about_size(free_bytes)} are free, and the wave needs about "
            f"{about_size(peak + study.operations.min_free_disk)}. Make room, or move `store`."
        )
    bill = _bill(study, assume, seconds, machines, at_once, requests, stored)
    return Estimate(
        study=study.name,
        seeds=work.seeds,
        hosts=work.hosts,
        urls=work.urls,
        hours=seconds / 3600,
        bound_by="politeness" if takes.politeness > takes.capacity else "capacity",
        capacity_hours=takes.capacity / 3600,
        politeness_hours=takes.politeness / 3600,
        tail_hours=takes.tail / 3600,
        retry_hours=takes.retries / 3600,
        retry_wait_hours=takes.waits / 3600,
        overhead_hours=takes.overhead / 3600,
        busiest=work.busiest._asdict() if work.busiest else None,
        machines=machines,
        machine_hours=machines * seconds / 3600,
        stored_bytes=round(stored),
        peak_bytes=round(peak),
        free_bytes=free_bytes,
        currency=bill.currency,
        cost=bill.total,
        bill=[line._asdict() for line in bill.lines],
        missing_prices=bill.missing_prices,
        assumptions=list(assume.used.values()),
        warnings=warnings,
    )


def _unseen_silence(study: StudySettings, work: Workload, assume: Assumptions, seconds: float) -> str | None:
    """Warns if the estimate rests on a sample that met no silent host, and one would change it much."""
    if not assume.precedent or not work.hosts or assume.used["silent_hosts"].value:
        return None
    one = Patience.of(study.measurement_settings()).one_silent_host()
    if assume.used["known_hosts"].value > work.hosts / 2 or one < seconds / 2:
        return None
    return (
        f"No host was silent in {assume.precedent.name}, but it tried only a few of the hosts. "
        f"One that never answers would take at least {about_time(one)}."
    )


def _bill(
    study: StudySettings,
    assume: Assumptions,
    seconds: float,
    machines: int,
    at_once: int,
    requests: float,
    stored: float,
) -> Bill:
    sent = requests * assume.given("sent_per_request", 2000, "bytes, with TLS and TCP", "default")
    to_store = 0.0
    if is_remote_store(study.store):
        pace = at_once * _WRITES_PER_WORKER + machines * (_READS_PER_MACHINE + study.shards * _READS_PER_SHARD)
        to_store = seconds * assume.given("store_requests", pace, "a second", "workers and shards")
        to_store += requests * _WRITES_PER_REQUEST
    return study.prices.cost(
        machine_hours=machines * seconds / 3600,
        stored_bytes=stored,
        requests=to_store,
        egress_bytes=sent,
        proxy_bytes=sent + stored if study.network.proxy else 0,
    )


def _crawls_to_learn_from(store: Store) -> list[tuple[str, Manifest, WaveFiles]]:
    """Lists finished crawls, the most telling first, each with its name for people. They may be of any size."""
    waves = [(f"wave {last.wave}", last)] if (last := last_wave(store)) else []
    pilots = [(f"the pilot of {pilot.started_at:%Y-%m-%d %H:%M} UTC", pilot) for pilot in telling_pilots(store)]
    return [(name, crawl, WaveFiles.published(store, crawl)) for name, crawl in (*waves, *pilots)]


def estimate_wave(study: StudySettings, store: Store, fleet: Fleet) -> Estimate:
    record, crawls = load(store, layout.STUDY, StudyRecord), _crawls_to_learn_from(store)
    pinned = record.seeds if record and not study.seeds.repin else None
    alike = next((each for each in crawls if is_alike(study, each[1])), None)
    assume = Assumptions(learn(*alike) if alike else None)
    with local_faults(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        file = list_file(study, store, pinned, Path(folder))
        if kept := still_pinned(study, store, pinned, file, Path(folder)):
            stored = stack.enter_context(pinned_entries(store, kept, Path(folder)))
            entries, has_changed = pl.scan_parquet(stored, glob=False), False
        else:
            seeds = read_list(file, study.seeds, strip_params=study.fetch.strip_params, scratch=Path(folder))
            entries = pl.scan_parquet(seeds.entries, glob=False)
            has_changed = pinned is not None and pinned.fingerprint != seeds.fingerprint
        work = workload_of(study, entries, assume)
        if alike and layout.is_pilot(alike[1].wave) and not is_as_pinned(study, alike[1].seeds, file):
            work.warnings.append(f"These figures are from {alike[0]}, which drew its seeds from another list.")
    found = estimate(study, work, fleet, assume, store.free_bytes())
    if crawls and not assume.precedent:
        found.warnings.append(f"The figures of {crawls[0][0]} are not used, since it was another kind of crawl.")
    if has_changed:
        found.warnings.append("This is not the list that the study has pinned. `run` refuses it without seeds.repin.")
    if record and record.shards != study.shards:
        found.warnings.append(f"The first wave fixed `shards` at {record.shards}, so `run` refuses {study.shards}.")
    return found
