"""A request to stop a whole wave. It lies in the store, for every machine to see, until the next launch."""

from contextlib import suppress

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.formats import Versioned, decode, encode
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout


class StopRequest(Versioned):
    at: float


def request_stop(store: Store, wave: str, at: float) -> None:
    store.put(layout.stop_request(wave), encode(StopRequest(at=at)))


def read_stop(store: Store, wave: str) -> StopRequest | None:
    if (data := store.get(key := layout.stop_request(wave))) is None:
        return None
    with suppress(OwnFault):
        return decode(data, StopRequest, store.location(key))
    return StopRequest(at=0)  # it is damaged, and any launch lifts it


def lift_stop(store: Store, wave: str, *, made_by: float) -> None:
    """Lets the wave go on, unless it was asked to stop later than `made_by`."""
    if (request := read_stop(store, wave)) and request.at <= made_by:
        store.delete([layout.stop_request(wave)])
