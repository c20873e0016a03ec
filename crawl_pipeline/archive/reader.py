"""The one reader of the archive: where a capture's body lies, and reading records singly or in batches.

A revisit record has no body. That is in its original, a response record of an earlier wave.

A record that cannot be had raises `Missing` if its file is gone, and `Damaged` if the file ends too early or the
bytes are no longer a record. Any other `OwnFault` is a failure of the store or this machine, and says nothing of it.
"""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar

import msgspec
from isal import igzip_lib
from warcio.archiveiterator import ArchiveIterator
from warcio.recordloader import ArcWarcRecord

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net.content import StoredResponse, read_response
from crawl_pipeline.net.headers import Fields
from crawl_pipeline.storage.ledger.changes import Original
from crawl_pipeline.storage.store.base import Missing, Store
from crawl_pipeline.storage.wave import layout

if TYPE_CHECKING:  # the child process that parses pages has no use for Polars
    import polars as pl

#: Records this close share a request, since S3 sends about this much in the time that it takes to answer another.
MAX_GAP = 2**20
#: The most that one request reads, unless a single record is longer.
MAX_BATCH = 8 * 2**20

_CHUNK = 2**20
#: In a 304, these describe its own empty body (RFC 9111, 3.2).
_FRAMING = ("content-length", "content-encoding", "transfer-encoding", "content-range")

T = TypeVar("T")


class Damaged(OwnFault):
    """A record is not in its file as it was written."""


class Place(NamedTuple):
    """Where one record's gzip member lies in the store."""

    key: str
    offset: int
    length: int

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Place":
        """Takes the place from a row that `body_columns` or `with_bodies` has located."""
        return cls(row["key"], row["offset"], row["length"])


@dataclass(frozen=True)
class ArchiveReader:
    """Finds and reads the records of one wave, and the originals that its revisits point at.

    With a store alone, it serves any `Place` and any `Original`.
    """

    store: Store
    wave: str = ""
    keys: Mapping[str, str] = field(default_factory=dict)  #: of the wave's own files, by path in its folder
    waves: str = f"{layout.WAVES}/"  #: what the keys of published waves start with; empty if they are at the root

    def place_of(self, row: Mapping[str, Any]) -> Place:
        """Gives the record that a row of `outcomes` or `index` points at, which may be a revisit."""
        return Place(self.keys[row["warc_filename"]], row["warc_record_offset"], row["warc_record_length"])

    def body_of(self, row: Mapping[str, Any]) -> Place:
        """Gives the record that holds the body of a row of `index`, in whichever wave it is."""
        if row["original_wave"] is None:
            return self.place_of(row)
        key = self._key(row["original_wave"], row["original_filename"])
        return Place(key, row["original_offset"], row["original_length"])

    def place_of_original(self, original: Original) -> Place:
        return Place(self._key(original.wave, original.filename), original.offset, original.length)

    def body_columns(self) -> dict[str, "pl.Expr"]:
        """Locates the bodies of a frame of `index`, in columns named as the fields of `Place` and `Original`."""
        import polars as pl

        original_key = pl.concat_str(pl.lit(self.waves), "original_wave", pl.lit("/"), "original_filename")
        return {
            "key": pl.coalesce(original_key, pl.col("warc_filename").replace(self.keys)),
            "offset": pl.coalesce("original_offset", "warc_record_offset"),
            "length": pl.coalesce("original_length", "warc_record_length"),
            "wave": pl.coalesce("original_wave", pl.lit(self.wave)),
            "filename": pl.coalesce("original_filename", "warc_filename"),
            "record_id": pl.coalesce("original_record_id", "warc_record_id"),
            "time": pl.coalesce("original_time", "fetch_time").dt.epoch("us") / 1e6,
        }

    def with_bodies(self, outcomes: "pl.DataFrame", index: "pl.LazyFrame") -> "pl.DataFrame":
        """Adds the `Place` of each body to rows of `outcomes`, as three columns. They are null without a response."""
        import polars as pl

        own = ["warc_filename", "warc_record_offset"]
        revisits = outcomes.drop_nulls("revisit_of").select(own)
        originals = (
            index.filter(pl.col("warc_filename").is_in(revisits["warc_filename"].unique().to_list()))
            .select("warc_filename", pl.col("warc_record_offset").cast(pl.Int64), "^original_.*$")
            .join(revisits.lazy(), on=own, how="semi")
            .collect(engine="streaming")
        )
        body, rows = self.body_columns(), outcomes.join(originals, on=own, how="left", maintain_order="left")
        return rows.select(*outcomes.columns, **{name: body[name] for name in Place._fields})

    def response(self, row: Mapping[str, Any]) -> StoredResponse:
        """Reads a row of `index` with its revisit resolved: the original's body, and for a 304 its status too."""
        own = self.read(self.place_of(row)).response()
        if row["original_wave"] is None:
            return own
        return resolved(own, self.read(self.body_of(row)).response())

    def read(self, place: Place) -> "Record":
        ((_, record),) = self.read_many([place], lambda place: place)
        return record

    def read_many(
        self, items: Iterable[T], place_of: Callable[[T], Place], limit: int | None = None
    ) -> Iterator[tuple[T, "Record"]]:
        """Yields each item with its record, in the order given, holding one batch in memory.

        Neighbours share a request, so sort the items by place. Only the first `limit` bytes of a member are read.
        A record that cannot be had raises when it is used, so the caller can count it and go on.
        """
        for span, batch in _batches(items, place_of, limit):
            location, data = self.store.location(span.key), b""
            fault: Missing | Damaged = Damaged(f"{location} is shorter than its index says. Restore it from a backup.")
            try:
                data = b"".join(self.store.read(*span))
            except Missing as missing:
                fault = missing
            for item, place, length in batch:
                member = data[place.offset - span.offset : place.offset - span.offset + length]
                yield item, Record(location, place, member, fault if len(member) < length else None)

    def _key(self, wave: str, filename: str) -> str:
        return f"{self.waves}{wave}/{filename}"


