"""The frame around every stage after `seed_list`: do nothing twice, own the head, commit the result whole."""

import gc
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from crawl_pipeline.errors import BadInput, Busy, CrawlPipelineError, Interrupted
from crawl_pipeline.stages.checks import check_same_settings
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.stages.planner import SHARD_STAGES, WAVE_STAGES, tidy
from crawl_pipeline.storage.formats import fingerprint
from crawl_pipeline.storage.ledger.journal import Journal
from crawl_pipeline.storage.ledger.ledger import SEED_COLUMNS
from crawl_pipeline.storage.store.base import StoredFile
from crawl_pipeline.storage.store.disk import check_room, local_faults, make_folder
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.commands import note_resumption
from crawl_pipeline.storage.wave.heads import Commit, Head, Summary, read_head
from crawl_pipeline.storage.wave.lease import Lease, own
from crawl_pipeline.storage.wave.records import WaveStart, read_manifest, read_start


class NotReady(CrawlPipelineError):
    """A stage was started before the ones that it follows."""


@dataclass
class Work:
    """One stage's time as the owner of one part of a wave."""

    context: Context
    start: WaveStart
    lease: Lease
    shard: int | None
    prefix: str  #: where its files go
    scratch: Path  #: empty at the start, and removed at the end
    files: dict[str, StoredFile] = field(default_factory=dict)

    def keep(self, name: str, path: Path) -> None:
        """Make a scratch file part of the result."""
        self.context.check_stop()
        self.check_room()
        self.files[name] = self.context.store.put_listed(f"{self.prefix}/{name}", path)
        path.unlink()

    def check_room(self, to_store: int = 0) -> None:
        reserve = self.context.study.operations.min_free_disk
        check_room(self.context.store, self.scratch, reserve=reserve, to_store=to_store)

    def shard_heads(self) -> list[Head]:
        return shard_heads(self.context, self.start)

    @contextmanager
    def journal(self) -> Iterator[Journal]:
        with closing(Journal(self.lease, self.scratch.parent, self._seeds)) as journal:
            yield journal

    def _seeds(self) -> Iterator[Sequence[Any]]:
        assert self.shard is not None
        with self.context.store.local_copy(self.start.shards[self.shard].key, self.scratch) as path:
            for batch in (
                pl.scan_parquet(path, glob=False).rename({"problem": "reason"}).select(SEED_COLUMNS).collect_batches()
            ):
                yield from batch.iter_rows()


def run_stage(context: Context, wave: str, shard: int | None, name: str, do: Callable[[Work], Summary]) -> Summary:
    """Run `do` unless the stage has committed a result for the same inputs, and return the result's summary."""
    part = _part(shard)
    if not (manifest := read_manifest(context.store, wave)):
        try:
            with local_faults(context.study.state_folder), _collecting_seldom():
                return _run(context, wave, shard, name, do)
        except CrawlPipelineError as error:
            # Others may have published the wave meanwhile, and removed what this stage was reading.
            with suppress(CrawlPipelineError):
                manifest = read_manifest(context.store, wave)
            if not manifest or isinstance(error, Interrupted):
                raise
            tidy(context, wave)  # of whatever this stage has written since
    return manifest.stages.get(name, {}).get(part, {})


def _run(context: Context, wave: str, shard: int | None, name: str, do: Callable[[Work], Summary]) -> Summary:
    store, machine, part = context.store, context.machine, _part(shard)
    start = open_wave(context, wave)
    inputs = _inputs(context, start, shard, name)
    if (done := read_head(store, wave, part).stages.get(name)) and done.inputs == inputs:
        return done.summary

    setup = current_setup(context.study)
    if context.run is None:
        note_resumption(store, machine, wave, setup, by=None)
    if set(machine.waves()) - {wave}:  # a machine that published none of them still has their ledgers
        tidy(context, wave)
    with own(store, machine, wave, part, run=context.run, setup=setup) as lease:
        if (done := lease.head.stages.get(name)) and done.inputs == inputs:
            return done.summary
        if read_manifest(store, wave):
            raise Busy(f"Wave {wave} has just been published.")
        if lease.resumes and not done:  # its half-made files may be what filled the disk
            store.delete_prefix(layout.stage_files(wave, part, name, lease.head.epoch - 1))
        with _scratch(machine.folder(wave, part)) as scratch:
            work = Work(context, start, lease, shard, layout.stage_files(wave, part, name, lease.head.epoch), scratch)
            work.check_room()
            summary = do(work)
        if name != WAVE_STAGES[-1]:  # the last stage commits by publishing the manifest
            lease.update(lambda head: head.stages.update({name: Commit(inputs, work.files, summary)}))
        if name == SHARD_STAGES[-1]:  # so local disk follows the shards at work, not the wave
            shutil.rmtree(machine.folder(wave, part), ignore_errors=True)
    return summary


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Stages make millions of small objects and few cycles. By default the collector would keep walking them all."""
    usual = gc.get_threshold()
    gc.set_threshold(20_000, 20, 20)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    scratch = folder / "scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    make_folder(scratch)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _part(shard: int | None) -> str:
    return layout.WHOLE_WAVE if shard is None else layout.shard_part(shard)


def open_wave(context: Context, wave: str) -> WaveStart:
    if (start := read_start(context.store, wave)) is None:
        raise NotReady(f"Wave {wave} has not begun: materialise seed_list first.")
    if not context.closing:
        check_same_settings(context.study, start)
    return start


def shard_heads(context: Context, start: WaveStart) -> list[Head]:
    return [read_head(context.store, start.wave, layout.shard_part(shard)) for shard in range(len(start.shards))]


def _inputs(context: Context, start: WaveStart, shard: int | None, name: str) -> str:
    """A digest of the seeds, the settings and the results of the stages before this one."""
    if shard is None:
        needed = [(layout.shard_part(number), SHARD_STAGES[-1]) for number in range(len(start.shards))]
        needed += [(layout.WHOLE_WAVE, stage) for stage in WAVE_STAGES[: WAVE_STAGES.index(name)]]
    elif shard < len(start.shards):
        needed = [(layout.shard_part(shard), stage) for stage in SHARD_STAGES[: SHARD_STAGES.index(name)]]
    else:
        raise BadInput(f"Wave {start.wave} has {len(start.shards)} shards, so there is no shard {shard}.")
    earlier = []
    for part, stage in needed:
        if (commit := read_head(context.store, start.wave, part).stages.get(stage)) is None:
            raise NotReady(f"{name} needs {stage} of {part}, which is not finished in wave {start.wave}.")
        earlier.append((commit.inputs, commit.files))
    return fingerprint([start.seeds.fingerprint, start.settings_fingerprint, earlier])
