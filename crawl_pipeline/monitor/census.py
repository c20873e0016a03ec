"""Asking a shard's ledger how widely its failures and its remaining work are spread."""

from pathlib import Path

from crawl_pipeline.monitor.timeline import Census
from crawl_pipeline.outcomes import NETWORK_FAILURES, Reason
from crawl_pipeline.storage.ledger.ledger import count_spread

#: `nxdomain` has an alert of its own.
UNREACHABLE = NETWORK_FAILURES - {Reason.NXDOMAIN}


def take_census(ledger: Path, pass_number: int) -> Census:
    hosts, nxdomain, unreachable = count_spread(ledger, pass_number)
    return Census(hosts_left=hosts, nxdomain_sites=nxdomain, unreachable_sites=unreachable)
