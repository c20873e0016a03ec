"""SQL over the finished waves of one or more studies."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import polars as pl
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem  # type: ignore[import-untyped]

from crawl_pipeline.dataset.export.latest import LATEST, current_pages
from crawl_pipeline.dataset.export.robots_sql import MACROS
from crawl_pipeline.dataset.tables import BUILT_IN, WaveTables, analysis_table, warn_if_outdated
from crawl_pipeline.errors import BadInput
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study import StudySettings
from crawl_pipeline.tables.wave_files import WaveFiles
from crawl_pipeline.tables.writing import write_part

PROTOCOL = "store"

_PLAIN = re.compile(r"boolean|u?(tiny|small|big)int|u?integer|float|double|decimal|varchar|date|timestamp.*")

MAX_SQL = 1_000_000
_ABOUT_COLUMNS = re.compile(r"\s*(describe|desc|show)\b", re.IGNORECASE)
_MISSING = re.compile(r"Table with name (\w+) does not exist")
_CATALOGUE = re.compile(r"\b(show|tables|information_schema|duckdb_\w+|pg_\w+|sqlite_\w+)\b", re.IGNORECASE)
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}


class Source(NamedTuple):
    """A study whose finished waves are queried."""

    study: StudySettings
    store: Store
    waves: list[Manifest]  #: oldest first


def run_query(sources: Mapping[str, Source], sql: str, scratch: Path) -> pl.LazyFrame:
    """Runs one query over `sources`, keyed by `study`. The result goes to `scratch`, so an error precedes any row."""
    if len(sql) > MAX_SQL:
        raise BadInput(f"The query is longer than {MAX_SQL:,} characters.")
    result = scratch / "result.parquet"
    with duckdb.connect(config=_SETTINGS | {"temp_directory": str(scratch / "spilled")}) as database:
        views = _Views(database, sources, scratch)
        try:
            _check(database, sql)
            database.register_filesystem(views.files)
            database.execute(MACROS)
            _lock(database, scratch)
            _save_result(views.bind(sql), result)
        except duckdb.Error as error:
            raise views.files.fault or BadInput(_explain(error, views)) from None
    return _read_result(result)


class StoreFiles(AbstractFileSystem):  # type: ignore[misc]
    """The file system through which DuckDB reads a store. It has only the files that were added to it."""

    protocol = PROTOCOL
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[str, tuple[Store, str, int]] = {}
        #: The store's own error, which DuckDB would pass on only as part of a traceback.
        self.fault: Exception | None = None

    def add(self, store: Store, key: str, size: int) -> str:
        """Returns a URL for the file. It is a number, so that nothing in a path is taken for a glob or for SQL."""
        name = f"files/{len(self._files)}.parquet"
        self._files[name] = store, key, size
        return f"{PROTOCOL}://{name}"

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if (name := self._strip_protocol(path)) not in self._files:
            raise FileNotFoundError(path)
        return {"name": name, "size": self._files[name][2], "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # a published file never changes

    def cat_file(self, path: str, start: int = 0, end: int | None = None, **_: Any) -> bytes:
        store, key, size = self._files[self._strip_protocol(path)]
        try:
            return b"".join(store.read(key, start, (size if end is None else end) - start))
        except Exception as fault:
            self.fault = fault
            raise

    def location(self, url: str) -> str:
        store, key, _ = self._files.get(self._strip_protocol(url)) or (None, url, 0)
        return store.location(key) if store else url

    def _open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        if mode != "rb":
            raise PermissionError("a wave cannot be written to")
        return AbstractBufferedFile(self, path, mode, cache_type="none")


def _check(database: duckdb.DuckDBPyConnection, sql: str) -> None:
    statements = database.extract_statements(sql)
    if len(statements) != 1:
        raise BadInput(f"Give one SQL statement, not {len(statements)}. Use WITH for a query in several steps.")
    # PIVOT is several statements inside. `_lock` is what keeps the others of that kind harmless.
    if (kind := statements[0].type.name) not in ("SELECT", "MULTI"):
        raise BadInput(f"`query` only reads, so it runs SELECT, DESCRIBE, SUMMARIZE, SHOW and PIVOT, but not {kind}.")


def _lock(database: duckdb.DuckDBPyConnection, scratch: Path) -> None:
    database.execute(f"""
        SET TimeZone = 'UTC';
        SET enable_progress_bar = false;
        SET allowed_directories = [{_text(f"{PROTOCOL}://files/")}, {_text(f"{scratch}/")}];
        SET enable_external_access = false;
        SET lock_configuration = true;
    """)


class _Views:
    """Defines a view of each table over all waves, once a query turns out to need it.

    Defining one reads each of its files' footers, which is slow on S3, and works out a table that is derived.
    """

    def __init__(self, database: duckdb.DuckDBPyConnection, sources: Mapping[str, Source], scratch: Path) -> None:
        self._database, self._sources, self._scratch = database, sources, scratch
        self._waves = [
            (label, WaveTables.published(study, store, manifest, lambda: scratch))
            for label, (study, store, manifests) in sources.items()
            for manifest in manifests
        ]
        analyses = [name for _, wave in self._waves for name in wave.results]
        analyses += [name for source in sources.values() for name in source.study.analyses]
        self._tables = BUILT_IN | {name: analysis_table(name) for name in analyses if name not in BUILT_IN}
        self.names = [*self._tables, LATEST]
        self._undefined = {name.lower(): name for name in self.names}
        self.files = StoreFiles()

    def bind(self, sql: str) -> duckdb.DuckDBPyRelation | None:
        with_rows = not _ABOUT_COLUMNS.match(sql)
        if _CATALOGUE.search(sql):  # it may list the tables that it does not name
            for name in self._undefined.keys() - set(re.findall(r"\w+", sql.lower())) - {"pages", LATEST}:
                self._define(name, with_rows=False)
            for name in list(self._undefined):
                self._define(name, with_rows=with_rows)
        while True:
            try:
                return self._database.sql(sql)
            except duckdb.CatalogException as error:
                if not (missing := _MISSING.search(str(error))) or missing[1].lower() not in self._undefined:
                    raise
                self._define(missing[1].lower(), with_rows=with_rows)

    def _define(self, lower_case: str, *, with_rows: bool) -> None:
        if name := self._undefined.pop(lower_case, None):
            rows = self._latest(with_rows=with_rows) if name == LATEST else self._table(name, with_rows=with_rows)
            self._database.execute(f'CREATE VIEW "{name}" AS {rows}')

    def _table(self, name: str, *, with_rows: bool) -> str:
        # Starting from no rows gives the table all of today's columns, whichever waves have it.
        empty = pl.DataFrame(schema={"study": pl.String, "wave": pl.String, **self._tables[name].schema})
        selects = [f"FROM {_saved(empty, self._scratch, f'empty-{name}')}"]
        if with_rows:
            warn_if_outdated(name, [wave for _, wave in self._waves])
        for label, wave in self._waves:
            if name in wave.offers and (with_rows or name not in BUILT_IN):  # only its files know an analysis's columns
                store, sizes, _ = wave.parts(name)
                urls = [self.files.add(store, key, size) for key, size in sizes.items()]
                parquet = f"read_parquet([{', '.join(map(_text, urls))}], union_by_name = true)"
                selects.append(f"SELECT {_text(label)} AS study, {_text(wave.manifest.wave)} AS wave, * FROM {parquet}")
        return _union(selects)

    def _latest(self, *, with_rows: bool) -> str:
        self._define("pages", with_rows=with_rows)
        current = pl.concat(
            current_pages(study, [WaveFiles.published(store, wave) for wave in waves]).with_columns(study=pl.lit(label))
            for label, (study, store, waves) in self._sources.items()
        )
        return f"FROM pages SEMI JOIN {_saved(current, self._scratch, LATEST)} USING (study, wave, url_id)"


def _union(selects: list[str]) -> str:
    """Joins the selects as a balanced tree: DuckDB limits nesting, and a study may have years of daily waves."""
    half = len(selects) // 2
    return f"({_union(selects[:half])}) UNION ALL BY NAME ({_union(selects[half:])})" if half else selects[0]


def _saved(rows: pl.DataFrame, scratch: Path, name: str) -> str:
    write_part(rows, path := scratch / f"{name}.parquet")
    return f"read_parquet({_text(str(path))}, hive_partitioning = false)"


def _text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def _save_result(result: duckdb.DuckDBPyRelation | None, path: Path) -> None:
    if result is None:
        raise BadInput("`query` only reads, and this statement gives no rows.")
    columns, taken = [], set[str]()
    for position, (name, kind) in enumerate(zip(result.columns, result.types, strict=True), 1):
        while name.lower() in taken:  # as after SELECT * over a join
            name += "_"
        taken.add(name.lower())
        quoted = name.replace('"', '""')
        columns.append(f'{_converted(f"#{position}", kind)} AS "{quoted}"')
    result.project(", ".join(columns)).write_parquet(str(path))


def _read_result(path: Path) -> pl.LazyFrame:
    """DuckDB's sums are 128 bits wide. They become plain integers where they fit, so that JSON shows them as such."""
    rows = pl.scan_parquet(path, glob=False)
    for position, kind in enumerate(rows.collect_schema().dtypes()):
        if kind == pl.Decimal(38, 0) and rows.select((pl.nth(position).abs() < 2**63 - 1).all()).collect().item():
            rows = rows.with_columns(pl.nth(position).cast(pl.Int64))
    return rows


def _converted(column: str, kind: duckdb.sqltypes.DuckDBPyType) -> str:
    if kind.id in ("hugeint", "uhugeint"):
        return f"{column}::DECIMAL(38, 0)"
    if _is_plain(kind):
        return column
    return f"to_json({column})::VARCHAR" if kind.id in ("list", "array", "struct", "map") else f"{column}::VARCHAR"


def _is_plain(kind: duckdb.sqltypes.DuckDBPyType) -> bool:
    if kind.id in ("list", "struct"):
        return all(isinstance(inner, duckdb.sqltypes.DuckDBPyType) and _is_plain(inner) for _, inner in kind.children)
    return _PLAIN.fullmatch(kind.id) is not None and str(kind) != "JSON"


def _explain(error: duckdb.Error, views: _Views) -> str:
    message = re.sub(rf"{PROTOCOL}://[\w/.]+", lambda url: views.files.location(url[0]), str(error).strip())
    if isinstance(error, duckdb.PermissionException) or "extension" in message.partition("\n")[0]:
        return f"`query` reads only the waves' tables: no other file, address or extension. {message.splitlines()[0]}"
    if "Table with name" in message:
        return f"{message.splitlines()[0]} The tables are: {', '.join(views.names)}."
    return message
