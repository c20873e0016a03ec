import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.fate import (
    CRASHES_BEFORE_ALONE,
    FATES,
    MOST_EXCUSES,
    Event,
    Facts,
    Fate,
    best_failure,
    fate_of,
)

BARE = {"is_bare": True, "spellings_left": 3}
CASES = {
    Event.DUE: [
        ({"crashes": 2}, Fate.ATTEMPT),
        ({"crashes": 3}, Fate.WAIT_TO_BE_ALONE),
        ({"crashes": 3, "is_alone": True}, Fate.ATTEMPT),
        ({"crashes": 4}, Fate.WAIT_TO_BE_ALONE),
        ({"crashes": 4, "is_alone": True}, Fate.GIVEN_UP),
    ],
    Event.REQUEST_FAILED: [
        ({"reason": "nxdomain"}, Fate.END_ATTEMPT),
        ({"reason": "nxdomain", **BARE}, Fate.NEXT_SPELLING),
        ({"reason": "tls_certificate", **BARE}, Fate.NEXT_SPELLING),
        ({"reason": "timeout", "got_through": True, **BARE}, Fate.END_ATTEMPT),
        ({"reason": "address_blocked", **BARE}, Fate.END_ATTEMPT),
        ({"reason": "timeout", "is_bare": True}, Fate.END_WITH_BEST_FAILURE),
    ],
    Event.TURN_REFUSED: [({}, Fate.PARKED)],
    Event.ATTEMPT_ENDED: [
        ({"reason": "ok", "attempts_left": 2}, Fate.FINAL),
        ({"reason": "http_404", "attempts_left": 2}, Fate.FINAL),
        ({"reason": "http_503", "attempts_left": 1}, Fate.NEXT_PASS),
        ({"reason": "http_503"}, Fate.FINAL),
        ({"reason": "ok", "render_failed": True, "attempts_left": 1}, Fate.NEXT_PASS),
        ({"reason": "ok", "stalled": True}, Fate.FINAL),
        ({"reason": "ok", "stalled": True, "spellings_failed": 1}, Fate.EXCUSED),
        ({"reason": "timeout", "stalled": True, "excuses": 4, "has_canary": True}, Fate.EXCUSED),
        ({"reason": "timeout", "stalled": True, "excuses": 5}, Fate.FINAL),
        ({"reason": "nxdomain", "has_canary": True}, Fate.HELD),
        ({"reason": "robots_unreachable", "has_canary": True}, Fate.HELD),
        ({"reason": "nxdomain", "has_canary": True, "met_outage": True}, Fate.TAKEN_BACK),
        ({"reason": "http_503", "has_canary": True, "met_outage": True}, Fate.FINAL),
    ],
    Event.CANARY_ANSWERED: [
        ({"reason": "timeout", "has_canary": True, "attempts_left": 1}, Fate.NEXT_PASS),
        ({"reason": "nxdomain", "has_canary": True, "attempts_left": 1}, Fate.FINAL),
    ],
    Event.CANARY_SILENT: [({"reason": "timeout"}, Fate.TAKEN_BACK)],
    Event.WORKER_ENDED: [({"worker_crashed": True}, Fate.SUSPECTED), ({}, Fate.TAKEN_BACK)],
}
COUNTS = ("attempts_left", "spellings_left", "spellings_failed", "excuses", "crashes")
REASONS = st.sampled_from([*Reason, "http_404", "http_429", "http_503"])
FACTS = st.builds(
    Facts,
    reason=REASONS,
    **{name: st.integers(0, 6) if name in COUNTS else st.booleans() for name in Facts.__struct_fields__[1:]},
)
quickly = settings(max_examples=200, derandomize=True, deadline=None)


@pytest.mark.parametrize(("event", "facts", "fate"), [(event, *case) for event in Event for case in CASES[event]])
def test_the_table(event, facts, fate):
    assert fate_of(event, Facts(**facts)) is fate


@pytest.mark.parametrize("event", Event)
def test_every_row_decides_one_of_the_cases(event):
    rows = [[holds(Facts(**facts)) for holds, _ in FATES[event]].index(True) for facts, _ in CASES[event]]
    assert set(rows) == set(range(len(FATES[event])))


@quickly
@given(FACTS)
def test_every_event_has_a_fate_that_is_within_the_urls_means(facts):
    fates = {fate_of(event, facts) for event in Event}
    assert facts.attempts_left or Fate.NEXT_PASS not in fates
    assert (facts.is_bare and facts.spellings_left) or Fate.NEXT_SPELLING not in fates
    assert facts.has_canary or Fate.HELD not in fates


@quickly
@given(FACTS)
def test_with_a_canary_no_network_failure_stands_before_it_has_answered(facts):
    fate = fate_of(Event.ATTEMPT_ENDED, replace(facts, has_canary=True))
    assert not facts.may_be_ours or fate in (Fate.HELD, Fate.TAKEN_BACK, Fate.EXCUSED)


@quickly
@given(st.data(), st.integers(1, 4), st.booleans())
def test_whatever_stalls_and_crashes_a_url_ends_within_its_attempts(data, attempts, has_canary):
    url, tries, fate = Facts(attempts_left=attempts - 1, has_canary=has_canary), 0, None
    while fate not in (Fate.FINAL, Fate.GIVEN_UP):
        if (fate := fate_of(Event.DUE, url)) is Fate.ATTEMPT:
            tries += 1
            url.reason, url.stalled, url.worker_crashed = data.draw(st.tuples(REASONS, st.booleans(), st.booleans()))
            fate = fate_of(Event.WORKER_ENDED if url.worker_crashed else Event.ATTEMPT_ENDED, url)
        if fate is Fate.HELD:
            fate = fate_of(Event.CANARY_ANSWERED, url)
        url.is_alone = fate is Fate.WAIT_TO_BE_ALONE
        url.crashes += fate is Fate.SUSPECTED
        url.excuses += fate is Fate.EXCUSED
        url.attempts_left -= fate is Fate.NEXT_PASS
        assert url.attempts_left >= 0 and tries <= attempts + MOST_EXCUSES + CRASHES_BEFORE_ALONE + 1


def test_the_best_failure_got_furthest_and_then_may_mend():
    gone, refused = (1, "nxdomain", ""), (2, "connect_error", "")
    expired, slow = (3, "tls_certificate", ""), (3, "timeout", "first")
    assert best_failure([gone, expired, refused]) == expired
    assert best_failure([expired, slow, (3, "timeout", "second"), gone]) == slow
