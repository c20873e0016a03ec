"""Requests to S3: which failures are worth another try, and streaming one object across broken connections."""

import base64
import hashlib
import math
import random
import re
import time
import uuid
from collections.abc import Callable, Collection, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import urllib3.exceptions
from botocore import exceptions as boto
from botocore.awsrequest import AWSRequest

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.store.base import CHUNK, Missing

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef


T = TypeVar("T")

#: The size of the first parts of an upload.
PART = 8 << 20

#: What a key that does not exist is called, in answer to GET and to HEAD.
ABSENT = ("NoSuchKey", "404")
_THROTTLED = ("SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequests", "429")
_DAMAGED = ("BadDigest", "XAmzContentSHA256Mismatch")
_UNSUPPORTED = ("NotImplemented", "501")
_PASSING = (*_THROTTLED, *_DAMAGED, "ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "InternalError")
_NETWORK = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError, urllib3.exceptions.HTTPError)

_SET_CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
_EXPIRED = "the AWS credentials have expired or cannot be renewed. Renew them"
_BY_CODE = {
    ("NoSuchBucket",): "the bucket does not exist. Create it, or correct `store` or AWS_ENDPOINT_URL",
    ("ExpiredToken", "TokenRefreshRequired", "InvalidToken"): _EXPIRED,
    ("InvalidAccessKeyId",): f"the AWS credentials are not accepted. {_SET_CREDENTIALS}",
    ("SignatureDoesNotMatch",): (
        "the secret key is wrong, or the server read the request differently. "
        "Check AWS_SECRET_ACCESS_KEY and AWS_DEFAULT_REGION, and that no proxy changes the headers"
    ),
    _DAMAGED: "what the server received does not match its checksum. Check the network and any proxy",
    _UNSUPPORTED: "the server lacks a part of S3 that the store needs. Upgrade it or use another `store`",
    ("AccessDenied", "403"): "access is denied. Use AWS credentials that may list, read, write and delete there",
    ("RequestTimeTooSkewed",): "this machine's clock differs too much from the server's. Set the clock",
    ("PermanentRedirect", "AuthorizationHeaderMalformed"): "the bucket is in another region. Set AWS_DEFAULT_REGION",
    ("NoSuchUpload",): "the upload was aborted by someone else. Check that no other worker is clearing the wave",
    _THROTTLED: "the server keeps throttling requests. Use fewer workers or wait a while",
}
_BY_TYPE: dict[tuple[type[Exception], ...], str] = {
    (boto.NoCredentialsError, boto.PartialCredentialsError): f"there are no AWS credentials. {_SET_CREDENTIALS}",
    (boto.ProfileNotFound,): "the AWS profile does not exist. Correct AWS_PROFILE",
    (boto.SSOError, boto.TokenRetrievalError, boto.CredentialRetrievalError, RuntimeError): _EXPIRED,
    (boto.SSLError,): "the TLS connection to the server failed. Check AWS_ENDPOINT_URL and AWS_CA_BUNDLE",
    _NETWORK: "the server cannot be reached. Check the network, the server and AWS_ENDPOINT_URL",
}


class Refused(Exception):
    """S3 answered with one of the errors that the caller expected."""


class Outage:
    """Shared by a store's requests, so that each step of stopping does not wait out the same outage again."""

    def __init__(self) -> None:
        self.given_up_at = -math.inf


def persist(request: Callable[[], T], what: str, patience: float, outage: Outage, expected: Collection[str] = ()) -> T:
    """Repeats a request, which must be safe to repeat, through up to `patience` seconds of outage or throttling."""
    deadline = time.monotonic() + patience
    pause = 0.1
    while True:
        try:
            answer = request()
        except (boto.ClientError, boto.BotoCoreError, urllib3.exceptions.HTTPError, RuntimeError) as error:
            if _code(error) in expected:
                outage.given_up_at = -math.inf
                raise Refused(_code(error)) from None
            # boto has no class of its own for credentials that are still expired after it has renewed them.
            if isinstance(error, RuntimeError) and "credentials" not in str(error):
                raise
            now = time.monotonic()
            if not _may_pass(error) or now >= deadline or now < outage.given_up_at + patience:
                if now >= deadline:
                    outage.given_up_at = now
                raise OwnFault(f"Cannot {what}: {explain(error)}") from None
        else:
            outage.given_up_at = -math.inf
            return answer
        time.sleep(random.uniform(pause / 2, pause))
        pause = min(pause * 2, 4.0)


