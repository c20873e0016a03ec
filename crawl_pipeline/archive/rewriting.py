"""Copying a WARC file with some of its records' heads changed. Bodies stay as they are, and so do their digests."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from warcio.recordloader import ArcWarcRecord

from crawl_pipeline.archive.reader import block_of, records_in
from crawl_pipeline.archive.writer import write_record
from crawl_pipeline.net.content import Body
from crawl_pipeline.storage.store.base import CHUNK, Writer

#: Given a record's type and the start of its block, up to the first empty line.
EditHead = Callable[[str, bytes], bytes]

_HEAD = re.compile(rb".*?(?:\n\r?\n|\Z)", re.DOTALL)
_LONGEST_HEAD = 2**20
_MADE_ANEW = ("warc-type", "warc-record-id", "warc-block-digest", "content-length")


class Moved(NamedTuple):
    """Where a record was, and where its copy is."""

    was_at: int
    offset: int
    length: int


def copy_records(file: Path, target: Writer, edit: EditHead, scratch: Path) -> Iterator[Moved]:
    with file.open("rb") as parsed, file.open("rb") as raw:
        records = records_in(parsed)
        for record in records:
            offset, is_rewritten = target.size, _rewrite(record, target, edit, scratch)
            was_at = raw.seek(records.get_record_offset())
            left = 0 if is_rewritten else records.get_record_length()
            while left:
                left -= target.write(raw.read(min(left, CHUNK)))
            yield Moved(was_at, offset, target.size - offset)


def _rewrite(record: ArcWarcRecord, target: Writer, edit: EditHead, scratch: Path) -> bool:
    """Writes the record anew if the edit changes it."""
    start = record.raw_stream.read(_LONGEST_HEAD)
    head = next(_HEAD.finditer(start))[0]
    if (edited := edit(record.rec_type, head)) == head:
        return False
    body = Body(scratch)
    body.write(start[len(head) :])
    for chunk in block_of(record):
        body.write(chunk)
    kept = (f"{name}: {value}\r\n" for name, value in record.rec_headers.headers if name.lower() not in _MADE_ANEW)
    write_record(target.write, record.rec_type, record.rec_headers["WARC-Record-ID"], "".join(kept), edited, body)
    return True
