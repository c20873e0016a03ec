"""The changes of a shard that has no tables yet, and a short index that spares reading most of them again."""

import sqlite3
import threading
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from cachetools import LRUCache, cached

from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.ledger.changes import (
    NO_ANSWER,
    Attempted,
    Captured,
    Change,
    Found,
    Noted,
    Revived,
    Settled,
    UnansweredRequest,
)
from crawl_pipeline.storage.ledger.journal import sealed_changes
from crawl_pipeline.storage.ledger.watching import read_unsealed
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave.heads import SealedSegment, read_head
from crawl_pipeline.storage.wave.records import WaveStart

_REMEMBERED_BYTES = 200_000_000


class Mentions(NamedTuple):
    """What one segment's changes are about."""

    hosts: str  #: each between a dot and a line feed
    url_ids: "array[int]"  #: of the URLs that were attempted or settled
    discoveries: int
    has_revivals: bool

    @classmethod
    def of(cls, changes: list[Change]) -> "Mentions":
        origins = {"/".join(url.split("/", 3)[:3]) for change in changes for url in urls_in(change)}
        return cls(
            "".join({f".{split(origin).host}\n" for origin in origins}),
            array("q", (change.url_id for change in changes if isinstance(change, Attempted | Settled))),
            sum(isinstance(change, Found) for change in changes),
            any(isinstance(change, Revived) for change in changes),
        )

    def may_name(self, site: str) -> bool:
        return f".{site}\n" in self.hosts

    def size(self) -> int:
        return 300 + len(self.hosts) + 8 * len(self.url_ids)


class SegmentChanges(NamedTuple):
    mentions: Mentions
    read: Callable[[], list[Change]]


def urls_in(change: Change) -> list[str]:
    match change:
        case Captured() | Found():
            return [change.url]
        case Attempted():
            return [change.trail.next_url, *(hop.url for hop in change.trail.hops)]
        case Revived():
            return [change.found.url]
        case Noted() if change.topic == NO_ANSWER:
            return [msgspec.json.decode(change.value, type=UnansweredRequest).url]
    return []


def shard_segments(
    store: Store, start: WaveStart, part: str, ledger: Path
) -> tuple[list[SealedSegment], list[SegmentChanges]]:
    """Returns the sealed segments, and the changes of all: the unsealed ones too, if the ledger is on this machine."""
    unsealed: dict[int, list[Change]] = {}
    with suppress(sqlite3.Error):
        unsealed = read_unsealed(ledger)
    # The head is read after the ledger, so that a segment that is sealed meanwhile is in one or both.
    sealed = read_head(store, start.wave, part).segments(start.wave, part)
    stored = [SegmentChanges(_mentions(store, start, each), partial(sealed_changes, store, each)) for each in sealed]
    return sealed, [*stored, *_following(unsealed, len(sealed))]


def _following(unsealed: dict[int, list[Change]], number: int) -> Iterator[SegmentChanges]:
    while changes := unsealed.get(number):
        yield SegmentChanges(Mentions.of(changes), changes.copy)
        number += 1


@cached(
    LRUCache(_REMEMBERED_BYTES, Mentions.size),
    key=lambda store, start, segment: (store.location(segment.changes), start.started_at),
    lock=threading.Lock(),
)
def _mentions(store: Store, start: WaveStart, segment: SealedSegment) -> Mentions:
    return Mentions.of(sealed_changes(store, segment))
