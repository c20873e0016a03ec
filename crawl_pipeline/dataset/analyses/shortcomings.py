"""What a reader must be told before taking a figure from one analysis of several waves."""

from collections.abc import Iterator, Sequence
from itertools import islice

from crawl_pipeline.dataset.analyses.results import Result
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study import StudySettings


def shortcomings(name: str, waves: Sequence[tuple[StudySettings, Manifest, Result | None]]) -> Iterator[str]:
    missing = [wave for study, wave, result in waves if not result and name in study.analyses]
    stale = [wave for study, wave, result in waves if result and result.is_stale(study)]
    results = [result for _, _, result in waves if result]
    if missing:
        yield f"{name} has no result in {_some(missing)}. {_remedy(missing)}"
    if stale:
        yield f"{name} is from other code than the study has now in {_some(stale)}. {_remedy(stale)}"
    elif len({result.instrument for result in results}) > 1:
        yield f"{name} is not from the same code in all these waves."
    yield from islice(_type_changes(name, results), 1)


def _type_changes(name: str, results: list[Result]) -> Iterator[str]:
    first: dict[str, tuple[str, str]] = {}
    for result in results:
        for column, kind in result.columns.items():
            if "Null" not in kind:
                was, wave = first.setdefault(column, (kind, result.wave))
                if was.replace("Int64", "Float64") != kind.replace("Int64", "Float64"):
                    kinds = f"{was} in wave {wave} and {kind} in wave {result.wave}"
                    yield f"The column {column} of {name} is {kinds}, so its values are converted. Give it one type."


def _some(waves: list[Manifest]) -> str:
    return f"wave {waves[-1].wave}" + (f" and {len(waves) - 1:,} more" if waves[1:] else "")


def _remedy(waves: list[Manifest]) -> str:
    pruned = [wave for wave in waves if wave.pruned]
    if len(pruned) == len(waves):
        return "Without an archive, that cannot be mended."
    but = f", except in {_some(pruned)}, whose archive is gone" if pruned else ""
    return f"`crawl-pipeline analyse --all` brings it up to date{but}."
