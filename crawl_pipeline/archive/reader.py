"""Reading WARC records back, with warcio for the record and our own parser for the response in it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

from warcio.archiveiterator import ArchiveIterator
from warcio.recordloader import ArcWarcRecord

from crawl_pipeline.net.content import StoredResponse, read_response
from crawl_pipeline.storage.store.base import Store


def records_in(file: BinaryIO) -> ArchiveIterator:
    return ArchiveIterator(file, no_record_parse=True)


def block_of(record: ArcWarcRecord) -> Iterator[bytes]:
    return iter(partial(record.raw_stream.read, 1 << 20), b"")


@contextmanager
def record_at(store: Store, key: str, offset: int, length: int) -> Iterator[ArcWarcRecord]:
    yield next(iter(records_in(io.BytesIO(b"".join(store.read(key, offset, length))))))


def response_at(store: Store, key: str, offset: int, length: int) -> StoredResponse:
    """The response or revisit record that a row of `index` or `outcomes` points at."""
    with record_at(store, key, offset, length) as record:
        return read_response(block_of(record))
