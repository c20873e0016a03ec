"""What a wave took: machines, time, storage and money."""

from typing import Any, NamedTuple

from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study.monitoring import Bill, Prices


class Effort(NamedTuple):
    seconds: float  #: from the wave's start to its report
    machines: list[dict[str, str]]  #: the first environment of each
    machine_seconds: float
    stored_bytes: int
    on_s3: bool
    bill: Bill


def effort(manifest: Manifest, prices: Prices, *, on_s3: bool) -> Effort:
    seconds = max((manifest.finished_at - manifest.started_at).total_seconds(), 0)
    machines: dict[str, dict[str, str]] = {}
    for setup in manifest.setups:
        machines.setdefault(setup.environment["host"], setup.environment)
    # Workers that shared a machine cannot have used more of its time than passed.
    machine_seconds = min(manifest.worker_seconds, len(machines) * seconds)
    stored = sum(file.size for file in manifest.files)
    bill = prices.cost(
        machine_hours=machine_seconds / 3600,
        stored_bytes=stored,
        requests=None if on_s3 else 0,
        egress_bytes=None,
        proxy_bytes=None if any(values_of(manifest, "network.proxy")) else 0,
    )
    return Effort(seconds, list(machines.values()), machine_seconds, stored, on_s3, bill)


def values_of(manifest: Manifest, key: str) -> list[Any]:
    """Each value that an operating setting or a part of the environment had during the wave, in order."""
    values: list[Any] = []
    for setup in manifest.setups:
        if (value := (setup.operating | setup.environment).get(key)) is not None and value not in values:
            values.append(value)
    return values
