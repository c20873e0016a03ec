"""The CDXJ index that replay tools read: `index` as sorted lines, each starting with its URL's sort key."""

import heapq
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote_to_bytes

import polars as pl

from crawl_pipeline.policy.urls import Url

_WWW = re.compile(r"^www\d*\.")
_PLAIN = re.compile(r"(?:/[\w~-][\w.~-]*)*/?", re.ASCII)
_KEPT = "".join(chr(code) for code in range(0x21, 0x7F) if chr(code) not in "#%")
_SESSION_IN_PATH = [
    re.compile(rf"^(.*/)\({session}\)/([^?]+\.aspx.*)$") for session in (r"(?:[a-z]\([0-9a-z]{24}\))+", "[0-9a-z]{24}")
]
_SESSION_IN_QUERY = [
    re.compile(rf"^(.*)(?:{session})(?:&(.*))?$")
    for session in (
        "jsessionid=[0-9a-z]{32}",
        "phpsessid=[0-9a-z]{32}",
        "sid=[0-9a-z]{32}",
        "aspsessionid[a-z]{8}=[a-z]{24}",
        "cfid=[^&]+&cftoken=[^&]+",
    )
]

_MERGED_AT_ONCE = 64


def cdxj_lines(index: pl.DataFrame) -> pl.Series:
    """Formats rows of `index`. File names are without their folder, as pywb and WACZ expect."""
    mime = pl.col("content_mime_type").fill_null("unk")
    fields = pl.struct(
        url="url",
        mime=pl.when(pl.col("original_wave").is_null()).then(mime).otherwise(pl.lit("warc/revisit")),
        status=pl.col("fetch_status").cast(pl.String),
        digest="sha1:" + pl.col("content_digest"),
        length=pl.col("warc_record_length").cast(pl.String),
        offset=pl.col("warc_record_offset").cast(pl.String),
        filename=pl.col("warc_filename").str.strip_prefix("warc/"),
    )
    parts = pl.col("url_surtkey"), pl.col("fetch_time").dt.strftime("%Y%m%d%H%M%S"), fields.struct.json_encode()
    return index.select(pl.concat_str(*parts, separator=" ")).to_series()


def under_both_keys(index: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns rows of `index`, and again under ReplayWeb.page's sort key those for which it differs from pywb's.

    That viewer keeps a URL's escapes, last slash and session ids, and so would look in another block of the index.
    """
    host, path = pl.col("url_surtkey").str.extract(r"^(.*?\))/"), pl.col("url_path").str.to_lowercase()
    pairs = pl.col("url_query").replace("", None).str.to_lowercase().str.split("&")
    key = pl.concat_str(host, path, "?" + pairs.list.sort().list.join("&"), ignore_nulls=True)
    return index, index.filter(key != pl.col("url_surtkey")).with_columns(url_surtkey=key)


def sorted_lines(batches: Iterable[pl.Series], scratch: Path) -> Iterator[bytes]:
    """Sorts any number of lines by their bytes, with one batch in memory at a time."""
    names, runs = (scratch / f"run-{number}" for number in count()), []
    for batch in batches:
        runs.append(next(names))
        batch.sort().to_frame().write_csv(runs[-1], include_header=False, quote_style="never")
    while len(runs) > _MERGED_AT_ONCE:
        with (merged := next(names)).open("wb") as file:
            file.writelines(_merge(runs[:_MERGED_AT_ONCE]))
        runs = [*runs[_MERGED_AT_ONCE:], merged]
    yield from _merge(runs)


def _merge(runs: list[Path]) -> Iterator[bytes]:
    with ExitStack() as stack:
        yield from heapq.merge(*(stack.enter_context(run.open("rb")) for run in runs))
    for run in runs:
        run.unlink()


def surt(url: Url) -> str:
    """Returns the sort key under which replay tools look a URL up."""
    host = ",".join(reversed(_WWW.sub("", url.host.replace("..", ".").strip(".")).split(".")))
    port = f":{url.port}" if url.authority != url.hostname else ""
    if _PLAIN.fullmatch(url.target):
        return f"{host}{port}){url.target.lower().removesuffix('/') or '/'}"
    path, _, query = url.target.partition("?")
    query = _query(query)
    return f"{host}{port}){_path(path)}{'?' if query else ''}{query}"


def _path(path: str) -> str:
    kept: list[str] = []
    for segment in _escaped_once(path).split("/")[1:]:
        if segment == ".." and kept:
            kept.pop()
        elif segment != ".":
            kept.append(segment)
    path = "/" + "/".join(filter(None, kept))
    for session in _SESSION_IN_PATH:
        path = session.sub(r"\1\2", path)
    return path


def _query(query: str) -> str:
    query = _escaped_once(query)
    for session in _SESSION_IN_QUERY:
        query = session.sub(r"\1\2", query)
    return "&".join(sorted(query.split("&"), key=lambda pair: pair.split("=", 1)))


def _escaped_once(text: str) -> str:
    data = text.encode()
    while (unescaped := unquote_to_bytes(data)) != data:
        data = unescaped
    return quote_from_bytes(data, _KEPT).lower()
