"""The figures of `status` as Prometheus metrics."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from crawl_pipeline.errors import BadInput, CrawlPipelineError
from crawl_pipeline.monitor.status import Figures, Status
from crawl_pipeline.monitor.timeline import AlertKind
from crawl_pipeline.outcomes import State
from crawl_pipeline.study import StudySettings

_PREFIX = "crawl_pipeline"
#: Scrapes that come closer together than this share one reading of the store.
_FRESH_SECONDS = 1.0

#: Those that start with `wave_` have no `shard`, so that summing over shards never counts twice.
METRICS = {
    "up": "1 if the wave could be read from the store.",
    "urls": "URLs by `state`.",
    "attempts_total": "Finished attempts, by `reason`.",
    "challenges_total": "Attempts that were served a bot challenge.",
    "archived_bytes_total": "Bytes of WARC records.",
    "rows_per_hour": "URLs that got their outcome, over the window.",
    "attempts_per_hour": "Attempts, over the window.",
    "mix_ratio": "The share of attempts with each `reason`, for `period` now and earlier.",
    "success_ratio": "The share of the seeds tried that has been reached.",
    "time_left_seconds": "Until the shard is finished, with its retries and waits.",
    "disk_free_bytes": "Free on the worker's disk.",
    "disk_needed_bytes": "What is still needed there.",
    "pass": "The pass that the shard is in.",
    "worker_up": "1 if the shard has a live worker.",
    "paused": "1 while our network or resolver is out.",
    "held_back": "1 while it fetches more slowly than its settings allow, for our line, resolver or processor.",
    "heartbeat_timestamp_seconds": "When the shard was last written.",
    "alert": "1 while the alert of this `kind` holds.",
    "wave_info": "Always 1, with the name as `wave`.",
    "wave_finished": "1 once the wave is published.",
    "wave_urls": "All URLs by `state`. It stays after the wave is published.",
    "wave_rows_per_hour": "Over all shards.",
    "wave_success_ratio": "Over all shards.",
    "wave_baseline_ratio": "The success expected, with `bound` low and high.",
    "wave_time_left_seconds": "Until the wave is published, shards not yet started included.",
    "wave_disk_free_bytes": "Free on the disk that `status` shows.",
    "wave_disk_needed_bytes": "What the wave still needs there.",
}

_Value = tuple[str, dict[str, str], float | None]


class StatusCollector(Collector):
    """Answers Prometheus's scrapes from a wave's status."""

    def __init__(self, study: StudySettings, read: Callable[[], Status]) -> None:
        self._study, self._read = study, read
        self._reading = threading.Lock()
        self._values: list[_Value] = []
        self._until, self._problem = 0.0, ""

    def collect(self) -> Iterator[Metric]:
        with self._reading:
            if time.monotonic() >= self._until:
                self._values, self._until = self._read_values(), time.monotonic() + _FRESH_SECONDS
        metrics = {}
        for name, help in METRICS.items():
            kind = "counter" if name.endswith("_total") else "gauge"
            metrics[name] = Metric(f"{_PREFIX}_{name.removesuffix('_total')}", help.replace("`", ""), kind)
        common = {"study": self._study.name, "vantage": self._study.vantage or ""}
        for name, labels, value in self._values:
            if value is not None:
                metrics[name].add_sample(f"{_PREFIX}_{name}", common | labels, value)
        return (metric for metric in metrics.values() if metric.samples)

    def _read_values(self) -> list[_Value]:
        try:
            status = self._read()
        except CrawlPipelineError as error:
            if str(error) != self._problem:
                logging.getLogger(__name__).warning("%s", error)
            self._problem = str(error)
            return [("up", {}, 0)]
        self._problem = ""
        return [("up", {}, 1), *_of_wave(status), *_of_shards(status)]


def metrics_text(study: StudySettings, status: Status) -> str:
    return generate_latest(_registry(StatusCollector(study, lambda: status))).decode()


@contextmanager
def serving_metrics(collector: StatusCollector, address: str, port: int) -> Iterator[int]:
    """Gives the port, which the system chooses if `port` is 0."""
    try:
        server, thread = start_http_server(port, address, _registry(collector))
    except (OSError, UnicodeError) as error:
        cause = "no such address" if isinstance(error, socket.gaierror | UnicodeError) else error.strerror
        raise BadInput(f"Cannot serve metrics on {address[:100]}, port {port}: {cause}.") from None
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


def _registry(collector: Collector) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(collector)
    return registry


def _of_wave(status: Status) -> Iterator[_Value]:
    yield "wave_info", {"wave": status.wave}, 1
    yield "wave_finished", {}, status.is_finished
    for name, labels, value in _shared(status):
        yield f"wave_{name}", labels, value
    if status.baseline:
        yield "wave_baseline_ratio", {"bound": "low"}, status.baseline.low
        yield "wave_baseline_ratio", {"bound": "high"}, status.baseline.high
    yield from (("alert", {"kind": str(alert.kind)}, 1) for alert in status.alerts if alert.shard is None)


def _of_shards(status: Status) -> Iterator[_Value]:
    holding = {(alert.shard, alert.kind) for alert in status.alerts}
    for shard in status.shards:
        values: list[_Value] = [
            *_shared(shard),
            *(("attempts_total", {"reason": reason}, count) for reason, count in shard.attempts.items()),
            ("challenges_total", {}, shard.challenges),
            ("archived_bytes_total", {}, shard.archived_bytes),
            ("attempts_per_hour", {}, shard.attempts_per_hour),
            ("pass", {}, shard.pass_number),
            ("worker_up", {}, shard.owner is not None),
            ("paused", {}, shard.paused is not None),
            ("held_back", {}, shard.held_back is not None),
            ("heartbeat_timestamp_seconds", {}, shard.heartbeat),
            *(("alert", {"kind": kind.value}, (shard.shard, kind) in holding) for kind in AlertKind),
        ]
        for period, mix in (("now", shard.mix_now), ("earlier", shard.mix_earlier)):
            values += [("mix_ratio", {"period": period, "reason": r}, n / sum(mix.values())) for r, n in mix.items()]
        own = {"shard": str(shard.shard), "vantage": shard.vantage or ""}
        yield from ((name, own | labels, value) for name, labels, value in values)


def _shared(figures: Figures) -> Iterator[_Value]:
    yield from (("urls", {"state": state.value}, getattr(figures, state)) for state in State)
    yield "rows_per_hour", {}, figures.rows_per_hour
    yield "success_ratio", {}, figures.success
    yield "time_left_seconds", {}, figures.seconds_left
    if figures.disk:
        yield "disk_free_bytes", {}, figures.disk.free
        yield "disk_needed_bytes", {}, figures.disk.needed
