"""From a file to its entries. Each step works a batch at a time, so memory hardly grows with the list."""

import hashlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from crawl_pipeline.errors import BadInput
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.seeds.addresses import with_addresses
from crawl_pipeline.seeds.delimited import read_delimited
from crawl_pipeline.seeds.limits import MAX_OPML_BYTES, Unreadable, check_rows
from crawl_pipeline.seeds.opml import is_opml, read_opml
from crawl_pipeline.seeds.parquet import read_parquet
from crawl_pipeline.seeds.parts import BIN_ROWS, join_files
from crawl_pipeline.seeds.sampling import choose
from crawl_pipeline.seeds.tables import CellTable
from crawl_pipeline.seeds.text import encoding_of, lines_of, start_of
from crawl_pipeline.seeds.unpacking import unpack
from crawl_pipeline.seeds.workbooks import read_workbook
from crawl_pipeline.study.settings import Seeds
from crawl_pipeline.tables.bins import Bins, by_hash

COLUMNS = ("seed_row", "rank", "input", "url", "host", "site", "bare", "userinfo", "problem", "detail", "columns")


@dataclass(frozen=True)
class SeedList:
    entries: Path  #: a Parquet file with `COLUMNS`, in `seed_row` order
    rows: int
    fingerprint: str
    described: str  #: one line on how the file was read


def read_list(file: Path, seeds: Seeds, *, strip_params: Sequence[str], scratch: Path) -> SeedList:
    """Reads `file` as `seeds` says, whatever its `source`, into `entries.parquet` in `scratch`."""
    scratch.mkdir(parents=True, exist_ok=True)
    entries = scratch / "entries.parquet"
    with tempfile.TemporaryDirectory(dir=scratch.absolute()) as folder:
        work = Path(folder)
        records = Bins(work)
        try:
            with _table(file, seeds.column, work) as table:
                ranks = _set_aside(table, records)
        except Unreadable as error:
            raise BadInput(f"Cannot read the seed list {file}: {error}.") from None
        taken = choose(ranks, seeds.top, seeds.sample)
        rows = int(taken.sum())
        batches = (with_addresses(batch, strip_params) for batch in _numbered(records.drain(), taken))
        fingerprint = _write_entries(batches, rows, work, entries)
    return SeedList(entries, rows, fingerprint, _describe(table, ranks, rows))


@contextmanager
def _table(file: Path, column: int | str | None, work: Path) -> Iterator[CellTable]:
    try:
        if not file.is_fifo():
            file.open("rb").close()
    except OSError as error:
        raise Unreadable(str(error.strerror).lower()) from None
    file, kind = unpack(file, work)
    if kind == "xlsx":
        with file.open("rb") as stream:
            yield read_workbook(stream, column)
    else:
        yield read_parquet(file, column) if kind == "parquet" else _read_text(file, column)


def _read_text(file: Path, column: int | str | None) -> CellTable:
    encoding = encoding_of(file)
    start = start_of(file, encoding)
    if is_opml(start):
        if file.stat().st_size > MAX_OPML_BYTES:
            raise Unreadable(f"it is larger than the limit of {MAX_OPML_BYTES // 10**6} MB for OPML")
        table = read_opml(file.read_text(encoding, "replace"), column)
    elif re.match(r"<(!doctype|!--|\?xml|html|head|body|urlset|rss|feed)", start, re.IGNORECASE):
        raise Unreadable("it is a web page or XML, not a list. If it was downloaded, use the link to the raw file")
    elif re.match(r'\{\s*"|\[\s*["{\[]', start):
        raise Unreadable("it is JSON. Save the list as CSV, or with one address on each line")
    else:
        table = read_delimited(lines_of(file, encoding), column)
    if encoding != "utf-8":
        table.kind += f" in {encoding.upper()}"
    return table


