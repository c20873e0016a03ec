"""A wave played out request by request on paper, to hold estimates against. It shares no code with them."""

import heapq
import random
from collections import Counter, defaultdict, deque
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import NamedTuple

import polars as pl

from crawl_pipeline.monitor.timeline import Sample, Spread, Timeline
from crawl_pipeline.outcomes import State, is_retryable
from crawl_pipeline.policy.sites import shard_of
from crawl_pipeline.storage.wave.heads import Commit, Head, Owner, Progress, Setup, Stage
from crawl_pipeline.storage.wave.records import ShardSeeds
from crawl_pipeline.tables.schemas.crawl import ATTEMPTS

FINISHING = 3


class Host(NamedTuple):
    name: str
    behaviour: str = "ok"  #: or `nxdomain`, `http_503`, `drops`, `hangs`
    seconds: float = 1
    urls: int = 1
    address: str | None = None
    bare: bool = True
    crawl_delay: float = 0

    def seeds(self):
        return [self.name] if self.bare else [f"https://{self.name}/{n}" for n in range(self.urls)]


class Attempt(NamedTuple):
    host: Host
    url: int
    number: int
    began: float
    ended: float

    @property
    def reason(self):
        return "timeout" if self.host.behaviour in ("drops", "hangs") else self.host.behaviour


def top_list(count, *, shared=0.0, bare=True, seed=1, **shares):
    chance, shares = random.Random(seed), {"nxdomain": 0.08, "drops": 0.03, "hangs": 0.02} | shares
    behaviours = chance.choices([*shares, "ok"], [*shares.values(), 1 - sum(shares.values())], k=count)
    return [
        Host(f"site{n}.test", behaviour, chance.uniform(0.2, 2), bare=bare)._replace(
            address=f"shared{n % 2}" if behaviour == "ok" and chance.random() < shared else None
        )
        for n, behaviour in enumerate(behaviours)
    ]


