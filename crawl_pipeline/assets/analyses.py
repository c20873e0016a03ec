"""One asset for each of a study's analyses. Its code version follows the user's file."""

from collections.abc import Iterator
from contextlib import suppress

import dagster as dg
from polars import selectors

from crawl_pipeline.assets.markdown import markdown_table
from crawl_pipeline.assets.metadata import PREVIEW_ROWS, Metadata, adoption_metadata, data_version
from crawl_pipeline.assets.names import Names, Tag, identifier
from crawl_pipeline.assets.running import stage_context
from crawl_pipeline.dataset.analyses.results import Result, WaveResults, kind_of_error
from crawl_pipeline.errors import BadInput
from crawl_pipeline.monitor.links import analysis_link
from crawl_pipeline.resources.study import StoreResource, StudyResource, with_studies
from crawl_pipeline.stages.analyses import analyse_wave
from crawl_pipeline.stages.context import Context
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.records import finished_wave
from crawl_pipeline.study import StudySettings, check_wave_name
from crawl_pipeline.tables.wave_files import Pruned

_NEXT_STEP = "The wave is not harmed. Once that is mended, materialise this partition again."
_PREVIEW_COLUMNS = 12
_WORDLESS = selectors.numeric() | selectors.boolean() | selectors.temporal()


def analysis_asset(names: Names, settings: StudySettings, name: str) -> dg.AssetsDefinition:
    version = None
    with suppress(BadInput):  # a run says so
        code = settings.analysis(name)
        version = _code_version(code.sha256, code.function)

    @dg.asset(
        key=names.analysis(name),
        group_name=names.group,
        description=f"The rows that your function gives for a wave's captures: the table `{name}`.",
        kinds={"python", "parquet"},
        metadata={"function": settings.analyses[name]},
        partitions_def=names.waves,
        deps=[names.asset(Stage.ATTRITION_REPORT)],
        code_version=version,
        output_required=False,
    )
    @with_studies(names.resource)
    def asset(
        context: dg.AssetExecutionContext, study: StudyResource, crawl_store: StoreResource
    ) -> Iterator[dg.MaterializeResult[None]]:
        made: dg.MaterializeResult[None] | None = None
        with stage_context(context.op_execution_context, study, crawl_store, _NEXT_STEP) as given:
            if result := _analyse(context, given, check_wave_name(context.partition_key), name):
                results = WaveResults(given.store, finished_wave(given.store, result.wave))
                # The file may have been edited since the definitions were loaded, or since the wave was pruned.
                ran = {Tag.CODE_VERSION: _code_version(result.code_sha256, result.function)}
                made = dg.MaterializeResult(
                    metadata=_metadata(results, result), data_version=_data_version(result), tags=ran
                )
        if made:
            yield made

    return asset


def _analyse(context: dg.AssetExecutionContext, given: Context, wave: str, name: str) -> Result | None:
    """Runs the analysis. A pruned wave keeps any result that it has, so that a backfill can pass over it."""
    try:
        result = analyse_wave(given, wave, name, context.log.info)
    except Pruned as pruned:
        context.log.warning(f"{pruned} {name} stays as it is there.")
        return WaveResults(given.store, finished_wave(given.store, wave)).get(name)
    if result.errors:
        context.log.warning(f"{name} failed on {result.errors:,} captures. The table `analysed` says why.")
    return result


def analysis_materialisation(names: Names, results: WaveResults, result: Result) -> dg.AssetMaterialization:
    """Describes a result that no run of this instance made, with the provenance by which Dagster finds it stale."""
    report = names.asset(Stage.ATTRITION_REPORT).to_user_string()
    tags = {
        Tag.DATA_VERSION: _data_version(result).value,
        Tag.CODE_VERSION: _code_version(result.code_sha256, result.function),
        f"{Tag.INPUT_VERSION}/{report}": data_version(result.wave, results.manifest.attrition).value,
        f"{Tag.INPUT_EVENT}/{report}": "NULL",
    }
    metadata = _metadata(results, result)
    return dg.AssetMaterialization(names.analysis(result.name), partition=result.wave, metadata=metadata, tags=tags)


def _code_version(sha256: str, function: str) -> str:
    return f"{sha256[:16]}-{identifier(function)}"[:63]  # as long as a tag may be


def _data_version(result: Result) -> dg.DataVersion:
    return data_version(result.wave, {"files": result.files})


def _metadata(results: WaveResults, result: Result) -> Metadata:
    """Leaves out whatever may be a page's words, since `forget` cannot take them out of Dagster's event log."""
    metadata = Metadata()
    for column, adoption in result.adoption.items():
        metadata |= adoption_metadata(column, adoption)
    metadata["table"] = dg.MetadataValue.url(analysis_link(results.manifest.study, result.wave, result.name))
    metadata |= {"dagster/row_count": result.rows, "captures": result.captures, "errors": result.errors}
    if result.errors:
        errors = [(url, kind_of_error(error)) for url, error in result.first_errors]
        metadata["first_errors"] = dg.MetadataValue.md(markdown_table(["URL", "error"], errors))
    first = results.scan(result).head(PREVIEW_ROWS).select(_WORDLESS).collect()[:, :_PREVIEW_COLUMNS]
    schema = dg.TableSchema([dg.TableColumn(*column) for column in result.columns.items()])
    return metadata | {
        "preview": dg.MetadataValue.md(markdown_table(first.columns, first.rows())),
        "dagster/column_schema": dg.MetadataValue.table_schema(schema),
        "seconds": result.seconds,
        "path": dg.MetadataValue.path(results.store.location(results.folder(result.name))),
    }
