"""Builds the store that a study names."""

from pathlib import Path
from typing import Any

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.study.settings import StudySettings

#: Seconds of silence after which a request to S3 is given up and tried again.
CONNECT_TIMEOUT = 8.0
READ_TIMEOUT = 20.0
#: The same for requests that have the server move a whole file before it answers.
COPY_TIMEOUT = 180.0


def open_store(study: StudySettings) -> Store:
    """The store at `<store>/<name>/`. Nothing is read or written yet."""
    if not study.store.startswith("s3://"):
        return LocalStore(Path(study.store) / study.name)

    # These take seconds to import, which a study on disk should not pay.
    import boto3
    from botocore.exceptions import BotoCoreError
    from dagster_aws.s3 import S3Resource

    from crawl_pipeline.storage.store.s3 import S3Store
    from crawl_pipeline.storage.store.s3_requests import explain

    bucket, _, prefix = f"{study.store.removeprefix('s3://')}/{study.name}".partition("/")
    try:
        # boto can bound its retries only by their number, so the store does its own, bounded by time.
        client = S3Resource(max_attempts=0).get_client()
    except BotoCoreError as error:
        raise OwnFault(f"Cannot open {study.store}: {explain(error)}") from None
    except ValueError:
        raise OwnFault(
            f"Cannot open {study.store}: the S3 endpoint is not a URL. "
            "Set AWS_ENDPOINT_URL to one like https://s3.example.org, or unset it."
        ) from None
    # dagster-aws has no setting for timeouts, and boto's minute for each address would hide an outage for too long.
    client._endpoint.http_session._timeout = CONNECT_TIMEOUT
    client.meta.events.register("before-call.s3", _set_read_timeout)
    return S3Store(client, bucket, prefix, credentials=lambda: boto3.Session().get_credentials())


def _set_read_timeout(model: Any, context: dict[str, Any], **_: Any) -> None:
    moves_a_file = model.name in ("CopyObject", "UploadPartCopy", "CompleteMultipartUpload")
    context["read_timeout"] = COPY_TIMEOUT if moves_a_file else READ_TIMEOUT
