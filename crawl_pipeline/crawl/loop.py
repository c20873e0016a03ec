"""One pass of one shard: how its parts are wired, how hosts are started, and the order in which all stops.

Each part calls only those that are built before it:

    Lanes -> Fetcher -> explorers -> Door -> Robots -> Sender -> Paces -> Scheduler -> PassControl
    PassControl -> Recorder, OutageWatch -> Controls -> KnownHosts -> Throttle
    Lanes, Door, Sender -> Sightings -> Recorder
"""

import asyncio
import logging
import resource
import threading
import time
from collections.abc import Coroutine, Iterator
from contextlib import AsyncExitStack, closing, suppress
from typing import Any

from crawl_pipeline.crawl.attempt import Fetcher
from crawl_pipeline.crawl.controls import Controls
from crawl_pipeline.crawl.door import Door
from crawl_pipeline.crawl.explore.cookies import CookieExplorer
from crawl_pipeline.crawl.explore.discoveries import Seen
from crawl_pipeline.crawl.explore.explorer import Explorer, FollowingExplorer, FreshnessExplorer
from crawl_pipeline.crawl.explore.feeds import FeedExplorer
from crawl_pipeline.crawl.explore.files import FileExplorer
from crawl_pipeline.crawl.explore.paths import PathExplorer
from crawl_pipeline.crawl.explore.requisites import RequisiteExplorer
from crawl_pipeline.crawl.explore.scopes import Scopes
from crawl_pipeline.crawl.explore.site import SiteExplorer
from crawl_pipeline.crawl.explore.text import TextExplorer
from crawl_pipeline.crawl.frontier import Frontier
from crawl_pipeline.crawl.history import History
from crawl_pipeline.crawl.known_hosts import KnownHosts
from crawl_pipeline.crawl.lanes import Lanes
from crawl_pipeline.crawl.lookups import Lookups
from crawl_pipeline.crawl.opt_outs import OptOuts
from crawl_pipeline.crawl.outages import CheckResult, OutageWatch
from crawl_pipeline.crawl.paces import Paces
from crawl_pipeline.crawl.recorder import Recorder
from crawl_pipeline.crawl.requests import Requests
from crawl_pipeline.crawl.robots import Robots
from crawl_pipeline.crawl.scheduler import PassControl, Scheduler
from crawl_pipeline.crawl.sender import Sender
from crawl_pipeline.crawl.sightings import Sightings
from crawl_pipeline.crawl.throttle import TICK_SECONDS, Throttle
from crawl_pipeline.errors import BadInput, Interrupted, OwnFault
from crawl_pipeline.net.client import Client
from crawl_pipeline.net.dns import Resolver
from crawl_pipeline.policy.strain import HeldBack
from crawl_pipeline.storage.gate.load import LoadBoard
from crawl_pipeline.storage.gate.turns import Gate
from crawl_pipeline.storage.ledger.changes import HELD_BACK, PASS_ENDED, note
from crawl_pipeline.storage.ledger.journal import Journal
from crawl_pipeline.storage.parse_cache import ParseCache
from crawl_pipeline.storage.store.disk import check_room
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Gap
from crawl_pipeline.storage.wave.removals import forgotten_sites
from crawl_pipeline.study import StudySettings

COMMIT_SECONDS = 0.4
_NOTE_COSTS_SECONDS = 10

_RESERVED = 96  # the ledger, the store, DNS, Dagster's databases
_PER_REQUEST = 3  # two sockets while address families race, and a file for a large body
_MOST_IDLE = 4096

log = logging.getLogger(__name__)


async def crawl_pass(
    study: StudySettings, journal: Journal, gate: Gate, board: LoadBoard, history: History, stop: threading.Event
) -> None:
    """Attempts every URL that is due in the pass. Raises `Interrupted`, after committing, if asked to stop."""
    slots, idle_sockets = _fit_sockets(study.fetch.concurrency)
    async with AsyncExitStack() as stack:
        resolver = Resolver(study.network.resolvers, study.network.dns_rate)
        stack.push_async_callback(resolver.close)
        client = stack.enter_context(closing(Client(study.network, spool_folder=journal.folder, max_idle=idle_sockets)))
        growth = study.retry.timeout_factor ** (journal.pass_number - 1)
        timeout, to_connect = study.fetch.timeout * growth, study.fetch.connect_timeout * growth
        throttle = stack.enter_context(
            closing(Throttle(board, resolver, client.route.meter, slots=slots, timeout=timeout, to_connect=to_connect))
        )
        gate.reclaim()
        await _Pass(study, journal, gate, history, stop, resolver, client, throttle).run()


