"""Real servers on loopback, started on demand and once per session.

A test that uses one, other than moto, is marked `services`. It skips when the program is missing, except in CI.
"""

import json
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pytest

TOOLS = Path(__file__).parent.parent / ".tools" / "bin"
ACCESS_KEY = SECRET_KEY = "testing"
BUCKET = "crawls"
START_TIMEOUT = 180
# Linux gives outgoing connections and `bind` to port 0 a port from 32768 up, and macOS from 49152.
UNASSIGNED_PORTS = range(10_000, 32_768)


def require(binary):
    """The path of a program, from PATH, .tools/bin or Debian's PostgreSQL folder."""
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = shutil.which(binary, path=os.pathsep.join(map(str, [*os.get_exec_path(), TOOLS, *postgres])))
    return path or lacking(f"{binary} is not installed; .ci/run shows where to get it")


def lacking(message):
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(message)
    pytest.skip(message)


def free_ports(count):
    """Ports that nothing listens on, and that the system will not hand out while a slow server starts."""
    shuffled = random.SystemRandom().sample(UNASSIGNED_PORTS, len(UNASSIGNED_PORTS))
    return list(islice(filter(_is_free, shuffled), count))


def _is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


@contextmanager
def serving(command, folder, probe, stop=signal.SIGKILL, **options):
    """Runs a server from the moment that `probe` stops raising."""
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        deadline = time.monotonic() + START_TIMEOUT
        while True:
            try:
                probe()
                break
            except Exception as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{command[0]} did not start: {error}\n{log.read_text(errors='replace')[-3000:]}")
                time.sleep(0.1)
        yield process
    finally:
        process.send_signal(stop)
        process.wait()


def s3_client(endpoint):
    import boto3
    from botocore.config import Config

    return boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
        "s3", endpoint_url=endpoint, config=Config(retries={"max_attempts": 0}, proxies={})
    )


def _bucket_probe(endpoint):
    client = s3_client(endpoint)

    def probe():
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=BUCKET)
        # SeaweedFS answers some 15 s before it writes at its usual speed, which would outlast a short lease.
        for number in range(3):
            client.put_object(Bucket=BUCKET, Key=f"ready/{number}", Body=b"ready")

    return probe


# moto checks a condition and writes in two steps, so it is given one request at a time.
_MOTO = """
import sys
from io import BytesIO
from threading import Lock
from moto.server import create_backend_app
from werkzeug.serving import run_simple
from werkzeug.wrappers import Request, Response

app, lock = create_backend_app("s3"), Lock()

def one_at_a_time(environ, start_response):
    environ["wsgi.input"] = BytesIO(Request(environ).get_data())
    with lock:
        response = Response.from_app(app, environ, buffered=True)
    return response(environ, start_response)

run_simple("127.0.0.1", int(sys.argv[1]), one_at_a_time, threaded=True)
"""


@pytest.fixture(scope="session")
def moto_endpoint(tmp_path_factory):
    """The URL of a moto S3 server that has the bucket `BUCKET`."""
    (port,) = free_ports(1)
    endpoint = f"http://127.0.0.1:{port}"
    with serving([sys.executable, "-c", _MOTO, str(port)], tmp_path_factory.mktemp("moto"), _bucket_probe(endpoint)):
        yield endpoint


@pytest.fixture(scope="session")
def seaweed_endpoint(tmp_path_factory):
    """The URL of a SeaweedFS S3 server that has the bucket `BUCKET`."""
    with seaweed(tmp_path_factory.mktemp("seaweed")) as endpoint:
        yield endpoint


@contextmanager
def seaweed(folder):
    weed = require("weed")
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "List", "Tagging", "Write"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = (
        "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=100 "
        "-volume.minFreeSpace=100MiB -s3 -s3.port.iceberg=0 -s3.config=s3.json"
    )
    command = [weed, "server", *flags.split(), *(f"-{name}={port}" for name, port in ports.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with serving(command, folder, _bucket_probe(endpoint)):
        yield endpoint
    shutil.rmtree(folder)
    for port in ports.values():
        for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            leftover.unlink()


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    server = shutil.which("valkey-server") or require("redis-server")
    (port,) = free_ports(1)
    command = [server, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with serving(
        command, tmp_path_factory.mktemp("redis"), lambda: socket.create_connection(("127.0.0.1", port)).close()
    ):
        yield f"redis://127.0.0.1:{port}/0"


@pytest.fixture(scope="session")
def postgres_url():
    """A `postgresql://` URL of an empty database, whose user may create others."""
    programs = Path(require("initdb")).resolve().parent
    (port,) = free_ports(1)
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
    with tempfile.TemporaryDirectory(prefix="postgres-") as name:
        folder, user = Path(name), {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        create = "-D data -U postgres --auth=trust --encoding=UTF8 --locale=C --no-sync"
        subprocess.run([programs / "initdb", *create.split()], cwd=folder, check=True, stdout=subprocess.PIPE, **user)
        serve = f"-D data -h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off -c max_connections=200"
        ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "postgres"]
        command = [programs / "postgres", *serve.split()]
        with serving(command, folder, lambda: subprocess.run(ready, check=True), stop=signal.SIGQUIT, **user):
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"


@pytest.fixture(scope="session")
def chromium():
    return shutil.which("chromium-browser") or require("chromium")


@pytest.fixture(
    params=["local", pytest.param("moto", marks=pytest.mark.slow), pytest.param("seaweed", marks=pytest.mark.services)]
)
def store_url(request, tmp_path, monkeypatch):
    """A fresh value for a study's `store`, on each kind of store in turn."""
    if request.param == "local":
        return str(tmp_path / "data")
    monkeypatch.setenv("AWS_ENDPOINT_URL", request.getfixturevalue(f"{request.param}_endpoint"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"
