"""Which of a shard's responses may be pages or feeds: one for each final URL, in the order of the archive."""

import sqlite3
from collections.abc import Iterator

import polars as pl

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.pages.drafts import Workspace
from crawl_pipeline.pages.extraction import Candidate, ExtractionSettings
from crawl_pipeline.parse.html import HTML_TYPES, UNKNOWN_TYPES
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.tables.wave_files import WaveFiles

_PLACE = "warc_filename", "warc_record_offset", "warc_record_length"
_ORIGINAL = "original_wave", "original_filename", "original_offset", "original_length"
_HEADERS_READ = "x-robots-tag", "link", "refresh"
_SCHEMA = """
CREATE TABLE candidates (
    url PRIMARY KEY, url_id, site, fetched_at, truncated, rank, for_items, status, file, offset, length,
    dom_file, dom_offset, dom_length
);
CREATE TABLE originals (
    file, offset, wave, original_file, original_offset, original_length, PRIMARY KEY (file, offset)
) WITHOUT ROWID;
CREATE TABLE headers (url_id, position, name, value, PRIMARY KEY (url_id, position)) WITHOUT ROWID;
"""
_ADD = """
INSERT OR REPLACE INTO candidates SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14
WHERE NOT EXISTS (SELECT 1 FROM candidates WHERE url = ?1 AND (rank, url_id) < (?6, ?2))
"""
_IN_ORDER = """
SELECT url, url_id, site, fetched_at, truncated, rank, for_items, status, wave,
    coalesce(original_file, file), coalesce(original_offset, offset), coalesce(original_length, length),
    dom_file, dom_offset, dom_length
FROM candidates LEFT JOIN originals USING (file, offset) ORDER BY 9, 10, 11
"""


def candidates_of(
    files: WaveFiles, rules: ExtractionSettings, db: sqlite3.Connection, space: Workspace
) -> Iterator[Candidate]:
    """`files` are those of one shard, and `db` is empty."""
    db.executescript(_SCHEMA)

    def load(statement: str, rows: pl.LazyFrame) -> int:
        space.check_stop()
        return db.executemany(statement, rows.collect().iter_rows()).rowcount

    for outcomes in files.parts("outcomes"):
        load(_ADD, _chosen(outcomes, rules))
    originals = (index.drop_nulls("original_wave").select(*_PLACE[:2], *_ORIGINAL) for index in files.parts("index"))
    if sum(load("INSERT INTO originals VALUES (?, ?, ?, ?, ?, ?)", rows) for rows in originals):
        for headers in files.parts("headers"):
            rows = headers.filter("final", pl.col("name").is_in(_HEADERS_READ))
            load("INSERT INTO headers VALUES (?, ?, ?, ?)", rows.select("url_id", "position", "name", "value"))

    for *row, dom_file, dom_offset, dom_length in db.execute(_IN_ORDER):
        url, url_id, site, at, truncated, rank, for_items, status, wave, file, offset, length = row
        dom = (files.keys[dom_file], dom_offset, dom_length) if dom_file else None
        if wave is None:
            key, fresh = files.keys[file], None
        else:
            key = f"{layout.published(wave)}/{file}"
            fresh = db.execute("SELECT name, value FROM headers WHERE url_id = ?", (url_id,)).fetchall()
        yield Candidate(
            url, url_id, site, at, bool(truncated), rank, bool(for_items), status, key, offset, length, fresh, dom
        )


def _chosen(outcomes: pl.LazyFrame, rules: ExtractionSettings) -> pl.LazyFrame:
    media = pl.col("content_type").fill_null("")
    readable = media.is_in([*HTML_TYPES, *UNKNOWN_TYPES, "text/plain"]) | ~media.str.contains("/")
    for_items = pl.col("kind").is_in([Kind.SEED.value, Kind.FEED.value]) & rules.items
    # Each fault outweighs all those after it. Only a site's own shard has enough of its pages to see what they repeat.
    faults = (
        ~for_items,
        pl.col("truncated"),
        pl.col("site").ne_missing(pl.col("final_site")),
        pl.col("url").ne_missing(pl.col("final_url")),
    )
    return outcomes.filter(
        pl.col("reason") == Reason.OK.value,
        pl.col("kind") != Kind.REQUISITE.value,
        ~pl.col("status").is_in([204, 205]),
        ~pl.col("soft_404").fill_null(False),
        pl.col("challenge").is_null(),
        for_items | (readable & rules.pages),
    ).select(
        *("final_url", "url_id", "final_site", pl.col("fetched_at").dt.epoch("us") / 1e6, "truncated"),
        pl.sum_horizontal(fault.cast(pl.Int32) * 2**power for power, fault in enumerate(faults[::-1])).alias("rank"),
        *(for_items.alias("for_items"), "status", *_PLACE, "dom_filename", "dom_offset", "dom_length"),
    )
