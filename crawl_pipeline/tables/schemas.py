"""A wave's tables: the name, type and meaning of every column."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import polars as pl

TEXT, INT, BIG, FLAG, SECONDS = pl.String(), pl.Int32(), pl.Int64(), pl.Boolean(), pl.Float64()
TIME = pl.Datetime("us", "UTC")


_URL = (
    ("url_id", BIG, "The URL's key within the wave; joins `outcomes`, `attempts` and `headers`."),
    ("seed_row", BIG, "The entry of the seed list, from 1. For a discovered URL, the seed that it came from."),
    ("url", TEXT, "The canonical URL. Null for an invalid seed."),
)


class Column(NamedTuple):
    name: str
    type: pl.DataType
    meaning: str


@dataclass(frozen=True)
class Table:
    """A table's name and columns. The reference page and Dagster's metadata are made from these descriptions."""

    name: str
    row: str  #: what one row is
    columns: tuple[Column, ...]

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: column.type for column in self.columns})

    @cached_property
    def new_row(self) -> type[Any]:
        """Makes a row from values by column name. A column that is left out is null, and an unknown one an error."""
        fields = [(column.name, Any, None) for column in self.columns]
        return msgspec.defstruct(self.name, fields, kw_only=True, gc=False)


def table(name: str, row: str, *columns: tuple[str, pl.DataType, str]) -> Table:
    return Table(name, row, tuple(Column(*column) for column in columns))


OUTCOMES = table(
    "outcomes",
    "One row per seed row and per in-scope URL discovered, fetched or not.",
    *_URL,
    ("rank", BIG, "The seed's rank, if the list has ranks. Null if discovered."),
    ("input", TEXT, "The seed as typed, less any credentials. Null if discovered."),
    ("kind", TEXT, "`seed`, `path`, `page`, `file`, `requisite` or `feed`."),
    ("label", TEXT, "For a path, which of the study's `paths`. For a file or requisite, its kind."),
    ("site", TEXT, "The registered domain or address."),
    ("shard", INT, "The shard that had the URL, from 0."),
    ("scope", TEXT, "The scope whose limits applied, in site and feed mode."),
    ("depth", INT, "Links from the seed."),
    ("referrer", TEXT, "The linking page's URL after redirects."),
    ("link_text", TEXT, "The text of that link."),
    ("sitemap_lastmod", TIME, "If a sitemap was the first to name it: its `lastmod`."),
    ("sitemap_changefreq", TEXT, "And its `changefreq`."),
    ("seed_columns", TEXT, "The seed's other columns, as a JSON object."),
    ("state", TEXT, "`done`, `failed` or `skipped`."),
    ("reason", TEXT, "Why it ended so."),
    ("detail", TEXT, "The cause in words."),
    ("attempts", INT, "Attempts made."),
    ("status", INT, "The status of the last attempt's last response. Null if nothing answered."),
    ("final_url", TEXT, "The URL of that response."),
    ("final_site", TEXT, "Its site."),
    ("content_type", TEXT, "Its media type, in lower case and without parameters."),
    ("size", BIG, "Its body in bytes, de-chunked but not decompressed."),
    ("content_digest", TEXT, "Base32 SHA-1 of those bytes."),
    ("fetched_at", TIME, "When that response was asked for or, without one, when the last attempt began."),
    ("truncated", FLAG, "Whether the archive holds only the start of the body."),
    ("warc_filename", TEXT, "The WARC file of that response, relative to the wave's folder."),
    ("warc_record_offset", BIG, "Where its gzip member starts."),
    ("warc_record_length", BIG, "The member's length."),
    ("revisit_of", TEXT, "If the record is a revisit: the wave that holds the body."),
    ("variant", TEXT, "For a bare domain, the spelling that answered."),
    ("https_failure", TEXT, "If that was `http://`: why `https://` had failed."),
    ("tls_problem", TEXT, "The fault that `network.insecure_tls` overlooked, on any hop."),
    ("soft_404", FLAG, "For a path that was reached: whether it is a catch-all page. Null if that is not known."),
    ("challenge", TEXT, "The kind of bot challenge that was served in place of the page, whatever its status."),
    ("noindex", FLAG, "In site and feed mode: whether the page asks not to be indexed."),
    ("nofollow", FLAG, "In site and feed mode: whether it asks that its links are not followed."),
    ("canonical_url", TEXT, "In site and feed mode: its `rel=canonical`."),
    ("render_reason", TEXT, "Why the page was given to the browser."),
    ("render_error", TEXT, "Why the browser could not render it."),
    ("dom_filename", TEXT, "The WARC file of the rendered DOM's conversion record."),
    ("dom_offset", BIG, "Its offset."),
    ("dom_length", BIG, "Its length."),
    ("screenshot_filename", TEXT, "The WARC file of the screenshot's resource record."),
    ("screenshot_offset", BIG, "Its offset."),
    ("screenshot_length", BIG, "Its length."),
    ("chain_repaired", FLAG, "Whether a missing intermediate certificate had to be fetched, on any hop."),
    ("forwards_to", TEXT, "If the last response is an almost empty page that forwards at once: where to."),
    ("parked", TEXT, "If it is the page of a parked domain: the service that parks it or offers it for sale."),
    ("retry_cancelled", FLAG, "Whether it failed, and the wave was closed before the retry that it was due."),
)

ATTEMPTS = table(
    "attempts",
    "One row per finished attempt. Addresses, TLS and times other than `dns_time` are those of its last response.",
    *_URL,
    ("shard", INT, "The shard, from 0."),
    ("pass", INT, "Which of the URL's attempts this is, from 1."),
    ("reason", TEXT, "How it ended."),
    ("detail", TEXT, "The cause in words."),
    ("worker", TEXT, "The host and process that finished it."),
    ("started_at", TIME, "When it was taken from the queue. It may have waited for its host after that."),
    ("finished_at", TIME, "When it ended."),
    ("timeout", SECONDS, "The seconds that each of its requests was allowed."),
    ("status", INT, "The last status."),
    ("final_url", TEXT, "The last URL that answered."),
    ("hops", INT, "Responses received, redirects included."),
    ("size", BIG, "The last body, in bytes."),
    ("dns_time", SECONDS, "Seconds in successful lookups. Null if all were cached."),
    ("dns_recheck", TEXT, "If an `nxdomain` was checked again: what the second lookup said."),
    ("challenge", TEXT, "The kind of bot challenge that was served."),
    ("render_error", TEXT, "Why the browser could not render the page."),
    ("address", TEXT, "The server's IP address. Null through a proxy."),
    ("connect_time", SECONDS, "Seconds to connect. Null if an earlier attempt had opened the connection."),
    ("tls_time", SECONDS, "Seconds in the TLS handshake."),
    ("first_byte_time", SECONDS, "Seconds from the request to the first byte."),
    ("total_time", SECONDS, "Seconds that the request took, connecting included if it had to."),
    ("tls_version", TEXT, "Such as `TLSv1.3`."),
    ("tls_issuer", TEXT, "Who issued the certificate."),
    ("tls_expires_at", TIME, "When the certificate expires."),
)

HEADERS = table(
    "headers",
    "One row per response header of every hop of each URL's last attempt, repeats included.",
    *_URL,
    ("hop", INT, "The response's place in the chain of redirects, from 0."),
    ("hop_url", TEXT, "The URL that sent the header."),
    ("status", INT, "The response's status."),
    ("final", FLAG, "Whether this is the last hop."),
    ("position", INT, "The header's place in the response, from 0."),
    ("name", TEXT, "In lower case. The archive has it as sent."),
    ("value", TEXT, "As sent."),
    ("inherited", FLAG, "Whether it comes from the original capture, because the response was a 304."),
)

INDEX = table(
    "index",
    "One row per response or revisit record, with the names and types of Common Crawl's columnar index.",
    ("url_surtkey", TEXT, "The URL's sort key."),
    ("url", TEXT, "The record's `WARC-Target-URI`."),
    ("url_host_name", TEXT, "The host."),
    ("url_host_tld", TEXT, "Its last label. This and the parts below are null for an address."),
    ("url_host_2nd_last_part", TEXT, "Its second label from the end."),
    ("url_host_3rd_last_part", TEXT, "The third."),
    ("url_host_4th_last_part", TEXT, "The fourth."),
    ("url_host_5th_last_part", TEXT, "The fifth."),
    ("url_host_registry_suffix", TEXT, "The public suffix, without the list's private section."),
    ("url_host_registered_domain", TEXT, "That suffix and one more label."),
    ("url_host_private_suffix", TEXT, "The public suffix, with the private section."),
    ("url_host_private_domain", TEXT, "That suffix and one more label: the site."),
    ("url_host_name_reversed", TEXT, "The host's labels, last first."),
    ("url_protocol", TEXT, "`http` or `https`."),
    ("url_port", INT, "Null for the default port."),
    ("url_path", TEXT, "The path."),
    ("url_query", TEXT, "The query, without `?`."),
    ("fetch_time", TIME, "When the request began."),
    ("fetch_status", pl.Int16(), "The status."),
    ("fetch_redirect", TEXT, "Where a redirect leads."),
    ("content_digest", TEXT, "Base32 SHA-1 of the body, after de-chunking and before decompression."),
    ("content_mime_type", TEXT, "The media type that was sent."),
    ("content_mime_detected", TEXT, "Always null."),
    ("content_charset", TEXT, "The charset in the Content-Type header."),
    ("content_languages", TEXT, "Always null; see `pages`."),
    ("content_truncated", TEXT, "`length`, `time` or `disconnect`, if the body is partial."),
    ("warc_filename", TEXT, "Relative to the wave's folder."),
    ("warc_record_offset", INT, "Where the record's gzip member starts."),
    ("warc_record_length", INT, "The member's length."),
    ("warc_segment", TEXT, "The shard, as text."),
    ("crawl", TEXT, "The wave."),
    ("subset", TEXT, "`robotstxt`; `warc` for other successful responses; `crawldiagnostics` for the rest."),
    (
        "role",
        TEXT,
        "Why it was asked for: a `kind` of `outcomes`, `robots`, `sitemap`, `issuer`, `probe` or `subresource`. "
        "Or `refused`, if it was asked for again after its address had rested.",
    ),
    ("fetch_seconds", SECONDS, "From `fetch_time` to the last byte."),
    ("content_size", BIG, "The body in bytes, de-chunked but not decompressed."),
    ("warc_record_id", TEXT, "The record's `WARC-Record-ID`."),
    ("original_wave", TEXT, "For a revisit record: the wave that holds the body."),
    ("original_filename", TEXT, "The original record's file, relative to that wave's folder."),
    ("original_record_id", TEXT, "Its `WARC-Record-ID`."),
    ("original_time", TIME, "When it was fetched."),
    ("original_offset", BIG, "Its offset."),
    ("original_length", BIG, "Its length."),
)

UNANSWERED = table(
    "unanswered",
    "One row per request that got no response head, whatever it was for. With `index`, these are all of a wave's.",
    ("url", TEXT, "What was asked for."),
    ("site", TEXT, "Its site."),
    ("time", TIME, "When the request began."),
    ("sent", FLAG, "False if it failed in connecting or in the TLS handshake, so that the server never saw the URL."),
    ("reason", TEXT, "How it ended."),
    ("detail", TEXT, "The cause in words."),
)

PAGES = table(
    "pages",
    "With `extract`: one row per distinct page that was reached.",
    ("url", TEXT, "The page's URL after redirects; joins `outcomes.final_url`."),
    ("url_id", BIG, "The outcome that it was read from."),
    ("site", TEXT, "The site of `url`."),
    ("fetched_at", TIME, "When it was asked for."),
    ("title", TEXT, "Its title."),
    ("text", TEXT, "Its main content, with a blank line between headings and paragraphs. Null if `noindex`."),
    ("language", TEXT, "ISO 639-1, or null if unsure."),
    ("json_ld", pl.List(TEXT), "Its schema.org JSON-LD scripts, each as valid JSON. Empty if `noindex`."),
    ("duplicate_group", TEXT, "Equal for exact and near copies across the wave. Never null."),
    ("noindex", FLAG, "Whether the page asks not to be indexed, in a meta tag or `X-Robots-Tag`."),
    ("inherited", FLAG, "Whether it was read from an earlier wave's capture, because this one is a revisit."),
    ("truncated", FLAG, "Whether its body, text or links went past a limit, so that only their start was read."),
)

LINKS = table(
    "links",
    "With `extract`: one row per distinct target and kind of link on each page, in scope or not.",
    ("source", TEXT, "The linking page's URL after redirects."),
    ("target", TEXT, "The canonical URL that it leads to."),
    ("text", TEXT, "The link's text."),
    ("kind", TEXT, "`link`, `frame`, `refresh`, `canonical`, `feed`, or the kind of requisite."),
    ("nofollow", FLAG, "Whether the link or its page says `nofollow`."),
    ("inherited", FLAG, "As in `pages`."),
)

SITES = table(
    "sites",
    "In site and feed mode, and with `requisites`: one row per scope.",
    ("scope", TEXT, "The host, site or path prefix; joins `outcomes.scope`."),
    ("site", TEXT, "The site of its seed."),
    ("seed_row", BIG, "Its first seed."),
    ("pages", BIG, "URLs attempted, requisites and `paths` aside."),
    ("reached", BIG, "Those that ended `ok`."),
    ("seconds", SECONDS, "The time that counted against `limits.time_per_site`."),
    ("stopped_by", TEXT, "A key of `limits`; `exhausted` if none was met; `closed` if the wave was closed first."),
    ("remaining", BIG, "The `over_budget` and `not_attempted` outcomes, requisites aside, plus `past_queue_limit`."),
    ("remaining_pages", BIG, "Of those, the ones that look like pages."),
    ("remaining_files", BIG, "And the ones that look like files."),
    ("past_queue_limit", BIG, "Distinct URLs that were counted but not stored."),
    ("files", BIG, "Files that were cited and not fetched."),
    ("traps", BIG, "URLs that were dropped as traps."),
    ("sitemaps", BIG, "Sitemap files that were read."),
    ("requisites", BIG, "Requisites that its pages were the first to need."),
    ("requisites_missing", BIG, "Of those, the ones that are not in the archive."),
    ("requisites_truncated", BIG, "And the ones that are there only in part."),
)

ITEMS = table(
    "items",
    "In feed mode: one row per item of each feed that was reached.",
    ("feed", TEXT, "The feed's URL after redirects."),
    ("id", TEXT, "The item's own identifier; failing that its URL, or a digest."),
    ("url", TEXT, "Its canonical URL; joins `outcomes.url`."),
    ("title", TEXT, "Its title."),
    ("author", TEXT, "Its author."),
    ("published", TIME, "When it was published."),
    ("updated", TIME, "When it was last changed."),
    ("content", TEXT, "Its content as the feed gives it, usually HTML."),
    ("inherited", FLAG, "As in `pages`."),
)


TABLES = {each.name: each for each in (OUTCOMES, ATTEMPTS, HEADERS, INDEX, UNANSWERED, PAGES, LINKS, SITES, ITEMS)}
