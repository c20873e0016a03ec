"""From a host to its addresses: the resolver that a shard's requests share, and what its answers mean."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import pycares
from cachetools import TLRUCache
from pycares import errno as codes

from crawl_pipeline.net.ares import Channel, Reply
from crawl_pipeline.net.exchange import FetchError, Phase
from crawl_pipeline.outcomes import Reason

MAX_ADDRESSES = 16  # of each family
MAX_CACHED = 50_000

_NAMES_PER_CHANNEL = 5_000
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_MIN_TTL, _MAX_TTL, _NEGATIVE_TTL = 60, 3600, 300
# Some servers never answer for one family. IPv4 is waited for longer, as many machines have nothing else.
_WAIT_FOR_V6, _WAIT_FOR_V4 = 0.5, 2.0
_PATIENCE = 10.0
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


NO_ANSWER = DnsAnswer(reason=Reason.DNS_ERROR, detail=_FAILURES[codes.ARES_ETIMEOUT])


@dataclass(slots=True)
class _Lookup:
    """A lookup in flight, which ends when its last caller leaves."""

    task: asyncio.Task[DnsAnswer]
    turn: float  #: when the rate limit lets it start
    callers: int = 0


class Resolver:
    """Asks `servers`, or the system's if there are none, about at most `rate` names a second (0: any number).

    Answers are cached, and callers that want one name share a lookup. Hosts are spelt as in `Url.host`.
    """

    def __init__(self, servers: Sequence[str], rate: int, *, hosts_file: Path = Path("/etc/hosts")) -> None:
        self._channel = Channel(servers)
        self.servers = self._channel.servers
        self.pending = 0  #: callers now waiting
        self._retired: list[Channel] = []
        self._answer_locally = lru_cache(MAX_CACHED)(partial(_answer_locally, _read_hosts(hosts_file)))
        self._interval = 1 / rate if rate else 0.0
        self._next_turn = 0.0
        self._cache: TLRUCache[str, DnsAnswer] = TLRUCache(MAX_CACHED, lambda _, answer, now: now + answer.ttl)
        self._lookups: dict[str, _Lookup] = {}

    def cached(self, host: str) -> tuple[str, ...] | None:
        """Returns the addresses, if they are known without waiting."""
        answer = self._answer_locally(host) or self._cache.get(host)
        return answer.addresses if answer and answer.addresses else None

    async def resolve(self, host: str, timeout: float, *, fresh: bool = False) -> tuple[str, ...]:
        return (await self.timed(host, timeout, fresh=fresh))[0]

    async def timed(self, host: str, timeout: float, *, fresh: bool = False) -> tuple[tuple[str, ...], float]:
        """Returns the addresses and the seconds they took. Waiting for the rate limit is not counted or timed out."""
        seconds = 0.0
        answer = self._answer_locally(host) or (None if fresh else self._cache.get(host))
        if answer is None:
            answer, seconds = await self._join_lookup(host, timeout)
        if not answer.addresses:
            raise FetchError(answer.reason, answer.detail, Phase.DNS)
        return answer.addresses, seconds

    async def recheck(self, host: str, timeout: float) -> str:
        """Returns a second opinion, past every cache: `resolved`, `nxdomain`, `no_address` or `dns_error`."""
        answer = self._answer_locally(host)
        if answer is None:
            await asyncio.sleep(self._take_turn() - time.monotonic())
            channel = Channel(self.servers[1:] + self.servers[:1])
            try:
                answer = await asyncio.wait_for(_ask(lambda _: channel, host), timeout)
            except TimeoutError:
                answer = NO_ANSWER
            finally:
                channel.close()
        return "resolved" if answer.addresses else answer.reason.value

    def forget_failures(self) -> None:
        with self._cache.timer:  # which holds the clock still, so that nothing expires on the way
            for host in [host for host, answer in self._cache.items() if not answer.addresses]:
                del self._cache[host]

    async def close(self) -> None:
        tasks = [lookup.task for lookup in self._lookups.values()]
        for task in tasks:
            task.cancel()
        for channel in (self._channel, *self._retired):
            channel.close()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _join_lookup(self, host: str, timeout: float) -> tuple[DnsAnswer, float]:
        if (lookup := self._lookups.get(host)) is None:
            turn = self._take_turn()
            lookup = self._lookups[host] = _Lookup(asyncio.create_task(self._look_up(host, turn)), turn)
        now = time.monotonic()
        began = max(now, lookup.turn)
        lookup.callers += 1
        self.pending += 1
        try:
            await asyncio.wait((lookup.task,), timeout=began - now + timeout)
            return lookup.task.result() if lookup.task.done() else NO_ANSWER, max(time.monotonic() - began, 0.0)
        finally:
            self.pending -= 1
            lookup.callers -= 1
            if not lookup.callers:
                lookup.task.cancel()
                del self._lookups[host]

    async def _look_up(self, host: str, turn: float) -> DnsAnswer:
        if (wait := turn - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        answer = await _ask(self._channel_for, host)
        if answer.ttl:
            self._cache[host] = answer
        return answer

    def _take_turn(self) -> float:
        turn = max(time.monotonic(), self._next_turn)
        self._next_turn = turn + self._interval
        return turn

    def _channel_for(self, host: str) -> Channel:
        """Returns a channel that will really ask, and whose own cache stays small."""
        if host in self._channel.answered or len(self._channel.answered) >= _NAMES_PER_CHANNEL:
            old, self._channel = self._channel, Channel(self.servers)
            old.retire()
            self._retired = [channel for channel in (*self._retired, old) if not channel.closed]
        return self._channel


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


async def _ask(channel_for: Callable[[str], Channel], host: str) -> DnsAnswer:
    # c-ares fits its timeouts to the usual answer, and so may give up on a slow zone within two seconds.
    give_up = time.monotonic() + _PATIENCE
    while (answer := await _ask_once(channel_for(host), host)) == NO_ANSWER and time.monotonic() < give_up:
        pass
    return answer


async def _ask_once(channel: Channel, host: str) -> DnsAnswer:
    v4, v6 = channel.ask(host, pycares.QUERY_TYPE_A), channel.ask(host, pycares.QUERY_TYPE_AAAA)
    await asyncio.wait((v4, v6), return_when=asyncio.FIRST_COMPLETED)
    first, second, wait = (v4, v6, _WAIT_FOR_V6) if v4.done() else (v6, v4, _WAIT_FOR_V4)
    if not second.done():
        await asyncio.wait((second,), timeout=wait if first.result().addresses else None)
    return _combine(*(future.result() if future.done() else Reply(codes.ARES_ETIMEOUT) for future in (v4, v6)))


def _combine(v4: Reply, v6: Reply) -> DnsAnswer:
    failed = [reply for reply in (v4, v6) if reply.code not in (None, codes.ARES_ENODATA, *_NO_SUCH_NAME)]
    if addresses := v4.addresses[:MAX_ADDRESSES] + v6.addresses[:MAX_ADDRESSES]:
        ttl = 0 if v4 in failed else min(reply.ttl for reply in (v4, v6) if reply.addresses)
        return DnsAnswer(addresses, min(max(ttl, _MIN_TTL), _MAX_TTL))
    if fault := v4.fault or v6.fault:
        raise fault
    if failed:
        return DnsAnswer(
            reason=Reason.DNS_ERROR, detail=_FAILURES.get(failed[0].code or 0, "a bad answer from the resolver")
        )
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
