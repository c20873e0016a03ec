"""Which of a shard's responses may be pages or feeds: one for each final URL, in the order of the archive."""

import sqlite3
from collections.abc import Iterator

import msgspec
import polars as pl

from crawl_pipeline.archive.reader import Place
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.pages.drafts import Workspace
from crawl_pipeline.pages.extraction import Candidate, ExtractionSettings
from crawl_pipeline.parse import reservations
from crawl_pipeline.parse.html import HTML_TYPES, UNKNOWN_TYPES
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.tables.wave_files import WaveFiles

_HEADERS_READ = "link", "refresh", *reservations.HEADERS
_SCHEMA = """
CREATE TABLE candidates (
    url PRIMARY KEY, url_id, site, fetched_at, truncated, rank, for_items, revisit_of, key, offset, length,
    dom_filename, dom_offset, dom_length
);
CREATE TABLE headers (url_id, position, name, value, PRIMARY KEY (url_id, position)) WITHOUT ROWID;
"""
_HEADERS_OF = "SELECT name, value FROM headers WHERE url_id = ?"
_UNLESS_BEATEN = "WHERE NOT EXISTS (SELECT 1 FROM candidates WHERE url = :url AND (rank, url_id) < (:rank, :url_id))"


def candidates_of(
    files: WaveFiles, rules: ExtractionSettings, db: sqlite3.Connection, space: Workspace
) -> Iterator[Candidate]:
    """Sorts the candidates of one shard's `files` on disk, in `db`, which must be empty."""
    db.executescript(_SCHEMA)

    def load(table: str, rows: pl.DataFrame, condition: str = "") -> None:
        space.check_stop()
        names, values = ", ".join(rows.columns), ", ".join(f":{name}" for name in rows.columns)
        statement = f"INSERT OR REPLACE INTO {table} ({names}) SELECT {values} {condition}"
        db.executemany(statement, rows.iter_rows(named=True))

    for outcomes in files.parts("outcomes"):
        rows = files.archive.with_bodies(_chosen(outcomes, rules).collect(), files.scan("index"))
        load("candidates", rows.drop("^warc_.*$"), _UNLESS_BEATEN)
    if db.execute("SELECT 1 FROM candidates WHERE revisit_of NOT NULL").fetchone():
        for headers in files.parts("headers"):
            wanted = headers.filter("final", pl.col("name").is_in(_HEADERS_READ))
            load("headers", wanted.select("url_id", "position", "name", "value").collect())

    in_order = db.execute("SELECT * FROM candidates ORDER BY revisit_of, key, offset")
    in_order.row_factory = sqlite3.Row
    for row in in_order:
        fields = {**row, "body": Place.of(row)}
        if row["dom_filename"]:
            fields["dom"] = Place(files.keys[row["dom_filename"]], row["dom_offset"], row["dom_length"])
        if row["revisit_of"]:
            fields["revisit_headers"] = db.execute(_HEADERS_OF, [row["url_id"]]).fetchall()
        yield msgspec.convert(fields, Candidate, strict=False)  # SQLite has no booleans


def _chosen(outcomes: pl.LazyFrame, rules: ExtractionSettings) -> pl.LazyFrame:
    media = pl.col("content_type").fill_null("")
    readable = media.is_in([*HTML_TYPES, *UNKNOWN_TYPES, "text/plain"]) | ~media.str.contains("/")
    for_items = pl.col("kind").is_in([Kind.SEED.value, Kind.FEED.value]) & rules.items
    # A link to a URL that is queued as a path gets no row, so that page would be missing from its site.
    stands_for_a_page = media.is_in(list(HTML_TYPES)) & rules.follows_links
    # Each fault outweighs all those after it. Only a site's own shard has enough of its pages to see what they repeat.
    faults = (
        ~for_items,
        pl.col("truncated"),
        pl.col("site").ne_missing(pl.col("final_site")),
        pl.col("url").ne_missing(pl.col("final_url")),
    )
    return outcomes.filter(
        pl.col("reason") == Reason.OK.value,
        pl.col("warc_filename").is_not_null(),  # or else it has been forgotten
        pl.col("kind") != Kind.REQUISITE.value,
        (pl.col("kind") != Kind.PATH.value) | stands_for_a_page,
        ~pl.col("status").is_in([204, 205]),
        ~pl.col("soft_404").fill_null(False),
        pl.col("challenge").is_null(),
        for_items | (readable & rules.pages),
    ).select(
        pl.col("url_id", "truncated", "revisit_of", "^warc_.*$", "^dom_.*$"),
        url="final_url",
        site="final_site",
        fetched_at=pl.col("fetched_at").dt.epoch("us") / 1e6,
        rank=pl.sum_horizontal(fault.cast(pl.Int32) * 2**power for power, fault in enumerate(faults[::-1])),
        for_items=for_items,
    )
