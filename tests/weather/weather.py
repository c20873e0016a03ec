"""Crawls one practice list on a good day and on bad ones, and checks that all give the same outcomes and spellings.

    python -m tests.weather.weather [CONDITION ...] [--sites 600] [--timeout 10] [--mixtures 4] [--seed 1]

Each wave runs in a network namespace of its own, which has only loopback. It needs Linux, `ip`, `tc` and `nft`. The
study has no canary, and the default settings but for the timeout, which is also the wait between passes.
"""

import argparse
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from dnslib import RCODE

from crawl_pipeline.policy.sites import shard_of, site_of
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Stage, read_head
from tests.trial import CHECKOUT, Trial
from tests.weather import faults
from tests.weather.sites import OpenWeb, populate

CONDITIONS = {
    "undisturbed": [],
    "refusing-resolver": [faults.refusing_resolver],
    "lossy-resolver": [faults.lossy_resolver],
    "outage-in-pass-1": [partial(faults.outage, in_pass=1)],
    "outage-in-pass-2": [partial(faults.outage, in_pass=2, kind=faults.cable_is_pulled)],
    "outage-in-pass-3": [partial(faults.outage, in_pass=3)],
    "resolver-out": [partial(faults.outage, kind=faults.only_the_resolvers_cache_answers)],
    "resolver-lying": [partial(faults.outage, kind=faults.resolver_denies_every_name)],
    "narrow-line": [faults.narrow_line],
    "packet-loss": [faults.packet_loss],
    "starved-processor": [faults.starved_processor],
}
SHARDS, LONGEST_DAY = 4, 3600
UNSHARE = ["unshare", "--net", *["--map-root-user"] * bool(os.geteuid())]


def mixture(seed):
    """Two lasting faults and an outage, of strengths that the seed draws."""
    draw = random.Random(seed)
    lasting = [
        partial(faults.refusing_resolver, per_second=draw.choice([40, 100, 300])),
        partial(faults.lossy_resolver, share=draw.choice([0.05, 0.1, 0.2])),
        partial(faults.narrow_line, megabits=draw.choice([4, 8, 16])),
        partial(faults.packet_loss, percent=draw.choice([2, 5, 10])),
        partial(faults.starved_processor, share=draw.choice([0.15, 0.3])),
    ]
    kind, in_pass, timeouts = draw.choice(faults.OUTAGES), draw.randint(1, 3), draw.choice([1, 3, 6])
    return [*draw.sample(lasting, 2), partial(faults.outage, in_pass=in_pass, kind=kind, timeouts=timeouts)]


