"""A wave as one WACZ 1.1.1 file, which replays by itself.

Its index has no line for a revisit record, since neither pywb nor ReplayWeb.page can replay a 304. The original is
copied in and listed instead, under its own time: ReplayWeb.page refuses a record whose line gives another.
"""

import gzip
import hashlib
import io
import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import polars as pl
from polars import col

from crawl_pipeline.archive.cdxj import cdxj_lines, sorted_lines, under_both_keys
from crawl_pipeline.archive.writer import write_warcinfo
from crawl_pipeline.dataset.captures import HAS_CAPTURE
from crawl_pipeline.dataset.originals import IS_REVISIT, copy_originals, wanted_originals
from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.storage.store.base import Missing, Store, Writer
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import Manifest, read_manifest
from crawl_pipeline.tables.wave_files import ORIGINALS, WaveFiles

_FAILED = (col("fetch_status") >= 400) | col("content_truncated").is_in(["time", "disconnect"]).fill_null(False)
#: How well a record shows its URL: content is better than a redirect, and that is better than a failure.
_WORTH = pl.when(_FAILED).then(0).when(IS_REVISIT | (col("fetch_status") < 300)).then(2).otherwise(1)

_LINES_PER_BLOCK = 3000
_INDEX = "index.cdx.gz"
_CHUNK = 2**20


def write_wacz(store: Store, manifest: Manifest, file: BinaryIO, scratch: Path) -> None:
    """Packs the wave's WARC files, the originals of its revisits, an index and a list of pages."""
    files, created = WaveFiles.published(store, manifest), datetime.now(UTC)
    files.need_archive("export")
    if not manifest.paths("warc"):
        raise BadInput(f"Nothing answered in wave {manifest.wave}, so it has no archive to export.")
    taken_over = {path for part in files.parts(ORIGINALS) for path in _warc_files_of(part)}  # copied as originals
    with zipfile.ZipFile(file, "w") as archive:
        package = _Package(archive, created, scratch)
        for warc in (each for each in manifest.files if each.path.startswith("warc/") and each.path not in taken_over):
            key = files.keys[warc.path]
            if package.add(f"archive/{warc.path.removeprefix('warc/')}", store.read(key), warc.size) != warc.sha256:
                raise OwnFault(f"{store.location(key)} is not as the manifest says. Restore it from a backup.")
        records = chain(_own_records(files), _add_originals(package, files, manifest))
        if files.scan("index").select(pl.len()).collect().item() > _LINES_PER_BLOCK:  # a lone block is always found
            records = chain.from_iterable(map(under_both_keys, records))
        _add_index(package, sorted_lines(map(cdxj_lines, records), scratch))
        package.add("pages/pages.jsonl", _pages(files))
        description = {
            "profile": "data-package",
            "wacz_version": "1.1.1",
            "title": f"{manifest.study}, wave {manifest.wave}",
            "created": f"{created:%Y-%m-%dT%H:%M:%SZ}",
            "software": f"crawl-pipeline {version('crawl-pipeline')}",
            "resources": package.resources,
        }
        digest = package.add("datapackage.json", [json.dumps(description, indent=1).encode()])
        signed = {"path": "datapackage.json", "hash": f"sha256:{digest}"}
        package.add("datapackage-digest.json", [json.dumps(signed).encode()])


class _Package:
    """A ZIP file that lists what is put in it. Nothing is deflated, since readers fetch ranges of it."""

    def __init__(self, archive: zipfile.ZipFile, created: datetime, scratch: Path) -> None:
        self._archive, self._created, self._scratch = archive, created, scratch
        self.resources: list[dict[str, Any]] = []

    @contextmanager
    def member(self, path: str, size: int) -> Iterator[Writer]:
        """Opens a member of a known size.

        Its own header has a ZIP64 field only if its entry in the directory will have one. Where that entry has none,
        ReplayWeb.page takes the data to start right after the name.
        """
        entry = zipfile.ZipInfo(path, self._created.timetuple()[:6])
        entry.external_attr = 0o644 << 16
        with self._archive.open(entry, "w", force_zip64=size > zipfile.ZIP64_LIMIT) as file:
            writer = Writer(lambda data: file.writelines([data]))
            yield writer
        writer.file = writer.describe(path)
        name, digest = path.rpartition("/")[2].lower(), f"sha256:{writer.file.sha256}"
        self.resources.append({"name": name, "path": path, "type": "file", "hash": digest, "bytes": writer.size})

    def add(self, path: str, chunks: Iterable[bytes], size: int | None = None) -> str:
        """Adds a member, and returns its SHA-256. Without a size, it is first gathered on disk to learn that."""
        if size is None:
            with TemporaryFile(dir=self._scratch) as draft:
                size = sum(map(draft.write, chunks))
                draft.seek(0)
                return self.add(path, iter(partial(draft.read, _CHUNK), b""), size)
        with self.member(path, size) as writer:
            for chunk in chunks:
                writer.write(chunk)
        return writer.file.sha256


