"""From a count to its URLs: a query of plain keys and values selects rows of `outcomes`.

Each key is a row of `_KEYS`, which reads its value, narrows the rows and words its part of a heading.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import polars as pl
from polars import col

from crawl_pipeline.errors import BadInput
from crawl_pipeline.outcomes import Reason, State
from crawl_pipeline.report import counts
from crawl_pipeline.report.attrition import read_attrition
from crawl_pipeline.report.counts import IS_REACHED
from crawl_pipeline.report.figures.bias import HOURS_PER_BLOCK, block_of_day, first_attempts
from crawl_pipeline.study.paths import FurtherPath
from crawl_pipeline.tables.seed_paths import PathResult, seed_paths
from crawl_pipeline.tables.wave_files import WaveFiles

_LONGEST_VALUE = 4096
_PAGES = {
    "extracted": "whose text was extracted",
    "distinct": "whose text is the first of its kind",
    "copy": "whose text is a copy of another's",
}


class _Key(NamedTuple):
    read: Callable[[str], Any]  #: raises ValueError, which says what would do
    narrow: Callable[[WaveFiles, pl.LazyFrame, Any], pl.LazyFrame]
    words: Callable[[Any], str]


def select_urls(files: WaveFiles, query: Mapping[str, str]) -> pl.LazyFrame:
    """Selects the rows of `outcomes` that meet every part of the query, in the same order each time."""
    rows = files.outcomes()
    for name, value in _read(query).items():
        rows = _KEYS[name].narrow(files, rows, value)
    return rows


def describe(query: Mapping[str, str]) -> str:
    """Words a heading for the rows that a query selects. It is plain text, and may hold the query's values."""
    words = {name: _KEYS[name].words(value) for name, value in _read(query).items()}
    subject = words.pop("kind", "URLs")
    return f"{subject[0].upper()}{subject[1:]} {_listed(words.values(), 'and')}" if words else f"All {subject}"


def _read(query: Mapping[str, str]) -> dict[str, Any]:
    """Checks a query, and returns its values in the order of `_KEYS`."""
    if unknown := [name for name in query if name not in _KEYS]:
        raise BadInput(f"URLs cannot be selected by {unknown[0][:60]!r}. The keys are: {', '.join(sorted(_KEYS))}.")
    values = {}
    for name in filter(query.__contains__, _KEYS):
        try:
            values[name] = _KEYS[name].read(query[name])
        except ValueError as error:
            raise BadInput(f"{name} cannot be {query[name][:60]!r}: give {error}.") from None
    return values


# Reading values


def _text(value: str) -> str:
    if not 0 < len(value) <= _LONGEST_VALUE or re.search("[\ud800-\udfff]", value):
        raise ValueError(f"1 to {_LONGEST_VALUE:,} characters")
    return value


def _number(value: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,19}", value) or abs(int(value)) >= 2**63:
        raise ValueError("a whole number")
    return int(value)


def _one_of(choices: Collection[str]) -> Callable[[str], str]:
    def read(value: str) -> str:
        if value not in choices:
            raise ValueError(_listed(choices, "or"))
        return value

    return read


def _truth(value: str) -> bool:
    return _one_of(("true", "false"))(value) == "true"


def _reason(value: str) -> str:
    if value not in list(Reason) and not re.fullmatch(r"http_[0-9]{3}", value):
        raise ValueError("a reason, such as timeout or http_404")
    return value


def _several(read: Callable[[str], str]) -> Callable[[str], list[str]]:
    return lambda value: list(dict.fromkeys(map(read, value.split(","))))


def _results_of_path(value: str) -> tuple[list[str], FurtherPath]:
    results, _, name = _text(value).partition(" ")
    try:
        return _several(_one_of(list(PathResult)))(results), FurtherPath.named(name)
    except ValueError:
        raise ValueError("results and a path, such as `present,empty /ads.txt`") from None


