"""Making a comparison once, and keeping it under `comparisons/` in the store."""

import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl
from polars import col

from crawl_pipeline.dataset.compare.changes import Changes
from crawl_pipeline.dataset.compare.results import (
    CHANGES,
    PANEL,
    Comparison,
    Panel,
    Side,
    count_changes,
    differences_between,
    top_sites,
)
from crawl_pipeline.dataset.compare.text_source import TextSource
from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.report.counts import IS_LEFT_OPEN, IS_REACHED
from crawl_pipeline.storage.formats import MESSAGE_VERSION, encode, fingerprint, load
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.storage.store.base import MANIFEST, Store
from crawl_pipeline.storage.store.disk import check_room, local_faults
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.storage.wave.machine import file_lock
from crawl_pipeline.storage.wave.records import ListedFile, Manifest, finished_waves
from crawl_pipeline.study import StudySettings
from crawl_pipeline.tables.bins import Bins, by_hash
from crawl_pipeline.tables.wave_files import WaveFiles, scan_stored
from crawl_pipeline.tables.writing import TableWriter, write_parts

FOLDER = "comparisons"
#: Part of every comparison's name. It stays 1, so that those of release 1.0 are still found.
_FIRST_FORMAT = 1


class Finished(NamedTuple):
    """A finished wave, with the store that holds it."""

    store: Store
    manifest: Manifest

    @property
    def files(self) -> WaveFiles:
        return WaveFiles.published(self.store, self.manifest)

    @property
    def side(self) -> Side:
        return Side(self.manifest.study, self.manifest.wave, self.manifest.started_at)


@dataclass(frozen=True)
class StoredComparison:
    """A comparison in the store: its counts, and its two tables."""

    result: Comparison
    store: Store
    folder: str

    @property
    def path(self) -> str:
        return self.store.location(self.folder)

    def table(self, name: str) -> pl.LazyFrame:
        """Scans `changes` or `panel`."""
        if name not in (CHANGES.name, PANEL.name):
            raise BadInput(f"A comparison has no table {name!r}. It has: {CHANGES.name}, {PANEL.name}.")
        return scan_stored(self.store, self.sizes(name))

    def sizes(self, table: str) -> dict[str, int]:
        """Lists a table's files, by key."""
        files = (file for file in self.result.files if file.path.startswith(f"{table}/"))
        return {f"{self.folder}/{file.path}": file.size for file in files}

    def summary(self) -> dict[str, Any]:
        """Returns the result as plain JSON, with the counts and the top sites at the top level."""
        result: dict[str, Any] = msgspec.to_builtins(self.result)
        counts: dict[str, Any] = result.pop("counts")
        del result["files"], result["top"]
        top = self.result.top or top_sites(self.table(CHANGES.name))
        result |= counts | {f"top_{change}": msgspec.to_builtins(sites) for change, sites in top.items()}
        return result | {"format_version": MESSAGE_VERSION, "path": self.path}


def compare_waves(
    study: StudySettings, before: Finished, after: Finished, check_stop: Callable[[], None] = lambda: None
) -> StoredComparison:
    """Compares two waves, or reads the result back. `study` is that of `before`, whose store keeps it."""
    store, (name, panel, headers) = before.store, _inputs(study, before, after)
    folder, draft, scratch = f"{FOLDER}/{name}", f"{FOLDER}/.drafts/{name}", study.state_folder / FOLDER / name
    if stored := _stored(store, name):
        return stored
    with local_faults(study.state_folder), file_lock(scratch.with_name(f"{name}.lock")):
        try:
            if not _stored(store, name):
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
                check_room(store, scratch, reserve=study.operations.min_free_disk)
                made = _compare(before, after, panel, headers, scratch, check_stop)
                _publish(store, made, scratch, f"{draft}/{uuid.uuid4().hex}", folder)
        except OwnFault:
            if not _stored(store, name):  # else another machine finished first, and cleared the drafts away
                raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    store.delete_prefix(draft)
    stored = _stored(store, name)
    assert stored
    return stored


def stored_comparison(study: StudySettings, before: Finished, after: Finished) -> StoredComparison | None:
    return _stored(before.store, _inputs(study, before, after)[0])


def stored_comparisons(store: Store) -> list[StoredComparison]:
    return [stored for name in store.folders(FOLDER) if (stored := _stored(store, name))]


def with_same_changes(before: Finished, after: Finished, headers: Sequence[str]) -> StoredComparison | None:
    """Finds a stored comparison whose `changes` hold for the waves as they are now, whatever its panel."""
    prefix, from_pages = (
        f"{before.manifest.wave}--{after.manifest.wave}--",
        TextSource.of(before.manifest, after.manifest).from_pages,
    )

    def holds(result: Comparison) -> bool:
        # Release 1.0, which stored no `top`, took the retries that a close had cancelled for losses.
        is_misjudged = not result.top and (before.manifest.closed or after.manifest.closed)
        made_of = result.before, result.after, result.text_from == "pages", list(result.counts.by_header)
        return made_of == (before.side, after.side, from_pages, list(headers)) and not is_misjudged

    named = (_stored(before.store, name) for name in before.store.stamps(FOLDER, MANIFEST) if name.startswith(prefix))
    return next((stored for stored in named if stored and holds(stored.result)), None)


def compared_headers(study: StudySettings) -> list[str]:
    return list(dict.fromkeys(name.lower() for name in study.compare.headers))


