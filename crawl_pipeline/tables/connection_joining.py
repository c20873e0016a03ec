"""From the shards' `hops`, `certificates` and `dns` to the wave's, on which a join neither loses nor multiplies."""

from collections.abc import Iterator, Sequence

import polars as pl

from crawl_pipeline.policy.urls import split
from crawl_pipeline.tables.schemas.connections import CERTIFICATES, DNS, HOPS
from crawl_pipeline.tables.schemas.crawl import HEADERS
from crawl_pipeline.tables.schemas.table import TEXT
from crawl_pipeline.tables.wave_files import WaveFiles

#: The path of a file in the wave's folder, and its rows.
Part = tuple[str, pl.LazyFrame]


def joined_parts(shards: Sequence[WaveFiles]) -> Iterator[Part]:
    """Yields the files that must be added or replaced. The shards' other files stand as they are."""
    for shard in shards:
        if not shard.has(HOPS.name):
            yield from _hops_from_headers(shard)
    yield from _each_once(shards, CERTIFICATES.name, "sha256", best=pl.col("der").is_not_null())
    yield from _each_once(shards, DNS.name, "host", best=pl.col("looked_up_at"))


def _hops_from_headers(shard: WaveFiles) -> Iterator[Part]:
    """Gives a shard that release 1.0 packed the hops that it knew of: those that were answered."""
    host = pl.col("hop_url").map_elements(lambda url: split(url).host, TEXT)
    for path, headers in _parts(shard, HEADERS.name):
        hops = headers.filter(position=0).with_columns(host=host)
        yield (
            HOPS.name + path.removeprefix(HEADERS.name),
            hops.match_to_schema(HOPS.schema, missing_columns="insert", extra_columns="ignore"),
        )


def _each_once(shards: Sequence[WaveFiles], table: str, key: str, *, best: pl.Expr) -> Iterator[Part]:
    """Leaves each key's rows only in the shard that has the greatest `best`. Hashes keep the memory small."""
    shards = [shard for shard in shards if shard.has(table)]
    if len(shards) < 2:
        return
    hashes = pl.concat(shard.scan(table).select(pl.col(key).hash().unique()).collect() for shard in shards)[key].sort()
    is_shared = pl.col(key).hash().is_in(hashes.filter(hashes == hashes.shift()).unique().implode())
    rivals = pl.concat(
        shard.scan(table).filter(is_shared).select(key, best=best, shard=number).unique().collect(engine="streaming")
        for number, shard in enumerate(shards)
    )
    beaten = rivals.sort("best", descending=True, maintain_order=True).filter(~pl.col(key).is_first_distinct())
    for (number,), keys in beaten.partition_by("shard", as_dict=True).items():
        is_beaten = pl.col(key).is_in(keys[key].implode())
        for path, rows in _parts(shards[number], table):
            if rows.select(is_beaten.any()).collect().item():
                yield path, rows.filter(~is_beaten)


def _parts(shard: WaveFiles, table: str) -> Iterator[Part]:
    return zip(sorted(path for path in shard.keys if path.startswith(f"{table}/")), shard.parts(table), strict=True)
