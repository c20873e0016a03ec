"""Checking a finished wave: its checksums, and that its tables and WARC files agree."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from crawl_pipeline.archive.reader import Damaged, Place, Record, block_of, records_in
from crawl_pipeline.archive.writer import base32
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net.content import read_response
from crawl_pipeline.report.attrition import height, read_attrition, tally
from crawl_pipeline.report.counts import IS_SEED
from crawl_pipeline.storage.store.base import MANIFEST, Missing, Store, digest_of
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import ListedFile, Manifest
from crawl_pipeline.tables.schemas import TABLES
from crawl_pipeline.tables.wave_files import WaveFiles

_PLACE = ["warc_filename", "warc_record_offset", "warc_record_length"]
_MOST_PER_FILE = 5


class Problem(NamedTuple):
    """Something that is wrong with one of a wave's files or tables."""

    path: str  #: in the wave's folder
    what: str


def verify_wave(store: Store, manifest: Manifest) -> list[Problem]:
    """Reads every file of a wave, and the originals that it points at. A sound wave has no problems."""
    problems = list(_check_files(store, manifest))
    files = WaveFiles.published(store, manifest)
    problems += _check_tables(files, skip={problem.path for problem in problems})
    bad = {problem.path for problem in problems}
    if any(file.path in bad and file.path.endswith(".parquet") for file in manifest.files):
        return problems  # the checks below would only trip over the same damage
    problems += check_seeds(files, manifest.seeds.rows) + check_pointers(files)
    problems += _check_connections(files)
    problems += _check_totals(files, manifest, skip=bad)
    for path in manifest.paths("warc"):
        if path not in bad:
            problems += _check_records(files, path)[:_MOST_PER_FILE]
    return problems if files.is_pruned else problems + list(_check_originals(files))


@contextmanager
def checked_copy(store: Store, folder: str, file: ListedFile, scratch: Path) -> Iterator[Path]:
    """Gives a listed file to make a new one from, unless it is damaged: a new checksum must not vouch for that."""
    with store.local_copy(key := f"{folder}/{file.path}", scratch) as copy:
        if digest_of(copy) != file.sha256:
            raise OwnFault(f"{store.location(key)} is damaged. Restore it from a backup first.")
        yield copy


def check_seeds(files: WaveFiles, rows: int) -> list[Problem]:
    """Checks that every seed row has exactly one outcome, and every outcome its attempts."""
    outcomes = files.scan("outcomes")
    seed_rows = outcomes.filter(kind="seed").select("seed_row").collect().to_series()
    problems = []
    if not seed_rows.len() == seed_rows.n_unique() == rows == seed_rows.max():
        problems.append(Problem("outcomes", f"{seed_rows.n_unique()} of {rows} seeds have {seed_rows.len()} outcomes"))
    counted = outcomes.select(pl.col("attempts").cast(pl.Int64).sum()).collect().item()
    if counted != (listed := height(files.scan("attempts"))):
        problems.append(Problem("attempts", f"{listed} rows, but the outcomes count {counted} attempts"))
    return problems


def check_pointers(files: WaveFiles) -> list[Problem]:
    """Checks that each outcome points at an indexed record of its final URL, in a file that the wave has."""
    problems = []
    index, outcomes = files.scan("index"), files.outcomes()
    named = pl.concat([index.select("warc_filename"), outcomes.select("warc_filename")]).drop_nulls().unique()
    for path in named.collect(engine="streaming").to_series().sort():
        if path not in files.keys and not files.is_pruned:
            problems.append(Problem(path, "rows point at it, but the manifest does not list it"))
        records = index.filter(warc_filename=path).select(
            pl.col(_PLACE[1:]).cast(pl.Int64), "content_digest", final_url="url"
        )
        same = records.collect_schema().names()
        fetched = pl.col("final_url").str.replace("#.*", "")  # a route's record is that of its document
        if lost := height(
            outcomes.filter(warc_filename=path).with_columns(fetched).select(same).join(records, on=same, how="anti")
        ):
            problems.append(Problem(path, f"{lost} outcomes point at records that are not in the index"))
    if lost := height(outcomes.filter(pl.col("warc_filename").is_null(), state="done", forgotten=False)):
        problems.append(Problem("outcomes", f"{lost} URLs are done, but have no record"))
    return problems


def _check_connections(files: WaveFiles) -> Iterator[Problem]:
    """Checks that joins to `hops`, `certificates` and `dns` neither lose nor multiply rows, if the wave has them."""
    if files.has("hops"):
        hops, key = files.scan("hops"), ["url_id", "hop"]
        if repeats := _repeats(hops, *key):
            yield Problem("hops", f"{repeats} rows repeat a hop")
        responses = files.scan("headers").filter(position=0).select(*key, "status")
        if lost := height(responses.join(hops, on=[*key, "status"], how="anti")):
            yield Problem("hops", f"{lost} responses in `headers` have no row")
    if files.has("hops") and files.has("certificates"):
        sent = files.scan("hops").select(sha256=pl.col("chain").explode()).drop_nulls().unique()
        if lost := height(sent.join(files.scan("certificates"), on="sha256", how="anti")):
            yield Problem("certificates", f"{lost} that a chain in `hops` names have no row")
        if repeats := _repeats(files.scan("certificates"), "sha256"):
            yield Problem("certificates", f"{repeats} rows repeat a certificate")
    stored = (part.select("sha256", "der").drop_nulls().collect() for part in files.parts("certificates"))
    if wrong := sum(hashlib.sha256(der).hexdigest() != digest for part in stored for digest, der in part.iter_rows()):
        yield Problem("certificates", f"{wrong} rows have a `sha256` that is not that of their `der`")
    if files.has("dns") and (repeats := _repeats(files.scan("dns"), "host", "name", "type", "value")):
        yield Problem("dns", f"{repeats} rows repeat a record")


