"""Turns for hosts, shared by all shards: in SQLite or on Redis."""
