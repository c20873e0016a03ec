from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from crawl_pipeline.errors import BadInput
from crawl_pipeline.outcomes import is_retryable, state_of
from crawl_pipeline.storage.ledger.changes import (
    Attempted,
    Connection,
    Findings,
    Found,
    Kind,
    Parked,
    Revived,
    Settled,
    Trail,
    decode_changes,
    encode_changes,
)
from crawl_pipeline.storage.ledger.ledger import WANTED, IllegalTransition, Ledger

SEEDS = [None, None, None, "duplicate", "invalid_url"]
MOST_ATTEMPTS = 3


def new_ledger(path=":memory:"):
    ledger = Ledger(Path(path))
    ledger.add_seeds(
        (n, n, "x", f"http://a.test/{n}", "a.test", "a.test", 0, None, None, why, None) for n, why in enumerate(SEEDS)
    )
    return ledger


def attempted(url_id, number, reason):
    retry_in = number + 1 if is_retryable(reason) and number < MOST_ATTEMPTS else None
    return Attempted(url_id, number, reason, None, retry_in, "w", 0, 1, Trail(0.0, "u"), Connection(), Findings())


def rows(ledger):
    return ledger._db.execute("SELECT id, state, reason, attempts, round, host, trail, kind FROM urls").fetchall()


class Transitions(RuleBasedStateMachine):
    """The model is each URL's outcome (None while it is pending) and its number of attempts."""

    def __init__(self):
        super().__init__()
        self.ledger, self.log = new_ledger(), []
        self.outcomes, self.attempts, self.claimed = dict(enumerate(SEEDS, 1)), Counter(), set()

    def teardown(self):
        replayed = new_ledger()
        for group in self.log:
            with replayed.transaction():
                replayed.apply(decode_changes(group))
        assert rows(replayed) == rows(self.ledger)
        assert replayed.progress(1, None).attempts == self.ledger.progress(1, None).attempts

    def pending(self):
        return [url_id for url_id, outcome in self.outcomes.items() if outcome is None]

    def commit(self, *changes):
        with self.ledger.transaction():
            self.ledger.apply(changes)
        self.log.append(encode_changes(changes))
        self.claimed -= {getattr(change, "url_id", None) for change in changes}

    @precondition(pending)
    @rule(data=st.data(), step=st.sampled_from(["claim", "release", "park", "settle"]))
    def move(self, data, step):
        url_id = data.draw(st.sampled_from(self.pending()))
        if step == "claim":
            self.ledger.claim([url_id])
            self.claimed.add(url_id)
        elif step == "release":
            self.ledger.release([url_id])
            self.claimed.discard(url_id)
        elif step == "park":
            self.commit(Parked(url_id, "b.test", Trail(0.0, "http://b.test/")))
        else:
            self.commit(Settled(url_id, "opted_out"))
            self.outcomes[url_id] = "opted_out"

    @precondition(pending)
    @rule(data=st.data(), reason=st.sampled_from(["ok", "timeout", "http_503", "http_404", "out_of_scope"]))
    def attempt(self, data, reason):
        url_id = data.draw(st.sampled_from(self.pending()))
        self.attempts[url_id] += 1
        self.commit(change := attempted(url_id, self.attempts[url_id], reason))
        self.outcomes[url_id] = None if change.retry_in else reason

    @rule(reason=st.sampled_from([None, "file", "trap"]))
    def discover(self, reason):
        url_id = len(self.outcomes) + 1
        self.commit(Found(f"http://a.test/found/{url_id}", "a.test", Kind.PAGE, 1, 1, 1, reason=reason))
        self.outcomes[url_id] = reason

    @precondition(lambda self: "file" in self.outcomes.values())
    @rule()
    def revive(self):
        url_id = next(url_id for url_id, outcome in self.outcomes.items() if outcome == "file")
        self.commit(Revived("file", Found(f"http://a.test/found/{url_id}", "a.test", Kind.REQUISITE, 1, 1, 1)))
        self.outcomes[url_id] = None

    @rule(data=st.data())
    def an_illegal_change_spoils_its_whole_group(self, data):
        url_id, before = data.draw(st.sampled_from(list(self.outcomes))), rows(self.ledger)
        number = self.attempts[url_id] + (1 if self.outcomes[url_id] else 2)
        with pytest.raises(IllegalTransition):
            self.commit(Found("http://a.test/never", "a.test", Kind.PAGE, 1, 1, 1), attempted(url_id, number, "ok"))
        assert rows(self.ledger) == before

    @invariant()
    def every_url_is_counted_once(self):
        expected = Counter(state_of(outcome) for outcome in self.outcomes.values() if outcome)
        expected.update(running=len(self.claimed), pending=len(self.pending()) - len(self.claimed))
        assert +Counter(self.ledger.counts()) == +expected
        assert (self.ledger.next_pass() is None) == (not self.pending())
        assert sum(self.ledger.progress(1, None).attempts.values()) == self.attempts.total()


TestTransitions = Transitions.TestCase
TestTransitions.settings = settings(max_examples=60, stateful_step_count=30)


def test_claims_outlive_a_crash_and_count_against_their_urls_without_costing_an_attempt(tmp_path):
    new_ledger(tmp_path / "ledger").claim([1, 3])
    ledger = Ledger(tmp_path / "ledger")
    assert ledger.recover_claims(suspected=True) == 2 and ledger.counts()["pending"] == 3
    assert ledger._db.execute("SELECT crashes, attempts FROM urls WHERE id <= 3").fetchall() == [(1, 0), (0, 0), (1, 0)]


def test_a_ledger_from_a_later_release_is_refused(tmp_path):
    new_ledger(tmp_path / "ledger")._db.execute("PRAGMA user_version = 99")
    with pytest.raises(BadInput, match="format version 99"):
        Ledger(tmp_path / "ledger")


def test_an_index_is_made_only_by_the_first_query_that_needs_it():
    def indexes():
        return {name for (name,) in ledger._db.execute("SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE INDEX%'")}

    ledger = new_ledger()
    (seed,) = ledger.due_urls(1, "a.test", skip={1, 2}, limit=5)
    assert ledger.seed_of(seed) == seed and indexes() == {"queue", "discovered"}
    assert ledger.look_up(seed.url) == WANTED and ledger.look_up("http://a.test/new") is None
    assert indexes() == {"queue", "discovered", "seeds"}


def test_unfinished_urls_and_totals_keep_the_reason_of_the_last_attempt():
    ledger = new_ledger()
    ledger.commit([attempted(1, 1, "ok"), attempted(2, 1, "timeout")], segment=0, length=0)
    assert {url.id: url.reason for url in ledger.unfinished(10)} == {2: "timeout", 3: None}
    assert len(ledger.unfinished(1)) == 1
    assert ledger.totals() == ({None: 1, "ok": 1, "timeout": 1, "duplicate": 1, "invalid_url": 1}, 2)
