"""One archived response, found by its URL."""

from contextlib import suppress
from typing import Any

import httpx
import polars as pl
from polars import col

from crawl_pipeline.errors import BadInput
from crawl_pipeline.net.headers import Fields
from crawl_pipeline.outcomes import State
from crawl_pipeline.parse.html import parse_html
from crawl_pipeline.policy.urls import InvalidUrl, canonical, without_credentials
from crawl_pipeline.tables.wave_files import WaveFiles

MAX_BODY = 1_000_000_000
#: In a 304, these describe its own empty body (RFC 9111, 3.2).
_FRAMING = ("content-length", "content-encoding", "transfer-encoding", "content-range")


class NotCaptured(BadInput, LookupError):
    """The wave holds no response for a URL."""


def response_for(files: WaveFiles, url: str, limit: int) -> httpx.Response:
    row = _find(files, url)
    own = files.response(row)
    original = files.payload(row) if row["original_wave"] else own
    content = original.content(limit)
    status, headers = own.status, own.headers
    if status == 304 and original is not own:
        status, headers = original.status, _freshened(original.headers, own.headers)
    extensions = {
        "url": row["url"],
        "fetched_at": row["fetch_time"],
        "truncated": content.cut or row["content_truncated"] is not None,
        "revisit_of": row["original_wave"],
    }

    def encoding(body: bytes) -> str:
        return parse_html(body, row["content_mime_type"], row["url"]).encoding

    response = httpx.Response(status, content=content.data, extensions=extensions, default_encoding=encoding)
    # Set afterwards, or httpx would undo the Content-Encoding a second time.
    response.headers = httpx.Headers([(name.encode(), value.encode()) for name, value in headers], encoding="utf-8")
    with suppress(httpx.InvalidURL, ValueError):  # httpx refuses some URLs that browsers ask for
        response.request = httpx.Request("GET", row["url"])
    return response


def _find(files: WaveFiles, url: str) -> dict[str, Any]:
    """The `index` row of the URL's final response or, if it has no outcome, of its own last capture."""
    spellings = [url]
    with suppress(InvalidUrl):
        spellings.append(canonical(url if "://" in url else f"https://{url}").href)
    index = files.scan("index")
    outcomes = (
        files.scan("outcomes")
        .filter(col("url").is_in(spellings) | (col("input") == url))
        .sort(col("state") != State.DONE.value, col("warc_filename").is_null(), "url_id")
        .head(1)
        .collect()
        .to_dicts()
    )
    if outcomes and outcomes[0]["warc_filename"]:
        found = index.filter(**{name: outcomes[0][name] for name in ("warc_filename", "warc_record_offset")})
    else:
        found = index.filter(col("url").is_in(spellings)).sort("fetch_time")
    if rows := found.select(pl.all().last()).drop_nulls("url").collect().to_dicts():
        return rows[0]
    why = f"its reason is {outcomes[0]['reason']}" if outcomes else "it was not part of the crawl"
    raise NotCaptured(f"Wave {files.wave} has no response for {without_credentials(url)[:200]}: {why}.")


def _freshened(stored: Fields, newer: Fields) -> Fields:
    fresh = [(name, value) for name, value in newer if name.lower() not in _FRAMING]
    replaced = {name.lower() for name, _ in fresh}
    return Fields.of([(name, value) for name, value in stored if name.lower() not in replaced] + fresh)
