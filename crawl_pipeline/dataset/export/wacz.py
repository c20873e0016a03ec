"""A wave as one WACZ 1.1.1 file, which replays by itself."""

import gzip
import hashlib
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
from polars import col

from crawl_pipeline.archive.cdxj import cdxj_lines, sorted_lines
from crawl_pipeline.archive.writer import write_warcinfo
from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.outcomes import State
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.storage.store.base import Missing, Store, Writer
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import Manifest, read_manifest
from crawl_pipeline.tables.wave_files import WaveFiles

_STATUS = col("fetch_status")
_FAILED = (_STATUS >= 400) | col("content_truncated").is_in(["time", "disconnect"]).fill_null(False)
# pywb answers a 304 revisit with an empty 304, and reads any other with the revisit's framing but the original's
# bytes, which may be chunked differently. So the line of such a revisit points straight at the original.
_AS_ORIGINAL = col("original_wave").is_not_null() & ((_STATUS == 304) | _STATUS.is_between(200, 299))

_LINES_PER_BLOCK = 3000
_INDEX = "index.cdx.gz"


def write_wacz(store: Store, manifest: Manifest, file: BinaryIO, scratch: Path) -> None:
    """Packs the wave's WARC files, the originals of its revisits, an index and a list of pages."""
    if not manifest.paths("warc"):
        raise BadInput(f"Nothing answered in wave {manifest.wave}, so it has no archive to export.")
    files, created = WaveFiles.published(store, manifest), datetime.now(UTC)
    with zipfile.ZipFile(file, "w") as archive:
        package = _Package(archive, created)
        for warc in (listed for listed in manifest.files if listed.path.startswith("warc/")):
            key = files.keys[warc.path]
            if package.add(f"archive/{warc.path.removeprefix('warc/')}", store.read(key)) != warc.sha256:
                raise OwnFault(f"{store.location(key)} is not as the manifest says. Restore it from a backup.")
        lines = sorted_lines(chain(_own_lines(files), _add_originals(package, files, manifest)), scratch)
        # The originals are copied while the lines are being sorted, and a ZIP file takes one member at a time.
        _add_index(package, chain(list(islice(lines, 1)), lines))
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

    def __init__(self, archive: zipfile.ZipFile, created: datetime) -> None:
        self._archive, self._created = archive, created
        self.resources: list[dict[str, Any]] = []

    @contextmanager
    def member(self, path: str) -> Iterator[Writer]:
        entry = zipfile.ZipInfo(path, self._created.timetuple()[:6])
        entry.external_attr = 0o644 << 16
        with self._archive.open(entry, "w", force_zip64=True) as file:
            writer = Writer(lambda data: file.writelines([data]))
            yield writer
        writer.file = writer.describe(path)
        name, digest = path.rpartition("/")[2].lower(), f"sha256:{writer.file.sha256}"
        self.resources.append({"name": name, "path": path, "type": "file", "hash": digest, "bytes": writer.size})

    def add(self, path: str, chunks: Iterable[bytes]) -> str:
        with self.member(path) as writer:
            for chunk in chunks:
                writer.write(chunk)
        return writer.file.sha256


def _own_lines(files: WaveFiles) -> Iterator[pl.Series]:
    """Yields the wave's index lines. Replay takes the capture nearest in time, so a mended failure is left out."""
    index = files.scan("index")
    mended = index.filter(~_FAILED).select("url").join(index.filter(_FAILED).select("url"), on="url", how="semi")
    urls = mended.collect(engine="streaming").to_series().implode()
    for part in files.parts("index"):
        yield cdxj_lines(part.remove(_AS_ORIGINAL | _FAILED & col("url").is_in(urls)).collect())


def _add_originals(package: _Package, files: WaveFiles, manifest: Manifest) -> Iterator[pl.Series]:
    """Adds a WARC file for each earlier wave that revisit records point into, and yields its index lines."""
    by_wave = _wanted_originals(files).sort("wave").partition_by("wave", as_dict=True)
    for number, ((wave,), wanted) in enumerate(by_wave.items()):
        name = f"originals-{number:05d}.warc.gz"
        about = {"format": "WARC File Format 1.1", "isPartOf": f"{manifest.study}/{wave}"}
        with package.member(f"archive/{name}") as warc:
            write_warcinfo(warc.write, name, manifest.finished_at.timestamp(), about)
            yield from _copy_originals(files, wave, wanted, name, partial(_append, warc))