def explain(error: Exception) -> str:
    """Says the cause and the fix. The error's own text is left out, since it can quote keys and signed requests."""
    code = _code(error)
    known = [text for codes, text in _BY_CODE.items() if code in codes]
    known += [text for types, text in _BY_TYPE.items() if isinstance(error, types)]
    if known:
        advice = known[0]
    elif _may_pass(error):
        advice = "the server keeps failing. Wait until it is healthy"
    else:
        advice = "the request was not accepted. Check `store`, the AWS settings and the server's log"
    cause, _, fix = advice.partition(". ")
    return f"{cause} ({code or type(error).__name__}). {fix}, then try again."


def checksum_with_md5(request: AWSRequest, **_: Any) -> None:
    """Gives a body the one checksum that every server knows, in place of the CRC that boto adds to a batch delete."""
    data: Any = request.data
    digest = hashlib.md5(data if isinstance(data, bytes) else data.getvalue(), usedforsecurity=False).digest()
    for name in ("x-amz-checksum-crc32", "x-amz-sdk-checksum-algorithm", "Content-MD5"):
        del request.headers[name]
    request.headers["Content-MD5"] = base64.b64encode(digest).decode()


def _code(error: Exception) -> str:
    if not isinstance(error, boto.ClientError):
        return ""
    return re.sub(r"[^\w.]", "", str(error.response.get("Error", {}).get("Code", "")))[:60]


