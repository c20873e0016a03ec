"""One round of one shard: how the parts are wired, and the order in which they stop."""

import asyncio
import logging
import resource
import threading
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from typing import Any, NamedTuple

from crawl_pipeline.crawl import outages
from crawl_pipeline.crawl.attempt import Attempts
from crawl_pipeline.crawl.door import Addresses, Door
from crawl_pipeline.crawl.explore.choosing import explorers_for
from crawl_pipeline.crawl.explore.discoveries import Seen
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.frontier import Frontier
from crawl_pipeline.crawl.history import History
from crawl_pipeline.crawl.lanes import Lanes
from crawl_pipeline.crawl.outages import Stalls
from crawl_pipeline.crawl.recorder import Recorder
from crawl_pipeline.crawl.requests import Requests
from crawl_pipeline.crawl.scheduler import Scheduler
from crawl_pipeline.errors import BadInput, Interrupted, OwnFault
from crawl_pipeline.net.client import Client
from crawl_pipeline.net.dns import Resolver
from crawl_pipeline.storage.gate.base import Gate
from crawl_pipeline.storage.ledger.changes import note
from crawl_pipeline.storage.ledger.journal import Journal
from crawl_pipeline.storage.store.disk import check_room
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Gap
from crawl_pipeline.study import StudySettings

_RESERVED = 96  # the ledger, the store, DNS, Dagster's databases
_PER_REQUEST = 3  # two sockets while address families race, and a file for a large body
_MOST_IDLE = 4096

log = logging.getLogger(__name__)

COMMIT_SECONDS = 0.4


class Sockets(NamedTuple):
    in_flight: int
    idle: int