def _listed(items: Collection[str], conjunction: str) -> str:
    *first, last = items
    return f"{', '.join(first)} {conjunction} {last}" if first else last


# Narrowing rows


def _where(read: Callable[[str], Any], holds: Callable[[Any], pl.Expr], words: str) -> _Key:
    """Makes a key that looks at `outcomes` alone."""
    return _Key(read, lambda _, rows, value: rows.filter(holds(value)), words.format)


def _equal(column: pl.Expr, read: Callable[[str], Any], words: str) -> _Key:
    return _where(read, lambda value: column == pl.lit(value), words)


def _flag(holds: pl.Expr, yes: str, no: str) -> _Key:
    return _Key(_truth, lambda _, rows, value: rows.filter(holds.fill_null(False) == value), _either(yes, no))


def _among(read: Callable[[str], Any], find: Callable[[WaveFiles, Any], pl.LazyFrame], words: str) -> _Key:
    """Makes a key that finds its URLs in another table."""
    return _Key(read, lambda files, rows, value: _joined(rows, find(files, value)), words.format)


def _flag_among(find: Callable[[WaveFiles], pl.LazyFrame], yes: str, no: str) -> _Key:
    return _Key(_truth, lambda files, rows, value: _joined(rows, find(files), wanted=value), _either(yes, no))


def _either(yes: str, no: str) -> Callable[[bool], str]:
    return lambda value: yes if value else no


def _joined(rows: pl.LazyFrame, others: pl.LazyFrame, *, wanted: bool = True) -> pl.LazyFrame:
    return rows.join(others.select("url_id"), on="url_id", how="semi" if wanted else "anti", maintain_order="left")


def _having(files: WaveFiles, rows: pl.LazyFrame, wanted: tuple[list[str], FurtherPath]) -> pl.LazyFrame:
    results, path = wanted
    seeds = pl.concat(some.filter(col("result").is_in(results)).select("seed_row") for some in seed_paths(files, path))
    return rows.filter(counts.IS_SEED).join(seeds.lazy(), on="seed_row", how="semi", maintain_order="left")


def _first_attempts(files: WaveFiles) -> pl.LazyFrame:
    return files.scan("attempts").filter(col("pass") == 1)


def _reached_in(files: WaveFiles, rows: pl.LazyFrame, number: int) -> pl.LazyFrame:
    return _joined(
        rows.filter(IS_REACHED), counts.first_successes(files.scan("attempts")).filter(col("pass") == number)
    )


def _recovered(files: WaveFiles) -> pl.LazyFrame:
    return _joined(_first_attempts(files).filter(~IS_REACHED), files.outcomes().filter(IS_REACHED, col("attempts") > 1))


def _touched(files: WaveFiles) -> pl.LazyFrame:
    put_off = first_attempts(files, read_attrition(files.store, files.wave).interruptions).filter("touched")
    prevented = files.outcomes().filter(reason=Reason.NOT_ATTEMPTED.value)
    return pl.concat([put_off.select("url_id"), prevented.select("url_id")])


def _of_text(files: WaveFiles, rows: pl.LazyFrame, which: str) -> pl.LazyFrame:
    pages = files.scan("pages").select("url_id", "duplicate_group")
    if which == "extracted":
        return _joined(rows, pages)
    firsts = pages.group_by("duplicate_group").agg(col("url_id").min())
    return _joined(rows, _joined(pages, firsts, wanted=which == "distinct"))


def _copies_of(files: WaveFiles, url_id: int) -> pl.LazyFrame:
    pages = files.scan("pages")
    return pages.join(pages.filter(url_id=url_id), on="duplicate_group", how="semi")


