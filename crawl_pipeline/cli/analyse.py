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
    if failures := analyse_waves(context, waves):
        raise BadInput("\n".join(failures))


def analyse_waves(context: "Context", waves: list["Manifest"]) -> list[str]:
    """Brings the waves' results up to date, and shows them. Returns what is wrong with any analysis that failed."""
    from crawl_pipeline.dataset.analyses.results import WaveResults
    from crawl_pipeline.stages.stopping import handling_stop_signals

    failures = []
    with handling_stop_signals(lambda *_: context.stop.set()):
        for name in context.study.analyses:
            try:
                for results in (WaveResults(context.store, manifest) for manifest in waves):
                    if (result := results.get(name)) and result.is_by(context.study.analysis(name)):
                        say(f"{name} is up to date in wave {result.wave}.")
                    else:
                        from crawl_pipeline.runner.analysing import analyse_and_record

                        _show(analyse_and_record(context, results, name, say))
            except BadInput as error:  # it holds up no other analysis
                failures.append(str(error))
            except Interrupted:
                raise Interrupted("Stopped. `crawl-pipeline analyse` does the analyses that are left.") from None
    return failures


def analyse_new_wave(context: "Context", wave: str) -> CrawlPipelineError | None:
    from crawl_pipeline.storage.wave.records import finished_wave

    failures = analyse_waves(context, [finished_wave(context.store, wave)])
    ending = f"Wave {wave} is published. Mend the code, then give `crawl-pipeline analyse`."
    return CrawlPipelineError("\n".join([*failures, ending])) if failures else None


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
