"""Sparing Dagster's SQLite storage the work that it repeats, which is about a sixth of a small wave.

This reaches into Dagster, whose version is pinned exactly. What is stored, and when it is synced, stays the same.
"""

from functools import cache
from typing import Any

from alembic.script import ScriptDirectory
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage
from sqlalchemy import Engine, create_engine


@cache
def reuse_engines_and_migrations() -> None:
    """For the command line and the workers that it forks, each of which meets only a few databases."""
    engines: dict[str, Engine] = {}
    scripts: dict[str | None, ScriptDirectory] = {}
    read_scripts = ScriptDirectory.from_config

    def engine_for(url: str, **options: Any) -> Engine:
        # With an engine for each statement, each is compiled anew. These hold no connection, so a fork may share them.
        if url not in engines:
            engines[url] = create_engine(url, **options)
        return engines[url]

    def scripts_for(config: Any) -> ScriptDirectory:
        # Otherwise every migration is imported again for each database that is opened, and each run has its own.
        if (place := config.get_main_option("script_location")) not in scripts:
            scripts[place] = read_scripts(config)
        return scripts[place]

    for owner, name, replacement in (
        (sqlite_event_log, "create_engine", engine_for),
        (sqlite_run_storage, "create_engine", engine_for),
        (ScriptDirectory, "from_config", staticmethod(scripts_for)),
    ):
        setattr(owner, name, replacement)
