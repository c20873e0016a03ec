"""A wave's status as text: one line for logs, and a screenful for people."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable

from crawl_pipeline.cli.terminal import columns, plain
from crawl_pipeline.monitor.amounts import about_number, about_size, about_time
from crawl_pipeline.monitor.status import Figures, LeftOpen, ShardStatus, Status, in_words
from crawl_pipeline.monitor.timeline import Alert
from crawl_pipeline.outcomes import State
from crawl_pipeline.report.writeup.formatting import counted, percent
from crawl_pipeline.stages.progress import failure_mix, failure_shares
from crawl_pipeline.storage.wave.parts import ShardPhase

_BAR = 30


def status_line(status: Status) -> str:
    parts = [f"{_headline(status)} ({_counts(status)})" if status.total else f"{status.wave}: {status.activity}"]
    if status.rows_per_hour is not None:
        parts.append(_pace(status))
    elif status.total:
        parts.append(status.activity + _left(status))
    if status.success is not None:
        parts.append(f"success {percent(status.success)} of the seeds tried")
    if status.held_back:
        parts.append(f"held back to {status.held_back}")
    if status.alerts:
        parts.append("alerts: " + ", ".join(dict.fromkeys(alert.kind for alert in status.alerts)))
    return "; ".join(parts)


def status_text(status: Status, *, width: int = 120, height: int | None = None) -> str:
    """Lays out a screenful. With `height`, only the shards that fit get a row: those in trouble, then at work."""
    if not status.total:
        return status_line(status)
    filled = _BAR * status.finished // status.total
    lines = [_headline(status), f"[{'#' * filled}{'.' * (_BAR - filled)}] {status.activity}", ""]
    for label, text in _overview(status).items():
        lines += _wrapped(f"{label:<9}", text, width)
    for label, text in _alerts(status.alerts):
        lines += ["", *_wrapped("ALERT    ", f"{label}: {text}", width)]
    if status.shards:
        room = len(status.shards) if height is None else max(height - len(lines) - 3, 0)
        lines += ["", *(line[:width] for line in _shard_lines(status, room))]
    return "\n".join(lines)


def _headline(status: Status) -> str:
    return f"{status.wave}: {status.finished:,} of {status.total:,} URLs have their outcome"


def _counts(status: Status) -> str:
    return ", ".join(f"{getattr(status, state):,} {state}" for state in State)


def _pace(status: Status) -> str:
    rate = "not fetching" if status.rows_per_hour is None else f"{about_number(status.rows_per_hour)} rows an hour"
    return rate + _left(status)


def _left(status: Status) -> str:
    return f", about {about_time(status.seconds_left)} left" if status.seconds_left else ""


def _overview(status: Status) -> dict[str, str]:
    lines = {"URLs": _counts(status)}
    if status.running and status.in_flight is not None:
        lines["URLs"] += f"; {counted(status.in_flight, 'request')} in flight"
    if status.rows_per_hour is not None or status.seconds_left:
        lines["Pace"] = _pace(status)
    if status.held_back:
        lines["Held"] = f"back to {status.held_back}"
    if status.success is not None:
        lines["Success"] = f"{percent(status.success)} of {counted(status.seeds_tried, 'seed')} tried"
        if base := status.baseline:
            expected = percent(base.low) if base.low == base.high else f"{base.low * 100:.0f}-{base.high:.0%}"
            lines["Success"] += f"; {base.source} reached {expected}"
    if status.is_finished and status.seeds_tried < status.seeds:
        share = percent(status.seeds_reached / status.seeds)
        lines["Reach"] = f"{share} of {counted(status.seeds, 'seed')} listed, as in the report"
    if status.closed:
        lines["Closed"] = _left_open(status.closed)
    of_all = " (of all URLs, not only seeds)" if status.tried > status.seeds_tried else ""
    if status.mix_now:
        lines["Now"] = failure_mix(status.mix_now) + (of_all if status.pass_number == 1 else " (of retries)")
    if status.mix_earlier:
        lines["Earlier" if status.mix_now else "Pass 1"] = failure_mix(status.mix_earlier) + of_all
    if status.challenges:
        lines["Bots"] = f"{counted(status.challenges, 'attempt')} met a challenge page"
    if disk := status.disk:
        needed = "" if disk.needed is None else f", about {about_size(disk.needed)} needed"
        lines["Disk"] = f"{about_size(disk.free)} free{needed}; {about_size(status.archived_bytes)} archived"
    return lines


def _left_open(urls: LeftOpen) -> str:
    cancelled = "some may have been" if urls.retry_cancelled is None else f"{urls.retry_cancelled:,} still"
    return f"with {counted(urls.not_attempted, 'URL')} never attempted; of the failed, {cancelled} due a retry"


def _alerts(alerts: Iterable[Alert]) -> list[tuple[str, str]]:
    """Returns one alert of each kind, in the words of the first shard that has it."""
    by_kind = defaultdict(list)
    for alert in alerts:
        by_kind[alert.kind].append(alert)
    lines = []
    for kind, (first, *others) in by_kind.items():
        where = "after the shards" if first.shard is None else f"shard {first.shard}"
        lines.append((f"{kind}, {where}" + (f" and {len(others):,} more" if others else ""), first.message))
    return lines


def _shard_lines(status: Status, room: int) -> list[str]:
    troubled = {alert.shard for alert in status.alerts}
    ranked = sorted(
        status.shards, key=lambda s: (s.shard not in troubled, s.owner is None, s.phase == ShardPhase.FINISHED)
    )
    shown = ranked if len(ranked) <= room else [s for s in ranked[:room] if s.owner or s.shard in troubled]
    rows: list[tuple[str, ...]] = [("shard", "finished", "of", "rows/h", "success", "failing now (before)", "left", "")]
    rows += [_shard_row(shard) for shard in sorted(shown, key=lambda shard: shard.shard)]
    lines = columns(rows, ">>>>><><").split("\n") if shown else []
    if rest := Counter(in_words(shard.phase) for shard in ranked[len(shown) :]):
        lines.append("Other shards: " + ", ".join(f"{count:,} {activity}" for activity, count in rest.most_common()))
    return lines


def _shard_row(shard: ShardStatus) -> tuple[str, ...]:
    return (
        str(shard.shard),
        f"{shard.finished:,}",
        f"{shard.total:,}",
        "" if shard.rows_per_hour is None else about_number(shard.rows_per_hour),
        "" if shard.success is None else percent(shard.success),
        _worst_failure(shard),
        "" if shard.seconds_left is None else about_time(shard.seconds_left),
        shard.activity,
    )


def _worst_failure(figures: Figures) -> str:
    for reason, share in failure_shares(figures.mix_now):
        earlier = sum(figures.mix_earlier.values())
        return f"{reason} {share:.0%}" + (f" ({figures.mix_earlier.get(reason, 0) / earlier:.0%})" if earlier else "")
    return ""


def _wrapped(label: str, text: str, width: int) -> list[str]:
    return textwrap.wrap(plain(text), max(width, 20), initial_indent=label, subsequent_indent=" " * len(label))
