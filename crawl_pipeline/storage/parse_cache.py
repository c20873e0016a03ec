"""The text and links that the crawl has read, kept on local disk so that `pages` need not parse those pages again.

It only saves time, so it is not durable: whatever is missing or damaged here is read from the archive.
"""

import sqlite3
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import msgspec
from isal import igzip_lib

from crawl_pipeline.parse.links import PageLinks
from crawl_pipeline.parse.main_text import extractor_of
from crawl_pipeline.parse.text import Page
from crawl_pipeline.study.settings import TextMethod

MAX_BYTES = 2 * 10**9

_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS pages (url, fetched_at, packed, PRIMARY KEY (url, fetched_at))
"""
# The tables round a time to the microsecond.
_FIND = "SELECT packed FROM pages WHERE url = ?1 AND fetched_at BETWEEN ?2 - 2e-6 AND ?2 + 2e-6"


class _Entry(msgspec.Struct, array_like=True):
    reader: str  #: the release and the extractor, since others may read the page differently
    url: str  #: a damaged index may point at any row
    page: Page
    links: PageLinks


class ParseCache:
    """A SQLite file in a shard's `folder`, which knows a parsed page by its URL and the time of its request."""

    def __init__(self, folder: Path, method: TextMethod) -> None:
        self._path = folder / "parse-cache.sqlite"
        self._reader = f"{version('crawl-pipeline')} {extractor_of(method)}"
        self._decode = msgspec.msgpack.Decoder(_Entry).decode
        self._db: sqlite3.Connection | None = None
        self._size = self._path.stat().st_size if self._path.exists() else 0
        self._failed = False

    @property
    def has_room(self) -> bool:
        return not self._failed and self._size < MAX_BYTES

    def put(self, url: str, fetched_at: float, page: Page, links: PageLinks) -> None:
        entry = msgspec.msgpack.encode(_Entry(self._reader, url, page, links))
        packed = igzip_lib.compress(entry, 1, igzip_lib.COMP_GZIP)  # gzip, for its checksum
        self._size += len(packed)
        try:
            self._opened().execute("INSERT OR REPLACE INTO pages VALUES (?, ?, ?)", (url, fetched_at, packed))
        except sqlite3.Error:
            self._failed = True

    def get(self, url: str, fetched_at: float) -> tuple[Page, PageLinks] | None:
        if not self._size:
            return None
        with suppress(Exception):  # a power cut can leave anything in the file
            for (packed,) in self._opened().execute(_FIND, (url, fetched_at)).fetchall():
                entry = self._decode(igzip_lib.decompress(packed, igzip_lib.DECOMP_GZIP))
                if (entry.reader, entry.url) == (self._reader, url):
                    return entry.page, entry.links
        return None

    def close(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()

    def _opened(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = sqlite3.connect(self._path, isolation_level=None)
            self._db.executescript(_SCHEMA)
        return self._db
