import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from crawl_pipeline.errors import Interrupted
from crawl_pipeline.monitor.status import StatusReader
from tests.trial import first_pass, seed_list, wait_until


class Fetching:
    """A first pass in a thread of this process."""

    def __init__(self, trial, pool):
        self.context = replace(trial.context(), stop=threading.Event())
        seed_list(self.context, "w1")
        self._future = pool.submit(first_pass, self.context, "w1", 0)

    def status(self):
        return StatusReader(self.context.study, self.context.store, "w1").read()

    def until(self, condition):
        """The first status that meets the condition."""

        def met():
            assert not self._future.done(), f"the pass ended first: {self._future.result()}"
            return status if condition(status := self.status()) else None

        return wait_until(met)

    def alert(self, kind):
        status = self.until(lambda status: kind in [alert.kind for alert in status.alerts])
        return next(alert for alert in status.alerts if alert.kind == kind)

    def stop(self):
        self.context.stop.set()
        assert isinstance(self._future.exception(200), Interrupted | None)


@pytest.fixture
def fetching(web):
    started = []
    with ThreadPoolExecutor() as pool:
        yield lambda trial: started.append(Fetching(trial, pool)) or started[-1]
        for each in started:
            each.stop()


@pytest.fixture
def warnings(caplog):
    """What the watch has logged so far."""
    caplog.set_level(logging.INFO)
    return lambda: [r.getMessage() for r in caplog.records if r.name.startswith("crawl_pipeline")]


@pytest.fixture
def hook():
    """A webhook. It answers with each of its `statuses` once, then with 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.headers = self.headers
            server.posts.append(body)
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses, server.url = [], [], f"http://127.0.0.1:{server.server_port}/hook/s3cret"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
