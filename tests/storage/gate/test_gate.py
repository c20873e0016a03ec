"""What both host gates promise. Time is moved by hand, on the Redis server too."""

import sqlite3
import subprocess
import sys
import uuid
from itertools import pairwise

import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st

from crawl_pipeline.storage.gate import open_gate
from crawl_pipeline.storage.gate import redis as redis_gate
from crawl_pipeline.storage.gate import sqlite as sqlite_gate
from crawl_pipeline.storage.gate.turns import Refusal, TurnRequest, whole_address

START = 1_800_000_000.0


class Table:
    """Opens gates on one table of turns, and keeps their clock."""

    def __init__(self, url, folder):
        self.url, self.folder, self.gates = url, folder, []
        self.server = url and redis.Redis.from_url(url)
        self.clear()

    def clear(self):
        while self.gates:
            self.gates.pop().close()
        self.path = self.folder / uuid.uuid4().hex / "gate.sqlite"
        if self.server:
            self.server.flushdb()
        self.now = START
        self.wait(0)

    def wait(self, seconds):
        self.now += seconds
        if self.server:
            self.server.set("clock", self.now)

    def open(self, holder="study/wave/0", per_site=0, per_address=0):
        self.gates.append(open_gate(self.url, self.path, holder, per_site, per_address))
        return self.gates[-1]

    def trade(self, gate, *requests, returned=(), pauses=()):
        """The answer to each request: "granted", "busy", or the seconds of rest that are left."""
        returned, pauses = ([(what, self.now + rest) for what, rest in pairs] for pairs in (returned, pauses))
        return [self._shorten(answer) for answer in gate.trade(returned, pauses, requests, self.now)]

    def _shorten(self, answer: Refusal | None):
        return "granted" if answer is None else "busy" if answer.busy else answer.until - self.now


@pytest.fixture(scope="module", params=["sqlite", pytest.param("redis", marks=pytest.mark.services)])
def shared_table(request, tmp_path_factory):
    url = request.getfixturevalue("redis_url").removesuffix("/0") + "/7" if request.param == "redis" else None
    with pytest.MonkeyPatch.context() as patch:
        script = redis_gate.SCRIPT.replace("redis.call('TIME')", "{redis.call('GET', 'clock'), 0}")
        patch.setattr(redis_gate, "SCRIPT", script)
        table = Table(url, tmp_path_factory.mktemp("gates"))
        patch.setattr(sqlite_gate, "clock", lambda: table.now)
        yield table
        table.clear()


@pytest.fixture
def table(shared_table):
    shared_table.clear()
    return shared_table


def turn(host, site=None, address=None):
    return TurnRequest(host, site or host, address, hold=60, delay=5)


def test_a_host_has_one_turn_and_then_rests(table):
    one, other = table.open("one"), table.open("other")
    assert table.trade(one, turn("a"), turn("a"), turn("b")) == ["granted", "busy", "granted"]
    assert table.trade(other, turn("a")) == ["busy"]
    assert table.trade(one, turn("a"), turn("b"), returned=[(turn("a"), 2.5), (turn("b"), 0)]) == [2.5, "granted"]
    table.wait(2)
    assert table.trade(other, turn("a")) == [0.5]
    table.wait(0.5)
    assert table.trade(other, turn("a")) == ["granted"]
    assert table.trade(other) == []


def test_caps_are_taken_together_or_not_at_all(table):
    gate = table.open(per_site=2, per_address=1)
    first = turn("a", "site", "::1")
    assert table.trade(gate, first, turn("b", "site", "::1")) == ["granted", "busy"]
    assert table.trade(gate, turn("b", "site"), turn("c", "site", "::2")) == ["granted", "busy"]
    assert table.trade(gate, turn("d", address="::2"), turn("e")) == ["granted", "granted"]
    assert table.trade(gate, turn("c", "site", "::1"), returned=[(first, 9)]) == ["granted"]


def test_a_pause_only_extends_a_rest_and_outlasts_the_turn(table):
    one, other = table.open("one"), table.open("other")
    table.trade(one, turn("a"))
    table.trade(other, pauses=[("a", 30), ("a", 10)])
    assert table.trade(one, turn("a"), returned=[(turn("a"), 1)]) == [30]


def test_a_pause_of_an_address_holds_for_every_host_on_it_and_for_every_shard(table):
    one, other = table.open("one"), table.open("other")
    table.trade(one, pauses=[(whole_address("192.0.2.1"), 20), ("b", 30)])
    on_it = [TurnRequest(host, host, "192.0.2.1", 60, 0) for host in "ab"]
    elsewhere = TurnRequest("c", "c", "192.0.2.2", 60, 0), TurnRequest("d", "d", None, 60, 0)
    assert table.trade(other, *on_it, *elsewhere) == [20, 30, "granted", "granted"]
    table.wait(21)
    assert table.trade(other, *on_it) == ["granted", 9]


@pytest.mark.parametrize("same_gate", [False, True])
def test_an_expired_turn_cannot_free_the_next(table, same_gate):
    late = table.open()
    successor = late if same_gate else table.open()
    first, second = turn("a"), turn("a")
    table.trade(late, first)
    table.wait(61)
    assert table.trade(successor, second) == [4]
    table.wait(4)
    assert table.trade(successor, second) == ["granted"]
    assert table.trade(late, turn("a"), returned=[(first, 0)]) == ["busy"]
    assert table.trade(successor, turn("a"), returned=[(second, 0)]) == ["granted"]


def test_reclaim_frees_only_a_predecessors_turns(table):
    dead, neighbour, gate = table.open("0"), table.open("1"), table.open("0")
    for owner, host in ((dead, "a"), (neighbour, "b"), (gate, "c")):
        table.trade(owner, turn(host))
    gate.reclaim()
    assert table.trade(gate, turn("a"), turn("b"), turn("c")) == [5, "busy", "busy"]