class SimulatedWave:
    """Every shard has a worker, and the processor is never short."""

    def __init__(self, study, hosts):
        self.study, self.hosts, self.shards = study, hosts, [[] for _ in range(study.shards)]
        for shard, passes in enumerate(self.shards):
            due, began = [host for host in hosts if shard_of(host.name, study.shards) == shard], 0.0
            while due and len(passes) < study.retry.attempts:
                passes.append(attempts := self._pass(due, len(passes) + 1, began))
                due = list({each.host: None for each in attempts if is_retryable(each.reason)})
                began = max(each.ended for each in attempts) + study.retry.wait
        self.seconds = max(each.ended for passes in self.shards if passes for each in passes[-1]) + FINISHING

    def _requests(self, host, number):
        """Each with the URL that it ends, if any, and its seconds."""
        fetch, retry = self.study.fetch, self.study.retry
        timeout, connect = (
            each * retry.timeout_factor ** (number - 1) for each in (fetch.timeout, fetch.connect_timeout)
        )
        silent = {
            "nxdomain": 0.01,
            "drops": connect * (1 + host.bare),
            "hangs": timeout + 0.75 * host.bare * (timeout if number == retry.attempts else connect),
        }
        if host.behaviour in silent:
            return deque([(0, silent[host.behaviour])])
        return deque([(None, host.seconds)] * (number == 1) + [(url, host.seconds) for url in range(host.urls)])

    def _pass(self, hosts, number, start):
        study, new, ready, attempts = self.study, deque(hosts), [], []
        slots = [start] * study.fetch.concurrency
        addresses = defaultdict(lambda: [start] * (study.politeness.per_address // study.shards))
        while new or ready:
            if new and not (ready and ready[0][0] <= slots[0]):
                ready_at = began = slots[0]
                requests = self._requests(host := new.popleft(), number)
            else:
                ready_at, host, began, requests = heapq.heappop(ready)
            url, seconds = requests.popleft()
            queue = addresses[host.address] if host.address else slots
            heapq.heapreplace(queue, ended := max(ready_at, queue[0]) + seconds)
            if host.address and url is None:  # or every robots.txt there would come before any page
                url, seconds = requests.popleft()
                heapq.heapreplace(queue, ended := queue[0] + seconds)
            if url is not None:
                attempts.append(Attempt(host, url, number, began, began := ended))
            if requests:
                heapq.heappush(ready, (ended + max(study.politeness.delay, host.crawl_delay), host, began, requests))
        return attempts

    def as_published(self):
        """What is read of its manifest, and its tables."""
        rows = [(shard, each) for shard, passes in enumerate(self.shards) for one in passes for each in one]
        seed_rows = {(each.host, each.url): row for row, (_, each) in enumerate(rows) if each.number == 1}
        columns = defaultdict(list)
        for shard, each in rows:
            host, answered = each.host, each.reason in ("ok", "http_503")
            url = f"https://{host.name}/{'' if host.bare else each.url}"
            row = {"shard": shard, "pass": each.number, "reason": each.reason, "url": url, "site": host.name}
            row |= {"seed_row": seed_rows[host, each.url], "input": host.name if host.bare else url}
            row |= {"started_at": int(each.began * 1e6), "finished_at": int(each.ended * 1e6), "hops": int(answered)}
            answer = {"address": host.address or host.name, "final_url": url, "total_time": host.seconds}
            for name, value in (row | (answer if answered else dict.fromkeys(answer))).items():
                columns[name].append(value)
        table = pl.DataFrame(columns).with_columns(connect_time=None, tls_time=None)
        table = table.cast({name: kind for name, kind in ATTEMPTS.schema.items() if name in table.columns})
        first = Counter(each.reason for _, each in rows if each.number == 1)
        manifest = SimpleNamespace(
            wave="w1",
            settings=self.study.measurement_settings(),
            setups=[Setup(0, {}, self.study.operating_settings())],
            stages={
                Stage.FIRST_PASS: {"all": {"by_reason": first}},
                Stage.WARC_FILES: {
                    shard: {"captures": first["ok"] * 2 / len(self.shards)} for shard in range(len(self.shards))
                },
            },
            closed=False,
            files_as_published=[],
            finished_at=datetime.fromtimestamp(self.seconds, UTC),
        )
        files = SimpleNamespace(scan=lambda _: table.lazy(), keys={"attrition.json": "none"}, store={})
        return manifest, files

    def as_stored(self, shard, now, sampled_every):
        """A shard's head, seeds and timeline at one moment."""
        passes = self.shards[shard]
        spans = [(min(each.began for each in one), max(each.ended for each in one)) for one in passes]
        urls = len(passes[0]) if passes else 0
        seeds = ShardSeeds("", dict.fromkeys(State, 0) | {State.PENDING: urls})
        if not passes:
            return Head(stages={Stage.PAGES: Commit("", {}, {})}), seeds, None
        number = sum(began <= now for began, _ in spans)
        began, ended = spans[number - 1]
        earlier = sum(end - start for start, end in spans[: number - 1])
        times = [began + n * sampled_every for n in range(int((min(now, ended) - began) / sampled_every) + 1)]
        samples, silent = [], sum(each.reason == "timeout" for each in passes[0])
        for at in times + [ended] * (now >= ended):
            progress = self._progress(passes, number, at)
            left = Counter(each.host for each in passes[number - 1] if each.began > at)
            spread = Spread(len(left), unreachable_sites=silent, most_left=max(left.values(), default=0))
            samples.append(Sample.of(progress, spread, at=at, clock=earlier + at - began))
        head = Head(heartbeat=now, progress=self._progress(passes, number, now), setups=[Setup(0, {}, {})])
        head.owner = Owner("worker", "", "", None, 30) if now < ended else None
        head.not_before = ended + self.study.retry.wait if now >= ended else began if number > 1 else None
        if now >= spans[0][1]:
            to_retry = sum(is_retryable(each.reason) for each in passes[0])
            head.stages = {
                Stage.FIRST_PASS: Commit("", {}, {"seconds": spans[0][1], "attempts": urls, "to_retry": to_retry})
            }
        return head, seeds, Timeline(samples=samples)

    def _progress(self, passes, number, at):
        ended = [each for one in passes for each in one if each.ended <= at]
        final = Counter(e.reason for e in ended if not is_retryable(e.reason) or e.number == self.study.retry.attempts)
        running = sum(each.began <= at < each.ended for each in passes[number - 1])
        counts = {State.DONE: final["ok"], State.FAILED: final.total() - final["ok"], State.SKIPPED: 0}
        counts |= {State.RUNNING: running, State.PENDING: len(passes[0]) - final.total() - running}
        attempts = Counter(each.reason for each in ended)
        return Progress(counts, final, number, attempts, archived_bytes=attempts["ok"])
