"""The few hosts that serve as controls: learning them as they answer, and keeping them for other passes and shards."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from cachetools import LRUCache

from crawl_pipeline.crawl.opt_outs import OptOuts
from crawl_pipeline.crawl.throttle import Throttle
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net.dns import Resolver
from crawl_pipeline.net.exchange import Exchange
from crawl_pipeline.policy.sites import site_of
from crawl_pipeline.policy.urls import Url, split
from crawl_pipeline.storage.formats import Versioned, encode, load
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.lease import Lease

#: Fewer may well have gone down together by themselves.
ENOUGH_TO_BE_SURE = 3
_MOST_HOSTS = 8
_SAVE_SECONDS = 60.0


class _Host(msgspec.Struct, frozen=True):
    origin: str
    address: str | None  #: unknown through a proxy


class _Stored(Versioned):
    """What a wave's shards have learnt while all was well."""

    hosts: dict[str, _Host] = {}  #: by site
    judges_new_names: bool = False  #: the resolver has given a verdict on a made-up name
    quickest_connect: float | None = None


class KnownHosts:
    """The sites that answered last, as far as they may be asked again, and on as many addresses as possible."""

    def __init__(
        self, lease: Lease, resolver: Resolver, throttle: Throttle, opt_outs: OptOuts, *, through_proxy: bool
    ) -> None:
        self._lease, self._key, self._through_proxy = lease, layout.controls(lease.wave), through_proxy
        self._resolver, self._throttle, self._opt_outs = resolver, throttle, opt_outs
        self._hosts: dict[str, _Host] = {}  # by site, the latest last
        self._left_alone: LRUCache[str, bool] = LRUCache(10_000)
        self._saved = b""
        #: When the latest connection began that was made without delay.
        self.last_prompt = -math.inf
        #: A few addresses that this machine had no route to.
        self.unroutable: set[str] = set()
        self.are_given_up = False
        self._adopt(self._read())

    def __len__(self) -> int:
        return len(self._hosts)

    def in_turn(self) -> list[tuple[Url, str | None]]:
        """Returns each one's URL and address, beginning with another one each time."""
        if hosts := self._hosts:
            first = next(iter(hosts))
            hosts[first] = hosts.pop(first)
        pairs = ((split(f"{host.origin}/"), host.address) for host in reversed(hosts.values()))
        return [(url, address) for url, address in pairs if not self._opt_outs.covers(url)]

    def answered(self, exchange: Exchange) -> None:
        """Takes a host that has answered over a new connection."""
        tls, hosts = exchange.tls, self._hosts
        if not self._can_ask(host := _Host(exchange.url.origin, exchange.address)):
            return
        if not self._throttle.lateness(exchange.timings):
            self.last_prompt = max(self.last_prompt, time.monotonic() - exchange.timings.total)
        if (site := site_of(exchange.url.host)) in self._left_alone or (tls and (tls.problem or tls.chain_repaired)):
            return
        hosts.pop(site, None)
        hosts[site] = host
        if len(hosts) > _MOST_HOSTS:
            at_address = Counter(host.address for host in hosts.values())
            del hosts[max(hosts, key=lambda site: at_address[hosts[site].address])]

    def leave_alone(self, host: str) -> None:
        self._left_alone[site := site_of(host)] = True
        self._hosts.pop(site, None)

    def found_no_route(self, addresses: Sequence[str]) -> None:
        if len(self.unroutable) < ENOUGH_TO_BE_SURE and not self.are_given_up:
            self.unroutable.update(addresses[:1])

    def give_up(self) -> None:
        """Takes them all for dead."""
        self._hosts, self.unroutable, self._resolver.last_found, self.are_given_up = {}, set(), None, True

    async def learn_from_other_shards(self) -> None:
        if len(self) < ENOUGH_TO_BE_SURE:
            self._adopt(await asyncio.to_thread(self._read))

    async def keep_saving(self) -> None:
        """Stores them soon after the first have answered, and then now and then."""
        saved_at, saved_count = time.monotonic(), len(self)
        while True:
            await asyncio.sleep(0.2)
            count = min(len(self), ENOUGH_TO_BE_SURE)
            if count > saved_count or time.monotonic() > saved_at + _SAVE_SECONDS:
                saved_at, saved_count = time.monotonic(), count
                await self.save()

    async def save(self) -> None:
        quickest = self._throttle.line.quickest_connect
        data = encode(_Stored(self._hosts, self._resolver.judges_new_names, quickest if quickest < math.inf else None))
        if (self._hosts or self.are_given_up) and data != self._saved and self._lease.is_fresh:
            self._saved = data
            with suppress(OwnFault):  # the ledger's writes will report a store that is out
                await asyncio.to_thread(self._lease.store.put, self._key, data)

    def _read(self) -> _Stored:
        with suppress(OwnFault):  # a damaged file is written anew
            return load(self._lease.store, self._key, _Stored) or _Stored()
        return _Stored()

    def _adopt(self, stored: _Stored) -> None:
        if not self.are_given_up:
            hosts = (stored.hosts | self._hosts).items()
            usable = [(site, host) for site, host in hosts if self._can_ask(host) and site not in self._left_alone]
            self._hosts = dict(usable[-_MOST_HOSTS:])
        self._resolver.judges_new_names |= stored.judges_new_names
        line = self._throttle.line
        line.quickest_connect = min(line.quickest_connect, stored.quickest_connect or math.inf)

    def _can_ask(self, host: _Host) -> bool:
        """Says whether a connection would reach it. Without a tunnel, one through a proxy ends at the proxy."""
        return host.origin.startswith("https:") if self._through_proxy else host.address is not None
