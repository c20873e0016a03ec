"""Where a shard stands in its passes, read from its head and its timeline."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from crawl_pipeline.monitor.disks import attempts_left, progress_of
from crawl_pipeline.monitor.timeline import Sample, Span, Timeline, latest, up_to_date
from crawl_pipeline.outcomes import Reason, State
from crawl_pipeline.storage.wave.heads import Head, Progress, Stage
from crawl_pipeline.storage.wave.records import ShardSeeds
from crawl_pipeline.study import StudySettings

#: The pace is that of the latest quarter of a pass, since its quick hosts end first, and of at least so many attempts.
_RECENT_SHARE, _RECENT_ATTEMPTS = 1 / 4, 10
#: Fewer attempts than that give no pace in a pass's first seconds, which go to lookups and robots.txt.
_GETTING_GOING = 30.0


class Past(NamedTuple):
    """What one or more passes came to."""

    seconds: float
    attempts: float


@dataclass(frozen=True, kw_only=True)
class Standing:
    """A shard at one moment. Times are seconds of fetching, which leave out waits, outages and stops."""

    urls: int  #: that are still to be packed
    number: int = 1  #: of the pass that it is in, or waits for
    starts_in: float | None = 0  #: None once that has begun
    elapsed: float = 0  #: in this pass
    #: The URLs of this pass: those that have had their attempt, those that have not, and of those the ones begun.
    done: int = 0
    due: int = 0
    running: int = 0
    hosts_left: int = 0  #: with a URL that has not begun
    failed: int = 0  #: of the done, those that the next pass will try
    pace: float | None = None  #: attempts a second, lately
    #: If every URL of this pass has begun: the least and the most time since the last did.
    all_begun: tuple[float, float] | None = None
    quiet: float = 0  #: the least time since anything answered
    busiest_host: float = 0  #: the time that the host with the most URLs left needs, at its own pace
    timeout_share: float = 0  #: of the failures that are tried again
    most_silent_hosts: int | None = None
    first_pass: Past | None = None
    to_retry: int = 0  #: the URLs that it left for the second
    retry_passes: Past | None = None  #: those that have ended, together


def standing_of(study: StudySettings, head: Head, seeds: ShardSeeds, timeline: Timeline | None, now: float) -> Standing:
    progress, first = progress_of(head, seeds), head.stages.get(Stage.FIRST_PASS)
    retried = Counter(progress.attempts) - Counter(progress.reasons)  # attempts that gave their URL no outcome
    samples = timeline.samples if timeline else []
    shard = Standing(
        urls=0 if Stage.PAGES in head.stages else progress.finished + progress.unfinished,
        number=max(progress.pass_number, 2) if first else 1,
        starts_in=min(max((head.not_before or 0) - now, 0), study.retry.wait),
        due=attempts_left(study, seeds, progress),
        timeout_share=retried[Reason.TIMEOUT] / max(retried.total(), 1),
        most_silent_hosts=samples[-1].spread.unreachable_sites if samples and first else None,
        first_pass=Past(first.summary["seconds"], first.summary["attempts"]) if first else None,
        to_retry=first.summary["to_retry"] if first else 0,
    )
    if not samples:
        return shard
    if samples[0].pass_number != shard.number:  # it has yet to begin
        return _after(samples[-1], shard)
    if (head.not_before or 0) > samples[0].at:  # it has ended, and the next is set
        return _after(samples[-1], replace(shard, number=shard.number + 1))
    is_fetching = head.owner and not progress.paused and timeline and timeline.epoch == head.epoch
    current = (is_fetching and up_to_date(samples, progress, head.heartbeat)) or samples
    shard = _under_way(_after(samples[0], shard), progress, current, study.monitoring.window)
    if study.mode != "list":  # a host's queue may be far longer than its budget
        return shard
    span = latest(samples, min(shard.elapsed * _RECENT_SHARE, study.monitoring.window), _RECENT_ATTEMPTS)
    return replace(shard, busiest_host=_busiest_host(span, current[-1].clock)) if shard.due else shard


def most_at_once(heads: Sequence[Head]) -> int:
    """Judges how many shards can have a worker, by how many have one now, or had one together in their first pass."""
    steps = []
    for head in heads:
        if head.setups:
            began, first = head.setups[0].since, head.stages.get(Stage.FIRST_PASS)
            steps += [(began, 1), (began + first.summary["seconds"] if first else head.heartbeat, -1)]
    together = max(accumulate(step for _, step in sorted(steps)), default=0)
    return max(together, sum(head.owner is not None for head in heads), 1)


def _after(sample: Sample, shard: Standing) -> Standing:
    """Adds the retry passes that had ended by the time of a sample."""
    if shard.number <= 2 or not (first := shard.first_pass):
        return shard
    seconds, attempts = sample.clock - first.seconds, sample.attempted - first.attempts
    return replace(shard, retry_passes=Past(seconds, attempts)) if min(seconds, attempts) > 0 else shard


def _under_way(shard: Standing, progress: Progress, samples: list[Sample], window: float) -> Standing:
    start, now = samples[0], samples[-1]
    if shard.number == 1:  # whatever was attempted before the first sample counts too
        done, failed = now.attempted, (Counter(progress.attempts) - Counter(progress.reasons)).total()
    else:
        done = max(now.attempted - start.attempted, 0)
        failed = max(done - (now.finished - start.finished), 0)
    due, elapsed = max(shard.due - failed, 0), now.clock - (start.clock if shard.number > 1 else 0)
    running = min(progress.counts[State.RUNNING], due)
    recent = latest(samples, min(elapsed * _RECENT_SHARE, window), _RECENT_ATTEMPTS)
    has_got_going = done >= _RECENT_ATTEMPTS or elapsed >= _GETTING_GOING
    return replace(
        shard,
        starts_in=None,
        elapsed=elapsed,
        done=done,
        due=due,
        running=running,
        hosts_left=now.spread.hosts_left,
        failed=failed,
        pace=(has_got_going and recent.per_second(max(recent.attempted, 0))) or None,
        all_begun=_unchanged(samples, lambda sample: sample.attempted + sample.running) if due == running else None,
        quiet=_unchanged(samples, lambda sample: sample.archived_bytes)[0],
    )


def _busiest_host(span: Span, clock: float) -> float:
    left = span.last.spread.most_left
    pace = span.per_second(span.first.spread.most_left - left)
    return left / pace - (clock - span.last.clock) if pace > 0 else 0


def _unchanged(samples: list[Sample], counter: Callable[[Sample], int]) -> tuple[float, float]:
    """Returns the least and the most time for which a counter has stood still."""
    now = samples[-1]
    first = [counter(sample) >= counter(now) for sample in samples].index(True)
    return now.clock - samples[first].clock, now.clock - samples[max(first - 1, 0)].clock
