"""Requests to stop a whole wave. They lie in the store, for every machine to see.

A wave's stands until a later launch lifts it. The study's is only for the waves that were beginning when it was made.
"""

import time
from contextlib import suppress

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.formats import Versioned, decode, encode
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout

#: A request that is dated further ahead than this came from a wrong clock, and must not outlast every launch.
_MOST_SKEW = 60


class StopRequest(Versioned):
    at: float

    def is_later_than(self, moment: float) -> bool:
        return moment < self.at < time.time() + _MOST_SKEW


def request_stop(store: Store, wave: str | None, at: float) -> None:
    if not stop_since(store, wave, at):
        store.put(layout.stop_request(wave), encode(StopRequest(at=at)))


def read_stop(store: Store, wave: str | None) -> StopRequest | None:
    """Returns a wave's request, or with None the study's."""
    if (data := store.get(key := layout.stop_request(wave))) is None:
        return None
    with suppress(OwnFault):
        return decode(data, StopRequest, store.location(key))
    return StopRequest(at=0)  # it is damaged, and any launch lifts it


def stop_since(store: Store, wave: str | None, moment: float) -> StopRequest | None:
    return request if (request := read_stop(store, wave)) and request.is_later_than(moment) else None


def lift_stop(store: Store, wave: str, *, launched_at: float) -> None:
    if (request := read_stop(store, wave)) and not request.is_later_than(launched_at):
        store.delete([layout.stop_request(wave)])