def _own_records(files: WaveFiles) -> Iterator[pl.DataFrame]:
    """Yields the wave's rows of `index`. Replay takes a URL's record nearest in time, so only its best ones stay."""
    index = files.scan("index").select("url", worth=_WORTH)
    doubtful = index.join(index.filter(col("worth") < 2), on="url", how="semi").group_by("url")
    mixed = doubtful.agg(best=col("worth").max(), worst=col("worth").min()).filter(col("best") > col("worst"))
    best = mixed.select("url", "best").collect(engine="streaming").lazy()
    for part in files.parts("index"):
        yield part.join(best, on="url", how="left").remove(IS_REVISIT | (col("best") > _WORTH)).collect()


def _add_originals(package: _Package, files: WaveFiles, manifest: Manifest) -> Iterator[pl.DataFrame]:
    """Adds a WARC file for each wave that revisit records point into, and yields its rows of `index`."""
    by_wave = wanted_originals(files).sort("original_wave").partition_by("original_wave", as_dict=True)
    for number, ((wave,), wanted) in enumerate(by_wave.items()):
        if (holder := read_manifest(files.store, wave)) is None:
            raise Missing.at(files.store.location(layout.manifest(wave)))
        name, warcinfo = f"originals-{number:05d}.warc.gz", io.BytesIO()
        about = {"format": "WARC File Format 1.1", "isPartOf": f"{manifest.study}/{wave}"}
        write_warcinfo(warcinfo.write, name, manifest.finished_at.timestamp(), about)
        with package.member(f"archive/{name}", warcinfo.tell() + int(wanted["original_length"].sum())) as warc:
            warc.write(warcinfo.getvalue())
            for rows in copy_originals(WaveFiles.published(files.store, holder), wanted, warc):
                yield rows.with_columns(warc_filename=pl.lit(name), warc_record_offset="copied_to")


def _add_index(package: _Package, lines: Iterator[bytes]) -> None:
    """Adds the index in gzip blocks, with a list of where each starts, so that a reader need not load it all."""
    starts = [f"!meta 0 {json.dumps({'format': 'cdxj-gzip-1.0', 'filename': _INDEX})}\n".encode()]

    def blocks() -> Iterator[bytes]:
        offset = 0
        while block := list(islice(lines, _LINES_PER_BLOCK)):
            data = gzip.compress(b"".join(block), 6, mtime=0)
            place = {"offset": offset, "length": len(data), "digest": f"sha256:{hashlib.sha256(data).hexdigest()}"}
            starts.append(b" ".join([*block[0].split(b" ", 2)[:2], json.dumps(place).encode()]) + b"\n")
            offset += len(data)
            yield data

    package.add(f"indexes/{_INDEX}", blocks())
    package.add("indexes/index.idx", starts)


def _pages(files: WaveFiles) -> Iterator[bytes]:
    """Lists the seeds, pages and files that were reached, each with the time of its line in the index."""
    yield b'{"format": "json-pages-1.0", "id": "pages", "title": "All Pages"}\n'
    shown, place = [Kind.SEED.value, Kind.PAGE.value, Kind.FILE.value], ["warc_filename", "warc_record_offset"]
    revisits = files.scan("index").filter(IS_REVISIT).select(*place, "original_time")
    for part in files.parts("outcomes"):
        reached = part.filter(col("kind").is_in(shown), HAS_CAPTURE)
        in_shard = revisits.filter(col("warc_filename").is_in(_warc_files_of(reached)))
        reached = reached.join(in_shard, on=place, how="left", maintain_order="left").select(
            id=col("url_id").cast(pl.String),
            url="final_url",
            ts=pl.coalesce("original_time", "fetched_at").dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        )
        reached = reached.unique(["url", "ts"], keep="first", maintain_order=True)  # several may share a capture
        titles = pl.LazyFrame(schema={"url": pl.String, "title": pl.String})
        if files.has("pages"):
            titles = files.scan("pages").select("url", "title").join(reached, on="url", how="semi").unique("url")
        titled = reached.join(titles, on="url", how="left", maintain_order="left")
        yield titled.with_columns(title=pl.coalesce("title", "url")).collect(engine="streaming").write_ndjson().encode()


def _warc_files_of(outcomes: pl.LazyFrame) -> list[str]:
    return outcomes.select(col("warc_filename").unique()).collect().to_series().to_list()
