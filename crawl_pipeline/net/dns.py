"""From a host to its addresses: the resolver that a shard's requests share, and what its answers mean."""

import asyncio
import math
import re
import secrets
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import pycares
from cachetools import LRUCache, TLRUCache
from pycares import errno as codes

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net.ares import Channel, DnsRecord, Reply
from crawl_pipeline.net.dial import has_route
from crawl_pipeline.net.exchange import FetchError, Phase
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.strain import QueryTally

MAX_ADDRESSES = 16  # of each family
MAX_CACHED = 50_000

_NAMES_PER_CHANNEL = 5_000
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_MIN_TTL, _MAX_TTL, _NEGATIVE_TTL = 60, 3600, 300
_FAILURE_TTL = 2  # long enough for a bare domain's next spelling
_WAIT_FOR_V6 = 0.5  # some servers never answer for it
_TRIES, _PATIENCE = 3, 10.0
_REST_AFTER_CONTROL, _REST_AFTER_LOSS, _CONTROLS_COUNTED = 0.3, 0.1, 6
_NO_SUCH_NAME = (codes.ARES_ENOTFOUND, codes.ARES_EBADNAME)
_FAILURES = {
    codes.ARES_ESERVFAIL: "the resolver answered SERVFAIL",
    codes.ARES_EREFUSED: "the resolver answered REFUSED",
    codes.ARES_ETIMEOUT: "the resolver did not answer",
    codes.ARES_ECONNREFUSED: "the resolver cannot be reached",
}


class DnsAnswer(NamedTuple):
    """A host's addresses, or the reason why it has none."""

    addresses: tuple[str, ...] = ()  #: IPv4 first
    ttl: int = 0
    reason: Reason = Reason.OK
    detail: str = ""
    is_silence: bool = False


class RecordedAnswer(NamedTuple):
    """The records in one lookup's answers for A and AAAA, each once."""

    time: float
    records: list[DnsRecord]


@dataclass(slots=True)
class _Lookup:
    """A lookup in flight, which ends when its last caller leaves."""

    task: asyncio.Task[tuple[DnsAnswer, float]]
    callers: int = 0


