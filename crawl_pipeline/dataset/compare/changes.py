"""The rows of `changes`.

The waves are dealt to piles by URL and paired. Then the records whose digests differ are read, each WARC file from
start to end, and what was read is dealt back to the piles. Only one pile is in memory at a time.
"""

import hashlib
import io
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl
from polars import col

from crawl_pipeline.archive.reader import block_of, records_in
from crawl_pipeline.dataset.compare.results import CHANGES, ChangeKind
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net.content import StoredResponse, read_response
from crawl_pipeline.outcomes import State
from crawl_pipeline.parse.blocks import main_blocks
from crawl_pipeline.parse.html import is_html, parse_html
from crawl_pipeline.policy.media import media_type
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.tables.bins import Bins, by_hash
from crawl_pipeline.tables.wave_files import WaveFiles, members

_KEPT = ("url", "url_id", "site", "kind", "rank", "state", "reason", "status", "final_url", "truncated")
_ENCODING = "content-encoding"
_BEST_FIRST = pl.Enum([State.DONE.value, State.FAILED.value, State.SKIPPED.value])

MAX_DECODED = 64_000_000
DIGESTS = pl.Schema({"body": pl.Binary(), "read_text": pl.Binary()})

#: Whether a column of media types may be of something that has main text. `_text` looks at the bytes too.
TEXT_TYPES = r"^(text/html|application/xhtml\+xml|text/plain|[^/]*|.*/unknown|\*/\*)$"

URLS_PER_BIN = 50_000
_SIDES = ("before", "after")

_DONE = {side: col(f"state_{side}").eq_missing(State.DONE.value) for side in _SIDES}
_TRIED = {side: col(f"state_{side}").fill_null(State.SKIPPED.value) != State.SKIPPED.value for side in _SIDES}
_REACHED = _DONE["before"] & _DONE["after"]
_SAME_BYTES = col("content_digest_before").eq_missing(col("content_digest_after"))
_MAY_HAVE_TEXT = pl.any_horizontal(col(f"content_type_{s}").fill_null("").str.contains(TEXT_TYPES) for s in _SIDES)
_IN_PAGES = col("text_before").is_not_null() & col("text_after").is_not_null()


class WaveSide:
    def __init__(self, files: WaveFiles, headers: Sequence[str], piles: int, scratch: Path) -> None:
        self.files = files
        self._chosen, self._count = list(headers), piles
        self._outcomes, self._headers = Bins(scratch), Bins(scratch)

    def deal(self, check_stop: Callable[[], None], *, with_pages: bool) -> None:
        pile = by_hash("url", self._count)
        texts = self._texts() if with_pages else pl.DataFrame(schema={"page": pl.UInt64, "text": pl.UInt64})
        for part in self.files.parts("outcomes"):
            check_stop()
            rows = self._with_payloads(part.drop_nulls("url")).with_columns(page=pl.col("final_url").hash())
            self._outcomes.spread(rows.join(texts, on="page", how="left").drop("page"), pile)
        for part in self.files.parts("headers"):
            check_stop()
            wanted = part.filter("final", pl.col("name").is_in([*self._chosen, _ENCODING]))
            # A policy's nonce is new in every response, and says nothing of the policy.
            value = pl.col("value").str.replace_all(r"'nonce-[^']*'", "'nonce'").hash()
            self._headers.spread(wanted.select("url", "url_id", "position", "name", value).collect(), pile)

    def take(self, pile: int) -> pl.DataFrame:
        """A URL with several outcomes (a repeated seed, a file that two shards need) is given its best."""
        outcomes = (
            self._outcomes.take(pile)
            .with_columns(listed=(pl.col("kind") == Kind.SEED.value).any().over("url"))
            .sort(pl.col("state").cast(_BEST_FIRST), pl.col("kind") != Kind.SEED.value, "url_id")
            .unique("url", keep="first")
        )
        name, value = pl.col("name"), pl.col("value")
        headers = (
            self._headers.take(pile)
            .sort("url_id", "position")
            .group_by("url_id")
            .agg(
                *(value.filter(name == chosen).alias(f"header_{n}") for n, chosen in enumerate(self._chosen)),
                encoded=(name == _ENCODING).any(),
            )
        )
        return outcomes.join(headers, on="url_id", how="left").with_columns(
            *(pl.col(f"header_{n}").fill_null([]) for n in range(len(self._chosen))), pl.col("encoded").fill_null(False)
        )

    def _texts(self) -> pl.DataFrame:
        """Sixteen bytes a page. One that says `noindex` has no text in the table, so it is read from the archive."""
        hashed = pl.col("url").hash().alias("page"), pl.col("text").hash()
        parts = (part.drop_nulls("text").select(hashed).collect() for part in self.files.parts("pages"))
        return pl.concat(parts).unique("page")

    def _with_payloads(self, outcomes: pl.LazyFrame) -> pl.DataFrame:
        """Adds the `key`, `offset` and `length` of the record that holds each body, in whichever wave it is."""
        place = ["warc_filename", "warc_record_offset"]
        rows = outcomes.select(*_KEPT, "content_type", "content_digest", *place, "warc_record_length").collect()
        originals = (
            self.files.scan("index")
            .filter(pl.col("warc_filename").is_in(rows["warc_filename"].drop_nulls().unique().to_list()))
            .drop_nulls("original_wave")
            .select("warc_filename", pl.col("warc_record_offset").cast(pl.Int64), "^original_.*$")
            .join(rows.lazy().select(place), on=place, how="semi")
            .collect(engine="streaming")
        )
        wave = pl.coalesce("original_wave", pl.lit(self.files.wave))
        path = pl.coalesce("original_filename", "warc_filename")
        return rows.join(originals, on=place, how="left").select(
            *_KEPT,
            "content_type",
            "content_digest",
            key=pl.concat_str(pl.lit(self.files.waves), wave, pl.lit("/"), path),
            offset=pl.coalesce("original_offset", "warc_record_offset"),
            length=pl.coalesce("original_length", "warc_record_length"),
        )


