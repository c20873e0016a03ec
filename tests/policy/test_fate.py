import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.fate import (
    CRASHES_BEFORE_ALONE,
    DEADLY,
    FATES,
    MOST_EXCUSES,
    Event,
    Facts,
    Fate,
    best_failure,
    fate_of,
)

MORE, HOME = {"spellings_left": 3}, {"got_response": True, "at_own_home": True}
UNPROVEN_AGAIN = {"outage_is_unproven": True, "excuses": 1}
CASES = {
    Event.DUE: [
        ({"crashes": 2}, Fate.ATTEMPT),
        ({"crashes": 3}, Fate.WAIT_TO_BE_ALONE),
        ({"crashes": 3, "is_alone": True}, Fate.ATTEMPT),
        ({"crashes": 4}, Fate.WAIT_TO_BE_ALONE),
        ({"crashes": 9, "is_alone": True}, Fate.ATTEMPT),
        ({"crashes": DEADLY}, Fate.GIVEN_UP),
    ],
    Event.SPELLING_ENDED: [
        ({"reason": "ok", "earlier_response": True, **MORE}, Fate.END_ATTEMPT),
        ({"reason": "nxdomain", **MORE}, Fate.NEXT_SPELLING),
        ({"reason": "protocol_error", **MORE}, Fate.NEXT_SPELLING),
        ({"reason": "timeout", "got_response": True, **MORE}, Fate.END_ATTEMPT),
        ({"reason": "robots_unreachable", "own_certificate_failed": True, **MORE}, Fate.NEXT_SPELLING),
        ({"reason": "http_421", **HOME, **MORE}, Fate.NEXT_SPELLING),
        ({"reason": "http_404", "got_response": True, **MORE}, Fate.END_ATTEMPT),
        ({"reason": "http_403", **HOME, **MORE}, Fate.END_ATTEMPT),
        ({"reason": "http_403", "earlier_response": True, **HOME, **MORE}, Fate.END_WITH_FIRST_ANSWER),
        ({"reason": "http_404", **HOME}, Fate.END_WITH_FIRST_ANSWER),
        ({"reason": "address_blocked", **MORE}, Fate.END_ATTEMPT),
        ({"reason": "timeout"}, Fate.END_WITH_BEST_FAILURE),
    ],
    Event.ATTEMPT_HALTED: [
        ({"was_refused_turn": True}, Fate.PARKED),
        ({"was_refused_turn": True, "is_doubtful": True}, Fate.HELD),
        ({"reason": "ok", "attempts_left": 2}, Fate.FINAL),
        ({"reason": "http_404", "attempts_left": 2}, Fate.FINAL),
        ({"reason": "http_503", "attempts_left": 1}, Fate.NEXT_PASS),
        ({"reason": "http_503"}, Fate.FINAL),
        ({"reason": "ok", "render_failed": True, "attempts_left": 1}, Fate.NEXT_PASS),
        ({"reason": "ok", "unsettled": True, "attempts_left": 1}, Fate.NEXT_PASS),
        ({"reason": "ok", "unsettled": True}, Fate.FINAL),
        ({"reason": "nxdomain", "is_doubtful": True}, Fate.HELD),
        ({"reason": "ok", "is_doubtful": True, "in_outage": True}, Fate.TAKEN_BACK),
        ({"reason": "http_503", "in_outage": True}, Fate.FINAL),
    ],
    Event.CONTROLS_ANSWERED: [
        ({"reason": "timeout", "met_strain": True, "excuses": 4}, Fate.EXCUSED),
        ({"was_refused_turn": True, "met_outage": True}, Fate.EXCUSED),
        ({"was_refused_turn": True, "is_doubtful": True}, Fate.PARKED),
        ({"reason": "nxdomain", "met_outage": True}, Fate.EXCUSED),
        ({"reason": "timeout", "met_strain": True, "excuses": 5}, Fate.FINAL),
        ({"reason": "timeout", "attempts_left": 1}, Fate.NEXT_PASS),
        ({"reason": "nxdomain", "attempts_left": 1}, Fate.FINAL),
    ],
    Event.CONTROLS_SILENT: [
        ({"reason": "timeout", "excuses": 5}, Fate.TAKEN_BACK),
        ({"reason": "timeout", "outage_is_unproven": True}, Fate.EXCUSED),
        ({"reason": "timeout", **UNPROVEN_AGAIN}, Fate.FINAL),
        ({"reason": "timeout", "attempts_left": 1, **UNPROVEN_AGAIN}, Fate.NEXT_PASS),
        ({"was_refused_turn": True, **UNPROVEN_AGAIN}, Fate.PARKED),
    ],
    Event.WORKER_ENDED: [
        ({"worker_crashed": True, "crashes": 3, "is_alone": True}, Fate.FOUND_DEADLY),
        ({"worker_crashed": True, "crashes": 2, "is_alone": True}, Fate.SUSPECTED),
        ({"worker_crashed": True, "crashes": 9}, Fate.SUSPECTED),
        ({}, Fate.TAKEN_BACK),
    ],
}
COUNTS = ("attempts_left", "spellings_left", "excuses", "crashes")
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
    assert facts.spellings_left or Fate.NEXT_SPELLING not in fates
    assert facts.is_doubtful or Fate.HELD not in fates


@quickly
@given(FACTS)
def test_no_doubtful_failure_stands_before_the_controls_have_answered(facts):
    assert fate_of(Event.ATTEMPT_HALTED, replace(facts, is_doubtful=True)) in (Fate.HELD, Fate.TAKEN_BACK)


@quickly
@given(st.data(), st.integers(1, 4))
def test_whatever_strains_and_crashes_a_url_ends_within_its_attempts(data, attempts):
    url, tries, fate = Facts(attempts_left=attempts - 1), 0, None
    while fate not in (Fate.FINAL, Fate.GIVEN_UP):
        if (fate := fate_of(Event.DUE, url)) is Fate.ATTEMPT:
            tries += 1
            url.reason = data.draw(REASONS)
            for name in ("is_doubtful", "met_strain", "met_outage", "unsettled", "worker_crashed"):
                setattr(url, name, data.draw(st.booleans()))
            fate = fate_of(Event.WORKER_ENDED if url.worker_crashed else Event.ATTEMPT_HALTED, url)
        if fate is Fate.HELD:
            fate = fate_of(Event.CONTROLS_ANSWERED, url)
        url.is_alone = fate is Fate.WAIT_TO_BE_ALONE
        url.crashes = DEADLY if fate is Fate.FOUND_DEADLY else url.crashes + (fate is Fate.SUSPECTED)
        url.excuses += fate is Fate.EXCUSED
        url.attempts_left -= fate is Fate.NEXT_PASS
        assert url.attempts_left >= 0 and tries <= attempts + MOST_EXCUSES + CRASHES_BEFORE_ALONE + 1


def test_the_best_failure_got_furthest_and_then_may_mend():
    gone, refused = (1, "nxdomain", ""), (2, "connect_error", "")
    expired, slow = (3, "tls_certificate", ""), (3, "timeout", "first")
    assert best_failure([gone, expired, refused]) == expired
    assert best_failure([expired, slow, (3, "timeout", "second"), gone]) == slow
