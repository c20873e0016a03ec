"""What a stage works with while it owns a part of a wave."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from crawl_pipeline.errors import BadInput, NotReady
from crawl_pipeline.stages.context import Context
from crawl_pipeline.storage.ledger.journal import Journal
from crawl_pipeline.storage.ledger.ledger import SEED_COLUMNS
from crawl_pipeline.storage.store.base import StoredFile
from crawl_pipeline.storage.store.disk import check_room
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Head, Stage, differences, read_heads
from crawl_pipeline.storage.wave.lease import Lease
from crawl_pipeline.storage.wave.records import WaveStart
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.settings import FOCUS_CODE, in_effect
from crawl_pipeline.tables.wave_files import WaveFiles


@dataclass
class Work:
    """A stage's argument: its lease, its scratch folder and its output `files`, which the frame commits."""

    context: Context
    start: WaveStart
    lease: Lease
    owned_shard: int | None  #: None for the stages after the shards
    prefix: str  #: where its files go
    scratch: Path  #: empty at the start, and removed at the end
    files: dict[str, StoredFile] = field(default_factory=dict)

    @property
    def shard(self) -> int:
        assert self.owned_shard is not None
        return self.owned_shard

    def keep(self, name: str, path: Path) -> None:
        """Makes a scratch file part of the result."""
        self.context.check_stop()
        self.check_room()
        self.files[name] = self.context.store.put_listed(f"{self.prefix}/{name}", path)
        path.unlink()

    def check_room(self, to_store: int = 0) -> None:
        reserve = self.context.study.operations.min_free_disk
        check_room(self.context.store, self.scratch, reserve=reserve, to_store=to_store)

    def size_of_segments(self) -> int:
        return sum(size for _, size in self.context.store.list(layout.segments(self.lease.wave, self.lease.part)))

    def shard_heads(self) -> list[Head]:
        heads = read_heads(self.context.store, self.lease.wave, range(len(self.start.shards)))
        if not all(Stage.PAGES in head.stages for head in heads):
            raise NotReady(f"A shard of wave {self.start.wave} has lost its head, and must be done again first.")
        return heads

    def readable(self, files: dict[str, StoredFile]) -> WaveFiles:
        return WaveFiles(self.context.store, self.start.wave, {path: file.key for path, file in files.items()})

    @contextmanager
    def journal(self) -> Iterator[Journal]:
        with closing(Journal(self.lease, self.scratch.parent, self.seeds)) as journal:
            yield journal

    def seeds(self) -> Iterator[Sequence[Any]]:
        with self.context.store.local_copy(self.start.shards[self.shard].key, self.scratch) as path:
            seeds = pl.scan_parquet(path, glob=False).rename({"problem": "reason"}).select(SEED_COLUMNS)
            for batch in seeds.collect_batches():
                yield from batch.iter_rows()


def check_same_settings(study: StudySettings, start: WaveStart) -> None:
    now, then = in_effect(study.for_wave(start.settings).measurement_settings()), in_effect(start.settings)
    changed = differences(then, {key: now.get(key) for key in then})
    if changed:
        lines = "".join(f"\n  {key}: {json.dumps(was)} -> {json.dumps(now)}" for key, (was, now) in changed.items())
        if FOCUS_CODE in changed:
            lines += f"\nThe store has a copy of the file of focus.function, {layout.user_code(then[FOCUS_CODE])}."
        raise BadInput(
            f"Wave {start.wave} began with other settings, and one wave must be one measurement:{lines}\n"
            "Change them back to resume it. Or end it as it stands, and start a new wave with the new settings: "
            f"`crawl-pipeline close {study.file.name} --wave {start.wave}`."
        )
