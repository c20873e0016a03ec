"""The S3 store behind a proxy that loses replies, throttles and breaks off."""

import base64
import hashlib
import http.client
import os
import random
import threading
import traceback
import uuid
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.store import s3, schemes
from crawl_pipeline.storage.store.base import Conflict
from crawl_pipeline.study import StudySettings
from tests.services import BUCKET, free_ports, s3_client

SECRET = "a-secret-that-servers-quote"


class Relay(BaseHTTPRequestHandler):
    """Passes requests on. Each fault in `server.faults` is a test of the request line and what to do once it fits."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.headers.get("Range")))
        self.server.sent.append((self.requestline, self.headers, body))
        faults = self.server.faults
        fault = faults.pop(0)[1] if faults and faults[0][0] in self.requestline else None
        self.close_connection = True
        if fault == "stall":
            self.rfile.read()
        elif isinstance(fault, tuple):
            error = f"<Error><Code>{fault[1]}</Code><Message>{SECRET}</Message></Error>".encode()
            self.answer(fault[0], [("Content-Length", len(error))], error)
        else:
            dropped = ("expect", (fault or "").removeprefix("ignore "))
            upstream = http.client.HTTPConnection(self.server.upstream)
            upstream.request(
                self.command, self.path, body, {k: v for k, v in self.headers.items() if k.lower() not in dropped}
            )
            reply = upstream.getresponse()
            data = reply.read()
            upstream.close()
            headers = [header for header in reply.getheaders() if header[0].lower() != "transfer-encoding"]
            if fault != "lose reply":
                self.answer(reply.status, headers, data[: len(data) // 2] if fault == "cut" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in [*headers, ("Connection", "close")]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def proxy(moto_endpoint):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.upstream, server.faults, server.seen = moto_endpoint.removeprefix("http://"), [], []
        server.sent = deque(maxlen=20)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
            server.client = new_store()._client
        yield server
        server.shutdown()


def new_store():
    url = f"s3://{BUCKET}/{uuid.uuid4().hex}"
    return schemes.open_store(StudySettings(name="study", contact="mailto:a@example.org", seeds="seeds.txt", store=url))


@pytest.fixture
def store(proxy):
    proxy.faults, proxy.seen = [], []
    return s3.S3Store(proxy.client, BUCKET, uuid.uuid4().hex, credentials=None)


@pytest.fixture(params=["moto", pytest.param("seaweed", marks=pytest.mark.services)])
def client(request, monkeypatch):
    """A plain client of the server on which `new_store` then opens stores."""
    endpoint = request.getfixturevalue(f"{request.param}_endpoint")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    return s3_client(endpoint)


def key_of(store, key):
    return store.location(key).removeprefix(f"s3://{BUCKET}/")


def test_listings_follow_their_pages(client):
    store = new_store()
    store._client.meta.events.register(
        "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2)
    )
    for name in "abcde":
        store.put(f"work/{name}/file", b"x")
    assert list(store.list("work")) == [(f"work/{name}/file", 1) for name in "abcde"]
    assert store.folders("work") == list("abcde")
    store.delete_prefix("work")
    assert list(store.list("")) == []


@pytest.mark.services
def test_more_keys_than_a_request_holds(client):
    store, keys = new_store(), [f"many/{number:04}" for number in range(1005)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: store.put(key, b"x"), keys))
    assert list(store.list("many")) == [(key, 1) for key in keys]
    store.delete_prefix("many")
    assert list(store.list("")) == []


def test_unfinished_uploads_are_aborted(client):
    store = new_store()

    def unfinished():
        uploads = client.list_multipart_uploads(Bucket=BUCKET, Prefix=key_of(store, "work")).get("Uploads", [])
        return sorted(upload["Key"].rpartition("/work/")[2] for upload in uploads)

    with pytest.raises(KeyboardInterrupt), store.writer("work/w/a") as writer:
        writer.write(bytes(8 << 20))
        assert unfinished() == ["w/a"]
        raise KeyboardInterrupt
    assert unfinished() == []
    for key in ("work/w/a", "work/w/deep/b", "work/w2/c"):
        client.create_multipart_upload(Bucket=BUCKET, Key=key_of(store, key))
    store.delete_prefix("work/w")
    assert unfinished() == ["w2/c"]


@pytest.mark.parametrize(
    "fault", ["lose reply", (409, "ConditionalRequestConflict"), (503, "SlowDown"), (500, "Oops"), (400, "BadDigest")]
)
def test_a_swap_goes_through(store, proxy, fault):
    version = None
    for data in (b"1", b"2"):
        proxy.faults = [("PUT", fault)]
        version = store.swap("head", data, version)
        assert (store.get_versioned("head"), proxy.faults) == ((data, version), [])


def test_a_lost_refusal_is_still_a_conflict(store, proxy):
    store.put("head", b"theirs")
    proxy.faults = [("PUT", "lose reply")]
    with pytest.raises(Conflict):
        store.swap("head", b"ours", None)
    assert store.get("head") == b"theirs"


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (["ignore if-match"] * 4, r"ignores conditional writes \(If-Match"),
        (["ignore if-none-match"] * 4, r"ignores conditional writes \(If-None-Match"),
        ([(501, "NotImplemented")], "does not implement conditional writes"),
        ([None, None, None, (412, "PreconditionFailed")], "whose condition holds"),
    ],
)
def test_a_server_that_gets_conditions_wrong_is_refused(store, proxy, faults, message):
    proxy.faults = [("PUT", fault) for fault in faults]
    with pytest.raises(OwnFault, match=message):
        store.swap("head", b"1", None)


@pytest.mark.slow
def test_such_a_server_is_refused_before_any_request_to_a_site(web, study, proxy, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
    proxy.faults = [("PUT", "ignore if-none-match")] * 100
    result = study(["http://a.test/"], store=f"s3://{BUCKET}/{uuid.uuid4().hex}").command("run", "study.yaml")
    assert result.returncode and "If-None-Match" in result.stderr and web.lookups == []


def test_every_body_has_an_md5_and_no_request_a_newer_checksum(store, proxy):
    proxy.sent.clear()
    store.put("work/small", b"small")
    with store.writer("work/big") as writer:
        writer.write(bytes(9 << 20))
    assert store.get("work/small") == b"small"
    store.delete_prefix("work")
    assert [name for _, headers, _ in proxy.sent for name in headers if "checksum" in name.lower()] == []
    bodies = [(headers, body) for line, headers, body in proxy.sent if line.startswith("PUT") or "?delete" in line]
    assert len(bodies) == 4
    for headers, body in bodies:
        assert base64.b64decode(headers["Content-MD5"]) == hashlib.md5(body).digest()


def test_an_upload_and_a_download_outlast_broken_connections(store, proxy):
    data = random.Random(1).randbytes(9 << 20)
    proxy.faults = [("partNumber=2", "lose reply"), ("POST", "lose reply"), ("POST", (404, "NoSuchUpload"))]
    with store.writer("big") as writer:
        writer.write(data)
    assert proxy.faults == []
    proxy.faults, proxy.seen = [("GET", "cut")] * 2, []
    assert b"".join(store.read("big")) == data
    starts = [int((span or "bytes=0-")[6:-1]) for _, span in proxy.seen]
    assert 0 == starts[0] < starts[1] < starts[2]


def test_a_download_never_joins_two_versions(store, proxy):
    store.put("file", b"a" * (3 << 20))
    proxy.faults = [("GET", "cut")]
    chunks = store.read("file")
    next(chunks)
    store.put("file", b"b" * (3 << 20))
    with pytest.raises(OwnFault, match="replaced while it was read"):
        list(chunks)


def test_a_silent_server_is_asked_again(store, proxy, monkeypatch):
    monkeypatch.setattr(s3, "READ_TIMEOUT", 0.3)
    proxy.faults = [("GET", "stall")]
    assert store.get("a") is None
    assert len(proxy.seen) >= 2


def test_publishing_that_broke_off_has_no_manifest_and_is_repeated(store, proxy):
    store.put("work/a", b"a")
    store.put("work/m", b"m")
    for request in ("waves/w/a", "list-type", "POST", "PUT"):
        store.put("waves/w/stray", b"")
        passed = [("POST", None)] if request == "PUT" else []
        proxy.faults = [*passed, (request, (403, "AccessDenied"))]
        with pytest.raises(OwnFault):
            store.publish("waves/w", {"a": "work/a"}, "work/m")
        assert store.get("waves/w/manifest.json") is None
    store.publish("waves/w", {"a": "work/a"}, "work/m")
    assert list(store.list("waves")) == [("waves/w/a", 1), ("waves/w/manifest.json", 1)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((503, "SlowDown"), "keeps throttling"),
        ((502, ""), "keeps failing"),
        ("lose reply", "cannot be reached"),
        ((400, "ExpiredToken"), "expired.*Renew them"),
        ((403, "InvalidAccessKeyId"), "not accepted.*AWS_ACCESS_KEY_ID"),
        ((403, "SignatureDoesNotMatch"), "or the server read the request differently"),
        ((400, "XAmzContentSHA256Mismatch"), "does not match its checksum"),
        ((403, "AccessDenied"), "access is denied"),
    ],
)
def test_a_lasting_fault_is_explained_without_secrets(store, proxy, monkeypatch, fault, message):
    monkeypatch.setattr(s3, "PATIENCE", 0.02)
    for use in (lambda: store.get("a"), lambda: store.swap("a", b"", None), lambda: store.delete_prefix("a")):
        proxy.faults = [("", fault)] * 100
        with pytest.raises(OwnFault, match=f"{store.location('a')}: .*{message}") as caught:
            use()
        assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_missing_bucket_is_not_a_missing_key(store, proxy):
    store = s3.S3Store(proxy.client, "no-such-bucket", "study", credentials=None)
    for use in (lambda: store.get("a"), lambda: store.swap("a", b"", '"1"'), lambda: store.folders("")):
        with pytest.raises(OwnFault, match="bucket does not exist"):
            use()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no AWS credentials"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "no AWS credentials"),
        ({"AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"}, "expired"),
        ({"AWS_PROFILE": "nobody"}, "Correct AWS_PROFILE"),
        ({"AWS_ENDPOINT_URL": "not a url"}, "Set AWS_ENDPOINT_URL"),
        ({}, "cannot be reached"),
    ],
)
def test_bad_settings_are_explained(monkeypatch, settings, message):
    monkeypatch.setattr(s3, "PATIENCE", 0)
    closed = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in (closed | {"BOTO_CONFIG": os.devnull} | settings).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(OwnFault, match=message):
        new_store().get("a")
