"""The real job: a top list with its dead, parked and slow domains, crawled with the default settings."""

import statistics
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import domains
import psutil
from measuring import Options, Study, Used
from web import Web

#: What one host that never answers must cost: three timeouts and two waits.
_ONE_SILENT_HOST = 30 + 60 + 45 + 60 + 67.5
_SAMPLE_SECONDS, _PILOT_SEEDS = 5, 200
_CLOSE_ENOUGH = 0.3


class Forecast(NamedTuple):
    said: float | None
    truth: float

    @property
    def error(self) -> float:
        """The share by which it was too high. To say nothing counts as saying that no time is left."""
        return (self.said or 0) / self.truth - 1

    def __str__(self) -> str:
        said = "nothing" if self.said is None else f"{self.said:,.0f} s"
        return f"{said} for {self.truth:,.0f} s ({self.error:+.0%})"


def top_list(web: Web, options: Options) -> Iterator[str]:
    return _real_job(web, options, 5000, may_be_bound_by_processor=False)


def top_list_large(web: Web, options: Options) -> Iterator[str]:
    return _real_job(web, options, 50_000, may_be_bound_by_processor=True)


def _real_job(web: Web, options: Options, size: int, *, may_be_bound_by_processor: bool) -> Iterator[str]:
    listed = domains.top_list(options.scaled(size), parked=options.scaled(500), on_dead_address=options.scaled(500))
    web.start(listed)
    study = Study(web.folder, [domain.name for domain in listed], politeness={})
    plans = {"before any crawl": study.plan()}
    study.pilot(_PILOT_SEEDS)
    plans[f"after a pilot of {_PILOT_SEEDS}"], served = study.plan(), _servers_cpu()
    used, forecasts = _run_watched(study)
    by_processor = used.cpu / len(psutil.Process().cpu_affinity())
    least = max(_ONE_SILENT_HOST, by_processor) if may_be_bound_by_processor else _ONE_SILENT_HOST
    yield f"crawl-pipeline: {len(listed):,} domains in {used.seconds:,.0f} s, {_against(least, used)}"
    yield f"the servers, on the same cores: {_servers_cpu() - served:,.0f} CPU-seconds"
    yield from _check_outcomes(study, listed)
    yield _judge_status([each for each in forecasts if each.truth <= used.seconds / 2])
    for when, plan in (plans | {"after the wave": study.plan()}).items():
        yield f"plan {when}: {Forecast(plan['hours'] * 3600, used.seconds)}"
    if options.peers:
        pages, theirs = study.peer("spider.py", "domains")
        reachable = sum(domain.truth[0] == "ok" for domain in listed)
        yield f"Scrapy: {pages:,} of {reachable:,} pages in {theirs.seconds:,.0f} s, {_against(least, theirs)}"


def _against(least: float, used: Used) -> str:
    cost = f"{used.cpu:,.0f} CPU-seconds, largest process {used.peak_mb:,.0f} MB"
    return f"{used.seconds / least:.2f} times {least:,.0f} s; {cost}"


def _servers_cpu() -> float:
    return sum(sum(server.cpu_times()[:2]) for server in psutil.Process().children(recursive=True))


def _run_watched(study: Study) -> tuple[Used, list[Forecast]]:
    """Runs the wave, and meanwhile asks `status` again and again how long is left."""
    said: dict[float, float | None] = {}
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lambda: (study.run(), time.monotonic()))
        while not wait([running], _SAMPLE_SECONDS).done:
            if not (status := study.status()[0]).get("is_finished"):
                said[time.monotonic()] = status.get("seconds_left")
    used, ended = running.result()
    return used, [Forecast(left, ended - at) for at, left in said.items() if at < ended]


def _check_outcomes(study: Study, listed: list[domains.Domain]) -> Iterator[str]:
    rows = study.table("outcomes").select("input", "reason", "variant", "final_url").collect().rows()
    found = {name: tuple(outcome) for name, *outcome in rows}
    wrong = [domain for domain in listed if found.get(domain.name) != domain.truth]
    yield f"true outcome, spelling and final URL: {len(listed) - len(wrong):,} of {len(rows):,} rows"
    for kind, count in Counter(domain.kind for domain in wrong).items():
        example = next(domain for domain in wrong if domain.kind == kind)
        yield f"  WRONG for {count:,} of the kind {kind}: {example.name} has {found.get(example.name)}"


def _judge_status(forecasts: list[Forecast]) -> str:
    if not forecasts:
        return "status from half-way on: the wave was too short to ask"
    misses = [each for each in forecasts if abs(each.error) > _CLOSE_ENOUGH]
    line = (
        f"status from half-way on: {len(forecasts) - len(misses)} of {len(forecasts)} within {_CLOSE_ENOUGH:.0%}, "
        f"median error {statistics.median(abs(each.error) for each in forecasts):.0%}, "
        f"worst {max(forecasts, key=lambda each: abs(each.error))}"
    )
    return f"{line}, first miss {misses[0]}" if misses else line
