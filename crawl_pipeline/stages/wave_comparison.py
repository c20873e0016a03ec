"""The stage `wave_comparison`: comparing a finished wave with the one before it."""

from collections.abc import Callable
from functools import partial

from crawl_pipeline.dataset.compare.comparing import Finished, StoredComparison, compare_waves, stored_comparison
from crawl_pipeline.errors import NotReady
from crawl_pipeline.stages.context import Context
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.storage.wave.heads import Summary
from crawl_pipeline.storage.wave.records import Manifest, read_manifest
from crawl_pipeline.study import StudySettings

_Compare = Callable[[StudySettings, Finished, Finished], StoredComparison | None]


def compare_with_previous(context: Context, wave: str) -> Summary:
    """Keeps its result beside the waves, since the wave is published by now and must not change."""
    if (manifest := read_manifest(context.store, wave)) is None:
        raise NotReady(f"wave_comparison needs attrition_report, which is not finished in wave {wave}.")
    summary = _summary(context, manifest, partial(compare_waves, check_stop=context.check_stop))
    assert summary
    return summary


def stored_summary(context: Context, manifest: Manifest) -> Summary | None:
    """Returns what `compare_with_previous` would, unless that has yet to make the comparison."""
    return _summary(context, manifest, stored_comparison)


def _summary(context: Context, manifest: Manifest, compare: _Compare) -> Summary | None:
    if not (previous := next(Catalogue(context.store).newest_first(manifest.started_at), None)):
        note = f"No finished wave began before {manifest.wave}, so there is nothing to compare."
        return {"previous_wave": None, "note": note}
    comparison = compare(context.study, Finished(context.store, previous), Finished(context.store, manifest))
    return {"previous_wave": previous.wave} | comparison.summary() if comparison else None
