"""Reading a ledger while it is written. Each query has a read-only connection of its own, which no commit waits for."""

import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec

from crawl_pipeline.outcomes import NETWORK_FAILURES
from crawl_pipeline.storage.ledger.changes import RESTED, AddressRests, Change, decode_changes


def count_spread(path: Path, pass_number: int) -> tuple[int, int, int, int]:
    """Counts the hosts that a pass has yet to try, the sites with `nxdomain`, and those with other network failures.

    The last is the most URLs that one of those hosts has left.
    """
    hosts = """
        SELECT count(*), coalesce(max(urls), 0)
        FROM (SELECT count(*) AS urls FROM urls WHERE state = 'pending' AND round = ? GROUP BY host)"""
    sites = """
        SELECT reason = 'nxdomain', count(DISTINCT coalesce(site, host)) FROM urls
        WHERE reason IN (SELECT value FROM json_each(?)) GROUP BY 1"""
    with _reading(path) as db:
        failed = dict(db.execute(sites, (msgspec.json.encode(NETWORK_FAILURES).decode(),)))
        hosts_left, most_left = db.execute(hosts, (pass_number,)).fetchone()
        return hosts_left, failed.get(True, 0), failed.get(False, 0), most_left


def read_rests(path: Path) -> dict[str, AddressRests]:
    """Returns the addresses that the shard has rested."""
    with _reading(path) as db:
        rows = db.execute("SELECT key, value FROM notes WHERE topic = ?", (RESTED,))
        return {address: msgspec.json.decode(value, type=AddressRests) for address, value in rows}


def read_unsealed(path: Path) -> dict[int, list[Change]]:
    """Returns the changes that are committed here and not yet in the store, by segment."""
    unsealed: dict[int, list[Change]] = {}
    with _reading(path) as db:
        for segment, changes in db.execute("SELECT segment, changes FROM unsealed ORDER BY rowid").fetchall():
            unsealed.setdefault(segment, []).extend(decode_changes(changes))
    return unsealed


def _reading(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=1))
