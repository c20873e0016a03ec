"""The tables that are files in a wave's folder."""

from crawl_pipeline.tables.schemas.connections import CONNECTION_TABLES
from crawl_pipeline.tables.schemas.content import CONTENT_TABLES
from crawl_pipeline.tables.schemas.crawl import CRAWL_TABLES
from crawl_pipeline.tables.schemas.rendering import RENDERING_TABLES

TABLES = {each.name: each for each in (*CRAWL_TABLES, *CONNECTION_TABLES, *CONTENT_TABLES, *RENDERING_TABLES)}
