"""One request for all the attempts of a pass that are led to the same URL, as parked domains are to their seller's."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import Any

from cachetools import TLRUCache

from crawl_pipeline.crawl.scheduler import NotNow
from crawl_pipeline.crawl.visit import Answer, Visit
from crawl_pipeline.net.content import MAX_IN_MEMORY
from crawl_pipeline.net.exchange import Request
from crawl_pipeline.outcomes import is_retryable, reason_for_status
from crawl_pipeline.policy.urls import Url, split

#: The answers that were used last are kept, up to this size. A body on disk holds a file open, and so counts as large.
_REMEMBERED_BYTES, _FOR_A_BODY_ON_DISK, _BESIDES_THE_BODY = 32_000_000, 2_000_000, 4000

_Asking = Coroutine[Any, Any, Answer]


class SharedAnswers:
    """Remembers what redirects led to. An answer that a further try may better is shared for only `failures_last`."""

    def __init__(self, failures_last: float) -> None:
        self._failures_last = failures_last
        self._answers: TLRUCache[Hashable, Answer] = TLRUCache(_REMEMBERED_BYTES, self._expiry, getsizeof=_size)
        self._asking: dict[Hashable, asyncio.Task[Answer]] = {}
        self._forgotten_at = -math.inf

    async def get(self, request: Request, visit: Visit, ask: Callable[[], _Asking], patience: float | None) -> Answer:
        """Returns the answer to an equal request, or else that of `ask`. What `ask` raises goes to all who wait.

        With `patience`, it raises `NotNow` rather than wait longer than that for another attempt's request.
        """
        key = (
            request.url.href,
            visit.pending.kind,
            request.timeout,
            request.answer_timeout,
            *request.headers,
            *request.credentials,
        )
        answer = self._answers.get(key)
        if answer and not (answer.error and answer.error.root.since < self._forgotten_at):
            return answer
        if (asking := self._asking.get(key)) is None:
            asking = self._asking[key] = asyncio.create_task(self._remember(key, ask()))
        elif patience and not (await asyncio.wait([asking], timeout=patience))[0]:
            raise NotNow(request.url.host)
        return await asking

    def forget_failures(self) -> None:
        self._forgotten_at = time.monotonic()

    async def _remember(self, key: Hashable, asking: _Asking) -> Answer:
        try:
            answer = self._answers[key] = await asking
        finally:
            del self._asking[key]
        return answer

    def _expiry(self, _: Hashable, answer: Answer, now: float) -> float:
        stands = answer.exchange and not answer.error and not is_retryable(reason_for_status(answer.exchange.status))
        return math.inf if stands else now + self._failures_last


def may_share(url: Url, visit: Visit) -> bool:
    """Says whether other attempts may be led to this hop too. Most redirects only respell their own URL."""
    if visit.trail.route:  # an application's routes all have the same document
        return not any(hop.url == url.href for hop in visit.trail.hops)
    if not visit.trail.hops or any(hop.url == url.href for hop in visit.trail.hops):
        return False
    own = split(visit.pending.url)
    is_elsewhere = url.host.removeprefix("www.") != own.host.removeprefix("www.")
    return is_elsewhere or not (visit.pending.bare or url.target == own.target)


def _size(answer: Answer) -> int:
    size = len(answer.exchange.body) + 2 * len(answer.exchange.head) if answer.exchange else 0
    return _BESIDES_THE_BODY + (size if size <= MAX_IN_MEMORY else _FOR_A_BODY_ON_DISK)
