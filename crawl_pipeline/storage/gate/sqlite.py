"""The host gate of one machine, in a SQLite file. It is never synced: a reboot outlasts the delays that it loses."""

import fcntl
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.gate.turns import Gate, Refusal, Rest, TurnRequest
from crawl_pipeline.storage.store.disk import disk_fault

T = TypeVar("T")

FORMAT = 1
#: Seconds to wait for another process to let go of the file.
PATIENCE = 60.0
_TIDY_EVERY = 2.0
#: The file's times are by the wall clock, so that a pause outlasts a reboot.
clock = time.time

# A host is held while `expires` lies ahead. If that passes, the host rests until `expires + delay`.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE hosts (
    host TEXT PRIMARY KEY, rest REAL NOT NULL,
    site TEXT, address TEXT, holder TEXT, token INTEGER, expires REAL, delay REAL
) WITHOUT ROWID;
CREATE INDEX by_site ON hosts (site, expires) WHERE site IS NOT NULL;
CREATE INDEX by_address ON hosts (address, expires) WHERE address IS NOT NULL;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_LATEST_SCHEMA = """
CREATE TABLE IF NOT EXISTS latest (id INTEGER PRIMARY KEY, time REAL NOT NULL);
INSERT OR IGNORE INTO latest VALUES (0, 0);
"""
_FREE = "site = NULL, address = NULL, holder = NULL, token = NULL, expires = NULL, delay = NULL"
_GIVE_BACK = f"UPDATE hosts SET rest = max(rest, ?), {_FREE} WHERE host = ? AND token = ? AND expires > ?"
_REST = "INSERT INTO hosts (host, rest) VALUES (?, ?) ON CONFLICT (host) DO UPDATE SET rest = max(rest, excluded.rest)"
_LOOK = """
SELECT
    max(
        ifnull(CASE WHEN expires <= ?4 THEN max(rest, expires + delay) ELSE rest END, 0),
        ifnull((SELECT rest FROM hosts WHERE host = '@' || ?3), 0)
    ),
    expires > ?4,
    (SELECT count(*) FROM hosts WHERE site = ?2 AND expires > ?4),
    (SELECT count(*) FROM hosts WHERE address = ?3 AND expires > ?4)
FROM (SELECT 1) LEFT JOIN hosts ON host = ?1
"""
_GRANT = "REPLACE INTO hosts VALUES (?, 0, ?, ?, ?, ?, ?, ?)"
_RECLAIM = f"UPDATE hosts SET rest = max(rest, min(expires, ?) + delay), {_FREE} WHERE holder = ? AND token != ?"
_SHIFT = "UPDATE hosts SET rest = rest + ?1, expires = expires + ?1"
_PURGE = "DELETE FROM hosts WHERE rest <= ?1 AND (expires IS NULL OR expires + delay <= ?1)"


class SqliteGate(Gate):
    """Makes each trade one transaction, and replaces the file if it is damaged."""

    def __init__(self, path: Path, holder: str, per_site: int, per_address: int) -> None:
        super().__init__(holder, per_site, per_address)
        self._path = path
        self._db: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._tidied = 0.0
        self._transact(lambda db: None)

    def _trade(self, rests: Sequence[Rest], requests: Sequence[TurnRequest], now: float) -> list[Refusal | None]:
        if abs(now - self._tidied) > _TIDY_EVERY:
            self._tidy(now)

        def trade(db: sqlite3.Connection) -> list[Refusal | None]:
            time_of_day = _read_clock(db)
            ahead = time_of_day - now
            ended = [(until + ahead, host, self._token, time_of_day) for host, until, ends in rests if ends]
            if db.executemany(_GIVE_BACK, ended).rowcount < len(rests):  # a pause, or a turn that had expired
                db.executemany(_REST, [(host, until + ahead) for host, until, _ in rests])
            answers = (self._decide(db, request, time_of_day) for request in requests)
            return [answer and Refusal(answer.until - ahead, answer.busy) for answer in answers]

        return self._transact(trade)

    def reclaim(self) -> None:
        self._transact(lambda db: db.execute(_RECLAIM, (_read_clock(db), self._holder, self._token)))

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _tidy(self, now: float) -> None:
        # If the file was replaced, staying with the old one would leave this worker alone with its own turns.
        if _inode(self._path) != self._inode:
            self.close()
        self._transact(lambda db: db.execute(_PURGE, (_read_clock(db),)))
        self._tidied = now

    def _decide(self, db: sqlite3.Connection, request: TurnRequest, now: float) -> Refusal | None:
        rest, held, at_site, at_address = db.execute(
            _LOOK, (request.host, request.site, request.address, now)
        ).fetchone()
        if rest > now:
            return Refusal(rest, busy=False)
        if held or 0 < self._per_site <= at_site or 0 < self._per_address <= at_address:
            return Refusal(now, busy=True)
        db.execute(
            _GRANT,
            (request.host, request.site, request.address, self._holder, self._token, now + request.hold, request.delay),
        )
        return None

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        # SQLite's own wait sleeps up to 100 ms at a time, where the lock is held for a fraction of one.
        waited, pause, reopened = 0.0, 0.00005, False
        while waited < PATIENCE:
            try:
                if self._db is None:
                    self._db, self._inode = _connect(self._path), _inode(self._path)
                with self._db as db:
                    db.execute("BEGIN IMMEDIATE")
                    return work(db)
            except BlockingIOError:
                pass
            except OSError as error:
                raise disk_fault("open the host gate", self._path, error) from error
            except sqlite3.DatabaseError as error:
                if _is_damage(error) and not reopened:
                    self.close()
                    reopened = True
                elif _code(error) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL):
                    raise OwnFault(
                        f"Cannot use the host gate {self._path}: {error}. "
                        "Check that the disk has space and can be written, then try again."
                    ) from error
            time.sleep(pause)
            waited += pause
            pause = min(pause * 1.5, 0.002)
        raise OwnFault(
            f"Another process has kept the host gate {self._path} locked for {PATIENCE:.0f} s. "
            "Resume or end the crawl that is suspended, then try again."
        )


def _read_clock(db: sqlite3.Connection) -> float:
    """Returns the time. If the clock has been set back, all turns and rests move with it, so that none grows longer."""
    now, (latest,) = clock(), db.execute("SELECT time FROM latest").fetchone()
    if now < latest:
        db.execute(_SHIFT, (now - latest,))
    if not latest <= now < latest + 0.1:
        db.execute("UPDATE latest SET time = ?", (now,))
    return now


def _connect(path: Path) -> sqlite3.Connection:
    """Opens the file, and makes or replaces it if need be. The lock keeps two processes from doing so at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{path}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            return _open(path)
        except sqlite3.DatabaseError as error:
            if not _is_damage(error):
                raise
        for suffix in ("-wal", "-shm", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        return _open(path)


def _open(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL")
        if db.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
            raise _Damaged("the file is damaged")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version == 0:
            db.executescript(_SCHEMA)
        elif version != FORMAT:
            raise OwnFault(f"The host gate {path} is from another version. Delete it while no crawl is running.")
        db.executescript(_LATEST_SCHEMA)
    except BaseException:
        db.close()
        raise
    return db


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


class _Damaged(sqlite3.DatabaseError):
    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_damage(error: sqlite3.Error) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
