"""The table of stages. The frame, the planner and the Dagster assets are all made from it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from crawl_pipeline.stages import attrition_report, pages, passes, seed_list, tables, warc_files, wave_comparison
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.work import Work
from crawl_pipeline.storage.wave.heads import Stage, Summary
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.tables.schemas.content import PAGES
from crawl_pipeline.tables.schemas.crawl import INDEX, OUTCOMES
from crawl_pipeline.tables.schemas.table import Table


class Job(StrEnum):
    """A group of stages that run together, as one Dagster job."""

    SEEDS = "seeds"
    SHARD = "shard"
    REPORT = "report"
    ANALYSES = "analyses"  #: it has no stages of ours, but the study's own functions


@dataclass(frozen=True, kw_only=True)
class _Row:
    job: Job
    description: str  #: of its asset, as are the next two
    kinds: tuple[str, ...]
    table: Table | None = None  #: the one whose columns describe it


@dataclass(frozen=True)
class PlainStage(_Row):
    """A stage that runs before the wave has heads, or after they are gone, and so commits its result itself."""

    run: Callable[[Context, str], Summary]


@dataclass(frozen=True)
class FramedStage(_Row):
    """A stage that runs as the owner of a head, in which the frame commits its result."""

    run: Callable[[Work], Summary]
    #: What it does instead for a wave that was published without `pages`, once the study asks for them.
    amend: Callable[[Manifest, Work], Summary] | None = None
    #: Removes what its result has made needless. It runs after every call, since a crash may have come between.
    clean_up: Callable[[Context, str, int | None], None] | None = None


STAGES: dict[Stage, PlainStage | FramedStage] = {
    Stage.SEED_LIST: PlainStage(
        seed_list.begin_wave,
        job=Job.SEEDS,
        kinds=("python", "parquet"),
        description="The pinned seed list, shuffled and split into shards. A row is one entry of the list. "
        "Materialising it begins or resumes the wave.",
    ),
    Stage.FIRST_PASS: FramedStage(
        passes.first_pass,
        job=Job.SHARD,
        kinds=("python", "sqlite"),
        description="The first attempt at every URL of a shard.",
    ),
    Stage.RETRY_PASSES: FramedStage(
        passes.retry_passes,
        job=Job.SHARD,
        kinds=("python", "sqlite"),
        description="Further attempts at the URLs whose failure may pass, until each has its outcome. "
        "It stays missing while a distant pass waits for its time.",
    ),
    Stage.WARC_FILES: FramedStage(
        warc_files.pack,
        job=Job.SHARD,
        kinds=("python", "warc"),
        table=INDEX,
        description="A shard's exchanges in WARC files, and the index that points into them. "
        "A row is one response record.",
        clean_up=warc_files.remove_segments,
    ),
    Stage.PAGES: FramedStage(
        pages.extract,
        job=Job.SHARD,
        kinds=("python", "parquet"),
        table=PAGES,
        description="Text, links and feed items, read from a shard's WARC files if the study sets `extract`. "
        "A row is one page.",
        amend=pages.extract_published,
    ),
    Stage.TABLES: FramedStage(
        tables.join,
        job=Job.REPORT,
        kinds=("polars", "parquet"),
        table=OUTCOMES,
        description="The wave's Parquet tables and its CDXJ index. A row of `outcomes` is one URL, fetched or not.",
        amend=tables.add_to_published,
    ),
    Stage.ATTRITION_REPORT: FramedStage(
        attrition_report.report_and_publish,
        job=Job.REPORT,
        kinds=("polars", "json"),
        description="What became of every seed. Materialising it publishes the wave.",
    ),
    Stage.WAVE_COMPARISON: PlainStage(
        wave_comparison.compare_with_previous,
        job=Job.REPORT,
        kinds=("polars",),
        description="What is unchanged, changed, lost and gained since the study's previous wave.",
    ),
}


def stages_of(job: Job) -> list[Stage]:
    return [stage for stage, row in STAGES.items() if row.job == job]
