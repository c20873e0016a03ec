"""Giving other waves the records that their revisits need, before the wave that holds them loses its archive.

Each record goes to the first wave that needs it. It keeps its bytes, and so its date and its ID.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl
from polars import col

from crawl_pipeline.archive.writer import MAX_WARC_BYTES, write_warcinfo
from crawl_pipeline.dataset.originals import OWN_PLACE, PLACE, copy_originals, wanted_originals
from crawl_pipeline.dataset.removal.revision import WaveRevision
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.storage.wave.removals import Removal
from crawl_pipeline.storage.wave.transaction import Transaction
from crawl_pipeline.tables.schemas.crawl import INDEX
from crawl_pipeline.tables.wave_files import ORIGINALS, WaveFiles
from crawl_pipeline.tables.writing import write_part

#: Where a record was, and where it is now.
_MOVES = pl.Schema(
    {name: INDEX.schema[name] for name in PLACE} | {"wave": pl.String(), "filename": pl.String(), "offset": pl.Int64()}
)


@dataclass
class Heir:
    """A wave whose revisits need records of the one that goes."""

    manifest: Manifest
    records: int  #: those that no wave before it needs, which it is given
    size: int


def heirs_of(store: Store, wave: str, others: Sequence[Manifest]) -> list[Heir]:
    heirs: list[Heir] = []
    given = pl.DataFrame(schema=_MOVES).select(PLACE)
    for other in others:
        if other.paths("warc") and (wanted := wanted_originals(WaveFiles.published(store, other), wave)).height:
            new = wanted.join(given, on=PLACE, how="anti")
            heirs.append(Heir(other, new.height, int(new["original_length"].sum())))
            given = pl.concat([given, new.select(PLACE)])
    return heirs


def hand_on(change: Transaction, holder: WaveFiles, heirs: Sequence[Heir], removal: Removal, scratch: Path) -> None:
    moves = pl.DataFrame(schema=_MOVES)
    for heir in heirs:
        revision = WaveRevision(change, heir.manifest, scratch)
        new = wanted_originals(revision.before, holder.wave).join(moves, on=PLACE, how="anti")
        if new.height:
            moves = pl.concat([moves, *_take_over(revision, holder, new)])
            revision.index_again()
        _point_at(revision, holder.wave, moves)
        revision.finish(msgspec.structs.replace(removal, handed_on=new.height))


def _take_over(revision: WaveRevision, holder: WaveFiles, wanted: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Copies records into new WARC files, each with its rows in `originals`, and yields their `_MOVES`."""
    manifest, wanted = revision.manifest, wanted.sort(PLACE)
    about = {"format": "WARC File Format 1.1", "description": f"records of wave {holder.wave} that revisits refer to"}
    for some in wanted.with_columns(file=col("original_length").cum_sum() // MAX_WARC_BYTES).partition_by("file"):
        number = f"{len(revision.paths(ORIGINALS)):05d}"
        path = f"warc/{manifest.study}-{manifest.wave}-{ORIGINALS}-{number}.warc.gz"
        with revision.writer(path) as warc:
            write_warcinfo(warc.write, path.removeprefix("warc/"), time.time(), about)
            copied = pl.concat(copy_originals(holder, some, warc))
        copied = copied.with_columns(wave=pl.lit(manifest.wave), filename=pl.lit(path), offset="copied_to")
        moved = copied.with_columns(warc_filename="filename", warc_record_offset="offset")
        write_part(moved.select(INDEX.schema.names()).cast(INDEX.schema), part := revision.scratch / "part")
        revision.keep(f"{ORIGINALS}/part-{number}.parquet", part)
        yield copied.with_columns(**dict(zip(PLACE, OWN_PLACE, strict=True))).select(_MOVES.names())


def _point_at(revision: WaveRevision, holder: str, moves: pl.DataFrame) -> None:
    """Makes the wave's rows name the new places of the holder's records."""
    is_moved = col("original_wave") == holder
    revisits = revision.before.scan("index").filter(is_moved).select(*OWN_PLACE, *PLACE).collect().join(moves, PLACE)
    own = ["warc_filename", "warc_record_offset"]

    def updated(rows: pl.DataFrame, **columns: str) -> pl.DataFrame:
        new = revisits.select(*own, **columns)
        return rows.update(new.cast({name: rows.schema[name] for name in new.columns}), on=own)

    place = {"original_wave": "wave", "original_filename": "filename", "original_offset": "offset"}
    revision.edit("index", lambda rows: updated(rows, **place), where=is_moved)
    revision.edit("outcomes", lambda rows: updated(rows, revisit_of="wave"), where=col("revisit_of") == holder)
