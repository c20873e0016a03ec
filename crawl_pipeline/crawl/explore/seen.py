"""The exact set of a shard's URLs: those in the ledger, and those on their way into it."""

from crawl_pipeline.storage.changes import Change, Found, note
from crawl_pipeline.storage.ledger import Ledger

_REMEMBERED = 100_000
#: Stands in for the reason of a URL that is queued or has been attempted.
WANTED = "wanted"
_FATE = """
SELECT iif(state = 'skipped' AND attempts = 0, reason, NULL) FROM urls WHERE kind != 'seed' AND url = ?1
UNION ALL SELECT NULL FROM urls WHERE kind = 'seed' AND url = ?1
"""


class Seen:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._indexed = False
        # Pages of one site share most of their links, so most questions are answered here.
        self._latest: dict[str, str] = {}
        self._earlier: dict[str, str] = {}

    def recent_fate(self, url: str) -> str | None:
        """As `fate`, without asking the ledger, so None says nothing."""
        return self._latest.get(url) or self._earlier.get(url)

    def fate(self, url: str) -> str | None:
        """None for a new URL, the reason for one that was passed over, and otherwise `WANTED`."""
        if fate := self.recent_fate(url):
            return fate
        db = self._ledger.db
        if not self._indexed:
            db.execute("CREATE INDEX IF NOT EXISTS seeds ON urls (url) WHERE kind = 'seed'")
            self._indexed = True
        if row := db.execute(_FATE, (url,)).fetchone():
            fate = self._latest[url] = row[0] or WANTED
        elif self._ledger.note("fetched", url, bool):
            fate = self._latest[url] = WANTED
        return fate

    def add(self, found: Found) -> Found:
        self._latest[found.url] = found.reason or WANTED
        return found

    def add_fetched(self, url: str) -> list[Change]:
        """For what a redirect or a browser led to. It has no row of its own, but a link to it is not new."""
        if self.fate(url):
            return []
        self._latest[url] = WANTED
        return [note("fetched", url, True)]

    def committed(self) -> None:
        """Call after each commit. By the second one, whatever was added before the first is in the ledger."""
        if len(self._latest) > _REMEMBERED:
            self._earlier, self._latest = self._latest, {}
