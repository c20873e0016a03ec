"""Finding a study's list, and telling whether it is the one that was pinned."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from crawl_pipeline.seeds.downloading import download
from crawl_pipeline.storage.formats import fingerprint
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import PinnedList
from crawl_pipeline.study import StudySettings


def list_file(study: StudySettings, store: Store, pinned: PinnedList | None, scratch: Path) -> Path:
    """Returns the list as a local file. One at a URL is downloaded only until it is pinned."""
    if not study.seeds.is_url:
        return Path(study.seeds.source)
    file = scratch / "source"
    if pinned and pinned.selection["url"] == selection_of(study)["url"]:
        with file.open("wb") as copy:
            copy.writelines(store.read(f"{layout.pinned_list(pinned.fingerprint)}/source"))
    else:
        download(study.seeds.source, file, study.network, study.user_agent)
    return file


def is_as_pinned(study: StudySettings, pinned: PinnedList, file: Path) -> bool:
    """Says whether the bytes and settings are those that were pinned. Then it is not read again, by any release."""
    with suppress(OSError):  # `read_list` says what is wrong with it
        return (pinned.selection, pinned.source_sha256) == (selection_of(study), digest_of(file))
    return False


def digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def selection_of(study: StudySettings) -> dict[str, Any]:
    """Returns the settings that choose a list's entries."""
    url = fingerprint(study.seeds.source) if study.seeds.is_url else None  # it may hold a secret
    chosen = study.seeds.model_dump(mode="json", include={"column", "top", "sample"})
    return chosen | {"strip_params": study.fetch.strip_params, "url": url}
