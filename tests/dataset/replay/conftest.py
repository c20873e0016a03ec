"""pywb and wacz, from the environment that requirements-replay.txt describes, and ReplayWeb.page in a browser."""

import os
import socket
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from tests.dataset.export.commands import output
from tests.dataset.replay.replaywebpage import replaywebpage
from tests.services import TOOLS, free_ports, require, serving

PROGRAMS = TOOLS.parent / "replay" / "bin"

# Both tools have libraries that download things, such as a list of suffixes. Here they can only listen.
_OFFLINE = """
import runpy, sys

def refuse(event, arguments):
    lookup = event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
    host = arguments[0] if lookup else arguments[1][0] if event == "socket.connect" else None
    if host not in (None, "localhost", "127.0.0.1", b"localhost", b"127.0.0.1"):
        raise OSError("The tests stay on loopback.")

sys.addaudithook(refuse)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def offline(program, *arguments):
    return [require(str(PROGRAMS / "python")), "-c", _OFFLINE, str(PROGRAMS / program), *map(str, arguments)]


@pytest.fixture
def tool(tmp_path):
    def run(program, *arguments, **options):
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        result = subprocess.run(
            offline(program, *arguments), cwd=tmp_path, env=environment, capture_output=True, text=True, **options
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    require(str(PROGRAMS / "python"))
    return run


@pytest.fixture
def replay(tool, tmp_path):
    """Exports and validates waves, and serves each in pywb as a collection of its own. Gives a client of pywb."""

    def serve(trial, *waves, config="framed_replay: false"):
        for wave in waves:
            output("export", trial.file, "--wave", wave, "--format", "wacz", "-o", tmp_path / f"{wave}.wacz")
            assert "Validation succeeded" in tool("wacz", "validate", "-f", f"{wave}.wacz")
            tool("wb-manager", "init", wave)
            tool("wb-manager", "add", "--unpack-wacz", wave, f"{wave}.wacz")
        (tmp_path / "config.yaml").write_text(config)
        (port,) = free_ports(1)
        command = offline("wayback", "--bind", "127.0.0.1", "--port", port)
        running.enter_context(serving(command, tmp_path, lambda: socket.create_connection(("127.0.0.1", port)).close()))
        return running.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False))

    with ExitStack() as running:
        yield serve


@pytest.fixture
def browser(chromium):
    """A Chromium in which no name resolves. Crawl before it starts, since it occupies this thread's event loop."""
    from playwright.sync_api import sync_playwright

    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-quic"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=flags) as browser:
        yield browser


@pytest.fixture
def viewer(browser, tmp_path):
    """ReplayWeb.page, for the packages in `tmp_path`."""
    with replaywebpage(browser, tmp_path) as viewer:
        yield viewer
