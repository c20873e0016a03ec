"""What a comparison holds: its tables, its counts, and what differs between the waves besides the web."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any

import msgspec
import polars as pl
from polars import col

from crawl_pipeline.dataset.compare.releases import rules_of
from crawl_pipeline.storage.formats import Versioned
from crawl_pipeline.storage.wave.heads import differences
from crawl_pipeline.storage.wave.records import ListedFile, Manifest
from crawl_pipeline.study.settings import comparable
from crawl_pipeline.tables.schemas.table import BIG, FLAG, INT, TEXT, table

_KINDS = ("list", "completeness", "rules", "settings", "vantage", "software", "operation")
#: What a site can see of who is asking, and from where.
_VANTAGE = ("vantage", "contact", "host", "resolvers", "network.proxy", "network.resolvers", "network.ports")
_HARDWARE = ("cpus", "memory")
TOP_SITES = 10


class ChangeKind(StrEnum):
    UNCHANGED = "unchanged"
    CHANGED = "changed"
    LOST = "lost"
    GAINED = "gained"
    UNREACHED = "unreached"
    NOT_COMPARED = "not_compared"


#: Why a URL was not compared, in words.
CAUSES = {
    "left_list": "left the list",
    "joined_list": "joined the list",
    "not_discovered": "discovered in one wave only",
    "skipped": "skipped",
    "retry_cancelled": "retry cancelled by a close",
}

CHANGES = table(
    "changes",
    "One row per distinct URL that has an outcome in either wave.",
    ("url", TEXT, "The canonical URL."),
    ("site", TEXT, "Its site."),
    ("kind", TEXT, "As in `outcomes`."),
    ("rank", BIG, "A seed's rank in the second wave, or else in the first."),
    ("change", TEXT, "`unchanged`, `changed`, `lost`, `gained`, `unreached` or `not_compared`."),
    ("cause", TEXT, f"Why it was not compared: {', '.join(f'`{cause}`' for cause in CAUSES)}."),
    ("text_changed", FLAG, "If reached in both: whether the main text differs. Null for what has no text."),
    ("headers_changed", pl.List(TEXT), "If reached in both: those of `compare.headers` that differ."),
    ("truncated", FLAG, "Whether either archive holds only the start of the body."),
    ("listed_before", FLAG, "Whether it is a seed of the first wave."),
    ("listed_after", FLAG, "Whether it is a seed of the second."),
    ("reason_before", TEXT, "Its reason in the first wave. Null if it has no outcome there."),
    ("reason_after", TEXT, "Its reason in the second."),
    ("status_before", INT, "Its last status in the first wave."),
    ("status_after", INT, "Its last status in the second."),
    ("final_url_before", TEXT, "Where it led in the first wave."),
    ("final_url_after", TEXT, "Where it led in the second."),
    ("url_id_before", BIG, "Its key in the first wave's tables."),
    ("url_id_after", BIG, "Its key in the second's."),
)

PANEL = table(
    "panel",
    "One row per site that had a seed reached in every wave.",
    ("site", TEXT, "The registered domain or address."),
)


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


class Side(msgspec.Struct):
    study: str
    wave: str
    started_at: datetime


class Difference(msgspec.Struct):
    """Something other than the web that differs between the waves. A value that changed within a wave is a list."""

    kind: str  #: list, completeness, rules, settings, vantage, software or operation
    key: str
    before: Any
    after: Any


class Transition(msgspec.Struct):
    """One cell of the matrix of reasons. None stands for no outcome."""

    before: str | None
    after: str | None
    urls: int


class Churn(msgspec.Struct):
    """Distinct seed URLs."""

    stayed: int
    left: int
    joined: int


class Panel(msgspec.Struct, omit_defaults=True):
    waves: list[str]
    listed: int  #: sites that had a seed in every one of the waves
    reached: int  #: those that had one reached in every wave
    left_open: int = 0  #: those that miss only a wave that was closed before they had their attempts


class TopSite(msgspec.Struct, omit_defaults=True):
    """A site with a URL that was lost, gained or changed."""

    rank: int | None  #: of the URL, or else of the site's best seed
    site: str
    url: str
    reason: str | None = None  #: in the wave that did not reach it


class Counts(msgspec.Struct):
    unchanged: int
    changed: int
    lost: int
    gained: int
    unreached: int
    not_compared: int
    text_changed: int
    headers_changed: int
    final_url_changed: int
    by_header: dict[str, int]
    not_compared_by_cause: dict[str, int]
    churn: Churn
    reasons: list[Transition]


class Comparison(Versioned):
    """The manifest of a stored comparison."""

    before: Side
    after: Side
    differences: list[Difference]
    counts: Counts
    panel: Panel
    text_from: str  #: `pages` or `archive`
    records_read: int
    seconds: float
    files: list[ListedFile]
    top: dict[str, list[TopSite]] = {}  #: by change. Release 1.0 stored none.
    unread: int = 0  #: URLs that count as changed by their digests alone, since a body had been pruned or forgotten


def count_changes(changes: pl.LazyFrame, headers: Sequence[str]) -> Counts:
    totals = changes.select(holds.sum().alias(name) for name, holds in COUNTED.items())
    counts = totals.collect(engine="streaming").row(0, named=True)
    churn = Churn(*map(counts.pop, Churn.__struct_fields__))
    names = changes.select("headers_changed").filter(COUNTED["headers_changed"]).explode("headers_changed")
    return Counts(
        **counts,
        by_header=dict.fromkeys(headers, 0) | dict(tally_of(names, "headers_changed")),
        not_compared_by_cause=dict(tally_of(changes.drop_nulls("cause"), "cause")),
        churn=churn,
        reasons=[Transition(*row) for row in tally_of(changes, "reason_before", "reason_after")],
    )


def top_sites(changes: pl.LazyFrame) -> dict[str, list[TopSite]]:
    """Finds the best-ranked sites that have a lost, a gained and a changed URL, with one such URL of each."""
    reasons = {"lost": col("reason_after"), "gained": col("reason_before"), "changed": pl.lit(None)}
    rank, top = col("rank"), {}
    for change, reason in reasons.items():
        rows = changes.filter(change=change)
        unranked = rows.filter(rank.is_null()).select("site")
        of_sites = changes.drop_nulls("rank").join(unranked, on="site", how="semi").group_by("site").agg(rank.min())
        ranks = rows.group_by("site").agg(rank.min()).join(of_sites, on="site", how="left")
        ranks = ranks.select("site", best=pl.coalesce("rank", "rank_right"))
        best = ranks.sort("best", "site", nulls_last=True).head(TOP_SITES).collect(engine="streaming")
        named = (
            rows.join(best.lazy(), on="site")
            .sort("best", "site", "rank", col("kind") != "seed", "url", nulls_last=True)
            .unique("site", keep="first", maintain_order=True)
            .select("best", "site", "url", reason)
        )
        top[change] = [TopSite(*row) for row in named.collect(engine="streaming").rows()]
    return top


def tally_of(rows: pl.LazyFrame, *columns: str) -> list[Any]:
    """Counts the rows by these columns, the commonest first."""
    counted = rows.group_by(columns).len().collect(engine="streaming")
    return counted.sort(-col("len").cast(pl.Int64), *columns).rows()


def differences_between(before: Manifest, after: Manifest) -> list[Difference]:
    """Lists what differs besides the web, the most telling first."""
    earlier, later = _conditions(before), _conditions(after)
    earlier["settings"], later["settings"] = comparable(before.settings, after.settings)
    earlier["rules"], later["rules"] = _rules_of_both(before, after)
    if before.extractors and after.extractors:
        for conditions, wave in ((earlier, before), (later, after)):
            conditions["software"] |= _over_the_wave([{"extractor": name} for name in wave.extractors])
    return [
        Difference(kind, key, *values)
        for kind in _KINDS
        for key, values in differences(earlier[kind], later[kind]).items()
    ]


def _rules_of_both(*waves: Manifest) -> list[dict[str, Any]]:
    rules = [_over_the_wave(rules_of(wave)) for wave in waves]
    return [{name: rule for name, rule in own.items() if all(name in each for each in rules)} for own in rules]


def _conditions(manifest: Manifest) -> dict[str, dict[str, Any]]:
    conditions: dict[str, dict[str, Any]] = {kind: {} for kind in _KINDS}
    conditions["list"] = {"fingerprint": manifest.seeds.fingerprint, "rows": manifest.seeds.rows}
    conditions["completeness"] = {"closed": manifest.closed}
    for key, value in _over_the_wave([setup.environment for setup in manifest.setups]).items():
        conditions["vantage" if key in _VANTAGE else "operation" if key in _HARDWARE else "software"][key] = value
    for key, value in _over_the_wave([setup.operating for setup in manifest.setups]).items():
        conditions["vantage" if key in _VANTAGE else "operation"][key] = value
    return conditions


def _over_the_wave(setups: list[dict[str, Any]]) -> dict[str, Any]:
    """Gives each key's value, or all its values in an order that does not depend on which worker started first."""
    merged = {}
    for key in {key for setup in setups for key in setup}:
        distinct = {repr(setup[key]): setup[key] for setup in setups if key in setup}
        values = [distinct[spelling] for spelling in sorted(distinct)]
        merged[key] = values[0] if len(values) == 1 else values
    return merged
