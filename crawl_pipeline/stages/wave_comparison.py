"""The stage `wave_comparison`: comparing a finished wave with the one before it."""

from crawl_pipeline.dataset.compare.comparing import Finished, compare_waves
from crawl_pipeline.errors import NotReady
from crawl_pipeline.stages.context import Context
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.storage.wave.heads import Summary
from crawl_pipeline.storage.wave.records import read_manifest


def compare_with_previous(context: Context, wave: str) -> Summary:
    """Keeps its result beside the waves, since the wave is published by now and must not change."""
    store = context.store
    if (manifest := read_manifest(store, wave)) is None:
        raise NotReady(f"wave_comparison needs attrition_report, which is not finished in wave {wave}.")
    if not (previous := next(Catalogue(store).newest_first(manifest.started_at), None)):
        return {"previous_wave": None, "note": f"No finished wave began before {wave}, so there is nothing to compare."}
    comparison = compare_waves(context.study, Finished(store, previous), Finished(store, manifest), context.check_stop)
    return {"previous_wave": previous.wave} | comparison.summary()
