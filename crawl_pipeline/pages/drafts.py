"""What extracting a shard and joining the shards share: the drafts, which are never published, and a workspace."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import polars as pl

from crawl_pipeline.parse.signatures import BANDS
from crawl_pipeline.tables.schemas.table import BIG, FLAG, INT, TEXT, table

#: The folder of a shard's `pages`, `links`, `items` and `signatures`. Another shard may have the same URLs, and
#: `duplicate_group` still holds each page's own digest.
DRAFTS = "drafts"

SIGNATURES = table(
    "signatures",
    "One row per page or feed that a shard has read.",
    ("url", TEXT, "Its URL after redirects."),
    ("url_id", BIG, "The outcome that it was read from."),
    ("rank", INT, "Of several captures of one URL, the lowest is kept."),
    ("is_feed", FLAG, "Whether it is a feed, which has no signature."),
    ("digest", TEXT, "Equal for exact copies."),
    ("bands", pl.Array(pl.UInt64, BANDS), "Similar for near copies."),
)


class Workspace(NamedTuple):
    """What a stage lends to the work: a scratch folder, a way to keep files, and its checks."""

    scratch: Path
    keep: Callable[[str, Path], None]  #: makes a scratch file part of the result, under this name
    check_stop: Callable[[], None]
    check_room: Callable[[], None]

    @contextmanager
    def database(self, name: str) -> Iterator[sqlite3.Connection]:
        """Opens a scratch database. It is not durable, since a stage that is cut off starts afresh."""
        with closing(sqlite3.connect(self.scratch / f"{name}.sqlite")) as db:
            db.executescript("PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            yield db
