"""A stage's result as Dagster metadata. What a person came for is first, and each count is given once.

Dagster plots every number at the top level, and has no point where a key is missing. So those keys are fixed.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import dagster as dg
import msgspec
import polars as pl

from crawl_pipeline.assets.markdown import LinkCell, escape, markdown_table
from crawl_pipeline.monitor.links import changes_link, site_link, wave_link
from crawl_pipeline.outcomes import Reason, State, state_of
from crawl_pipeline.policy.strain import HeldBack, Strain
from crawl_pipeline.report.attrition import attrition_notes, attrition_rows, read_attrition
from crawl_pipeline.report.figures.adoption import published_paths
from crawl_pipeline.report.shares import Adoption
from crawl_pipeline.report.writeup.formatting import interval, percent
from crawl_pipeline.stages.context import Context
from crawl_pipeline.storage.formats import fingerprint
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Stage, Summary, read_head
from crawl_pipeline.storage.wave.records import finished_wave, read_manifest
from crawl_pipeline.tables.schemas.crawl import OUTCOMES
from crawl_pipeline.tables.schemas.table import Table
from crawl_pipeline.tables.wave_files import WaveFiles

PREVIEW_ROWS = 5
#: No column holds a page's words, since `forget` cannot take them out of Dagster's event log.
_PREVIEWED = {
    "outcomes": ("seed_row", "url", "state", "reason", "attempts", "status"),
    "attempts": ("url", "pass", "reason", "status"),
    "index": ("url", "fetch_status", "content_mime_type", "warc_record_length"),
    "pages": ("url", "language", "noindex"),
    "links": ("source", "target_site", "kind"),
    "sites": ("scope", "pages", "stopped_by", "remaining"),
    "items": ("feed", "url", "published"),
}
#: The kinds of failure that are plotted, each with what its reasons start with. The first that fits counts.
_FAILURES = {
    "dns": (Reason.NXDOMAIN, Reason.NO_ADDRESS, Reason.DNS_ERROR),
    "connection": (Reason.CONNECT_ERROR, Reason.TIMEOUT),
    "tls": ("tls_",),
    "robots": ("robots_",),
    "http_4xx": ("http_4",),
    "http_5xx": ("http_5",),
    "other": ("",),
}

#: Dagster takes plain numbers and text as they are.
Metadata = dict[str, Any]
_url, _path, _markdown = dg.MetadataValue.url, dg.MetadataValue.path, dg.MetadataValue.md


class _Result(NamedTuple):
    context: Context
    wave: str
    summary: Summary

    def take(self, *keys: str) -> Metadata:
        """Returns those of the keys that the summary has. One that an earlier release stored may lack some."""
        return {key: self.summary[key] for key in keys if self.summary.get(key) is not None}

    @property
    def link(self) -> dg.MetadataValue[Any]:
        return _url(wave_link(self.context.study.name, self.wave))


def stage_metadata(stage: Stage, context: Context, wave: str, summary: Summary) -> Metadata:
    return _DESCRIBE[stage](_Result(context, wave, _plain(summary)))


def declared_metadata(table: Table | None) -> Metadata:
    if table is None:
        return {}
    columns = [dg.TableColumn(name, str(kind), meaning) for name, kind, meaning in table.columns]
    return {"dagster/column_schema": dg.MetadataValue.table_schema(dg.TableSchema(columns))}


def adoption_metadata(name: str, adoption: Adoption) -> Metadata:
    """Gives the numbers to plot, and a table by rank. Without a denominator there is no share, and so no point."""
    overall = adoption.overall
    metadata: Metadata = {} if overall.share is None else {f"{name}/percent": round(100 * overall.share, 3)}
    metadata |= {f"{name}/seeds": overall.count, f"{name}/of": overall.denominator, f"{name}/unknown": adoption.unknown}
    shares = {"all": overall} | {f"{each.first:,} to {each.last:,}": each.adoption for each in adoption.by_rank}
    rows = (
        (
            ranks,
            each.count,
            each.denominator,
            *(("", "") if each.share is None else (percent(each.share), interval(each))),
        )
        for ranks, each in shares.items()
    )
    table = markdown_table(("ranks", "seeds", "of those known", "share", "95% interval"), rows)
    return metadata | {f"{name}/by_rank": _markdown(f"{table}\n\n{adoption.weighting}".strip())}


def data_version(partition: str, summary: Summary) -> dg.DataVersion:
    """Digests a stage's summary. A stage that runs again returns the same one, so its version stays."""
    return dg.DataVersion(fingerprint([partition, _plain(summary)]))


