"""A list is worked on in parts, so that memory hardly grows with it."""

from pathlib import Path

import polars as pl

#: About as many rows as are held in memory at once.
BIN_ROWS = 200_000


def join_files(parts: list[Path], target: Path) -> None:
    """Makes one Parquet file of several, and removes them."""
    if len(parts) == 1:
        parts[0].replace(target)
        return
    pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(target, row_group_size=50_000)
    for part in parts:
        part.unlink()
