"""Serving the viewer, alone or beside other work."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from crawl_pipeline.viewer.app import make_app
from crawl_pipeline.viewer.guard import MAX_TARGET

_MOST_CONNECTIONS = 200
#: Seconds that pages in the making get, when the viewer is stopped.
_GRACE = 2


def viewer_server(places: list[Path], address: str) -> uvicorn.Server:
    """Makes the server for the studies at these places. `address` is the viewer's, as a browser reaches it."""
    config = uvicorn.Config(
        make_app(places, address),
        http="h11",  # httptools puts no limit on a request's head
        h11_max_incomplete_event_size=2 * MAX_TARGET,
        ws="none",
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=_GRACE,
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level="error",
    )
    return uvicorn.Server(config)


@contextmanager
def serving_beside(server: uvicorn.Server, listener: socket.socket) -> Iterator[None]:
    """Serves from a thread for as long as the block lasts."""
    thread = threading.Thread(target=server.run, args=([listener],), name="viewer", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(2 * _GRACE)