_KEYS: dict[str, _Key] = {
    "kind": _Key(
        _several(_one_of(counts.KINDS)),
        lambda _, rows, kinds: rows.filter(col("kind").is_in(kinds)),
        lambda kinds: _listed([f"{kind}s" for kind in kinds], "and"),
    ),
    "has": _Key(_results_of_path, _having, lambda wanted: f"for which {wanted[1].name} is {_listed(wanted[0], 'or')}"),
    "label": _equal(col("label").fill_null("other"), _text, "of the kind {}"),
    "site": _equal(col("site"), _text, "of the site {}"),
    "scope": _equal(col("scope"), _text, "in the scope {}"),
    "host": _where(_text, counts.is_on_host, "that began or ended on {}"),
    "rank_from": _where(_number, lambda rank: col("rank") >= rank, "from rank {:,}"),
    "rank_to": _where(_number, lambda rank: col("rank") <= rank, "up to rank {:,}"),
    "valid": _flag(counts.IS_VALID, "that are valid and distinct", "that are invalid or repeated"),
    "due": _flag(counts.IS_DUE, "that were due an attempt", "that were due no attempt"),
    "attempted": _flag(counts.IS_ATTEMPTED, "that were attempted", "that were not attempted"),
    "unlinked": _flag(counts.IS_UNLINKED, "that only an earlier wave named", "that were listed or linked"),
    "min_attempts": _where(_number, lambda least: col("attempts") >= least, "that had attempt {}"),
    "first_reason": _among(
        _reason,
        lambda files, reason: _first_attempts(files).filter(col("reason") == pl.lit(reason)),
        "whose first attempt ended as {}",
    ),
    "hour": _among(
        _one_of([str(hour) for hour in range(0, 24, HOURS_PER_BLOCK)]),
        lambda files, hour: _first_attempts(files).filter(block_of_day(col("started_at")) == int(hour)),
        f"first attempted in the {HOURS_PER_BLOCK} hours from {{}}:00 UTC",
    ),
    "touched": _flag_among(_touched, "whose first attempt was put off or prevented", "that no gap touched"),
    "answered": _flag_among(
        lambda files: files.scan("attempts").drop_nulls("status"), "that answered", "that never answered"
    ),
    "reached": _flag(IS_REACHED, "that were reached", "that were not reached"),
    "reached_in": _Key(_number, _reached_in, "that were first reached in pass {}".format),
    "recovered": _flag_among(_recovered, "that a retry recovered", "that no retry recovered"),
    "state": _equal(
        col("state"), _one_of([State.DONE.value, State.FAILED.value, State.SKIPPED.value]), "whose state is {}"
    ),
    "reason": _Key(
        _several(_reason),
        lambda _, rows, reasons: rows.filter(col("reason").is_in(reasons)),
        lambda reasons: f"with the reason {_listed(reasons, 'or')}",
    ),
    "retry_cancelled": _flag(col("retry_cancelled"), "whose retry a close cancelled", "that were due no retry"),
    "left_open": _flag(counts.IS_LEFT_OPEN, "that a close left open", "that no close left open"),
    "challenged": _flag(col("challenge").is_not_null(), "with a bot challenge", "without a bot challenge"),
    "parked": _flag(col("parked").is_not_null(), "that are parked or for sale", "that are not parked"),
    "forwarding": _flag(col("forwards_to").is_not_null(), "that only forward", "that do not forward"),
    "chain_repaired": _flag(col("chain_repaired"), "whose chain was repaired", "whose chain was not repaired"),
    "http_fallback": _flag(col("https_failure").is_not_null(), "that fell back to HTTP", "that did not fall back"),
    "insecure_tls": _flag(col("tls_problem").is_not_null(), "with a TLS fault", "without a TLS fault"),
    "soft_404": _flag(col("soft_404"), "with a soft 404", "without a soft 404"),
    "truncated": _flag(col("truncated"), "whose body was cut", "whose body was not cut"),
    "text": _Key(_one_of(_PAGES), _of_text, _PAGES.__getitem__),
    "copies_of": _among(_number, _copies_of, "with the same text as URL {}"),
    "language": _among(
        _text, lambda files, code: files.scan("pages").filter(col("language") == pl.lit(code)), "in the language {}"
    ),
}
