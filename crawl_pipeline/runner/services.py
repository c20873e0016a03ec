"""Running Dagster's webserver and daemon, and leaving none of their processes behind."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from crawl_pipeline.errors import CrawlPipelineError
from crawl_pipeline.resources.presence import has_runs
from crawl_pipeline.signals import StopSignals, stop_signals

#: Seconds that runs get to finish their requests and commit, and that Dagster's own services get to end.
_RUN_GRACE, _SERVICE_GRACE = 120, 3
#: As workspace.yaml, which a wheel does not hold. Dagster keeps a sensor's state under the location's name.
_WORKSPACE = """
load_from:
  - python_module: {module_name: crawl_pipeline.definitions, location_name: crawl-pipeline}
"""
#: Its input closes if we are killed. It then stops the process group $0 in our place, within $1 seconds.
_WATCHDOG = """
read line; kill -s TERM -- -$0; waited=0
while sleep 1 && kill -s 0 -- -$0; do [ $((waited += 1)) -lt $1 ] || kill -s KILL -- -$0; done
"""


def serve(
    instance: Path,
    address: tuple[str, int],
    environment: dict[str, str],
    state_folders: list[Path],
    *,
    on_ready: Callable[[], None],
    on_stop: Callable[[], None],
) -> None:
    """Runs the webserver and the daemon until a signal asks it to stop. A second Ctrl-C ends the wait for runs."""
    stop = StopSignals()
    for number in stop_signals():
        signal.signal(number, stop.add)
    dagster = _start(instance, address, environment)
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, str(dagster.pid), str(_RUN_GRACE)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        ready = False
        while not stop and dagster.poll() is None:
            if not ready and (ready := _is_listening(address)):
                on_ready()
            time.sleep(0.2)
        on_stop()
    finally:
        _stop(dagster, state_folders, hurry=lambda: stop.at_once)
        watchdog.kill()
        watchdog.communicate()
    if not stop:
        raise CrawlPipelineError("Dagster has stopped by itself; its own words are above.")


def _start(instance: Path, address: tuple[str, int], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    (workspace := instance / "crawl-pipeline-workspace.yaml").write_text(_WORKSPACE)
    options = ["--workspace", str(workspace), "--host", address[0], "--port", str(address[1])]
    options += ["--log-level", "warning", "--code-server-log-level", "warning"]
    own = {
        "DAGSTER_HOME": str(instance),
        "DAGSTER_DISABLE_TELEMETRY": "true",
        "PYTHONWARNINGS": "ignore:Function `dev_command`",  # `dg dev` calls the same code, but is a further package
    }
    return subprocess.Popen(
        [sys.executable, "-m", "dagster", "dev", *options],
        env=os.environ | environment | own,
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        start_new_session=True,  # so that one signal reaches the webserver, the daemon and every run
    )


def _is_listening(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def _stop(dagster: subprocess.Popen[bytes], state_folders: list[Path], hurry: Callable[[], bool]) -> None:
    """Ends Dagster's processes, and waits only for runs. Its code server can hang on its way out."""
    asked = time.monotonic()
    with suppress(ProcessLookupError):  # none of the group is left
        os.killpg(dagster.pid, signal.SIGTERM)
        while not hurry() and (waited := time.monotonic() - asked) < _RUN_GRACE:
            if waited > _SERVICE_GRACE and not any(has_runs(folder, dagster.pid) for folder in state_folders):
                break
            time.sleep(0.1)
        os.killpg(dagster.pid, signal.SIGKILL)
    dagster.wait()
