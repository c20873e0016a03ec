"""How much of a wave is still to come, and whether the disks will hold it."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec

from crawl_pipeline.outcomes import State
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave.heads import Head, Progress, Stage
from crawl_pipeline.storage.wave.records import ShardSeeds, WaveStart
from crawl_pipeline.study import StudySettings

#: Bytes per URL for its rows, in the ledger or in the tables and the index.
ROW_BYTES = 1000
#: An open segment, and one on its way to the store.
SEGMENT_BYTES = 128_000_000
_ATTEMPTS_TO_PROJECT = 30


class Disk(msgspec.Struct):
    place: str
    free: int
    needed: int | None  #: by the end of the wave, with `operations.min_free_disk`; None while it is too early to say

    @property
    def will_last(self) -> bool:
        return self.needed is None or self.free >= self.needed


def progress_of(head: Head, seeds: ShardSeeds) -> Progress:
    return head.progress or Progress(seeds.counts, {}, pass_number=1)


def attempts_left(study: StudySettings, seeds: ShardSeeds, progress: Progress) -> int:
    """Counts the known URLs without an outcome, less those that a site crawl's budget will not reach."""
    if study.mode == "list" or not study.limits.pages_per_site or study.requisites or progress.pass_number > 1:
        return progress.unfinished
    budget = seeds.counts[State.PENDING] * study.limits.pages_per_site - sum(progress.attempts.values())
    return max(min(progress.unfinished, budget), 0)


def store_disk(study: StudySettings, store: Store, start: WaveStart, heads: Sequence[Head]) -> Disk | None:
    """Projects what the wave still needs of the store's disk. Returns None for a store without a limit."""
    if (free := store.free_bytes()) is None:
        return None
    shards = [(head, seeds, progress_of(head, seeds)) for head, seeds in zip(heads, start.shards, strict=True)]
    attempts = sum(sum(progress.attempts.values()) for *_, progress in shards)
    if attempts < _ATTEMPTS_TO_PROJECT:
        return Disk(store.location(), free, None)
    each = sum(progress.archived_bytes for *_, progress in shards) / attempts
    needed, unpacked = float(study.operations.min_free_disk), []
    for head, seeds, progress in shards:
        if Stage.WARC_FILES not in head.stages:
            to_come = each * attempts_left(study, seeds, progress)
            needed += to_come + ROW_BYTES * (progress.finished + progress.unfinished)
            unpacked.append(progress.archived_bytes + to_come)
    # While a shard is packed, the store holds its archive twice.
    at_once = max(sum(head.owner is not None for head in heads), 1)
    return Disk(store.location(), free, round(needed + sum(sorted(unpacked)[-at_once:])))


def working_disk(study: StudySettings, folder: Path, progress: Progress) -> Disk:
    """Measures the disk of a worker's ledger and unsealed segments."""
    needed = study.operations.min_free_disk + SEGMENT_BYTES + ROW_BYTES * progress.unfinished
    return Disk(str(study.state_folder), shutil.disk_usage(folder).free, needed)
