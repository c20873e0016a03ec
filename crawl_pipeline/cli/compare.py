"""The `compare` command."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from crawl_pipeline.cli.arguments import StudyFile, open_study
from crawl_pipeline.cli.data import Format, Output, reading_tables, write_rows
from crawl_pipeline.cli.terminal import columns, show
from crawl_pipeline.errors import BadInput

if TYPE_CHECKING:
    from crawl_pipeline.dataset.compare.results import Comparison, Counts, Side, Transition
    from crawl_pipeline.storage.wave.records import Manifest

_MATRIX_REASONS = 7


def compare(
    study: StudyFile,
    before: Annotated[str, typer.Argument(metavar="W1", help="A finished wave.")],
    after: Annotated[str, typer.Argument(metavar="W2", help="The wave to compare it with.")],
    other: Annotated[Path | None, typer.Option("--with", metavar="STUDY2", help="W2 is a wave of this study.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    table: Annotated[
        Literal["changes", "panel"] | None,
        typer.Option(help="Instead of the summary, a row for each URL, or for each site reached in every wave."),
    ] = None,
    format: Annotated[
        Format | None,
        typer.Option(help="Of --table. Default: as the ending of -o says, or else csv."),
    ] = None,
    output: Output = None,
) -> None:
    """Show what changed between two waves, and how far they are comparable."""
    from crawl_pipeline.dataset.compare.comparing import Finished, compare_waves
    from crawl_pipeline.storage.wave.records import finished_wave
    from crawl_pipeline.study import check_wave_name

    if table and as_json:
        raise BadInput("--json is for the summary. For a table as JSON, use --format json.")
    if not table and (format or output):
        raise BadInput("--format and -o are for a table: add --table changes or --table panel.")
    context = open_study(study)
    stores = context.store, open_study(other).store if other else context.store
    first, second = (
        Finished(store, finished_wave(store, check_wave_name(wave)))
        for store, wave in zip(stores, (before, after), strict=True)
    )
    with reading_tables():
        comparison = compare_waves(context.study, first, second)
        if table:
            write_rows(comparison.table(table), format, output)
        elif as_json:
            show(json.dumps(comparison.summary()))
        else:
            removed = _about_removals(comparison.result, first.manifest, second.manifest)
            show("\n\n".join(filter(None, (_described(comparison.result), removed, f"Files: {comparison.path}"))))


def _about_removals(result: "Comparison", *waves: "Manifest") -> str:
    own = (each for wave in waves for each in wave.removals if each.urls or each is wave.pruned)
    lines = list(dict.fromkeys(removal.in_words() for removal in own))
    if result.unread:
        lines.append(
            f"URLs whose bodies could therefore not be looked at: {result.unread:,}. They count as changed because "
            "their digests differ, though perhaps only in compression. Whether their main text changed may be unknown."
        )
    elif lines:
        lines.append("That does not affect these counts of bodies.")
    return "\n".join(lines)


def _described(result: "Comparison") -> str:
    counts, churn, panel = result.counts, result.counts.churn, result.panel
    parts = [f"From {_side(result.before)} to {_side(result.after)}"]
    if result.differences:
        rows: list[tuple[str, ...]] = [
            (f"  {each.kind}", each.key, f"{_value(each.before)} -> {_value(each.after)}")
            for each in result.differences
        ]
        parts.append(f"These differences make the waves less comparable:\n{columns(rows, '<<<')}")
        if any(each.kind == "rules" for each in result.differences):
            parts.append(
                "Warning: release 1.0 measured by other rules, which moves these counts. See docs/upgrading.md."
            )
    else:
        parts.append("The waves have the same list, settings, software and vantage point.")
    parts.append(columns([("", "URLs"), *((label, f"{count:,}") for label, count in _totals(counts))], "<>"))
    if churn.left or churn.joined:
        parts.append(f"List churn: {churn.stayed:,} seeds stayed, {churn.left:,} left and {churn.joined:,} joined.")
    parts.append(f"Reasons, {result.before.wave} down and {result.after.wave} across:\n{_matrix(counts.reasons)}")
    waves = "both waves" if len(panel.waves) == 2 else f"every wave from {panel.waves[0]} to {panel.waves[-1]}"
    parts.append(f"Panel: {panel.reached:,} of the {panel.listed:,} sites listed in {waves} were reached each time.")
    if panel.left_open:
        parts[-1] += f" For {panel.left_open:,} more, a close left that open."
    return "\n\n".join(parts)


def _totals(counts: "Counts") -> list[tuple[str, int]]:
    from crawl_pipeline.dataset.compare.results import CAUSES

    return [
        ("Reached in both", counts.unchanged + counts.changed),
        ("  body unchanged", counts.unchanged),
        ("  body changed", counts.changed),
        ("    main text changed", counts.text_changed),
        ("  final URL changed", counts.final_url_changed),
        ("  chosen headers changed", counts.headers_changed),
        *((f"    {name}", count) for name, count in counts.by_header.items() if count),
        ("Lost", counts.lost),
        ("Gained", counts.gained),
        ("Reached in neither", counts.unreached),
        ("Not compared", counts.not_compared),
        *((f"  {CAUSES[cause]}", count) for cause, count in counts.not_compared_by_cause.items()),
    ]


def _matrix(transitions: list["Transition"]) -> str:
    """Lays out the matrix of reasons. The rarer ones share a column, so that it fits a terminal."""
    totals, cells = Counter[str](), Counter[tuple[str, str]]()
    for each in transitions:
        totals[each.after or "(none)"] += each.urls
    across = [reason for reason, _ in totals.most_common(_MATRIX_REASONS)]
    for each in transitions:
        after = each.after or "(none)"
        cells[each.before or "(none)", after if after in across else "(other)"] += each.urls
    across += ["(other)"] * (len(totals) > len(across))
    down = dict.fromkeys(before for before, _ in cells)
    rows = [(f"  {row}", *(f"{cells[row, to]:,}" if cells[row, to] else "." for to in across)) for row in down]
    return columns([("", *across), *rows], "<" + ">" * len(across))


def _side(side: "Side") -> str:
    return f"{side.wave} of {side.study} ({side.started_at:%Y-%m-%d %H:%M} UTC)"


def _value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 40 else f"{text[:39]}…"