class Day:
    """One wave under some faults."""

    def __init__(self, web, folder, sites, timeout, seed):
        self.web, self.sites, self.timeout, self.retry_wait, self.seed = web, sites, timeout, timeout, seed
        #: By shard, the pass that it is in or waiting for.
        self.passes = [1] * SHARDS
        self._waits = [set() for _ in range(SHARDS)]
        self.is_fetching = True
        self.expected = populate(web, sites, lambda host: self.passes[shard_of(site_of(host), SHARDS)])
        web.dns_faults.append(lambda name: RCODE.SERVFAIL if "lame-" in name else None)
        self.trial = Trial(folder, web, list(self.expected), shards=SHARDS)
        del self.trial.settings["politeness"]
        self.trial.configure(fetch={"timeout": f"{timeout}s"}, retry={"attempts": 3, "wait": f"{self.retry_wait}s"})

    def wait_for(self, condition):
        while self.is_fetching and not condition():
            time.sleep(0.01)

    def crawl(self, troubles):
        began, context = time.monotonic(), self.trial.context()
        store, self._machine = context.store, context.machine
        with (self.trial.folder / "log").open("w") as log:
            self.process = self.trial.start("run", "study.yaml", "--wave", "w1", output=log)
        threads = [threading.Thread(target=trouble, args=[self], daemon=True) for trouble in troubles]
        try:
            for thread in threads:
                thread.start()
            while self.is_fetching and self.process.poll() is None and time.monotonic() < began + LONGEST_DAY:
                time.sleep(0.1)
                heads = [read_head(store, "w1", layout.part_name(shard)) for shard in range(SHARDS)]
                self.passes = [self._pass_of(shard, head) for shard, head in enumerate(heads)]
                self.is_fetching = any(Stage.RETRY_PASSES not in head.stages for head in heads)
            self.is_fetching = False
            status = self.process.wait(300)
        finally:
            self.trial.end()
        assert status == 0, (self.trial.folder / "log").read_text()[-3000:]
        return self._result(time.monotonic() - began)

    def _pass_of(self, shard, head):
        """From its ledger, or from the waits that its head has shown if that is later: either may miss a pass."""
        self._waits[shard] |= {head.not_before} - {None}
        number, query = self.passes[shard], "SELECT min(round) FROM urls WHERE state = 'pending'"
        with suppress(OSError, sqlite3.Error):
            for path in (self._machine.folder("w1", layout.part_name(shard)) / "journal").glob("*.sqlite"):
                with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True, timeout=0.1)) as ledger:
                    number = ledger.execute(query).fetchone()[0] or number
        return max(number, 1 + len(self._waits[shard]))

    def _result(self, seconds):
        wave = self.trial.wave()
        rows = wave.table("outcomes").select("input", "reason", "variant", "detail").rows()
        attrition = wave.attrition()
        return {
            "sites": len(rows),
            "wrong": [[*row, self.expected[row[0]]] for row in rows if row[1:3] != self.expected[row[0]]],
            "problems": wave.problems(),
            "seconds": round(seconds),
            "attempts": attrition["attempts"],
            "requests": len(self.web.hits),
            "interruptions": [gap["cause"] for gap in attrition["interruptions"]],
            "held_back": attrition["held_back"],
        }


def inside(condition, folder, sites, timeout):
    """Runs one condition in this process's network namespace, which must be a new one."""
    faults.shell("ip link set lo up mtu 1500")
    seed = int(condition.removeprefix("mixture-")) if condition.startswith("mixture-") else 0
    with OpenWeb() as web:
        return Day(web, folder, sites, timeout, seed).crawl(mixture(seed) if seed else CONDITIONS[condition])


def weather(condition, folder, *, sites, timeout):
    """Returns what came of a wave under one of `CONDITIONS`, or under `mixture-N`."""
    code = "from tests.weather.weather import *; print(json.dumps(inside(sys.argv[1], Path(sys.argv[2]), {}, {})))"
    command = [*UNSHARE, sys.executable, "-c", code.format(sites, timeout), condition, folder / condition]
    return json.loads(subprocess.run(command, cwd=CHECKOUT, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("conditions", nargs="*", metavar="CONDITION", help=f"mixture-N, or {', '.join(CONDITIONS)}")
    for name, default in {"sites": 600, "timeout": 10, "mixtures": 4, "seed": 1, "jobs": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path, help="a folder for the waves")
    options = parser.parse_args()
    os.environ.pop("DAGSTER_HOME", None)
    mixtures = [f"mixture-{seed}" for seed in range(options.seed, options.seed + options.mixtures)]
    conditions, failed = options.conditions or [*CONDITIONS, *mixtures], 0
    with tempfile.TemporaryDirectory(prefix="weather-") as scratch, ThreadPoolExecutor(options.jobs) as pool:
        one = partial(weather, folder=options.keep or Path(scratch), sites=options.sites, timeout=options.timeout)
        for condition, day in zip(conditions, pool.map(one, conditions), strict=True):
            failed += bool(day["wrong"] or day["problems"])
            held = ", ".join(f"{cause} ({cost['taken_back']} taken back)" for cause, cost in day["held_back"].items())
            print(
                f"{condition}: {day['sites'] - len(day['wrong'])} of {day['sites']} right in {day['seconds']} s; "
                f"{day['attempts']} attempts, {day['requests']} requests, {len(day['interruptions'])} interruptions; "
                f"held back for {held or 'nothing'}",
                *day["wrong"][:10],
                *day["problems"],
                sep="\n    ",
                flush=True,
            )
    sys.exit(f"{failed} of {len(conditions)} waves had wrong outcomes." if failed else 0)


if __name__ == "__main__":
    main()
