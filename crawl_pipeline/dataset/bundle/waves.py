"""Copying finished waves, with their analyses and comparisons, less what must not be published."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import polars as pl
from polars import col

from crawl_pipeline.archive.rewriting import Moved, copy_records
from crawl_pipeline.dataset.analyses.results import ANALYSED, RECORD, Result, WaveResults, kind_of_error
from crawl_pipeline.dataset.bundle.masks import Masks
from crawl_pipeline.dataset.compare.comparing import StoredComparison
from crawl_pipeline.dataset.verify import checked_copy
from crawl_pipeline.policy.cookie_values import COOKIE_HEADERS, head_without_values, without_values
from crawl_pipeline.seeds.pinning import strata_of
from crawl_pipeline.storage.formats import encode
from crawl_pipeline.storage.store.base import MANIFEST, Store, StoredFile
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import ListedFile, Manifest
from crawl_pipeline.storage.wave.removals import Removal, RemovalKind
from crawl_pipeline.study.paths import recorded_paths
from crawl_pipeline.tables.schemas.derived import ROBOTS, SEED_PATHS
from crawl_pipeline.tables.seed_paths import all_seed_paths
from crawl_pipeline.tables.wave_files import ORIGINALS, WaveFiles
from crawl_pipeline.tables.writing import write_part, write_parts

#: The folders and columns that hold bodies or the words of pages.
_CONTENT_FOLDERS = ("warc", "cdxj", ORIGINALS, ROBOTS.name)
_CONTENT_COLUMNS = {
    "outcomes": ("link_text",),
    "pages": ("title", "text", "json_ld", "author", "description"),
    "links": ("text",),
    "items": ("title", "author", "content"),
}
#: The columns that point at a record of the same wave: its file, offset and length.
_POINTERS = [
    ("warc_filename", "warc_record_offset", "warc_record_length"),
    *((f"{kind}_filename", f"{kind}_offset", f"{kind}_length") for kind in ("dom", "screenshot")),
]
_MOVES = pl.Schema(dict.fromkeys(Moved._fields, pl.Int64()))


@dataclass
class WaveCopier:
    """Copies from a study's store to a bundle's. Give it the waves oldest first, since revisits point back."""

    source: Store
    target: Store
    masks: Masks
    with_content: bool
    scratch: Path

    def copy_wave(self, manifest: Manifest) -> None:
        folder, copied = layout.published(manifest.wave), list[ListedFile]()
        masked = msgspec.convert(self.masks.record(msgspec.to_builtins(manifest)), Manifest)
        # The archive goes first, for the tables point into it. The documents go last, after all that they quote.
        order = {"warc": 0, "attrition.json": 1}
        for file in sorted(manifest.files, key=lambda file: order.get(file.path.partition("/")[0], 2)):
            top = file.path.partition("/")[0]
            if top != "cdxj" and (self.with_content or top not in _CONTENT_FOLDERS):
                with checked_copy(self.source, folder, file, self.scratch) as original:
                    copied.append(ListedFile.of(file.path, self._copy_file(manifest.wave, file.path, original)))
        if manifest.paths("cdxj") and self.with_content:
            files = WaveFiles(self.target, manifest.wave, {file.path: f"{folder}/{file.path}" for file in copied})
            with self.target.writer(f"{folder}/cdxj/index.cdxj") as writer:
                for line in files.cdxj(self.scratch):
                    writer.write(line)
            copied.append(ListedFile.of("cdxj/index.cdxj", writer.file))
        elif not manifest.paths(SEED_PATHS.name):
            copied += self._seed_paths(manifest)

        masked.seeds.strata = strata_of(self.source, manifest.seeds)
        masked.first_files, masked.files = manifest.files_as_published, sorted(copied, key=lambda f: f.path)
        for removal in masked.removals:  # to name them would give away part of the opt-out list
            removal.subject = "a site" if removal.kind == RemovalKind.FORGET else removal.subject
        lost_archive = "" if self.with_content else manifest.wave
        masked.removals.append(Removal(RemovalKind.BUNDLE, lost_archive, datetime.now(UTC)))
        self.target.put(layout.manifest(manifest.wave), encode(masked))
        results = WaveResults(self.source, manifest)
        for result in results.all():
            self._copy_result(results.folder(result.name), result)

    def copy_comparison(self, comparison: StoredComparison) -> None:
        for file in comparison.result.files:
            with checked_copy(self.source, comparison.folder, file, self.scratch) as original:
                self._store(f"{comparison.folder}/{file.path}", original.read_bytes())
        self._store(
            f"{comparison.folder}/{MANIFEST}", encode(self.masks.record(msgspec.to_builtins(comparison.result)))
        )

    def _copy_file(self, wave: str, path: str, original: Path) -> StoredFile:
        key, top = f"{layout.published(wave)}/{path}", path.partition("/")[0]
        if top == "warc":
            with self.target.writer(key) as writer:
                moves = list(copy_records(original, writer, self._edit_head, self.scratch))
            (kept := self._moves_of(wave, path)).parent.mkdir(parents=True, exist_ok=True)
            write_part(pl.DataFrame(moves, _MOVES, orient="row"), kept)
            return writer.file
        if path.endswith(".parquet"):
            return self._store_rows(key, self._edit_rows(wave, top, pl.read_parquet(original, glob=False)))
        if path.endswith(".json"):
            return self._store(key, encode(self.masks.record(msgspec.json.decode(original.read_bytes()))))
        return self._store(key, self.masks.document(original.read_text("utf-8")).encode())

    def _edit_head(self, kind: str, head: bytes) -> bytes:
        if kind == "warcinfo":
            return re.sub(
                rb"(?m)(?<=^hostname: )[^\r]+", lambda name: self.masks.machine(name[0].decode()).encode(), head
            )
        return head_without_values(head) if kind in ("request", "response", "revisit") else head

    def _edit_rows(self, wave: str, table: str, rows: pl.DataFrame) -> pl.DataFrame:
        if table == "headers":
            cookies = rows.filter(col("name").is_in(COOKIE_HEADERS)).select("name", "value").unique()
            blanked = {value: without_values(name, value) for name, value in cookies.iter_rows()}
            is_cookie = col("name").is_in(COOKIE_HEADERS)
            rows = rows.with_columns(pl.when(is_cookie).then(col("value").replace(blanked)).otherwise("value"))
        if table == "attempts":
            rows = rows.with_columns(col("worker").replace({w: self.masks.worker(w) for w in rows["worker"].unique()}))
        emptied = [*["value"] * (table == "cookies"), *(() if self.with_content else _CONTENT_COLUMNS.get(table, ()))]
        rows = rows.with_columns(pl.lit(None, rows.schema[name]).alias(name) for name in emptied if name in rows)
        rows = self.masks.messages(rows, "detail", "render_error")
        for filename, *place in (pointer for pointer in _POINTERS if pointer[0] in rows):
            rows = self._repointed(rows, pl.lit(wave), filename, *place)
        if "original_wave" in rows:
            rows = self._repointed(
                rows, col("original_wave"), "original_filename", "original_offset", "original_length"
            )
        return rows

    def _repointed(self, rows: pl.DataFrame, wave: pl.Expr, filename: str, offset: str, length: str) -> pl.DataFrame:
        """Gives the rows that point into a WARC file which has been copied the places that their records have now."""
        was = rows.select(wave=wave, file=filename, was_at=col(offset).cast(pl.Int64)).with_row_index("row")
        for (of_wave, path), some in was.drop_nulls().group_by("wave", "file"):
            if (kept := self._moves_of(of_wave, path)).exists():
                now = some.join(pl.read_parquet(kept, glob=False), on="was_at").sort("row")
                places = {offset: now["offset"], length: now["length"]}
                rows = rows.with_columns(rows[name].clone().scatter(now["row"], new) for name, new in places.items())
        return rows

    def _moves_of(self, wave: str, path: str) -> Path:
        return self.scratch / "moves" / wave / path

    def _seed_paths(self, manifest: Manifest) -> list[ListedFile]:
        """Stores `seed_paths`, which could not be worked out without the archive."""
        folder, listed = layout.published(manifest.wave), list[ListedFile]()

        def keep(path: str, file: Path) -> None:
            listed.append(ListedFile.of(path, self._store(f"{folder}/{path}", file.read_bytes())))

        if paths := recorded_paths(manifest.settings):
            rows = all_seed_paths(WaveFiles.published(self.source, manifest), paths)
            write_parts(SEED_PATHS, rows, self.scratch, keep)
        return listed

    def _copy_result(self, folder: str, result: Result) -> None:
        hidden, copied = self.masks.message if self.with_content else kind_of_error, []
        for file in result.files:
            with checked_copy(self.source, folder, file, self.scratch) as original:
                if file.path.split("/")[1] == ANALYSED.name:
                    rows = pl.read_parquet(original, glob=False)
                    errors = {error: hidden(error) for error in rows["error"].drop_nulls().unique()}
                    stored = self._store_rows(f"{folder}/{file.path}", rows.with_columns(col("error").replace(errors)))
                else:
                    stored = self._store(f"{folder}/{file.path}", original.read_bytes())
            copied.append(ListedFile.of(file.path, stored))
        first_errors = [(url, hidden(error)) for url, error in result.first_errors]
        self._store(
            f"{folder}/{RECORD}", encode(msgspec.structs.replace(result, files=copied, first_errors=first_errors))
        )

    def _store_rows(self, key: str, rows: pl.DataFrame) -> StoredFile:
        write_part(rows, part := self.scratch / "part")
        return self._store(key, part.read_bytes())

    def _store(self, key: str, data: bytes) -> StoredFile:
        with self.target.writer(key) as writer:
            writer.write(data)
        return writer.file
