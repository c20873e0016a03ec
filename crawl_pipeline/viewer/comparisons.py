"""The comparisons that the viewer shows. It may not write to the store, so it makes those that are not there itself."""

import tempfile
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

import polars as pl
from polars import col

from crawl_pipeline.dataset.compare.changes import Changes
from crawl_pipeline.dataset.compare.comparing import Finished, compared_headers, with_same_changes
from crawl_pipeline.dataset.compare.results import CHANGES, COUNTED, Counts, count_changes
from crawl_pipeline.dataset.compare.text_source import TextSource
from crawl_pipeline.errors import BadInput, CrawlPipelineError, Interrupted
from crawl_pipeline.storage.formats import fingerprint
from crawl_pipeline.study import StudySettings

KEPT = 4
#: The seconds that a request waits, before its page says that the comparison is being made.
_PATIENCE = 5
_BY_VALUE = ("cause", "kind", "site", "reason_before", "reason_after")


class ComparedWaves(NamedTuple):
    counts: Counts
    rows: pl.LazyFrame  #: of `changes`

    def select(self, query: Mapping[str, str]) -> pl.LazyFrame:
        """Picks rows by `change`, `header`, or the value of a column. An empty value stands for null."""
        rows = self.rows
        for key, value in query.items():
            if key == "change" and value in COUNTED:
                rows = rows.filter(COUNTED[value])
            elif key == "change":
                raise BadInput(f"There is no change {value[:50]!r}. The changes are: {', '.join(COUNTED)}.")
            elif key == "header":
                rows = rows.filter(col("headers_changed").list.contains(pl.lit(value)))
            elif key in _BY_VALUE:
                rows = rows.filter(col(key) == value if value else col(key).is_null())
            else:
                raise BadInput(f"Changes cannot be picked by {key[:50]!r}. Use change, header, {', '.join(_BY_VALUE)}.")
        return rows


class StillComparing(CrawlPipelineError):
    """The comparison is not ready yet."""


class Comparisons:
    """Finds a stored comparison, or makes one at a time in a temporary folder, and keeps the latest."""

    def __init__(self) -> None:
        self._worker, self._lock, self._closing = ThreadPoolExecutor(1), threading.Lock(), False
        self._made: dict[str, tuple[Future[ComparedWaves], tempfile.TemporaryDirectory[str]]] = {}

    def get(self, study: StudySettings, before: Finished, after: Finished) -> ComparedWaves:
        headers = compared_headers(study)
        if stored := with_same_changes(before, after, headers):
            return ComparedWaves(stored.result.counts, stored.table(CHANGES.name))
        key = fingerprint([headers, before.manifest, after.manifest])
        with self._lock:
            if key not in self._made:
                self._make_room()
                folder = tempfile.TemporaryDirectory(prefix="crawl-pipeline-")
                job = self._worker.submit(self._compare, before, after, headers, Path(folder.name))
                self._made[key] = job, folder
            job, _ = self._made[key] = self._made.pop(key)
        if not wait([job], _PATIENCE).done:
            raise StillComparing
        if job.exception():  # the next request tries again
            with self._lock:
                self._drop(key)
        return job.result()

    def close(self) -> None:
        self._closing = True
        self._worker.shutdown(cancel_futures=True)
        for key in list(self._made):
            self._drop(key)

    def _compare(self, before: Finished, after: Finished, headers: list[str], folder: Path) -> ComparedWaves:
        text = TextSource.of(before.manifest, after.manifest)
        rows = Changes(before.files, after.files, text, headers, folder, self._check_stop).written()
        return ComparedWaves(count_changes(rows, headers), rows)

    def _make_room(self) -> None:
        if len(self._made) >= KEPT:
            if not (done := [key for key, (job, _) in self._made.items() if job.done()]):
                raise StillComparing
            self._drop(done[0])

    def _drop(self, key: str) -> None:
        if made := self._made.pop(key, None):
            made[1].cleanup()

    def _check_stop(self) -> None:
        if self._closing:
            raise Interrupted("The viewer is stopping.")
