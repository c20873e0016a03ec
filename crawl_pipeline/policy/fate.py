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

#: The URLs that were in flight at this many crashes are tried half at a time, until one crashes its worker alone.
CRASHES_BEFORE_ALONE = 3
#: Stands in for the number of crashes of a URL that has done so.
DEADLY = 1_000_000
#: Under trouble of ours that never ends, a dead host would otherwise be asked for ever.
MOST_EXCUSES = 5

_NO_SITE = frozenset({"http_404", "http_410", "http_421"})


class Event(StrEnum):
    """The moments at which a URL's fate is decided."""

    DUE = auto()  #: it has come to the front of its host's queue
    SPELLING_ENDED = auto()  #: one spelling of a bare domain has been followed to its end
    ATTEMPT_HALTED = auto()  #: it has ended, or was refused a turn
    CONTROLS_ANSWERED = auto()  #: after the attempt was held
    CONTROLS_SILENT = auto()  #: they failed, or the pass stopped before they answered
    WORKER_ENDED = auto()  #: the process ended with the URL in flight


class Fate(StrEnum):
    """What is done with a URL next."""

    ATTEMPT = auto()
    WAIT_TO_BE_ALONE = auto()  #: it is due again when nothing is in flight but other suspects of its half
    GIVEN_UP = auto()  #: its outcome is `internal_error`, without a request
    NEXT_SPELLING = auto()
    END_ATTEMPT = auto()  #: as this spelling ended
    END_WITH_FIRST_ANSWER = auto()  #: since no spelling did better
    END_WITH_BEST_FAILURE = auto()  #: with the `best_failure` of all its spellings
    PARKED = auto()  #: the attempt is stored as far as it came, and goes on later
    HELD = auto()  #: nothing is recorded until the controls have been asked
    TAKEN_BACK = auto()  #: the attempt is forgotten, and the URL is due again in this pass
    EXCUSED = auto()  #: taken back until the pass's other hosts have begun, which counts towards `MOST_EXCUSES`
    SUSPECTED = auto()  #: taken back, which counts towards `CRASHES_BEFORE_ALONE`
    FOUND_DEADLY = auto()  #: it is given up when it is due, and the other suspects are let go
    NEXT_PASS = auto()
    FINAL = auto()


class Facts(msgspec.Struct, kw_only=True, gc=False):
    """What is known of a URL at an event. Those that the event's rows do not read may be left out."""

    reason: str = ""
    attempts_left: int = 0  #: after this one
    was_refused_turn: bool = False  #: another host would keep it waiting, or the pass is stopping
    render_failed: bool = False  #: the page was reached, but the browser could not render it
    unsettled: bool = False  #: another spelling may yet do better than the one that it ended with

    spellings_left: int = 0  #: after this one
    got_response: bool = False  #: to a hop of this spelling
    at_own_home: bool = False  #: that was for `/`, on the domain's own site
    own_certificate_failed: bool = False  #: it led to a host of its own site, whose certificate was refused
    earlier_response: bool = False  #: to an earlier spelling

    is_doubtful: bool = False  #: it met a failure that trouble on our side would also cause
    in_outage: bool = False  #: the controls are failing now
    outage_is_unproven: bool = False  #: they are so few that this very URL may have silenced them
    met_outage: bool = False  #: they were failing at some time since that request began
    met_strain: bool = False  #: the failure was a passing one, while our resolver, line or processor was overloaded
    excuses: int = 0  #: in this pass

    worker_crashed: bool = False
    crashes: int = 0  #: at which the URL was in flight
    is_alone: bool = False  #: with the suspects of its half; when a worker has ended, with nothing

    @property
    def found_no_site(self) -> bool:
        """Whether this spelling led to nothing that a visitor would take for the site, or for its refusal."""
        if self.reason in _NO_SITE:
            return self.at_own_home
        return self.own_certificate_failed or (not self.got_response and self.reason in NETWORK_FAILURES)

    @property
    def is_worth_retrying(self) -> bool:
        """Whether a further attempt may do better."""
        return self.render_failed or self.unsettled or is_retryable(self.reason)


_Rule = tuple[Callable[[Facts], bool], Fate]


def _otherwise(facts: Facts) -> bool:
    return True


#: For an attempt whose result so far is a fact about the site.
_RESULT_STANDS: list[_Rule] = [
    (lambda url: url.was_refused_turn, Fate.PARKED),
    (lambda url: url.attempts_left > 0 and url.is_worth_retrying, Fate.NEXT_PASS),
    (_otherwise, Fate.FINAL),
]

FATES: dict[Event, list[_Rule]] = {
    Event.DUE: [
        (lambda url: url.crashes < CRASHES_BEFORE_ALONE, Fate.ATTEMPT),
        (lambda url: url.crashes >= DEADLY, Fate.GIVEN_UP),
        (lambda url: not url.is_alone, Fate.WAIT_TO_BE_ALONE),
        (_otherwise, Fate.ATTEMPT),
    ],
    Event.SPELLING_ENDED: [
        (lambda url: url.reason == Reason.OK, Fate.END_ATTEMPT),
        (lambda url: url.found_no_site and url.spellings_left > 0, Fate.NEXT_SPELLING),
        (lambda url: url.earlier_response or (url.found_no_site and url.got_response), Fate.END_WITH_FIRST_ANSWER),
        (lambda url: url.found_no_site, Fate.END_WITH_BEST_FAILURE),
        (_otherwise, Fate.END_ATTEMPT),
    ],
    Event.ATTEMPT_HALTED: [
        (lambda url: url.is_doubtful and url.in_outage and not url.outage_is_unproven, Fate.TAKEN_BACK),
        (lambda url: url.is_doubtful, Fate.HELD),
        *_RESULT_STANDS,
    ],
    Event.CONTROLS_ANSWERED: [
        (lambda url: (url.met_outage or url.met_strain) and url.excuses < MOST_EXCUSES, Fate.EXCUSED),
        *_RESULT_STANDS,
    ],
    Event.CONTROLS_SILENT: [
        (lambda url: not url.outage_is_unproven, Fate.TAKEN_BACK),
        (lambda url: not url.excuses, Fate.EXCUSED),
        *_RESULT_STANDS,
    ],
    Event.WORKER_ENDED: [
        (lambda url: url.worker_crashed and url.is_alone and url.crashes >= CRASHES_BEFORE_ALONE, Fate.FOUND_DEADLY),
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
