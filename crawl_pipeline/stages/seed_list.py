"""The stage `seed_list`: pinning the seed list, and beginning a wave with it."""

import logging
import secrets
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import polars as pl

from crawl_pipeline.crawl.explore.focus import LinkScorer
from crawl_pipeline.crawl.not_due import not_due_key, write_not_due
from crawl_pipeline.crawl.opt_outs import OptOuts
from crawl_pipeline.crawl.render.chromium import find_chromium
from crawl_pipeline.errors import BadInput, CrawlPipelineError
from crawl_pipeline.net.client import check_network
from crawl_pipeline.outcomes import State
from crawl_pipeline.policy.scope import Terms
from crawl_pipeline.policy.sites import HostList
from crawl_pipeline.policy.urls import without_credentials
from crawl_pipeline.seeds import read_list, split_into_shards
from crawl_pipeline.seeds.entries import SeedList, draw_for_pilot
from crawl_pipeline.seeds.pinning import list_file, pinned_entries, selection_of, still_pinned
from crawl_pipeline.stages.analyses import check_analyses
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.removing import await_removal
from crawl_pipeline.stages.stopping import accept_start
from crawl_pipeline.stages.work import check_same_settings
from crawl_pipeline.storage.formats import encode, fingerprint, load
from crawl_pipeline.storage.store.base import Conflict, digest_of
from crawl_pipeline.storage.store.disk import local_faults
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.storage.wave.heads import Stage, Summary
from crawl_pipeline.storage.wave.records import (
    PinnedList,
    ShardSeeds,
    StudyRecord,
    WaveStart,
    read_manifest,
    read_start,
    unfinished_waves,
)
from crawl_pipeline.study import StudySettings, check_wave_name

log = logging.getLogger(__name__)


def begin_wave(context: Context, wave: str) -> Summary:
    """Begins the wave. For one that has begun, checks that the study still describes it."""
    study, store = context.study, context.store
    await_removal(context)
    if manifest := read_manifest(store, check_wave_name(wave)):
        return manifest.stages[Stage.SEED_LIST][layout.WHOLE_WAVE]
    _check_setup(context)
    with _scratch(context, wave) as scratch:
        if (start := read_start(store, wave)) is None:
            _check_allowed_hosts(study)
            start = _begin_pinned(context, wave, scratch)
        else:
            check_same_settings(study, start)
            # Another machine need not have the list: the wave runs from its pinned copy.
            if not study.seeds.repin and (study.seeds.is_download or Path(study.seeds.source).exists()):
                _read(context, start.seeds, scratch)
    accept_start(context, wave)
    return start.summary


def begin_pilot(context: Context, pilot: str, size: int) -> None:
    """Begins a pilot with seeds drawn from the list as it is now."""
    study, store = context.study, context.store
    _check_setup(context)
    _check_allowed_hosts(study)
    with _scratch(context, pilot) as scratch, ExitStack() as stack:
        record = None if study.seeds.repin else load(store, layout.STUDY, StudyRecord)
        pinned = record.seeds if record else None
        file = list_file(study, store, pinned, scratch)
        if kept := still_pinned(study, store, pinned, file, scratch):
            entries = stack.enter_context(pinned_entries(store, kept, scratch))
            whole = SeedList(entries, kept.rows, kept.fingerprint, kept.described)
        else:
            whole = read_list(file, study.seeds, strip_params=study.fetch.strip_params, scratch=scratch)
        _check_overrides(study, whole.entries)
        drawn = draw_for_pilot(whole, size, scratch)
        start = _start(context, pilot, _described(study, drawn, digest_of(file)), drawn.entries, scratch)
    store.put(layout.wave_start(pilot), encode(start))
    accept_start(context, pilot)


def _check_setup(context: Context) -> None:
    study = context.study
    check_network(study.network)
    LinkScorer.of(study)
    check_analyses(context)
    if study.render != "never":
        find_chromium(study.browser.executable)
    OptOuts(study.politeness.opt_out).warn_of_doubts()


def _check_allowed_hosts(study: StudySettings) -> None:
    """Is for new waves only. One that has begun cannot change the setting, and release 1.0 accepted more."""
    if unreadable := HostList(study.fetch.allowed_hosts or ()).unreadable:
        raise BadInput(f"fetch.allowed_hosts: {unreadable[0][:100]!r} is not a host name.")


@contextmanager
def _scratch(context: Context, wave: str) -> Iterator[Path]:
    folder = context.machine.folder(wave, "seeds")
    with local_faults(context.study.state_folder):
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=folder))
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _pin(context: Context, scratch: Path) -> PinnedList:
    study, store = context.study, context.store
    while (record := load(store, layout.STUDY, StudyRecord)) is None:
        first = StudyRecord(shards=study.shards, seeds=_read(context, None, scratch))
        with suppress(Conflict):
            store.swap(layout.STUDY, encode(first), None)
            return first.seeds
    if record.shards != study.shards:
        raise BadInput(
            f"shards is {study.shards}, but this study's first wave had {record.shards}, and the number is fixed. "
            "Change it back, or give the study a new name."
        )
    return _read(context, None if study.seeds.repin else record.seeds, scratch)