def read_digests(store: Store, key: str, wanted: pl.DataFrame, check_stop: Callable[[], None]) -> pl.DataFrame:
    """Adds `DIGESTS` to rows with `need_text` and the ascending `offset` and `length` of records in one WARC file."""
    records = members(store, key, wanted.select("offset", "length").iter_rows())
    digests = []
    for (offset, need_text), member in zip(wanted.select("offset", "need_text").iter_rows(), records, strict=True):
        check_stop()
        url, response = _parse(member, f"The record at offset {offset} of {store.location(key)}")
        content = response.content(MAX_DECODED)
        # Past the limit, only the bytes that were sent can show two bodies to be equal.
        body = response.payload_sha1 if content.cut else _digest(content.data)
        digests.append((body, _text(content.data, response.header("content-type"), url) if need_text else None))
    return wanted.hstack(pl.DataFrame(digests, DIGESTS, orient="row"))


def _parse(member: bytes, where: str) -> tuple[str, StoredResponse]:
    try:
        record = next(iter(records_in(io.BytesIO(member))))
        return record.rec_headers["WARC-Target-URI"], read_response(block_of(record))
    except OwnFault:
        raise
    except Exception as error:  # warcio and zlib have many ways to say so
        raise OwnFault(f"{where} is damaged. Restore the file from a backup.") from error


def _text(body: bytes, content_type: str | None, url: str) -> bytes | None:
    if not is_html(content_type, body) and media_type(content_type) != "text/plain":
        return None
    return _digest("\n\n".join(main_blocks(parse_html(body, content_type, url).tree)).encode(errors="replace"))


def _digest(data: bytes) -> bytes:
    return hashlib.sha1(data, usedforsecurity=False).digest()[:12]