def _plain(summary: Summary) -> Summary:
    """Returns the summary as it reads back from the store."""
    plain: Summary = msgspec.json.decode(msgspec.json.encode(summary))
    return plain


def _seed_list(result: _Result) -> Metadata:
    counts = result.take("seeds", "duplicates", "invalid", "largest_shard", "read_as", "fingerprint")
    return {"watch": result.link, **counts, "path": _path(result.summary["path"])}


def _passes(result: _Result) -> Metadata:
    summary, metadata = result.summary, Metadata()
    if summary["closed"]:
        metadata["note"] = "The wave was closed, so attempts that were still due were not made."
    elif not summary["urls"]:
        metadata["note"] = "Nothing to do: no seed fell to this shard."
    elif not summary["attempts"]:
        what = "no failure was of a kind that may pass, or retry.attempts is 1" if "recovered" in summary else None
        metadata["note"] = f"Nothing to do: {what or 'every URL of this shard was invalid, repeated or passed over'}."
    metadata |= result.take("recovered", "reached", "urls", "to_retry")
    if others := Counter({reason: count for reason, count in summary["by_reason"].items() if reason != Reason.OK}):
        rows = [("not yet tried" if reason == "null" else reason, count) for reason, count in others.most_common()]
        metadata["other_outcomes"] = _markdown(markdown_table(["reason", "URLs"], rows))
    metadata |= result.take("attempts", "seconds", "pages_per_second")
    if held := msgspec.convert(summary.get("held_back", {}), dict[Strain, HeldBack]):
        metadata["held_back"] = "; ".join(f"{cost.seconds:,.0f} s, as {why.in_words}" for why, cost in held.items())
    return metadata | {"wave": result.link}


def _warc_files(result: _Result) -> Metadata:
    note = {} if result.summary["captures"] else {"note": "Nothing to do: this shard has no response to archive."}
    return (
        note | result.take("captures", "bytes", "files") | {"wave": result.link, "path": _path(result.summary["path"])}
    )


def _pages(result: _Result) -> Metadata:
    if not result.summary:
        why = "the study does not set `extract`. `crawl-pipeline extract` adds pages to a finished wave"
        return {"note": f"Nothing to do: {why}."}
    metadata = result.take("pages", "links", "items", "feeds", "noindex", "truncated")
    if not any(metadata.values()) and not result.summary.get("unread"):
        metadata = {"note": "Nothing to do: this shard reached no page or feed."} | metadata
    metadata["unreadable"] = sum((unread := result.summary.get("unread", {})).values())
    if unread:
        metadata["why_unreadable"] = _markdown(markdown_table(["cause", "captures"], unread.items()))
        metadata["unread_urls"] = _markdown(markdown_table(["URL", "cause"], result.summary["unread_urls"].items()))
    return metadata | {"wave": result.link}


def _tables(result: _Result) -> Metadata:
    store, wave = result.context.store, result.wave
    head = read_head(store, wave, layout.WHOLE_WAVE)
    if not read_manifest(store, wave):
        try:
            keys = {path: file.key for path, file in head.stages[Stage.TABLES].files.items()}
            return _described_tables(result, WaveFiles(store, wave, keys))
        except (OSError, pl.exceptions.PolarsError):
            if not read_manifest(store, wave):  # or else another worker has published it, and removed these files
                raise
    return _described_tables(result, WaveFiles.named(store, wave))


