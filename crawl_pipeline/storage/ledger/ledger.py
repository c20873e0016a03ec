"""One shard's URLs in SQLite: the queue, the seen-set, and every transition between states.

A URL is pending until a change gives it an outcome. A claim marks it as running, and only tells what was in flight
at a crash. Rounds order the work: the first pass is round 1, and a URL that may be retried moves to the next round.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from crawl_pipeline.outcomes import State, state_of
from crawl_pipeline.storage.formats import FORMAT_VERSION, check_version
from crawl_pipeline.storage.ledger.changes import (
    Attempted,
    Captured,
    Change,
    Found,
    Kind,
    Noted,
    Overflowed,
    Parked,
    Revived,
    Settled,
    url_hash,
)
from crawl_pipeline.storage.wave.heads import Progress

T = TypeVar("T")

#: What `Ledger.add_seeds` takes, in order.
SEED_COLUMNS = ("seed_row", "rank", "input", "url", "host", "site", "bare", "userinfo", "columns", "reason", "detail")

# Some builds overwrite whatever is deleted, which here is every change once it has been sealed.
_SETTINGS = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF;
PRAGMA cache_size = -32000; PRAGMA wal_autocheckpoint = 8000;
"""
_SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE urls (
    id INTEGER PRIMARY KEY,  -- the shuffled seeds, then discoveries in order
    state TEXT NOT NULL, reason TEXT, detail TEXT,
    attempts INTEGER NOT NULL DEFAULT 0, round INTEGER NOT NULL DEFAULT 1, crashes INTEGER NOT NULL DEFAULT 0,
    host TEXT,  -- whose queue it is in: its own, or that of the hop at which it is parked
    priority REAL NOT NULL DEFAULT 0, trail BLOB,
    url TEXT, kind TEXT NOT NULL DEFAULT 'seed', seed_row INTEGER NOT NULL,
    rank INTEGER, input TEXT, site TEXT, bare INTEGER NOT NULL DEFAULT 0, userinfo TEXT, columns TEXT,
    depth INTEGER NOT NULL DEFAULT 0, referrer TEXT, link_text TEXT, scope TEXT, label TEXT,
    nesting INTEGER NOT NULL DEFAULT 0, lastmod REAL, changefreq TEXT
);
CREATE TABLE tallies (name TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE overflow (scope TEXT, hash INTEGER, is_file INTEGER, PRIMARY KEY (scope, hash)) WITHOUT ROWID;
CREATE TABLE claims (id INTEGER PRIMARY KEY);
CREATE TABLE notes (topic TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (topic, key)) WITHOUT ROWID;
CREATE TABLE unsealed (segment INTEGER NOT NULL, length INTEGER NOT NULL, changes BLOB NOT NULL);
CREATE TABLE robots (url TEXT PRIMARY KEY, fetched REAL NOT NULL, answer BLOB NOT NULL);
"""
_BYTES, _CHALLENGES = "#bytes", "#challenges"  # the other tallies count attempts by reason
_ENDS_CLAIM = (Attempted, Settled, Parked)
_PENDING = "id = ? AND state = 'pending'"
# URLs that were passed over while their host was down go first next time, so that a few that always hang cannot keep
# the rest from being asked for.
_ATTEMPTED = f"""
UPDATE urls SET state = ?, reason = ?, detail = ?, round = coalesce(?, round), priority = priority - ?, trail = ?,
    attempts = attempts + 1
WHERE attempts + 1 = ? AND {_PENDING} AND (kind != 'sitemap') = ?
"""


class IllegalTransition(RuntimeError):
    """A change that does not follow from the URL's state. Nothing of its group is applied."""


class Ledger:
    def __init__(self, path: Path) -> None:
        self.db = sqlite3.connect(path, isolation_level=None)
        version = self.db.execute("PRAGMA user_version").fetchone()[0]
        check_version(version, str(path))
        self.db.executescript(_SETTINGS)
        if not version:
            self.db.executescript(_SCHEMA)
        self._claimed: set[int] = set()
        self._recount()

    def close(self) -> None:
        self.db.close()

    def add_seeds(self, rows: Iterable[Sequence[Any]]) -> None:
        state = "CASE WHEN ?10 IS NULL THEN 'pending' WHEN ?10 = 'duplicate' THEN 'skipped' ELSE 'failed' END"
        places = ", ".join(f"?{number}" for number in range(1, len(SEED_COLUMNS) + 1))
        with self.transaction():
            self.db.executemany(f"INSERT INTO urls ({', '.join(SEED_COLUMNS)}, state) VALUES ({places}, {state})", rows)
            self.db.execute("CREATE INDEX queue ON urls (host, round, priority) WHERE state = 'pending'")
            # Empty until a URL is discovered, so a plain list does not pay for it.
            self.db.execute("CREATE INDEX discovered ON urls (url) WHERE kind != 'seed'")
        self._recount()

    def claim(self, url_ids: Iterable[int]) -> None:
        """Written before any request. It outlives the process, so it needs no fsync."""
        if new := set(url_ids) - self._claimed:
            self.db.execute("INSERT INTO claims SELECT value FROM json_each(?)", (msgspec.json.encode(new).decode(),))
            self._claimed |= new

    def release(self, url_ids: Iterable[int] | None = None) -> None:
        """Give claims up, by default all. The URLs are pending as before."""
        released = set(self._claimed) if url_ids is None else self._claimed.intersection(url_ids)
        if released:
            listed = msgspec.json.encode(released).decode()
            self.db.execute("DELETE FROM claims WHERE id IN (SELECT value FROM json_each(?))", (listed,))
            self._claimed -= released

    def recover_claims(self) -> int:
        """After a crash: count it against each URL that was in flight, and say how many there were."""
        with self.transaction():
            self.db.execute("UPDATE urls SET crashes = crashes + 1 WHERE id IN claims")
            return self.db.execute("DELETE FROM claims").rowcount

    def apply(self, changes: Sequence[Change]) -> None:
        """Call inside a transaction."""
        outcomes: Counter[str | None] = Counter()
        tallies: Counter[str] = Counter()
        for change in changes:
            if isinstance(change, Captured):
                tallies[_BYTES] += change.length
            elif isinstance(change, Attempted):
                if self._attempted(change):
                    outcomes[change.reason] += not change.retry_in
                    outcomes[None] -= not change.retry_in
                    tallies[str(change.reason)] += 1
                    tallies[_CHALLENGES] += change.findings.challenge is not None
            elif isinstance(change, Settled):
                ended = self._settled(change)
                outcomes[change.reason] += ended
                outcomes[None] -= ended
            elif isinstance(change, Found):
                self._found(change)
                outcomes[change.reason] += change.kind != Kind.SITEMAP
            elif isinstance(change, Revived):
                self._revived(change)
                outcomes[change.was] -= 1
                outcomes[None] += 1
            elif isinstance(change, Overflowed):
                rows = ((change.scope, *url) for url in change.urls)
                self.db.executemany("INSERT OR IGNORE INTO overflow VALUES (?, ?, ?)", rows)
            elif isinstance(change, Parked):
                self._move("host = ?, trail = ?", change.host, msgspec.json.encode(change.trail), change.url_id)
            elif isinstance(change, Noted):
                self.db.execute("REPLACE INTO notes VALUES (?, ?, ?)", (change.topic, change.key, bytes(change.value)))
        self.release(change.url_id for change in changes if isinstance(change, _ENDS_CLAIM))
        add = "INSERT INTO tallies VALUES (?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count"
        self.db.executemany(add, tallies.items())
        self._outcomes.update(outcomes)

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        if durable:
            self.db.execute("PRAGMA synchronous = FULL")
        self.db.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.db.execute("COMMIT")
        finally:
            if self.db.in_transaction:
                self.db.execute("ROLLBACK")
            if durable:
                self.db.execute("PRAGMA synchronous = NORMAL")

    def counts(self) -> dict[str, int]:
        counts: dict[str, int] = {state.value: 0 for state in State}
        for reason, count in self.reasons().items():
            counts[state_of(reason)] += count
        counts[State.RUNNING] = min(len(self._claimed), self._outcomes[None])  # a claim may be a sitemap's
        counts[State.PENDING] = self._outcomes[None] - counts[State.RUNNING]
        return counts

    def reasons(self) -> dict[str, int]:
        return {str(reason): count for reason, count in self._outcomes.items() if reason and count}

    def progress(self, pass_number: int, paused: str | None) -> Progress:
        tallies = dict(self.db.execute("SELECT name, count FROM tallies"))
        challenges, size = tallies.pop(_CHALLENGES, 0), tallies.pop(_BYTES, 0)
        return Progress(self.counts(), self.reasons(), pass_number, tallies, challenges, size, paused)

    def next_round(self) -> int | None:
        """The round that has work, or None when every URL has its outcome."""
        found: int | None = self.db.execute("SELECT min(round) FROM urls WHERE state = 'pending'").fetchone()[0]
        return found

    def note(self, topic: str, key: str, kind: type[T]) -> T | None:
        row = self.db.execute("SELECT value FROM notes WHERE topic = ? AND key = ?", (topic, key)).fetchone()
        return None if row is None else msgspec.json.decode(row[0], type=kind)

    def notes(self, topic: str, kind: type[T]) -> Iterator[tuple[str, T]]:
        for key, value in self.db.execute("SELECT key, value FROM notes WHERE topic = ?", (topic,)):
            yield key, msgspec.json.decode(value, type=kind)

    def _recount(self) -> None:
        rows = self.db.execute(
            "SELECT iif(state = 'pending', NULL, reason), count(*) FROM urls WHERE kind != 'sitemap' GROUP BY 1"
        )
        self._outcomes: Counter[str | None] = Counter(dict(rows))  # None counts the URLs without one

    def _attempted(self, change: Attempted) -> bool:
        """Whether the URL counts, as a sitemap does not."""
        state = State.PENDING if change.retry_in else state_of(change.reason)
        trail = msgspec.json.encode(change.trail) if change.retry_in and change.trail.fetched else None
        new = str(state), str(change.reason), change.detail, change.retry_in, int(change.findings.not_requested), trail
        for counts in (1, 0):  # asking SQLite to return the kind would double the cost
            if self.db.execute(_ATTEMPTED, (*new, change.number, change.url_id, counts)).rowcount:
                return bool(counts)
        raise IllegalTransition(f"URL {change.url_id} is not waiting for attempt {change.number}")

    def _settled(self, change: Settled) -> bool:
        values = state_of(change.reason), change.reason, change.detail, change.url_id
        return self._move("state = ?, reason = ?, detail = ?, trail = NULL", *values) != Kind.SITEMAP

    def _move(self, assignments: str, *values: object) -> str:
        moved = self.db.execute(f"UPDATE urls SET {assignments} WHERE {_PENDING} RETURNING kind", values).fetchall()
        if not moved:
            raise IllegalTransition(f"URL {values[-1]} is not pending")
        return str(moved[0][0])

    def _found(self, change: Found) -> None:
        state = state_of(change.reason) if change.reason else State.PENDING
        columns = change.__struct_fields__
        self.db.execute(
            f"INSERT INTO urls (state, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})",
            (state, *msgspec.structs.astuple(change)),
        )
        self.db.execute("DELETE FROM overflow WHERE scope = ? AND hash = ?", (change.scope, url_hash(change.url)))

    def _revived(self, change: Revived) -> None:
        assignments = ", ".join(f"{column} = ?" for column in change.found.__struct_fields__)
        revived = self.db.execute(
            f"UPDATE urls SET state = 'pending', {assignments} "
            " WHERE kind != 'seed' AND url = ? AND reason = ? AND attempts = 0",
            (*msgspec.structs.astuple(change.found), change.found.url, change.was),
        )
        if revived.rowcount != 1:
            raise IllegalTransition(f"{change.found.url} was not passed over as {change.was}")
