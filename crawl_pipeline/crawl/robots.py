"""Getting each origin's robots.txt, once (RFC 9309, section 2.3)."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec
from cachetools import LRUCache
from isal import isal_zlib

from crawl_pipeline.crawl.requests import Requests, redirect_target
from crawl_pipeline.crawl.sender import Sender
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.exchange import Exchange, FetchError, Phase
from crawl_pipeline.outcomes import REDIRECTS, Reason
from crawl_pipeline.parse.signs import signs_of
from crawl_pipeline.policy.pacing import REMEMBERED_HOSTS
from crawl_pipeline.policy.robots import MAX_AGE, MAX_BYTES, MAX_REDIRECTS, RobotsRules, parse_robots
from crawl_pipeline.policy.urls import Url, split
from crawl_pipeline.storage.ledger.ledger import Ledger

_ALLOW_ALL = RobotsRules()
#: Rules past this are read from the ledger again when they are needed.
_REMEMBERED_BYTES = 80_000_000
_LONG_BYTES = 20_000


class _Answer(msgspec.Struct, omit_defaults=True):
    """What one URL said. Caching each hop lets `example.org` and `www.example.org` share one request."""

    fetched: float
    rules: RobotsRules | None = None
    moved_to: str | None = None


class _Packed(NamedTuple):
    """An answer as the ledger has it."""

    fetched: float
    data: bytes


class Robots:
    """Fetches and remembers robots.txt: rules in the ledger for at most a day, and failures for this pass only."""

    def __init__(self, ledger: Ledger, agent: str, requests: Requests, sender: Sender) -> None:
        self._ledger, self._agent, self._requests, self._sender = ledger, agent, requests, sender
        self._answers: LRUCache[str, _Answer] = LRUCache(_REMEMBERED_BYTES, _bytes_in_memory)
        self._failures: LRUCache[str, FetchError] = LRUCache(REMEMBERED_HOSTS)
        self._asking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._parsing = asyncio.Lock()
        self._unsaved: dict[str, _Packed] = {}
        ledger.drop_robots(time.time() - MAX_AGE)

    async def rules_for(self, url: Url, visit: Visit) -> RobotsRules:
        """Returns the rules for this one URL. An origin's file binds that origin, wherever its redirects lead."""
        href = f"{url.origin}/robots.txt"
        for _ in range(1 + MAX_REDIRECTS):
            answer = self._known(href) or await self._ask(href, visit)
            if isinstance(answer, FetchError):
                raise _failure(url, split(href), answer)
            if not answer.moved_to:
                return answer.rules.narrowed_to(url) if answer.rules else _ALLOW_ALL
            href = answer.moved_to
        return _ALLOW_ALL  # section 2.3.1.2: the file counts as unavailable

    def sitemaps_of(self, url: Url) -> list[str]:
        """Returns the sitemaps that the origin's file names, if it has been read."""
        answer: _Answer | None = _Answer(0, moved_to=f"{url.origin}/robots.txt")
        for _ in range(1 + MAX_REDIRECTS):
            if answer and answer.moved_to:
                answer = self._known(answer.moved_to)
        return answer.rules.sitemaps if answer and answer.rules else []

    def take_unsaved(self) -> Callable[[], None]:
        """Returns a function that saves the answers so far, to be called once the archive has their records."""
        unsaved = dict(self._unsaved)

        def save() -> None:
            if unsaved:
                self._ledger.save_robots([(href, *packed) for href, packed in unsaved.items()])
            for href in unsaved:
                self._unsaved.pop(href, None)

        return save

    def forget_failures(self) -> None:
        self._failures.clear()

    def _known(self, href: str) -> _Answer | None:
        answer = self._answers.get(href) or self._unpacked(href)
        # A minute early, so that the rules are still valid after a short wait for the host.
        return answer if answer and time.time() < answer.fetched + MAX_AGE - 60 else None

    def _remember(self, href: str, answer: _Answer) -> _Answer:
        self._answers[href] = answer
        self._unsaved[href] = _Packed(answer.fetched, isal_zlib.compress(msgspec.json.encode(answer)))
        return answer

    def _unpacked(self, href: str) -> _Answer | None:
        if not (data := self._unsaved[href].data if href in self._unsaved else self._ledger.robots_answer(href)):
            return None
        answer = msgspec.json.decode(isal_zlib.decompress(data), type=_Answer)
        if answer.rules and (indexed := answer.rules.indexed()) is not answer.rules:  # as release 1.0 saved them
            return self._remember(href, _Answer(answer.fetched, indexed))
        self._answers[href] = answer
        return answer

    async def _ask(self, href: str, visit: Visit) -> _Answer | FetchError:
        async with self._asking.setdefault(href, asyncio.Lock()):
            if answer := self._failures.get(href) or self._known(href):
                return answer
            request = self._requests.new(split(href), visit)
            request.max_body = MAX_BYTES
            try:
                answer = await self._read(await self._sender.archived(self._sender.send(request, visit), "robots"))
            except FetchError as error:
                if error.reason in (Reason.HOST_PAUSED, Reason.OPTED_OUT):
                    raise
                # If only the body failed, that may not matter.
                answer = await self._read(error.partial) if error.partial and error.partial.status >= 300 else error
            if isinstance(answer, _Answer):
                self._remember(href, answer)
            elif not (answer.issuer_url or answer.was_hurried):  # the door will fetch that issuer, and then ask again
                self._failures[href] = answer.remembered()
            return answer

    async def _read(self, exchange: Exchange) -> _Answer | FetchError:
        now, status = time.time(), exchange.status
        if 200 <= status < 300:
            return _Answer(now, await self._parse(exchange))
        if status >= 500 or status == 429:
            refusal = FetchError(Reason.ROBOTS_UNREACHABLE, f"answered {status}")
            refusal.since = time.monotonic() - exchange.timings.total
            refusal.challenge = signs_of(exchange.url, exchange).challenge
            return refusal
        if status in REDIRECTS:
            with suppress(FetchError):
                return _Answer(now, moved_to=redirect_target(exchange).href)
        return _Answer(now)

    async def _parse(self, exchange: Exchange) -> RobotsRules:
        """Parses long files one to a turn of the loop, which many that came together would otherwise hold up."""
        if exchange.content(_LONG_BYTES).cut:
            async with self._parsing:
                await asyncio.sleep(0)
        content = exchange.content(MAX_BYTES)
        return parse_robots(content.data, self._agent, cut=content.cut or bool(exchange.truncated))


def _bytes_in_memory(answer: _Answer) -> int:
    return min(1000 + (answer.rules or _ALLOW_ALL).bytes_in_memory(), _REMEMBERED_BYTES)  # the cache refuses more


def _failure(url: Url, asked: Url, cause: FetchError) -> FetchError:
    """Makes a URL's error from that of its robots.txt: the real reason, unless it happened to another host."""
    reason, detail = cause.reason, cause.detail
    if asked.host != url.host:
        return FetchError(
            Reason.ROBOTS_UNREACHABLE, f"robots.txt leads to {asked.host}: {reason}, {detail}", cause=cause
        )
    phase = cause.phase if asked.origin == url.origin and asked.target == "/robots.txt" else Phase.RESPONSE
    return FetchError(reason, f"robots.txt: {detail}" if phase == Phase.RESPONSE else detail, phase, cause=cause)
