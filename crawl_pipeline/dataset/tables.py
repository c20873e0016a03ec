"""Which tables a finished wave has, and their rows. `query`, `export` and the API all ask here.

Every table is read from Parquet files. One that is derived is first written to a scratch folder.
A new kind of table is a function in `_KINDS`.
"""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl

from crawl_pipeline.dataset.analyses.results import ANALYSED, ROWS, Result, WaveResults
from crawl_pipeline.dataset.analyses.shortcomings import shortcomings
from crawl_pipeline.dataset.compare.comparing import Finished, StoredComparison, read_comparison
from crawl_pipeline.dataset.compare.results import CHANGES, PANEL
from crawl_pipeline.errors import BadInput
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.store.disk import disk_faults
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.paths import recorded_paths
from crawl_pipeline.tables.links import lacks_sites, with_sites
from crawl_pipeline.tables.ranks import ranks
from crawl_pipeline.tables.robots import robots
from crawl_pipeline.tables.schemas import TABLES
from crawl_pipeline.tables.schemas.content import LINKS, PAGES
from crawl_pipeline.tables.schemas.derived import RANKS, ROBOTS, SEED_PATHS
from crawl_pipeline.tables.schemas.table import BIG, Column, Table
from crawl_pipeline.tables.seed_paths import all_seed_paths
from crawl_pipeline.tables.wave_files import WaveFiles, scan_stored
from crawl_pipeline.tables.writing import TableWriter

DERIVED = (SEED_PATHS, ROBOTS, RANKS)
COMPARED = (CHANGES, PANEL)
#: Every table that crawl-pipeline itself defines, whether or not a wave has it.
BUILT_IN = TABLES | {table.name: table for table in (*DERIVED, *COMPARED, ANALYSED)}

log = logging.getLogger(__name__)


class Parts(NamedTuple):
    """The Parquet files of one table of one wave. There is at least one."""

    store: Store
    sizes: dict[str, int]  #: by key, in order
    schema: pl.Schema | None = None  #: today's columns, if the files may lack some

    def scan(self) -> pl.LazyFrame:
        rows = scan_stored(self.store, self.sizes)
        return rows.match_to_schema(self.schema, missing_columns="insert") if self.schema else rows


class Offer(NamedTuple):
    """A table that a wave has. Nothing is read or worked out until `parts` is called."""

    table: Table
    parts: Callable[[], Parts]


@dataclass
class WaveTables:
    """The tables of a finished wave. Those that are derived last as long as the scratch folder."""

    files: WaveFiles
    manifest: Manifest
    scratch: Callable[[], Path]  #: gives the folder for what is derived
    study: StudySettings | None = None  #: None for a wave's folder that was opened by itself
    _parts: dict[str, Parts] = field(default_factory=dict)

    @classmethod
    def published(cls, study: StudySettings, store: Store, manifest: Manifest, scratch: Callable[[], Path]) -> Self:
        return cls(WaveFiles.published(store, manifest), manifest, scratch, study)

    @cached_property
    def offers(self) -> dict[str, Offer]:
        return {offer.table.name: offer for kind in _KINDS for offer in kind(self)}

    @cached_property
    def results(self) -> dict[str, Result]:
        """Those of the analyses, which lie beside the study's waves."""
        stored = WaveResults(self.files.store, self.manifest).all() if self.study else []
        return {result.name: result for result in stored}

    def look_again(self) -> Self:
        """Forgets the analyses' results, which unlike a wave's own files may have been replaced."""
        for name in (*vars(self).pop("results", ()), ANALYSED.name):
            self._parts.pop(name, None)
        vars(self).pop("offers", None)
        return self

    def parts(self, name: str) -> Parts:
        if name not in self.offers:
            raise BadInput(f"Wave {self.manifest.wave} has no table {name!r}. It has: {', '.join(self.offers)}.")
        if name not in self._parts:
            self._parts[name] = self.offers[name].parts()
        return self._parts[name]

    def scan(self, name: str) -> pl.LazyFrame:
        warn_if_outdated(name, [self])
        return self.parts(name).scan()

    def new_folder(self) -> Path:
        with disk_faults("write", scratch := self.scratch()):
            return Path(tempfile.mkdtemp(dir=scratch))

    @cached_property
    def comparison(self) -> StoredComparison | None:
        """The comparison with the wave before, if there is one."""
        store = self.files.store
        before = next(Catalogue(store).newest_first(self.manifest.started_at), None)
        if not (before and self.study):
            return None
        return read_comparison(self.study, Finished(store, before), Finished(store, self.manifest), self.new_folder())


