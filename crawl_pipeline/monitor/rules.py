"""When a shard's samples call for an alert. No I/O: time is in the samples."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from crawl_pipeline.monitor.amounts import about_number, about_size, about_time
from crawl_pipeline.monitor.disks import Disk
from crawl_pipeline.monitor.timeline import AlertKind, Sample, Span, Spread, latest, sample_at
from crawl_pipeline.outcomes import NETWORK_FAILURES, Reason
from crawl_pipeline.storage.ledger.changes import AddressRests
from crawl_pipeline.study import StudySettings

_FEWEST_ATTEMPTS = 30
_FEWEST_SITES = 5
_FEWEST_HOSTS = 10
#: By how much a share must rise against earlier in the pass, and by how many standard errors.
_SHIFT, _BURST, _ERRORS = 0.2, 0.5, 4
#: By how much the share of the whole pass must exceed the last wave's, or without one the usual share.
_EXCESS, _USUAL = 0.4, 0.05
#: A burst is looked for in this part of the window too.
_SHORT = 0.2
_FALL = 1 / 3
#: `nxdomain` has an alert of its own.
_UNREACHABLE = NETWORK_FAILURES - {Reason.NXDOMAIN}


@dataclass(frozen=True)
class AlertRules:
    """Decides from one pass's samples which alerts hold, and words them."""

    study: StudySettings
    last_wave: Counter[str]  #: its first attempts by reason; empty if there is none

    def check(
        self,
        samples: Sequence[Sample],
        disks: Iterable[Disk],
        since: Mapping[AlertKind, float],
        rests: Mapping[str, AddressRests] | None = None,
    ) -> dict[AlertKind, str]:
        """Returns the message of each alert that holds after the last of one pass's samples.

        `since` has those that held, and `rests` the addresses that the shard has rested.
        """
        found = {AlertKind.PAUSED: self._paused(samples, since.get(AlertKind.PAUSED)), AlertKind.DISK: _disk(disks)}
        found[AlertKind.LIMITED] = self._limited(rests or {}, samples[-1].at)
        if not samples[-1].paused:
            found[AlertKind.STALLED] = self._stalled(samples)
        # Later passes try only what has failed, so their mix and their speed say nothing.
        if not samples[-1].paused and samples[-1].pass_number == 1:
            found[AlertKind.BLOCKED] = self._blocked(samples, since.get(AlertKind.BLOCKED))
            found[AlertKind.NXDOMAIN] = self._nxdomain(samples, since.get(AlertKind.NXDOMAIN))
            found[AlertKind.NETWORK] = self._network(samples, since.get(AlertKind.NETWORK))
            if not found[AlertKind.STALLED]:
                found[AlertKind.SLOW] = self._slow(samples, since.get(AlertKind.SLOW))
        return {kind: message for kind, message in found.items() if message}

    @property
    def _window(self) -> float:
        return self.study.monitoring.window

    def _blocked(self, samples: Sequence[Sample], since: float | None) -> str | None:
        def refusals(span: Span) -> int:  # many challenges are 403s too, so the sum would count them twice
            return max(span.count({"http_403"}), span.last.challenges - span.first.challenges)

        now = latest(samples, self._window, _FEWEST_ATTEMPTS)
        earlier = _earlier(samples, since, self._window, _FEWEST_ATTEMPTS)
        # The share of a host that always refused grows as the others finish. Its refusals per second do not.
        quickened = now.per_second(refusals(now)) > 1.5 * earlier.per_second(refusals(earlier))
        seen = _rise(refusals(now), now.attempted, refusals(earlier), earlier.attempted, _SHIFT) if quickened else None
        seen = seen or self._excess(samples, refusals, {"http_403"}, self._window)
        return seen and (
            f"403s and challenge pages are {seen}. We are probably being blocked. Decide whether to stop and ask to be "
            "let in, or to begin again with a longer politeness.delay: these URLs are not retried."
        )

    def _limited(self, rests: Mapping[str, AddressRests], now: float) -> str | None:
        if not (recent := {address: each for address, each in rests.items() if now < each.until + self._window}):
            return None
        address = max(recent, key=lambda address: recent[address].seconds)
        others = f" Other addresses that were rested lately: {len(recent) - 1:,}." if len(recent) > 1 else ""
        return (
            f"Several sites at {address} answered 429 or asked for a pause, so that address has been rested, for "
            f"{about_time(recent[address].seconds)} in all.{others} A platform is probably limiting us across its "
            "sites. If that goes on, resume with a lower politeness.per_address, or ask it for a higher limit."
        )

    def _nxdomain(self, samples: Sequence[Sample], since: float | None) -> str | None:
        seen = self._spreading(samples, {Reason.NXDOMAIN}, lambda c: c.nxdomain_sites, self._window, _SHIFT, since)
        return seen and (
            f"nxdomain answers are {seen}. The list is probably stale, or our resolver filters it. Look a few of the "
            "names up elsewhere. If they exist, stop and change network.resolvers: these URLs are not retried."
        )

    def _network(self, samples: Sequence[Sample], since: float | None) -> str | None:
        if self.study.canary:
            return None
        for seconds in (self._window * _SHORT, self._window):
            if seen := self._spreading(samples, _UNREACHABLE, lambda c: c.unreachable_sites, seconds, _BURST, since):
                return (
                    f"Network failures across unrelated sites are {seen}. No outage of ours was seen, so they "
                    "count as the sites' own. Try a few from elsewhere. If they answer, something blocks this machine: "
                    "stop the run, mend that, and resume with a canary."
                )
        return None

    def _spreading(
        self,
        samples: Sequence[Sample],
        reasons: Collection[str],
        sites: Callable[[Spread], int],
        seconds: float,
        margin: float,
        since: float | None,
    ) -> str | None:
        """Describes a rise in failures that is not just one dead host with many URLs."""
        now = latest(samples, seconds, _FEWEST_ATTEMPTS)
        earlier = _earlier(samples, since, seconds, _FEWEST_ATTEMPTS)
        if sites(now.last.spread) < _FEWEST_SITES:
            return None
        # Timeouts finish last, so a pass ends in them. What was in flight does not count, and must be outnumbered.
        old, seen = min(now.first.running, now.count(reasons)), None
        new, spread = now.count(reasons) - old, sites(now.last.spread) - sites(now.first.spread)
        if since is not None or (new >= old and spread >= _FEWEST_SITES):
            seen = _rise(new, now.attempted - old, earlier.count(reasons), earlier.attempted, margin)
        return seen or self._excess(samples, lambda span: span.count(reasons), reasons, seconds)

    def _excess(
        self, samples: Sequence[Sample], count: Callable[[Span], int], reasons: Collection[str], seconds: float
    ) -> str | None:
        """Describes trouble that was there from the start, so that nothing earlier differs from it."""
        whole, tried = Span(samples[0], samples[-1]), self.last_wave.total()
        usual = sum(self.last_wave[reason] for reason in reasons) / tried if tried else _USUAL
        if whole.seconds < seconds or whole.attempted < _FEWEST_ATTEMPTS:
            return None
        if (share := count(whole) / whole.attempted) < usual + _EXCESS:
            return None
        against = f", against {usual:.0%} in the last wave" if tried else ""
        return f"{share:.0%} of all {whole.attempted:,} attempts{against}"

    def _slow(self, samples: Sequence[Sample], since: float | None) -> str | None:
        now = latest(samples, self._window)
        end = _earlier(samples, since, self._window).last.clock
        marks = [end - back * self._window for back in range(6, -1, -1)]
        bounds = [sample_at(samples, mark) for mark in marks if mark >= samples[0].clock]
        spans = [span for span in (Span(*pair) for pair in pairwise(bounds)) if span.seconds]
        if len(spans) < 2:
            return None
        usual = statistics.median_low(span.per_second(span.attempted) for span in spans)
        rate, hosts = now.per_second(now.attempted), now.last.spread.hosts_left
        # With few hosts left, politeness or one host's pause sets the pace.
        plenty = max(2 * self.study.fetch.concurrency, usual * self.study.politeness.delay)
        enough = max(_FEWEST_HOSTS, min(plenty, 0.8 * max(sample.spread.hosts_left for sample in samples)))
        if usual * now.seconds < _FEWEST_ATTEMPTS or rate > usual * _FALL or hosts < enough:
            return None
        return (
            f"Throughput fell to {about_number(rate * 3600)} attempts an hour from {about_number(usual * 3600)}, "
            f"though {hosts:,} hosts have work. Check this machine's load, bandwidth and resolver, and the store. "
            "If they have room, resume with a higher fetch.concurrency."
        )

    def _stalled(self, samples: Sequence[Sample]) -> str | None:
        study, last = self.study, samples[-1]
        timeout = max(study.fetch.timeout, study.files.timeout if study.files.fetch else 0)
        # The longest that a healthy shard can wait: for a host's pause, then for robots.txt and a page or two.
        patience = study.politeness.max_wait + 3 * timeout * study.retry.timeout_factor ** (last.pass_number - 1)
        done = last.attempted, last.archived_bytes
        seconds = last.clock - next(s.clock for s in samples if (s.attempted, s.archived_bytes) == done)
        if seconds < patience + self._window:
            return None
        return (
            f"Nothing has finished for {about_time(seconds)}, which no host's pause explains. Check the store, the "
            "disk and the host gate. If they are well, stop the run and start it again: nothing is lost."
        )

    def _paused(self, samples: Sequence[Sample], since: float | None) -> str | None:
        last = samples[-1]
        began = next((later for sample, later in reversed(list(pairwise(samples))) if not sample.paused), samples[0])
        # The start of a long pause has been thinned out of the samples.
        seconds = last.at - (began.at if since is None else since - self._window * _SHORT)
        if not last.paused or (since is None and seconds < self._window * _SHORT):
            return None
        return (
            f"Fetching has been paused for {about_time(seconds)}: {last.paused}. No URL loses an attempt. "
            "Mend our network or resolver"
            + (", or if only the canary is down, resume with another." if self.study.canary else ".")
        )


