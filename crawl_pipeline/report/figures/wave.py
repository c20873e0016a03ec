"""Everything that the report and the methods section say of a wave."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from crawl_pipeline.report.attrition import Attrition
from crawl_pipeline.report.figures import content, reach, work
from crawl_pipeline.report.figures.bias import Bias, gap_bias
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study.monitoring import Prices
from crawl_pipeline.study.values import parse_duration
from crawl_pipeline.tables.wave_files import WaveFiles


@dataclass
class WaveFigures:
    """A wave's figures, as the charts and templates read them.

    Each is worked out when it is first shown, so one that fails costs only the sections that show it.
    """

    files: WaveFiles
    manifest: Manifest
    attrition: Attrition
    prices: Prices
    scratch: Path  #: the caller removes it

    @cached_property
    def funnel(self) -> reach.Funnel:
        return reach.funnel(self.files, self.attrition)

    @cached_property
    def examples(self) -> dict[str, list[reach.Example]]:
        return reach.examples_by_reason(self.files)

    @cached_property
    def retries(self) -> reach.Retries:
        return reach.retries(self.files, self.attrition, self.scratch)

    @cached_property
    def ranks(self) -> list[reach.RankBucket]:
        return reach.reach_by_rank(self.files)

    @cached_property
    def timeline(self) -> work.AttemptsOverTime | None:
        return work.timeline(self.files)

    @cached_property
    def bias(self) -> Bias:
        return gap_bias(self.files, self.attrition.interruptions, self.scratch)

    @cached_property
    def load(self) -> work.Load:
        return work.load_on_hosts(self.files, parse_duration(self.manifest.settings["politeness.delay"]), self.scratch)

    @cached_property
    def scopes(self) -> content.ScopeFigures | None:
        return content.scopes(self.files)

    @cached_property
    def file_kinds(self) -> list[content.FileCount]:
        return content.file_kinds(self.files)

    @cached_property
    def duplicates(self) -> content.Duplicates | None:
        return content.duplicates(self.files, self.scratch)

    @cached_property
    def trend(self) -> list[reach.WavePoint]:
        return reach.trend(self.files.store, self.manifest, self.attrition)

    @cached_property
    def effort(self) -> work.Effort:
        return work.effort(self.manifest, self.prices, on_s3=self.files.store.is_remote)