class RateLimit:
    """Lets callers through in order, `rate` of them a second. A new rate also holds for those who wait."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.waiting: deque[asyncio.Future[None]] = deque()
        self._next_turn = 0.0

    async def take_turn(self) -> None:
        self.waiting.append(turn := asyncio.get_running_loop().create_future())
        if len(self.waiting) == 1:
            self._next_turn = max(self._next_turn, time.monotonic())
            self._let_through()
        await turn

    def _let_through(self) -> None:
        now = time.monotonic()
        while self.waiting and self._next_turn <= now:
            if not (turn := self.waiting.popleft()).done():
                turn.set_result(None)
                self._next_turn += 1 / self.rate
        if self.waiting:
            asyncio.get_running_loop().call_later(max(self._next_turn - now, 0.001), self._let_through)


class Resolver:
    """Asks `servers`, or the system's if there are none, about at most `rate` names a second (0: any number).

    Answers are cached, and callers that want one name share a lookup. Hosts are spelt as in `Url.host`.

    A broken zone and a resolver that is over its quota fail a query alike. So after a failure the resolver is asked for
    a name that is surely good: only if that fails too is the trouble ours.
    """

    def __init__(self, servers: Sequence[str], rate: int, *, hosts_file: Path = Path("/etc/hosts")) -> None:
        self._channel = Channel(servers)
        self.servers = self._channel.servers
        self.limit = RateLimit(rate or math.inf)
        self.pending = 0  #: callers now waiting
        self.verdicts = 0  #: queries that got one, so far
        #: Counts the queries that are sent while it is here. Whoever reads it puts a new one in its place.
        self.tally = QueryTally()
        self.last_found: str | None = None
        self.judges_new_names = False  #: it has given a verdict on a made-up name
        self._lost_controls: deque[bool] = deque(maxlen=_CONTROLS_COUNTED)
        self.lost_control_at = -math.inf
        self._control: asyncio.Task[None] | None = None
        self._retired: list[Channel] = []
        self._answer_locally = lru_cache(MAX_CACHED)(partial(_answer_locally, _read_hosts(hosts_file)))
        self._cache: TLRUCache[str, DnsAnswer] = TLRUCache(MAX_CACHED, lambda _, answer, now: now + answer.ttl)
        self._failures: TLRUCache[str, DnsAnswer] = TLRUCache(MAX_CACHED, self._cache.ttu)
        self._lookups: dict[str, _Lookup] = {}
        #: Unlike the cache, these last until the attempt that needed them has ended.
        self._untaken: LRUCache[str, RecordedAnswer] = LRUCache(MAX_CACHED)

    def cached(self, host: str) -> tuple[str, ...] | None:
        """Returns the addresses, if they are known without waiting."""
        answer = self._answer_locally(host) or self._cache.get(host)
        return answer.addresses if answer and answer.addresses else None

    async def resolve(self, host: str, timeout: float, *, fresh: bool = False) -> tuple[str, ...]:
        return (await self.timed(host, timeout, fresh=fresh))[0]

    async def timed(self, host: str, timeout: float, *, fresh: bool = False) -> tuple[tuple[str, ...], float]:
        """Returns the addresses, and the seconds that the query took which found them.

        Waiting for the rate limit is not timed out. A `fresh` lookup goes past that limit, and past our caches.
        """
        answer, seconds = self._answer_locally(host), 0.0
        if answer is None and fresh:
            answer, seconds = await self._look_up(host, timeout, fresh=True)
        elif answer is None and (answer := self._cache.get(host) or self._failures.get(host)) is None:
            answer, seconds = await self._join_lookup(host, timeout)
        if not answer.addresses:
            raise FetchError(answer.reason, answer.detail, Phase.DNS)
        return answer.addresses, seconds

    async def recheck(self, host: str, timeout: float) -> str:
        """Returns a second opinion, past every cache: `resolved`, `nxdomain`, `no_address` or `dns_error`."""
        answer = self._answer_locally(host)
        if answer is None:
            await self.limit.take_turn()
            with closing(Channel(self.servers[1:] + self.servers[:1], patient=True)) as channel:
                answer = await self._ask(channel, host, min(timeout, _PATIENCE))
        return "resolved" if answer.addresses else answer.reason.value

    def take_records(self, host: str) -> RecordedAnswer | None:
        """Returns the records of the host's latest answer that had any, unless they have been taken already."""
        return self._untaken.pop(host, None)

    def forget_failures(self) -> None:
        self._failures.clear()

    async def close(self) -> None:
        tasks = [*(lookup.task for lookup in self._lookups.values()), *filter(None, [self._control])]
        for task in tasks:
            task.cancel()
        for channel in (self._channel, *self._retired):
            channel.close()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _join_lookup(self, host: str, timeout: float) -> tuple[DnsAnswer, float]:
        if (lookup := self._lookups.get(host)) is None:
            lookup = self._lookups[host] = _Lookup(asyncio.create_task(self._look_up(host, timeout)))
        lookup.callers += 1
        self.pending += 1
        try:
            return await asyncio.shield(lookup.task)
        finally:
            self.pending -= 1
            lookup.callers -= 1
            if not lookup.callers:
                lookup.task.cancel()
                del self._lookups[host]

    async def _look_up(self, host: str, timeout: float, *, fresh: bool = False) -> tuple[DnsAnswer, float]:
        answer, left = DnsAnswer(), min(timeout, _PATIENCE)
        if self._control is None and not self.judges_new_names:  # learn that now, before any rush
            self._start_control()
        for number in range(1, _TRIES + 1):
            if not fresh:
                await self.limit.take_turn()
            began = time.monotonic()
            if number == 1 and not fresh:
                answer = await self._ask(self._channel_for(host), host, left)
            else:
                with closing(Channel(self.servers, patient=answer.is_silence)) as channel:
                    answer = await self._ask(channel, host, left)
            left -= (seconds := time.monotonic() - began)
            if answer.reason != Reason.DNS_ERROR:
                break
            control = self._start_control()
            if left <= 0 or number == _TRIES:
                break
            if not answer.is_silence:
                await asyncio.shield(control)
        return self._remember(host, answer), seconds

    async def _ask(self, channel: Channel, host: str, timeout: float) -> DnsAnswer:
        tally, deadline = self.tally, time.monotonic() + timeout
        v4, v6 = channel.ask(host, pycares.QUERY_TYPE_A), channel.ask(host, pycares.QUERY_TYPE_AAAA)
        await asyncio.wait((v4,), timeout=timeout)
        if v4.done() and not v6.done():
            await asyncio.wait((v6,), timeout=_WAIT_FOR_V6 if v4.result().addresses else deadline - time.monotonic())
        replies = [future.result() if future.done() else Reply(codes.ARES_ETIMEOUT) for future in (v4, v6)]
        verdicts = replies[0].is_verdict + replies[1].is_verdict
        self.verdicts += verdicts
        tally.sent, tally.lost = tally.sent + 2, tally.lost + 2 - verdicts
        if replies[0].addresses:
            self.last_found = host
        answer = _combine(*replies)
        records = {record[:3]: record for reply in replies for record in reply.records}
        if records and (answer.addresses or answer.reason != Reason.DNS_ERROR):
            self._untaken[host] = RecordedAnswer(time.time(), list(records.values()))
        return answer

    def _start_control(self) -> asyncio.Task[None]:
        if self._control is None or self._control.done():
            self._control = asyncio.create_task(self._ask_control())
        return self._control

    async def _ask_control(self) -> None:
        """Asks for a made-up name, which no cache in between can answer. All the lookups that have failed share it.

        Some resolvers know only an intranet's names. Until one has judged a made-up name, one that it has found serves.
        """
        tally, is_proven = self.tally, self.judges_new_names
        with suppress(OwnFault), closing(Channel(self.servers)) as channel:  # the lookups meet a fault themselves
            names = [made_up_name(), *filter(None, [None if is_proven else self.last_found])]
            replies = await asyncio.gather(*(channel.ask(name, pycares.QUERY_TYPE_A) for name in names))
            self.judges_new_names |= replies[0].is_verdict
            is_lost = (is_proven or len(names) > 1) and not replies[-1].is_verdict
            self._lost_controls.append(is_lost)
            if is_lost:
                self.lost_control_at = time.monotonic()
                tally.lost_control |= sum(self._lost_controls) > 1  # the best resolver loses one now and then
        await asyncio.sleep(_REST_AFTER_LOSS if any(self._lost_controls) else _REST_AFTER_CONTROL)

    def _remember(self, host: str, answer: DnsAnswer) -> DnsAnswer:
        # Without a verdict on IPv4, the host's IPv6 addresses will do only if this machine can use them.
        if answer.reason == Reason.DNS_ERROR and not any(map(has_route, answer.addresses)):
            answer = answer._replace(addresses=(), ttl=_FAILURE_TTL)
        (self._cache if answer.addresses else self._failures)[host] = answer
        return answer

    def _channel_for(self, host: str) -> Channel:
        """Returns a channel that will really ask, and whose own cache stays small."""
        if host in self._channel.answered or len(self._channel.answered) >= _NAMES_PER_CHANNEL:
            old, self._channel = self._channel, Channel(self.servers)
            old.retire()
            self._retired = [channel for channel in (*self._retired, old) if not channel.closed]
        return self._channel


