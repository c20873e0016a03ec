"""Noticing that our own network or resolver is out. Failed attempts are held until the controls have been asked.

This only observes. What its findings mean for a URL is in `policy/fate.py`.
"""

import asyncio
import logging
import math
import time
from contextlib import suppress
from typing import NamedTuple

from crawl_pipeline.crawl.controls import Controls, Trouble
from crawl_pipeline.crawl.throttle import Throttle
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.policy.fate import Event
from crawl_pipeline.storage.wave.heads import Gap
from crawl_pipeline.study import StudySettings

_CANARY_ROUTINE_SECONDS = 60.0
_AFTER_ONE_FAILURE_SECONDS = 2.0
#: A short outage may be over by the time that its requests time out, so silence too is a cause to ask.
_AFTER_SILENCE_SECONDS = 4.0
_SHORTEST_REST_SECONDS = 1.0
_BUNCH = 3
_MOST_HELD = 2000
#: In timeouts: how long a few controls that may have died by themselves are waited for.
_BENEFIT_OF_DOUBT = 4

log = logging.getLogger(__name__)


class CheckResult(NamedTuple):
    """What asking the controls showed: the event for the attempts that are no longer held."""

    event: Event
    released: list[Visit]
    ended_outage: Gap | None = None


class OutageWatch:
    """Holds failed attempts, says when to ask the controls, and knows whether an outage is under way."""

    def __init__(self, study: StudySettings, controls: Controls, throttle: Throttle) -> None:
        self._study, self._controls, self._throttle = study, controls, throttle
        self.held: list[Visit] = []
        #: Set while the controls fail.
        self.outage: Gap | None = None
        self.outage_is_unproven = False
        self._hastened = asyncio.Event()
        self._rest = max(_SHORTEST_REST_SECONDS, study.politeness.delay if study.canary else 0)
        self._routine = _CANARY_ROUTINE_SECONDS if study.canary else math.inf
        self._last_good = self._asked_at = time.monotonic()
        self._due = self._last_good + self._routine
        self._outage_since = self._recovered_at = -math.inf
        self._doubts_names = False

    @property
    def allows_fetching(self) -> bool:
        return not self.outage and len(self.held) < _MOST_HELD

    def was_out_since(self, moment: float) -> bool:
        return moment < self._recovered_at

    def vouches_for(self, moment: float) -> bool:
        """Says whether nothing is in doubt, and any canary has answered since then. If not, a check is due at once."""
        if self.outage or self.held or (self._controls.canary and self._last_good < moment):
            self._check_within(0, rested=bool(self.outage or self._controls.canary))
            return False
        return True

    def hold(self, visit: Visit) -> None:
        self.held.append(visit)
        self._check_within(0 if len(self.held) >= _BUNCH else _AFTER_ONE_FAILURE_SECONDS)

    async def wait_until_due(self) -> None:
        while (now := time.monotonic()) < self._due:
            if now > max(self._throttle.silent_since, self._asked_at) + max(_AFTER_SILENCE_SECONDS, self._rest):
                self._doubts_names = self._throttle.awaits_names
                return
            self._hastened.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hastened.wait(), min(self._due - now, 0.5))

    async def check(self) -> CheckResult:
        """Asks the controls. Their answer speaks only for the attempts that had ended before they were asked."""
        began, earlier, self._due = time.monotonic(), len(self.held), math.inf
        self._doubts_names |= any(doubt.is_lookup for visit in self.held for doubt in visit.doubts)
        trouble = await self._controls.ask(about_names=self._doubts_names)
        self._asked_at = time.monotonic()
        self._due = max(min(self._due, began + self._routine), self._asked_at + self._rest)
        if trouble and self._has_outlasted_doubt(trouble):
            log.warning("Too few hosts had answered to show an outage of ours, so they are taken to be down.")
            self._controls.known.give_up()
            self.outage = None
        elif trouble:
            self.begin_outage(trouble)
            return self.release_all()
        confirmed, self.held = self.held[:earlier], self.held[earlier:]
        self._last_good, self._doubts_names, self.outage_is_unproven = began, False, False
        if outage := self.end_outage():
            log.warning("Fetching goes on after %.0f s.", outage.end - outage.start)
        self._throttle.outage_since(None)
        return CheckResult(Event.CONTROLS_ANSWERED, confirmed, outage)

    def release_all(self) -> CheckResult:
        held, self.held = self.held, []
        return CheckResult(Event.CONTROLS_SILENT, held)

    def begin_outage(self, trouble: Trouble) -> None:
        if not self.outage:
            log.warning("Fetching pauses, since %s. Check our network and DNS.", trouble.cause)
            now = time.monotonic()
            first_sign = min([now, self._throttle.silent_since, *(visit.doubted_since for visit in self.held)])
            self._outage_since = max(first_sign, self._last_good)
            self.outage = Gap(time.time() - (now - self._outage_since), 0, trouble.cause)
        self.outage_is_unproven = not trouble.is_certain
        self._check_within(0)

    def end_outage(self) -> Gap | None:
        if outage := self.outage:
            self.outage, self._recovered_at = None, time.monotonic()
            outage.end = outage.start + self._recovered_at - self._outage_since
        return outage

    def check_patience(self) -> None:
        """Raises once an outage has lasted longer than the study waits."""
        longest = self._study.operations.max_outage
        if self.outage and time.monotonic() > (self._throttle.outage_since(self._outage_since) or 0) + longest:
            advice = "or if only the canary is down, name another" if self._study.canary else "or name a `canary`"
            raise OwnFault(
                f"Our network or resolver has been out for longer than operations.max_outage: {self.outage.cause}. "
                f"No URL has lost an attempt. Mend it, {advice}, and resume."
            )

    def _has_outlasted_doubt(self, trouble: Trouble) -> bool:
        patience = _BENEFIT_OF_DOUBT * self._study.fetch.timeout
        return not trouble.is_certain and self.outage is not None and time.monotonic() > self._outage_since + patience

    def _check_within(self, seconds: float, *, rested: bool = True) -> None:
        self._due = min(self._due, max(time.monotonic() + seconds, self._asked_at + self._rest * rested))
        self._hastened.set()
