"""The rows of `changes`.

Both waves are spread over bins by URL, and paired. Then the records whose digests differ are read, each WARC file
from start to end, and what was read goes back to the bins. Only one bin is in memory at a time.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl
from polars import col

from crawl_pipeline.archive.reader import ArchiveReader, Place
from crawl_pipeline.dataset.compare.results import CHANGES, ChangeKind
from crawl_pipeline.dataset.compare.text_source import TextSource
from crawl_pipeline.outcomes import State
from crawl_pipeline.parse.html import is_html, parse_html
from crawl_pipeline.parse.main_text import main_blocks
from crawl_pipeline.policy.media import media_type
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.study.settings import TextMethod
from crawl_pipeline.tables.bins import Bins, by_hash
from crawl_pipeline.tables.wave_files import WaveFiles
from crawl_pipeline.tables.writing import write_part

_KEPT = (
    *("url", "url_id", "site", "kind", "rank", "state", "reason", "status", "final_url"),
    *("truncated", "content_type", "content_digest", "retry_cancelled", "forgotten"),
)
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
_CANCELLED = pl.any_horizontal(col(f"retry_cancelled_{side}").fill_null(False) for side in _SIDES)
_REACHED = _DONE["before"] & _DONE["after"]
_SAME_BYTES = col("content_digest_before").eq_missing(col("content_digest_after"))
_MAY_HAVE_TEXT = pl.any_horizontal(col(f"content_type_{s}").fill_null("").str.contains(TEXT_TYPES) for s in _SIDES)
_IN_PAGES = col("text_before").is_not_null() & col("text_after").is_not_null()
_NEED_TEXT = _MAY_HAVE_TEXT & ~_IN_PAGES
#: An uncompressed body whose text is known or absent differs as its digest does. Any other must be read.
_UNSURE = _REACHED & ~_SAME_BYTES & (_NEED_TEXT | col("encoded_before") | col("encoded_after"))
_IS_READABLE = col("key_before").is_not_null() & col("key_after").is_not_null()
_IS_FORGOTTEN = pl.any_horizontal(col(f"forgotten_{side}").fill_null(False) for side in _SIDES)


class Changes:
    """Compares two waves. Iterating over it yields the rows of `changes`, a bin at a time.

    If that would take reading more than `most_records`, none is read, and a body is `changed` if its digest is.
    So it is for the `unread`, whose records have been pruned or forgotten.
    """

    def __init__(
        self,
        before: WaveFiles,
        after: WaveFiles,
        text: TextSource,
        headers: Sequence[str],
        scratch: Path,
        check_stop: Callable[[], None],
        most_records: float = math.inf,
    ) -> None:
        self._headers, self._scratch, self._check_stop, self._most_records = headers, scratch, check_stop, most_records
        urls = max(files.scan("outcomes").select(pl.len()).collect().item() for files in (before, after))
        self.bin_count: int = math.ceil(urls / URLS_PER_BIN) or 1
        self._sides = {
            side: _BinnedWave(files, headers, self.bin_count, scratch)
            for side, files in zip(_SIDES, (before, after), strict=True)
        }
        self._text = text
        self.records_needed = self.records_read = self.unread = 0

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for wave in self._sides.values():
            wave.fill(self._check_stop, with_pages=self._text.from_pages)
        pairs, wanted = Bins(self._scratch), {side: Bins(self._scratch) for side in _SIDES}
        for number in range(self.bin_count):
            self._check_stop()
            paired = self._pair(number)
            pairs.add(paired, number)
            self.unread += paired.filter(_UNSURE, ~_IS_READABLE).height
            for side in _SIDES:
                wanted[side].spread(records := _to_read(paired, side).with_columns(bin=number), col("key"))
                self.records_needed += records.height
        digests = {side: self._read(side, wanted[side]) for side in _SIDES}
        for number in range(self.bin_count):
            paired = pairs.take(number)
            for side in _SIDES:
                read = digests[side].take(number).rename({name: f"{name}_{side}" for name in DIGESTS})
                paired = paired.join(read.drop("bin"), on="row", how="left")
            yield _judge(paired).sort("url")

    def written(self) -> pl.LazyFrame:
        """Writes all the rows to the scratch folder, and scans them."""
        parts = []
        for number, rows in enumerate(self):
            parts.append(self._scratch / f"changes-{number}.parquet")
            write_part(rows.cast(CHANGES.schema), parts[-1])
        return pl.scan_parquet(parts, glob=False)

    def _pair(self, number: int) -> pl.DataFrame:
        before, after = (
            self._sides[side].take(number).select("url", pl.exclude("url").name.suffix(f"_{side}")) for side in _SIDES
        )
        differing = [
            pl.when(col(f"header_{n}_before") != col(f"header_{n}_after")).then(pl.lit(name))
            for n, name in enumerate(self._headers)
        ]
        names = pl.concat_list(*differing, pl.lit(None, pl.String)).list.drop_nulls()
        paired = before.join(after, on="url", how="full", coalesce=True)
        paired = paired.with_columns(headers_changed=pl.when(_REACHED, ~_IS_FORGOTTEN).then(names))
        return paired.drop("^header_.*$").with_row_index("row")

    def _read(self, side: str, wanted: Bins) -> Bins:
        digests = Bins(self._scratch)
        digests.spread(pl.DataFrame(schema={"row": pl.UInt32, "bin": pl.Int32, **DIGESTS}), col("bin"))
        for key in wanted.names() if self.records_needed <= self._most_records else ():
            for rows in wanted.take(key).sort("offset").iter_slices(URLS_PER_BIN):
                read = _read_digests(self._sides[side].files.archive, rows, self._text.method, self._check_stop)
                digests.spread(read.select("row", "bin", *DIGESTS), col("bin"))
                self.records_read += read.height
        return digests


class _BinnedWave:
    """One wave's outcomes and chosen headers, spread over bins by URL."""

    def __init__(self, files: WaveFiles, headers: Sequence[str], bin_count: int, scratch: Path) -> None:
        self.files = files
        self._chosen, self._count = list(headers), bin_count
        self._outcomes, self._headers = Bins(scratch), Bins(scratch)

    def fill(self, check_stop: Callable[[], None], *, with_pages: bool) -> None:
        by_url = by_hash("url", self._count)
        texts = self._texts() if with_pages else pl.DataFrame(schema={"page": pl.UInt64, "text": pl.UInt64})
        for part in self.files.parts("outcomes"):
            check_stop()
            outcomes = self.files.outcomes(part).drop_nulls("url").select(*_KEPT, "revisit_of", "^warc_.*$").collect()
            bodies = self.files.archive.with_bodies(outcomes, self.files.scan("index"))
            bodies = bodies.with_columns(pl.when(not self.files.is_pruned).then("key"))
            rows = bodies.select(*_KEPT, *Place._fields, page=col("final_url").hash())
            self._outcomes.spread(rows.join(texts, on="page", how="left").drop("page"), by_url)
        for part in self.files.parts("headers"):
            check_stop()
            wanted = part.filter("final", col("name").is_in([*self._chosen, _ENCODING]))
            # A policy's nonce is new in every response, and says nothing of the policy.
            value = col("value").str.replace_all(r"'nonce-[^']*'", "'nonce'").hash()
            self._headers.spread(wanted.select("url", "url_id", "position", "name", value).collect(), by_url)

    def take(self, number: int) -> pl.DataFrame:
        """Empties one bin. A URL with several outcomes (a repeated seed, a file that two shards need) gets its best."""
        outcomes = (
            self._outcomes.take(number)
            .with_columns(listed=(col("kind") == Kind.SEED.value).any().over("url"))
            .sort(col("state").cast(_BEST_FIRST), "retry_cancelled", col("kind") != Kind.SEED.value, "url_id")
            .unique("url", keep="first")
        )
        name, value = col("name"), col("value")
        headers = (
            self._headers.take(number)
            .sort("url_id", "position")
            .group_by("url_id")
            .agg(
                *(value.filter(name == chosen).alias(f"header_{n}") for n, chosen in enumerate(self._chosen)),
                encoded=(name == _ENCODING).any(),
            )
        )
        return outcomes.join(headers, on="url_id", how="left").with_columns(
            *(col(f"header_{n}").fill_null([]) for n in range(len(self._chosen))), col("encoded").fill_null(False)
        )

    def _texts(self) -> pl.DataFrame:
        """Hashes each page's URL and text. One that says `noindex` has no text here, and is read from the archive."""
        hashed = col("url").hash().alias("page"), col("text").hash()
        parts = (part.drop_nulls("text").select(hashed).collect() for part in self.files.parts("pages"))
        return pl.concat(parts).unique("page")


