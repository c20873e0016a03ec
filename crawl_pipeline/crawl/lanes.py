"""Working through one host's URLs, and carrying out the fate that `policy/fate.py` gives each."""

import asyncio
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from crawl_pipeline.crawl.attempt import Fetcher
from crawl_pipeline.crawl.door import Door
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.frontier import Frontier
from crawl_pipeline.crawl.outages import Canary, Stalls
from crawl_pipeline.crawl.recorder import Recorder
from crawl_pipeline.crawl.scheduler import NotNow, PassControl
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.errors import CrawlPipelineError
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.fate import Event, Facts, Fate, fate_of
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.ledger.changes import Attempted, Change, Parked, Settled
from crawl_pipeline.storage.ledger.ledger import Ledger, PendingUrl
from crawl_pipeline.study import StudySettings

#: These are about our machine, not about the URL that happened to meet them.
_OWN_FAULTS = (CrawlPipelineError, OSError, sqlite3.Error, MemoryError)

log = logging.getLogger(__name__)


@dataclass
class Lanes:
    """Runs the attempts of a pass. A lane is one call of `work`: a task that takes one host's URLs in order."""

    study: StudySettings
    pass_number: int
    worker: str
    ledger: Ledger
    frontier: Frontier
    recorder: Recorder
    control: PassControl
    door: Door
    fetcher: Fetcher
    explorers: Sequence[Explorer]
    stalls: Stalls
    canary: Canary | None
    _excuses: Counter[int] = field(default_factory=Counter)

    async def work(self, host: str) -> None:
        while batch := self.frontier.take(host):
            for count, pending in enumerate(batch, 1):
                if self.control.is_stopping:
                    return
                if self.canary and self.canary.outage:  # a remembered failure would be taken back for ever
                    for waiting in batch[count - 1 :]:
                        self.frontier.give_back(waiting, due_at=host)
                    return
                await self.attempt(pending)
                if self.explorers and any(explorer.reorders(pending) for explorer in self.explorers):
                    await self._start_over(batch[count:])
                    break
                if count % 100 == 0:  # a dead host's URLs fail without ever waiting
                    await asyncio.sleep(0)

    async def attempt(self, pending: PendingUrl, *, alone: bool = False) -> None:
        """Makes one attempt at a URL, unless it gets its outcome without one or must wait to be tried alone."""
        fate = fate_of(Event.DUE, Facts(crashes=pending.crashes, is_alone=alone))
        if fate is Fate.WAIT_TO_BE_ALONE:
            self.frontier.to_try_alone.append(pending)
            return
        if instead := await self._screen(pending):
            self.recorder.add(*instead, then=lambda: self.frontier.give_back(pending))
            return
        visit = Visit.of(pending, self.study.fetch.timeout * self.study.retry.timeout_factor**pending.attempts)
        if fate is Fate.GIVEN_UP:
            visit.reason, visit.detail = Reason.INTERNAL_ERROR, f"in flight at {pending.crashes} crashes, once alone"
            self._record(visit, final=True)
            return
        try:
            await (self._read_back(visit) if visit.trail.fetched else self.fetcher.fetch(visit))
            for explorer in self.explorers:
                await explorer.inspect(visit)
        except NotNow as wait:
            visit.waits_for = wait.host
            self.settle(visit, Event.TURN_REFUSED)
            return
        except _OWN_FAULTS:
            raise
        except Exception as bug:
            log.exception("A bug was met at %s. Please report it.", pending.url)
            visit.reason, visit.detail = Reason.INTERNAL_ERROR, f"{type(bug).__name__}: {bug}"[:300]
            visit.page = None
        visit.ended = time.time()
        self.settle(visit, Event.ATTEMPT_ENDED)

    def settle(self, visit: Visit, event: Event) -> None:
        """Gathers the facts of an attempt that has come to a halt, and carries out its fate."""
        pending, canary = visit.pending, self.canary
        facts = Facts(
            reason=visit.reason,
            attempts_left=self.study.retry.attempts - pending.attempts - 1,
            render_failed=visit.render_failed,
            spellings_failed=len(visit.trail.failures),
            stalled=event is Event.ATTEMPT_ENDED and self.stalls.since(visit.began),
            excuses=self._excuses.get(pending.id, 0),
            has_canary=canary is not None,
            met_outage=canary is not None and canary.failed_since(visit.began),
        )
        if facts.stall_may_be_cause:  # whatever this URL's fate, no other should inherit its failure
            self.door.forget_failures()
        match fate := fate_of(event, facts):
            case Fate.FINAL | Fate.NEXT_PASS:
                self._record(visit, final=fate is Fate.FINAL)
            case Fate.PARKED:
                self._park(visit)
            case Fate.HELD if canary:
                canary.hold(visit)
            case Fate.EXCUSED:
                self._excuses[pending.id] += 1
                self._take_back(pending)
            case Fate.TAKEN_BACK:
                if canary and canary.outage:  # its end forgets the failures of all at once
                    canary.outage.in_flight += 1
                else:
                    self.door.forget_failures()  # or the next try would meet the same failure, remembered
                self._take_back(pending)
            case _:
                raise AssertionError(f"{fate} cannot follow {event}.")

    def _record(self, visit: Visit, *, final: bool) -> None:
        pending = visit.pending
        visit.trail.fetched = visit.render_failed
        self.recorder.archive_hops(visit)
        changes = [change for explorer in self.explorers for change in self._changes(explorer, visit, final)]
        attempted = Attempted(
            url_id=pending.id,
            number=pending.attempts + 1,
            reason=visit.reason,
            detail=visit.detail,
            retry_in=None if final else self.pass_number + 1,
            worker=self.worker,
            finished=visit.ended,
            timeout=visit.timeout,
            trail=visit.trail,
            connection=visit.connection(),
            findings=visit.findings,
        )
        self.recorder.add(attempted, *changes, then=lambda: self.frontier.give_back(pending))

    def _take_back(self, pending: PendingUrl) -> None:
        self.ledger.release([pending.id])
        self.frontier.give_back(pending, due_at=pending.host)

    def _park(self, visit: Visit) -> None:
        pending, host = visit.pending, visit.waits_for
        if visit.page:  # only a stop gets here, and it seals the page's segment for whoever goes on
            visit.trail.fetched, host = True, pending.host
        self.recorder.archive_hops(visit)
        self.recorder.add(
            Parked(pending.id, host, visit.trail), then=lambda: self.frontier.give_back(pending, due_at=host)
        )

    async def _screen(self, pending: PendingUrl) -> list[Change] | None:
        if pending.trail:
            return None
        if self.door.opt_outs.file and self.door.opt_outs.covers(split(pending.url)):
            return [Settled(pending.id, Reason.OPTED_OUT, "in the opt-out file")]
        for explorer in self.explorers:
            try:
                if instead := await explorer.screen(pending):
                    return instead
            except _OWN_FAULTS:
                raise
            except Exception:  # it would be met again at every restart
                log.exception("A bug was met in judging %s, so it is fetched. Please report it.", pending.url)
        return None

    def _changes(self, explorer: Explorer, visit: Visit, final: bool) -> list[Change]:
        try:
            return explorer.changes(visit, final=final)
        except _OWN_FAULTS:
            raise
        except Exception as bug:
            log.exception("A bug was met in reading %s. Please report it.", visit.pending.url)
            visit.detail = f"its links were not followed: {type(bug).__name__}: {bug}"[:300]
            return []

    async def _read_back(self, visit: Visit) -> None:
        assert visit.trail.last
        visit.page = FetchedPage(visit.trail.last.url, await self.recorder.read_back(visit.trail.last), self.study)
        visit.reason = Reason.OK

    async def _start_over(self, rest: list[PendingUrl]) -> None:
        """Waits until the ledger has what was just found, so that the next batch is in the right order."""
        for pending in rest:
            self.frontier.give_back(pending)
        committed = asyncio.Event()
        self.recorder.add(then=committed.set)
        while not committed.is_set() and not self.control.is_stopping:
            with suppress(TimeoutError):
                await asyncio.wait_for(committed.wait(), 1)
