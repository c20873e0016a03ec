"""A bundle's `study.yaml`, and the files that it names: the list, the user's code and the authorities."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import yaml

from crawl_pipeline.dataset.analyses.results import Result
from crawl_pipeline.dataset.export.files import write_table
from crawl_pipeline.errors import BadInput
from crawl_pipeline.seeds.pinning import pinned_entries, selection_of, strata_of
from crawl_pipeline.storage.formats import encode
from crawl_pipeline.storage.store.base import Store, digest_of
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import PinnedList, StudyRecord
from crawl_pipeline.study import StudySettings, load_study
from crawl_pipeline.study.code import UserCode
from crawl_pipeline.study.network import is_secret_header
from crawl_pipeline.tables.writing import write_part

STUDY_FILE, STORE, LIST, AUTHORITIES = "study.yaml", "data", "seeds.csv", "authorities.pem"
#: The settings that hold a secret, name a place or machine of ours, or would start a crawl unasked.
_LEFT_OUT = (
    *("canary", "schedule", "politeness.opt_out", "network.proxy", "browser.executable"),
    *("monitoring.webhook", "operations.gate"),
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\r?\n?", re.DOTALL)


def write_study_file(study: StudySettings, results: list[Result], folder: Path) -> tuple[StudySettings, list[str]]:
    """Spells every setting out, so that later defaults change nothing. Returns the study, and the keys left out."""
    settings: dict[str, Any] = study.model_dump(mode="json")
    left_out = [key for key in _LEFT_OUT if _pop(settings, key)]
    for name in filter(is_secret_header, study.fetch.headers):
        del settings["fetch"]["headers"][name]
        left_out.append(f"fetch.headers.{name}")
    settings["store"] = STORE
    settings["seeds"] |= {"source": LIST, "column": "url", "sheet": None, "repin": False}
    if study.network.ca_bundle:
        settings["network"]["ca_bundle"] = _copy_authorities(study.network.ca_bundle, folder)
    if study.focus_code:
        settings["focus"]["function"] = _copy_code(study, study.focus_code, [], folder, "focus")
    for name in study.analyses:
        imports = {path for result in results if result.name == name for path in result.imports}
        settings["analyses"][name] = _copy_code(study, study.analysis(name), imports, folder, f"analyses/{name}")
    (folder / STUDY_FILE).write_text(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), "utf-8")
    return load_study(folder / STUDY_FILE), left_out


def _pop(settings: dict[str, Any], key: str) -> Any:
    section, _, name = key.rpartition(".")
    return (settings[section] if section else settings).pop(name)


def _copy_authorities(file: Path, folder: Path) -> str:
    """Copies only the certificates, since a PEM file may hold a private key too."""
    try:
        (folder / AUTHORITIES).write_bytes(b"".join(_CERTIFICATE.findall(file.read_bytes())))
    except FileNotFoundError:
        raise BadInput(f"network.ca_bundle: {file} is missing, and the bundle needs it.") from None
    return AUTHORITIES


def _copy_code(study: StudySettings, code: UserCode, imports: Iterable[str], folder: Path, name: str) -> str:
    """Copies a function's file with those that it imports, and returns its reference in the bundle."""
    files = [code]
    for imported in imports:
        with suppress(BadInput):  # only an earlier version imported it
            files.append(code.beside(imported))
    paths = [file.path.parent.resolve() / file.path.name for file in files]
    root, into = study.file.parent, Path()
    if not all(path.is_relative_to(root) for path in paths):
        root, into = Path(os.path.commonpath([path.parent for path in paths])), Path("code", name)
    for file, path in zip(files, paths, strict=True):
        (copy := folder / into / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.source)
    return f"{(into / paths[0].relative_to(root)).as_posix()}:{code.function}"


def copy_list(source: Store, target: Store, pinned: PinnedList, scratch: Path) -> Path:
    """Stores a pinned list's entries, less their credentials, and returns them as a CSV file in `scratch`.

    The file that they were read from stays behind, since it may hold anything besides.
    """
    folder, entries, listed = layout.pinned_list(pinned.fingerprint), scratch / "entries", scratch / LIST
    with pinned_entries(source, pinned, scratch) as original:
        write_part(pl.scan_parquet(original, glob=False).with_columns(userinfo=pl.lit(None, pl.String)), entries)
    rows = pl.scan_parquet(entries, glob=False)
    names = dict.fromkeys(
        name for batch in rows.select("columns").drop_nulls().collect_batches() for name in _names_in(batch["columns"])
    )
    others = pl.col("columns").str.json_decode(pl.Struct(dict.fromkeys(names, pl.String)))
    own = [others.struct[at].alias(name + "_" * (name in ("rank", "url"))) for at, name in enumerate(names)]
    with listed.open("wb") as file:
        write_table(rows.select("rank", pl.col("input").alias("url"), *own), "csv", file)
    for name, path in (("entries.parquet", entries), ("source", listed)):
        with target.writer(f"{folder}/{name}") as writer:
            writer.write(path.read_bytes())
    return listed


def _names_in(columns: pl.Series) -> Iterable[str]:
    return (name for text in columns for name in msgspec.json.decode(text))


def pin(source: Store, target: Store, pinned: PinnedList, bundled: StudySettings) -> None:
    """Pins the bundle's list file to those entries, so that a new wave takes just them."""
    as_copied = {
        "source": LIST,
        "source_sha256": digest_of(Path(bundled.seeds.source)),
        "selection": selection_of(bundled),
    }
    seeds = msgspec.structs.replace(pinned, **as_copied, strata=strata_of(source, pinned) or [])
    target.put(layout.STUDY, encode(StudyRecord(shards=bundled.shards, seeds=seeds)))
