"""Everything that the report and the methods section say of a wave."""

from functools import cached_property

from crawl_pipeline.report.figures import ReportedWave, content, reach, work
from crawl_pipeline.report.figures.bias import gap_bias
from crawl_pipeline.report.figures.kinds import kinds, missed
from crawl_pipeline.report.figures.trend import path_trends, trend
from crawl_pipeline.study.values import parse_duration


class WaveFigures(ReportedWave):
    """A wave's figures, as the charts and templates read them.

    Each is worked out when it is first shown, so one that fails costs only the sections that show it.
    """

    funnel = cached_property(reach.funnel)
    examples = cached_property(reach.examples_by_reason)
    retries = cached_property(reach.retries)
    ranks = cached_property(reach.reach_by_rank)
    kinds = cached_property(kinds)
    missed = cached_property(missed)
    trend = cached_property(trend)
    path_trends = cached_property(path_trends)
    bias = cached_property(gap_bias)
    scopes = cached_property(content.scopes)
    file_kinds = cached_property(content.file_kinds)
    cut_feeds = cached_property(content.cut_feeds)
    renderings = cached_property(content.renderings)
    duplicates = cached_property(content.duplicates)
    timeline = cached_property(work.timeline)
    effort = cached_property(work.effort)
    means = cached_property(work.means)

    @cached_property
    def host_urls(self) -> dict[str, int]:
        return work.urls_on_hosts(self.files, [host.name for host in self.load.busiest])

    @cached_property
    def load(self) -> work.Load:
        return work.load_on_hosts(self.files, parse_duration(self.manifest.settings["politeness.delay"]), self.scratch)
