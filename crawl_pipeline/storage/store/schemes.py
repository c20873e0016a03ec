"""Opens the store at a location, by its scheme."""

from collections.abc import Callable
from pathlib import Path

from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.study import StudySettings


def _on_s3(url: str) -> Store:
    from crawl_pipeline.storage.store.s3 import S3Store  # a study on disk should not wait for boto's imports

    return S3Store.at(url)


#: A location that has none of these is a folder.
SCHEMES: dict[str, Callable[[str], Store]] = {"s3": _on_s3}


def store_at(location: str) -> Store:
    """Returns the store whose root is this folder or URL. Nothing is read or written yet."""
    return SCHEMES[location.partition("://")[0]](location) if is_remote_store(location) else LocalStore(Path(location))


def open_store(study: StudySettings) -> Store:
    return store_at(f"{study.store}/{study.name}")


def is_remote_store(location: str) -> bool:
    return location.startswith(tuple(f"{scheme}://" for scheme in SCHEMES))
