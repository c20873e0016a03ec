"""Working through one host's URLs, and deciding what becomes of each attempt."""

import asyncio
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from crawl_pipeline.crawl.attempt import Attempts
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.frontier import CRASHES_BEFORE_ALONE, Frontier, PendingUrl
from crawl_pipeline.crawl.opt_outs import OptOuts
from crawl_pipeline.crawl.outages import Canary, Stalls
from crawl_pipeline.crawl.recorder import Recorder
from crawl_pipeline.crawl.scheduler import NotNow
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.errors import CrawlPipelineError
from crawl_pipeline.outcomes import NETWORK_FAILURES, Reason, is_retryable
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.ledger.changes import Attempted, Change, Parked, Settled
from crawl_pipeline.storage.ledger.ledger import Ledger
from crawl_pipeline.study import StudySettings

#: These are about our machine, not about the URL that happened to meet them.
_OWN_FAULTS = (CrawlPipelineError, OSError, sqlite3.Error, MemoryError)
#: On a machine that keeps stalling, a dead host would otherwise be asked for ever.
_MOST_EXCUSES = 5

log = logging.getLogger(__name__)


@dataclass
class Lanes:
    study: StudySettings
    round: int
    worker: str
    ledger: Ledger
    frontier: Frontier
    recorder: Recorder
    attempts: Attempts
    opt_outs: OptOuts
    explorers: Sequence[Explorer]
    stalls: Stalls
    is_stopping: Callable[[], bool]
    forget_failures: Callable[[], None]
    canary: Canary | None = None
    _excuses: Counter[int] = field(default_factory=Counter)

    async def work(self, host: str) -> None:
        while jobs := self.frontier.page(host):
            for count, job in enumerate(jobs, 1):
                if self.is_stopping():
                    return
                if self.canary and self.canary.outage:  # a remembered failure would be taken back for ever
                    for waiting in jobs[count - 1 :]:
                        self.frontier.give_back(waiting, due_at=host)
                    return
                await self.attempt(job)
                if self.explorers and any(explorer.reorders(job) for explorer in self.explorers):
                    await self._start_over(jobs[count:])
                    break
                if count % 100 == 0:  # a dead host's URLs fail without ever waiting
                    await asyncio.sleep(0)

    async def _start_over(self, rest: list[PendingUrl]) -> None:
        """Wait until the ledger has what was just found, so that the next page of jobs is in the right order."""
        for job in rest:
            self.frontier.give_back(job)
        committed = asyncio.Event()
        self.recorder.add(then=committed.set)
        while not committed.is_set() and not self.is_stopping():
            with suppress(TimeoutError):
                await asyncio.wait_for(committed.wait(), 1)

    async def attempt(self, job: PendingUrl) -> None:
        if instead := await self._screen(job):
            self.recorder.add(*instead, then=lambda: self.frontier.give_back(job))
            return
        visit = Visit.of(job, self.study.fetch.timeout * self.study.retry.timeout_factor**job.attempts)
        if job.crashes > CRASHES_BEFORE_ALONE:
            visit.reason, visit.detail = Reason.INTERNAL_ERROR, f"in flight at {job.crashes} crashes, once alone"
            self.record(visit)
            return
        try:
            await (self._read_back(visit) if visit.trail.fetched else self.attempts.run(visit))
            for explorer in self.explorers:
                await explorer.inspect(visit)
        except NotNow as wait:
            self._put_off(visit, wait.host)
            return
        except _OWN_FAULTS:
            raise
        except Exception as bug:
            log.exception("A bug was met at %s. Please report it.", job.url)
            visit.reason, visit.detail = Reason.INTERNAL_ERROR, f"{type(bug).__name__}: {bug}"[:300]
            visit.reading = None
        visit.ended = time.time()
        in_doubt = visit.reason in NETWORK_FAILURES or visit.reason == Reason.ROBOTS_UNREACHABLE
        met_failure = in_doubt or visit.trail.failures  # a stall must not move a bare domain on to http either
        if met_failure and self.stalls.since(visit.began) and self._excuses[job.id] < _MOST_EXCUSES:
            self._excuses[job.id] += 1
            self.take_back(visit)
        elif in_doubt and self.canary:
            self.canary.hold(visit)
        else:
            self.record(visit)

    async def _read_back(self, visit: Visit) -> None:
        assert visit.trail.last
        visit.reading = FetchedPage(visit.trail.last.url, await self.recorder.read_back(visit.trail.last), self.study)
        visit.reason = Reason.OK

    def record(self, visit: Visit) -> None:
        job = visit.job
        number = job.attempts + 1
        visit.trail.fetched = visit.reason == Reason.OK and visit.findings.render_error is not None
        may_mend = is_retryable(visit.reason) or visit.trail.fetched
        final = not may_mend or number >= self.study.retry.attempts or job.crashes > CRASHES_BEFORE_ALONE
        self.recorder.archive_hops(visit)
        changes = [change for explorer in self.explorers for change in self._changes(explorer, visit, final)]
        attempted = Attempted(
            url_id=job.id,
            number=number,
            reason=visit.reason,
            detail=visit.detail,
            retry_in=None if final else self.round + 1,
            worker=self.worker,
            finished=visit.ended,
            timeout=visit.timeout,
            trail=visit.trail,
            connection=visit.connection(),
            findings=visit.findings,
        )
        self.recorder.add(attempted, *changes, then=lambda: self.frontier.give_back(job))

    def _changes(self, explorer: Explorer, visit: Visit, final: bool) -> list[Change]:
        try:
            return explorer.changes(visit, final=final)
        except _OWN_FAULTS:
            raise
        except Exception as bug:
            log.exception("A bug was met in reading %s. Please report it.", visit.job.url)
            visit.detail = f"its links were not followed: {type(bug).__name__}: {bug}"[:300]
            return []

    def take_back(self, visit: Visit) -> None:
        if not (self.canary and self.canary.outage):  # the end of an outage does this once for all
            self.forget_failures()  # or its next try would meet the same failure, remembered
        self.ledger.release([visit.job.id])
        self.frontier.give_back(visit.job, due_at=visit.job.host)

    def _put_off(self, visit: Visit, host: str) -> None:
        job = visit.job
        if visit.reading:  # only a stop gets here, and it seals the page's segment for whoever goes on
            visit.trail.fetched, host = True, job.host
        self.recorder.archive_hops(visit)
        self.recorder.add(Parked(job.id, host, visit.trail), then=lambda: self.frontier.give_back(job, due_at=host))

    async def _screen(self, job: PendingUrl) -> list[Change] | None:
        if job.trail:
            return None
        if self.opt_outs.file and self.opt_outs.covers(split(job.url)):
            return [Settled(job.id, Reason.OPTED_OUT, "in the opt-out file")]
        for explorer in self.explorers:
            try:
                if instead := await explorer.screen(job):
                    return instead
            except _OWN_FAULTS:
                raise
            except Exception:  # it would be met again at every restart
                log.exception("A bug was met in judging %s, so it is fetched. Please report it.", job.url)
        return None
