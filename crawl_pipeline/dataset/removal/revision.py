"""New versions of some of the files that a record lists: a wave's manifest, a comparison's, or an analysis's result."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl

from crawl_pipeline.dataset.verify import checked_copy
from crawl_pipeline.storage.formats import encode
from crawl_pipeline.storage.store.base import StoredFile, Writer
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import ListedFile, Manifest
from crawl_pipeline.storage.wave.removals import Removal
from crawl_pipeline.storage.wave.transaction import Transaction
from crawl_pipeline.study.paths import recorded_paths
from crawl_pipeline.tables.schemas.content import LINKS, PAGES
from crawl_pipeline.tables.schemas.derived import SEED_PATHS
from crawl_pipeline.tables.schemas.table import Table
from crawl_pipeline.tables.seed_paths import all_seed_paths
from crawl_pipeline.tables.wave_files import WaveFiles, scan_stored
from crawl_pipeline.tables.writing import write_part, write_parts

Edit = Callable[[pl.DataFrame], pl.DataFrame]


class Revision:
    """Stages new files for one folder. Each keeps its name, so that a table never has a row twice."""

    def __init__(self, change: Transaction, folder: str, files: list[ListedFile], scratch: Path) -> None:
        self.change, self.store, self.folder, self.scratch = change, change.store, folder, scratch
        self.listed = {file.path: file for file in files}
        #: Where the new files are until the commit, by path.
        self.staged: dict[str, str] = {}

    def paths(self, folder: str) -> list[str]:
        return [path for path in sorted(self.listed) if path.startswith(f"{folder}/")]

    def edit(self, folder: str, edit: Edit, *, where: pl.Expr | None = None) -> None:
        """Rewrites those of a table's files in which a row is `where`, or else all."""
        for path in self.paths(folder):
            rows = scan_stored(self.store, [f"{self.folder}/{path}"])
            if where is None or rows.select(where.any()).collect().item():
                with self.checked_copy(path) as file:
                    write_part(edit(pl.read_parquet(file, glob=False)), part := self.scratch / "part")
                self.keep(path, part)

    def remove_rows(self, folder: str, where: pl.Expr) -> None:
        self.edit(folder, lambda rows: rows.remove(where), where=where)

    def checked_copy(self, path: str) -> AbstractContextManager[Path]:
        return checked_copy(self.store, self.folder, self.listed[path], self.scratch)

    def keep(self, path: str, file: Path) -> None:
        self._list(path, self.change.put_file(f"{self.folder}/{path}", file))
        file.unlink()

    @contextmanager
    def writer(self, path: str) -> Iterator[Writer]:
        with self.change.writer(f"{self.folder}/{path}") as writer:
            yield writer
        self._list(path, writer.file)

    @property
    def files(self) -> list[ListedFile]:
        return [self.listed[path] for path in sorted(self.listed)]

    def _list(self, path: str, stored: StoredFile) -> None:
        self.listed[path], self.staged[path] = ListedFile.of(path, stored), stored.key


class WaveRevision(Revision):
    """A revision of a published wave. `before` reads it as it still is."""

    def __init__(self, change: Transaction, manifest: Manifest, scratch: Path) -> None:
        super().__init__(change, layout.published(manifest.wave), manifest.files, scratch)
        self.manifest, self.before = manifest, WaveFiles.published(change.store, manifest)
        self._dropped: list[str] = []

    def store_table(self, table: Table, frames: Iterable[pl.DataFrame]) -> None:
        """Adds a derived table to the wave's folder, whole or not at all, unless that has it."""
        if self.paths(table.name):
            return
        parts: dict[str, Path] = {}

        def set_aside(path: str, file: Path) -> None:
            parts[path] = file.rename(self.scratch / f"{table.name}-{len(parts)}")

        write_parts(table, frames, self.scratch, set_aside)
        for path, file in parts.items():
            self.keep(path, file)

    def keep_seed_paths(self) -> None:
        """Stores `seed_paths`, which could not be worked out again without the records."""
        if paths := recorded_paths(self.manifest.settings):
            self.store_table(SEED_PATHS, all_seed_paths(self.before, paths))

    def drop_folder(self, folder: str) -> None:
        self._dropped.append(f"{self.folder}/{folder}")
        for path in self.paths(folder):
            del self.listed[path]

    def index_again(self) -> None:
        """Rewrites the CDXJ index, from the records that the wave will have."""
        after = replace(self.before, keys={**self.before.keys, **self.staged})
        with self.writer("cdxj/index.cdxj") as writer:
            for line in after.cdxj(self.scratch):
                writer.write(line)

    def finish(self, removal: Removal) -> None:
        """Stages the manifest, after the files that it adds and before those that it drops."""
        manifest = self.manifest
        first = manifest.files_as_published
        revised = msgspec.structs.replace(
            manifest, files=self.files, first_files=first, removals=[*manifest.removals, removal]
        )
        self.change.put(layout.manifest(manifest.wave), encode(revised))
        # An `extract` that was cut off cannot go on from the old files, and may have stored some that nothing lists.
        unlisted = (f"{self.folder}/{table.name}" for table in (PAGES, LINKS) if not self.paths(table.name))
        for folder in (*self._dropped, *unlisted, *map(layout.work, (manifest.wave, layout.amendment(manifest.wave)))):
            self.change.delete_folder(folder)
