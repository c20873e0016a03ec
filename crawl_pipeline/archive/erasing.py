"""Taking records out of a WARC file. Filler of the same length takes their place, so that no other record moves."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from crawl_pipeline.archive.reader import records_in
from crawl_pipeline.archive.writer import LONGEST_FILLER, filler
from crawl_pipeline.storage.store.base import CHUNK

#: A run of bytes in a file.
Span = range


def spans_of(file: Path, is_unwanted: Callable[[str], bool]) -> list[Span]:
    """Finds the runs of records, of whatever type, whose target is unwanted. The file must be whole."""
    spans: list[Span] = []
    with file.open("rb") as stream:
        records = records_in(stream)
        for record in records:
            target = record.rec_headers.get_header("WARC-Target-URI", "").removeprefix("urn:screenshot:")
            if target and is_unwanted(target):
                start = records.get_record_offset()
                end = start + records.get_record_length()
                spans.append(Span(spans.pop().start if spans and spans[-1].stop == start else start, end))
    return spans


def without(file: Path, spans: Iterable[Span]) -> Iterator[bytes]:
    """Yields the file's bytes, with filler in the spans."""
    size, now = file.stat().st_size, time.time()
    with file.open("rb") as stream:
        for span in (*spans, Span(size, size)):
            while stream.tell() < span.start:
                yield stream.read(min(span.start - stream.tell(), CHUNK))
            pieces = -(-len(span) // LONGEST_FILLER)
            yield from (filler(len(span[piece::pieces]), now) for piece in range(pieces))
            stream.seek(span.stop)
