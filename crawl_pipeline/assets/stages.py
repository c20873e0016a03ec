"""One asset per stage. Each calls one plain function, and returns its summary as metadata."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import dagster as dg

from crawl_pipeline.assets.metadata import (
    Metadata,
    attrition_metadata,
    data_version,
    summary_metadata,
    table_schema,
    tables_metadata,
)
from crawl_pipeline.assets.names import Names
from crawl_pipeline.assets.running import stage_context
from crawl_pipeline.stages.attrition_report import attrition_report
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.pages import pages
from crawl_pipeline.stages.passes import first_pass, retry_passes
from crawl_pipeline.stages.planner import SHARD_STAGES
from crawl_pipeline.stages.seed_list import seed_list
from crawl_pipeline.stages.tables import tables
from crawl_pipeline.stages.warc_files import warc_files
from crawl_pipeline.stages.wave_comparison import wave_comparison
from crawl_pipeline.storage.wave.heads import Summary
from crawl_pipeline.study import check_wave_name
from crawl_pipeline.tables.schemas import TABLES


class Stage(NamedTuple):
    run: Callable[..., Summary]
    kinds: set[str]
    description: str
    table: str | None = None  #: the table whose columns describe the asset
    more: Callable[[Context, str], Metadata] | None = None  #: metadata that the summary does not hold


STAGES = (
    Stage(
        seed_list,
        {"python", "parquet"},
        "The pinned seed list, shuffled and dealt to the shards. A row is one entry of the list. "
        "Materialising it begins or resumes the wave.",
    ),
    Stage(first_pass, {"python", "sqlite"}, "The first attempt at every URL of a shard."),
    Stage(
        retry_passes,
        {"python", "sqlite"},
        "Further attempts at the URLs whose failure may pass, until each has its outcome. "
        "It stays missing while a distant pass waits for its time.",
    ),
    Stage(
        warc_files,
        {"python", "warc"},
        "A shard's exchanges in WARC files, and the index that points into them. A row is one response record.",
        table="index",
    ),
    Stage(
        pages,
        {"python", "parquet"},
        "Text, links and feed items, read from a shard's WARC files if the study sets `extract`. A row is one page.",
        table="pages",
    ),
    Stage(
        tables,
        {"polars", "parquet"},
        "The wave's Parquet tables and its CDXJ index. A row of `outcomes` is one URL, fetched or not.",
        table="outcomes",
        more=tables_metadata,
    ),
    Stage(
        attrition_report,
        {"polars", "json"},
        "What became of every seed. Materialising it publishes the wave.",
        more=attrition_metadata,
    ),
    Stage(wave_comparison, {"polars"}, "What is unchanged, changed, lost and gained since the study's previous wave."),
)


def stage_assets(names: Names) -> list[dg.AssetsDefinition]:
    assets: list[dg.AssetsDefinition] = []
    for stage in STAGES:
        assets.append(_asset(names, stage, after=assets[-1:]))
    return assets


def _asset(names: Names, stage: Stage, after: list[dg.AssetsDefinition]) -> dg.AssetsDefinition:
    name = stage.run.__name__

    @dg.asset(
        key=names.asset(name),
        group_name=names.group,
        description=stage.description,
        kinds=stage.kinds,
        metadata={"dagster/column_schema": table_schema(TABLES[stage.table])} if stage.table else None,
        partitions_def=names.shards if name in SHARD_STAGES else names.waves,
        deps=after,
        required_resource_keys={names.resource},
        output_required=False,
    )
    def asset(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None]]:
        result: dg.MaterializeResult[None] | None = None
        with stage_context(context.op_execution_context, names) as given:
            key = str(context.partition_key)
            shard, _, wave = key.partition("|") if name in SHARD_STAGES else ("", "", key)
            summary = stage.run(given, check_wave_name(wave), *([int(shard)] if shard else []))
            metadata = (stage.more(given, wave) if stage.more else {}) | summary_metadata(summary)
            result = dg.MaterializeResult(metadata=metadata, data_version=data_version(key, summary))
        if result:
            yield result

    return asset
