"""The version of everything that is stored, and reading it back safely."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.storage.store.base import Store

FORMAT_VERSION = 2
#: The `format_version` of the JSON that commands print and webhooks send, which does not follow that of the store.
MESSAGE_VERSION = 1


class DamagedRecord(OwnFault):
    """A record is in the store, but is not as it was written."""


class Versioned(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION


V = TypeVar("V", bound=Versioned)


def check_version(version: int, where: str) -> None:
    if version > FORMAT_VERSION:
        raise BadInput(
            f"{where} has format version {version}, and this release knows only up to {FORMAT_VERSION}. "
            "Upgrade crawl-pipeline."
        )


def encode(record: Versioned | dict[str, Any]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(_in_todays_format(record)), indent=1) + b"\n"


def _in_todays_format(record: Versioned | dict[str, Any]) -> Versioned | dict[str, Any]:
    """Stamps a record that an older release began, since it may now hold what that one would misread."""
    return record if isinstance(record, dict) else msgspec.structs.replace(record, format_version=FORMAT_VERSION)


def decode(data: bytes, kind: type[V], where: str) -> V:
    with _parsing(where):
        check_version(msgspec.json.decode(data, type=Versioned).format_version, where)
        return msgspec.json.decode(data, type=kind)


def encode_checked(record: Versioned) -> bytes:
    """Encodes a record with a checksum of its fields. Release 1.0 wrote none."""
    fields = msgspec.json.decode(msgspec.json.encode(_in_todays_format(record)))
    return encode(fields | {"checksum": fingerprint(fields)})


def decode_checked(data: bytes, kind: type[V], where: str) -> V:
    record = decode(data, kind, where)
    with _parsing(where):
        fields = msgspec.json.decode(data)
    if "checksum" in fields and fields.pop("checksum") != fingerprint(fields):
        raise DamagedRecord(f"{where} is damaged (its checksum is wrong). Restore it from a backup.")
    return record


def load(store: Store, key: str, kind: type[V]) -> V | None:
    data = store.get(key)
    return None if data is None else decode(data, kind, store.location(key))


def fingerprint(value: object) -> str:
    """Returns the SHA-256 of a value's JSON, whatever the order of its keys."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


@contextmanager
def _parsing(where: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedRecord(f"{where} is damaged ({error}). Restore it from a backup.") from None
