"""The command `analyse`, with which `run` and `close` end too."""

from typing import TYPE_CHECKING, Annotated

import typer

from crawl_pipeline.cli.arguments import StudyFile, WaveOption, open_study
from crawl_pipeline.cli.terminal import columns, say, show
from crawl_pipeline.errors import BadInput, CrawlPipelineError, Interrupted

if TYPE_CHECKING:
    from crawl_pipeline.dataset.analyses.results import Result
    from crawl_pipeline.stages.context import Context
    from crawl_pipeline.storage.wave.records import Manifest


def analyse(
    study: StudyFile,
    wave: WaveOption = None,
    every_wave: Annotated[bool, typer.Option("--all", help="Every finished wave.")] = False,
) -> None:
    """Run the analyses whose results are missing or whose code has changed. Nothing is fetched."""
    context = open_study(study)
    from crawl_pipeline.storage.wave.records import finished_wave, finished_waves

    if wave and every_wave:
        raise BadInput("Give --wave or --all, not both.")
    if not context.study.analyses:
        raise BadInput(f"{study} has no analyses. Name one like this: `analyses: {{libraries: detect.py:libraries}}`.")
    waves = (finished_waves(context.store) if every_wave else []) or [finished_wave(context.store, wave)]
    if failures := _analyse_waves(context, waves, skip_pruned=every_wave):
        raise type(failures[0])("\n".join(map(str, failures)))


def _analyse_waves(context: "Context", waves: list["Manifest"], *, skip_pruned: bool) -> list[CrawlPipelineError]:
    """Brings the waves' results up to date, and shows them. Returns the failures, which hold up nothing else."""
    from crawl_pipeline.signals import handling_stop_signals
    from crawl_pipeline.storage.store.base import Missing

    failures: list[CrawlPipelineError] = []
    with handling_stop_signals(lambda *_: context.stop.set()):
        for name in context.study.analyses:
            for manifest in waves:
                try:
                    _analyse(context, manifest, name, skip_pruned=skip_pruned)
                except Interrupted:
                    raise Interrupted("Stopped. `crawl-pipeline analyse` does the analyses that are left.") from None
                except Missing as missing:
                    failures.append(missing)
                except BadInput as refusal:  # its code would fail on the other waves too
                    failures.append(refusal)
                    break
    return failures


def analyse_new_wave(context: "Context", wave: str) -> CrawlPipelineError | None:
    from crawl_pipeline.storage.wave.records import finished_wave

    if not context.study.analyses:
        return None
    failures = _analyse_waves(context, [finished_wave(context.store, wave)], skip_pruned=True)
    ending = f"Wave {wave} is published. Once that is mended, give `crawl-pipeline analyse`."
    return CrawlPipelineError("\n".join([*map(str, failures), ending])) if failures else None


def _analyse(context: "Context", manifest: "Manifest", name: str, *, skip_pruned: bool) -> None:
    from crawl_pipeline.dataset.analyses.results import WaveResults

    results = WaveResults(context.store, manifest)
    if results.current(name, context.study.analysis(name)):
        say(f"{name} is up to date in wave {manifest.wave}.")
    elif manifest.pruned and skip_pruned:
        say(f"{name} stays as it is in wave {manifest.wave}, which has been pruned.")
    else:
        from crawl_pipeline.runner.recording import analyse_and_record

        _show(analyse_and_record(context, results, name, say))


def _show(result: "Result") -> None:
    from crawl_pipeline.report.writeup.formatting import interval, percent

    show(f"\n{result.name}, wave {result.wave}: {result.rows:,} rows from {result.captures:,} captures.")
    shares = {name: adoption.overall for name, adoption in result.adoption.items()}
    rows = [
        (f"  {name}", f"{each.count:,} of {each.denominator:,}", percent(each.share), interval(each))
        for name, each in shares.items()
        if each.share is not None
    ]
    if rows:
        show(columns([("", "seeds", "share", "95% interval"), *rows], "<>>>"))
        if weighting := next(iter(result.adoption.values())).weighting:
            show(weighting)
    if result.errors:
        show(result.errors_in_words)
