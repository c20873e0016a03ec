"""The rows of `changes`.

The waves are dealt to piles by URL and paired. Then the records whose digests differ are read, each WARC file from
start to end, and what was read is dealt back to the piles. Only one pile is in memory at a time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl
from polars import col

from crawl_pipeline.compare.bodies import DIGESTS, TEXT_TYPES, read_digests
from crawl_pipeline.compare.results import CHANGES, Change
from crawl_pipeline.compare.sides import WaveSide
from crawl_pipeline.outcomes import State
from crawl_pipeline.storage.piles import Piles
from crawl_pipeline.tables.reading import WaveFiles

URLS_PER_PILE = 50_000
_SIDES = ("before", "after")

_DONE = {side: col(f"state_{side}").eq_missing(State.DONE.value) for side in _SIDES}
_TRIED = {side: col(f"state_{side}").fill_null(State.SKIPPED.value) != State.SKIPPED.value for side in _SIDES}
_REACHED = _DONE["before"] & _DONE["after"]
_SAME_BYTES = col("content_digest_before").eq_missing(col("content_digest_after"))
_MAY_HAVE_TEXT = pl.any_horizontal(col(f"content_type_{s}").fill_null("").str.contains(TEXT_TYPES) for s in _SIDES)
_IN_PAGES = col("text_before").is_not_null() & col("text_after").is_not_null()


class Changes:
    def __init__(
        self, before: WaveFiles, after: WaveFiles, headers: Sequence[str], scratch: Path, check_stop: Callable[[], None]
    ) -> None:
        self._headers, self._scratch, self._check_stop = headers, scratch, check_stop
        urls = max(files.scan("outcomes").select(pl.len()).collect().item() for files in (before, after))
        self.piles: int = math.ceil(urls / URLS_PER_PILE) or 1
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
        pairs, wanted = Piles(self._scratch), {side: Piles(self._scratch) for side in _SIDES}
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

    def _read(self, side: str, wanted: Piles) -> Piles:
        digests = Piles(self._scratch)
        digests.spread(pl.DataFrame(schema={"row": pl.UInt32, "pile": pl.Int32, **DIGESTS}), col("pile"))
        for key in wanted.names():
            for rows in wanted.take(key).drop("key").sort("offset").iter_slices(URLS_PER_PILE):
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
        (~compared, Change.NOT_COMPARED),
        (_REACHED & same, Change.UNCHANGED),
        (_REACHED, Change.CHANGED),
        (_DONE["before"], Change.LOST),
        (_DONE["after"], Change.GAINED),
        (compared, Change.UNREACHED),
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
