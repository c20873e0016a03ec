"""How long the sensor's ticks take: `python benchmarks/sensor_ticks.py [CASE ...]`, by default all of `CASES`.

S3 is SeaweedFS (`weed`, on the PATH or in .tools/bin), behind a proxy that counts the requests and holds each back for
30 ms. Dagster's instance is on SQLite. Nothing is crawled: every finished wave is a copy of one real manifest, and
every head of one real head. Between two ticks, every worker writes its heartbeat.
"""

import asyncio
import multiprocessing
import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg
import yaml
from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).parent.parent))

from crawl_pipeline.assets.location import location_definitions
from crawl_pipeline.assets.names import SENSOR, Names, Tag
from crawl_pipeline.resources.presence import Presence
from crawl_pipeline.runner.instance import instance_folder, open_instance
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.frame import run_stage
from crawl_pipeline.stages.planner import Step
from crawl_pipeline.stages.stage_table import Job, stages_of
from crawl_pipeline.storage.formats import encode, encode_checked
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Owner, Stage, read_head
from crawl_pipeline.storage.wave.records import finished_wave, read_start
from crawl_pipeline.study import load_study
from tests import services

LATENCY = 0.03
WORKER = Owner("elsewhere:1", "elsewhere", "", None, lease=36_000)


class Case(NamedTuple):
    on_s3: bool
    studies: int
    waves: int  #: finished ones, in each study
    finished: int  #: shards of the running wave
    working: int
    unstarted: int = 0


CASES = {
    "studies_on_disk": Case(False, studies=20, waves=36, finished=1, working=2, unstarted=1),
    "studies_on_s3": Case(True, studies=20, waves=36, finished=1, working=2, unstarted=1),
    "shards_400": Case(True, studies=1, waves=0, finished=0, working=400),
    "shards_4096": Case(True, studies=1, waves=0, finished=3000, working=400, unstarted=696),
}


