"""Paging one round's pending URLs out of the ledger, host by host, so that memory follows the work in flight."""

from collections import defaultdict
from collections.abc import Container
from itertools import starmap

import msgspec

from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.storage.ledger.ledger import Ledger

#: A URL that was in flight at this many crashes is fetched alone.
CRASHES_BEFORE_ALONE = 3

_SMALLEST_PAGE = 16
_SCAN = 1000


class PendingUrl(msgspec.Struct, gc=False):
    """A pending URL."""

    id: int
    url: str
    host: str
    kind: Kind
    bare: bool
    userinfo: str | None
    attempts: int
    reason: str | None  #: of its last attempt
    crashes: int
    trail: bytes | None
    seed_row: int
    depth: int
    scope: str | None
    label: str | None
    referrer: str | None
    nesting: int
    lastmod: float | None


_DUE = f"SELECT {', '.join(PendingUrl.__struct_fields__)} FROM urls WHERE state = 'pending' AND round = ?"
_PAGE = f"{_DUE} AND host = ? AND crashes < ? AND id NOT IN (SELECT value FROM json_each(?)) ORDER BY priority, id"


class Frontier:
    def __init__(self, ledger: Ledger, round: int) -> None:
        self._db, self._round = ledger.db, round
        self._scanned = 0
        self._unvisited: dict[str, None] = {}  # an ordered set
        # A URL stays pending in the ledger until its result is committed, and must not be handed out twice.
        self._taken: defaultdict[str, set[int]] = defaultdict(set)

    def hosts(self, most: int, active: Container[str]) -> list[str] | None:
        """Further hosts that have work, in the seeds' shuffled order. None if there are none for now."""
        if not self._unvisited and not self._scan():
            return None
        hosts: list[str] = []
        while self._unvisited and len(hosts) < most:
            del self._unvisited[host := next(iter(self._unvisited))]
            if host not in active:
                hosts.append(host)
        return hosts

    def page(self, host: str) -> list[PendingUrl]:
        """The next of a host's URLs. The page grows with the number taken, which keeps skipping them cheap."""
        taken = self._taken[host]
        listed, most = msgspec.json.encode(taken).decode(), max(len(taken), _SMALLEST_PAGE)
        rows = self._db.execute(f"{_PAGE} LIMIT ?", (self._round, host, CRASHES_BEFORE_ALONE, listed, most))
        jobs = list(starmap(PendingUrl, rows))
        taken.update([job.id for job in jobs])
        if not taken:
            del self._taken[host]
        return jobs

    def next_suspect(self) -> PendingUrl | None:
        """One of the URLs that `page` leaves out."""
        row = self._db.execute(f"{_DUE} AND crashes >= ? LIMIT 1", (self._round, CRASHES_BEFORE_ALONE)).fetchone()
        if not row or (job := PendingUrl(*row)).id in self._taken[job.host]:
            return None
        self._taken[job.host].add(job.id)
        return job

    def is_drained(self) -> bool:
        """Whether the ledger has nothing left for this round. If it has, `hosts` will offer it."""
        query = "SELECT DISTINCT host FROM urls WHERE state = 'pending' AND round = ? LIMIT ?"
        hosts = [host for (host,) in self._db.execute(query, (self._round, _SCAN))]
        self._unvisited |= dict.fromkeys(hosts)
        return not hosts

    def give_back(self, job: PendingUrl, due_at: str | None = None) -> None:
        """The ledger is up to date on this URL again. With `due_at`, it still has work in that host's queue."""
        taken = self._taken[job.host]
        taken.discard(job.id)
        if not taken:
            del self._taken[job.host]
        if due_at:
            self._unvisited[due_at] = None

    def _scan(self) -> bool:
        rows = self._db.execute(
            "SELECT id, host FROM urls NOT INDEXED WHERE id > ? AND state = 'pending' AND round = ? LIMIT ?",
            (self._scanned, self._round, _SCAN),
        ).fetchall()
        self._unvisited = dict.fromkeys(host for _, host in rows)
        self._scanned = rows[-1][0] if rows else self._db.execute("SELECT ifnull(max(id), 0) FROM urls").fetchone()[0]
        return bool(rows)
