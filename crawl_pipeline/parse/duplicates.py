"""Groups exact and near copies across a wave, without comparing all pairs."""

from array import array
from collections.abc import Iterator

import polars as pl

from crawl_pipeline.parse.signatures import BANDS, SAMPLES

#: Of 64 samples, so near copies share about 85% of their three-word shingles.
MIN_AGREEMENT = 55

_NEIGHBOURS = 8
_PAIRS_AT_ONCE = 50_000
_COLUMNS = [f"band{band}" for band in range(BANDS)]


def duplicate_groups(signatures: pl.LazyFrame) -> pl.DataFrame:
    """Returns a row for each distinct `digest`, with its `duplicate_group`: the smallest digest among its copies.

    Texts that agree on a whole band are candidates, and are joined if enough of all their samples agree. Within a
    bucket each text meets only its nearest few, so the work stays linear however large a bucket grows.
    """
    bands = (pl.col("bands").arr.get(band).alias(name) for band, name in enumerate(_COLUMNS))
    pages = signatures.select("digest", *bands).collect(engine="streaming")
    # Texts are numbered in the order of their digests, which makes the result independent of the order of rows.
    order = pages["digest"].arg_sort()
    digests = pages.drop_in_place("digest").gather(order)
    distinct = digests.ne_missing(digests.shift())
    digests, order = digests.filter(distinct), order.filter(distinct)
    texts = pl.DataFrame([pages.drop_in_place(name).gather(order) for name in _COLUMNS])

    groups = _Groups(len(digests))
    for band in range(BANDS):
        for left, right in _candidates(texts, band, groups):
            alike = _agreement(texts[left], texts[right]) >= MIN_AGREEMENT
            for one, other in zip(left.filter(alike).to_list(), right.filter(alike).to_list(), strict=True):
                groups.join(one, other)
    return pl.DataFrame({"digest": digests, "duplicate_group": digests.gather(groups.smallest())})


class _Groups:
    """Union-find, in which the smallest member stands for its group."""

    def __init__(self, size: int) -> None:
        self._parents = array("I", range(size))
        self._smallest: pl.Series | None = None

    def join(self, one: int, other: int) -> None:
        one, other = self._find(one), self._find(other)
        self._parents[max(one, other)] = min(one, other)
        self._smallest = None

    def smallest(self) -> pl.Series:
        """Returns, for each member, the smallest of its group."""
        if self._smallest is None:
            parents = pl.Series(self._parents, dtype=pl.UInt32)
            while not (higher := parents.gather(parents)).equals(parents):
                parents = higher
            self._smallest = parents
        return self._smallest

    def _find(self, member: int) -> int:
        parents = self._parents
        while (parent := parents[member]) != member:
            parents[member] = parents[parent]
            member = parents[member]
        return member


def _candidates(texts: pl.DataFrame, band: int, groups: _Groups) -> Iterator[tuple[pl.Series, pl.Series]]:
    """Pairs of texts in one bucket of this band that are not in one group yet."""
    # Ordering a bucket by another band brings its most similar texts together.
    by_next = texts[_COLUMNS[(band + 1) % BANDS]].arg_sort()
    rows = pl.DataFrame({"row": by_next, "key": texts[_COLUMNS[band]].gather(by_next)})
    rows = rows.drop_nulls("key").sort("key", maintain_order=True)
    for distance in range(1, _NEIGHBOURS + 1):
        pairs = rows.select(left="row", right=pl.col("row").shift(distance)).filter(
            rows["key"] == rows["key"].shift(distance)
        )
        if pairs.is_empty():
            return
        smallest = groups.smallest()
        pairs = pairs.filter(smallest.gather(pairs["left"]) != smallest.gather(pairs["right"]))
        for some in pairs.iter_slices(_PAIRS_AT_ONCE):
            yield some["left"], some["right"]


def _agreement(left: pl.DataFrame, right: pl.DataFrame) -> pl.Series:
    """Returns how many of the one-byte samples are equal, row by row."""
    low, high = pl.lit(0x7F7F7F7F7F7F7F7F, pl.UInt64), pl.lit(0x8080808080808080, pl.UInt64)
    differences = pl.DataFrame([left[name] ^ right[name] for name in _COLUMNS])
    # Adding 0x7F carries into the top bit of each byte that is not zero.
    unequal = ((((pl.col(name) & low) + low | pl.col(name)) & high).bitwise_count_ones() for name in _COLUMNS)
    return differences.select(SAMPLES - pl.sum_horizontal(unequal)).to_series()
