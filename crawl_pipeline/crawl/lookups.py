"""From a host to the addresses at which it may be asked."""

import math
import time
import zlib

from cachetools import LRUCache

from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.dial import has_route
from crawl_pipeline.net.dns import Resolver
from crawl_pipeline.net.exchange import FetchError, Phase
from crawl_pipeline.net.guard import public_only
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.study.network import Network

#: The first few `nxdomain` answers of a pass are checked again, and after that one name in this many, until one
#: turns out to be false.
_ALWAYS_RECHECKED, _RECHECK_ONE_IN = 5, 20


class Lookups:
    """Asks the resolver, doubts a sample of its `nxdomain` answers, and applies the address guard."""

    def __init__(self, network: Network, resolver: Resolver) -> None:
        self._resolver, self._guarded = resolver, not network.allow_private
        self._proxy_may_resolve = network.proxy_may_resolve
        self._rechecks, self._always_rechecked = 0, float(_ALWAYS_RECHECKED)
        self._gone: LRUCache[str, bool] = LRUCache(10_000)

    async def addresses(self, host: str, visit: Visit) -> tuple[tuple[str, ...], float]:
        """Returns a host's addresses, less those that are of no use from here, and the seconds that the lookup took."""
        addresses, seconds = self._resolver.cached(host), 0.0
        if addresses is None:
            began = time.monotonic()
            try:
                addresses, seconds = await self._resolver.timed(host, visit.timeout)
            except FetchError as error:
                if self._proxy_may_resolve:
                    return (), 0.0
                if error.reason == Reason.NXDOMAIN and await self._exists_after_all(host, visit):
                    error = FetchError(
                        Reason.DNS_ERROR, "NXDOMAIN at first, but a second lookup found the name", Phase.DNS
                    )
                error.host, error.since = host, began
                raise error from None
            visit.trail.dns_time = (visit.trail.dns_time or 0) + seconds
        allowed = public_only(addresses) if self._guarded else addresses
        return (len(allowed) > 1 and tuple(filter(has_route, allowed))) or allowed, seconds

    def forget_failures(self) -> None:
        self._resolver.forget_failures()

    async def _exists_after_all(self, host: str, visit: Visit) -> bool:
        """Looks a sample of the names that do not exist up again, past every cache."""
        sampled = self._rechecks < self._always_rechecked or zlib.crc32(host.encode()) % _RECHECK_ONE_IN == 0
        if not sampled or self._gone.get(host):
            return False
        self._rechecks += 1
        verdict = await self._resolver.recheck(host, visit.timeout)
        if visit.findings.dns_recheck != "resolved":
            visit.findings.dns_recheck = verdict
        if verdict == "resolved":
            self._always_rechecked = math.inf
            self._resolver.forget_failures()
        else:
            self._gone[host] = True
        return verdict == "resolved"
