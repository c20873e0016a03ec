"""Puts the demo's files where they can be run, read and changed."""

from importlib.resources import files
from pathlib import Path

from crawl_pipeline.errors import BadInput

_STUDIES = ("study.yaml", "library.yaml")
_NAMED_BY_THEM = ("seeds.csv", "library.txt", "practices.py")


def install_demo(folder: Path) -> list[Path]:
    """Writes the demo, and returns its study files. Files that are there already stay as they are."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in (*_NAMED_BY_THEM, *_STUDIES):
            if not (folder / name).exists():
                (folder / name).write_bytes((files("crawl_pipeline.demo") / name).read_bytes())
    except OSError as error:
        raise BadInput(f"Cannot write the demo to {folder}: {error.strerror}. Choose another folder.") from None
    return [folder / name for name in _STUDIES]
