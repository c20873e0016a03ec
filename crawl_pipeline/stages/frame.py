"""The one frame around the stages: do nothing twice, own the head, commit the result whole.

Adding `pages` to a published wave is an amendment. It has heads and commits like a wave, under a name of its own.
"""

import gc
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from crawl_pipeline.errors import BadInput, Busy, CrawlPipelineError, Interrupted, NotReady
from crawl_pipeline.stages.context import Context, tidy
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.stages.removing import await_removal
from crawl_pipeline.stages.repair import first_head, repair_segments
from crawl_pipeline.stages.stage_table import STAGES, FramedStage, Job, PlainStage, stages_of
from crawl_pipeline.stages.stopping import check_not_stopped, heeding_stops, lift_earlier_stop
from crawl_pipeline.stages.work import Work, check_same_settings
from crawl_pipeline.storage.formats import fingerprint
from crawl_pipeline.storage.ledger.journal import SegmentDamaged
from crawl_pipeline.storage.store.disk import local_faults, scratch_in
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.commands import note_resumption
from crawl_pipeline.storage.wave.heads import Commit, Stage, Summary, read_head
from crawl_pipeline.storage.wave.lease import own
from crawl_pipeline.storage.wave.records import Manifest, WaveStart, read_manifest, read_start

_SHARD_STAGES = stages_of(Job.SHARD)
#: Shards that have waited side by side may reach these together, and would starve those that still fetch.
_HEAVY_STAGES = (Stage.WARC_FILES, Stage.PAGES)


def run_stage(stage: Stage, context: Context, wave: str, shard: int | None = None) -> Summary:
    """Runs a stage unless it has a result for the same inputs, and returns that result's summary."""
    row = STAGES[stage]
    if isinstance(row, PlainStage):
        return row.run(context, wave)
    await_removal(context)
    manifest = read_manifest(context.store, wave)
    try:
        with local_faults(context.study.state_folder), _collecting_seldom():
            if manifest is None:
                summary = _Frame(context, stage, _start_of(context, wave), shard).commit(row.run)
            elif row.amend and context.study.extract and not manifest.has_pages and not manifest.pruned:
                summary = _Frame(context, stage, manifest.start(), shard, manifest).commit(partial(row.amend, manifest))
            else:
                summary = _published_summary(manifest, stage, shard)
    except CrawlPipelineError as error:
        # Others may have published or amended the wave meanwhile, and removed what this stage was reading.
        now = manifest
        with suppress(CrawlPipelineError):
            now = read_manifest(context.store, wave)
        if now is None or now == manifest or isinstance(error, Interrupted):
            raise
        tidy(context, wave)  # of whatever this stage has written since
        return _published_summary(now, stage, shard)
    if row.job == Job.REPORT:  # it may have published the wave, or amended it
        tidy(context, wave)
    if row.clean_up:
        row.clean_up(context, wave, shard)
    return summary


