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
from crawl_pipeline.crawl.explore.explorer import Explorer, QueuePlace
from crawl_pipeline.crawl.frontier import Frontier
from crawl_pipeline.crawl.outages import OutageWatch
from crawl_pipeline.crawl.recorder import Recorder
from crawl_pipeline.crawl.scheduler import NotNow, PassControl
from crawl_pipeline.crawl.sightings import Sightings
from crawl_pipeline.crawl.spellings import carry_over
from crawl_pipeline.crawl.visit import FetchedPage, Visit
from crawl_pipeline.errors import CrawlPipelineError
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.parse.signs import signs_of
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
    sightings: Sightings
    control: PassControl
    door: Door
    fetcher: Fetcher
    explorers: Sequence[Explorer]
    watch: OutageWatch
    _excuses: Counter[int] = field(default_factory=Counter)

    async def work(self, host: str) -> None:
        while batch := self.frontier.take(host):
            for count, pending in enumerate(batch, 1):
                if self.control.is_stopping:
                    return
                if not self.watch.allows_fetching:  # a remembered failure would be taken back for ever
                    for waiting in batch[count - 1 :]:
                        self.frontier.give_back(waiting, due_at=host)
                    return
                place = self._place(pending)
                if place is QueuePlace.BEHIND_NEW_FINDS:
                    await self._start_over(batch[count - 1 :])
                    break
                if place is QueuePlace.MOVED_BACK:
                    self.frontier.give_back(pending)
                    await asyncio.sleep(0)
                    continue
                await self.attempt(pending)
                if self.explorers and any(explorer.reorders(pending) for explorer in self.explorers):
                    await self._start_over(batch[count:])
                    break
                if count % 100 == 0:  # a dead host's URLs fail without ever waiting
                    await asyncio.sleep(0)

    async def try_suspects(self, suspects: list[PendingUrl]) -> None:
        for pending in suspects:
            if not self.control.is_stopping:
                await self.attempt(pending, alone=True)

    async def attempt(self, pending: PendingUrl, *, alone: bool = False) -> None:
        """Makes one attempt at a URL, unless it gets its outcome without one or must wait to be tried alone."""
        fate = fate_of(Event.DUE, Facts(crashes=pending.crashes, is_alone=alone))
        if fate is Fate.WAIT_TO_BE_ALONE:
            self.frontier.suspects.append(pending)
            return
        if instead := await self._screen(pending):
            self.recorder.add(*instead, then=lambda: self.frontier.give_back(pending))
            return
        visit = Visit.of(pending, self.study.fetch.timeout * self.study.retry.timeout_factor**pending.attempts)
        if fate is Fate.GIVEN_UP:
            visit.reason = Reason.INTERNAL_ERROR
            visit.detail = "its worker kept crashing, at last with only it in flight"
            visit.ended = time.monotonic()
            self._record(visit, final=True)
            return
        try:
            await self._fetch_and_inspect(visit)
        except NotNow as wait:
            visit.waits_for = wait.host
        except _OWN_FAULTS:
            raise
        except Exception as bug:
            log.exception("A bug was met at %s. Please report it.", pending.url)
            visit.reason, visit.detail = Reason.INTERNAL_ERROR, f"{type(bug).__name__}: {bug}"[:300]
            visit.page = None
        visit.ended = time.monotonic()
        self.settle(visit, Event.ATTEMPT_HALTED)

    def settle(self, visit: Visit, event: Event) -> None:
        """Gathers the facts of an attempt that has come to a halt, and carries out its fate."""
        pending, watch, throttle = visit.pending, self.watch, self.control.throttle
        facts = Facts(
            reason=visit.reason,
            attempts_left=self._attempts_left(pending),
            was_refused_turn=bool(visit.waits_for),
            render_failed=visit.render_failed,
            unsettled=visit.trail.unsettled,
        )
        strain = None
        if visit.doubts:
            strain = next(filter(None, map(throttle.cause_of, visit.doubts)), None)
            facts.is_doubtful, facts.excuses = True, self._excuses.get(pending.id, 0)
            facts.in_outage, facts.met_outage = bool(watch.outage), watch.was_out_since(visit.doubted_since)
            facts.outage_is_unproven = watch.outage_is_unproven
            facts.met_strain = strain is not None
        match fate := fate_of(event, facts):
            case Fate.FINAL | Fate.NEXT_PASS:
                self._record(visit, final=fate is Fate.FINAL)
            case Fate.PARKED:
                self._park(visit)
            case Fate.HELD:
                watch.hold(visit)
            case Fate.EXCUSED:
                self._excuses[pending.id] += 1
                self.ledger.release([pending.id])
                self.frontier.excused.append(pending)
                self.door.forget_failures()  # or the next try would meet the same failure, remembered
            case Fate.TAKEN_BACK:  # the outage's end forgets the failures of all at once
                self.ledger.release([pending.id])
                self.frontier.give_back(pending, due_at=pending.host)
            case _:
                raise AssertionError(f"{fate} cannot follow {event}.")
        if fate in (Fate.EXCUSED, Fate.TAKEN_BACK):
            if watch.outage:
                watch.outage.in_flight += 1
            elif strain and not facts.met_outage:
                throttle.took_back(strain, visit.doubted_since)

    def _attempts_left(self, pending: PendingUrl) -> int:
        return self.study.retry.attempts - pending.attempts - 1

    async def _fetch_and_inspect(self, visit: Visit) -> None:
        if visit.trail.fetched:
            visit.reason = Reason.OK
        else:
            await self.fetcher.fetch(visit)
        if visit.trail.unsettled and self._attempts_left(visit.pending):
            visit.page = None  # nothing may follow from it yet
            return
        if self.explorers and visit.trail.fetched and (last := visit.trail.last):
            visit.page = FetchedPage(last.url, await self.recorder.read_back(last), self.study)
            visit.note(signs_of(split(last.url), visit.page.response))
        for explorer in self.explorers:
            await explorer.inspect(visit)

    def _record(self, visit: Visit, *, final: bool) -> None:
        pending = visit.pending
        visit.trail.fetched = visit.render_failed
        self.recorder.archive_hops(visit)
        next_trail = None if final else carry_over(visit)
        visit.trail.set_aside = []
        changes = [change for explorer in self.explorers for change in self._changes(explorer, visit, final)]
        attempted = Attempted(
            url_id=pending.id,
            number=pending.attempts + 1,
            reason=visit.reason,
            detail=visit.detail,
            retry_in=None if final else self.pass_number + 1,
            worker=self.worker,
            finished=time.time() - (time.monotonic() - visit.ended),
            timeout=visit.timeout,
            trail=visit.trail,
            connection=visit.connection(),
            findings=visit.findings,
            next_trail=next_trail,
        )
        self.recorder.add(attempted, *changes, then=lambda: self.frontier.give_back(pending))
        self.sightings.record(visit)

    def _park(self, visit: Visit) -> None:
        pending, host = visit.pending, visit.waits_for
        if visit.page:  # only a stop gets here, and it seals the page's segment for whoever goes on
            visit.trail.fetched, host = True, pending.host
        self.recorder.archive_hops(visit)
        self.recorder.add(
            Parked(pending.id, host, visit.trail), then=lambda: self.frontier.give_back(pending, due_at=host)
        )
        self.sightings.record(visit)

    def _place(self, pending: PendingUrl) -> QueuePlace:
        for explorer in self.explorers:
            if not (pending.attempts or pending.trail) and (place := explorer.place(pending)) is not QueuePlace.FIRST:
                return place
        return QueuePlace.FIRST

    async def _screen(self, pending: PendingUrl) -> list[Change] | None:
        if pending.trail:
            return None
        if self.door.opt_outs and (why := self.door.opt_outs.why(split(pending.url))):
            return [Settled(pending.id, Reason.OPTED_OUT, why)]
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

    async def _start_over(self, rest: list[PendingUrl]) -> None:
        """Waits until the ledger has what was just found, so that the next batch is in the right order."""
        for pending in rest:
            self.frontier.give_back(pending)
        committed = asyncio.Event()
        self.recorder.add(then=committed.set)
        while not committed.is_set() and not self.control.is_stopping:
            with suppress(TimeoutError):
                await asyncio.wait_for(committed.wait(), 1)
