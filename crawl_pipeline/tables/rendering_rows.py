"""The rows of what a rendered page did."""

from collections.abc import Mapping

from crawl_pipeline.storage.ledger.changes import Attempted
from crawl_pipeline.tables.writing import TableWriter


def add_rendering_rows(parts: Mapping[str, TableWriter], url_id: int, attempt: Attempted) -> None:
    """Adds the rows of a URL's last attempt."""
