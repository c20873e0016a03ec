"""Comparisons that nobody has stored. They are made one at a time, in a temporary folder, and the latest are kept."""

import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from crawl_pipeline.dataset.compare.comparing import Finished
from crawl_pipeline.dataset.lookup.comparison import ComparedWaves, compare_in, stored_comparison
from crawl_pipeline.errors import CrawlPipelineError, Interrupted
from crawl_pipeline.storage.formats import fingerprint
from crawl_pipeline.study import StudySettings

KEPT = 4
#: The seconds that a request waits, before its page says that the comparison is being made.
_PATIENCE = 5


class StillComparing(CrawlPipelineError):
    """The comparison is not ready yet."""


class Comparisons:
    def __init__(self) -> None:
        self._worker, self._lock, self._closing = ThreadPoolExecutor(1), threading.Lock(), False
        self._made: dict[str, tuple[Future[ComparedWaves], tempfile.TemporaryDirectory[str]]] = {}

    def get(self, study: StudySettings, before: Finished, after: Finished) -> ComparedWaves:
        if stored := stored_comparison(study, before, after):
            return stored
        key = fingerprint([study.compare.headers, before.manifest, after.manifest])
        with self._lock:
            if key not in self._made:
                self._make_room()
                folder = tempfile.TemporaryDirectory(prefix="crawl-pipeline-")
                job = self._worker.submit(compare_in, Path(folder.name), study, before, after, self._check_stop)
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
