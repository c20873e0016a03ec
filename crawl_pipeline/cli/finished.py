"""The commands for a finished wave: `verify`, `report` and `extract`."""

import signal
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from crawl_pipeline.cli.arguments import StudyFile, WaveOption, open_study
from crawl_pipeline.cli.terminal import capitalised, columns, say, show
from crawl_pipeline.errors import CrawlPipelineError, Interrupted

if TYPE_CHECKING:
    from crawl_pipeline.report.attrition import Attrition
    from crawl_pipeline.stages.context import Context


def extract(study: StudyFile, wave: WaveOption = None) -> None:
    """Add the pages and links tables to a finished wave, from its archive. Nothing is fetched."""
    from crawl_pipeline.stages.frame import run_stage
    from crawl_pipeline.storage.wave import layout
    from crawl_pipeline.storage.wave.heads import Stage
    from crawl_pipeline.storage.wave.records import finished_wave
    from crawl_pipeline.tables.wave_files import WaveFiles

    context = open_study(study)
    context = replace(context, study=context.study.model_copy(update={"extract": True}))
    manifest = finished_wave(context.store, wave)
    if manifest.has_pages:
        say(f"Wave {manifest.wave} already has its pages and links, and stays as it is.")
    else:
        WaveFiles.published(context.store, manifest).need_archive("extract pages from")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for shard in range(shards := 0 if manifest.has_pages else len(manifest.start().shards)):
            say(f"Reading shard {shard} ({shard + 1} of {shards}).")
            run_stage(Stage.PAGES, context, manifest.wave, shard)
        run_stage(Stage.TABLES, context, manifest.wave)
    except KeyboardInterrupt:
        raise Interrupted("Stopped. Repeat the command to go on from the last shard that was finished.") from None

    stages = finished_wave(context.store, manifest.wave).stages
    rows = stages[Stage.TABLES][layout.WHOLE_WAVE]["rows"]
    show(f"Wave {manifest.wave} has {rows['pages']:,} pages and {rows['links']:,} links.")
    if unread := sum((Counter(shard["unread"]) for shard in stages[Stage.PAGES].values()), Counter[str]()):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in unread.most_common())
        show(f"Could not be read: {reasons}. manifest.json names them, under stages.pages.")
    show(f"Files: {context.store.location(layout.published(manifest.wave))}")


def verify(study: StudyFile, wave: WaveOption = None) -> None:
    """Check a wave's checksums, and that its outcomes, index and WARC files agree."""
    from crawl_pipeline.dataset.verify import verify_wave
    from crawl_pipeline.stages.removing import await_removal
    from crawl_pipeline.storage.wave.records import finished_wave

    await_removal(context := open_study(study))
    manifest = finished_wave(context.store, wave)
    problems = verify_wave(context.store, manifest)
    for problem in problems:
        show(f"{problem.path}: {problem.what}")
    if problems:
        raise CrawlPipelineError(f"Wave {manifest.wave} fails verification. Restore the files above from a backup.")
    show(f"Wave {manifest.wave} is whole: {len(manifest.files)} files, {sum(manifest.counts.values()):,} outcomes.")
    for removal in manifest.removals:
        show(removal.in_words(manifest.wave))


def report(study: StudyFile, wave: WaveOption = None) -> None:
    """Print a wave's attrition table, and where its report is."""
    from crawl_pipeline.storage.wave.records import finished_wave
    from crawl_pipeline.storage.wave.removals import removal_notes

    context = open_study(study)
    manifest = finished_wave(context.store, wave)
    show_attrition(context, manifest.wave)
    if notes := removal_notes(context.store, manifest.wave, manifest.removals):
        show("\n".join(["", *notes]))


def show_attrition(context: "Context", wave: str) -> "Attrition":
    from crawl_pipeline.report.attrition import REPORT, attrition_notes, attrition_rows, read_attrition
    from crawl_pipeline.report.figures.adoption import published_paths
    from crawl_pipeline.storage.wave import layout
    from crawl_pipeline.storage.wave.records import finished_wave

    attrition = read_attrition(context.store, wave)
    attrition.adoption = published_paths(context.store, finished_wave(context.store, wave))
    title, rows = attrition.title, [row.cells("  ") for row in attrition_rows(attrition)]
    show(f"{capitalised(title)} of {attrition.study}\n\n{columns([('', 'seeds', 'share'), *rows], '<>>')}\n")
    show("\n".join(attrition_notes(attrition)))
    folder = layout.published(wave)
    show(f"\nFiles: {context.store.location(folder)}\nReport: {context.store.location(f'{folder}/{REPORT}')}")
    return attrition