def relay(listener: socket.socket, port: int, requests: Any) -> None:
    async def pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                if data.startswith((b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")):
                    requests.value += 1
                    await asyncio.sleep(LATENCY)
                writer.write(data)
                await writer.drain()
        writer.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers, onward = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pipe(reader, onward), pipe(answers, writer))

    async def serve() -> None:
        await (await asyncio.start_server(connect, sock=listener)).serve_forever()

    asyncio.run(serve())


@contextmanager
def distant(endpoint: str) -> Iterator[tuple[str, Any]]:
    """Gives the address of a proxy for a server, and its count of requests."""
    forking = multiprocessing.get_context("fork")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        requests = forking.RawValue("q")
        proxy = forking.Process(target=relay, args=(listener, int(endpoint.rpartition(":")[2]), requests))
        proxy.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", requests
        finally:
            proxy.kill()


def new_study(folder: Path, name: str, **settings: Any) -> Context:
    (folder / "seeds.txt").write_text("https://a.test/\n")
    file = folder / f"{name}.yaml"
    file.write_text(yaml.safe_dump({"name": name, "contact": "https://lab.test/", "seeds": "seeds.txt"} | settings))
    return Context(study := load_study(file), open_store(study), closing=True)


class Model:
    """The records of a real wave, which was closed before its first request."""

    def __init__(self, folder: Path) -> None:
        context = new_study(folder, "model", shards=1)
        run_stage(Stage.SEED_LIST, Context(context.study, context.store), "w")
        for stage in stages_of(Job.SHARD):
            run_stage(stage, context, "w", 0)
        self.start, self.head = read_start(context.store, "w"), read_head(context.store, "w", "shard-0")
        for stage in (Stage.TABLES, Stage.ATTRITION_REPORT):
            run_stage(stage, context, "w")
        self.manifest = finished_wave(context.store, "w")

    def fill(self, instance: dg.DagsterInstance, context: Context, case: Case) -> None:
        store, names = context.store, Names(context.study)
        for wave in map(str, range(case.waves)):
            store.put(layout.manifest(wave), encode(replace(self.manifest, wave=wave)))
            names.add_wave(instance, wave)
            instance.report_runless_asset_event(
                dg.AssetMaterialization(names.asset(Stage.WAVE_COMPARISON), partition=wave)
            )
        names.add_wave(instance, "now")
        start = replace(self.start, wave="now", shards=self.start.shards * context.study.shards)
        store.put(layout.wave_start("now"), encode(start))
        for shard in range(case.working + case.finished):
            run = dg.DagsterRun(names.job(Job.SHARD), status=dg.DagsterRunStatus.SUCCESS)
            tags = {Tag.PARTITION: str(names.partition("now", Step(Job.SHARD, shard))), Tag.SENSOR: SENSOR}
            if shard < case.working:
                run = run.with_status(dg.DagsterRunStatus.STARTED)
                tags |= Presence(WORKER, time.time(), run.run_id).tags()
            else:
                store.put(layout.head("now", layout.part_name(shard)), encode_checked(self.head))
            instance.add_run(run.with_tags(tags | {Tag.STUDY: names.study, Tag.WAVE: "now"}))

    def beat(self, context: Context, case: Case) -> None:
        for shard in range(case.working):
            head = replace(self.head, stages={}, owner=WORKER, heartbeat=time.time())
            context.store.put(layout.head("now", layout.part_name(shard)), encode_checked(head))


def measure(name: str, folder: Path, model: Model, endpoint: str, proxy: str, requests: Any) -> None:
    case, store = CASES[name], f"s3://{services.BUCKET}/{name}"
    settings = {"shards": case.finished + case.working + case.unstarted, "store": store if case.on_s3 else "data"}
    os.environ["AWS_ENDPOINT_URL"] = endpoint
    studies = [new_study(folder, f"study{number}", **settings) for number in range(case.studies)]
    os.environ["AWS_ENDPOINT_URL"] = proxy
    with open_instance(instance_folder(folder)) as instance:
        for study in studies:
            model.fill(instance, study, case)
        repository = location_definitions([each.study.file for each in studies]).get_repository_def()
        place = {"instance_ref": instance.get_ref(), "repository_def": repository}
        for number in (1, 2, 3):
            for study in studies:
                model.beat(study, case)
            requests.value, began, cpu = 0, time.monotonic(), time.process_time()
            with dg.build_sensor_context(resources=repository.get_top_level_resources(), **place) as context:
                tick = repository.get_sensor_def(SENSOR).evaluate_tick(context)
            seconds, cpu, load = time.monotonic() - began, time.process_time() - cpu, os.getloadavg()[0]
            figures = f"{seconds:8.1f} {cpu:6.1f} {requests.value:9} {len(tick.run_requests):9} {load:5.1f}"
            print(f"{name:<16} {number:4} {figures}", flush=True)


def main(cases: list[str]) -> None:
    os.environ.pop("DAGSTER_HOME", None)
    os.environ.update(AWS_ACCESS_KEY_ID=services.ACCESS_KEY, AWS_SECRET_ACCESS_KEY=services.SECRET_KEY)
    os.environ.update(AWS_EC2_METADATA_DISABLED="true")
    with tempfile.TemporaryDirectory() as scratch:

        def folder(name: str) -> Path:
            return Path(tempfile.mkdtemp(prefix=name, dir=scratch))

        with services.seaweed(folder("seaweed")) as endpoint, distant(endpoint) as (proxy, requests):
            model = Model(folder("model"))
            print("case             tick  seconds    CPU  requests  launches  load")
            for name in cases:
                measure(name, folder(name), model, endpoint, proxy, requests)


if __name__ == "__main__":
    if not CASES.keys() >= set(sys.argv[1:]):
        sys.exit(f"The cases are {', '.join(CASES)}.")
    main(sys.argv[1:] or list(CASES))
