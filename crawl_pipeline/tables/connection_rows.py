"""One shard's rows of `hops`, `certificates` and `dns`."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from crawl_pipeline.net.certificates import fields_of
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.ledger.changes import (
    CERTIFICATE,
    LOOKED_UP,
    Attempted,
    Change,
    Hop,
    LookedUp,
    Noted,
    OtherHop,
    Server,
)
from crawl_pipeline.storage.ledger.ledger import Ledger
from crawl_pipeline.tables.schemas.connections import CERTIFICATES, DNS, HOPS
from crawl_pipeline.tables.writing import TableWriter


def hop_rows(outcome: Any, attempt: Attempted) -> Iterator[Any]:
    """Yields the rows of a URL's last attempt. Those of the spelling that stands are numbered as in `headers`."""
    trail = attempt.trail
    others = sorted(trail.other_hops, key=lambda hop: (hop.spelling, hop.status is None))
    set_aside = [hop for hop in others if hop.spelling != trail.spelling]
    standing: list[Hop | OtherHop] = [*trail.hops, *(hop for hop in others if hop.spelling == trail.spelling)]
    for number, hop in enumerate([*set_aside, *standing], -len(set_aside)):
        row = HOPS.new_row(
            url_id=outcome.url_id,
            seed_row=outcome.seed_row,
            url=outcome.url,
            hop=number,
            hop_url=hop.url,
            host=split(hop.url).host,
            status=hop.status,
            final=0 <= number == len(standing) - 1,
        )
        if isinstance(hop, OtherHop):
            row.reason, row.detail = hop.reason, hop.detail
        if server := hop.server:
            row.address, row.tls_version, row.tls_cipher = server.address, server.tls_version, server.tls_cipher
            row.chain = list(server.chain) or None
        yield row


def dns_rows(ledger: Ledger) -> Iterator[Any]:
    for host, answer in ledger.notes(LOOKED_UP, LookedUp):
        for name, kind, value, ttl in answer.records:
            yield DNS.new_row(host=host, name=name, type=kind, value=value, ttl=ttl, looked_up_at=answer.time)


class CertificateRows:
    """Writes a row for each certificate that the shard noted, and an empty one for each whose note a repair lost."""

    def __init__(self, ledger: Ledger, table: TableWriter) -> None:
        self._ledger, self._table = ledger, table
        self._lost: set[str] = set()

    def add(self, changes: Sequence[Change]) -> None:
        named: set[str] = set()
        for change in changes:
            if isinstance(change, Noted) and change.topic == CERTIFICATE:
                der = msgspec.json.decode(change.value, type=bytes)
                self._table.add(CERTIFICATES.new_row(sha256=change.key, der=der, **vars(fields_of(der))), len(der))
            elif isinstance(change, Attempted):
                named.update(digest for server in _servers(change) for digest in server.chain)
        for digest in sorted(named - self._lost):
            if not self._ledger.has_note(CERTIFICATE, digest):
                self._lost.add(digest)
                self._table.add(CERTIFICATES.new_row(sha256=digest))


def _servers(attempt: Attempted) -> Iterator[Server]:
    hops: list[Hop | OtherHop] = [*attempt.trail.hops, *attempt.trail.other_hops]
    return (hop.server for hop in hops if hop.server)
