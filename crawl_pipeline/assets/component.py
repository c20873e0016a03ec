"""A study as a component of a Dagster project."""

import dagster as dg

from crawl_pipeline.assets.location import project_definitions


class CrawlStudyComponent(dg.Component, dg.Model, dg.Resolvable):
    """A crawl-pipeline study: its assets, analyses, jobs, sensor and schedule.

    `study` is the path of its file, from the folder of this `defs.yaml`.
    """

    study: str

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return project_definitions([context.path / self.study])
