"""Keeping the DNS answers and certificates that attempts came across."""

from collections import defaultdict

from crawl_pipeline.crawl.recorder import Recorder
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.dns import Resolver
from crawl_pipeline.net.exchange import Tls
from crawl_pipeline.storage.ledger.changes import CERTIFICATE, LOOKED_UP, LookedUp, note
from crawl_pipeline.storage.ledger.ledger import Ledger


class Sightings:
    """Notes each DNS answer and each certificate once, in the commit of the first attempt that met it.

    Whatever loses such a note therefore loses that attempt too, and making it again brings the note back.
    """

    def __init__(self, ledger: Ledger, recorder: Recorder, resolver: Resolver) -> None:
        self._ledger, self._recorder, self._resolver = ledger, recorder, resolver
        # By URL. What an attempt met before it was taken back waits for the next, which may find it cached.
        self._hosts: defaultdict[int, set[str]] = defaultdict(set)
        self._handshakes: defaultdict[int, list[Tls]] = defaultdict(list)
        self._uncommitted: set[str] = set()

    def add(self, visit: Visit, host: str, tls: Tls | None = None) -> None:
        """Remembers a host that one of the attempt's requests was for, be it a hop, robots.txt or a subresource."""
        self._hosts[visit.pending.id].add(host)
        if tls and tls.certificates:
            self._handshakes[visit.pending.id].append(tls)

    def record(self, visit: Visit) -> None:
        """Queues the notes of an attempt whose `Attempted` or `Parked` has just been queued."""
        for host in self._hosts.pop(visit.pending.id, ()):
            if answer := self._resolver.take_records(host):
                self._recorder.add(note(LOOKED_UP, host, LookedUp(*answer)))
        for tls in self._handshakes.pop(visit.pending.id, ()):
            while tls.certificates:
                self._note_once(*tls.certificates.popitem())

    def _note_once(self, digest: str, der: bytes) -> None:
        if digest not in self._uncommitted and not self._ledger.has_note(CERTIFICATE, digest):
            self._uncommitted.add(digest)
            self._recorder.add(note(CERTIFICATE, digest, der), then=lambda: self._uncommitted.remove(digest))
