"""Reads a list into its entries, and takes `top` and `sample`. Each step works in batches, so memory stays flat."""

import hashlib
import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from crawl_pipeline.errors import BadInput
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.urls import without_credentials
from crawl_pipeline.seeds.addresses import with_addresses, without_doubtful
from crawl_pipeline.seeds.cells import CellTable
from crawl_pipeline.seeds.files import Unreadable, check_rows
from crawl_pipeline.seeds.formats import open_table
from crawl_pipeline.seeds.strata import count_strata, stratum_of
from crawl_pipeline.storage.wave.records import Stratum
from crawl_pipeline.study.settings import Seeds, SeedSample
from crawl_pipeline.study.text_files import BAD_BYTES, NOT_UTF8, UNDECODED
from crawl_pipeline.tables.bins import Bins, by_hash
from crawl_pipeline.tables.writing import write_part

COLUMNS = ("seed_row", "rank", "input", "url", "host", "site", "bare", "userinfo", "problem", "detail", "columns")


#: About as many rows as are held in memory at once.
BIN_ROWS = 200_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SeedList:
    """A list that has been read: one entry for each row that was taken."""

    entries: Path  #: a Parquet file with `COLUMNS`, in `seed_row` order
    rows: int
    fingerprint: str
    described: str  #: one line on how the file was read
    strata: list[Stratum] = field(default_factory=list)  #: if it was sampled by rank


def read_list(file: Path, seeds: Seeds, *, strip_params: Sequence[str], scratch: Path) -> SeedList:
    """Reads `file` as `seeds` says, whatever its `source`, into `entries.parquet` in `scratch`."""
    scratch.mkdir(parents=True, exist_ok=True)
    entries = scratch / "entries.parquet"
    with tempfile.TemporaryDirectory(dir=scratch.absolute()) as folder:
        work = Path(folder)
        records = Bins(work)
        try:
            with open_table(file, seeds, work) as table:
                ranks = _set_aside(table, records)
        except Unreadable as error:
            raise BadInput(f"Cannot read the seed list {file}: {error}.") from None
        taken, strata = _choose(ranks, seeds.top, seeds.sample)
        rows = int(taken.sum())
        batches = (with_addresses(_decoded(batch, file), strip_params) for batch in _numbered(records.drain(), taken))
        fingerprint = _write_entries(map(without_doubtful, batches), rows, work, entries)
    if table.undecoded:
        log.warning("The seed list %s. Until then, such bytes are read as \ufffd.", NOT_UTF8)
    for doubt in _counted(table.doubts):
        log.warning("The seed list has %s.", doubt)
    return SeedList(entries, rows, fingerprint, _describe(table, ranks, rows), strata)


def read_strata(file: Path, seeds: Seeds, scratch: Path) -> list[Stratum]:
    """Finds the strata of a list that release 1.0 pinned, without reading the addresses. Raises `Unreadable`."""
    with open_table(file, seeds, scratch) as table:
        table.is_typed = False  # That release split no cells.
        ranks = pl.concat(batch["rank"] for batch in table.records())
    return _choose(ranks, seeds.top, seeds.sample)[1]


def draw_for_pilot(whole: SeedList, size: int, scratch: Path) -> SeedList:
    """Draws valid, distinct entries. The same list gives the same ones, so that two pilots can be compared."""
    entries = pl.scan_parquet(whole.entries.absolute(), glob=False, hive_partitioning=False)
    usable = entries.filter(pl.col("problem").is_null())
    key = shuffle_key(pl.col("seed_row"), 0, "pilot")
    rows = usable.select("seed_row").bottom_k(size, by=key).collect(engine="streaming")["seed_row"]
    if rows.is_empty():
        raise BadInput("No entry of the seed list is a valid address. `crawl-pipeline seeds` shows how it is read.")
    drawn = usable.filter(pl.col("seed_row").is_in(rows.implode())).collect(engine="streaming").sort("seed_row")
    drawn = drawn.with_columns(seed_row=pl.int_range(1, len(drawn) + 1, dtype=pl.Int64))
    write_part(drawn, target := scratch / "drawn.parquet")
    described = f"{whole.described}; {len(drawn):,} of {whole.rows:,} entries drawn for a pilot"
    return SeedList(target, len(drawn), hashlib.sha256(_fingerprinted(drawn)).hexdigest(), described)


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


def _decoded(batch: pl.DataFrame, file: Path) -> pl.DataFrame:
    """Refuses an address with undecoded bytes, which would be pinned as invalid. Other text keeps them as U+FFFD."""
    for row, text in batch.filter(pl.col("input").str.contains(UNDECODED.pattern)).select("seed_row", "input").rows():
        if "." in text:  # without one it is junk, which is only an invalid entry
            shown = without_credentials(text.replace(BAD_BYTES, "\ufffd"))[:100]
            raise BadInput(f"Cannot read the seed list {file}: the address of seed {row:,}, {shown!r}, {NOT_UTF8}.")
    return batch.with_columns(pl.col("input", "columns").str.replace_all(BAD_BYTES, "\ufffd", literal=True))


