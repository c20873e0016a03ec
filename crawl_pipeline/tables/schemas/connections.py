"""The tables of what the connections showed."""

from crawl_pipeline.tables.schemas.table import Table

CONNECTION_TABLES: tuple[Table, ...] = ()
