"""The frame around `pages` and `tables` when they add to a wave that is already published.

They work as they do in a running wave, with heads and commits, but under a name that no wave can have: whatever is
unfinished under a published wave's own name gets tidied away.
"""

import shutil
from collections.abc import Callable

from crawl_pipeline.errors import BadInput, Busy
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.stages.stage import NotReady, Work
from crawl_pipeline.storage.formats import decode, encode
from crawl_pipeline.storage.store.base import Conflict, Missing
from crawl_pipeline.storage.store.disk import local_faults
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Commit, Stage, Summary, read_head
from crawl_pipeline.storage.wave.lease import own
from crawl_pipeline.storage.wave.records import ListedFile, Manifest, WaveStart, read_manifest

_ADDED = "pages", "links"


def lacks_pages(manifest: Manifest) -> bool:
    return not manifest.paths("pages")


def shard_count(manifest: Manifest) -> int:
    return len(manifest.stages[Stage.WARC_FILES])


def amend_shard(context: Context, manifest: Manifest, shard: int, do: Callable[[Work], Summary]) -> Summary:
    if shard >= shard_count(manifest):
        raise BadInput(f"Wave {manifest.wave} has {shard_count(manifest)} shards, so there is no shard {shard}.")
    return _commit(context, manifest, shard, "pages", do)


def amend_wave(context: Context, manifest: Manifest, do: Callable[[Work, list[Commit]], Summary]) -> Summary:
    """Run `do` on the shards' commits, and add its files to the wave."""
    shards = []
    for part in map(layout.shard_part, range(shard_count(manifest))):
        commit = read_head(context.store, _name(manifest.wave), part).stages.get(Stage.PAGES)
        if commit is None or commit.inputs != _inputs(manifest):
            raise NotReady(f"tables needs pages of {part}, which has not been extracted from wave {manifest.wave}.")
        shards.append(commit)
    summary = _commit(context, manifest, None, "tables", lambda work: _publish(work, shards, do(work, shards)))
    tidy_amendment(context, manifest.wave)
    return summary


def tidy_amendment(context: Context, wave: str) -> None:
    """For a wave that has its pages."""
    context.store.delete_prefix(layout.work(_name(wave)))
    context.machine.forget(_name(wave))


def _name(wave: str) -> str:
    return f"_extract-{wave}"


def _inputs(manifest: Manifest) -> str:
    """A wave may have been deleted, and crawled again under the same name."""
    return manifest.finished_at.isoformat()


def _commit(
    context: Context, manifest: Manifest, shard: int | None, stage: str, do: Callable[[Work], Summary]
) -> Summary:
    store, machine, name, inputs = context.store, context.machine, _name(manifest.wave), _inputs(manifest)
    part = layout.WHOLE_WAVE if shard is None else layout.shard_part(shard)
    scratch, setup = machine.folder(name, part) / "scratch", current_setup(context.study)
    with local_faults(context.study.state_folder), own(store, machine, name, part, run=None, setup=setup) as lease:
        if (now := read_manifest(store, manifest.wave)) and not lacks_pages(now):  # another process was quicker
            return now.stages[stage][part]
        if (done := lease.head.stages.get(stage)) and done.inputs == inputs:
            return done.summary
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        work = Work(
            context, _start(manifest), lease, shard, layout.stage_files(name, part, stage, lease.head.epoch), scratch
        )
        try:
            summary = do(work)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        if shard is not None:  # the wave commits by replacing its manifest
            lease.update(lambda head: head.stages.update({stage: Commit(inputs, work.files, summary)}))
    return summary


def _start(manifest: Manifest) -> WaveStart:
    return WaveStart(
        wave=manifest.wave,
        started_at=manifest.started_at,
        seeds=manifest.seeds,
        shuffle_seed=manifest.shuffle_seed,
        shards=[],
        settings=manifest.settings,
        settings_fingerprint=manifest.settings_fingerprint,
        summary={},
    )


def _publish(work: Work, shards: list[Commit], added: Summary) -> Summary:
    store, wave = work.context.store, work.start.wave
    folder, key = layout.published(wave), layout.manifest(wave)
    if (before := store.get(key)) is None:
        raise Missing.at(store.location(key))
    manifest = decode(before, Manifest, store.location(key))
    summary = manifest.stages[Stage.TABLES][layout.WHOLE_WAVE]
    if not lacks_pages(manifest):
        return summary
    summary |= added | {"rows": summary["rows"] | added["rows"], "bytes": summary["bytes"] + added["bytes"]}
    manifest.stages[Stage.PAGES] = {
        part: manifest.stages[Stage.PAGES][part] | _about_pages(commit.summary)
        for part, commit in ((layout.shard_part(shard), commit) for shard, commit in enumerate(shards))
    }
    manifest.files += [ListedFile(path, file.size, file.sha256) for path, file in work.files.items()]
    manifest.files.sort(key=lambda file: file.path)
    work.lease.update()  # a worker that has been replaced stops here
    # An earlier try may have been cut off between its files and its manifest.
    left = [key for table in _ADDED for key, _ in store.list(f"{folder}/{table}")]
    store.delete(key for key in left if key.removeprefix(f"{folder}/") not in work.files)
    try:
        store.amend(folder, {path: file.key for path, file in work.files.items()}, encode(manifest), before)
    except Conflict:
        raise Busy(f"Another process changed the manifest of wave {wave} meanwhile. Try again.") from None
    return summary


def _about_pages(summary: Summary) -> Summary:
    """The count of feeds stands from when the items were read."""
    return {key: value for key, value in summary.items() if key != "feeds"}
