"""An attempt in progress. What it fetches is recorded together with how it ends, or not at all."""

import time

import msgspec

from crawl_pipeline.crawl.frontier import Job
from crawl_pipeline.crawl.reading import Reading
from crawl_pipeline.net.exchange import Exchange, Timings
from crawl_pipeline.net.fields import Fields
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.storage.changes import Connection, Findings, Hop, Original, Trail


class Visit(msgspec.Struct):
    job: Job
    timeout: float
    trail: Trail
    findings: Findings = msgspec.field(default_factory=Findings)
    #: The hops that are not in the archive yet, each with the earlier capture that it repeats.
    exchanges: list[tuple[Exchange, Original | None]] = []
    #: By origin, how its connection was opened. That is mostly for robots.txt, and the page then reuses it.
    opened: dict[str, Timings] = {}
    began: float = msgspec.field(default_factory=time.time)  #: this time round, if it was parked
    ended: float = msgspec.field(default_factory=time.time)
    reason: str = ""
    detail: str | None = None
    is_subresource: bool = False  #: a request of a page that is being rendered
    reading: Reading | None = None  #: the page, if it was reached; for a 304, the original

    @classmethod
    def of(cls, job: Job, timeout: float) -> "Visit":
        trail = msgspec.json.decode(job.trail, type=Trail) if job.trail else Trail(time.time(), job.url)
        if trail.fetched and job.reason == Reason.OK:  # a new attempt, at the rendering alone
            trail.started = time.time()
        return cls(job, timeout, trail)

    @property
    def last(self) -> Exchange | None:
        return self.exchanges[-1][0] if self.exchanges else None

    def add(self, exchange: Exchange) -> None:
        self.exchanges.append((exchange, None))
        self.trail.hops.append(Hop(exchange.url.href, exchange.status, exchange.headers.text))
        if exchange.tls and exchange.tls.problem:
            self.trail.tls_problem = exchange.tls.problem

    def mark_revisit(self, original: Original, inherited: Fields | None = None) -> None:
        """The last hop repeats an earlier capture. A 304 takes over the headers that it does not send itself."""
        self.exchanges[-1] = self.exchanges[-1][0], original
        hop = self.trail.hops[-1]
        sent = {name.lower() for name, _ in Fields(hop.headers)}
        hop.inherited = Fields.of(header for header in inherited or () if header[0].lower() not in sent).text

    def connection(self) -> Connection:
        if not (last := self.last):
            return Connection()
        opened = self.opened.get(last.url.origin, last.timings)
        times = opened.connect, opened.tls, last.timings.first_byte, last.timings.total
        if not last.tls:
            return Connection(last.address, *times)
        return Connection(last.address, *times, last.tls.version, last.tls.issuer, last.tls.expires)
