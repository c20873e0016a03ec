"""A shard's progress as one line, for the log of the run that works on it."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from crawl_pipeline.errors import CrawlPipelineError
from crawl_pipeline.monitor.amounts import about_number, about_time
from crawl_pipeline.monitor.status import ShardStatus, StatusReader
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.report.writeup.formatting import percent
from crawl_pipeline.storage.wave.machine import beating

PROGRESS_SECONDS = 30.0
_REASONS_SHOWN = 4


def telling_progress(reader: StatusReader, shard: int, say: Callable[[str], None]) -> AbstractContextManager[None]:
    def tell() -> None:
        with suppress(CrawlPipelineError):  # the work meets the same fault, and says so
            if status := reader.read_shard(shard):
                say(progress_line(status))

    return beating(tell, PROGRESS_SECONDS)


def progress_line(shard: ShardStatus) -> str:
    parts = [f"{shard.finished:,} of {shard.total:,} URLs have their outcome ({shard.activity})"]
    if shard.rows_per_hour is not None:
        parts.append(f"{about_number(shard.rows_per_hour)} an hour")
    if mix := shard.mix_now or shard.attempts:
        parts.append(f"attempts {'now' if shard.mix_now else 'so far'}: {failure_mix(mix)}")
    if shard.seconds_left:
        parts.append(f"about {about_time(shard.seconds_left)} left")
    return "; ".join(parts) + "."


def failure_shares(mix: dict[str, int]) -> list[tuple[str, float]]:
    return [(reason, count / sum(mix.values())) for reason, count in Counter(mix).most_common() if reason != Reason.OK]


def failure_mix(mix: dict[str, int]) -> str:
    failures = failure_shares(mix)
    shown = failures[:_REASONS_SHOWN]
    if rest := failures[_REASONS_SHOWN:]:
        shown.append(("other", sum(share for _, share in rest)))
    return ", ".join(f"{reason} {percent(share)}" for reason, share in shown) or "no failures"
