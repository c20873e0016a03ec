"""One shard's URLs in SQLite: the queue, the seen-set, and every transition between states.

A URL is pending until a change gives it an outcome. A claim marks it as running, and only tells what was in flight
at a crash. The column `round` is the number of the pass in which a pending URL is due.

All SQL on the ledger is in this package. An index that only some studies need is made by the query that needs it.
"""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from crawl_pipeline.outcomes import Reason, State, state_of
from crawl_pipeline.policy.scope import Terms
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.formats import FORMAT_VERSION, check_version
from crawl_pipeline.storage.ledger.changes import (
    BUDGETED,
    CERTIFICATE,
    Attempted,
    Captured,
    Change,
    Found,
    Kind,
    LeftOut,
    Noted,
    Overflowed,
    Parked,
    Revived,
    ScopeNote,
    Settled,
    encode_changes,
    url_hash,
)
from crawl_pipeline.storage.wave.heads import Progress, Tried

T = TypeVar("T")

#: What `Ledger.add_seeds` takes, in order.
SEED_COLUMNS = ("seed_row", "rank", "input", "url", "host", "site", "bare", "userinfo", "columns", "reason", "detail")

#: Stands in for the reason of a URL that is queued or has been attempted.
WANTED = "wanted"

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
_UNTIL_STORED = (LeftOut.PAST_QUEUE_LIMIT, LeftOut.NOFOLLOW_PAGE, LeftOut.NOFOLLOW_LINK)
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


class PendingUrl(msgspec.Struct, gc=False):
    """A URL without an outcome, with all that an attempt needs to know of it."""

    id: int
    url: str
    host: str
    kind: Kind
    bare: bool
    userinfo: str | None
    attempts: int
    reason: str | None  #: of its last attempt
    crashes: int
    trail: bytes | None
    seed_row: int
    depth: int
    scope: str | None
    label: str | None
    referrer: str | None
    nesting: int
    lastmod: float | None
    priority: float


class UrlRow(msgspec.Struct, gc=False):
    """A URL in any state, with all that the tables say of it."""

    id: int
    seed_row: int
    url: str | None
    rank: int | None
    input: str | None
    kind: str
    label: str | None
    site: str | None
    scope: str | None
    depth: int
    referrer: str | None
    link_text: str | None
    lastmod: float | None
    changefreq: str | None
    columns: str | None
    state: str
    reason: str | None
    detail: str | None
    attempts: int


class UrlGroup(NamedTuple):
    """The URLs of one scope that have the same kind and reason."""

    kind: str
    reason: str | None
    urls: int
    attempted: int
    begun: int  #: attempted, or parked in their first attempt
    least_depth: int


class ScopeTally(NamedTuple):
    """All that the ledger knows of one scope."""

    name: str
    seed_row: int  #: of its first seed, whose columns give its terms
    site: str
    terms: Terms
    noted: ScopeNote
    groups: list[UrlGroup]

    def count(self, *kinds: Kind, reason: str | None = None) -> int:
        return sum(group.urls for group in self.groups if group.kind in kinds and reason in (None, group.reason))

    @property
    def budgeted(self) -> list[UrlGroup]:
        return [group for group in self.groups if group.kind in BUDGETED]

    @property
    def begun(self) -> int:
        """The pages that count against `limits.pages_per_site`."""
        return sum(group.begun for group in self.budgeted)


_PENDING_URLS = f"SELECT {', '.join(PendingUrl.__struct_fields__)} FROM urls"
_URL_ROWS = f"SELECT {', '.join(UrlRow.__struct_fields__)} FROM urls"
_FOUND_COLUMNS = ["round" if name == "pass_number" else name for name in Found.__struct_fields__]


