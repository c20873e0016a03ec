"""Waves made up row by row, for the figures that a quick crawl cannot produce: days of work, gaps, a million seeds."""

from datetime import UTC, datetime, timedelta

import polars as pl

from crawl_pipeline.outcomes import state_of
from crawl_pipeline.report.attrition import count_attrition
from crawl_pipeline.report.figures.adoption import count_paths
from crawl_pipeline.report.figures.wave import WaveFigures
from crawl_pipeline.report.interruptions import Interruption
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.storage.wave.records import ListedFile, Manifest, PinnedList
from crawl_pipeline.study import StudySettings
from crawl_pipeline.tables.schemas import TABLES
from crawl_pipeline.tables.wave_files import WaveFiles

START = datetime(2026, 3, 2, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def gap(start, end, shards=(0,), cause="stopped on request", in_flight=0, changes=None):
    return Interruption(at(start), at(end), end - start, cause, list(shards), in_flight, changes or {})


class Synthetic:
    def __init__(self, folder, **settings):
        self.store, self.folder = LocalStore(folder), folder
        self.study = StudySettings.model_validate(
            {"name": "made-up", "contact": "mailto:a@lab.test", "seeds": "x"} | settings
        )
        self.rows = {"outcomes": [], "attempts": [], "index": []}
        self._seeds = 0

    def seed(self, *tries, reason=None, shard=0, **columns):
        """Each try is a reason and the second at which it began. `reason` is for a seed that had none."""
        self._seeds += 1
        key = {"url_id": self._seeds, "seed_row": self._seeds, "shard": shard}
        for number, (ended, second) in enumerate(tries, 1):
            status = 200 if ended == "ok" else int(ended[5:]) if ended.startswith("http_") else None
            times = {"started_at": at(second), "finished_at": at(second + 0.5)}
            self.add("attempts", **key, **times, **{"pass": number}, reason=ended, status=status)
        reason, name = reason or tries[-1][0], f"site{self._seeds}.test"
        row = {"kind": "seed", "input": name, "final_site": name, "reason": reason, "state": state_of(reason).value}
        self.add("outcomes", **key | row | columns, attempts=len(tries))

    def response(self, host, second, seconds=0.25, role="seed"):
        self.add(
            "index", url_host_name=host, fetch_time=at(second), fetch_seconds=seconds, role=role, content_size=9000
        )

    def add(self, table, **row):
        self.rows.setdefault(table, []).append(row)

    def figures(self, *gaps, closed=False, seconds=3600, wave="w1", **environment):
        keys = {}
        for name, rows in self.rows.items():
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            for part in (0, 1):  # two files, as two shards would write
                path = keys[f"{name}/{part}.parquet"] = f"{name}/{part}.parquet"
                pl.from_dicts(rows[part::2], TABLES[name].schema).write_parquet(self.folder / path)
        setup = current_setup(self.study)
        setup.environment |= environment
        manifest = Manifest(
            study=self.study.name,
            wave=wave,
            started_at=START,
            finished_at=at(seconds),
            closed=closed,
            seeds=PinnedList("f" * 64, self._seeds, "top.csv", "5" * 64, {"top": None, "sample": None}, "CSV", START),
            shuffle_seed=7,
            settings=self.study.measurement_settings(),
            settings_fingerprint="e" * 64,
            environment=setup.environment,
            setups=[setup],
            worker_seconds=4 * seconds,
            counts={},
            stages={},
            files=[ListedFile("warc/0.warc.gz", 2 * 10**9, "")],
        )
        files = WaveFiles.of(self.store, manifest, keys)
        attrition = count_attrition(files, manifest, list(gaps), self.folder)
        attrition.adoption = count_paths(files, manifest)
        return WaveFigures(files, manifest, attrition, self.study.prices, self.folder)
