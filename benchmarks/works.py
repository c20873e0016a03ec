"""One function per benchmark. Each yields lines of results; `Options.scale` shrinks it for a quick look."""

import ctypes
import os
import signal
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import polars as pl
import psutil
from domains import Kind, live_list
from measuring import COMMAND, PEERS, Options, Study, Used, measure, on_one_core
from real_job import top_list, top_list_large
from web import HOSTS, SHELL_PORT, SLOW_PORT, Web

Lines = Iterator[str]
_SET_CHILD_SUBREAPER = 36
_ANALYSES = {
    "an empty analysis": "None",
    "a row from the headers": "{'is_nginx': 'nginx' in capture.headers['server']}",
    "a row from the text": "{'has_jquery': 'jquery' in capture.text}",
}


def _rate(who: str, pages: int, used: Used) -> str:
    return (
        f"{who}: {pages:,} pages, {pages / used.cpu:,.0f} per CPU-second ({used.cpu / pages * 1e6:,.0f} µs), "
        f"{pages / used.seconds:,.0f} per second, largest process {used.peak_mb:,.0f} MB"
    )


def _race(study: Study, options: Options, **peers: object) -> Lines:
    with on_one_core():
        ours = study.run()
        yield _rate("crawl-pipeline", reached := study.reached(), ours)
        for name, run in peers.items() if options.peers else ():
            pages, used = run()
            yield f"{_rate(name, pages, used)}; ours is {reached / ours.cpu / (pages / used.cpu):.2f} times that"


def plain_list(web: Web, options: Options) -> Lines:
    study = Study(web.folder, web.urls(options.scaled(100_000)))
    yield from _race(
        study,
        options,
        wget=study.wget,
        Scrapy=lambda: study.peer("spider.py", "list"),
        floor=lambda: study.peer("floor.py"),
    )


def analysis(web: Web, options: Options) -> Lines:
    study = Study(web.folder, web.urls(options.scaled(100_000)))
    study.run()
    with (study.folder / "study.yaml").open("a") as file:
        file.write("analyses: {found: detect.py:detect}\n")
    for what, body in _ANALYSES.items():
        (study.folder / "detect.py").write_text(f"def detect(capture):\n    return {body}\n")
        yield _rate(what, study.reached(), measure([*COMMAND, "analyse", "study.yaml"], study.folder))


def live_domains(web: Web, options: Options) -> Lines:
    web.start(domains := live_list(options.scaled(6000)))
    study = Study(web.folder, [domain.name for domain in domains], politeness={})
    hosts = [host for d in domains for host in (d.hosts if d.kind == Kind.MOVES_TO_WWW else [d.name])]
    (study.folder / "hosts.txt").write_text("\n".join(hosts))
    with on_one_core():
        floor = measure([sys.executable, PEERS / "handshakes.py", web.folder / "ca.pem", "hosts.txt"], study.folder)
        yield f"{int(floor.output):,} checked handshakes: {floor.cpu / len(domains) * 1000:.1f} CPU-ms a domain"

        def against_floor(who: str, used: Used, reached: int) -> str:
            each = f"{used.cpu / len(domains) * 1000:.1f} CPU-ms a domain"
            return f"{who}: {each}, {used.cpu / floor.cpu:.2f} times that; {reached:,} of {len(domains):,} reached"

        yield against_floor("crawl-pipeline", study.run(), study.reached())
        if options.peers:
            pages, used = study.peer("spider.py", "domains")
            yield against_floor("Scrapy", used, pages)


def site(web: Web, options: Options, text: str = "fast") -> Lines:
    seeds = [f"http://{web.host(n)}/index.html" for n in range(max(options.scaled(5), 1))]
    study = Study(web.folder, seeds, mode="site", text=text, limits={"pages_per_site": 0})
    yield from _race(study, options, Scrapy=lambda: study.peer("spider.py", "site"))


def site_precise(web: Web, options: Options) -> Lines:
    return site(web, options, "precise")


def polite(web: Web, options: Options) -> Lines:
    rounds, hanging = max(options.scaled(50), 5), {f"{web.host(n)}:{SLOW_PORT}" for n in range(0, HOSTS, 100)}
    urls = web.urls(HOSTS * rounds, SLOW_PORT)
    urls = [url.replace("/library/", "/hang/") if url.split("/")[2] in hanging else url for url in urls]
    (log := web.folder / "slow.log").write_text("")
    Study(web.folder, urls, politeness={"delay": "1s"}, fetch={"timeout": "5s"}, retry={"attempts": 1}).run()
    time.sleep(1.5)
    by_host = defaultdict(list)
    for host, ended, took, _ in map(str.split, log.read_text().splitlines()):
        by_host[host].append((float(ended) - float(took), float(ended)))
    gap = min(later[0] - earlier[1] for times in by_host.values() for earlier, later in pairwise(sorted(times)))
    healthy = [times for host, times in by_host.items() if f"{host}:{SLOW_PORT}" not in hanging]
    span = max(times[-1][1] for times in healthy) - min(times[0][0] for times in healthy)
    allowed = rounds * 1.1 + 0.1  # robots.txt comes first
    yield f"{sum(map(len, healthy)):,} requests in {span:.1f} s: {allowed / span:.1%} of what politeness allows"
    yield f"the shortest gap that nginx saw: {gap:.3f} s"