def made_up_name() -> str:
    return f"no-such-name-{secrets.token_hex(8)}.com"


def _read_hosts(path: Path) -> dict[str, tuple[str, ...]]:
    try:
        lines = path.read_text("utf-8", errors="replace").lower().splitlines()
    except OSError:
        return {}
    hosts: dict[str, tuple[str, ...]] = {}
    for line in lines:
        words = line.partition("#")[0].split()
        if words and _is_address(words[0]):
            for name in words[1:]:
                hosts[name] = tuple(sorted(dict.fromkeys((*hosts.get(name, ()), words[0])), key=lambda a: ":" in a))
    return hosts


def _answer_locally(hosts: dict[str, tuple[str, ...]], host: str) -> DnsAnswer | None:
    """Returns the answer for a name that no server needs to be asked about."""
    if (":" in host or host[-1:].isdigit()) and _is_address(host):
        return DnsAnswer((host,))
    if host in hosts:
        return DnsAnswer(hosts[host])
    if host == "localhost" or host.endswith(".localhost"):  # RFC 6761, 6.3
        return DnsAnswer(("127.0.0.1", "::1"))
    if len(host) > 253 or not _NAME.fullmatch(host):
        return DnsAnswer(reason=Reason.NXDOMAIN, detail="not a possible DNS name")
    if host.endswith(".onion"):  # RFC 7686, 2
        return DnsAnswer(reason=Reason.NXDOMAIN, detail="onion names are not in the DNS")
    return None


def _combine(v4: Reply, v6: Reply) -> DnsAnswer:
    addresses = v4.addresses[:MAX_ADDRESSES] + v6.addresses[:MAX_ADDRESSES]
    if addresses and v4.is_verdict:
        ttl = min(reply.ttl for reply in (v4, v6) if reply.addresses)
        return DnsAnswer(addresses, min(max(ttl, _MIN_TTL), _MAX_TTL))
    if fault := v4.fault or v6.fault:
        raise fault
    if failed := next((reply for reply in (v4, v6) if not reply.is_verdict), None):
        detail = _FAILURES.get(failed.code or 0, "a bad answer from the resolver")
        return DnsAnswer(addresses, _MIN_TTL, Reason.DNS_ERROR, detail, is_silence=failed.code == codes.ARES_ETIMEOUT)
    if v4.code in _NO_SUCH_NAME and v6.code in _NO_SUCH_NAME:
        return DnsAnswer((), _NEGATIVE_TTL, Reason.NXDOMAIN, "no such name")
    return DnsAnswer((), _NEGATIVE_TTL, Reason.NO_ADDRESS, "the name has no A or AAAA record")


@lru_cache(maxsize=20_000)
def _is_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True
