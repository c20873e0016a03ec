"""What analyses have given, as it is kept beside the waves: for each, its files and the record that names them."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import polars as pl

from crawl_pipeline.errors import BadInput, Busy, OwnFault
from crawl_pipeline.report.shares import Adoption
from crawl_pipeline.storage.formats import Versioned, decode, encode
from crawl_pipeline.storage.store.base import Conflict, Store, StoredFile
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import ListedFile, Manifest
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.code import UserCode
from crawl_pipeline.tables.schemas.table import BIG, TEXT, table
from crawl_pipeline.tables.wave_files import scan_stored

ANALYSED = table(
    "analysed",
    "With `analyses`: one row per capture that an analysis was given.",
    ("analysis", TEXT, "Its name."),
    ("url_id", BIG, "The capture's outcome."),
    ("rows", BIG, "The rows that it gave."),
    ("error", TEXT, "The exception, hang or crash that cost this capture. It then has no rows."),
)
#: The folder of a result that has the analysis's own table.
ROWS = "rows"
RECORD = "result.json"


def kind_of_error(error: str) -> str:
    """Leaves out an exception's message, which may quote the page."""
    return error.partition(":")[0]


class Result(Versioned):
    """One analysis of one wave. Writing this record swaps the result in."""

    name: str
    wave: str
    wave_started_at: datetime  #: a wave may be deleted, and another crawled under its name
    file: str  #: the name of the user's, of which the store has a copy
    function: str
    code_sha256: str
    imports: dict[str, str]  #: the SHA-256 of the user's files that it imported, by their path from its folder
    captures: int
    rows: int
    errors: int
    first_errors: list[tuple[str, str]]  #: URL and error
    columns: dict[str, str]  #: their types
    adoption: dict[str, Adoption]  #: of the true-or-false columns
    seconds: float
    files: list[ListedFile] = []  #: relative to the record's folder, each in a folder named by its generation
    generation: int = 0

    @property
    def subfolder(self) -> str:
        return self.files[0].path.partition("/")[0]

    @property
    def errors_in_words(self) -> str:
        url, error = self.first_errors[0]
        share = f"{self.errors:,} of {self.captures:,} captures"
        return f"{self.name} failed on {share}, which `analysed` lists. At {url[:200]}: {error}"

    @property
    def instrument(self) -> tuple[object, ...]:
        """Equal for results of the same code."""
        return self.function, self.code_sha256, *sorted(self.imports.values())

    def is_by(self, code: UserCode) -> bool:
        if (self.code_sha256, self.function) != (code.sha256, code.function):
            return False
        try:
            return all(code.beside(path).sha256 == sha256 for path, sha256 in self.imports.items())
        except BadInput:
            return False

    def is_stale(self, study: StudySettings) -> bool:
        """Says whether the study now has other code under this name. A machine that only reads may have none."""
        try:
            return not self.is_by(study.analysis(self.name))
        except BadInput:
            return False


@dataclass(frozen=True)
class WaveResults:
    """The analyses of one finished wave."""

    store: Store
    manifest: Manifest

    def all(self) -> list[Result]:
        return [result for name in self.names() if (result := self.get(name))]

    def names(self) -> list[str]:
        """Lists the analyses that have a folder. One that was killed while it stored its first result has no more."""
        return self.store.folders(layout.analyses(self.manifest.wave))

    def get(self, name: str) -> Result | None:
        result, _ = self._read(name)
        return result if result and result.wave_started_at == self.manifest.started_at else None

    def current(self, name: str, code: UserCode) -> Result | None:
        """Returns the result, unless it is of other code, has lost a file, or failed on every capture."""
        if not (result := self.get(name)) or not result.is_by(code) or 0 < result.errors == result.captures:
            return None
        stored = dict(self.store.list(folder := self.folder(name)))
        return result if all(stored.get(f"{folder}/{file.path}") == file.size for file in result.files) else None

    def folder(self, name: str) -> str:
        return f"{layout.analyses(self.manifest.wave)}/{name}"

    def files(self, result: Result, kind: str = ROWS) -> list[StoredFile]:
        """Lists the files of the analysis's own table, or of `analysed`."""
        own = (file for file in result.files if file.path.split("/")[1] == kind)
        return [StoredFile(f"{self.folder(result.name)}/{file.path}", file.size, file.sha256) for file in own]

    def scan(self, result: Result, kind: str = ROWS) -> pl.LazyFrame:
        return scan_stored(self.store, (file.key for file in self.files(result, kind)))

    def swap_in(self, result: Result, files: Mapping[str, Path]) -> None:
        """Stores the files, then the record, and then removes what it has replaced and what killed rivals left."""
        store, folder = self.store, self.folder(result.name)
        before, version = self._read(result.name)
        result.generation = (before.generation if before else 0) + 1
        own = f"{result.generation}-{uuid.uuid4().hex[:12]}"
        try:
            stored = {name: store.put_listed(f"{folder}/{own}/{name}", path) for name, path in files.items()}
            result.files = [ListedFile.of(f"{own}/{name}", file) for name, file in stored.items()]
            store.swap(f"{folder}/{RECORD}", encode(result), version)
        except (Conflict, OwnFault):
            if (now := self._read(result.name))[1] == version or now[0] == result:
                raise
            store.delete_prefix(f"{folder}/{own}")
            raise Busy(f"Another process has just analysed wave {result.wave} with {result.name}.") from None
        for other in store.folders(folder):
            generation = other.partition("-")[0]
            if other != own and generation.isdecimal() and int(generation) <= result.generation:
                store.delete_prefix(f"{folder}/{other}")

    def _read(self, name: str) -> tuple[Result | None, str | None]:
        key = f"{self.folder(name)}/{RECORD}"
        found = self.store.get_versioned(key)
        return (decode(found[0], Result, self.store.location(key)), found[1]) if found else (None, None)
