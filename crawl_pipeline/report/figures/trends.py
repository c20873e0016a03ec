"""This wave beside the study's earlier ones."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.report.attrition import Attrition
from crawl_pipeline.report.figures.statistics import Proportion
from crawl_pipeline.storage.formats import V, decode
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import Manifest

_MOST_WAVES = 24


class WavePoint(NamedTuple):
    wave: str
    started_at: datetime
    reach: Proportion
    by_reason: dict[str, int]
    caveats: list[str]  #: why it may not compare with this wave


def trend(store: Store, manifest: Manifest, attrition: Attrition) -> list[WavePoint]:
    """Oldest first, ending with this wave."""
    others = (_readable(store, layout.manifest(wave), Manifest) for wave in store.folders(layout.WAVES))
    earlier = [other for other in others if other and other.started_at < manifest.started_at]
    points = []
    for other in sorted(earlier, key=lambda other: other.started_at)[1 - _MOST_WAVES :]:
        if counts := _readable(store, f"{layout.published(other.wave)}/attrition.json", Attrition):
            points.append(_point(other, counts, manifest))
    return [*points, _point(manifest, attrition, manifest)]


def _readable(store: Store, key: str, kind: type[V]) -> V | None:
    """Damage to another wave is no reason to hold this one back. A store that is down is, so `get` may raise."""
    if (data := store.get(key)) is not None:
        with suppress(OwnFault, BadInput):
            return decode(data, kind, key)
    return None


def _point(wave: Manifest, attrition: Attrition, latest: Manifest) -> WavePoint:
    caveats = {
        "closed early": wave.closed,
        "another list": wave.seeds.fingerprint != latest.seeds.fingerprint,
        "other settings": wave.settings_fingerprint != latest.settings_fingerprint,
        "another vantage point": wave.setups[0].operating.get("vantage") != latest.setups[0].operating.get("vantage"),
        "another browser": wave.environment.get("browser") != latest.environment.get("browser"),
    }
    reach = Proportion(attrition.reached, attrition.seeds)
    return WavePoint(
        wave.wave, wave.started_at, reach, attrition.by_reason, [name for name in caveats if caveats[name]]
    )
