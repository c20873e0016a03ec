"""A wave beside the ones before it: the share that each reached, the reason behind each dip, and its `paths`."""

import statistics
from collections import Counter
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import NamedTuple

import polars as pl

from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.report.attrition import read_attrition
from crawl_pipeline.report.figures import ReportedWave
from crawl_pipeline.report.figures.adoption import published_paths
from crawl_pipeline.report.figures.statistics import Proportion
from crawl_pipeline.report.shares import PathAdoption, Share
from crawl_pipeline.storage.formats import decode
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study.settings import comparable

_MOST_WAVES = 24
_MOST_REASONS = 4
#: Stands in for the reason of a seed that might yet have been reached.
_CANCELLED = "retry cancelled"


class WavePoint(NamedTuple):
    """One wave's place in the trend."""

    wave: str
    started_at: datetime
    reach: Proportion
    losses: dict[str, float]  #: the share of its seeds that was not reached, by reason
    caveats: list[str]  #: why it may not compare with this wave


class Trend(NamedTuple):
    waves: list[WavePoint]  #: oldest first, ending with this one

    @property
    def reasons(self) -> list[str]:
        """The reasons that took the largest share of any of the waves."""
        peaks = {reason: max(w.losses.get(reason, 0) for w in self.waves) for w in self.waves for reason in w.losses}
        return sorted(peaks, key=lambda reason: (-peaks[reason], reason))[:_MOST_REASONS]

    def dip(self, wave: WavePoint) -> str | None:
        """Names the reason that is furthest above its usual share, in a wave that reached less than one beside it."""
        at = self.waves.index(wave)
        if wave.reach.share >= max(other.reach.share for other in self.waves[max(at - 1, 0) : at + 2]):
            return None
        better = [other for other in self.waves if other.reach.share > wave.reach.share]
        usual = {reason: statistics.median(other.losses.get(reason, 0) for other in better) for reason in wave.losses}
        return max(sorted(wave.losses), key=lambda reason: wave.losses[reason] - usual[reason])


def earlier_waves(store: Store, wave: Manifest) -> list[Manifest]:
    """Lists the waves that a report looks back on, newest first. A pilot has none."""
    if layout.is_pilot(wave.wave):
        return []
    try:
        return list(islice(Catalogue(store).newest_first(wave.started_at), _MOST_WAVES - 1))
    except (OwnFault, BadInput):  # another wave's damaged manifest must not hold this one back
        readable = filter(None, (_readable(store, name) for name in store.folders(layout.WAVES)))
        earlier = [other for other in readable if other.started_at < wave.started_at]
        return sorted(earlier, key=lambda other: other.started_at, reverse=True)[: _MOST_WAVES - 1]


def _readable(store: Store, wave: str) -> Manifest | None:
    """Returns None for a damaged manifest. A store's outage raises."""
    if (data := store.get(key := layout.manifest(wave))) is not None:
        with suppress(OwnFault, BadInput):
            return decode(data, Manifest, key)
    return None


def trend(wave: ReportedWave) -> Trend:
    latest, store = wave.manifest, wave.files.store
    points = [_point(other, other.attrition["by_reason"], _cancelled(store, other), latest) for other in wave.earlier]
    return Trend([*points[::-1], _point(latest, wave.attrition.by_reason, wave.attrition.retries_cancelled, latest)])


class PathPoint(NamedTuple):
    """One wave's place in the trend of a path."""

    wave: str
    adoption: Share
    caveats: list[str]


def path_trends(wave: ReportedWave) -> dict[str, list[PathPoint]]:
    """Follows each of the wave's `paths` through the waves that asked for it, oldest first."""
    earlier = [(other, _paths(wave.files.store, other)) for other in reversed(wave.earlier)]
    return {
        name: [
            PathPoint(each.wave, paths[name].present.overall, caveats_of(each, wave.manifest))
            for each, paths in [*earlier, (wave.manifest, wave.attrition.adoption)]
            if name in paths
        ]
        for name in wave.attrition.adoption
    }


def _paths(store: Store, wave: Manifest) -> dict[str, PathAdoption]:
    with suppress(OwnFault, BadInput, OSError, pl.exceptions.PolarsError):
        return published_paths(store, wave)
    return {}


def _cancelled(store: Store, wave: Manifest) -> dict[str, int]:
    with suppress(OwnFault, BadInput, OSError, pl.exceptions.PolarsError):
        return read_attrition(store, wave.wave).retries_cancelled if wave.closed else {}
    return {}


def _point(wave: Manifest, by_reason: dict[str, int], cancelled: dict[str, int], latest: Manifest) -> WavePoint:
    seeds = Counter(by_reason) - Counter(cancelled) + Counter({_CANCELLED: sum(cancelled.values())})
    losses = {reason: count / seeds.total() for reason, count in seeds.items() if reason != Reason.OK}
    reach = Proportion(seeds[Reason.OK], seeds.total())
    return WavePoint(wave.wave, wave.started_at, reach, losses, caveats_of(wave, latest))


def caveats_of(wave: Manifest, latest: Manifest) -> list[str]:
    then, now = comparable(wave.settings, latest.settings)
    caveats = {
        "closed early": wave.closed,
        "another list": wave.seeds.fingerprint != latest.seeds.fingerprint,
        "other settings": then != now,
        "the rules of release 1.0": wave.setups[0].is_first_release and not latest.setups[0].is_first_release,
        "another vantage point": wave.setups[0].operating.get("vantage") != latest.setups[0].operating.get("vantage"),
        "another browser": wave.environment.get("browser") != latest.environment.get("browser"),
    }
    return [name for name, holds in caveats.items() if holds]