class _Frame:
    """One stage of one part of a wave or, given the `amended` manifest, of an amendment to it."""

    def __init__(
        self, context: Context, stage: Stage, start: WaveStart, shard: int | None, amended: Manifest | None = None
    ) -> None:
        if shard is not None and shard >= len(start.shards):
            raise BadInput(f"Wave {start.wave} has {len(start.shards)} shards, so there is no shard {shard}.")
        self._context, self._stage, self._start, self._shard, self._amended = context, stage, start, shard, amended
        self._name, self._part = layout.amendment(start.wave) if amended else start.wave, layout.part_name(shard)
        siblings = stages_of(STAGES[stage].job)
        self._before = [] if amended else siblings[: siblings.index(stage)]

    def commit(self, do: Callable[[Work], Summary]) -> Summary:
        """Returns the stage's summary. If damage has cost the commits of the stages before it, they are run first."""
        while True:
            head = read_head(self._context.store, self._name, self._part)
            undone = [stage for stage in self._before if stage not in head.stages]
            if undone and head.repaired_at is not None:
                row = STAGES[undone[0]]
                assert isinstance(row, FramedStage)
                _Frame(self._context, undone[0], self._start, self._shard).commit(row.run)
            elif (summary := self._run(do, head.stages.get(self._stage))) is not None:
                return summary

    def _run(self, do: Callable[[Work], Summary], done: Commit | None) -> Summary | None:
        """Returns None if the stage met a damaged segment, and the shard was repaired instead."""
        context, stage, wave, inputs = self._context, self._stage, self._start.wave, self._inputs()
        store, machine, setup = context.store, context.machine, current_setup(context.study)
        if done and done.inputs == inputs:
            return done.summary
        lift_earlier_stop(context, self._name)
        check_not_stopped(context, self._name)
        if context.command is None:
            note_resumption(store, machine, self._name, setup, by=None)
        if set(machine.waves()) - {wave}:  # a machine that published none of them still has their ledgers
            tidy(context, wave)
        first = partial(first_head, context, self._start, self._name, self._part)
        owning = own(store, machine, self._name, self._part, command=context.command, setup=setup, first_head=first)
        with owning as lease, heeding_stops(context, self._name):
            if (done := lease.head.stages.get(stage)) and done.inputs == inputs:
                return done.summary
            if read_manifest(store, wave) != self._amended:
                raise Busy(f"Wave {wave} has just been published.")
            if lease.head.epoch == 1:
                store.put(layout.begun(self._name, self._part), b"")
            files_of = partial(layout.stage_files, self._name, self._part, stage)
            if lease.previous_stop and not done:  # its half-made files may be what filled the disk
                store.delete_prefix(files_of(lease.head.epoch - 1))
            core = machine.hold_a_core(self._name, context.check_stop) if stage in _HEAVY_STAGES else nullcontext()
            with core, scratch_in(folder := machine.folder(self._name, self._part)) as scratch:
                work = Work(context, self._start, lease, self._shard, files_of(lease.head.epoch), scratch)
                work.check_room()
                try:
                    summary = do(work)
                except SegmentDamaged as damage:
                    repair_segments(work, damage)
                    return None
            if read_manifest(store, wave) == self._amended:  # or else the manifest that it wrote is its commit
                lease.update(lambda head: head.stages.update({stage: Commit(inputs, work.files, summary)}))
            if stage == _SHARD_STAGES[-1]:  # so local disk follows the shards at work, not the wave
                shutil.rmtree(folder, ignore_errors=True)
        return summary

    def _inputs(self) -> str:
        """Returns a digest of the seeds, the settings and the results of the stages before this one."""
        start = self._start
        shards = range(len(start.shards) if self._shard is None else 0)
        needed = [(layout.part_name(shard), _SHARD_STAGES[-1]) for shard in shards]
        needed += [(self._part, stage) for stage in self._before]
        # An amendment's input is the wave itself, which may have been deleted and crawled again under the same name.
        published, earlier = self._amended and self._amended.finished_at.isoformat(), []
        for part, stage in needed:
            commit = read_head(self._context.store, self._name, part).stages.get(stage)
            if commit is None or (published and commit.inputs != published):
                raise NotReady(f"{self._stage} needs {stage} of {part}, which is not finished in wave {start.wave}.")
            earlier.append((commit.inputs, commit.files))
        return published or fingerprint([start.seeds.fingerprint, start.settings_fingerprint, earlier])


def _start_of(context: Context, wave: str) -> WaveStart:
    if (start := read_start(context.store, wave)) is None:
        raise NotReady(f"Wave {wave} has not begun: materialise {Stage.SEED_LIST} first.")
    if not context.closing:
        check_same_settings(context.study, start)
    return start


def _published_summary(manifest: Manifest, stage: Stage, shard: int | None) -> Summary:
    return manifest.stages.get(stage, {}).get(layout.part_name(shard), {})


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Stages make millions of small objects and few cycles. By default the collector would keep walking them all."""
    usual = gc.get_threshold()
    gc.set_threshold(20_000, 20, 20)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
