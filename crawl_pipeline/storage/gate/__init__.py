"""Turns for hosts, shared by all shards: in SQLite or on Redis."""

from pathlib import Path

from crawl_pipeline.storage.gate.redis import RedisGate
from crawl_pipeline.storage.gate.sqlite import SqliteGate
from crawl_pipeline.storage.gate.turns import Gate


def open_gate(url: str | None, path: Path, holder: str, per_site: int, per_address: int) -> Gate:
    """Opens the gate on the Redis or Valkey server at `url` or, without one, in the SQLite file at `path`."""
    return RedisGate(url, holder, per_site, per_address) if url else SqliteGate(path, holder, per_site, per_address)
