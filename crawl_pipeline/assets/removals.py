"""Showing a Dagster instance what `forget`, `prune` and `delete` have done."""

from collections.abc import Iterator
from datetime import datetime

import dagster as dg

from crawl_pipeline.assets.metadata import Metadata
from crawl_pipeline.assets.names import Names
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.records import finished_waves, unfinished_waves
from crawl_pipeline.storage.wave.removals import Removal, RemovalKind, read_removals

_REMOVED_AT = "removed_at"


def record_removals(instance: dg.DagsterInstance, store: Store, names: Names) -> None:
    """Observes each removal that the instance lacks on `attrition_report`, and drops a deleted wave's partition."""
    removals = [removal for removal in read_removals(store) if removal.finished]
    asset = names.asset(Stage.ATTRITION_REPORT)
    known = _last_recorded(instance, asset) if removals else 0
    for removal in (removal for removal in removals if removal.at.timestamp() > known):
        for wave, own in _waves_changed(store, removal):
            metadata = {"removal": own.kind.value, "what": own.in_words(wave)}
            instance.report_runless_asset_event(dg.AssetObservation(asset, partition=wave, metadata=metadata))
        is_free = not store.get(layout.manifest(removal.subject)) and removal.subject not in unfinished_waves(store)
        if removal.kind == RemovalKind.DELETE and is_free:
            instance.delete_dynamic_partition(str(names.waves.name), removal.subject)
        # Last comes one for the whole study, which shows that all this has been done.
        moment = dg.MetadataValue.timestamp(removal.at.timestamp())
        whole: Metadata = {"removal": removal.kind.value, "what": removal.in_words(), _REMOVED_AT: moment}
        instance.report_runless_asset_event(dg.AssetObservation(asset, metadata=whole))


def _last_recorded(instance: dg.DagsterInstance, asset: dg.AssetKey) -> float:
    for record in instance.fetch_observations(asset, limit=100).records:
        if record.asset_observation and (moment := record.asset_observation.metadata.get(_REMOVED_AT)):
            return moment.value if isinstance(moment.value, float) else 0
    return 0


def _waves_changed(store: Store, removal: Removal) -> Iterator[tuple[str, Removal]]:
    for manifest in finished_waves(store):
        for own in manifest.removals:
            if (own.kind, own.subject) == (removal.kind, removal.subject) and (
                own.at == removal.at or own.kind == RemovalKind.FORGET
            ):
                yield manifest.wave, own


def materialised(instance: dg.DagsterInstance, asset: dg.AssetKey, deleted: dict[str, datetime]) -> set[str]:
    """Returns an asset's materialised partitions. Dagster cannot wipe one, so a deleted wave's are left out here."""

    def stands(partition: str) -> bool:
        if not (moment := deleted.get(partition.rpartition("|")[2])):
            return True
        since = dg.AssetRecordsFilter(asset, asset_partitions=[partition], after_timestamp=moment.timestamp())
        return bool(instance.fetch_materializations(since, limit=1).records)

    return set(filter(stands, instance.get_materialized_partitions(asset)))