def _set_aside(table: CellTable, records: Bins) -> pl.Series:
    """Returns the rank of every record, which is all that choosing among them needs."""
    ranks = pl.Series("rank", [], pl.Int64)
    for number, batch in enumerate(table.records()):
        check_rows(len(ranks.append(batch["rank"])))
        records.add(batch, number)
    if ranks.is_empty():
        raise Unreadable("it has no entries")
    return ranks


def _numbered(batches: Iterable[pl.DataFrame], taken: pl.Series) -> Iterator[pl.DataFrame]:
    seen, kept = 0, 0
    for batch in batches:
        rows = batch.filter(taken.slice(seen, len(batch)))
        if len(rows):
            yield rows.with_columns(seed_row=pl.int_range(kept + 1, kept + 1 + len(rows), dtype=pl.Int64))
        seen, kept = seen + len(batch), kept + len(rows)


def _write_entries(batches: Iterable[pl.DataFrame], rows: int, work: Path, target: Path) -> str:
    """Returns the fingerprint."""
    digest, unmarked, by_url = hashlib.sha256(), Bins(work), Bins(work)
    for number, batch in enumerate(batches):
        digest.update(_fingerprinted(batch))
        unmarked.add(batch, number)
        by_url.spread(batch.select("seed_row", "url").drop_nulls(), by_hash("url", rows // BIN_ROWS + 1))
    repeats, parts = _repeats(by_url), list[Path]()
    for batch in unmarked.drain():
        parts.append(work / f"entries-{len(parts)}")
        _with_problems(batch, repeats).write_parquet(parts[-1])
    join_files(parts, target)
    return digest.hexdigest()


def _fingerprinted(batch: pl.DataFrame) -> bytes:
    """One line for each entry. Studies store the digest of these lines, so they must never change."""
    url = pl.when("bare").then(pl.col("url").str.strip_prefix("https://")).otherwise("url")
    invalid = "!" + pl.col("input").str.to_lowercase().str.replace_all(r"\s+", " ")
    line = pl.concat_str(pl.col("rank").cast(pl.String).fill_null(""), pl.lit("\t"), url.fill_null(invalid))
    return f"{batch.select(line.str.join(chr(10))).item()}\n".encode()


def _repeats(by_url: Bins) -> pl.DataFrame:
    """Each `seed_row` whose URL came before, in order, and the `first` row that had it."""
    repeats = [pl.DataFrame(schema={"seed_row": pl.Int64, "first": pl.Int64})]
    for pile in by_url.drain():
        firsts = pile.select("seed_row", first=pl.col("seed_row").min().over("url"))
        repeats.append(firsts.filter(pl.col("first") < pl.col("seed_row")))
    return pl.concat(repeats).sort("seed_row")


def _with_problems(batch: pl.DataFrame, repeats: pl.DataFrame) -> pl.DataFrame:
    start = repeats["seed_row"].search_sorted(batch["seed_row"][0], "left")
    marked = batch.join(repeats.slice(start, len(batch)), on="seed_row", how="left", maintain_order="left")
    invalid, repeated = pl.col("url").is_null(), pl.col("first").is_not_null()
    return marked.with_columns(
        problem=pl.when(invalid)
        .then(pl.lit(Reason.INVALID_URL.value))
        .when(repeated)
        .then(pl.lit(Reason.DUPLICATE.value)),
        detail=pl.col("detail").fill_null("same as row " + pl.col("first").cast(pl.String)),
    ).select(COLUMNS)


def _describe(table: CellTable, ranks: pl.Series, rows: int) -> str:
    notes = [f"{table.kind} {table.layout.describe()}"]
    if table.layout.titles:
        notes.append(f"title rows: {table.layout.titles:,}")
    if table.layout.rank is not None and ranks.null_count():
        notes.append(f"entries without a rank: {ranks.null_count():,}")
    if table.comments:
        notes.append(f"comment lines: {table.comments:,}")
    if rows < len(ranks):
        notes.append(f"{rows:,} of {len(ranks):,} entries taken")
    return "".join(character if character.isprintable() else " " for character in "; ".join(notes))
