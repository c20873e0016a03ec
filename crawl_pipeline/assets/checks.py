"""The asset checks of a wave."""

import statistics
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import dagster as dg

from crawl_pipeline.assets.names import Names
from crawl_pipeline.assets.running import stage_context
from crawl_pipeline.dataset.verify import Problem, check_pointers, check_seeds
from crawl_pipeline.resources.study import StoreResource, StudyResource, with_studies
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.storage.wave.heads import Stage, Summary
from crawl_pipeline.storage.wave.records import Manifest, finished_wave
from crawl_pipeline.tables.wave_files import WaveFiles

#: Reach is "far below" the earlier waves' under this fraction of their median.
LOWEST_REACH = 0.8
EARLIER_WAVES = 5


class Verdict(NamedTuple):
    passed: bool
    text: str
    figures: Summary
    severity: dg.AssetCheckSeverity = dg.AssetCheckSeverity.ERROR


def every_seed_has_one_outcome(store: Store, wave: Manifest) -> Verdict:
    """Every row of the seed list has exactly one outcome, and every outcome has its attempts."""
    return _verdict(check_seeds(WaveFiles.published(store, wave), wave.seeds.rows), {"seeds": wave.seeds.rows})


def archive_and_index_agree(store: Store, wave: Manifest) -> Verdict:
    """Outcomes point at indexed records, in WARC files of the recorded size. `verify` also reads every byte."""
    folder = layout.published(wave.wave)
    sizes = dict(store.list(f"{folder}/warc"))
    archive = [file for file in wave.files if file.path.startswith("warc/")]
    problems = [
        Problem(file.path, "missing, or not of the size in the manifest")
        for file in archive
        if sizes.get(f"{folder}/{file.path}") != file.size
    ]
    return _verdict(problems + check_pointers(WaveFiles.published(store, wave)), {"warc_files": len(archive)})


def wave_is_not_empty(store: Store, wave: Manifest) -> Verdict:
    """At least one URL was reached, unless no seed was due."""
    reached = _reached(wave)
    return Verdict(not wave.is_empty, f"{reached:,} of {wave.seeds.rows:,} seeds were reached.", {"reached": reached})


def reach_is_as_before(store: Store, wave: Manifest) -> Verdict:
    """The share of seeds reached is at least four fifths of its median in the five waves before, closed ones aside."""
    whole = (other for other in Catalogue(store).newest_first(wave.started_at) if not other.closed)
    earlier = list(islice(whole, EARLIER_WAVES))
    reach = _percent(wave)
    if not earlier:
        return Verdict(True, "There is no earlier wave to compare with.", {"reached_percent": reach})
    usual = statistics.median(map(_percent, earlier))
    text = f"{reach:.1f}% of the seeds were reached, against {usual:.1f}% in earlier waves."
    figures = {"reached_percent": reach, "earlier_percent": usual}
    return Verdict(reach >= LOWEST_REACH * usual, text, figures, dg.AssetCheckSeverity.WARN)


CHECKS: tuple[Callable[[Store, Manifest], Verdict], ...] = (
    every_seed_has_one_outcome,
    archive_and_index_agree,
    wave_is_not_empty,
    reach_is_as_before,
)


def wave_checks(names: Names) -> dg.AssetChecksDefinition:
    asset = names.asset(Stage.ATTRITION_REPORT)
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        specs = [
            dg.AssetCheckSpec(check.__name__, asset=asset, description=check.__doc__, partitions_def=names.waves)
            for check in CHECKS
        ]

    @dg.multi_asset_check(name=f"{names.group}__wave_checks", specs=specs, can_subset=True)
    @with_studies(names.resource)
    def checks(
        context: dg.AssetCheckExecutionContext, study: StudyResource, crawl_store: StoreResource
    ) -> Iterator[dg.AssetCheckResult]:
        selected, verdicts = {key.name for key in context.selected_asset_check_keys}, {}
        with stage_context(context.op_execution_context, study, crawl_store) as given:
            wave = finished_wave(given.store, context.partition_key if context.has_partition_key else None)
            verdicts = {check.__name__: check(given.store, wave) for check in CHECKS if check.__name__ in selected}
        for name, verdict in verdicts.items():
            yield dg.AssetCheckResult(
                check_name=name,
                asset_key=asset,
                passed=verdict.passed,
                severity=verdict.severity,
                description=verdict.text,
                metadata=verdict.figures,
            )

    return checks


def _verdict(problems: list[Problem], figures: Summary) -> Verdict:
    text = "; ".join(f"{problem.path}: {problem.what}" for problem in problems[:20]) or "No problem was found."
    return Verdict(not problems, text, figures | {"problems": len(problems)})


def _reached(wave: Manifest) -> int:
    return int(wave.attrition["reached"])


def _percent(wave: Manifest) -> float:
    return round(100 * _reached(wave) / wave.seeds.rows, 2)