class Ledger:
    """A shard's database. What must survive its loss changes only through `apply`; the other writes are local."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        check_version(version, str(path))
        self._db.executescript(_SETTINGS)
        if not version:
            self._db.executescript(_SCHEMA)
        elif version < FORMAT_VERSION:
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self._claimed: set[int] = set()
        self._indexes: set[str] = set()
        self._tried = Tried()
        self._recount()

    def close(self) -> None:
        self._db.close()

    # Transitions

    def add_seeds(self, rows: Iterable[Sequence[Any]]) -> None:
        state = "CASE WHEN ?10 IS NULL THEN 'pending' WHEN ?10 = 'duplicate' THEN 'skipped' ELSE 'failed' END"
        places = ", ".join(f"?{number}" for number in range(1, len(SEED_COLUMNS) + 1))
        with self.transaction():
            self._db.executemany(
                f"INSERT INTO urls ({', '.join(SEED_COLUMNS)}, state) VALUES ({places}, {state})", rows
            )
            self._db.execute("CREATE INDEX queue ON urls (host, round, priority) WHERE state = 'pending'")
            # Empty until a URL is discovered, so a plain list does not pay for it.
            self._db.execute("CREATE INDEX discovered ON urls (url) WHERE kind != 'seed'")
        self._recount()

    def claim(self, url_ids: Iterable[int]) -> None:
        """Marks URLs as in flight, before any request. A claim need only outlive the process, so it is not synced."""
        if new := set(url_ids) - self._claimed:
            self._db.execute("INSERT INTO claims SELECT value FROM json_each(?)", (_json(new),))
            self._claimed |= new

    def release(self, url_ids: Iterable[int] | None = None) -> None:
        """Gives claims up, by default all. The URLs are pending as before."""
        released = set(self._claimed) if url_ids is None else self._claimed.intersection(url_ids)
        if released:
            self._db.execute("DELETE FROM claims WHERE id IN (SELECT value FROM json_each(?))", (_json(released),))
            self._claimed -= released

    def recover_claims(self, *, suspected: bool) -> int:
        """Clears the last owner's claims, and says how many there were. If `suspected`, each counts as a crash."""
        with self.transaction():
            self._db.execute("UPDATE urls SET crashes = crashes + ? WHERE id IN claims", (suspected,))
            return self._db.execute("DELETE FROM claims").rowcount

    def apply(self, changes: Sequence[Change]) -> None:
        """Makes the changes. The caller opens the transaction."""
        outcomes: Counter[str | None] = Counter()
        tallies: Counter[str] = Counter()
        tried = copy(self._tried)
        for change in changes:
            if isinstance(change, Captured):
                tallies[_BYTES] += change.length
            elif isinstance(change, Attempted):
                if self._attempted(change):
                    outcomes[change.reason] += not change.retry_in
                    outcomes[None] -= not change.retry_in
                    tallies[str(change.reason)] += 1
                    tallies[_CHALLENGES] += change.findings.challenge is not None
                    tried.urls += change.number == 1
                    if change.url_id <= self._last_seed:
                        tried.seeds += change.number == 1
                        tried.seeds_reached += change.reason == Reason.OK and not change.retry_in
            elif isinstance(change, Settled):
                ended = self._settled(change)
                outcomes[change.reason] += ended
                outcomes[None] -= ended
                tried.seeds_reached += change.reason == Reason.OK and change.url_id <= self._last_seed
            elif isinstance(change, Found):
                self._found(change)
                outcomes[change.reason] += change.kind != Kind.SITEMAP
            elif isinstance(change, Revived):
                self._revived(change)
                outcomes[change.was] -= 1
                outcomes[None] += 1
            elif isinstance(change, Overflowed):
                rows = ((change.count, *url) for url in change.urls)
                self._db.executemany("INSERT OR IGNORE INTO overflow VALUES (?, ?, ?)", rows)
            elif isinstance(change, Parked):
                self._move("host = ?, trail = ?", change.host, msgspec.json.encode(change.trail), change.url_id)
            elif isinstance(change, Noted):
                self._noted(change)
        self.release(change.url_id for change in changes if isinstance(change, _ENDS_CLAIM))
        add = "INSERT INTO tallies VALUES (?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count"
        self._db.executemany(add, tallies.items())
        self._outcomes.update(outcomes)
        self._tried = tried

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        if durable:
            self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute("BEGIN IMMEDIATE")
        try:
            yield
            self._db.execute("COMMIT")
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")
            if durable:
                self._db.execute("PRAGMA synchronous = NORMAL")

    # Counts and notes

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
        tallies = dict(self._db.execute("SELECT name, count FROM tallies"))
        challenges, size = tallies.pop(_CHALLENGES, 0), tallies.pop(_BYTES, 0)
        return Progress(
            self.counts(), self.reasons(), pass_number, tallies, challenges, size, paused, tried=self._tried
        )

    def totals(self) -> tuple[dict[str | None, int], int]:
        """Counts the URLs by their latest reason, final or not, and the attempts of all."""
        query = "SELECT reason, count(*), sum(attempts) FROM urls WHERE kind != 'sitemap' GROUP BY 1"
        rows = self._db.execute(query).fetchall()
        return {reason: count for reason, count, _ in rows}, sum(attempts for _, _, attempts in rows)

    def note(self, topic: str, key: str, kind: type[T]) -> T | None:
        row = self._db.execute("SELECT value FROM notes WHERE topic = ? AND key = ?", (topic, key)).fetchone()
        return None if row is None else msgspec.json.decode(row[0], type=kind)

    def has_note(self, topic: str, key: str) -> bool:
        return self._db.execute("SELECT 1 FROM notes WHERE topic = ? AND key = ?", (topic, key)).fetchone() is not None

    def notes(self, topic: str, kind: type[T]) -> Iterator[tuple[str, T]]:
        for key, value in self._db.execute("SELECT key, value FROM notes WHERE topic = ?", (topic,)):
            yield key, msgspec.json.decode(value, type=kind)

    # The queue

    def next_pass(self) -> int | None:
        """Returns the first pass that has work, or None when every URL has its outcome."""
        found: int | None = self._db.execute("SELECT min(round) FROM urls WHERE state = 'pending'").fetchone()[0]
        return found

    def due_urls(self, pass_number: int, host: str, *, skip: Collection[int], limit: int) -> list[PendingUrl]:
        """Returns the front of a host's queue."""
        query = f"""{_PENDING_URLS} WHERE state = 'pending' AND round = ? AND host = ?
            AND id NOT IN (SELECT value FROM json_each(?)) ORDER BY priority, id LIMIT ?"""
        return list(starmap(PendingUrl, self._db.execute(query, (pass_number, host, _json(skip), limit))))

    def postpone(self, url_id: int, priority: float) -> None:
        """Moves a URL back in its host's queue. That is not among the changes: a rebuilt ledger's is moved again."""
        self._db.execute("UPDATE urls SET priority = ? WHERE id = ?", (priority, url_id))

    def due_hosts(self, pass_number: int, limit: int) -> list[str]:
        query = "SELECT DISTINCT host FROM urls WHERE state = 'pending' AND round = ? LIMIT ?"
        return [host for (host,) in self._db.execute(query, (pass_number, limit))]

    def scan_hosts(self, pass_number: int, after: int, limit: int) -> tuple[list[str], int]:
        """Returns the hosts of the next due URLs past the id `after`, in order, and the id to go on from."""
        query = "SELECT id, host FROM urls NOT INDEXED WHERE id > ? AND state = 'pending' AND round = ? LIMIT ?"
        if rows := self._db.execute(query, (after, pass_number, limit)).fetchall():
            return [host for _, host in rows], rows[-1][0]
        return [], self.last_id()

    # Single URLs

    def has_credentials(self) -> bool:
        """Says whether any seed was given with a user name."""
        return self._db.execute("SELECT 1 FROM urls WHERE userinfo != '' LIMIT 1").fetchone() is not None

    def seed_of(self, url: PendingUrl) -> PendingUrl:
        """Returns the seed that a URL came from, pending or not."""
        if url.kind == Kind.SEED:
            return url
        self._index("seed_rows ON urls (seed_row) WHERE kind = 'seed'")
        query = f"{_PENDING_URLS} WHERE kind = 'seed' AND seed_row = ?"
        return PendingUrl(*self._db.execute(query, (url.seed_row,)).fetchone())

    def look_up(self, url: str) -> str | None:
        """Returns None for an unknown URL, the reason for a discovery that was passed over, and otherwise `WANTED`."""
        self._index("seeds ON urls (url) WHERE kind = 'seed'")
        query = """
            SELECT iif(state = 'skipped' AND attempts = 0, reason, NULL) FROM urls WHERE kind != 'seed' AND url = ?1
            UNION ALL SELECT NULL FROM urls WHERE kind = 'seed' AND url = ?1"""
        row = self._db.execute(query, (url,)).fetchone()
        return (row[0] or WANTED) if row else None

    def has_reached(self, url: str) -> bool:
        """Says whether a URL has ended `ok` as a seed, page or file."""
        self._index("seeds ON urls (url) WHERE kind = 'seed'")
        query = """
            SELECT 1 FROM urls WHERE kind != 'seed' AND url = ?1 AND state = 'done' AND kind IN ('page', 'file')
            UNION ALL SELECT 1 FROM urls WHERE kind = 'seed' AND url = ?1 AND state = 'done' """
        return self._db.execute(query, (url,)).fetchone() is not None

    def id_of_discovery(self, url: str) -> int | None:
        row = self._db.execute("SELECT id FROM urls WHERE kind != 'seed' AND url = ?", (url,)).fetchone()
        return row[0] if row else None

    def last_id(self) -> int:
        return int(self._db.execute("SELECT ifnull(max(id), 0) FROM urls").fetchone()[0])

    def pending(self, url_ids: Collection[int]) -> list[PendingUrl]:
        query = f"{_PENDING_URLS} WHERE state = 'pending' AND id IN (SELECT value FROM json_each(?))"
        return list(starmap(PendingUrl, self._db.execute(query, (_json(url_ids),))))

    def urls(self, url_ids: Collection[int]) -> Iterator[UrlRow]:
        return self._url_rows("id IN (SELECT value FROM json_each(?))", _json(url_ids))

    def unattempted(self) -> Iterator[UrlRow]:
        return self._url_rows("attempts = 0 AND kind != 'sitemap'")

    def unfinished(self, limit: int) -> list[UrlRow]:
        return list(self._url_rows("state = 'pending' LIMIT ?", limit))

    # Scopes

    def assign_scopes(self, terms: Terms) -> None:
        """Gives each seed its scope under the study's terms. It must come before any question about scopes.

        A seed's scope follows from the list and the settings, so it is not among the changes.
        """
        self._terms = terms
        self._db.create_function("area", 2, lambda url, columns: self._terms_for(columns).area_of(split(url)))
        self._index("scopes ON urls (scope, kind)")
        self._db.execute(
            "UPDATE urls SET scope = area(url, columns) WHERE scope IS NULL AND kind = 'seed' AND url NOT NULL"
        )

    def scope(self, name: str) -> ScopeTally:
        query = "SELECT seed_row, site, columns FROM urls WHERE scope = ? AND kind = 'seed' ORDER BY seed_row LIMIT 1"
        seed_row, site, columns = self._db.execute(query, (name,)).fetchone()
        query = """
            SELECT kind, reason, count(*), sum(attempts > 0), sum(attempts > 0 OR trail NOT NULL), min(depth)
            FROM urls WHERE scope = ? GROUP BY 1, 2"""
        groups = list(starmap(UrlGroup, self._db.execute(query, (name,))))
        noted = self.note("scope", name, ScopeNote) or ScopeNote()
        return ScopeTally(name, seed_row, site, self._terms_for(columns), noted, groups)

    def scopes(self) -> Iterator[ScopeTally]:
        for (name,) in self._db.execute("SELECT DISTINCT scope FROM urls WHERE scope NOT NULL ORDER BY scope"):
            yield self.scope(name)

    def left_out(self, scope: str, *causes: LeftOut) -> tuple[int, int]:
        """Counts the URLs that a scope has only counted, and those of them that look like files."""
        query = """SELECT count(DISTINCT hash), total(is_file) FROM overflow
            WHERE scope IN (SELECT value FROM json_each(?))"""
        urls, files = self._db.execute(query, (_json([cause + scope for cause in causes]),)).fetchone()
        return urls, int(files)

    # robots.txt answers, as `crawl/robots.py` packs them

    def robots_answer(self, url: str) -> bytes | None:
        row = self._db.execute("SELECT answer FROM robots WHERE url = ?", (url,)).fetchone()
        return row[0] if row else None

    def save_robots(self, answers: Iterable[tuple[str, float, bytes]]) -> None:
        """Stores each answer under its URL, with the time at which it was fetched."""
        with self.transaction():
            self._db.executemany("REPLACE INTO robots VALUES (?, ?, ?)", answers)

    def drop_robots(self, fetched_before: float) -> None:
        self._db.execute("DELETE FROM robots WHERE fetched < ?", (fetched_before,))

    # Changes that are committed here, and not yet sealed in the store

    def commit(self, changes: Sequence[Change], segment: int, length: int) -> None:
        """Applies changes durably, and keeps them for sealing with the first `length` bytes of their segment."""
        with self.transaction(durable=True):
            self.apply(changes)
            self._db.execute("INSERT INTO unsealed VALUES (?, ?, ?)", (segment, length, encode_changes(changes)))

    def unsealed(self) -> dict[int, int]:
        """Returns the committed length of each unsealed segment, in order."""
        return dict(self._db.execute("SELECT segment, max(length) FROM unsealed GROUP BY segment ORDER BY segment"))

    def unsealed_lines(self, segment: int) -> bytes:
        rows = self._db.execute("SELECT changes FROM unsealed WHERE segment = ? ORDER BY rowid", (segment,))
        return b"\n".join(changes for (changes,) in rows)

    def mark_built(self, sealed_count: int) -> None:
        self._db.execute("CREATE TABLE sealed AS SELECT ? AS count", (sealed_count,))

    def mark_sealed(self, segment: int) -> None:
        with self.transaction(durable=True):
            self._db.execute("DELETE FROM unsealed WHERE segment = ?", (segment,))
            self._db.execute("UPDATE sealed SET count = ?", (segment + 1,))

    def sealed_count(self) -> int | None:
        """Returns how many segments it knows to be sealed, or None if it was never built to the end."""
        built = self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'sealed'").fetchone()
        return self._db.execute("SELECT count FROM sealed").fetchone()[0] if built else None

    # Helpers

    def _index(self, definition: str) -> None:
        if definition not in self._indexes:
            self._db.execute(f"CREATE INDEX IF NOT EXISTS {definition}")
            self._indexes.add(definition)

    def _url_rows(self, condition: str, *values: object) -> Iterator[UrlRow]:
        return starmap(UrlRow, self._db.execute(f"{_URL_ROWS} WHERE {condition}", values))

    def _terms_for(self, columns: str | None) -> Terms:
        return self._terms.overridden_by(msgspec.json.decode(columns)) if columns else self._terms

    def _recount(self) -> None:
        rows = self._db.execute(
            "SELECT iif(state = 'pending', NULL, reason), count(*) FROM urls WHERE kind != 'sitemap' GROUP BY 1"
        )
        self._outcomes: Counter[str | None] = Counter(dict(rows))  # None counts the URLs without one
        query = """
            SELECT ifnull(max(id) FILTER (WHERE kind = 'seed'), 0), count(*) FILTER (WHERE attempts > 0),
                count(*) FILTER (WHERE kind = 'seed' AND attempts > 0),
                count(*) FILTER (WHERE kind = 'seed' AND state = 'done')
            FROM urls WHERE kind != 'sitemap'"""
        self._last_seed, *tried = self._db.execute(query).fetchone()
        self._tried = Tried(*tried)

    def _attempted(self, change: Attempted) -> bool:
        """Records an attempt, and says whether its URL is counted, as a sitemap is not."""
        state = State.PENDING if change.retry_in else state_of(change.reason)
        trail = msgspec.json.encode(carried) if (carried := change.carried_over) else None
        new = str(state), str(change.reason), change.detail, change.retry_in, int(change.findings.not_requested), trail
        for counts in (1, 0):  # asking SQLite to return the kind would double the cost
            if self._db.execute(_ATTEMPTED, (*new, change.number, change.url_id, counts)).rowcount:
                return bool(counts)
        raise IllegalTransition(f"URL {change.url_id} is not waiting for attempt {change.number}")

    def _settled(self, change: Settled) -> bool:
        values = state_of(change.reason), change.reason, change.detail, change.url_id
        return self._move("state = ?, reason = ?, detail = ?, trail = NULL", *values) != Kind.SITEMAP

    def _noted(self, change: Noted) -> None:
        # Certificates would be most of the ledger. Packing reads them from the changes.
        value = b"null" if change.topic == CERTIFICATE else bytes(change.value)
        self._db.execute("REPLACE INTO notes VALUES (?, ?, ?)", (change.topic, change.key, value))

    def _move(self, assignments: str, *values: object) -> str:
        moved = self._db.execute(f"UPDATE urls SET {assignments} WHERE {_PENDING} RETURNING kind", values).fetchall()
        if not moved:
            raise IllegalTransition(f"URL {values[-1]} is not pending")
        return str(moved[0][0])

    def _found(self, change: Found) -> None:
        state = state_of(change.reason) if change.reason else State.PENDING
        self._db.execute(
            f"INSERT INTO urls (state, {', '.join(_FOUND_COLUMNS)}) VALUES (?{', ?' * len(_FOUND_COLUMNS)})",
            (state, *msgspec.structs.astuple(change)),
        )
        if change.scope:
            counts = (cause + change.scope for cause in _UNTIL_STORED)
            self._db.execute(
                "DELETE FROM overflow WHERE scope IN (?, ?, ?) AND hash = ?", (*counts, url_hash(change.url))
            )

    def _revived(self, change: Revived) -> None:
        assignments = ", ".join(f"{column} = ?" for column in _FOUND_COLUMNS)
        revived = self._db.execute(
            f"UPDATE urls SET state = 'pending', {assignments} "
            " WHERE kind != 'seed' AND url = ? AND reason = ? AND attempts = 0",
            (*msgspec.structs.astuple(change.found), change.found.url, change.was),
        )
        if revived.rowcount != 1:
            raise IllegalTransition(f"{change.found.url} was not passed over as {change.was}")


def _json(values: Collection[object]) -> str:
    return msgspec.json.encode(values).decode()