def _repeats(rows: pl.LazyFrame, *key: str) -> int:
    return height(rows) - height(rows.select(key).unique())


def _check_files(store: Store, manifest: Manifest) -> Iterator[Problem]:
    folder = layout.published(manifest.wave)
    sizes = {key.removeprefix(f"{folder}/"): size for key, size in store.list(folder)}
    for file in manifest.files:
        size, digest = sizes.pop(file.path, None), hashlib.sha256()
        if size != file.size:
            yield Problem(file.path, "missing" if size is None else f"{size} bytes, but the manifest says {file.size}")
            continue
        for chunk in store.read(f"{folder}/{file.path}"):
            digest.update(chunk)
        if digest.hexdigest() != file.sha256:
            yield Problem(file.path, "its SHA-256 is not the one in the manifest")
    yield from (Problem(path, "not in the manifest") for path in sizes if path != MANIFEST)


def _check_tables(files: WaveFiles, skip: set[str]) -> Iterator[Problem]:
    for path, key in files.keys.items():
        if (table := TABLES.get(path.partition("/")[0])) is None or path in skip:
            continue
        try:
            WaveFiles(files.store, files.wave, {path: key}).scan(table.name).collect_schema()
        except pl.exceptions.PolarsError as error:
            yield Problem(path, f"not readable as Parquet: {str(error).splitlines()[0]}")


def _check_totals(files: WaveFiles, manifest: Manifest, skip: set[str]) -> Iterator[Problem]:
    """Checks that the files that are derived from the tables say what the tables say."""
    if "attrition.json" not in skip:
        seeds = files.scan("outcomes").filter(IS_SEED)
        if read_attrition(files.store, files.wave).by_reason != tally(seeds, "reason"):
            yield Problem("attrition.json", "its counts by reason are not those of the outcomes")
    if not files.is_pruned and skip.isdisjoint(paths := manifest.paths("cdxj")):
        lines = sum(chunk.count(b"\n") for path in paths for chunk in files.store.read(files.keys[path]))
        if lines != (rows := sum(map(height, files.records()))):
            yield Problem(paths[0] if len(paths) == 1 else "cdxj", f"{lines} lines, but the index has {rows} rows")


def _check_records(files: WaveFiles, path: str) -> list[Problem]:
    rows = pl.concat(files.records()).filter(warc_filename=path).select(*_PLACE[1:], "url", "content_digest")
    expected = rows.sort("warc_record_offset").collect().iter_rows()
    faults = []
    try:
        with files.store.open(files.keys[path]) as file:
            records = records_in(file)
            for record in records:
                fault = _digest_fault(record)
                offset, headers = records.get_record_offset(), record.rec_headers
                if record.rec_type in ("response", "revisit"):
                    digest = headers["WARC-Payload-Digest"].removeprefix("sha1:")
                    found = offset, records.get_record_length(), headers["WARC-Target-URI"], digest
                    if next(expected, None) != found:
                        return [Problem(path, f"the record at offset {offset} is not as the index says")]
                if fault:
                    faults.append(Problem(path, f"the record at offset {offset} has a wrong {fault}"))
    except OwnFault:
        raise
    except Exception as error:  # warcio and zlib have many ways to say so
        return [Problem(path, f"not readable as WARC: {error}")]
    if next(expected, None):
        faults.append(Problem(path, "the index names records that it does not hold"))
    return faults


def _digest_fault(record: Any) -> str | None:
    """Says which digest is wrong. Unlike `warcio check`, it de-chunks a body first, as the standard asks."""
    block = hashlib.sha1()

    def chunks() -> Iterator[bytes]:
        for chunk in block_of(record):
            block.update(chunk)
            yield chunk

    stream = chunks()
    payload = base32(read_response(stream).payload_sha1) if record.rec_type == "response" else None
    for _ in stream:
        pass
    if record.rec_headers["WARC-Block-Digest"] != f"sha1:{base32(block.digest())}":
        return "block digest"
    return "payload digest" if payload and record.rec_headers["WARC-Payload-Digest"] != f"sha1:{payload}" else None


def _check_originals(files: WaveFiles) -> Iterator[Problem]:
    """Checks the earlier captures that the revisit records stand for."""
    archive, broken = files.archive, set[str]()
    for part in files.parts("index"):
        revisits = part.drop_nulls("original_wave").select("content_digest", **archive.body_columns())
        rows = revisits.sort("key", "offset").collect().iter_rows(named=True)
        for row, original in archive.read_many(rows, Place.of):
            path = f"../{row['wave']}/{row['filename']}"
            if path not in broken and not _is_whole(original, row["content_digest"]):
                broken.add(path)
                yield Problem(path, "revisit records need an original in it that is missing or damaged")


def _is_whole(original: Record, digest: str) -> bool:
    try:
        with original.open() as record:
            return record.rec_headers["WARC-Payload-Digest"] == f"sha1:{digest}" and not _digest_fault(record)
    except (Missing, Damaged):
        return False
