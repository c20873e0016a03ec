"""Puts the demo's files where they can be run, read and changed."""

from importlib.resources import files
from pathlib import Path

from crawl_pipeline.errors import BadInput

_STUDIES = ("study.yaml", "library.yaml")
_LISTS = ("seeds.csv", "library.txt")


def install_demo(folder: Path) -> list[Path]:
    """Writes the demo, and returns its study files. Files that are there already stay as they are."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in (*_LISTS, *_STUDIES):
            if not (folder / name).exists():
                (folder / name).write_bytes((files("crawl_pipeline.demo") / name).read_bytes())
    except OSError as error:
        raise BadInput(f"Cannot write the demo to {folder}: {error.strerror}. Choose another folder.") from None
    return [folder / name for name in _STUDIES]
