"""Reading one pass's pending URLs out of the ledger, host by host, so that memory follows the work in flight."""

from collections import defaultdict
from collections.abc import Container

from crawl_pipeline.storage.ledger.ledger import Ledger, PendingUrl

_SMALLEST_BATCH = 16
_SCAN = 1000


class Frontier:
    """The URLs that are due in one pass. It gives each out once, until it is given back."""

    def __init__(self, ledger: Ledger, pass_number: int) -> None:
        self._ledger, self._pass_number = ledger, pass_number
        self._scanned = 0
        self._unvisited: dict[str, None] = {}  # an ordered set
        # A URL stays pending in the ledger until its result is committed.
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        #: Taken URLs that wait until all other hosts have been offered, by when our trouble may have passed.
        self.excused: list[PendingUrl] = []
        #: Taken URLs that may have crashed a worker. They wait until nothing else is in flight.
        self.suspects: list[PendingUrl] = []

    def hosts(self, most: int, active: Container[str]) -> list[str] | None:
        """Returns further hosts that have work, in the seeds' shuffled order, or None if there are none for now."""
        if not self._unvisited:
            scanned, self._scanned = self._ledger.scan_hosts(self._pass_number, self._scanned, _SCAN)
            self._unvisited = dict.fromkeys(scanned)
            while self.excused and not scanned:
                self.give_back(pending := self.excused.pop(), due_at=pending.host)
            if not self._unvisited:
                return None
        hosts: list[str] = []
        while self._unvisited and len(hosts) < most:
            del self._unvisited[host := next(iter(self._unvisited))]
            if host not in active:
                hosts.append(host)
        return hosts

    def take(self, host: str) -> list[PendingUrl]:
        """Takes a host's next URLs. The batch grows with the number taken, which keeps skipping them cheap."""
        taken = self._taken[host]
        batch = self._ledger.due_urls(self._pass_number, host, skip=taken, limit=max(len(taken), _SMALLEST_BATCH))
        taken.update([pending.id for pending in batch])
        if not taken:
            del self._taken[host]
        return batch

    def give_back(self, pending: PendingUrl, due_at: str | None = None) -> None:
        """Says that the ledger is up to date on a URL again. With `due_at`, it still has work in that host's queue."""
        taken = self._taken[pending.host]
        taken.discard(pending.id)
        if not taken:
            del self._taken[pending.host]
        if due_at:
            self._unvisited[due_at] = None

    def half_of_suspects(self) -> dict[str, list[PendingUrl]]:
        """Takes out half of those that were at the most crashes, by host. Another crash then leaves only that half."""
        self.suspects.sort(key=lambda pending: pending.crashes)
        likeliest = sum(pending.crashes == self.suspects[-1].crashes for pending in self.suspects)
        half = defaultdict(list)
        for _ in range((likeliest + 1) // 2):
            pending = self.suspects.pop()
            half[pending.host].append(pending)
        return half

    def is_drained(self) -> bool:
        """Says whether the ledger has nothing left for this pass. If it has, `hosts` will offer it."""
        hosts = self._ledger.due_hosts(self._pass_number, _SCAN)
        self._unvisited |= dict.fromkeys(hosts)
        return not hosts