def _described_tables(result: _Result, files: WaveFiles) -> Metadata:
    rows = result.summary["rows"]
    metadata: Metadata = {"dagster/row_count": rows[OUTCOMES.name], **declared_metadata(OUTCOMES)}
    metadata |= {f"rows/{name}": count for name, count in rows.items() if name != OUTCOMES.name}
    metadata |= result.take("duplicate_groups", "bytes")
    for name in filter(files.has, _PREVIEWED):
        columns = files.scan(name).select(pl.selectors.by_name(_PREVIEWED[name], require_all=False))
        first = columns.head(PREVIEW_ROWS).collect()
        metadata[f"preview/{name}"] = _markdown(markdown_table(first.columns, first.rows()))
    return metadata | {"wave": result.link, "path": _path(files.store.location(layout.published(files.wave)))}


def _attrition_report(result: _Result) -> Metadata:
    store, wave = result.context.store, result.wave
    attrition, manifest = read_attrition(store, wave), finished_wave(store, wave)
    attrition.adoption = published_paths(store, manifest)
    table = markdown_table(("outcome", "seeds", "share"), (row.cells("· ") for row in attrition_rows(attrition)))
    metadata: Metadata = {
        "reached_percent": round(100 * attrition.reached / attrition.seeds, 2),
        "report": result.link,
        "attrition": _markdown("\n\n".join([table, *map(escape, attrition_notes(attrition))])),
        "seeds": attrition.seeds,
        "reached": attrition.reached,
        **_not_reached(attrition.by_reason),
        "recovered": sum(attrition.reached_by_pass[1:]),
        "attempts": attrition.attempts,
        "stored_bytes": sum(file.size for file in manifest.files),
        "elapsed_hours": round((manifest.finished_at - manifest.started_at).total_seconds() / 3600, 3),
        "interruptions": len(attrition.interruptions),
    }
    for name, path in attrition.adoption.items():
        metadata |= adoption_metadata(f"paths{name}", path.present)
    if left_out := result.summary.get("left_out_of_report"):
        metadata["left_out_of_report"] = ", ".join(left_out)
    return metadata | {"path": _path(store.location(layout.published(wave)))}


def _not_reached(by_reason: Mapping[str, int]) -> dict[str, int]:
    counts = dict.fromkeys([*(f"failed/{kind}" for kind in _FAILURES), "skipped"], 0)
    for reason, count in by_reason.items():
        if state_of(reason) == State.FAILED:
            counts[next(f"failed/{kind}" for kind, starts in _FAILURES.items() if reason.startswith(starts))] += count
        elif state_of(reason) == State.SKIPPED:
            counts["skipped"] += count
    return counts


def _wave_comparison(result: _Result) -> Metadata:
    summary, study = result.summary, result.context.study.name
    if (previous := summary["previous_wave"]) is None:
        return {"note": summary["note"], "report": result.link}
    metadata = result.take("lost", "gained", "changed")
    metadata["changes"] = _url(changes_link(study, previous, result.wave))
    for change in ("lost", "gained", "changed"):
        if top := summary[f"top_{change}"]:
            columns = ["rank", "site", "url", *(["reason"] if "reason" in top[0] else [])]
            linked = [row | {"site": LinkCell(row["site"], site_link(study, row["site"]))} for row in top]
            rows = ([row[column] for column in columns] for row in linked)
            metadata[f"top_{change}"] = _markdown(markdown_table(columns, rows))
    metadata |= result.take("unchanged", "unreached", "not_compared", "previous_wave")
    if differences := summary["differences"]:
        rows = ([each["key"], each["before"], each["after"]] for each in differences)
        metadata["differences_of_ours"] = _markdown(markdown_table(["what", previous, result.wave], rows))
    return metadata | {"path": _path(summary["path"])}


_DESCRIBE: dict[Stage, Callable[[_Result], Metadata]] = {
    Stage.SEED_LIST: _seed_list,
    Stage.FIRST_PASS: _passes,
    Stage.RETRY_PASSES: _passes,
    Stage.WARC_FILES: _warc_files,
    Stage.PAGES: _pages,
    Stage.TABLES: _tables,
    Stage.ATTRITION_REPORT: _attrition_report,
    Stage.WAVE_COMPARISON: _wave_comparison,
}
