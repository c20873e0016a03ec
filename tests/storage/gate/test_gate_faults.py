"""The host gates when their file or server fails."""

import select
import socket
import sqlite3
import sys
import threading
import time
import uuid
from contextlib import closing

import pytest
import redis

from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.storage.gate import redis as redis_gate
from crawl_pipeline.storage.gate import sqlite
from crawl_pipeline.storage.gate.redis import RedisGate
from crawl_pipeline.storage.gate.sqlite import SqliteGate
from crawl_pipeline.storage.gate.turns import TurnRequest
from tests.services import free_ports


@pytest.fixture
def turn():
    host = uuid.uuid4().hex
    return TurnRequest(host, host, None, hold=600, delay=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "gate.sqlite"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: bytes(len(data)),
        lambda data: data[:5000],
        lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
    ],
    ids=["empty", "zeroed", "cut", "scrambled"],
)
def test_a_file_damaged_by_a_power_cut_is_replaced(path, turn, damage):
    with closing(SqliteGate(path, "before", 0, 0)) as gate:
        gate.trade([], [(f"host-{number}", 100) for number in range(1000)], [], 0)
    path.write_bytes(damage(path.read_bytes()))
    assert SqliteGate(path, "one", 0, 0).trade([], [], [turn], 0) == [None]
    assert SqliteGate(path, "other", 0, 0).trade([], [], [turn], 0)[0].busy


def test_a_gate_follows_its_file_when_that_is_replaced(path, turn):
    old = SqliteGate(path, "old", 0, 0)
    for file in path.parent.iterdir():
        file.unlink()
    new = SqliteGate(path, "new", 0, 0)
    assert new.trade([], [], [turn], 100) == [None]
    assert old.trade([], [], [turn], 100)[0].busy


def test_a_file_that_cannot_be_made_is_our_fault(path):
    path.mkdir()
    with pytest.raises(OwnFault, match="host gate"):
        SqliteGate(path, "holder", 0, 0)
    (path / "file").touch()
    with pytest.raises(OwnFault, match="Move the file"):
        SqliteGate(path / "file" / "gate.sqlite", "holder", 0, 0)


def test_a_file_of_another_version_is_left_alone(path):
    sqlite3.connect(path).execute("PRAGMA user_version = 99")
    with pytest.raises(OwnFault, match="another version"):
        SqliteGate(path, "holder", 0, 0)


def test_a_lock_that_is_never_released_is_reported(path, turn, monkeypatch):
    monkeypatch.setattr(sqlite, "PATIENCE", 0.02)
    gate, frozen = SqliteGate(path, "holder", 0, 0), sqlite3.connect(path)
    frozen.execute("BEGIN IMMEDIATE")
    with pytest.raises(OwnFault, match="locked"):
        gate.trade([], [], [turn], 0)
    frozen.close()
    assert gate.trade([], [], [turn], 0) == [None]


def test_an_unreachable_server_is_named_without_its_password(monkeypatch):
    monkeypatch.setattr(redis_gate, "_RETRIES", 1)
    server = f"127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(OwnFault, match=f"at {server} cannot be reached") as caught:
        RedisGate(f"redis://:hunter2@{server}/0", "holder", 0, 0)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("url", ["127.0.0.1:6379", "http://127.0.0.1", "redis://127.0.0.1:port"])
def test_a_bad_url_is_bad_input(url):
    with pytest.raises(BadInput, match="redis://host"):
        RedisGate(url, "holder", 0, 0)


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(BadInput, match="cluster"):
        RedisGate("redis://127.0.0.1", "holder", 0, 0)


@pytest.mark.services
def test_a_wrong_password_is_named(redis_url):
    with pytest.raises(OwnFault, match="refuses the password"):
        RedisGate(redis_url.replace("//", "//nobody:wrong@"), "holder", 0, 0)


@pytest.mark.services
@pytest.mark.parametrize("skew", [-86_400, 86_400])
def test_a_wrong_clock_changes_no_rest(redis_url, turn, skew):
    right, wrong = RedisGate(redis_url, "right", 0, 0), RedisGate(redis_url, "wrong", 0, 0)
    now = time.time()
    assert wrong.trade([], [], [turn], now + skew) == [None]
    assert right.trade([], [], [turn], now)[0].busy
    wrong.trade([(turn, now + skew + 3600)], [], [], now + skew)
    assert 3000 < right.trade([], [], [turn], now)[0].until - now <= 3600.001
    assert 3000 < wrong.trade([], [], [turn], now + skew)[0].until - now - skew <= 3600.001


@pytest.mark.services
def test_a_trade_whose_reply_was_lost_takes_effect_once(redis_url, turn):
    server = redis.Redis.from_url(redis_url)
    lose = threading.Event()

    def relay():
        for _ in range(2):
            client = listener.accept()[0]
            with client, socket.create_connection(("127.0.0.1", server.get_connection_kwargs()["port"])) as upstream:
                while ready := select.select([client, upstream], [], [])[0]:
                    data = ready[0].recv(1 << 16)
                    if not data or (ready[0] is upstream and lose.is_set()):
                        lose.clear()
                        break
                    (upstream if ready[0] is client else client).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        gate = RedisGate(f"redis://127.0.0.1:{listener.getsockname()[1]}", "holder", 1, 0)
        lose.set()
        assert gate.trade([], [], [turn], 0) == [None]
        assert not lose.is_set()
        # A server that has restarted no longer knows the script.
        server.script_flush()
        assert gate.trade([(turn, 0)], [], [turn], 0) == [None]
        gate.close()