def _earlier(samples: Sequence[Sample], since: float | None, seconds: float, attempts: int = 0) -> Span:
    """Returns the time before now or, while an alert holds, before it was raised, so trouble never becomes usual."""
    then = [sample for sample in samples if since is None or sample.at <= since] or samples
    return Span(samples[0], latest(then, seconds, attempts).first)


def _rise(count: int, of: int, earlier_count: int, earlier_of: int, margin: float) -> str | None:
    if of < _FEWEST_ATTEMPTS / 2 or earlier_of < _FEWEST_ATTEMPTS:
        return None
    share, earlier, pooled = count / of, earlier_count / earlier_of, (count + earlier_count) / (of + earlier_of)
    error = math.sqrt(pooled * (1 - pooled) * (1 / of + 1 / earlier_of))
    if share - earlier < max(margin, _ERRORS * error):
        return None
    return f"{share:.0%} of the last {of:,} attempts, against {earlier:.0%} earlier"


def _disk(disks: Iterable[Disk]) -> str | None:
    if (short := next((disk for disk in disks if not disk.will_last), None)) is None:
        return None
    return (
        f"The disk that holds {short.place} will not last: {about_size(short.free)} are free, and the wave needs about "
        f"{about_size(short.needed or 0)} more. Make room now, or the wave will stop cleanly when it runs out."
    )