def analysis_table(name: str) -> Table:
    """Describes the table of an analysis as far as that is known without its files."""
    return Table(name, "One row that the analysis gave.", (Column("url_id", BIG, "The capture's outcome."),))


def warn_if_outdated(table: str, waves: Sequence[WaveTables]) -> None:
    """Warns if a figure from an analysis's table, or from `analysed`, would lack some waves or mix unlike ones."""
    named = dict.fromkeys(name for wave in waves if wave.study for name in (*wave.study.analyses, *wave.results))
    for name in (name for name in named if table in (name, ANALYSED.name)):
        pairs = [(wave.study, wave.manifest, wave.results.get(name)) for wave in waves if wave.study]
        for warning in shortcomings(name, pairs):
            log.warning(warning)


def _stored(wave: WaveTables) -> Iterator[Offer]:
    """Offers the tables that are files in the wave's folder."""
    sizes: dict[str, dict[str, int]] = {}
    for file in sorted(wave.manifest.files, key=lambda file: file.path):
        sizes.setdefault(file.path.partition("/")[0], {})[wave.files.keys[file.path]] = file.size
    for name, table in TABLES.items():
        if name in sizes:
            yield Offer(table, partial(_brought_up_to_date, wave, table, Parts(wave.files.store, sizes[name])))


def _brought_up_to_date(wave: WaveTables, table: Table, stored: Parts) -> Parts:
    """Copies the `links` of release 1.0 with the later columns, where nulls would pass for no third parties."""
    if table is LINKS and lacks_sites(stored.scan()):
        return _written(wave, LINKS, map(with_sites, wave.files.parts(LINKS.name)))
    return stored._replace(schema=PAGES.schema) if table is PAGES else stored


def _derived(wave: WaveTables) -> Iterator[Offer]:
    """Offers the tables that follow from those files, whichever release stored them."""
    if paths := recorded_paths(wave.manifest.settings):
        yield Offer(SEED_PATHS, lambda: _written(wave, SEED_PATHS, all_seed_paths(wave.files, paths)))
    yield Offer(ROBOTS, lambda: _written(wave, ROBOTS, robots(wave.files)))
    yield Offer(RANKS, lambda: _written(wave, RANKS, ranks(wave.files)))


def _compared(wave: WaveTables) -> Iterator[Offer]:
    """Offers the tables of the comparison with the wave before. A study's first wave has no rows in them."""

    def parts(table: Table) -> Parts:
        if not (comparison := wave.comparison):
            return _written(wave, table, [])
        return Parts(comparison.store, comparison.sizes(table.name))

    if wave.study:
        yield from (Offer(table, partial(parts, table)) for table in COMPARED)


def _analysed(wave: WaveTables) -> Iterator[Offer]:
    """Offers the table of each analysis that has a result, and `analysed` for them all."""
    results = WaveResults(wave.files.store, wave.manifest)

    def parts(kind: str, *of: Result) -> Parts:
        return Parts(results.store, {file.key: file.size for each in of for file in results.files(each, kind)})

    for name, result in wave.results.items():
        yield Offer(analysis_table(name), partial(parts, ROWS, result))
    if wave.results:
        yield Offer(ANALYSED, partial(parts, ANALYSED.name, *wave.results.values()))


_KINDS: tuple[Callable[[WaveTables], Iterable[Offer]], ...] = (_stored, _derived, _compared, _analysed)


def _written(wave: WaveTables, table: Table, frames: Iterable[pl.DataFrame]) -> Parts:
    folder, sizes = wave.new_folder(), dict[str, int]()

    def keep(name: str, file: Path) -> None:
        kept = file.rename(folder / Path(name).name)
        sizes[kept.name] = kept.stat().st_size

    writer = TableWriter(table, "part", folder, keep)
    for frame in frames:
        with disk_faults("write", folder):
            writer.add_frame(frame)
    with disk_faults("write", folder):
        writer.close()
    return Parts(LocalStore(folder), sizes)