def _read(context: Context, pinned: PinnedList | None, scratch: Path) -> PinnedList:
    """Reads the study's list, which must equal the pinned one if there is one, and otherwise is stored."""
    study, store, seeds = context.study, context.store, context.study.seeds
    file = list_file(study, store, pinned, scratch)
    if kept := still_pinned(study, store, pinned, file, scratch):
        return kept

    parsed = read_list(file, seeds, strip_params=study.fetch.strip_params, scratch=scratch)
    if pinned and parsed.fingerprint != pinned.fingerprint:
        raise _changed(pinned, _source_name(study), parsed.fingerprint, parsed.rows)
    _check_overrides(study, parsed.entries)
    if pinned:
        return pinned
    folder = layout.pinned_list(parsed.fingerprint)
    with store.writer(f"{folder}/source") as stored, file.open("rb") as original:  # a copy: the user may edit theirs
        shutil.copyfileobj(original, stored, 1 << 20)
    store.put_file(f"{folder}/entries.parquet", parsed.entries)
    return _described(study, parsed, stored.file.sha256)


def _described(study: StudySettings, read: SeedList, sha256: str) -> PinnedList:
    source, selection = _source_name(study), selection_of(study)
    now = datetime.now(UTC)
    return PinnedList(read.fingerprint, read.rows, source, sha256, selection, read.described, now, read.strata)


def _source_name(study: StudySettings) -> str:
    source = study.seeds.source
    return without_credentials(source).partition("?")[0] if study.seeds.is_download else Path(source).name


def _changed(pinned: PinnedList, source: str, now: str, rows: int) -> BadInput:
    return BadInput(
        f"The seed list has changed since it was pinned on {pinned.pinned_at:%Y-%m-%d}, so nothing was fetched.\n"
        f"  pinned: {pinned.fingerprint} ({pinned.rows:,} entries, from {pinned.source})\n"
        f"  now:    {now} ({rows:,} entries, from {source})\n"
        "The ways forward:\n"
        f"  - Keep the list: restore it (the store has a copy, {layout.pinned_list(pinned.fingerprint)}/source),\n"
        "    and the settings that select from it (those under `seeds`, and fetch.strip_params).\n"
        "  - Let each new wave pin the list of its day: write `seeds: {source: ..., repin: true}`.\n"
        "  - Begin a new study: change `name`."
    )


def _check_overrides(study: StudySettings, entries: Path) -> None:
    if study.mode == "list" and not study.requisites:
        return
    terms = Terms(study.scope, study.limits)
    for batch in (
        pl.scan_parquet(entries, glob=False).drop_nulls("columns").select("seed_row", "columns").collect_batches()
    ):
        for row, columns in batch.iter_rows():
            try:
                terms.overridden_by(msgspec.json.decode(columns))
            except ValueError as error:
                raise BadInput(
                    f"Seed {row}, {error}. Mend the value, or rename a column that is not a setting."
                ) from None


def _begin_pinned(context: Context, wave: str, scratch: Path) -> WaveStart:
    study, store, pinned = context.study, context.store, _pin(context, scratch)
    with pinned_entries(store, pinned, scratch) as entries:
        _check_overrides(study, entries)  # `mode` may have changed since the list was pinned
        with suppress(CrawlPipelineError):  # another wave's damaged manifest holds back only those that need it
            Catalogue(store).save()
        start = _start(context, wave, pinned, entries, scratch)
        if budget := study.freshness.budget:
            not_due, now = scratch / "not-due.parquet", datetime.now(UTC)
            write_not_due(Catalogue(store), now, entries, budget=budget, shards=study.shards, target=not_due)
            store.put_file(not_due_key(start.shards[0].key), not_due)
    start.summary["path"] = store.location(layout.pinned_list(pinned.fingerprint))
    try:
        store.swap(layout.wave_start(wave), encode(start), None)
    except Conflict:  # another process began it at the same moment
        return read_start(store, wave) or start
    if others := [other for other in unfinished_waves(store) if other != wave]:
        log.warning(
            "Wave %s begins while %s is unfinished. If both go on, every site is asked twice. "
            "Finish the earlier wave, or end it with `crawl-pipeline close`.",
            wave,
            ", ".join(others),
        )
    return start


def _start(context: Context, wave: str, pinned: PinnedList, entries: Path, scratch: Path) -> WaveStart:
    """Stores the shards' seeds, and returns the record that begins the wave once it is stored too."""
    study, store = context.study, context.store
    shuffle_seed, prefix = secrets.randbits(31), f"{layout.work(wave)}/seeds/{uuid.uuid4().hex}"
    files = split_into_shards(entries, shards=study.shards, shuffle_seed=shuffle_seed, folder=scratch)
    rows = pl.scan_parquet(entries.absolute(), glob=False, hive_partitioning=False)
    bare_domains = rows.filter(pl.col("problem").is_null()).select(pl.sum("bare")).collect().item()
    shards = []
    for number, file in enumerate(files):
        context.check_stop()
        counts = {"pending": file.rows - file.failed - file.skipped, "failed": file.failed, "skipped": file.skipped}
        store.put_file(key := f"{prefix}/{number}.parquet", file.path)
        shards.append(ShardSeeds(key, {state.value: counts.get(state, 0) for state in State}))
    settings = study.measurement_settings()
    if study.focus_code:
        store.put(layout.user_code(study.focus_code.sha256), study.focus_code.source)
    summary = {
        "seeds": pinned.rows,
        "duplicates": sum(file.skipped for file in files),
        "invalid": sum(file.failed for file in files),
        "bare_domains": bare_domains,
        "largest_shard": max(file.rows for file in files),
        "fingerprint": pinned.fingerprint,
        "settings_fingerprint": fingerprint(settings),
        "shuffle_seed": shuffle_seed,
        "read_as": pinned.described,
    }
    return WaveStart(
        wave=wave,
        started_at=datetime.now(UTC),
        seeds=pinned,
        shuffle_seed=shuffle_seed,
        shards=shards,
        settings=settings,
        settings_fingerprint=fingerprint(settings),
        summary=summary,
    )