def _may_pass(error: Exception) -> bool:
    if isinstance(error, boto.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return _code(error) in _PASSING or status in (408, 429) or (status >= 500 and status != 501)
    return isinstance(error, _NETWORK)


class S3Object:
    """One key of a bucket. Its requests are repeated through an outage."""

    def __init__(self, client: "S3Client", bucket: str, key: str, patience: float, outage: Outage) -> None:
        self.client = client
        self.address: Any = {"Bucket": bucket, "Key": key}
        self.url = f"s3://{bucket}/{key}"
        self._patience, self._outage = patience, outage

    def ask(self, action: str, request: Callable[[], T], expected: Collection[str] = ()) -> T:
        return persist(request, f"{action} {self.url}", self._patience, self._outage, expected)

    def get(self) -> tuple[bytes, str] | None:
        def request() -> tuple[bytes, str]:
            reply = self.client.get_object(**self.address)
            return reply["Body"].read(), reply["ETag"]

        try:
            return self.ask("read", request, ABSENT)
        except Refused:
            return None

    def put(self, data: bytes) -> None:
        self.ask("write", lambda: self.client.put_object(**self.address, Body=data))

    def put_if(self, data: bytes, version: str | None) -> str | None:
        """Writes if the key has this version. Returns the new version, or None if it has not."""
        condition: Any = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        # If-Match on a missing key is answered with 412 by some servers and with 404 by others.
        failed = ("PreconditionFailed", "412", *ABSENT, *_UNSUPPORTED)
        try:
            reply = self.ask("write", lambda: self.client.put_object(**self.address, **condition, Body=data), failed)
        except Refused as refusal:
            if str(refusal) in _UNSUPPORTED:
                raise self._unfit("does not implement conditional writes") from None
            return None
        return reply["ETag"]

    def check_conditions(self, data: bytes, version: str, *, created: bool) -> str:
        """Repeats the write that gave `version`, to refuse a server that gets conditions wrong. Returns the version."""
        if self.put_if(data, f'"{"0" * 32}"'):
            raise self._unfit("ignores conditional writes (If-Match)")
        if created and (again := self.put_if(data, None)):
            version = again  # the key may just have been deleted, so only a second success is proof
            if self.put_if(data, None):
                raise self._unfit("ignores conditional writes (If-None-Match)")
        rewritten = self.put_if(data, version)
        if not rewritten and self.get() == (data, version):
            raise self._unfit("refuses conditional writes (If-Match) whose condition holds")
        return rewritten or version

    def _unfit(self, fault: str) -> OwnFault:
        return OwnFault(
            f"The server of {self.url} {fault}. They keep workers from overwriting each other. "
            "Upgrade the server, or use another `store`."
        )

    def read(self, offset: int, length: int | None) -> Generator[bytes, None, None]:
        end = None if length is None else offset + length
        same_file: dict[str, Any] = {}
        body = None

        def next_chunk() -> bytes:
            nonlocal body
            if body is None:
                last = "" if end is None else max(end - 1, offset)
                span: Any = {"Range": f"bytes={offset}-{last}"} if offset or end is not None else {}
                reply = self.client.get_object(**self.address, **span, **same_file)
                body, same_file["IfMatch"] = reply["Body"], reply["ETag"]
            try:
                return body.read(CHUNK)
            except Exception:
                body.close()
                body = None
                raise

        try:
            while chunk := self.ask("read", next_chunk, (*ABSENT, "InvalidRange", "PreconditionFailed")):
                if length == 0:  # A range cannot be empty, so one byte was asked for.
                    return
                offset += len(chunk)
                yield chunk
                if offset == end:
                    return
        except Refused as refusal:
            if str(refusal) in ABSENT:
                raise Missing.at(self.url) from None
            if str(refusal) == "PreconditionFailed":
                raise OwnFault(f"{self.url} was replaced while it was read. Try again.") from None
        finally:
            if body is not None:
                body.close()


class Upload:
    """One PUT for a small file, and a multipart upload once there is a part's worth of bytes."""

    def __init__(self, target: S3Object) -> None:
        self._target = target
        self._client = target.client
        self._buffer = bytearray()
        self._upload: Any = None
        self._parts: list[CompletedPartTypeDef] = []
        self._mark = {"upload": uuid.uuid4().hex}

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        # Parts grow, so that S3's limit of 10,000 is not met before 400 GB.
        while len(rest) >= (room := PART * (1 + len(self._parts) // 1000) - len(self._buffer)):
            self._buffer += rest[:room]
            rest = rest[room:]
            self._send_part()
        self._buffer += rest

    def finish(self) -> None:
        if not self._upload:
            self._target.put(bytes(self._buffer))
            return
        if self._buffer:
            self._send_part()
        try:
            self._target.ask(
                "write",
                lambda: self._client.complete_multipart_upload(**self._upload, MultipartUpload={"Parts": self._parts}),
                ("NoSuchUpload",),
            )
        except Refused:
            if not self._has_landed():
                raise OwnFault(f"The upload of {self._target.url} was aborted. Try again.") from None

    def abort(self) -> None:
        """Tries once. What stays behind is invisible, and is removed with its prefix."""
        if self._upload:
            with suppress(OwnFault):
                persist(lambda: self._client.abort_multipart_upload(**self._upload), "abort an upload", 0, Outage())

    def _send_part(self) -> None:
        ask, address = self._target.ask, self._target.address
        if not self._upload:
            started = ask("write", lambda: self._client.create_multipart_upload(**address, Metadata=self._mark))
            self._upload = address | {"UploadId": started["UploadId"]}
        number, part = len(self._parts) + 1, bytes(self._buffer)
        self._buffer.clear()
        sent = ask("write", lambda: self._client.upload_part(**self._upload, PartNumber=number, Body=part))
        self._parts.append({"PartNumber": number, "ETag": sent["ETag"]})

    def _has_landed(self) -> bool:
        """Says whether the upload is gone because an earlier try, whose reply was lost, completed it."""
        try:
            head = self._target.ask("read", lambda: self._client.head_object(**self._target.address), ABSENT)
        except Refused:
            return False
        return self._mark["upload"] in head["Metadata"].values()
