"""Reading a wave's archived responses: all its captures in turn, or one response by its URL."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx
import polars as pl
from polars import col

from crawl_pipeline.archive.capture import Capture
from crawl_pipeline.archive.reader import Place, Record
from crawl_pipeline.errors import BadInput
from crawl_pipeline.outcomes import State
from crawl_pipeline.parse.html import parse_html
from crawl_pipeline.policy.urls import InvalidUrl, canonical, without_credentials
from crawl_pipeline.report.counts import IS_REACHED, IS_SEED
from crawl_pipeline.storage.store.base import Missing
from crawl_pipeline.tables.wave_files import WaveFiles

MAX_BODY = 1_000_000_000
#: A URL that has been forgotten was reached, but points at no record.
HAS_CAPTURE = IS_REACHED & col("warc_filename").is_not_null()
#: The columns of `outcomes` that a `Capture` starts with, in its order.
_KNOWN = ("url_id", "url", "final_url", "kind", "site", "rank", "status", "truncated")


class NotCaptured(BadInput, LookupError):
    """The wave holds no response for a URL."""


def count_captures(files: WaveFiles) -> int:
    files.need_archive("read captures from")
    return int(files.scan("outcomes").select(HAS_CAPTURE.sum()).collect().item())


def captures_of(files: WaveFiles) -> Iterator[Capture]:
    """Yields every capture, in the order of the archive. Memory follows one file of `outcomes`, not the wave."""
    files.need_archive("read captures from")
    for part in files.parts("outcomes"):
        rows = files.archive.with_bodies(_reached(files, part), files.scan("index"))
        # A revisit's own record is small, and lies far from its body. So each kind is read in an order of its own.
        own = rows.drop_nulls("revisit_of").sort("warc_filename", "warc_record_offset").iter_rows(named=True)
        revisits = {row["url_id"]: record for row, record in files.archive.read_many(own, files.archive.place_of)}
        wanted = (each for row in rows.sort("key", "offset").iter_rows(named=True) for each in _places(files, row))
        records = files.archive.read_many(wanted, lambda each: each[1])
        for (row, _), body in records:
            dom = next(records)[1] if row["dom_filename"] else None
            known = [row[name] for name in _KNOWN]
            yield Capture(*known, *map(_present, (body, revisits.pop(row["url_id"], None), dom)))


def _reached(files: WaveFiles, outcomes: pl.LazyFrame) -> pl.DataFrame:
    rows = outcomes.filter(HAS_CAPTURE).select(*_KNOWN, "seed_row", "revisit_of", "^warc_.*$", "^dom_.*$").collect()
    if (found_from := rows.filter(~IS_SEED)["seed_row"].unique()).is_empty():
        return rows
    seeds = files.scan("outcomes").filter(IS_SEED, col("seed_row").is_in(found_from.implode()))
    ranks = seeds.select("seed_row", "rank").collect(engine="streaming")
    return rows.update(ranks, on="seed_row")


def _places(files: WaveFiles, row: dict[str, Any]) -> Iterator[tuple[dict[str, Any], Place]]:
    yield row, Place.of(row)
    if row["dom_filename"]:
        yield row, Place(files.keys[row["dom_filename"]], row["dom_offset"], row["dom_length"])


def _present(record: Record | None) -> Record | None:
    if record and isinstance(record.fault, Missing):
        raise record.fault
    return record


def response_for(files: WaveFiles, url: str, limit: int) -> httpx.Response:
    """Returns a URL's capture as an httpx response, with up to `limit` bytes of decoded body."""
    files.need_archive("read a response from")
    row = _find(files, url)
    stored = files.archive.response(row)
    content = stored.content(limit)
    extensions = {
        "url": row["url"],
        "fetched_at": row["fetch_time"],
        "truncated": content.cut or row["content_truncated"] is not None,
        "revisit_of": row["original_wave"],
    }

    def encoding(body: bytes) -> str:
        return parse_html(body, row["content_mime_type"], row["url"]).encoding

    response = httpx.Response(stored.status, content=content.data, extensions=extensions, default_encoding=encoding)
    # Set afterwards, or httpx would undo the Content-Encoding a second time.
    headers = [(name.encode(), value.encode()) for name, value in stored.headers]
    response.headers = httpx.Headers(headers, encoding="utf-8")
    with suppress(httpx.InvalidURL, ValueError):  # httpx refuses some URLs that browsers ask for
        response.request = httpx.Request("GET", row["url"])
    return response


def _find(files: WaveFiles, url: str) -> dict[str, Any]:
    """Finds the `index` row of the URL's final response or, if it has no outcome, of its own last capture."""
    spellings = [url]
    with suppress(InvalidUrl):
        spellings.append(canonical(url if "://" in url else f"https://{url}").href)
    index = files.scan("index")
    outcomes = (
        files.outcomes()
        .filter(col("url").is_in(spellings) | (col("input") == url))
        .sort(col("state") != State.DONE.value, col("warc_filename").is_null(), "url_id")
        .head(1)
        .collect()
        .to_dicts()
    )
    if outcomes and outcomes[0]["forgotten"]:
        raise NotCaptured(f"Wave {files.wave} no longer has {without_credentials(url)[:200]}: its site was forgotten.")
    if outcomes and outcomes[0]["warc_filename"]:
        found = index.filter(**{name: outcomes[0][name] for name in ("warc_filename", "warc_record_offset")})
    else:
        found = index.filter(col("url").is_in(spellings)).sort("fetch_time")
    if rows := found.select(pl.all().last()).drop_nulls("url").collect().to_dicts():
        return rows[0]
    why = f"its reason is {outcomes[0]['reason']}" if outcomes else "it was not part of the crawl"
    raise NotCaptured(f"Wave {files.wave} has no response for {without_credentials(url)[:200]}: {why}.")
