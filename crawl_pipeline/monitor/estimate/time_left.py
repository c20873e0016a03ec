"""The time that a running wave still needs: the rest of each shard's pass, its tail, the retries and the waits.

These are pure functions of where the shards stand.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from crawl_pipeline.monitor.baseline import first_attempts
from crawl_pipeline.monitor.estimate.model import (
    USUALLY_DROPPING,
    USUALLY_HANGING,
    Hosts,
    Patience,
    Silence,
    Stretch,
    from_cold,
    last_end,
    packing,
    pass_of,
    report_seconds,
    whole,
)
from crawl_pipeline.monitor.estimate.standing import Past, Standing
from crawl_pipeline.outcomes import Reason, is_retryable
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study.settings import TextMethod

#: An attempt that has run for this long, and for a connect timeout, is waiting in vain. A shorter one is about to end.
_STUCK_SECONDS, _ABOUT_TO_END = 6.0, 1.0
#: A host that hangs at its page has answered for robots.txt, and has had its rests.
_AROUND_SILENCE = 4.0
#: A shard lags if its pace is below this share of the average.
_LAGGING = 0.8
#: What has been seen elsewhere counts for as much as so many of a shard's own attempts.
_WEIGHT = 20


class Habits(NamedTuple):
    """What a first pass is like, for a shard that cannot say yet."""

    seconds_per_url: float
    silent: float  #: the share of URLs that time out
    failing: float  #: the share that is tried again for another reason

    @classmethod
    def of_wave(cls, wave: Manifest) -> Self | None:
        if not (tried := first_attempts(wave)):
            return None
        seconds = sum(shard["seconds"] for shard in wave.stages[Stage.FIRST_PASS].values())
        failing = sum(count for reason, count in tried.items() if is_retryable(reason) and reason != Reason.TIMEOUT)
        return cls(seconds / tried.total(), tried[Reason.TIMEOUT] / tried.total(), failing / tried.total())


class _Failures(NamedTuple):
    """The URLs that a pass leaves for the next."""

    silent: float
    others: float


class TimeLeft(NamedTuple):
    wave: float | None
    shards: list[float | None]  #: each with a worker of its own


@dataclass(frozen=True)
class Forecaster:
    """Works out the time left under a wave's settings. It says None while it has no pace to go by."""

    patience: Patience
    slots: int
    extracts: TextMethod | None
    silences: Sequence[Silence] = tuple(Silence)  #: those that the list can have, the worst last
    last_wave: Habits | None = None

    def time_left(self, shards: Sequence[Standing], at_once: int) -> TimeLeft:
        shards = _sharing_servers(shards)
        habits = self._habits(shards) or self.last_wave
        distinct = {shard: self._stretches(shard, habits) for shard in set(shards)}  # thousands may be alike
        stretches = [distinct[shard] for shard in shards]
        each = [None if own is None else sum(part.wait + part.length for part in own) for own in stretches]
        if self._is_too_early(shards, max(seconds or 0 for seconds in each)):
            return TimeLeft(None, [None] * len(shards))
        if None in stretches:
            return TimeLeft(None, each)
        fetching = last_end([own or [] for own in stretches], at_once, at_once)
        return TimeLeft(fetching + report_seconds(sum(shard.urls for shard in shards)), each)

    def _is_too_early(self, shards: Sequence[Standing], expected: float) -> bool:
        """Says whether no timeout can have shown yet, while a single one would be most of the time that is left."""
        fetching = [shard for shard in shards if shard.due and not shard.first_pass]
        if self.last_wave or not fetching or any(shard.timeout_share for shard in shards):
            return False
        showing = self.patience.cost(Silence.DOMAIN_DROPS, 1) + _STUCK_SECONDS
        is_young = all((shard.first_pass.seconds if shard.first_pass else shard.elapsed) < showing for shard in shards)
        return is_young and expected < self.patience.one_silent_host()

    def _habits(self, shards: Sequence[Standing]) -> Habits | None:
        """Pools the first passes that have a pace or have ended."""
        passes = []
        for shard in shards:
            if shard.first_pass:
                passes.append((*shard.first_pass, *_failures(shard, shard.to_retry)))
            elif shard.pace:
                rest, failures = self._rest_of_first_pass(shard, shard.pace, self.last_wave)
                passes.append((shard.elapsed + rest, shard.done + shard.due, *failures))
        seconds, urls, silent, others = map(sum, zip(*passes, strict=True)) if passes else (0, 0, 0, 0)
        return Habits(seconds / urls, silent / urls, others / urls) if urls else None

    def _stretches(self, shard: Standing, habits: Habits | None) -> list[Stretch] | None:
        finishing = [packing(shard.urls, extracts=self.extracts)] if shard.urls else []
        if not shard.due + shard.failed:
            return finishing
        if shard.number > 1:
            return [*self._from_retry_pass(shard), *finishing]
        if shard.pace:
            rest, failures = self._rest_of_first_pass(shard, shard.pace, self.last_wave)
        elif shard.all_begun:
            rest, failures = self._rest_of_first_pass(shard, shard.due / max(shard.elapsed, 1), habits)
        elif habits:
            rest = max(shard.due * habits.seconds_per_url - shard.elapsed, _ABOUT_TO_END)
            failures = _Failures(shard.due * habits.silent, shard.due * habits.failing)
        else:
            return None
        now = Stretch(rest) if shard.starts_in is None else from_cold(Stretch(rest))
        ended = replace(shard, number=2, first_pass=Past(shard.elapsed + rest, shard.done + shard.due))
        return [now, *self._retry_passes(ended, failures), *finishing]

    def _rest_of_first_pass(self, shard: Standing, pace: float, usual: Habits | None) -> tuple[float, _Failures]:
        seen = _failures(shard, shard.failed)
        weight, expected = (_WEIGHT, usual[1:]) if usual else (0, (0, 0))
        silent, others = (
            (count + weight * share) / max(shard.done + weight, 1) for count, share in zip(seen, expected, strict=True)
        )
        too_long = max(_STUCK_SECONDS, self.patience.connect_timeout)
        is_stuck = shard.all_begun and min(shard.all_begun[0], shard.quiet) >= too_long
        stuck, flowing = (shard.due, 0) if is_stuck else (0, shard.due)
        failures = _Failures(seen.silent + stuck + silent * flowing, seen.others + others * flowing)
        slowest = self.patience.cost(self.silences[-1], 1) + _AROUND_SILENCE
        rest = max(flowing / pace, shard.busiest_host, _ABOUT_TO_END)
        if shard.all_begun and (stuck or seen.silent):
            rest = max(rest, slowest - statistics.mean(shard.all_begun))
        elif silent and not shard.all_begun:  # the last silent host begins a little before the last URL does
            rest = max(rest, (shard.due - shard.running - min(1 / silent, shard.done)) / pace + slowest)
        return rest, failures

    def _from_retry_pass(self, shard: Standing) -> list[Stretch]:
        urls = shard.done + shard.due
        if shard.starts_in is not None:
            coming = self._retry_passes(shard, _failures(shard, urls))
            return [coming[0]._replace(wait=shard.starts_in), *coming[1:]] if coming else []
        rest = self._rest_of_retry_pass(shard, self._retry_pass(shard, _failures(shard, urls)))
        # Those that are still to end fail as the others did, unless they are the slow ones.
        failing = shard.failed + shard.due * (shard.failed / shard.done if shard.done and not shard.all_begun else 1)
        ended = _with_pass(shard, Past(shard.elapsed + rest, urls))
        return [Stretch(rest), *self._retry_passes(ended, _failures(shard, failing))]

    def _rest_of_retry_pass(self, shard: Standing, expected: float) -> float:
        if not shard.due:
            return 0
        unbegun = shard.due - shard.running
        # Few attempts have ended when most wait out a timeout, so the pace is then that at which they begin.
        begun = shard.done + shard.running
        pace = max(shard.pace or 0, shard.timeout_share * begun / max(shard.elapsed, _ABOUT_TO_END))
        by_pace = max(unbegun / pace, shard.busiest_host) + _ABOUT_TO_END if pace else None
        if not shard.timeout_share and by_pace:
            return by_pace
        slowest = self.patience.cost(self._silence(shard), shard.number) if begun + unbegun > self.slots else 0
        if not shard.all_begun:  # if they queue for slots, the last has all its waiting before it
            return max(expected - shard.elapsed, (by_pace or 0) + slowest * (shard.running >= self.slots / 2))
        age = statistics.mean(shard.all_begun)
        if (rest := max(expected - shard.elapsed, slowest - age)) > -_ABOUT_TO_END:
            return max(rest, _ABOUT_TO_END)
        costs = (self.patience.cost(silence, shard.number) for silence in self.silences)  # it has met a worse silence
        return min((cost - age for cost in costs if cost > age), default=_ABOUT_TO_END)

    def _retry_passes(self, shard: Standing, failures: _Failures) -> list[Stretch]:
        """Foresees the passes from `shard.number` on. What has failed is expected to go on failing."""
        failures, passes = _Failures(*map(whole, failures)), []
        while shard.number <= self.patience.attempts and any(failures):
            passes.append(Stretch(self._retry_pass(shard, failures), wait=self.patience.wait))
            shard = _with_pass(shard, Past(passes[-1].length, sum(failures)))
        return passes

    def _retry_pass(self, shard: Standing, failures: _Failures) -> float:
        """Foresees the length of the pass `shard.number`, from the passes before it."""
        assert shard.first_pass
        patience, number, past = self.patience, shard.number, shard.retry_passes or shard.first_pass
        others = _ABOUT_TO_END + failures.others * past.seconds / max(past.attempts, 1)
        if not failures.silent:
            return others
        silence = self._silence(shard)
        if shard.retry_passes:
            besides = max(self._pass_before(shard) - patience.cost(silence, number - 1), 0)
            return patience.cost(silence, number) + besides * patience.factor
        dropping, _ = Silence.both(bare=silence in Silence.both(bare=True))
        count = min(failures.silent, shard.most_silent_hosts or failures.silent)
        hanging = max(count * USUALLY_HANGING / (USUALLY_HANGING + USUALLY_DROPPING), 1)
        hosts = [Hosts(hanging, silence=silence), Hosts(max(count - hanging, 0), silence=dropping)]
        return max(pass_of(hosts, patience, number, self.slots).length, others)

    def _silence(self, shard: Standing) -> Silence:
        """Judges the worst silence among a shard's hosts, by the length of the pass before."""
        return self.patience.silence_in(self._pass_before(shard), shard.number - 1, self.silences) or self.silences[0]

    def _pass_before(self, shard: Standing) -> float:
        """Only the sum of the retry passes is known. Each is taken to have grown as the timeouts did."""
        assert shard.first_pass
        if not shard.retry_passes:
            return shard.first_pass.seconds
        return shard.retry_passes.seconds / sum(self.patience.factor**-back for back in range(shard.number - 2))


def _sharing_servers(shards: Sequence[Standing]) -> list[Standing]:
    """Lets a shard that lags, with many hosts left, end with the others.

    Its hosts queue for a server that the other shards use too, and it will get their turns as they finish.
    """

    def is_broad(shard: Standing) -> bool:
        return shard.number == 1 and shard.starts_in is None and 0 < shard.due - shard.running <= 2 * shard.hosts_left

    broad = list(filter(is_broad, shards))
    pace, due = sum(shard.pace or 0 for shard in broad), sum(shard.due for shard in broad)
    lagging = {shard for shard in broad if (shard.pace or 0) < _LAGGING * pace / len(broad)}
    return [
        replace(shard, pace=max(shard.pace or 0, pace * shard.due / due)) if shard in lagging else shard
        for shard in shards
    ]


def _failures(shard: Standing, urls: float) -> _Failures:
    return _Failures(urls * shard.timeout_share, urls * (1 - shard.timeout_share))


def _with_pass(shard: Standing, ended: Past) -> Standing:
    """Moves a shard on past a retry pass."""
    before = shard.retry_passes or Past(0, 0)
    together = Past(before.seconds + ended.seconds, before.attempts + ended.attempts)
    return replace(shard, number=shard.number + 1, retry_passes=together)
