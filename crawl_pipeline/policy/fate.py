"""What becomes of a URL, as one table.

Something happens to a URL: an `Event`. Whoever saw it gathers the `Facts`, calls `fate_of`, and carries out the `Fate`
that it returns. The first row under the event whose condition holds gives the fate, and each event's last row always
holds. A new rule is a new row, with a new field of `Facts` if it needs one.

Only `NEXT_PASS`, `FINAL` and `GIVEN_UP` use up one of the URL's attempts.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum, auto

import msgspec

from crawl_pipeline.outcomes import NETWORK_FAILURES, Reason, is_retryable

#: A URL that was in flight at this many crashes is tried alone, and after one more it is given up.
CRASHES_BEFORE_ALONE = 3
#: On a machine that keeps stalling, a dead host would otherwise be asked for ever.
MOST_EXCUSES = 5


class Event(StrEnum):
    """The moments at which a URL's fate is decided."""

    DUE = auto()  #: it has come to the front of its host's queue
    REQUEST_FAILED = auto()  #: one of its hops, or the robots.txt for one, failed
    TURN_REFUSED = auto()  #: another host would keep it waiting, or the pass is stopping
    ATTEMPT_ENDED = auto()
    CANARY_ANSWERED = auto()  #: after the attempt was held
    CANARY_SILENT = auto()  #: the canary failed, or the pass stopped before it answered
    WORKER_ENDED = auto()  #: the process ended with the URL in flight


class Fate(StrEnum):
    """What is done with a URL next."""

    ATTEMPT = auto()
    WAIT_TO_BE_ALONE = auto()  #: it is due again when nothing else is in flight
    GIVEN_UP = auto()  #: its outcome is `internal_error`, without a request
    NEXT_SPELLING = auto()
    END_ATTEMPT = auto()  #: with this failure
    END_WITH_BEST_FAILURE = auto()  #: with the `best_failure` of all its spellings
    PARKED = auto()  #: the attempt is stored as far as it came, and goes on later
    HELD = auto()  #: nothing is recorded until the canary has been asked
    TAKEN_BACK = auto()  #: the attempt is forgotten, and the URL is due again in this pass
    EXCUSED = auto()  #: taken back, which counts towards `MOST_EXCUSES`
    SUSPECTED = auto()  #: taken back, which counts towards `CRASHES_BEFORE_ALONE`
    NEXT_PASS = auto()
    FINAL = auto()


class Facts(msgspec.Struct, kw_only=True, gc=False):
    """What is known of a URL at an event. Those that the event's rows do not read may be left out."""

    reason: str = ""
    attempts_left: int = 0  #: after this one
    render_failed: bool = False  #: the page was reached, but the browser could not render it

    is_bare: bool = False
    spellings_left: int = 0  #: after this one
    spellings_failed: int = 0  #: before this one
    got_through: bool = False  #: a hop was answered, or the failure came after the handshake

    stalled: bool = False  #: this process stood still during the attempt
    excuses: int = 0  #: in this pass
    has_canary: bool = False
    met_outage: bool = False  #: the canary was failing at some time during the attempt

    worker_crashed: bool = False
    crashes: int = 0  #: at which the URL was in flight
    is_alone: bool = False

    @property
    def is_unreachable(self) -> bool:
        """Whether the network failed before any server could answer."""
        return not self.got_through and self.reason in NETWORK_FAILURES

    @property
    def may_be_ours(self) -> bool:
        """Whether trouble on our side would give the same reason."""
        return self.reason in NETWORK_FAILURES or self.reason == Reason.ROBOTS_UNREACHABLE

    @property
    def stall_may_be_cause(self) -> bool:
        """Whether a stall may have failed the attempt, or moved a bare domain on to a later spelling."""
        return self.stalled and (self.may_be_ours or self.spellings_failed > 0)

    @property
    def is_worth_retrying(self) -> bool:
        """Whether a further attempt may do better."""
        return self.render_failed or is_retryable(self.reason)


_Rule = tuple[Callable[[Facts], bool], Fate]


def _otherwise(facts: Facts) -> bool:
    return True


#: For an attempt whose result is a fact about the site.
_RESULT_STANDS: list[_Rule] = [
    (lambda url: url.attempts_left > 0 and url.is_worth_retrying, Fate.NEXT_PASS),
    (_otherwise, Fate.FINAL),
]

FATES: dict[Event, list[_Rule]] = {
    Event.DUE: [
        (lambda url: url.crashes < CRASHES_BEFORE_ALONE, Fate.ATTEMPT),
        (lambda url: not url.is_alone, Fate.WAIT_TO_BE_ALONE),
        (lambda url: url.crashes == CRASHES_BEFORE_ALONE, Fate.ATTEMPT),
        (_otherwise, Fate.GIVEN_UP),
    ],
    Event.REQUEST_FAILED: [
        (lambda url: url.is_bare and url.is_unreachable and url.spellings_left > 0, Fate.NEXT_SPELLING),
        (lambda url: url.is_bare and url.is_unreachable, Fate.END_WITH_BEST_FAILURE),
        (_otherwise, Fate.END_ATTEMPT),
    ],
    Event.TURN_REFUSED: [
        (_otherwise, Fate.PARKED),
    ],
    Event.ATTEMPT_ENDED: [
        (lambda url: url.stall_may_be_cause and url.excuses < MOST_EXCUSES, Fate.EXCUSED),
        (lambda url: url.met_outage and url.may_be_ours, Fate.TAKEN_BACK),
        (lambda url: url.has_canary and url.may_be_ours, Fate.HELD),
        *_RESULT_STANDS,
    ],
    Event.CANARY_ANSWERED: _RESULT_STANDS,
    Event.CANARY_SILENT: [
        (_otherwise, Fate.TAKEN_BACK),
    ],
    Event.WORKER_ENDED: [
        (lambda url: url.worker_crashed, Fate.SUSPECTED),
        (_otherwise, Fate.TAKEN_BACK),
    ],
}


def fate_of(event: Event, facts: Facts) -> Fate:
    for holds, fate in FATES[event]:
        if holds(facts):
            return fate
    raise AssertionError(f"No row under {event} holds for {facts}.")


def best_failure(failures: Sequence[tuple[int, str, str]]) -> tuple[int, str, str]:
    """Picks the (phase, reason, detail) that got furthest and, among equals, the first that a later pass might mend."""
    return max(failures, key=lambda failure: (failure[0], is_retryable(failure[1])))
