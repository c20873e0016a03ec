"""What an estimate takes for granted, and where each figure comes from."""

from dataclasses import dataclass, field

import msgspec
import polars as pl

from crawl_pipeline.monitor.baseline import first_attempts
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study import StudySettings
from crawl_pipeline.tables.wave_files import WaveFiles

#: A wave with other values of these says little about the next one.
_ALIKE = ("mode", "requisites", "paths", "feeds.fetch_items")


class Assumption(msgspec.Struct):
    name: str
    value: float
    unit: str
    source: str


@dataclass
class Measured:
    """What the last wave shows. A figure that it cannot give is left out."""

    wave: str
    urls: int  #: that it tried
    figures: dict[str, float]  #: by the name of the assumption


@dataclass
class Assumptions:
    """Each figure is written down as it is used, so that the list is neither short of one nor padded."""

    last: Measured | None
    used: dict[str, Assumption] = field(default_factory=dict)

    def given(self, name: str, value: float, unit: str, source: str) -> float:
        self.used[name] = Assumption(name, value, unit, source)
        return value

    def measured(self, name: str, default: float, unit: str) -> float:
        if self.last and name in self.last.figures:
            return self.given(name, self.last.figures[name], unit, f"wave {self.last.wave}")
        return self.given(name, default, unit, "default")

    def seconds_per_request(self) -> float:
        return self.measured("seconds_per_request", 1, "s")


def is_alike(study: StudySettings, wave: Manifest) -> bool:
    settings = study.measurement_settings()
    return all(wave.settings.get(key) == settings[key] for key in _ALIKE)


def measure(store: Store, wave: Manifest) -> Measured:
    files, urls = WaveFiles.published(store, wave), first_attempts(wave).total()
    query = files.scan("attempts").select(
        timeouts=(pl.col("reason") == Reason.TIMEOUT.value).sum(),
        seeds=pl.col("seed_row").n_unique(),
        seconds=pl.col("total_time").mean(),
    )
    found = query.collect(engine="streaming").row(0, named=True)
    captures = sum(shard["captures"] for shard in wave.stages[Stage.WARC_FILES].values())
    figures = {
        "urls_per_seed": urls / found["seeds"],
        "timeouts_per_url": found["timeouts"] / urls,
        "requests_per_url": captures / urls,
        "seconds_per_request": found["seconds"],
        "stored_per_url": sum(file.size for file in wave.files) / urls,
        "urls_per_worker_hour": 3600 * urls / wave.worker_seconds if wave.worker_seconds else None,
    }
    return Measured(wave.wave, urls, {name: value for name, value in figures.items() if value is not None})
