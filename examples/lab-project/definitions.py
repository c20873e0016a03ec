"""A lab's Dagster project: a study, and an asset of the lab's own that is made whenever a wave ends.

Start it in this folder with `dagster dev -f definitions.py`, and launch the job `libraries_start_wave`.
"""

from pathlib import Path

import dagster as dg

from crawl_pipeline.api import open_study
from crawl_pipeline.definitions import definitions_for, waves_of

STUDY = Path(__file__).with_name("study.yaml")


@dg.asset(
    deps=[["libraries", "analyses", "scripts"]],
    partitions_def=waves_of(STUDY),
    automation_condition=dg.AutomationCondition.eager(),
)
def commonest_scripts(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    """The hundred scripts that most pages of a wave load, as a CSV file."""
    scripts = open_study(STUDY).wave(context.partition_key).table("scripts")
    counts = scripts.unique(["url_id", "src"]).group_by("src").len("pages")
    file = STUDY.with_name(f"commonest-scripts-{context.partition_key}.csv")
    counts.sort("pages", "src", descending=[True, False]).head(100).collect().write_csv(file)
    return dg.MaterializeResult(metadata={"path": dg.MetadataValue.path(file)})


# Dagster's own sensor for automation conditions is off until someone switches it on.
automation = dg.AutomationConditionSensorDefinition(
    "lab_automation", target=[commonest_scripts], default_status=dg.DefaultSensorStatus.RUNNING
)

defs = dg.Definitions.merge(definitions_for(STUDY), dg.Definitions(assets=[commonest_scripts], sensors=[automation]))