def fit_sockets(concurrency: int) -> Sockets:
    wanted = _RESERVED + _PER_REQUEST * concurrency + _MOST_IDLE
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
            soft = raised
    available = (wanted if soft == resource.RLIM_INFINITY else soft) - _RESERVED
    in_flight = min(concurrency, available // (_PER_REQUEST + 1))
    if in_flight < 1:
        raise OwnFault(f"This process may open only {soft} files. Raise the limit with `ulimit -n 4096`.")
    if in_flight < concurrency:
        log.warning(
            "Only %d files may be open (ulimit -n), so concurrency is %d, not %d.", soft, in_flight, concurrency
        )
    return Sockets(in_flight, min(available - _PER_REQUEST * in_flight, _MOST_IDLE))


async def crawl_pass(
    study: StudySettings, journal: Journal, gate: Gate, history: History, round: int, stop: threading.Event
) -> None:
    """Attempt every URL that is due in this round. Raises `Interrupted`, after committing, if asked to stop."""
    sockets = fit_sockets(study.fetch.concurrency)
    async with AsyncExitStack() as stack:
        resolver = Resolver(study.network.resolvers, study.network.dns_rate)
        stack.push_async_callback(resolver.close)
        client = stack.enter_context(closing(Client(study.network, spool_folder=journal.folder, max_idle=sockets.idle)))
        gate.reclaim(time.time())
        await _Pass(study, journal, gate, history, round, stop, resolver, client, sockets.in_flight).run()


class _Pass:
    def __init__(
        self,
        study: StudySettings,
        journal: Journal,
        gate: Gate,
        history: History,
        round: int,
        stop: threading.Event,
        resolver: Resolver,
        client: Client,
        slots: int,
    ) -> None:
        self._study, self._journal, self._round, self._stop = study, journal, round, stop
        self._resolver, self._client = resolver, client
        self._active: dict[str, asyncio.Task[None]] = {}
        self._stirred = asyncio.Event()
        self._fault: BaseException | None = None
        self._gaps: list[Gap] = []

        ledger, requests = journal.ledger, Requests(study, journal.ledger)
        self._frontier = Frontier(ledger, round)
        self._recorder = Recorder(journal)
        self._scheduler = Scheduler(
            gate,
            slots=slots,
            max_wait=study.politeness.max_wait,
            may_start=self._may_fetch,
            starting=ledger.claim,
            on_room=self._stirred.set,
            on_fault=self._fail,
        )
        addresses = Addresses(resolver, study.network)
        self._door = Door(study, ledger, self._recorder, self._scheduler, addresses, client, requests.new)
        self._seen = Seen(ledger)
        renderer = None
        if study.render != "never":
            from crawl_pipeline.crawl.render.rendering import Renderer  # Playwright is an extra

            renderer = Renderer(study, self._door, self._recorder, self._seen, self._is_stopping)
        explorers = explorers_for(study, journal, self._seen, self._door, history, round, renderer)
        self._most_lanes = min((explorer.most_lanes for explorer in explorers), default=Explorer.most_lanes)
        self._stalls = Stalls(self._after_gap)
        self._lanes = Lanes(
            study=study,
            round=round,
            worker=journal.lease.owner.name,
            ledger=ledger,
            frontier=self._frontier,
            recorder=self._recorder,
            attempts=Attempts(study, self._door, requests, history, explorers),
            opt_outs=self._door.opt_outs,
            explorers=explorers,
            stalls=self._stalls,
            is_stopping=self._is_stopping,
            forget_failures=self._forget_failures,
        )
        self._probe = partial(outages.probe, study, resolver, client, requests.headers)
        self._canary = None
        if study.canary:
            self._canary = self._lanes.canary = outages.Canary(
                self._probe,
                delay=study.politeness.delay,
                confirm=self._lanes.record,
                take_back=self._lanes.take_back,
                recovered=self._after_gap,
            )

    async def run(self) -> None:
        await self._check_canary_at_start()
        ended = asyncio.Event()
        upkeep = self._spawn(self._keep_up(ended))
        watch = self._spawn(self._canary.watch()) if self._canary else None

        await self._work()

        self._scheduler.close()
        while self._active:  # requests in flight end by their deadline; those that wait are parked
            await self._wait()
            self._scheduler.close()
        for explorer in self._lanes.explorers:
            await explorer.close()
        if watch and self._canary:
            watch.cancel()
            await asyncio.wait([self._spawn(self._canary.settle())])
        self._scheduler.tick()
        ended.set()
        await asyncio.wait([upkeep])
        if not self._is_stopping():
            self._recorder.add(note("round ended", str(self._round), time.time()))
        await self._finish()

    async def _work(self) -> None:
        idle_since = None
        while not self._is_stopping():
            if await self._admit() or self._active:
                idle_since = None
                await self._wait()
                continue
            await self._commit()  # it may bring new work: links, and hops that were parked
            if await self._admit():
                continue
            idle_since = idle_since or time.time()
            if (self._canary and not self._canary.vouches_for(idle_since)) or not self._may_fetch():
                await self._wait()
            elif suspect := self._frontier.next_suspect():
                self._start(suspect.host, self._lanes.attempt(suspect))
                while self._active and not self._is_stopping():
                    await self._wait()
                await self._commit()
            elif self._frontier.is_drained():
                return

    async def _admit(self) -> bool:
        """Start on further hosts while there are slots that no request is ready for. True if any were started."""
        started = False
        while self._may_fetch() and not self._is_stopping():
            room = min(self._scheduler.spare_slots - self._resolver.pending, self._most_lanes - len(self._active))
            if room <= 0 or (hosts := self._frontier.hosts(room, self._active)) is None:
                break
            for host in hosts:
                self._start(host, self._lanes.work(host))
            started = started or bool(hosts)
            for _ in range(2):  # one tick for them to ask for a turn, and one for the scheduler to give it
                await asyncio.sleep(0)
        return started

    def _start(self, host: str, work: Coroutine[Any, Any, None]) -> None:
        def ended(_: asyncio.Task[None]) -> None:
            del self._active[host]
            self._stirred.set()

        self._active[host] = self._spawn(work)
        self._active[host].add_done_callback(ended)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def guarded() -> None:
            try:
                await work
            except Exception as fault:
                self._fail(fault)

        return asyncio.create_task(guarded())

    async def _wait(self) -> None:
        self._stirred.clear()
        timer = asyncio.get_running_loop().call_later(0.1, self._stirred.set)
        await self._stirred.wait()
        self._stalls.tick()
        timer.cancel()

    async def _keep_up(self, ended: asyncio.Event) -> None:
        lease = self._journal.lease
        while not ended.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), COMMIT_SECONDS)
            await self._commit()
            self._door.opt_outs.refresh()
            check_room(lease.store, self._journal.folder, reserve=self._study.operations.min_free_disk)
            if not lease.is_fresh:
                await asyncio.to_thread(lease.check)
            await self._record_gaps()

    async def _commit(self, *, seal: bool = False) -> None:
        self._recorder.add(then=self._door.robots.take_unsaved())
        try:
            await self._recorder.commit(seal=seal)
        except Exception as fault:
            self._fail(fault)
        self._seen.committed()
        self._journal.report_progress(self._canary.outage.cause if self._canary and self._canary.outage else None)
        self._stirred.set()

    async def _finish(self) -> None:
        await self._commit(seal=True)
        try:
            self._journal.ledger.release()
            self._journal.report_progress()
            if self._canary and (outage := self._canary.outage):
                outage.end = time.time()
                self._gaps.append(outage)
            await self._record_gaps()
        except Exception as fault:
            self._fail(fault)
        if self._fault:
            raise self._fault
        if self._stop.is_set():
            raise Interrupted("Stopped on request.")

    async def _check_canary_at_start(self) -> None:
        if not self._canary:
            return
        store, answered = self._journal.lease.store, layout.canary_answered(self._journal.lease.wave)
        problem, has_answered = await self._probe(), store.get(answered) is not None
        if problem and has_answered:
            self._canary.begin_outage(problem)
        elif problem:
            raise BadInput(
                f"The canary {self._study.canary} has never answered in this wave: {problem}. "
                "Nothing was fetched. Check the URL and this machine's network, or remove `canary` from the study."
            )
        elif not has_answered:
            store.put(answered, b"{}")

    def _after_gap(self, gap: Gap) -> None:
        """What failed during a gap of our own says nothing about the web."""
        self._forget_failures()
        self._gaps.append(gap)

    def _forget_failures(self) -> None:
        self._resolver.forget_failures()
        self._door.forget_failures()

    async def _record_gaps(self) -> None:
        if gaps := self._gaps:
            self._gaps = []
            await asyncio.to_thread(self._journal.lease.update, lambda head: head.gaps.extend(gaps))

    def _may_fetch(self) -> bool:
        canary_allows = not self._canary or self._canary.allows_fetching
        return canary_allows and not self._fault and self._journal.lease.is_fresh and not self._recorder.is_congested

    def _is_stopping(self) -> bool:
        return self._fault is not None or self._stop.is_set()

    def _fail(self, fault: BaseException) -> None:
        self._fault = self._fault or fault
        self._stirred.set()