def _wanted_originals(files: WaveFiles) -> pl.DataFrame:
    """Gives a row for each revisit record: where its original is, and when it was seen again."""
    revisits, body = files.scan("index").drop_nulls("original_wave"), files.archive.body_columns()
    place = {"wave": body["wave"], "filename": body["filename"].cast(pl.Categorical), "offset": body["offset"]}
    return revisits.select(**place, seen=pl.when(_AS_ORIGINAL).then("fetch_time")).collect()


def _copy_originals(
    files: WaveFiles, wave: str, wanted: pl.DataFrame, name: str, write: Callable[[bytes], int]
) -> Iterator[pl.Series]:
    """Copies the `wanted` records of an earlier wave into the WARC file `name`. `write` says where each went."""
    store = files.store
    if (manifest := read_manifest(store, wave)) is None:
        raise Missing.at(store.location(layout.manifest(wave)))
    earlier, resolved = WaveFiles.published(store, manifest), 0
    for part in earlier.parts("index"):
        rows = part.with_columns(offset=col("warc_record_offset").cast(pl.Int64)).collect()
        for (path,), of_file in rows.partition_by("warc_filename", as_dict=True).items():
            revisits = wanted.filter(filename=path).select("offset", "seen")
            needed = of_file.join(revisits, on="offset", how="semi").sort("offset")
            records = earlier.archive.read_many(needed.iter_rows(named=True), earlier.archive.place_of)
            offsets = pl.Series([write(record.member()) for _, record in records], dtype=pl.Int64)
            copies = needed.with_columns(warc_filename=pl.lit(name), warc_record_offset=offsets)
            again = copies.join(revisits, on="offset")
            resolved += again.height
            yield cdxj_lines(copies)
            yield cdxj_lines(again.drop_nulls("seen").with_columns(fetch_time="seen"))
    if resolved != wanted.height:
        raise OwnFault(f"Wave {files.wave} refers to records that wave {wave} does not have. `verify` names the files.")


def _append(file: Writer, data: bytes) -> int:
    offset = file.size
    file.write(data)
    return offset


def _add_index(package: _Package, lines: Iterator[bytes]) -> None:
    """Adds the index in gzip blocks, with a list of where each starts, so that a reader need not load it all."""
    blocks = [f"!meta 0 {json.dumps({'format': 'cdxj-gzip-1.0', 'filename': _INDEX})}\n".encode()]
    with package.member(f"indexes/{_INDEX}") as index:
        while block := list(islice(lines, _LINES_PER_BLOCK)):
            data = gzip.compress(b"".join(block), 6, mtime=0)
            digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
            place = json.dumps({"offset": _append(index, data), "length": len(data), "digest": digest})
            blocks.append(b" ".join([*block[0].split(b" ", 2)[:2], place.encode()]) + b"\n")
    package.add("indexes/index.idx", blocks)


def _pages(files: WaveFiles) -> Iterator[bytes]:
    """Lists the seeds, pages and files that were reached."""
    yield b'{"format": "json-pages-1.0", "id": "pages", "title": "All Pages"}\n'
    shown = [Kind.SEED.value, Kind.PAGE.value, Kind.FILE.value]
    for part in files.parts("outcomes"):
        reached = part.filter(col("kind").is_in(shown), state=State.DONE.value).select(
            id=col("url_id").cast(pl.String), url="final_url", ts=col("fetched_at").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
        )
        reached = reached.unique(["url", "ts"], keep="first", maintain_order=True)  # several may share a capture
        titles = pl.LazyFrame(schema={"url": pl.String, "title": pl.String})
        if files.has("pages"):
            titles = files.scan("pages").select("url", "title").join(reached, on="url", how="semi").unique("url")
        titled = reached.join(titles, on="url", how="left", maintain_order="left")
        yield titled.with_columns(title=pl.coalesce("title", "url")).collect(engine="streaming").write_ndjson().encode()
