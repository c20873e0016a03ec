"""Announcing the silent and stopped shards of a wave that the sensor carries."""

import time
from collections.abc import Iterable

import dagster as dg
import msgspec

from crawl_pipeline.monitor.alerts import Announced, Announcer
from crawl_pipeline.monitor.status import HeadView
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.planner import Step
from crawl_pipeline.storage.wave.heads import read_head

#: Dagster may take this many seconds to replace a worker that died.
_GRACE = 60.0


def announce_alerts(sensor: dg.SensorEvaluationContext, context: Context, wave: str, steps: Iterable[Step]) -> None:
    """Nothing outlives a tick, so the instance keeps what has been seen and told."""
    cursors, key = sensor.instance.daemon_cursor_storage, f"crawl-pipeline/lookout/1/{context.study.name}/{wave}"
    stored = cursors.get_cursor_values({key}).get(key, "{}")
    memory, now = msgspec.json.decode(stored, type=Announced), time.time()
    parts = [
        HeadView(context.machine, wave, step.shard, read_head(context.store, wave, step.part), now) for step in steps
    ]

    def say(text: str) -> None:
        sensor.log.warning(f"{context.study.name}, wave {wave}: {text}")

    lookout = Announcer(context.study, wave, say, since=0, grace=_GRACE, memory=memory)
    lookout.look([alert for part in parts if (alert := part.alert())], now)
    if (changed := msgspec.json.encode(memory).decode()) != stored:
        cursors.set_cursor_values({key: changed})
