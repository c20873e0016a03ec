"""Getting each origin's robots.txt, once (RFC 9309, section 2.3)."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

import msgspec
from isal import isal_zlib

from crawl_pipeline.crawl.recent import Recent
from crawl_pipeline.crawl.requests import REDIRECTS, redirect_target
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.exchange import Exchange, FetchError, Phase
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.robots import MAX_AGE, MAX_BYTES, MAX_REDIRECTS, RobotsRules, parse_robots
from crawl_pipeline.policy.urls import Url, split
from crawl_pipeline.storage.ledger.ledger import Ledger

_ALLOW_ALL = RobotsRules()
#: Rules past this are read from the ledger again when they are needed.
_REMEMBERED_BYTES = 80_000_000


class _Answer(msgspec.Struct, omit_defaults=True):
    """What one URL said. Caching each hop lets `example.org` and `www.example.org` share one request."""

    fetched: float
    rules: RobotsRules | None = None
    moved_to: str | None = None
    failure: tuple[str, str, Phase] | None = None


class Robots:
    """Failures are remembered for this pass only. Rules are kept in the ledger, for at most a day."""

    def __init__(self, ledger: Ledger, agent: str, fetch: Callable[[Url, Visit], Awaitable[Exchange]]) -> None:
        self._ledger, self._db, self._agent, self._fetch = ledger, ledger.db, agent, fetch
        self._answers = Recent(_REMEMBERED_BYTES, _bytes_in_memory)
        self._asking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._unsaved: dict[str, _Answer] = {}
        self._db.execute("DELETE FROM robots WHERE fetched < ?", (time.time() - MAX_AGE,))

    async def rules_for(self, url: Url, visit: Visit) -> RobotsRules:
        """The rules bind the origin that was asked, wherever its redirects lead."""
        href = f"{url.origin}/robots.txt"
        for _ in range(1 + MAX_REDIRECTS):
            answer = self._known(href) or await self._ask(href, visit)
            if answer.failure:
                raise _failure(url, split(href), *answer.failure)
            if not answer.moved_to:
                return answer.rules or _ALLOW_ALL
            href = answer.moved_to
        return _ALLOW_ALL  # section 2.3.1.2: the file counts as unavailable

    def sitemaps_of(self, url: Url) -> list[str]:
        """Those that the origin's file names, if it has been read."""
        answer: _Answer | None = _Answer(0, moved_to=f"{url.origin}/robots.txt")
        for _ in range(1 + MAX_REDIRECTS):
            if answer and answer.moved_to:
                answer = self._known(answer.moved_to)
        return answer.rules.sitemaps if answer and answer.rules else []

    def take_unsaved(self) -> Callable[[], None]:
        """What saves the answers so far. Call it once their records are committed, so that the archive has them."""
        unsaved = dict(self._unsaved)

        def save() -> None:
            rows = [(href, a.fetched, isal_zlib.compress(msgspec.json.encode(a))) for href, a in unsaved.items()]
            if rows:
                with self._ledger.transaction():
                    self._db.executemany("REPLACE INTO robots VALUES (?, ?, ?)", rows)
            for href in unsaved:
                self._unsaved.pop(href, None)

        return save

    def forget_failures(self) -> None:
        self._answers.clear()

    def _known(self, href: str) -> _Answer | None:
        answer = self._answers.get(href) or self._unsaved.get(href) or self._saved(href)
        # A minute early, so that the rules are still valid after a short wait for the host.
        return answer if answer and time.time() < answer.fetched + MAX_AGE - 60 else None

    def _saved(self, href: str) -> _Answer | None:
        row = self._db.execute("SELECT answer FROM robots WHERE url = ?", (href,)).fetchone()
        return self._answers.put(href, msgspec.json.decode(isal_zlib.decompress(row[0]), type=_Answer)) if row else None

    async def _ask(self, href: str, visit: Visit) -> _Answer:
        async with self._asking.setdefault(href, asyncio.Lock()):
            if answer := self._known(href):
                return answer
            try:
                answer = self._read(await self._fetch(split(href), visit))
            except FetchError as error:
                if error.reason in (Reason.HOST_PAUSED, Reason.OPTED_OUT):
                    raise
                if error.partial and error.partial.status >= 300:  # only the body failed, and it does not matter
                    answer = self._read(error.partial)
                else:
                    answer = _Answer(time.time(), failure=(error.reason, error.detail, error.phase))
            if not answer.failure:
                self._unsaved[href] = answer
            return self._answers.put(href, answer)

    def _read(self, exchange: Exchange) -> _Answer:
        now, status = time.time(), exchange.status
        if 200 <= status < 300:
            content = exchange.content(MAX_BYTES)
            return _Answer(now, parse_robots(content.data, self._agent, cut=content.cut or bool(exchange.truncated)))
        if status >= 500 or status == 429:
            return _Answer(now, failure=(Reason.ROBOTS_UNREACHABLE, f"answered {status}", Phase.RESPONSE))
        if status in REDIRECTS:
            try:
                return _Answer(now, moved_to=redirect_target(exchange).href)
            except FetchError:
                pass
        return _Answer(now)


def _bytes_in_memory(answer: _Answer) -> int:
    lines = (*answer.rules.lines, *answer.rules.sitemaps) if answer.rules else ()
    return 1000 + sum(500 + 3 * len(line) for line in lines)


def _failure(url: Url, asked: Url, reason: str, detail: str, phase: Phase) -> FetchError:
    """A dead host gives its real cause. What happened to another host is no fact about this one."""
    if asked.host != url.host:
        return FetchError(Reason.ROBOTS_UNREACHABLE, f"robots.txt leads to {asked.host}: {reason}, {detail}")
    if asked.origin != url.origin or asked.target != "/robots.txt":
        phase = Phase.RESPONSE
    return FetchError(reason, f"robots.txt: {detail}" if phase == Phase.RESPONSE else detail, phase)
