"""Splits the entries into shards, shuffled so that a wave cut short has not lost one end of the ranking."""

import itertools
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.sites import shard_of
from crawl_pipeline.seeds.entries import BIN_ROWS, join_files, shuffle_key
from crawl_pipeline.tables.bins import Bins
from crawl_pipeline.tables.writing import write_part


@dataclass(frozen=True)
class ShardFile:
    """The entries of one shard."""

    path: Path
    rows: int
    skipped: int  #: duplicates
    failed: int  #: invalid rows


def split_into_shards(entries: Path, *, shards: int, shuffle_seed: int, folder: Path) -> list[ShardFile]:
    """Writes `shard-NNNN.parquet` into `folder` for every shard. Invalid rows have no site, and go to shard 0."""
    folder.mkdir(parents=True, exist_ok=True)
    scan = pl.scan_parquet(entries.absolute(), glob=False, hive_partitioning=False)
    parts: defaultdict[int, list[Path]] = defaultdict(list)
    counts: Counter[tuple[int, str | None]] = Counter()
    files = []
    with tempfile.TemporaryDirectory(dir=folder.absolute()) as work:
        for batch in _in_order(scan, shards, shuffle_seed, Bins(Path(work))):
            counts.update({(shard, kind): n for shard, kind, n in batch.group_by("shard", "problem").len().rows()})
            for (shard,), rows in batch.partition_by("shard", as_dict=True, include_key=False).items():
                parts[shard].append(Path(work, f"{shard}-{len(parts[shard])}"))
                write_part(rows, parts[shard][-1])
        nothing = pl.DataFrame(schema=scan.collect_schema())
        for shard in range(shards):
            path = folder / f"shard-{shard:04d}.parquet"
            if shard in parts:
                join_files(parts[shard], path)
            else:
                write_part(nothing, path)
            skipped, failed = counts[shard, Reason.DUPLICATE], counts[shard, Reason.INVALID_URL]
            files.append(ShardFile(path, counts[shard, None] + skipped + failed, skipped, failed))
    return files


def _in_order(scan: pl.LazyFrame, shards: int, seed: int, bins: Bins) -> Iterator[pl.DataFrame]:
    """Yields the entries with their `shard`, by shard and shuffled, in bins of even size however uneven the shards."""
    numbers = [_shards_of(batch["site"], shards) for batch in _batches(scan.select("site"))]
    sizes = dict(pl.concat(numbers).value_counts().rows())
    size = pl.Series([sizes.get(shard, 0) for shard in range(shards)])
    start = pl.Series([0, *itertools.accumulate(size)])
    key = shuffle_key(pl.col("seed_row"), seed, "deal")  # A stored shuffle seed gives its order only with this salt.
    for batch, shard in zip(_batches(scan), numbers, strict=True):
        # Keys are uniform, so a key's share of their range says about where in its shard the row will stand.
        place = start.gather(shard) + (key // 2**40).cast(pl.Int64) * size.gather(shard) // 2**24
        bins.spread(batch.with_columns(shard), place // BIN_ROWS)
    for rows in bins.drain():
        yield rows.sort("shard", key)


def _batches(scan: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    for start in range(0, scan.select(pl.len()).collect().item(), BIN_ROWS):
        yield scan.slice(start, BIN_ROWS).collect()


def _shards_of(sites: pl.Series, shards: int) -> pl.Series:
    return pl.Series("shard", [0 if site is None else shard_of(site, shards) for site in sites.to_list()], pl.UInt16)
