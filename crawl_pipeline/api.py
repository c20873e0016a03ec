"""Reading finished waves from Python.

>>> study = open_study("study.yaml")
>>> study.wave().table("outcomes").group_by("reason").len().collect()
>>> study.wave("2026-01").response("example.org").text
"""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path

import httpx
import polars as pl

from crawl_pipeline.archive.capture import Capture
from crawl_pipeline.dataset.captures import MAX_BODY, NotCaptured, captures_of, response_for
from crawl_pipeline.dataset.compare.comparing import Finished, StoredComparison, compare_waves
from crawl_pipeline.dataset.export.files import lasting_scratch_folder, scratch_folder
from crawl_pipeline.dataset.export.latest import latest
from crawl_pipeline.dataset.tables import WaveTables, warn_if_outdated
from crawl_pipeline.errors import BadInput, CrawlPipelineError
from crawl_pipeline.storage.formats import load
from crawl_pipeline.storage.store.base import MANIFEST
from crawl_pipeline.storage.store.schemes import is_remote_store, open_store, store_at
from crawl_pipeline.storage.wave.records import Manifest, finished_wave, finished_waves
from crawl_pipeline.study import StudySettings, check_wave_name, load_study
from crawl_pipeline.tables.wave_files import WaveFiles

__all__ = [
    "Capture",
    "CrawlPipelineError",
    "NotCaptured",
    "StoredComparison",
    "Study",
    "Wave",
    "open_study",
    "open_wave",
]


class Wave:
    """A finished wave."""

    def __init__(self, files: WaveFiles, manifest: Manifest, study: StudySettings | None = None) -> None:
        self._files, self._tables = files, WaveTables(files, manifest, lasting_scratch_folder, study)
        self.manifest = manifest
        self.name = manifest.wave

    def __repr__(self) -> str:
        return f"<Wave {self.name} of {self.manifest.study}>"

    @property
    def tables(self) -> list[str]:
        return list(self._tables.look_again().offers)

    def table(self, name: str) -> pl.LazyFrame:
        return self._tables.look_again().scan(name)

    def response(self, url: str, *, limit: int = MAX_BODY) -> httpx.Response:
        """Returns the last response of a seed or URL, whatever its status, with `limit` bytes of body at most.

        A revisit has the body of its original. `extensions` has `url`, `fetched_at`, `truncated` and `revisit_of`.
        Raises `NotCaptured` if nothing answered.
        """
        return response_for(self._files, url, limit)

    def captures(self) -> Iterator[Capture]:
        """Streams what an analysis is given: the final response of every URL that was reached."""
        return captures_of(self._files)

    def body(self, url: str) -> bytes:
        """Returns the decoded body of `response`."""
        return self.response(url).content


class Study:
    """A study's finished waves. Each call looks at the store anew."""

    def __init__(self, settings: StudySettings) -> None:
        self._settings, self._store = settings, open_store(settings)
        self.name = settings.name

    def __repr__(self) -> str:
        return f"<Study {self.name} in {self._store.location()}>"

    def waves(self) -> list[Wave]:
        """Returns the finished waves, oldest first."""
        finished = finished_waves(self._store)
        return [Wave(WaveFiles.published(self._store, wave), wave, self._settings) for wave in finished]

    def wave(self, name: str | None = None) -> Wave:
        """Returns the named wave, or else the latest."""
        finished = self._finished(name)
        return Wave(finished.files, finished.manifest, self._settings)

    def table(self, name: str) -> pl.LazyFrame:
        """Returns a table of all the waves that have it, with a `wave` column."""
        waves = [wave._tables for wave in self.waves() or [self.wave()]]
        warn_if_outdated(name, waves)
        having = [wave for wave in waves if name in wave.offers] or waves[-1:]  # which says what it has
        frames = [wave.parts(name).scan().select(pl.lit(wave.manifest.wave).alias("wave"), pl.all()) for wave in having]
        return pl.concat(frames, how="diagonal_relaxed")

    def latest(self, as_of: str | None = None) -> pl.LazyFrame:
        """Returns the corpus: the newest row of `pages` for each URL that is not gone, `noindex` or opted out."""
        last = self.wave(as_of).manifest.started_at
        return latest(self._settings, [wave._files for wave in self.waves() if wave.manifest.started_at <= last])

    def query(self, sql: str) -> pl.DataFrame:
        """Runs SQL over the finished waves, as `crawl-pipeline query` does."""
        from crawl_pipeline.dataset.export.sql import (
            Source,  # DuckDB is slow to import
            run_query,
        )

        source = Source(self._settings, self._store, finished_waves(self._store))
        with scratch_folder() as scratch:
            return run_query({self.name: source}, sql, scratch).collect()

    def compare(self, before: str, after: str, *, other: "Study | None" = None) -> StoredComparison:
        """Compares two waves, as `crawl-pipeline compare` does. With `other`, `after` is a wave of that study."""
        return compare_waves(self._settings, self._finished(before), (other or self)._finished(after))

    def _finished(self, name: str | None) -> Finished:
        return Finished(self._store, finished_wave(self._store, None if name is None else check_wave_name(name)))


def open_study(file: str | PathLike[str]) -> Study:
    return Study(load_study(Path(file)))


def open_wave(folder: str | PathLike[str]) -> Wave:
    """Opens a wave's folder, on disk or at `s3://`, without its study. Revisits need the earlier waves beside it."""
    location = str(folder).rstrip("/") if is_remote_store(str(folder)) else str(Path(folder).resolve())
    parent, _, name = location.rpartition("/")
    store = store_at(parent or "/")
    if not name or parent.endswith(":/") or (manifest := load(store, f"{name}/{MANIFEST}", Manifest)) is None:
        raise BadInput(f"{folder} is not a finished wave: it has no {MANIFEST}. Waves are in <store>/<name>/waves/.")
    keys = {file.path: f"{name}/{file.path}" for file in manifest.files}
    return Wave(replace(WaveFiles.of(store, manifest, keys), waves=""), manifest)
