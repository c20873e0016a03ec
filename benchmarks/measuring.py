"""Running the product and its peers, and counting what all their processes used."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import psutil
import yaml

PEERS = Path(__file__).parent / "peers"
PEER_PYTHON = Path(__file__).parent.parent / ".tools/bench/bin/python"
COMMAND = [sys.executable, "-m", "crawl_pipeline.cli"]


class Options(NamedTuple):
    scale: float  #: a fraction of the full size
    peers: bool  #: whether other crawlers run beside ours

    def scaled(self, size: int) -> int:
        return int(size * self.scale)


class Used(NamedTuple):
    seconds: float
    cpu: float  #: user and system seconds, of the command and all its descendants
    peak_mb: float  #: of the largest single process
    output: str


def measure(command: list[Any], folder: Path, allowed: tuple[int, ...] = (0,)) -> Used:
    """Through a small shell, or the command's peak memory would start at this process's size.

    The servers come first for the cores that they share with it, so that they answer as promptly as they are meant to.
    """
    with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        timed = ["/usr/bin/time", "-f", "%e %U %S %M", "-o", folder / "used", "nice", *command]
        status = subprocess.run(timed, cwd=folder, stdout=out, stderr=err, check=False).returncode
    if status not in allowed:
        raise SystemExit(f"{command} exited with {status}:\n{(folder / 'err').read_text()[-3000:]}")
    seconds, user, system, peak = map(float, (folder / "used").read_text().splitlines()[-1].split())
    return Used(seconds, user + system, peak * 1024 / 1e6, (folder / "out").read_text())


@contextmanager
def on_one_core() -> Iterator[None]:
    """What is started meanwhile has one core, and the servers have the others, so that all race on equal terms."""
    me = psutil.Process()
    cores, servers = me.cpu_affinity(), me.children(recursive=True)
    me.cpu_affinity(cores[:1])
    for server in servers:
        server.cpu_affinity(cores[1:] or cores)
    try:
        yield
    finally:
        for process in (me, *servers):
            process.cpu_affinity(cores)


class Study:
    """A study in a fresh folder. It has no delay between requests, unless it is given a `politeness`."""

    def __init__(self, parent: Path, seeds: list[str], **settings: Any) -> None:
        self.folder = parent / "study"
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        (self.folder / "seeds.txt").write_text("\n".join(seeds))
        network = {"allow_private": True, "ca_bundle": str(parent / "ca.pem")}
        defaults = {"name": "bench", "contact": "mailto:bench@example.org", "seeds": "seeds.txt", "network": network}
        (self.folder / "study.yaml").write_text(yaml.safe_dump(defaults | {"politeness": {"delay": "0s"}} | settings))

    def run(self) -> Used:
        os.sync()  # what an earlier benchmark wrote must not slow this one's fsync
        return measure([*COMMAND, "run", "study.yaml", "--wave", "w"], self.folder)

    def pilot(self, seeds: int) -> Used:
        return measure([*COMMAND, "run", "study.yaml", "--pilot", str(seeds)], self.folder)

    def start(self) -> subprocess.Popen[bytes]:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(
            [*COMMAND, "run", "study.yaml", "--wave", "w"], cwd=self.folder, start_new_session=True, **quiet
        )

    def status(self) -> tuple[dict[str, Any], float]:
        began = time.monotonic()
        shown = subprocess.run(
            [*COMMAND, "status", "study.yaml", "--json"], cwd=self.folder, capture_output=True, check=False
        )
        return json.loads(shown.stdout or "{}"), time.monotonic() - began

    def plan(self) -> dict[str, Any]:
        return json.loads(measure([*COMMAND, "plan", "study.yaml", "--json"], self.folder).output)

    def table(self, name: str) -> pl.LazyFrame:
        return pl.scan_parquet(self.folder / "data/bench/waves/w" / name / "*.parquet")

    def reached(self) -> int:
        return int(self.table("outcomes").filter(reason="ok").select(pl.len()).collect().item())

    def peer(self, script: str, *arguments: str) -> tuple[int, Used]:
        """Each peer prints the number of pages that it got."""
        used = measure([PEER_PYTHON, PEERS / script, *arguments, "seeds.txt"], self.folder)
        return int(used.output), used

    def wget(self) -> tuple[int, Used]:
        options = ["--quiet", "--warc-file=wget", "--warc-cdx", "--header=Accept-Encoding: gzip", "-O", os.devnull]
        # It keeps one connection, so it gets each host's URLs together.
        (self.folder / "sorted.txt").write_text("\n".join(sorted((self.folder / "seeds.txt").read_text().split())))
        used = measure(["wget", *options, "--no-warc-keep-log", "-i", "sorted.txt"], self.folder)
        return (self.folder / "wget.cdx").read_text().count(" text/html 200 "), used
