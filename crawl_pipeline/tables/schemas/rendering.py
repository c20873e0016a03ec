"""The tables of what rendered pages did."""

from crawl_pipeline.tables.schemas.table import Table

RENDERING_TABLES: tuple[Table, ...] = ()