class Changes:
    def __init__(
        self, before: WaveFiles, after: WaveFiles, headers: Sequence[str], scratch: Path, check_stop: Callable[[], None]
    ) -> None:
        self._headers, self._scratch, self._check_stop = headers, scratch, check_stop
        urls = max(files.scan("outcomes").select(pl.len()).collect().item() for files in (before, after))
        self.piles: int = math.ceil(urls / URLS_PER_BIN) or 1
        self._sides = {
            side: WaveSide(files, headers, self.piles, scratch)
            for side, files in zip(_SIDES, (before, after), strict=True)
        }
        # Text from `pages` lacks a site's repeated blocks, so it can only be set against text from `pages`.
        self.from_pages = before.has("pages") and after.has("pages")
        self.records_read = 0

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for wave in self._sides.values():
            wave.deal(self._check_stop, with_pages=self.from_pages)
        pairs, wanted = Bins(self._scratch), {side: Bins(self._scratch) for side in _SIDES}
        for pile in range(self.piles):
            self._check_stop()
            paired = self._pair(pile)
            pairs.add(paired, pile)
            for side in _SIDES:
                wanted[side].spread(_to_read(paired, side).with_columns(pile=pile), col("key"))
        digests = {side: self._read(side, wanted[side]) for side in _SIDES}
        for pile in range(self.piles):
            paired = pairs.take(pile)
            for side in _SIDES:
                read = digests[side].take(pile).rename({name: f"{name}_{side}" for name in DIGESTS})
                paired = paired.join(read.drop("pile"), on="row", how="left")
            yield _judge(paired).sort("url")

    def _pair(self, pile: int) -> pl.DataFrame:
        before, after = (
            self._sides[side].take(pile).select("url", pl.exclude("url").name.suffix(f"_{side}")) for side in _SIDES
        )
        differing = [
            pl.when(col(f"header_{n}_before") != col(f"header_{n}_after")).then(pl.lit(name))
            for n, name in enumerate(self._headers)
        ]
        names = pl.concat_list(*differing, pl.lit(None, pl.String)).list.drop_nulls()
        paired = before.join(after, on="url", how="full", coalesce=True)
        return (
            paired.with_columns(headers_changed=pl.when(_REACHED).then(names)).drop("^header_.*$").with_row_index("row")
        )

    def _read(self, side: str, wanted: Bins) -> Bins:
        digests = Bins(self._scratch)
        digests.spread(pl.DataFrame(schema={"row": pl.UInt32, "pile": pl.Int32, **DIGESTS}), col("pile"))
        for key in wanted.names():
            for rows in wanted.take(key).drop("key").sort("offset").iter_slices(URLS_PER_BIN):
                read = read_digests(self._sides[side].files.store, key, rows, self._check_stop)
                digests.spread(read.select("row", "pile", *DIGESTS), col("pile"))
                self.records_read += read.height
        return digests


def _to_read(paired: pl.DataFrame, side: str) -> pl.DataFrame:
    """Bodies that were sent uncompressed, and whose text is known or absent, differ just as their digests do."""
    need_text = _MAY_HAVE_TEXT & ~_IN_PAGES
    unsure = paired.filter(_REACHED, ~_SAME_BYTES, need_text | col("encoded_before") | col("encoded_after"))
    place = (col(f"{name}_{side}").alias(name) for name in ("key", "offset", "length"))
    return unsure.select("row", *place, need_text=need_text)


def _judge(paired: pl.DataFrame) -> pl.DataFrame:
    compared = _TRIED["before"] & _TRIED["after"]
    same = _SAME_BYTES | (col("body_before") == col("body_after")).fill_null(False)
    listed = {side: col(f"listed_{side}").fill_null(False) for side in _SIDES}
    absent = {side: col(f"state_{side}").is_null() for side in _SIDES}
    was_text = col("read_text_before").is_not_null() | col("read_text_after").is_not_null()
    text_changed = (
        pl.when(same)
        .then(pl.when(_MAY_HAVE_TEXT | _IN_PAGES).then(False))
        .when(_IN_PAGES)
        .then(col("text_before") != col("text_after"))
        .when(was_text)
        .then(col("read_text_before").ne_missing(col("read_text_after")))
    )
    change = _first(
        (~compared, ChangeKind.NOT_COMPARED),
        (_REACHED & same, ChangeKind.UNCHANGED),
        (_REACHED, ChangeKind.CHANGED),
        (_DONE["before"], ChangeKind.LOST),
        (_DONE["after"], ChangeKind.GAINED),
        (compared, ChangeKind.UNREACHED),
    )
    cause = _first(
        (listed["before"] & absent["after"], "left_list"),
        (listed["after"] & absent["before"], "joined_list"),
        (absent["before"] | absent["after"], "not_discovered"),
        (~compared, "skipped"),
    )
    return paired.with_columns(
        *(pl.coalesce(f"{name}_after", f"{name}_before").alias(name) for name in ("site", "kind", "rank")),
        *listed.values(),
        change=change,
        cause=cause,
        text_changed=pl.when(_REACHED).then(text_changed),
        truncated=col("truncated_before").fill_null(False) | col("truncated_after").fill_null(False),
    ).select(CHANGES.schema.names())


def _first(*cases: tuple[pl.Expr, str]) -> pl.Expr:
    return pl.coalesce(pl.when(holds).then(pl.lit(str(label))) for holds, label in cases)
