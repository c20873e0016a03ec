"""The commands that get data out, `export`, `query` and `bundle`, and how rows are written or shown."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, get_args

import typer

from crawl_pipeline.cli.arguments import StudyFile, WaveOption, open_study
from crawl_pipeline.cli.terminal import columns, say, show, while_read
from crawl_pipeline.errors import BadInput, OwnFault

if TYPE_CHECKING:
    import polars as pl

_SHOWN_ROWS = 1000
_SHOWN_CHARACTERS = 200

Format = Literal["csv", "json", "jsonl", "parquet"]
Output = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write this file, whole or not at all.")
]


def write_rows(rows: "pl.LazyFrame", format: str | None, output: Path | None) -> None:
    from crawl_pipeline.dataset.export.files import destination, write_table

    ending = output.suffix.lower().removeprefix(".") if output else ""
    format = format or (ending if ending in get_args(Format) else "csv")
    if format == "parquet" and not output and sys.stdout.isatty():
        raise BadInput("Parquet is not text. Give -o FILE, or send the output to a file.")
    with while_read(), destination(output) as file:
        write_table(rows, format, file)


@contextmanager
def reading_tables() -> Iterator[None]:
    import polars as pl

    try:
        yield
    except (pl.exceptions.ComputeError, FileNotFoundError) as error:
        cause = str(error).partition("\n")[0]
        raise OwnFault(f"Cannot read or write a table ({cause}). `verify` names files that are damaged.") from error


def show_rows(rows: "pl.LazyFrame") -> None:
    import polars as pl

    from crawl_pipeline.dataset.export.files import flattened

    shown = flattened(rows.head(_SHOWN_ROWS)).collect()
    cells = [tuple(map(_cell, row)) for row in shown.select(pl.all().cast(pl.String)).rows()]
    align = "".join(">" if kind.is_numeric() else "<" for kind in shown.dtypes)
    show(columns([tuple(shown.columns), *cells], align))
    if (count := rows.select(pl.len()).collect().item()) > _SHOWN_ROWS:
        say(f"These are the first {_SHOWN_ROWS:,} of {count:,} rows. --format csv gives them all.")


def _cell(text: str | None) -> str:
    if text is None:
        return "NULL"
    return (text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 1] + "…").replace("\t", " ")


def export(
    study: StudyFile,
    wave: WaveOption = None,
    table: Annotated[
        str | None, typer.Option(metavar="T", help="A table of the wave, or `latest` for the corpus up to that wave.")
    ] = None,
    format: Annotated[
        Literal["csv", "json", "jsonl", "parquet", "wacz"] | None,
        typer.Option(help="Default: as the ending of -o says, or else csv."),
    ] = None,
    output: Output = None,
) -> None:
    """Write one of a wave's tables, or its archive as WACZ."""
    from crawl_pipeline.dataset.export.files import destination, scratch_folder
    from crawl_pipeline.dataset.export.latest import LATEST, latest
    from crawl_pipeline.dataset.export.wacz import write_wacz
    from crawl_pipeline.dataset.tables import WaveTables
    from crawl_pipeline.storage.wave.records import finished_wave, finished_waves
    from crawl_pipeline.tables.wave_files import WaveFiles

    is_archive = format == "wacz" or bool(not format and output and output.suffix.lower() == ".wacz")
    if is_archive and (table or not output):
        raise BadInput("A WACZ file holds a wave's whole archive: give -o FILE, and no --table.")
    context = open_study(study)
    store = context.store
    manifest = finished_wave(store, wave)
    with scratch_folder() as scratch, reading_tables():
        tables = WaveTables.published(context.study, store, manifest, lambda: scratch)
        if is_archive:
            with destination(output) as file:
                write_wacz(store, manifest, file, scratch)
        elif table == LATEST:
            waves = [each for each in finished_waves(store) if each.started_at <= manifest.started_at]
            write_rows(latest(context.study, [WaveFiles.published(store, each) for each in waves]), format, output)
        elif table:
            write_rows(tables.scan(table), format, output)
        else:
            known = ", ".join(tables.offers)
            raise BadInput(f"Say what to export: --table with one of {known} or {LATEST}; or --format wacz -o FILE.")


def query(
    study: StudyFile,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT. Every table has `study` and `wave` columns.")],
    others: Annotated[
        list[Path] | None, typer.Option("--with", metavar="STUDY2", help="Add another study's waves. May be repeated.")
    ] = None,
    format: Annotated[
        Format | None,
        typer.Option(help="Default: a table to read or, with -o, as the file's ending says."),
    ] = None,
    output: Output = None,
) -> None:
    """Run SQL (DuckDB) over the tables of all finished waves."""
    from crawl_pipeline.dataset.export.files import scratch_folder
    from crawl_pipeline.dataset.export.sql import Source, run_query
    from crawl_pipeline.storage.wave.records import finished_wave, finished_waves

    sources: dict[str, Source] = {}
    for file in [study, *(others or [])]:
        context = open_study(file)
        if all(known.store.location() != context.store.location() for known in sources.values()):
            waves = finished_waves(context.store) or [finished_wave(context.store, None)]  # which says why not
            label = str(file) if context.study.name in sources else context.study.name
            sources[label] = Source(context.study, context.store, waves)
    with scratch_folder() as scratch, reading_tables():
        rows = run_query(sources, sql, scratch)
        if format or output:
            write_rows(rows, format, output)
        else:
            show_rows(rows)


def bundle(
    study: StudyFile,
    folder: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="A new or empty folder.")],
    with_content: Annotated[bool, typer.Option("--with-content", help="Add the archive and the pages' text.")] = False,
) -> None:
    """Write a folder to publish, in which others can check, read and repeat the study."""
    from crawl_pipeline.dataset.bundle.bundling import write_bundle
    from crawl_pipeline.monitor.amounts import about_size
    from crawl_pipeline.stages.removing import await_removal
    from crawl_pipeline.storage.wave.records import unfinished_waves
    from crawl_pipeline.storage.wave.removals import read_removals

    await_removal(context := open_study(study))
    for removal in read_removals(context.store):
        if not removal.finished:
            raise BadInput(removal.in_words())
    with reading_tables():
        made = write_bundle(context.study, context.store, folder, with_content=with_content, tell=say)
    content = "with their archives" if with_content else "without bodies or the words of pages"
    show(f"{folder} has {', '.join(wave.wave for wave in made.waves)}, {content}: {about_size(made.size)}.")
    if left_out := [*(f"the unfinished wave {wave}" for wave in unfinished_waves(context.store)), *made.left_out]:
        show(f"Left out: {', '.join(left_out)}.")
    for url in sorted({wave.seeds.source for wave in made.waves if "://" in wave.seeds.source}):
        show(f"It names the list's address, {url}. Check that others may know it.")
    show("Your own code, your analyses' rows and the list's other columns are as they were. Look them over.")
