"""deploy/dagster.yaml on PostgreSQL, Redis and SeaweedFS, with the daemon and two Celery workers."""

import json
import shutil
import signal
import time
import uuid
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from crawl_pipeline.demo.answers import page
from crawl_pipeline.storage.wave.heads import read_head
from crawl_pipeline.storage.wave.records import read_manifest
from tests.cluster.cluster import Cluster
from tests.crash.scene import Held, assert_all_fetched_once, page_hits, plain_seeds
from tests.services import BUCKET
from tests.trial import wait_until

pytestmark = [pytest.mark.services, pytest.mark.timeout(1200)]
PARTS = ("shard-0", "shard-1")


def eventually(condition):
    """Asks seldom, since most conditions here are requests to the store."""
    return wait_until(lambda: condition() or time.sleep(0.4), seconds=500)


class Scene:
    """A wave with one shard finished, and the other stuck at a slow page with over a thousand captures sealed."""

    def __init__(self, web, study, cluster_of):
        self.slow, self._asked = Held(), 0
        self.seeds = [*plain_seeds(web, sites=6, pages=2), *(f"http://large.test/{n}" for n in range(1100))]
        web.site("large.test", {"*": self._answer})
        self.trial = study(
            self.seeds,
            shards=2,
            store=f"s3://{BUCKET}/{uuid.uuid4().hex}",
            fetch={"timeout": "15m"},
            operations={"lease": "10s", "gate": "${CRAWL_PIPELINE_GATE}"},
        )
        self.store, self.cluster = self.trial.context().store, cluster_of(self.trial.folder)
        self.cluster.finish("prepare")
        self.cluster.start("daemon")
        self.workers = [self.cluster.start("worker") for _ in range(2)]
        config = json.dumps({"ops": {"start_wave": {"config": {"wave": "w1"}}}})
        launch = "dagster job launch --module-name crawl_pipeline.definitions --job trial_start_wave --config-json"
        self.cluster.finish("launch", *launch.split(), config)

        eventually(lambda: self.slow.waiting)
        finished = eventually(lambda: next((part for part in PARTS if "pages" in self.head(part).stages), None))
        (self.stuck,) = set(PARTS) - {finished}
        eventually(lambda: self.head(self.stuck).segment_count)
        self.checksums = {path: file.sha256 for path, file in self.head(finished).stages["warc_files"].files.items()}
        self.owner = self.head(self.stuck).owner
        (self.worker,) = (worker for worker in self.workers if worker.runs(self.owner))

    def _answer(self, hit):
        self._asked += 1
        if self._asked != 1100:
            return page(hit.path)
        self.slow_url = f"http://large.test{hit.path}"
        return self.slow(hit)

    def head(self, part):
        return read_head(self.store, "w1", part)

    def assert_finished_whole(self):
        eventually(lambda: read_manifest(self.store, "w1"))
        wave = self.trial.wave()
        assert_all_fetched_once(wave, self.seeds)
        assert self.checksums
        assert self.checksums.items() <= {file.path: file.sha256 for file in wave.manifest.files}.items()
        (lost,) = (gap for gap in wave.interruptions() if "fell silent" in gap["cause"])
        assert self.owner.name in lost["cause"]
        eventually(lambda: not any(self.store.list("work")))


@pytest.fixture
def scene(web, study, tmp_path, monkeypatch, seaweed_endpoint, postgres_url, redis_url):
    import psycopg2
    import redis

    database = f"dagster_{uuid.uuid4().hex}"
    with closing(psycopg2.connect(postgres_url)) as connection:
        connection.autocommit = True
        connection.cursor().execute(f"CREATE DATABASE {database}")
    broker, gate = (f"{redis_url.removesuffix('/0')}/{number}" for number in (14, 15))
    for url in (broker, gate):
        with redis.Redis.from_url(url) as client:
            client.flushdb()
    monkeypatch.setenv("AWS_ENDPOINT_URL", seaweed_endpoint)
    monkeypatch.setenv("CRAWL_PIPELINE_GATE", gate)
    environment = {
        "CRAWL_PIPELINE_DATABASE": f"postgresql+psycopg2://{urlsplit(postgres_url).netloc}/{database}",
        "CRAWL_PIPELINE_BROKER": broker,
        "CRAWL_PIPELINE_RUNS": "2",
        "CRAWL_PIPELINE_WORKER_RUNS": "1",
    }
    clusters = []

    def cluster_of(studies):
        clusters.append(Cluster(tmp_path / "nodes", studies, environment))
        return clusters[0]

    try:
        yield Scene(web, study, cluster_of)
    finally:
        for cluster in clusters:
            cluster.close()


def test_a_wave_finishes_unattended_when_a_worker_and_its_disk_are_lost(web, scene):
    scene.worker.kill()
    shutil.rmtree(scene.worker.folder)
    scene.slow.released = True
    scene.assert_finished_whole()
    assert 0 < page_hits(web).total() - len(scene.seeds) < 1100, "what was sealed is not fetched again"


def test_a_worker_that_wakes_after_its_lease_cannot_commit(scene):
    epoch = scene.head(scene.stuck).epoch
    scene.worker.send(signal.SIGSTOP)
    scene.slow.released = True
    eventually(lambda: scene.head(scene.stuck).epoch > epoch or read_manifest(scene.store, "w1"))
    scene.worker.send(signal.SIGCONT)
    eventually(lambda: not scene.worker.runs(scene.owner))  # each run has a process of its own
    scene.assert_finished_whole()
    last = scene.trial.wave().table("attempts").filter(url=scene.slow_url).row(0, named=True)
    assert last["worker"] != scene.owner.name
