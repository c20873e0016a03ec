"""Finding a study's list, and telling whether it is the one that was pinned."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from crawl_pipeline.errors import CrawlPipelineError, OwnFault
from crawl_pipeline.seeds.downloading import download
from crawl_pipeline.seeds.entries import fingerprint_of, read_strata
from crawl_pipeline.seeds.files import Unreadable
from crawl_pipeline.storage.formats import fingerprint
from crawl_pipeline.storage.store.base import Missing, Store, digest_of
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.storage.wave.records import PinnedList, Stratum, read_start, unfinished_waves
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.settings import Seeds


def list_file(study: StudySettings, store: Store, pinned: PinnedList | None, scratch: Path) -> Path:
    """Returns the list as a local file. One at a URL is downloaded only until it is pinned."""
    if not study.seeds.is_download:
        return Path(study.seeds.source)
    file = scratch / "source"
    if pinned and pinned.selection["url"] == selection_of(study)["url"]:
        with file.open("wb") as copy:
            copy.writelines(store.read(f"{layout.pinned_list(pinned.fingerprint)}/source"))
    else:
        download(study.seeds.source, file, study.network, study.user_agent)
    return file


def still_pinned(
    study: StudySettings, store: Store, pinned: PinnedList | None, file: Path, scratch: Path
) -> PinnedList | None:
    """Returns the pinned list if `file` and the settings are still its own. Then no release reads the file again.

    Where none is `pinned`, as with `seeds.repin`, the latest wave's list serves, unless its entries are damaged.
    """
    if pinned:
        return pinned if is_as_pinned(study, pinned, file) else None
    with suppress(CrawlPipelineError):
        begun = [next(Catalogue(store).newest_first(), None), *(read_start(store, w) for w in unfinished_waves(store))]
        latest = max(filter(None, begun), key=lambda wave: wave.started_at, default=None)
        if latest and is_as_pinned(study, latest.seeds, file):
            with pinned_entries(store, latest.seeds, scratch):
                return latest.seeds
    return None


def is_as_pinned(study: StudySettings, pinned: PinnedList, file: Path) -> bool:
    """Says whether the bytes and settings are those that were pinned."""
    with suppress(OSError):  # `read_list` says what is wrong with it
        return (pinned.selection, pinned.source_sha256) == (selection_of(study), digest_of(file))
    return False


@contextmanager
def pinned_entries(store: Store, pinned: PinnedList, scratch: Path) -> Iterator[Path]:
    """Gives a pinned list's entries as a local file, once it is known to be whole."""
    key = f"{layout.pinned_list(pinned.fingerprint)}/entries.parquet"
    with store.local_copy(key, scratch) as entries:
        if fingerprint_of(entries) != pinned.fingerprint:
            raise OwnFault(
                f"The pinned seed list {store.location(key)} is damaged. Put it back from a backup, "
                "or begin one wave with `seeds.repin: true`, which reads the list anew."
            )
        yield entries


def strata_of(store: Store, pinned: PinnedList) -> list[Stratum] | None:
    """Returns a pinned list's strata. Those of release 1.0 are counted in its copy: None if that no longer serves."""
    if pinned.strata is not None or (pinned.selection["sample"] or {}).get("by") != "rank":
        return pinned.strata or []
    seeds = Seeds(source="copy", **{key: pinned.selection[key] for key in ("column", "top", "sample")})
    with (
        suppress(Missing, FileNotFoundError, Unreadable),
        tempfile.TemporaryDirectory(prefix="crawl-pipeline-") as scratch,
        store.local_copy(f"{layout.pinned_list(pinned.fingerprint)}/source", Path(scratch)) as copy,
    ):
        strata = read_strata(copy, seeds, Path(scratch))
        return strata if not strata or sum(each.drawn for each in strata) == pinned.rows else None
    return None


def selection_of(study: StudySettings) -> dict[str, Any]:
    """Returns the settings that choose a list's entries."""
    url = fingerprint(study.seeds.source) if study.seeds.is_download else None  # it may hold a secret
    chosen = study.seeds.model_dump(mode="json", include={"column", "top", "sample"})
    if study.seeds.sheet is not None:  # Release 1.0 recorded no such key, and its lists must still be the same.
        chosen["sheet"] = study.seeds.sheet
    return chosen | {"strip_params": study.fetch.strip_params, "url": url}
