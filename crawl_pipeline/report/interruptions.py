"""Merging the gaps that runs and shards recorded into interruptions of the wave."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from crawl_pipeline.storage.wave.heads import Gap

#: Seconds that a run may need to get to work. A shard that it takes up later was waiting behind other work.
_LONGEST_START = 60


class SetupChange(msgspec.Struct):
    before: Any
    after: Any


class Interruption(msgspec.Struct):
    """One time in which the wave, or some of its shards, was not worked on. `cause` is only ever shown."""

    start: datetime
    end: datetime
    seconds: float
    cause: str
    shards: list[int]
    in_flight: int  #: URLs whose request was cut off, or whose attempt an outage or a repair took back
    environment_changes: dict[str, SetupChange]
    waiting: int = 0  #: further attempts that were lost: they had begun, and waited for their host or to be recorded
    resumed: bool = True  #: whether anything was fetched after it

    @property
    def attempts_lost(self) -> int:
        return self.in_flight + self.waiting


_Hit = tuple[int | None, Gap]  # a shard, or None for the wave as a whole


def interruptions_of(between_runs: Sequence[Gap], by_shard: Mapping[int | None, Sequence[Gap]]) -> list[Interruption]:
    """Merges gaps into interruptions. A run that stopped is one, however late its shards were taken up again."""
    runs = sorted(between_runs, key=lambda gap: gap.start)
    hit_by_command: dict[str | None, list[_Hit]] = {gap.command: [] for gap in runs}
    others: list[_Hit] = []
    interruptions = []
    for shard, gaps in by_shard.items():
        for gap in gaps:
            if gap.repair:  # merged with another, it might lose its cause
                interruptions.append(_merge(gap.start, gap.end, [(shard, gap)]))
                continue
            with_its_command = gap.command in hit_by_command and gap.resumed_by != gap.command
            (hit_by_command[gap.command] if with_its_command else others).append((shard, gap))

    for gap, following in zip(runs, [*runs[1:], None], strict=False):
        hits = hit_by_command[gap.command]
        if gap.end > gap.start:
            end = min(_resumed_at(gap, hits), following.start) if following else _resumed_at(gap, hits)
            last_sign = max([gap.start, *(hit.start for _, hit in hits)])
            interruptions.append(_merge(min(last_sign, end), end, [*hits, (None, gap)]))
        else:  # another run was at work all along
            others += hits
    for hits in _overlapping(others):
        interruptions.append(_merge(hits[0][1].start, max(gap.end for _, gap in hits), hits))
    return sorted(interruptions, key=lambda interruption: interruption.start)


def _resumed_at(gap: Gap, hits: list[_Hit]) -> float:
    """Says when the next run took up the first of the shards that were hit, or failing that, when it began."""
    taken_up = (hit.end for _, hit in hits if hit.resumed_by == gap.resumed_by)
    return min((at for at in taken_up if gap.end <= at <= gap.end + _LONGEST_START), default=gap.end)


def _overlapping(hits: list[_Hit]) -> list[list[_Hit]]:
    groups: list[list[_Hit]] = []
    for shard, gap in sorted(hits, key=lambda hit: hit[1].start):
        # A shard that is hit again had been running in between, so that is a new interruption.
        if groups and all(shard != other for other, _ in groups[-1]) and gap.start <= max(g.end for _, g in groups[-1]):
            groups[-1].append((shard, gap))
        else:
            groups.append([(shard, gap)])
    return groups


def _merge(start: float, end: float, hits: list[_Hit]) -> Interruption:
    in_flight = sum(gap.in_flight if gap.requests is None else min(gap.in_flight, gap.requests) for _, gap in hits)
    return Interruption(
        start=datetime.fromtimestamp(start, UTC),
        end=datetime.fromtimestamp(end, UTC),
        seconds=round(end - start, 3),
        cause=hits[0][1].cause,
        shards=sorted({shard for shard, _ in hits if shard is not None}),
        in_flight=in_flight,
        waiting=sum(gap.in_flight for _, gap in hits) - in_flight,
        environment_changes={key: SetupChange(*change) for _, gap in hits for key, change in gap.changes.items()},
    )