@dataclass(frozen=True, slots=True)
class Record:
    """One WARC record as it came from the store. Each method may raise `Missing` or `Damaged`."""

    location: str  #: of its file
    place: Place
    _member: bytes = field(repr=False)
    fault: Missing | Damaged | None  #: why the store did not give its bytes

    def member(self) -> bytes:
        """Returns the gzip member. Its checksum is tested, unless a limit has cut it."""
        if self.fault:
            raise self.fault.with_traceback(None)
        if len(self._member) == self.place.length:
            with self._parsing():
                _check_gzip(self._member)
        return self._member

    @contextmanager
    def open(self) -> Iterator[ArcWarcRecord]:
        """Gives warcio's view of it. An error inside the block is taken for damage."""
        with self._parsing():
            yield next(iter(records_in(io.BytesIO(self.member()))))

    def block(self) -> bytes:
        with self.open() as record:
            return b"".join(block_of(record))

    def response(self) -> StoredResponse:
        """Reads the block with the parser that fetched it. That of a revisit record has no body."""
        with self.open() as record:
            return read_response(block_of(record))

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except OwnFault:
            raise
        except Exception as error:  # warcio and the decompressors have many ways to say so
            where = f"The record at offset {self.place.offset} of {self.location}"
            raise Damaged(f"{where} is damaged. Restore the file from a backup.") from error


def resolved(revisit: StoredResponse, original: StoredResponse) -> StoredResponse:
    """Gives a revisit its original's body. A 304 freshens the original's head, and any other replaces it."""
    if revisit.status != 304:
        return msgspec.structs.replace(original, status=revisit.status, headers=revisit.headers)
    sent = Fields.of((name, value) for name, value in revisit.headers if name.lower() not in _FRAMING)
    return msgspec.structs.replace(original, headers=Fields(inherited_headers(original.headers, sent).text + sent.text))


def inherited_headers(original: Fields, sent: Fields) -> Fields:
    """Returns the original's headers that a 304 takes over: those that it did not send itself (RFC 9111, 3.2)."""
    replaced = {name.lower() for name, _ in sent}
    return Fields.of((name, value) for name, value in original if name.lower() not in replaced)


def records_in(file: BinaryIO) -> ArchiveIterator:
    """Iterates over a whole WARC file, leaving the blocks unparsed."""
    return ArchiveIterator(file, no_record_parse=True)


def block_of(record: ArcWarcRecord) -> Iterator[bytes]:
    return iter(partial(record.raw_stream.read, _CHUNK), b"")


def _batches(
    items: Iterable[T], place_of: Callable[[T], Place], limit: int | None
) -> Iterator[tuple[Place, list[tuple[T, Place, int]]]]:
    """Yields the span of each request, and its items with their places and the lengths to read."""
    batch: list[tuple[T, Place, int]] = []
    key, start, end = "", 0, 0
    for item in items:
        place = place_of(item)
        length = min(place.length, limit or place.length)
        is_near = place.key == key and start <= place.offset <= min(end + MAX_GAP, start + MAX_BATCH - length)
        if not is_near:
            if batch:
                yield Place(key, start, end - start), batch
            batch, key, start, end = [], place.key, place.offset, place.offset
        batch.append((item, place, length))
        end = max(end, place.offset + length)
    if batch:
        yield Place(key, start, end - start), batch


def _check_gzip(member: bytes) -> None:
    """Raises unless the member is whole. warcio would end the block at the damage, and give no sign."""
    unpacker = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
    unpacker.decompress(member, _CHUNK)
    while not unpacker.eof:
        if not unpacker.decompress(b"", _CHUNK) and not unpacker.eof:
            raise EOFError("the gzip member has no end")
