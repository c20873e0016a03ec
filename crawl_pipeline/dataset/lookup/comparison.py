"""The comparison of two waves for a reader who may not write: the stored one, or else one made in a local folder."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import polars as pl
from polars import col

from crawl_pipeline.dataset.compare.changes import Changes
from crawl_pipeline.dataset.compare.comparing import Finished, compared_headers, with_same_changes
from crawl_pipeline.dataset.compare.results import CHANGES, ChangeKind, Counts, count_changes
from crawl_pipeline.dataset.compare.text_source import TextSource
from crawl_pipeline.errors import BadInput
from crawl_pipeline.study import StudySettings

_REACHED_IN_BOTH = col("change").is_in([ChangeKind.UNCHANGED.value, ChangeKind.CHANGED.value])
#: The rows behind each of a comparison's counts.
COUNTED = {kind.value: col("change") == kind.value for kind in ChangeKind} | {
    "text_changed": col("text_changed"),
    "headers_changed": col("headers_changed").list.len() > 0,
    "final_url_changed": _REACHED_IN_BOTH & (col("final_url_before") != col("final_url_after")),
    "stayed": col("listed_before") & col("listed_after"),
    "left": col("listed_before") & ~col("listed_after"),
    "joined": ~col("listed_before") & col("listed_after"),
}
_BY_VALUE = ("cause", "kind", "site", "reason_before", "reason_after")


class ComparedWaves(NamedTuple):
    counts: Counts
    rows: pl.LazyFrame  #: of `changes`

    def select(self, query: Mapping[str, str]) -> pl.LazyFrame:
        """Picks rows by `change`, `header`, or the value of a column. An empty value stands for null."""
        rows = self.rows
        for key, value in query.items():
            if key == "change" and value in COUNTED:
                rows = rows.filter(COUNTED[value])
            elif key == "change":
                raise BadInput(f"There is no change {value[:50]!r}. The changes are: {', '.join(COUNTED)}.")
            elif key == "header":
                rows = rows.filter(col("headers_changed").list.contains(pl.lit(value)))
            elif key in _BY_VALUE:
                rows = rows.filter(col(key) == value if value else col(key).is_null())
            else:
                raise BadInput(f"Changes cannot be picked by {key[:50]!r}. Use change, header, {', '.join(_BY_VALUE)}.")
        return rows


def stored_comparison(study: StudySettings, before: Finished, after: Finished) -> ComparedWaves | None:
    stored = with_same_changes(before, after, compared_headers(study))
    return ComparedWaves(stored.result.counts, stored.table(CHANGES.name)) if stored else None


def compare_in(
    folder: Path, study: StudySettings, before: Finished, after: Finished, check_stop: Callable[[], None]
) -> ComparedWaves:
    """Compares two waves as `compare` does, and leaves the rows in a local folder."""
    text, headers, parts = TextSource.of(before.manifest, after.manifest), compared_headers(study), []
    for number, rows in enumerate(Changes(before.files, after.files, text, headers, folder, check_stop)):
        parts.append(folder / f"changes-{number}.parquet")
        rows.cast(CHANGES.schema).write_parquet(parts[-1])
    changes = pl.scan_parquet(parts, glob=False)
    return ComparedWaves(count_changes(changes, headers), changes)
