"""A pilot: a trial on a few seeds. It is made as a wave is, but in one process, and it pins nothing."""

import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime

from crawl_pipeline.errors import BadInput, CrawlPipelineError, Interrupted
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.frame import run_stage
from crawl_pipeline.stages.practice import practice_network
from crawl_pipeline.stages.seed_list import begin_pilot
from crawl_pipeline.stages.stage_table import STAGES, FramedStage, Job
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.parts import read_parts
from crawl_pipeline.storage.wave.records import read_start, unfinished_pilots, wave_named_by

MOST_PILOT_SEEDS = 100_000

log = logging.getLogger(__name__)


def run_pilot(
    context: Context, size: int, watching: Callable[[str], AbstractContextManager[object]] = nullcontext
) -> str:
    """Crawls `size` seeds of the list, publishes the result and returns its name. `watching` is given that name early.

    One that is asked to stop is closed as it stands, since a pilot is never resumed. `context.stop` stays set then.
    """
    if not 1 <= size <= MOST_PILOT_SEEDS:
        raise BadInput(f"A pilot has from 1 to {MOST_PILOT_SEEDS:,} seeds, not {size:,}.")
    context = replace(context, study=context.study.model_copy(update={"shards": 1}), longest_sleep=float("inf"))
    close_abandoned_pilots(context)
    pilot = f"{layout.PILOT_PREFIX}{wave_named_by(datetime.now(UTC))}-{secrets.token_hex(2)}"
    begin_pilot(context, pilot, size)
    with watching(pilot):
        try:
            _run_stages(context, pilot)
        except Interrupted:
            _close(context, pilot)
    return pilot


def close_abandoned_pilots(context: Context) -> None:
    for abandoned in _abandoned_pilots(context):
        try:
            _close(context, abandoned)
        except CrawlPipelineError as error:
            log.warning("The unfinished pilot %s could not be closed: %s", abandoned, error)


def _run_stages(context: Context, pilot: str) -> None:
    with practice_network(context.study) as network:
        for stage, row in STAGES.items():
            if isinstance(row, FramedStage):
                run_stage(stage, replace(context, practice_network=network), pilot, 0 if row.job == Job.SHARD else None)


def _close(context: Context, pilot: str) -> None:
    _run_stages(Context(context.study, context.store, closing=True), pilot)


def _abandoned_pilots(context: Context) -> Iterator[str]:
    """Yields those that were killed or failed, so that what they fetched is kept too."""
    for pilot in unfinished_pilots(context.store):
        start, parts = read_start(context.store, pilot), read_parts(context.store, context.machine, pilot)
        if start and not any(part.worker for part in parts):
            last_sign = max(start.started_at.timestamp(), *(part.head.heartbeat for part in parts))
            if any(part.stop and not part.stop.requested for part in parts) or (
                time.time() > last_sign + context.study.operations.lease  # or else it may be between two stages
            ):
                yield pilot
