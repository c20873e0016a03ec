"""The stage `attrition_report`: reporting on a wave, and publishing it."""

import logging
from collections import Counter
from datetime import UTC, datetime

import msgspec
import polars as pl

from crawl_pipeline.dataset.compare.preview import preview_changes
from crawl_pipeline.errors import Interrupted, OwnFault
from crawl_pipeline.report.attrition import REPORT, count_attrition
from crawl_pipeline.report.changes import ChangesSince
from crawl_pipeline.report.figures.adoption import count_paths
from crawl_pipeline.report.figures.trend import earlier_waves
from crawl_pipeline.report.figures.wave import WaveFigures
from crawl_pipeline.report.interruptions import interruptions_of
from crawl_pipeline.report.writeup.documents import Documents
from crawl_pipeline.stages.work import Work
from crawl_pipeline.storage.formats import encode
from crawl_pipeline.storage.store.base import MANIFEST
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.commands import gaps_between_commands
from crawl_pipeline.storage.wave.heads import Head, Setup, Stage, Summary, Tried
from crawl_pipeline.storage.wave.records import ListedFile, Manifest, WaveStart, read_manifest
from crawl_pipeline.tables.wave_files import WaveFiles

log = logging.getLogger(__name__)


def report_and_publish(work: Work) -> Summary:
    """Writes the report and publishes the wave. Until the manifest exists, a rerun reports afresh."""
    store, start, head, shards = work.context.store, work.start, work.lease.head, work.shard_heads()
    # An owner that was replaced may yet wake up and go on publishing. Without its sources it cannot.
    for epoch in range(1, head.epoch):
        store.delete_prefix(layout.stage_files(start.wave, layout.WHOLE_WAVE, Stage.ATTRITION_REPORT, epoch))
    work.files |= head.stages[Stage.TABLES].files
    manifest = _manifest(work.context.study.name, start, shards, head)
    gaps = {shard: head.gaps for shard, head in enumerate(shards)} | {None: head.gaps}
    interruptions = interruptions_of(gaps_between_commands(store, start.wave), gaps)
    files = WaveFiles.of(store, manifest, work.readable(work.files).keys)
    attrition = count_attrition(files, manifest, interruptions, work.scratch)
    if attrition.seeds != start.seeds.rows:
        raise OwnFault(f"The list has {start.seeds.rows} rows, but {attrition.seeds} have an outcome. Report this bug.")
    attrition.adoption = count_paths(files, manifest)
    _keep(work, "attrition.json", encode(attrition))
    manifest.files = _listed(work)  # so far: the report says how much was stored
    earlier = earlier_waves(store, manifest)
    changes = _changes_since(earlier[0], manifest, files, work) if earlier else None
    figures = WaveFigures(files, manifest, attrition, work.context.study.prices, work.scratch, earlier, changes)
    documents = Documents(figures)
    if earlier and not changes:
        documents.left_out.append("report/changes.html")
    for name, text in documents.files.items():
        _keep(work, name, text.encode())

    folder = layout.published(start.wave)
    summary = msgspec.to_builtins(attrition) | {"interruptions": len(interruptions), "path": store.location(folder)}
    summary |= {"report": store.location(f"{folder}/{REPORT}"), "left_out_of_report": documents.left_out}
    manifest.stages[Stage.ATTRITION_REPORT] = {layout.WHOLE_WAVE: summary}
    manifest.files = _listed(work)
    store.put(draft := f"{work.prefix}/{MANIFEST}", encode(manifest))
    work.lease.update()  # a worker that has been replaced stops here, so a successor finds all that it must delete
    store.publish(folder, {path: file.key for path, file in work.files.items()}, draft)
    return (read_manifest(store, start.wave) or manifest).stages[Stage.ATTRITION_REPORT][layout.WHOLE_WAVE]


def _changes_since(before: Manifest, wave: Manifest, files: WaveFiles, work: Work) -> ChangesSince | None:
    """Compares as far as it can, since nothing that goes wrong here may keep the wave from being published.

    It tries with the bodies, then without. A crash of this stage may have been that of a try, which is then left out.
    """
    stop = work.lease.previous_stop
    crashes = len(work.lease.head.gaps) if stop and stop.crashed else 0
    for read_bodies in (True, False)[crashes:]:
        try:
            return preview_changes(before, wave, files, work.scratch, work.context.check_stop, read_bodies=read_bodies)
        except Interrupted:
            raise
        except (Exception, pl.exceptions.PanicException) as error:
            what = "bodies" if read_bodies else "outcomes"
            log.warning("The report cannot compare the %s with those of wave %s. %s", what, before.wave, error)
    return None


def _keep(work: Work, name: str, data: bytes) -> None:
    (path := work.scratch / "file").write_bytes(data)
    work.keep(name, path)


def _listed(work: Work) -> list[ListedFile]:
    return [ListedFile.of(path, file) for path, file in sorted(work.files.items())]


def _manifest(study: str, start: WaveStart, shards: list[Head], whole: Head) -> Manifest:
    stages: dict[str, dict[str, Summary]] = {Stage.SEED_LIST: {layout.WHOLE_WAVE: start.summary}}
    parts = {layout.part_name(shard): head for shard, head in enumerate(shards)} | {layout.WHOLE_WAVE: whole}
    for part, head in parts.items():
        for name, commit in head.stages.items():
            stages.setdefault(name, {})[part] = commit.summary
    setups: list[Setup] = []
    for setup in sorted((setup for head in shards for setup in head.setups), key=lambda setup: setup.since):
        if all(setup.changes_from(known) for known in setups):
            setups.append(setup)
    progress = [head.progress for head in shards if head.progress]
    return Manifest(
        study=study,
        wave=start.wave,
        started_at=start.started_at,
        finished_at=datetime.now(UTC),
        closed=any(summary["closed"] for summary in stages[Stage.RETRY_PASSES].values()),
        seeds=start.seeds,
        shuffle_seed=start.shuffle_seed,
        settings=start.settings,
        settings_fingerprint=start.settings_fingerprint,
        environment=setups[0].environment,
        setups=setups,
        worker_seconds=round(sum(head.busy_seconds for head in parts.values()), 3),
        counts={state: sum(each.counts[state] for each in progress) for state in progress[0].counts},
        stages=stages,
        files=[],
        attempts=dict(sum((Counter(each.attempts) for each in progress), Counter[str]()).most_common()),
        challenges=sum(each.challenges for each in progress),
        tried=Tried.total([each.tried for each in progress]),
    )
