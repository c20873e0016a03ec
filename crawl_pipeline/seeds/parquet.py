"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from crawl_pipeline.seeds.layout import HEAD_ROWS, find_layout
from crawl_pipeline.seeds.limits import Unreadable, check_columns, check_rows, check_size
from crawl_pipeline.seeds.tables import CellTable

_BATCH_CELLS = 200_000


def read_parquet(file: Path, column: int | str | None) -> CellTable:
    with _polars_faults():
        scan = pl.scan_parquet(file.absolute(), glob=False, hive_partitioning=False)
        schema = scan.collect_schema()
        check_columns(len(schema))
        rows = scan.select(pl.len()).collect().item()
        check_rows(rows)
        check_size(rows, packed=file.stat().st_size)
        texts = scan.select(_as_text(pl.nth(at), kind).alias(str(at)) for at, kind in enumerate(schema.dtypes()))
        head = texts.head(HEAD_ROWS).select(pl.all().fill_null("").str.head(2000)).collect()
    layout = find_layout([schema.names(), *map(list, head.rows())], column, starts_with_header=True)
    return CellTable("Parquet", layout, _batches(texts, len(schema), file.stat().st_size), has_comments=False)


def _batches(texts: pl.LazyFrame, width: int, packed: int) -> Iterator[pl.DataFrame]:
    size = 0
    with _polars_faults():
        for batch in texts.collect_batches(chunk_size=_BATCH_CELLS // width):
            # Values from a dictionary share memory until they are changed, so they are measured first.
            size += sum(batch.select(pl.all().str.len_bytes().cast(pl.Int64).sum()).row(0))
            check_size(size, packed=packed)
            yield batch


def _as_text(cell: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if kind.is_nested():
        return pl.struct(cell.alias("v")).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    if kind == pl.Binary:  # Some writers do not mark their text as such.
        return cell.map_elements(lambda value: value.decode(errors="replace"), pl.String)
    return cell.dt.to_string("iso") if kind == pl.Duration else cell.cast(pl.String, strict=False)


@contextmanager
def _polars_faults() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise Unreadable(f"the Parquet file is damaged or unusual ({str(error).splitlines()[0][:200]!r})") from None
