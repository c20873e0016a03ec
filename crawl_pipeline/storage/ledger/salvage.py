"""Which of a shard's changes still stand once some of its records, or a whole segment's changes, are lost.

A *fetch* is the changes of one URL that share a trail: an attempt, its parked beginnings, and the further attempts to
which it carries a page over. A URL's outcome points at the records of its last fetch, so that one is taken back unless
it is whole. An earlier fetch has been superseded, and keeps its row without the records. A capture that other
fetches share is kept for them, even if the fetch that archived it is taken back.

The changes are gone through twice, each time on a new ledger: to learn what to take back, and then to leave it out.
"""

import time
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from crawl_pipeline.storage.ledger.changes import (
    RENDERINGS,
    Attempted,
    Captured,
    Change,
    Kind,
    Parked,
    Revived,
    Settled,
    Trail,
)
from crawl_pipeline.storage.ledger.ledger import IllegalTransition, Ledger

#: The roles of the captures that belong to the next `Attempted` or `Parked`. Others, such as robots.txt, stand alone.
_OF_AN_ATTEMPT = {*Kind, *RENDERINGS}


@dataclass
class _Fetch:
    start: int  #: the place of its first change among all of the shard's
    captures: list[Captured] = field(default_factory=list)  #: the sound ones

    def has_all_of(self, step: Attempted | Parked, sound: Container[str]) -> bool:
        urls = Counter(capture.url for capture in self.captures if capture.role not in RENDERINGS)
        has_hops = all(Counter(hop.url for hop in trail.hops if not hop.shares) <= urls for trail in _trails(step))
        named = [*(capture.record_id for capture in captures_named_by(step)), *_shared_by(step)]
        return has_hops and all(record in sound for record in named)


def captures_named_by(change: Change) -> Iterator[Captured]:
    """Yields every pointer that a change has into the segments."""
    if isinstance(change, Captured):
        yield change
    elif isinstance(change, Attempted | Parked):
        for trail in _trails(change):
            yield from filter(None, (trail.last, trail.dom, trail.screenshot))


def _trails(step: Attempted | Parked) -> Iterator[Trail]:
    for trail in filter(None, (step.trail, step.next_trail if isinstance(step, Attempted) else None)):
        yield trail
        yield from (answer.trail for answer in trail.set_aside)


def _shared_by(step: Attempted | Parked) -> Iterator[str]:
    return (hop.shares for trail in _trails(step) for hop in trail.hops if hop.shares)


class Salvage:
    """Applies what still stands to a ledger that has only its seeds, one segment after another."""

    def __init__(self, ledger: Ledger, lost_records: Container[str], first: "Salvage | None" = None) -> None:
        """The second going-through is given the `first`."""
        self._ledger, self._lost_records = ledger, lost_records
        self._take_back: Mapping[int, int] = first.broken if first else {}
        self._shared: set[str] = first._shared if first else set()  # by record, as is the next
        self._sound: set[str] = set()
        #: By URL, the place from which its changes must be taken back.
        self.broken: dict[int, int] = {}
        self._fetches: dict[int, _Fetch] = {}  # by URL, those that have not ended
        self._place = 0
        # Discoveries are numbered in order. After a lost segment, which held some, later ids name other URLs.
        self._last_sure_id: int | None = None

    def add(self, changes: Sequence[Change] | None) -> list[Change]:
        """Takes a segment's changes, or None if they are lost, and returns those that stand."""
        if changes is None:
            self._last_sure_id = self._last_sure_id or self._ledger.last_id()
            return []
        with self._ledger.transaction():
            standing = list(self._standing(changes))
            self._ledger.apply([change for change in standing if isinstance(change, Captured)])
        return standing

    def begin_again(self) -> list[Change]:
        """Parks each first attempt that was taken back at its start, so that no limit refuses it the second time."""
        urls = self._ledger.pending(list(self._take_back))
        parked: list[Change] = [Parked(u.id, u.host, Trail.to(u.url, time.time())) for u in urls if not u.attempts]
        with self._ledger.transaction():
            self._ledger.apply(parked)
        return parked

    def _standing(self, changes: Sequence[Change]) -> Iterator[Change]:
        captures: list[Captured] = []
        for change in changes:
            self._place += 1
            if isinstance(change, Captured):
                if change.record_id in self._lost_records:
                    continue
                if change.role in _OF_AN_ATTEMPT:
                    captures.append(change)
                    self._sound.add(change.record_id)
                else:
                    yield change
            elif isinstance(change, Attempted | Parked):
                self._shared.update(_shared_by(change))
                if (step := self._renumbered(change)) and self._goes_on(step, captures):
                    yield from (*captures, step)
                else:
                    yield from (capture for capture in captures if capture.record_id in self._shared)
                captures = []
            elif isinstance(change, Settled):  # one that is left out is decided again, without a request
                if self._is_sure(change.url_id) and not self._is_taken_back(change.url_id) and self._follows(change):
                    yield change
            elif isinstance(change, Revived) and self._ledger.look_up(change.found.url) is None:
                self._ledger.apply([change.found])
                yield change.found
            elif self._follows(change):
                yield change

    def _renumbered(self, step: Attempted | Parked) -> Attempted | Parked | None:
        """Gives a change the id that its URL has now. Returns None if the URL's discovery is lost."""
        if self._is_sure(step.url_id):
            return step
        trail = step.trail
        url_id = self._ledger.id_of_discovery((trail.hops[0].url if trail.hops else trail.next_url) + trail.route)
        return replace(step, url_id=url_id) if url_id else None

    def _goes_on(self, step: Attempted | Parked, captures: list[Captured]) -> bool:
        """Applies a step of a fetch unless it is taken back, and notes whether that fetch is whole so far."""
        url_id = step.url_id
        if self._is_taken_back(url_id):
            return False
        fetch = self._fetches.pop(url_id, None) or _Fetch(self._place)
        fetch.captures += captures
        follows = self._follows(step)
        has_ended = isinstance(step, Attempted) and not step.carried_over
        if not (follows and fetch.has_all_of(step, self._sound)):
            self.broken.setdefault(url_id, fetch.start)
        elif has_ended:
            self.broken.pop(url_id, None)
        if not has_ended:
            self._fetches[url_id] = fetch
        return follows

    def _follows(self, change: Change) -> bool:
        """Applies a change, unless it builds on one that is lost."""
        try:
            self._ledger.apply([change])
        except IllegalTransition:
            return False
        return True

    def _is_sure(self, url_id: int) -> bool:
        return self._last_sure_id is None or url_id <= self._last_sure_id

    def _is_taken_back(self, url_id: int) -> bool:
        return url_id in self._take_back and self._place >= self._take_back[url_id]
