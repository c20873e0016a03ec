"""Starting the practice web for a study that asks for it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.network import Network

if TYPE_CHECKING:
    from crawl_pipeline.demo.web import Web


@contextmanager
def practice_network(study: StudySettings) -> Iterator[Network | None]:
    """Starts the practice web if the study asks for it, and gives the settings that lead there."""
    if not study.network.practice_web:
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Network.model_validate(_practice_web().network(Path(folder)))


@cache
def _practice_web() -> "Web":
    """Starts one practice web for all of this process's passes, since the flaky sites count their requests."""
    from crawl_pipeline.demo.sites import practice_web  # real studies need not pay for its imports

    return practice_web()
