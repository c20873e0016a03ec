"""A stage's result as Dagster metadata: its summary, and previews of its files. Outside text stays text."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import dagster as dg
import msgspec
import polars as pl

from crawl_pipeline.report.attrition import attrition_notes, attrition_rows, read_attrition
from crawl_pipeline.report.writeup.formatting import fenced
from crawl_pipeline.stages.context import Context
from crawl_pipeline.storage.formats import fingerprint
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Stage, Summary, read_head
from crawl_pipeline.storage.wave.records import finished_wave, read_manifest
from crawl_pipeline.tables.schemas import OUTCOMES, Table
from crawl_pipeline.tables.wave_files import WaveFiles

PREVIEW_ROWS = 5
_PREVIEWED = {
    "outcomes": ("seed_row", "url", "state", "reason", "attempts", "status"),
    "attempts": ("url", "pass", "reason", "status"),
    "index": ("url", "fetch_status", "content_mime_type", "warc_record_length"),
    "pages": ("url", "title", "language"),
    "links": ("source", "target", "text", "kind"),
    "sites": ("scope", "pages", "stopped_by", "remaining"),
    "items": ("feed", "url", "title"),
}

Metadata = dict[str, dg.MetadataValue[Any]]

MOST_ROWS = 100
LONGEST_CELL = 200
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$]|^[-+=](?!\d)|(?<=\d)[.)](?= )")


def stage_metadata(stage: Stage, context: Context, wave: str, summary: Summary) -> Metadata:
    read = {Stage.TABLES: _tables_metadata, Stage.ATTRITION_REPORT: _attrition_metadata}.get(stage)
    return (read(context, wave) if read else {}) | summary_metadata(summary)


def declared_metadata(table: Table | None) -> Metadata:
    if table is None:
        return {}
    columns = [dg.TableColumn(name, str(kind), meaning) for name, kind, meaning in table.columns]
    return {"dagster/column_schema": dg.MetadataValue.table_schema(dg.TableSchema(columns))}


def data_version(partition: str, summary: Summary) -> dg.DataVersion:
    """Digests a stage's summary. A stage that runs again returns the same one, so its version stays."""
    return dg.DataVersion(fingerprint([partition, _plain(summary)]))


def summary_metadata(summary: Summary) -> Metadata:
    metadata: Metadata = {}
    for key, value in _plain(summary).items():
        if value is None or value in ([], {}):
            continue
        metadata[key] = dg.MetadataValue.path(value) if key == "path" and isinstance(value, str) else _value(value)
        if isinstance(value, dict):  # Dagster plots only what is a number at the top level
            numbers = [(name, number) for name, number in value.items() if _is_number(number)]
            metadata |= {f"{key}/{name}": _value(number) for name, number in numbers[:MOST_ROWS]}
    return metadata


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [[_cell(cell) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines[: MOST_ROWS + 2])
    return table + (f"\n\nAnd {more:,} more rows." if (more := len(lines) - 2 - MOST_ROWS) > 0 else "")


def escape(text: str) -> str:
    """Returns one line of Markdown that shows exactly this text."""
    line = " ".join(text.split())
    # Dagster's Markdown makes a link of whatever looks like an address, escaped or not, unless it is code.
    if re.search(r"://|www\.|@", line, re.IGNORECASE):
        return fenced(f" {line.replace('|', '%7C')} ")
    return _MARKUP.sub(r"\\\g<0>", line)


def _cell(value: object) -> str:
    text = "" if value is None else json.dumps(value) if isinstance(value, dict | list) else str(value)
    return escape(text if len(text) <= LONGEST_CELL else f"{text[:LONGEST_CELL]}…")


def _plain(summary: Summary) -> Summary:
    """Returns the summary as it reads back from the store."""
    plain: Summary = msgspec.json.decode(msgspec.json.encode(summary))
    return plain


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _value(value: Any) -> dg.MetadataValue[Any]:
    match value:
        case bool():
            return dg.MetadataValue.bool(value)
        case int():
            return dg.MetadataValue.int(value)
        case float():
            return dg.MetadataValue.float(value)
        case str():
            return dg.MetadataValue.text(value)
        case dict() if all(isinstance(row, dict) for row in value.values()):
            columns = list(dict.fromkeys(column for row in value.values() for column in row))
            table = markdown_table(["", *columns], ([key, *map(row.get, columns)] for key, row in value.items()))
        case dict():
            table = markdown_table(["key", "value"], value.items())
        case list() if all(isinstance(row, dict) for row in value):
            columns = list(dict.fromkeys(column for row in value for column in row))
            table = markdown_table(columns, ([*map(row.get, columns)] for row in value))
        case _:
            table = markdown_table(["#", "value"], enumerate(value, 1))
    return dg.MetadataValue.md(table)


def _tables_metadata(context: Context, wave: str) -> Metadata:
    store, head = context.store, read_head(context.store, wave, layout.WHOLE_WAVE)
    if not read_manifest(store, wave):
        try:
            return _previews(WaveFiles(store, wave, {p: f.key for p, f in head.stages[Stage.TABLES].files.items()}))
        except (OSError, pl.exceptions.PolarsError):
            if not read_manifest(store, wave):  # or else another worker has published it, and removed these files
                raise
    return _previews(WaveFiles.published(store, finished_wave(store, wave)))


def _previews(files: WaveFiles) -> Metadata:
    metadata: Metadata = {
        "path": dg.MetadataValue.path(files.store.location(layout.published(files.wave))),
        "dagster/row_count": dg.MetadataValue.int(files.scan("outcomes").select(pl.len()).collect().item()),
        **declared_metadata(OUTCOMES),
    }
    for name in filter(files.has, _PREVIEWED):
        rows = files.scan(name).select(pl.selectors.by_name(_PREVIEWED[name], require_all=False))
        first = rows.head(PREVIEW_ROWS).collect()
        metadata[f"preview/{name}"] = dg.MetadataValue.md(markdown_table(first.columns, first.rows()))
    return metadata


def _attrition_metadata(context: Context, wave: str) -> Metadata:
    attrition = read_attrition(context.store, wave)
    rows = [row.cells("· ") for row in attrition_rows(attrition)]
    notes = "".join(f"\n\n{escape(note)}" for note in attrition_notes(attrition))
    return {
        "attrition": dg.MetadataValue.md(markdown_table(("outcome", "seeds", "share"), rows) + notes),
        "reached_percent": dg.MetadataValue.float(round(100 * attrition.reached / attrition.seeds, 2)),
    }