def _write_entries(batches: Iterable[pl.DataFrame], rows: int, work: Path, target: Path) -> str:
    """Writes the entries to `target` with their problems marked, and returns their fingerprint."""
    digest, unmarked, by_url = hashlib.sha256(), Bins(work), Bins(work)
    for number, batch in enumerate(batches):
        digest.update(_fingerprinted(batch))
        unmarked.add(batch, number)
        by_url.spread(batch.select("seed_row", "url").drop_nulls(), by_hash("url", rows // BIN_ROWS + 1))
    repeats, parts = _repeats(by_url), list[Path]()
    for batch in unmarked.drain():
        parts.append(work / f"entries-{len(parts)}")
        write_part(_with_problems(batch, repeats), parts[-1])
    join_files(parts, target)
    return digest.hexdigest()


def fingerprint_of(entries: Path) -> str | None:
    """Reads stored entries in full, and returns their fingerprint. Returns None if they cannot be read."""
    digest, stored = hashlib.sha256(), pl.scan_parquet(entries.absolute(), glob=False, hive_partitioning=False)
    try:
        for batch in stored.select(COLUMNS).collect_batches(chunk_size=BIN_ROWS):
            digest.update(_fingerprinted(batch))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        return None
    return digest.hexdigest()


def _fingerprinted(batch: pl.DataFrame) -> bytes:
    """Returns one line for each entry. Studies store the digest of these lines, so they must never change."""
    url = pl.when("bare").then(pl.col("url").str.strip_prefix("https://")).otherwise("url")
    invalid = "!" + pl.col("input").str.to_lowercase().str.replace_all(r"\s+", " ")
    line = pl.concat_str(pl.col("rank").cast(pl.String).fill_null(""), pl.lit("\t"), url.fill_null(invalid))
    return f"{batch.select(line.str.join(chr(10))).item()}\n".encode()


def _repeats(by_url: Bins) -> pl.DataFrame:
    """Returns each `seed_row` whose URL came before, in order, and the `first` row that had it."""
    repeats = [pl.DataFrame(schema={"seed_row": pl.Int64, "first": pl.Int64})]
    for rows in by_url.drain():
        firsts = rows.select("seed_row", first=pl.col("seed_row").min().over("url"))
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
    if table.undecoded:
        notes.append(f"entries with bytes that are not UTF-8: {table.undecoded:,}")
    notes += _counted(table.notes) + _counted(table.doubts)
    if rows < len(ranks):
        notes.append(f"{rows:,} of {len(ranks):,} entries taken")
    return "".join(character if character.isprintable() else " " for character in "; ".join(notes))


def _counted(notes: Counter[str]) -> list[str]:
    return [f"{note}: {count:,}" if count else note for note, count in notes.items()]


def shuffle_key(number: pl.Expr, seed: int, purpose: str) -> pl.Expr:
    """Gives each number a distinct, random-looking UInt64, by SplitMix64, whose arithmetic wraps as Polars' does.

    `purpose` keeps the order of fetching independent of the sample when both have the same seed.
    """
    start = int.from_bytes(hashlib.sha256(f"{purpose} {seed}".encode()).digest()[:8])
    key = number.cast(pl.UInt64) * _word(0x9E3779B97F4A7C15) + _word(start)
    key = key.xor(key // _word(2**30)) * _word(0xBF58476D1CE4E5B9)
    key = key.xor(key // _word(2**27)) * _word(0x94D049BB133111EB)
    return key.xor(key // _word(2**31))


def _word(value: int) -> pl.Expr:
    return pl.lit(value, pl.UInt64)


def _choose(ranks: pl.Series, top: int | None, sample: SeedSample | None) -> tuple[pl.Series, list[Stratum]]:
    """Says for each entry whether it is taken, and gives the strata. A list without ranks is ranked by its order."""
    entries = ranks.to_frame("rank").with_row_index("at")
    if ranks.null_count() == len(ranks):
        entries = entries.with_columns(rank=pl.col("at").cast(pl.Int64) + 1)
    if top is not None and top < len(entries):
        entries = entries.sort("rank", nulls_last=True, maintain_order=True).head(top)
    strata = []
    if sample is not None and sample.size < len(entries):
        listed, entries = entries, _draw(entries, sample)
        strata = count_strata(listed, entries) if sample.by == "rank" else []
    return pl.repeat(False, len(ranks), eager=True).scatter(entries["at"].sort(), True), strata


def _draw(entries: pl.DataFrame, sample: SeedSample) -> pl.DataFrame:
    shuffled = entries.sort(shuffle_key(pl.col("at"), sample.seed, "sample"))
    if sample.by == "random":
        return shuffled.head(sample.size)
    # Ranks 1-10, 11-100 and so on take turns, so what a small stratum cannot fill is shared among the others.
    strata = shuffled.select("at", "rank", stratum=stratum_of(pl.col("rank"))).partition_by("stratum")
    turns = pl.concat(part.head(sample.size).with_row_index("turn") for part in strata)
    return turns.sort("turn", "stratum", nulls_last=True).head(sample.size)


def join_files(parts: list[Path], target: Path) -> None:
    """Makes one Parquet file of several, and removes them."""
    if len(parts) == 1:
        parts[0].replace(target)
        return
    write_part(pl.scan_parquet(parts, glob=False, hive_partitioning=False), target)
    for part in parts:
        part.unlink()
