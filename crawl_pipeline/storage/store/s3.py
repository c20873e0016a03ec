"""The store in a bucket, on S3 or any server that honours its conditional writes."""

import builtins
import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.credentials import Credentials, ReadOnlyCredentials
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.store.base import (
    CHUNK,
    MANIFEST,
    REQUESTS_AT_ONCE,
    Conflict,
    Missing,
    Store,
    Writer,
    as_folder,
    checked,
)
from crawl_pipeline.storage.store.disk import disk_faults, unfinished
from crawl_pipeline.storage.store.s3_requests import (
    ABSENT,
    Outage,
    Refused,
    S3Object,
    Upload,
    checksum_with_md5,
    explain,
    persist,
)

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")

#: Seconds for which a request is repeated through an outage or throttling.
PATIENCE = 30.0
#: Seconds of silence after which a request is given up and tried again. boto's minute would hide an outage too long.
CONNECT_TIMEOUT, READ_TIMEOUT = 8.0, 20.0
#: The same for requests that have the server move a whole file before it answers.
COPY_TIMEOUT = 180.0
_COPIES_AT_ONCE = 8
_FOLDERS_KEPT = 8
# One request copies up to 5 GB; larger files go in parts.
_COPYING = TransferConfig(multipart_threshold=4 << 30, multipart_chunksize=1 << 30, use_threads=False)