def test_what_has_expired_is_purged(table):
    gate = table.open(per_site=1)
    requests = [turn(f"host-{number}", address=f"::{number}") for number in range(200)]
    table.trade(gate, *requests)
    table.trade(gate, returned=[(each, 1) for each in requests[:100]])
    table.wait(100)
    table.trade(gate, pauses=[("paused", 10)])
    if table.server:
        assert not table.server.exists(redis_gate.PREFIX + "turns", redis_gate.PREFIX + "expiries")
        assert table.server.zrange(redis_gate.PREFIX + "rests", 0, -1) == [b"paused"]
    else:
        assert sqlite3.connect(table.path).execute("SELECT host FROM hosts").fetchall() == [("paused",)]


class Model:
    """The rules, written the slow and plain way."""

    def __init__(self, per_site, per_address):
        self.per_site, self.per_address = per_site, per_address
        self.turns, self.rests = {}, {}

    def rest(self, host, until):
        self.rests[host] = max(self.rests.get(host, 0), until)

    def end_turns(self, now, of=()):
        for host, (gate, held, expires) in list(self.turns.items()):
            if expires <= now or gate in of:
                del self.turns[host]
                self.rest(host, min(expires, now) + held.delay)

    def give_back(self, wanted, until):
        if wanted.host in self.turns and self.turns[wanted.host][1] is wanted:
            del self.turns[wanted.host]
        self.rest(wanted.host, until)

    def decide(self, gate, wanted, now):
        if self.rests.get(wanted.host, 0) > now:
            return self.rests[wanted.host] - now
        at_site = sum(held.site == wanted.site for _, held, _ in self.turns.values())
        at_address = sum(bool(wanted.address) and held.address == wanted.address for _, held, _ in self.turns.values())
        if wanted.host in self.turns or 0 < self.per_site <= at_site or 0 < self.per_address <= at_address:
            return "busy"
        self.turns[wanted.host] = (gate, wanted, now + wanted.hold)
        return "granted"


def test_a_clock_that_is_set_back_makes_no_turn_or_rest_longer(table):
    one, other = table.open("one"), table.open("other")
    held, rested = TurnRequest("held", "held", None, 30, 1), TurnRequest("rested", "rested", None, 30, 1)
    assert table.trade(one, held, pauses=[("rested", 5)]) == ["granted"]
    table.wait(-3600)
    assert table.trade(other, held, rested) == ["busy", 5]
    table.wait(31)
    assert table.trade(other, held, rested) == ["granted", "granted"]


HOSTS = st.sampled_from(["a.one", "b.one", "c.one", "a.two", "é's.two"])
SECONDS = st.integers(0, 8).map(lambda halves: halves / 2)
REQUESTS = st.tuples(HOSTS, st.sampled_from([None, "::1", "::2"]), st.integers(1, 6), SECONDS)
STEPS = st.tuples(
    st.integers(0, 2),
    st.sampled_from([0, 0, 0.5, 1, 3]),
    st.sampled_from([False, False, False, True]),
    st.lists(st.tuples(st.integers(0, 9), SECONDS), max_size=3),
    st.lists(st.tuples(HOSTS, SECONDS), max_size=1),
    st.lists(REQUESTS, max_size=4),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(per_site=st.integers(0, 2), per_address=st.integers(0, 2), steps=st.lists(STEPS, min_size=10, max_size=25))
def test_gates_follow_the_model(shared_table, per_site, per_address, steps):
    table, model, holders = shared_table, Model(per_site, per_address), ["same", "same", "other"]
    table.clear()
    gates = [table.open(holder, per_site, per_address) for holder in holders]
    granted = [[], [], []]
    for who, wait, reclaim, returns, pauses, wanted in steps:
        table.wait(wait)
        now, mine = table.now, granted[who]
        if reclaim:
            gates[who].reclaim()
        model.end_turns(
            now, of=[other for other in range(3) if reclaim and other != who and holders[other] == holders[who]]
        )
        returned = [(mine.pop(index % len(mine)), rest) for index, rest in returns if mine]
        requests = [TurnRequest(host, host[-3:], *more) for host, *more in wanted]
        for each, rest in returned:
            model.give_back(each, now + rest)
        for host, rest in pauses:
            model.rest(host, now + rest)
        answers = table.trade(gates[who], *requests, returned=returned, pauses=pauses)
        assert answers == [model.decide(who, each, now) for each in requests]
        mine += [each for each, answer in zip(requests, answers, strict=True) if answer == "granted"]


WORKER = """
import sys, time
from pathlib import Path
from crawl_pipeline.storage.gate import open_gate
from crawl_pipeline.storage.gate.turns import TurnRequest

print(flush=True)
sys.stdin.read()
gate, wanted = open_gate(sys.argv[1], Path(sys.argv[2]), sys.argv[3], 0, 0), TurnRequest("a", "a", None, 600, 0.005)
for _ in range(20):
    while gate.trade([], [], [wanted], time.time()) != [None]:
        time.sleep(0.001)
    start = time.time()
    time.sleep(0.002)
    end = time.time()
    gate.trade([(wanted, end + wanted.delay)], [], [], time.time())
    print(start, end)
"""


def test_processes_that_start_together_keep_a_hosts_delay(table):
    command = [sys.executable, "-c", WORKER, table.url or "", table.path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([*command, holder], **pipes) for holder in "abcd"]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    turns = sorted(tuple(map(float, line.split())) for worker in workers for line in worker.stdout)
    assert [worker.wait() for worker in workers] == [0] * 4
    assert len(turns) == 80
    assert min(later[0] - earlier[1] for earlier, later in pairwise(turns)) >= 0.0049
