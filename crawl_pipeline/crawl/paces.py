"""What hosts and their servers have asked of us, in their answers and in robots.txt: rests, pauses, or to be left."""

import math
import time
from itertools import cycle

from cachetools import LRUCache

from crawl_pipeline.crawl.known_hosts import KnownHosts
from crawl_pipeline.crawl.recorder import Recorder
from crawl_pipeline.crawl.scheduler import Scheduler
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.exchange import Exchange, FetchError
from crawl_pipeline.outcomes import REDIRECTS, Reason
from crawl_pipeline.parse.signs import signs_of
from crawl_pipeline.policy.pacing import REMEMBERED_HOSTS, AddressPace, Pace, retry_after
from crawl_pipeline.policy.sites import site_of
from crawl_pipeline.storage.gate.turns import whole_address
from crawl_pipeline.storage.ledger.changes import RESTED, AddressRests, note
from crawl_pipeline.storage.ledger.ledger import Ledger
from crawl_pipeline.study import StudySettings

#: What a few sites ask for holds for their neighbours up to `politeness.max_wait`, or up to this if that is less.
_LONGEST_REST_AT_LEAST = 60.0
#: For so long after an address's rest, a refusal there is taken for the address's.
_LIMITING_SECONDS = 600.0


class Paces:
    """Applies `policy/pacing.py` to every answer, and tells the gate and the ledger of the pauses that follow."""

    def __init__(
        self, study: StudySettings, ledger: Ledger, recorder: Recorder, scheduler: Scheduler, known: KnownHosts
    ) -> None:
        self._delay, self._max_wait = study.politeness.delay, study.politeness.max_wait
        self._recorder, self._scheduler, self._known = recorder, scheduler, known
        self._hosts: LRUCache[str, Pace] = LRUCache(REMEMBERED_HOSTS)
        self._addresses: LRUCache[str | None, AddressPace] = LRUCache(REMEMBERED_HOSTS)
        self._rests = dict(ledger.notes(RESTED, AddressRests))
        # A page's subresources do not wait for the delay. They share a few turns of their own at each host.
        self._extra_queues = [f"#{number}" for number in range(study.browser.per_host * (study.render != "never"))]
        self.next_extra_queue = cycle(self._extra_queues)
        lengths = dict(ledger.notes("pause length", float))  # they bound a pause, should the clock have been set back
        for name, until in ledger.notes("pause", float):
            if (left := min(until - time.time(), lengths.get(name, math.inf))) > 0:
                self._tell_gate(name, left)

    def of(self, host: str) -> Pace:
        if (pace := self._hosts.get(host)) is None:
            pace = self._hosts[host] = Pace()
        return pace

    def rest(self, pace: Pace, *, is_extra: bool) -> float:
        return pace.backoff if is_extra else pace.rest(self._delay, self._max_wait)

    def obey_crawl_delay(self, host: str, crawl_delay: float) -> None:
        if 0 < crawl_delay <= self._max_wait and crawl_delay > (pace := self.of(host)).crawl_delay:
            pace.crawl_delay = crawl_delay
            if pace.last_response:  # its rest was reckoned before the rules were known
                self._scheduler.pause(host, pace.last_response + crawl_delay)

    def check_not_given_up(self, host: str, pace: Pace, address: str | None) -> None:
        if pace.is_given_up:
            raise FetchError.unrequested(Reason.HOST_PAUSED, f"{host} had answered 429 {pace.refusals} times running")
        if address in self._rests and time.monotonic() < self._of_address(address).given_up_until:
            why = f"the sites at {address} had kept refusing us, however long we rested"
            raise FetchError.unrequested(Reason.HOST_PAUSED, why)

    def learn(self, exchange: Exchange, visit: Visit, pace: Pace, address: str | None, *, may_repeat: bool) -> bool:
        """Takes an answer. Says whether it is a refusal of its whole address, and is to be asked for again."""
        status, now = exchange.status, time.monotonic()
        pace.answered(status, exchange.timings.first_byte or 0)
        # A server that limits us may still give out its redirects, robots.txt, and a rendered page's styles.
        is_page = not (status in REDIRECTS or exchange.url.target == "/robots.txt" or visit.is_subresource)
        if status == 429 or (status >= 400 and exchange.header("retry-after")):
            if self._refused(exchange, address, now) and may_repeat:
                return True
        elif is_page and address:
            self._of_address(address).served(now - exchange.timings.total)
        if is_page:
            pace.count(status, now)
        return False

    def _refused(self, exchange: Exchange, address: str | None, now: float) -> bool:
        """Takes a refusal. Says whether its address is limiting us, and will serve the request after a wait."""
        host, header = exchange.url.host, exchange.header("retry-after")
        self._known.leave_alone(host)
        if asked := retry_after(header, exchange.header("date"), time.time()) if header else 0:
            self._pause(host, asked)
        if not address or signs_of(exchange.url, exchange).challenge:  # which is one site's own choice
            return False
        shared, for_all = self._of_address(address), min(asked, max(self._max_wait, _LONGEST_REST_AT_LEAST))
        if rest := shared.refused(site_of(host), for_all, now - exchange.timings.total, now):
            self._rest_address(address, rest)
        is_limiting = address in self._rests and time.time() < self._rests[address].until + _LIMITING_SECONDS
        will_serve = shared.ever_served and now > shared.given_up_until
        return is_limiting and will_serve and max(shared.rests_until - now, asked) <= self._max_wait

    def _of_address(self, address: str | None) -> AddressPace:
        if (pace := self._addresses.get(address)) is None:
            pace = self._addresses[address] = AddressPace()
        return pace

    def _rest_address(self, address: str, seconds: float) -> None:
        self._pause(whole_address(address), seconds)
        rests = self._rests.setdefault(address, AddressRests())
        rests.seconds, rests.until = rests.seconds + seconds, time.time() + seconds
        self._recorder.add(note(RESTED, address, rests))

    def _pause(self, name: str, seconds: float) -> None:
        self._tell_gate(name, seconds)
        self._recorder.add(note("pause", name, time.time() + seconds), note("pause length", name, seconds))

    def _tell_gate(self, name: str, seconds: float) -> None:
        for queue in ("", *self._extra_queues):
            self._scheduler.pause(name + queue, time.monotonic() + seconds)
