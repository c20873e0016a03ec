"""What is refused before any request."""

import json

from crawl_pipeline.errors import BadInput
from crawl_pipeline.storage.wave.heads import differences
from crawl_pipeline.storage.wave.records import WaveStart
from crawl_pipeline.study import StudySettings


def check_same_settings(study: StudySettings, start: WaveStart) -> None:
    now = study.measurement_settings()
    # A setting that came with a later release is not in an older wave, and cannot have changed.
    changed = differences(start.settings, {key: now.get(key) for key in start.settings})
    if changed:
        lines = "".join(f"\n  {key}: {json.dumps(was)} -> {json.dumps(now)}" for key, (was, now) in changed.items())
        raise BadInput(
            f"Wave {start.wave} began with other settings, and one wave must be one measurement:{lines}\n"
            f"Change them back to resume it. Or end it as it stands with `close --wave {start.wave}`, "
            "and start a new wave with the new settings."
        )