def _to_read(paired: pl.DataFrame, side: str) -> pl.DataFrame:
    place = (col(f"{name}_{side}").alias(name) for name in (*Place._fields, "final_url"))
    return paired.filter(_UNSURE, _IS_READABLE).select("row", *place, need_text=_NEED_TEXT)


def _read_digests(
    archive: ArchiveReader, wanted: pl.DataFrame, method: TextMethod, check_stop: Callable[[], None]
) -> pl.DataFrame:
    """Adds `DIGESTS` to rows that have `need_text` and the `Place` of a body, and are sorted by it."""
    rows, digests = wanted.iter_rows(named=True), []
    for row, record in archive.read_many(rows, Place.of):
        check_stop()
        response = record.response()
        content = response.content(MAX_DECODED)
        # Past the limit, only the bytes that were sent can show two bodies to be equal.
        body = response.payload_sha1 if content.cut else _digest(content.data)
        content_type = response.header("content-type")
        text = _text(content.data, content_type, row["final_url"], method) if row["need_text"] else None
        digests.append({"body": body, "read_text": text})
    return wanted.hstack(pl.DataFrame(digests, DIGESTS))


def _text(body: bytes, content_type: str | None, url: str, method: TextMethod) -> bytes | None:
    if not is_html(content_type, body) and media_type(content_type) != "text/plain":
        return None
    return _digest("\n\n".join(main_blocks(parse_html(body, content_type, url), method)).encode(errors="replace"))


def _digest(data: bytes) -> bytes:
    return hashlib.sha1(data, usedforsecurity=False).digest()[:12]


def _judge(paired: pl.DataFrame) -> pl.DataFrame:
    tried = _TRIED["before"] & _TRIED["after"]
    compared = tried & ~_CANCELLED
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
        (~tried, "skipped"),
        (_CANCELLED, "retry_cancelled"),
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