class _Pass:
    """Builds the parts, keeps a lane running for as many hosts as there is room for, and commits as they go."""

    def __init__(
        self,
        study: StudySettings,
        journal: Journal,
        gate: Gate,
        history: History,
        stop: threading.Event,
        resolver: Resolver,
        client: Client,
        throttle: Throttle,
    ) -> None:
        self._study, self._journal, self._resolver, self._throttle = study, journal, resolver, throttle
        self._pass_number = pass_number = journal.pass_number
        self._active: dict[str, asyncio.Task[None]] = {}
        self._gaps: list[Gap] = []
        self._noted_at = time.monotonic()
        self._costs = dict(journal.ledger.notes(HELD_BACK, HeldBack))

        ledger, requests = journal.ledger, Requests(study, journal.ledger)
        self._frontier, self._seen, self._recorder = Frontier(ledger, pass_number), Seen(ledger), Recorder(journal)
        opt_outs = OptOuts(study.politeness.opt_out, forgotten_sites(journal.lease.store))
        self._known = KnownHosts(journal.lease, resolver, throttle, opt_outs, through_proxy=bool(study.network.proxy))
        self._controls = Controls(study, self._known, resolver, client, requests.headers, throttle)
        self._watch = OutageWatch(study, self._controls, throttle)
        self._control = PassControl(stop, journal.lease, self._recorder, self._watch, throttle)
        self._scheduler = Scheduler(gate, journal, self._control, max_wait=study.politeness.max_wait)
        sightings = Sightings(ledger, self._recorder, resolver)
        sender = Sender(
            delay=study.politeness.delay,
            recorder=self._recorder,
            scheduler=self._scheduler,
            lookups=Lookups(study.network, resolver),
            client=client,
            paces=Paces(study, ledger, self._recorder, self._scheduler, self._known),
            opt_outs=opt_outs,
            known=self._known,
            throttle=throttle,
            sightings=sightings,
        )
        self._door = Door(study, requests, sender, Robots(ledger, study.agent, requests, sender), client.route)
        explorers = list(self._explorers(history))
        self._most_lanes = min((explorer.most_lanes for explorer in explorers), default=Explorer.most_lanes)
        self._lanes = Lanes(
            study=study,
            pass_number=pass_number,
            worker=journal.lease.owner.name,
            ledger=ledger,
            frontier=self._frontier,
            recorder=self._recorder,
            sightings=sightings,
            control=self._control,
            door=self._door,
            fetcher=Fetcher(study, self._door, history, explorers),
            explorers=explorers,
            watch=self._watch,
        )

    def _explorers(self, history: History) -> Iterator[Explorer]:
        """Yields those that the study needs, in the order of their hooks. A plain list has none, and pays for none."""
        study, ledger, seen, number = self._study, self._journal.ledger, self._seen, self._pass_number
        scopes = Scopes(ledger, study) if study.mode != "list" or study.requisites else None
        following: FollowingExplorer | None = None
        if scopes and study.mode == "site":
            following = SiteExplorer(study, scopes, seen, number, self._door.robots, ledger, history)
        elif scopes and study.mode == "feed":
            following = FeedExplorer(study, scopes, seen, number, history)
        if study.freshness.budget:  # first: what is not due costs no budget
            yield FreshnessExplorer(history, following)
        if following or study.files.fetch:
            yield FileExplorer(study)
        if study.render != "never":  # before all that read the page's links
            from crawl_pipeline.crawl.render.rendering import Renderer  # Playwright is an extra

            yield Renderer(study, self._door, self._recorder, seen, self._control)
        if study.paths:
            yield PathExplorer(study.paths, self._door, seen, number)
        if scopes and study.requisites:  # before the links: an image that is both shown and linked is a requisite
            yield RequisiteExplorer(scopes, seen, number, follows_links=study.mode == "site")
        if scopes and study.mode == "site":
            yield CookieExplorer(scopes, ledger)
        if following:
            yield following
        if study.extracts_while_fetching:
            yield TextExplorer(ParseCache(self._journal.folder.parent, study.text))

    async def run(self) -> None:
        await self._check_canary_at_start()
        ended = asyncio.Event()
        upkeep = self._spawn(self._keep_up(ended))
        watchers = [self._spawn(each) for each in (self._tick(), self._watch_for_outages(), self._known.keep_saving())]

        await self._work()

        self._scheduler.close()
        while self._active:  # requests in flight end by their deadline; those that wait are parked
            await self._wait()
            self._scheduler.close()
        for explorer in self._lanes.explorers:
            await explorer.close()
        for watcher in watchers:
            watcher.cancel()
        await asyncio.wait([self._spawn(self._settle_held_attempts())])
        self._scheduler.tick()
        ended.set()
        await asyncio.wait([upkeep])
        if not self._control.is_stopping:
            self._recorder.add(note(PASS_ENDED, str(self._pass_number), time.time()))
        await self._finish()

    async def _work(self) -> None:
        idle_since = None
        while not self._control.is_stopping:
            if await self._admit() or self._active:
                idle_since = None
                await self._wait()
                continue
            await self._commit()  # it may bring new work: links, and hops that were parked
            if await self._admit():
                continue
            idle_since = idle_since or time.monotonic()
            if not self._watch.vouches_for(idle_since) or not self._control.may_fetch:
                await self._wait()
            elif self._frontier.suspects:
                for host, suspects in self._frontier.half_of_suspects().items():
                    self._start(host, self._lanes.try_suspects(suspects))
                while self._active and not self._control.is_stopping:
                    await self._wait()
                await self._commit()
            elif self._frontier.is_drained():
                return
            else:  # nothing above need have waited, and it may be the scheduler's turn to make room
                await asyncio.sleep(0.001)

    async def _admit(self) -> bool:
        """Starts further hosts while there are slots that no request is ready for, and says whether it started any."""
        started = False
        while self._control.may_fetch and not self._control.is_stopping:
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
            self._control.changed.set()

        self._active[host] = self._spawn(work)
        self._active[host].add_done_callback(ended)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def guarded() -> None:
            try:
                await work
            except Exception as fault:
                self._control.fail(fault)

        return asyncio.create_task(guarded())

    async def _wait(self) -> None:
        self._control.changed.clear()
        timer = asyncio.get_running_loop().call_later(0.1, self._control.changed.set)
        await self._control.changed.wait()
        timer.cancel()

    async def _keep_up(self, ended: asyncio.Event) -> None:
        lease = self._journal.lease
        while not ended.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), COMMIT_SECONDS)
            if time.monotonic() > self._noted_at + _NOTE_COSTS_SECONDS:
                self._note_costs()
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
            self._control.fail(fault)
        self._seen.committed()
        self._journal.report_progress(
            self._watch.outage.cause if self._watch.outage else None, self._throttle.holding_back
        )
        self._control.changed.set()

    async def _finish(self) -> None:
        self._throttle.tick(0)
        self._note_costs()
        await self._commit(seal=True)
        try:
            self._journal.ledger.release()
            if not self._control.is_stopping:
                self._journal.ledger.acquit()
            self._journal.report_progress()
            self._gaps += filter(None, [self._watch.end_outage()])
            await self._record_gaps()
            if not self._control.fault and self._journal.ledger.next_pass():
                await self._known.save()
        except Exception as fault:
            self._control.fail(fault)
        if self._control.fault:
            raise self._control.fault
        if self._control.stop.is_set():
            raise Interrupted("Stopped on request.")

    async def _check_canary_at_start(self) -> None:
        if not self._controls.canary:
            return
        store, answered = self._journal.lease.store, layout.canary_answered(self._journal.lease.wave)
        trouble, has_answered = await self._controls.ask_canary(), store.get(answered) is not None
        if trouble and has_answered:
            self._watch.begin_outage(trouble)
        elif trouble:
            raise BadInput(
                f"The canary {self._study.canary} has never answered in this wave ({trouble.cause}). "
                "Nothing was fetched. Check the URL and this machine's network, or remove `canary` from the study."
            )
        elif not has_answered:
            store.put(answered, b"{}")

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._throttle.tick(self._scheduler.in_flight)
            self._scheduler.wake()  # there may be more slots

    async def _watch_for_outages(self) -> None:
        while True:
            await self._watch.wait_until_due()
            self._act_on(await self._watch.check())
            self._watch.check_patience()

    async def _settle_held_attempts(self) -> None:
        """Asks once more at a stop, so that real failures need not be fetched again."""
        if self._watch.held and not self._watch.outage:
            self._act_on(await self._watch.check())
        self._act_on(self._watch.release_all())

    def _act_on(self, result: CheckResult) -> None:
        if result.ended_outage:
            self._door.forget_failures()
            self._gaps.append(result.ended_outage)
        for visit in result.released:
            self._lanes.settle(visit, result.event)
        self._control.changed.set()

    def _note_costs(self) -> None:
        self._noted_at = time.monotonic()
        for cause, cost in self._throttle.take_costs().items():
            self._costs[cause] = self._costs.get(cause, HeldBack()) + cost
            self._recorder.add(note(HELD_BACK, cause, self._costs[cause]))

    async def _record_gaps(self) -> None:
        if gaps := self._gaps + self._throttle.take_stalls():
            self._gaps = []
            await asyncio.to_thread(self._journal.lease.update, lambda head: head.gaps.extend(gaps))


def _fit_sockets(concurrency: int) -> tuple[int, int]:
    """Raises the limit on open files if it can. Returns how many requests may be in flight, and sockets kept idle."""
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
    return in_flight, min(available - _PER_REQUEST * in_flight, _MOST_IDLE)
