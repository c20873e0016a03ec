"""The records that a wave's revisits stand for, read from the waves that hold them."""

from collections.abc import Iterator

import polars as pl
from polars import col

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.store.base import Writer
from crawl_pipeline.tables.wave_files import WaveFiles

IS_REVISIT = col("original_wave").is_not_null()
#: With `original_wave`, these columns of `index` tell one original from another.
PLACE = ["original_filename", "original_offset"]
#: The same of a row's own record.
OWN_PLACE = [col("warc_filename"), col("warc_record_offset").cast(pl.Int64)]


def wanted_originals(files: WaveFiles, holder: str | None = None) -> pl.DataFrame:
    """Gives the wave, `PLACE` and length of each original, or of those that one wave holds."""
    revisits = files.scan("index").filter(IS_REVISIT if holder is None else col("original_wave") == holder)
    return revisits.select("original_wave", *PLACE, "original_length").unique().collect(engine="streaming")


def copy_originals(holder: WaveFiles, wanted: pl.DataFrame, warc: Writer) -> Iterator[pl.DataFrame]:
    """Appends the `wanted` records to a WARC file. Yields their rows, with the offset that each was `copied_to`."""
    archive, found = holder.archive, 0
    for part in holder.records():
        rows = part.join(wanted.lazy(), left_on=OWN_PLACE, right_on=PLACE, how="semi").sort(OWN_PLACE).collect()
        offsets = []
        for _, record in archive.read_many(rows.select("^warc_.*$").iter_rows(named=True), archive.place_of):
            offsets.append(warc.size)
            warc.write(record.member())
        found += rows.height
        yield rows.with_columns(copied_to=pl.Series(offsets, dtype=pl.Int64))
    if found != wanted.height:
        raise OwnFault(f"Revisits refer to records that wave {holder.wave} does not have. `verify` names the files.")