def skew(web: Web, options: Options) -> Lines:
    others, big = web.urls(options.scaled(20_000), SLOW_PORT), f"{web.host(HOSTS)}:{SLOW_PORT}"
    (log := web.folder / "slow.log").touch()
    for name, extra in (
        ("alone", []),
        ("beside the big host", [f"http://{big}{web.page(n)}?{n}" for n in range(len(others))]),
    ):
        log.write_text("")
        process = Study(web.folder, others + extra, politeness={"delay": "1s"}).start()
        ends: list[float] = []
        while len(ends) < len(others) + min(HOSTS, len(others)) and process.poll() is None:
            time.sleep(2)
            lines = (line.split() for line in log.read_text().splitlines(keepends=True) if line.endswith("\n"))
            ends = [float(words[1]) for words in lines if words[0] != web.host(HOSTS)]
        process.terminate()
        process.wait()
        yield f"the other hosts, {name}: {len(ends):,} requests in {max(ends) - min(ends):.1f} s"


def million(web: Web, options: Options) -> Lines:
    for count in (options.scaled(100_000), options.scaled(1_000_000)):
        study = Study(web.folder, web.urls(count))
        used = study.run()
        yield _rate("crawl-pipeline", study.reached(), used)


def resume(web: Web, options: Options) -> Lines:
    study = Study(web.folder, web.urls(options.scaled(1_000_000), SLOW_PORT))
    process, log = study.start(), web.folder / "slow.log"
    while study.status()[0].get("done", 0) < options.scaled(20_000):
        time.sleep(2)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    time.sleep(3)
    yield f"status: {statistics.median(study.status()[1] for _ in range(5)):.2f} s"
    log.write_text("")
    began, process = time.time(), study.start()
    while "\n" not in (text := log.read_text()):
        time.sleep(0.5)
    process.terminate()
    process.wait()
    _, ended, took, _ = text.splitlines()[0].split()
    yield f"first request after kill -9: {float(ended) - float(took) - began:.1f} s"


def pin(web: Web, options: Options) -> Lines:
    code = (
        "from crawl_pipeline.cli.arguments import open_study; from crawl_pipeline.stages.seed_list import begin_wave;"
        "begin_wave(open_study('study.yaml'), 'w')"
    )
    for rows in (options.scaled(1_000_000), options.scaled(10_000_000)):
        study = Study(web.folder, [f"{n + 1},site{n}.test" for n in range(rows)])
        used = measure([COMMAND[0], "-c", code], study.folder)
        yield f"{rows:,} rows: {used.seconds:.1f} s, {used.cpu:.1f} CPU-seconds, {used.peak_mb:,.0f} MB"


def start_up(web: Web, options: Options) -> Lines:
    yield f"a ten-URL wave: {statistics.median(Study(web.folder, web.urls(10)).run().seconds for _ in range(3)):.1f} s"
    yield f"--help: {statistics.median(measure([*COMMAND, '--help'], web.folder).seconds for _ in range(9)):.2f} s"


def render(web: Web, options: Options) -> Lines:
    count = options.scaled(1000)
    urls = [f"http://{web.host(n % 50)}:{SHELL_PORT}/app{web.page(n // 50)}" for n in range(count)]
    study = Study(web.folder, urls, render="auto", shards=1, browser={"count": 3})
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)  # so that Chromium's orphans are counted too
    began, busy, process, memory = time.monotonic(), _children_seconds(), study.start(), []
    while process.poll() is None:
        family = psutil.Process(process.pid).children(recursive=True)
        if any("chrom" in name for name in _each(family, lambda member: member.name())):
            memory.append(
                sum(_each([psutil.Process(process.pid), *family], lambda member: member.memory_full_info().pss))
            )
        time.sleep(2)
    seconds, cpu = time.monotonic() - began, _children_seconds() - busy
    rendered = (
        study.table("outcomes")
        .filter(pl.col("dom_offset").is_not_null(), pl.col("render_error").is_null())
        .collect()
        .height
    )
    yield f"{rendered:,} of {count:,} rendered in {seconds:.0f} s: {rendered / cpu * 3600:,.0f} an hour per core"
    fifths = [memory[n * len(memory) // 5 : (n + 1) * len(memory) // 5] for n in range(5)]
    yield "median memory of all processes, by fifth of the run: " + ", ".join(
        f"{statistics.median(f) / 1e6:,.0f} MB" for f in fifths if f
    )


def _children_seconds() -> float:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return os.times().children_user + os.times().children_system


def _each(processes: list[psutil.Process], read: object) -> Iterator[object]:
    for process in processes:
        try:
            yield read(process)
        except psutil.Error:
            continue


_OTHERS = (live_domains, plain_list, analysis, site, site_precise, polite, skew, million, resume, pin, start_up, render)
WORKS = {work.__name__: work for work in (top_list, top_list_large, *_OTHERS)}