def read_comparison(study: StudySettings, before: Finished, after: Finished, scratch: Path) -> StoredComparison:
    """Reads a comparison without writing to the store. If that lacks it, it is made in the empty folder `scratch`."""
    name, panel, headers = _inputs(study, before, after)
    if stored := _stored(before.store, name):
        return stored
    with local_faults(scratch):
        result = _compare(before, after, panel, headers, scratch, lambda: None)
        result.files = [ListedFile(name, path.stat().st_size, "") for name, path in _tables_in(scratch).items()]
    return StoredComparison(result, LocalStore(scratch.parent), scratch.name)


def _stored(store: Store, name: str) -> StoredComparison | None:
    result = load(store, f"{FOLDER}/{name}/{MANIFEST}", Comparison)
    return StoredComparison(result, store, f"{FOLDER}/{name}") if result else None


def _inputs(study: StudySettings, before: Finished, after: Finished) -> tuple[str, list[Finished], list[str]]:
    """Returns a comparison's name, the waves of its panel, and the headers that it looks at."""
    panel, headers = _panel_waves(before, after), compared_headers(study)
    # A wave's files are among the inputs because `pages` can be added to a finished wave. What has been taken away is
    # not, since a comparison of the whole waves is the better one.
    files = (wave.manifest.files_as_published for wave in (before, after))
    inputs = [_FIRST_FORMAT, headers, [wave.side for wave in panel], *files]
    if any(wave.manifest.closed for wave in panel):  # release 1.0 took their cancelled retries for failures
        inputs.append("closed")
    if len({*before.manifest.extractors, *after.manifest.extractors}) > 1:  # it would have set one against the other
        inputs.append("extractors")
    return f"{before.manifest.wave}--{after.manifest.wave}--{fingerprint(inputs)[:12]}", panel, headers


def _panel_waves(before: Finished, after: Finished) -> list[Finished]:
    """Lists the study's waves up to the later of the two, so that waves to come do not change a comparison."""
    if before.store.location() != after.store.location():
        return [before, after]
    last = max(before.manifest.started_at, after.manifest.started_at)
    return [Finished(before.store, wave) for wave in finished_waves(before.store) if wave.started_at <= last]


def _compare(
    before: Finished,
    after: Finished,
    panel: list[Finished],
    headers: Sequence[str],
    scratch: Path,
    check_stop: Callable[[], None],
) -> Comparison:
    """Leaves the tables in `scratch`, each in its folder."""

    def keep(name: str, path: Path) -> None:
        (scratch / name).parent.mkdir(exist_ok=True)
        path.rename(scratch / name)

    started = time.monotonic()
    text = TextSource.of(before.manifest, after.manifest)
    changes = Changes(before.files, after.files, text, headers, scratch, check_stop)
    # To delete a third wave changes only the panel, and these two may no longer have all that was compared.
    earlier = with_same_changes(before, after, headers) if before.manifest.removals or after.manifest.removals else None
    write_parts(CHANGES, earlier.table(CHANGES.name).collect_batches() if earlier else changes, scratch, keep)
    written = pl.scan_parquet(sorted((scratch / CHANGES.name).iterdir()), glob=False)
    listed, possible, sites = 0, 0, TableWriter(PANEL, "part", scratch, keep)
    for frame in _always_listed([wave.files for wave in panel], changes.bin_count, scratch, check_stop):
        listed, possible = listed + frame.height, possible + frame.filter("possible").height
        sites.add_frame(frame.filter("reached"))
    sites.close()
    return Comparison(
        before=before.side,
        after=after.side,
        differences=differences_between(before.manifest, after.manifest),
        counts=earlier.result.counts if earlier else count_changes(written, headers),
        top=top_sites(written),
        panel=Panel([wave.manifest.wave for wave in panel], listed, sites.count, possible - sites.count),
        text_from="pages" if text.from_pages else "archive",
        records_read=changes.records_read,
        seconds=round(time.monotonic() - started, 3),
        files=[],
        unread=earlier.result.unread if earlier else changes.unread,
    )


def _always_listed(
    waves: Sequence[WaveFiles], bin_count: int, scratch: Path, check_stop: Callable[[], None]
) -> Iterator[pl.DataFrame]:
    """Yields each `site` that has a seed in every wave, a bin at a time.

    With it come whether it was `reached` in all, and whether that would have been `possible` but for a `close`.
    """
    kept = Bins(scratch)
    for nth, files in enumerate(waves):
        seeds = Bins(scratch)
        for part in files.parts("outcomes"):
            check_stop()
            rows = files.outcomes(part).filter(col("site").is_not_null(), kind=Kind.SEED.value)
            sites = rows.select("site", reached=IS_REACHED, possible=IS_REACHED | IS_LEFT_OPEN).collect()
            seeds.spread(sites, by_hash("site", bin_count))
        for number in range(bin_count):
            sites = seeds.take(number).group_by("site").agg(col("reached", "possible").any())
            if nth:
                both = sites.join(kept.take(number), on="site")
                sites = both.select("site", *(col(flag) & col(f"{flag}_right") for flag in ("reached", "possible")))
            kept.add(sites, number)
    for number in range(bin_count):
        yield kept.take(number).sort("site")


def _tables_in(scratch: Path) -> dict[str, Path]:
    return {path.relative_to(scratch).as_posix(): path for path in sorted(scratch.glob("*/*.parquet"))}


def _publish(store: Store, result: Comparison, scratch: Path, draft: str, folder: str) -> None:
    files = {name: store.put_listed(f"{draft}/{name}", path) for name, path in _tables_in(scratch).items()}
    result.files = [ListedFile.of(name, file) for name, file in files.items()]
    store.put(f"{draft}/{MANIFEST}", encode(result))
    store.publish(folder, {name: file.key for name, file in files.items()}, f"{draft}/{MANIFEST}")
