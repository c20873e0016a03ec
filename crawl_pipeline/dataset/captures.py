"""One archived response, found by its URL."""

from contextlib import suppress
from typing import Any

import httpx
import polars as pl
from polars import col

from crawl_pipeline.errors import BadInput
from crawl_pipeline.outcomes import State
from crawl_pipeline.parse.html import parse_html
from crawl_pipeline.policy.urls import InvalidUrl, canonical, without_credentials
from crawl_pipeline.tables.wave_files import WaveFiles

MAX_BODY = 1_000_000_000


class NotCaptured(BadInput, LookupError):
    """The wave holds no response for a URL."""


def response_for(files: WaveFiles, url: str, limit: int) -> httpx.Response:
    """Returns a URL's capture as an httpx response, with up to `limit` bytes of decoded body."""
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
