"""The figures behind the report, each reduced from a wave's tables to a size that does not grow with the wave."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from crawl_pipeline.report.attrition import Attrition
from crawl_pipeline.report.changes import ChangesSince
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study.monitoring import Prices
from crawl_pipeline.tables.wave_files import WaveFiles


@dataclass
class ReportedWave:
    """What a wave's figures are worked out from."""

    files: WaveFiles
    manifest: Manifest
    attrition: Attrition
    prices: Prices
    scratch: Path  #: the caller removes it
    earlier: Sequence[Manifest] = ()  #: the waves before it, newest first
    changes: ChangesSince | None = None  #: since the first of those, unless they could not be compared