class S3Store(Store):
    """A store under a prefix of a bucket. Its compare-and-swap is S3's conditional write."""

    is_remote = True

    def __init__(
        self, client: "S3Client", bucket: str, prefix: str, credentials: Callable[[], Credentials | None]
    ) -> None:
        """`credentials` finds those that the client uses, for `scan_options`."""
        self._client = client
        self._bucket = bucket
        self._root = "".join(f"{part}/" for part in prefix.split("/") if part)
        self._credentials = credentials
        self._honours_conditions = False
        self._outage = Outage()
        #: For each folder that `get_all` has read of late, the bytes and version of each key.
        self._kept: Callable[[str], dict[str, tuple[bytes, str]]] = lru_cache(_FOLDERS_KEPT)(lambda _: {})

    @classmethod
    def at(cls, url: str) -> "S3Store":
        """Opens `s3://bucket/prefix` with the AWS settings of the environment."""
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        config = Config(
            connect_timeout=CONNECT_TIMEOUT,
            max_pool_connections=REQUESTS_AT_ONCE,
            # boto can bound its retries only by their number, so the store does its own, bounded by time.
            retries={"max_attempts": 0, "mode": "standard"},
            # Many servers refuse boto's own checksums, or store their framing as part of the file.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            client = boto3.Session().client("s3", config=config)
        except BotoCoreError as error:
            raise OwnFault(f"Cannot open {url}: {explain(error)}") from None
        except ValueError:
            raise OwnFault(
                f"Cannot open {url}: the S3 endpoint is not a URL. "
                "Set AWS_ENDPOINT_URL to one like https://s3.example.org, or unset it."
            ) from None
        client.meta.events.register("before-call.s3", _set_read_timeout)
        if not bucket.endswith("--x-s3"):  # Amazon's directory buckets take no MD5, so their bodies are signed instead
            for operation in ("PutObject", "UploadPart", "DeleteObjects"):
                client.meta.events.register(f"before-sign.s3.{operation}", checksum_with_md5)
        return cls(client, bucket, prefix, credentials=lambda: boto3.Session().get_credentials())

    def location(self, key: str = "") -> str:
        return f"s3://{self._bucket}/{self._root}{key}".removesuffix("/")

    def put(self, key: str, data: bytes) -> None:
        self._object(key).put(data)

    def get_versioned(self, key: str) -> tuple[bytes, str] | None:
        return self._object(key).get()

    def get_all(self, prefix: str) -> dict[str, bytes]:
        kept, files, changed = self._kept(prefix), {}, []
        for key, entry in self._entries(prefix):
            if (known := kept.get(key)) and known[1].strip('"') == entry.get("ETag", "").strip('"'):
                files[key] = known[0]
            else:
                changed.append(key)
        for key, found in zip(changed, self.each(self.get_versioned, changed), strict=True):
            if found:
                files[key], kept[key] = found[0], found
        return files

    def swap(self, key: str, data: bytes, expected: str | None) -> str:
        target = self._object(key)
        version = target.put_if(data, expected)
        if version is None:
            # What stands in the way may be this very write, from a try whose reply was lost.
            found = target.get()
            if not found or found[0] != data:
                raise Conflict(key)
            return found[1]
        if not self._honours_conditions:
            version = target.check_conditions(data, version, created=expected is None)
            self._honours_conditions = True
        return version

    def put_file(self, key: str, path: Path) -> None:
        with disk_faults("read", path), path.open("rb") as file, self.writer(key) as writer:
            while chunk := file.read(CHUNK):
                writer.write(chunk)

    @contextmanager
    def writer(self, key: str) -> Iterator[Writer]:
        upload = Upload(self._object(key))
        writer = Writer(upload.write)
        try:
            yield writer
            stored = writer.describe(key)
            upload.finish()
        except BaseException:
            upload.abort()
            raise
        writer.file = stored

    def read(self, key: str, offset: int = 0, length: int | None = None) -> Generator[bytes, None, None]:
        return self._object(key).read(offset, length)

    @contextmanager
    def local_copy(self, key: str, scratch: Path) -> Iterator[Path]:
        with unfinished(scratch) as path:
            with disk_faults("write", path):
                scratch.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    file.writelines(self.read(key))
            yield path

    def list(self, prefix: str) -> Iterator[tuple[str, int]]:
        # Servers that keep real folders, as SeaweedFS does, list them in an order of their own.
        return iter(sorted(self._files(prefix)))

    def folders(self, prefix: str) -> builtins.list[str]:
        return sorted(name for name in self._folder_names(prefix) if any(self._files(as_folder(prefix) + name)))

    def stamps(self, prefix: str, name: str) -> dict[str, None]:
        return dict.fromkeys(self._folder_names(prefix))

    def delete(self, keys: Iterable[str]) -> None:
        self._delete(self._root + checked(key) for key in keys)

    def delete_prefix(self, prefix: str) -> None:
        self._abort_uploads(checked(prefix.removesuffix("/")), deep=True)
        self._delete([entry["Key"] for page in self._pages(prefix) for entry in page.get("Contents", [])])

    def drop_unfinished(self, prefix: str) -> None:
        self._abort_uploads(prefix, deep=False)

    def copy(self, source: str, key: str) -> None:
        old, new = self._object(source), self._object(key)
        try:
            new.ask("write", lambda: self._client.copy(old.address, **new.address, Config=_COPYING), ABSENT)
        except Refused:
            raise Missing.at(old.url) from None

    def publish(self, folder: str, files: Mapping[str, str], manifest: str) -> None:
        key = f"{folder}/{MANIFEST}"
        if self.get(key) is not None:
            return
        try:
            self._copy(files, folder)
            strays = [found for found, _ in self._files(folder) if found.removeprefix(f"{folder}/") not in files]
            # Looking again after the listing proves that it holds no file of a successor, nor of a published folder.
            if self.get(manifest) is None:
                raise Missing.at(self.location(manifest))
            if self.get(key) is None:
                self._delete(self._root + stray for stray in strays)
                self._copy({MANIFEST: manifest}, folder)  # unlike a PUT, this fails once a successor has begun
        except Missing:
            # Whoever published first may already have removed the sources.
            if self.get(key) is None:
                raise

    def amend(self, folder: str, files: Mapping[str, str], manifest: bytes, expected: bytes) -> None:
        key = f"{folder}/{MANIFEST}"
        found = self.get_versioned(key)
        if not found or found[0] != expected:
            raise Conflict(key)
        self._copy(files, folder)
        self.swap(key, manifest, found[1])

    def free_bytes(self) -> None:
        return None

    def scan_options(self) -> dict[str, str]:
        def resolve() -> ReadOnlyCredentials:
            if (credentials := self._credentials()) is None:
                raise NoCredentialsError
            return credentials.get_frozen_credentials()

        # boto follows a bucket into its region and Polars does not, so ask the bucket where it is.
        headers = next(self._pages("", MaxKeys=1))["ResponseMetadata"]["HTTPHeaders"]
        credentials = self._ask("read", "", resolve)
        endpoint = self._client.meta.endpoint_url
        options = {
            "aws_access_key_id": credentials.access_key,
            "aws_secret_access_key": credentials.secret_key,
            "aws_session_token": credentials.token,
            "aws_region": headers.get("x-amz-bucket-region") or self._client.meta.region_name,
            "aws_endpoint_url": None if re.fullmatch(r"https://s3(\.[\w-]+)?\.amazonaws\.com", endpoint) else endpoint,
            "aws_allow_http": "true" if endpoint.startswith("http://") else None,
        }
        return {name: value for name, value in options.items() if value}

    def _object(self, key: str) -> S3Object:
        return S3Object(self._client, self._bucket, self._root + checked(key), PATIENCE, self._outage)

    def _ask(self, action: str, key: str, request: Callable[[], T], expected: Collection[str] = ()) -> T:
        return persist(request, f"{action} {self.location(key)}", PATIENCE, self._outage, expected)

    def _abort_uploads(self, prefix: str, *, deep: bool) -> None:
        folder = self._root + as_folder(prefix)
        where: Any = {"Bucket": self._bucket, "Prefix": folder}
        while True:
            page = self._ask("list", prefix, partial(self._client.list_multipart_uploads, **where))
            uploads = [each for each in page.get("Uploads", []) if deep or "/" not in each["Key"].removeprefix(folder)]
            for upload in uploads:
                which: Any = {"Bucket": self._bucket, "Key": upload["Key"], "UploadId": upload["UploadId"]}
                with suppress(Refused):
                    self._ask("clear", prefix, partial(self._client.abort_multipart_upload, **which), ["NoSuchUpload"])
            if not (page.get("IsTruncated") and uploads):
                return

    def _pages(self, prefix: str, **options: Any) -> Iterator[Any]:
        options |= {"Bucket": self._bucket, "Prefix": self._root + as_folder(prefix)}
        while True:
            page = self._ask("list", prefix, lambda: self._client.list_objects_v2(**options))
            yield page
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _folder_names(self, prefix: str) -> set[str]:
        """Names the folders one level down. Servers that keep real folders list empty ones too."""
        pages = self._pages(prefix, Delimiter="/")
        return {entry["Prefix"].split("/")[-2] for page in pages for entry in page.get("CommonPrefixes", [])}

    def _files(self, prefix: str) -> Iterator[tuple[str, int]]:
        return ((key, entry["Size"]) for key, entry in self._entries(prefix))

    def _entries(self, prefix: str) -> Iterator[tuple[str, Any]]:
        for page in self._pages(prefix):
            for entry in page.get("Contents", []):
                # Consoles make such keys to stand for folders.
                if not entry["Key"].endswith("/"):
                    yield entry["Key"].removeprefix(self._root), entry

    def _delete(self, full_keys: Iterable[str]) -> None:
        def request() -> None:
            reply = self._client.delete_objects(Bucket=self._bucket, Delete={"Objects": batch, "Quiet": True})
            for error in reply.get("Errors", []):
                if error["Code"] not in ABSENT:
                    raise ClientError({"Error": {"Code": error["Code"]}}, "DeleteObjects")

        remaining = iter(full_keys)
        batch: Any
        while batch := [{"Key": key} for key in islice(remaining, 1000)]:
            self._ask("delete from", "", request)

    def _copy(self, files: Mapping[str, str], folder: str) -> None:
        with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
            builtins.list(pool.map(lambda name: self.copy(files[name], f"{folder}/{name}"), files))


def _set_read_timeout(model: Any, context: dict[str, Any], **_: Any) -> None:
    moves_a_file = model.name in ("CopyObject", "UploadPartCopy", "CompleteMultipartUpload")
    context["read_timeout"] = COPY_TIMEOUT if moves_a_file else READ_TIMEOUT
