"""A study in a folder of its own, run in this process or through the command line, and its waves read back."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import polars as pl
import yaml

from crawl_pipeline.dataset.verify import verify_wave
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.frame import run_stage
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import STALLED, Stage
from crawl_pipeline.storage.wave.records import finished_wave
from crawl_pipeline.study import load_study
from crawl_pipeline.tables.wave_files import WaveFiles

CONTACT = "https://lab.test/about"
CHECKOUT = Path(__file__).parent.parent
# Each takes a context, a wave and, if it is a shard's, the shard.
seed_list, first_pass, retry_passes, warc_files, pages, tables, attrition_report, wave_comparison = (
    partial(run_stage, stage) for stage in Stage
)
SHARD_STAGES = (first_pass, retry_passes, warc_files, pages)


class Wave:
    def __init__(self, store, name):
        self.store, self.manifest = store, finished_wave(store, name)
        self.files = WaveFiles.published(store, self.manifest)
        self.folder = Path(store.location(layout.published(self.manifest.wave)))

    def table(self, name):
        return self.files.scan(name).collect()

    def row(self, url):
        """The one outcome whose `input`, or else whose `url`, is this."""
        outcomes = self.table("outcomes")
        (row,) = outcomes.filter(input=url).to_dicts() or outcomes.filter(url=url).to_dicts()
        return row

    def reasons(self):
        return Counter(self.table("outcomes")["reason"])

    def reason_by_url(self):
        return dict(self.table("outcomes").select(pl.coalesce("input", "url"), "reason").rows())

    def body(self, url):
        archive = self.files.archive
        return archive.read(archive.place_of(self.row(url))).response().content(10**8).data

    def read(self, path):
        return self.store.get(f"{layout.published(self.manifest.wave)}/{path}")

    def attrition(self):
        return json.loads(self.read("attrition.json"))

    def interruptions(self):
        """Leaves out stalls, which a busy machine or disk can add to any wave."""
        return [gap for gap in self.attrition()["interruptions"] if gap["cause"] != STALLED]

    def digests(self):
        return {path: hashlib.sha256(self.read(path)).hexdigest() for path in [*self.files.keys, "manifest.json"]}

    def problems(self):
        return verify_wave(self.store, self.manifest)


class Trial:
    """Settings given as dicts are merged into the quick defaults below."""

    def __init__(self, folder, web, seeds, **settings):
        self.folder, self.file, self._started = folder, folder / "study.yaml", []
        folder.mkdir(parents=True, exist_ok=True)
        self.settings = {
            "name": "trial",
            "contact": CONTACT,
            "seeds": "seeds.txt",
            "shards": 1,
            "politeness": {"delay": "0s", "per_address": 0},
            "fetch": {"timeout": "20s"},
            "retry": {"attempts": 1, "wait": "0s"},
            "network": web.network(folder),
        }
        self.write_seeds(seeds)
        self.configure(**settings)

    def configure(self, **settings):
        for key, value in settings.items():
            old = self.settings.get(key)
            self.settings[key] = old | value if isinstance(old, dict) and isinstance(value, dict) else value
        self.file.write_text(yaml.safe_dump(self.settings))

    def write_seeds(self, seeds):
        (self.folder / "seeds.txt").write_text("\n".join(seeds) + "\n", encoding="utf-8")

    def context(self, **options):
        study = load_study(self.file)
        return Context(study, open_store(study), **options)

    def crawl(self, wave="w1", **options):
        """Every stage in turn, in this process and without Dagster. Far quicker than `run`."""
        context = self.context(**options)
        seed_list(context, wave)
        for shard in range(context.study.shards):
            for stage in SHARD_STAGES:
                stage(context, wave, shard)
        tables(context, wave)
        attrition_report(context, wave)
        return self.wave(wave)

    def wave(self, name="w1"):
        return Wave(self.context().store, name)

    def start(self, *arguments, output=subprocess.DEVNULL, **options):
        """The command, in a process group of its own."""
        process = subprocess.Popen(
            [sys.executable, "-m", "crawl_pipeline.cli", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(CHECKOUT)},
            stdout=output,
            stderr=output,
            text=True,
            start_new_session=True,
            **options,
        )
        self._started.append(process)
        return process

    def command(self, *arguments, **options):
        process = self.start(*arguments, output=subprocess.PIPE, **options)
        out, err = process.communicate(timeout=280)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def run(self, wave="w1"):
        result = self.command("run", "study.yaml", "--wave", wave)
        assert result.returncode == 0, result.stderr
        return self.wave(wave)

    def end(self):
        for process in self._started:
            if process.poll() is None:
                kill(process)


def kill(process):
    """SIGKILL for a started command and all its workers at once."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result
