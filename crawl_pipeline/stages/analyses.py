"""Running a study's analyses over a published wave. Like a stage, each does nothing twice, and swaps in whole."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

from crawl_pipeline.dataset.analyses.adoption import count_adoption
from crawl_pipeline.dataset.analyses.columns import Disagreement
from crawl_pipeline.dataset.analyses.pool import Launch, analyse_captures, check_loads
from crawl_pipeline.dataset.analyses.results import ANALYSED, ROWS, Result, WaveResults
from crawl_pipeline.dataset.analyses.tabulating import Tabulator
from crawl_pipeline.dataset.captures import captures_of, count_captures
from crawl_pipeline.dataset.export.latest import LATEST
from crawl_pipeline.dataset.tables import BUILT_IN
from crawl_pipeline.errors import BadInput, Busy, NotReady
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.removing import await_removal
from crawl_pipeline.storage.store.disk import check_room, local_faults
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import read_manifest
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.code import UserCode
from crawl_pipeline.tables.wave_files import WaveFiles

_TELL_SECONDS = 30


def check_analyses(context: Context) -> None:
    """Raises `BadInput` unless every analysis has a free name and can be imported."""
    for name in context.study.analyses:
        check_loads(_launch(context.study, name), context.check_stop)


def analyse_wave(context: Context, wave: str, name: str, tell: Callable[[str], None]) -> Result:
    """Runs one analysis, unless the wave has a result of the same code."""
    study, store, launch = context.study, context.store, _launch(context.study, name)
    await_removal(context)
    if (manifest := read_manifest(store, wave)) is None:
        raise NotReady(f"The analysis {name} needs attrition_report, which is not finished in wave {wave}.")
    results = WaveResults(store, manifest)
    current = partial(results.current, name, launch.code)
    if result := current():
        return result
    with local_faults(study.state_folder), context.machine.hold_all_cores(context.check_stop) as scratch:
        if result := current():  # it has waited for another process on this machine
            return result
        result, files = _run(context, results, name, launch, scratch, tell)
        await_removal(context)
        if read_manifest(store, wave) != manifest:  # the result may hold what has been forgotten since
            raise Busy(f"Wave {wave} was changed while {name} read it. Analyse it again.")
        try:
            results.swap_in(result, files)
        except Busy:
            if result := current():
                return result
            raise
    return result


def _launch(study: StudySettings, name: str) -> Launch:
    if name in (*BUILT_IN, LATEST):
        raise BadInput(f"analyses: {name} is the name of one of crawl-pipeline's own tables. Choose another.")
    return Launch(study.analysis(name), study.file.parent, study.operations.analysis_timeout)


def _run(
    context: Context, results: WaveResults, name: str, launch: Launch, scratch: Path, tell: Callable[[str], None]
) -> tuple[Result, dict[str, Path]]:
    store, manifest, code = context.store, results.manifest, launch.code
    files, began = WaveFiles.published(store, manifest), time.monotonic()
    total, told_at, imports = count_captures(files), began, dict[str, UserCode]()

    def check() -> None:
        context.check_stop()
        check_room(store, scratch, reserve=context.study.operations.min_free_disk)

    tell(f"Analysing {total:,} captures of wave {manifest.wave} with {name}.")
    with (scratch / "spool").open("w+b") as spool:
        tabulator = Tabulator(name, scratch, spool)
        try:
            for answer in analyse_captures(launch, captures_of(files), total, check):
                tabulator.add(answer)
                for path in {os.path.relpath(file, code.path.parent.resolve()) for file in answer.imported}:
                    imports.setdefault(path, code.beside(path))
                if time.monotonic() > told_at + _TELL_SECONDS:
                    told_at = time.monotonic()
                    tell(f"{name}: {tabulator.captures:,} of {total:,} captures, {tabulator.errors:,} with errors.")
        except Disagreement as disagreement:
            raise BadInput(f"{code.setting}: {disagreement}.") from None
        table = tabulator.finish(check)
    imports.pop(code.path.name, None)
    for each in (code, *imports.values()):
        store.put(layout.user_code(each.sha256), each.source)
    failed = files.scan("outcomes").filter(pl.col("url_id").is_in(list(tabulator.first_errors.values())))
    urls = dict(failed.select("url_id", "url").collect().iter_rows())
    result = Result(
        name=name,
        wave=manifest.wave,
        wave_started_at=manifest.started_at,
        file=code.path.name,
        function=code.function,
        code_sha256=code.sha256,
        imports={path: each.sha256 for path, each in sorted(imports.items())},
        captures=tabulator.captures,
        rows=tabulator.rows,
        errors=tabulator.errors,
        first_errors=[(urls[url_id], error) for error, url_id in tabulator.first_errors.items()],
        columns={column.name: str(column.type) for column in table.columns},
        adoption=count_adoption(files, manifest, tabulator.scan(ROWS), tabulator.scan(ANALYSED.name)),
        seconds=round(time.monotonic() - began, 3),
    )
    return result, tabulator.files
