"""Writes the reference pages from the code. Run `make docs` after changing a setting, column or command."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import typer
from pydantic import BaseModel

from crawl_pipeline.cli import app
from crawl_pipeline.dataset.tables import BUILT_IN
from crawl_pipeline.study.settings import OPERATING, UNRECORDED, StudySettings

_MADE = "<!-- Written by docs/generate.py. -->"

_SETTINGS = """\
A study is one YAML file of at most 4 MB. Only `name`, `contact` and `seeds` are required, and an unknown key is an
error. Relative paths start at the study file. Durations are written `0.4s`, `10m`, `6h` or `2d`; sizes `10MB`
(10,000,000 bytes) or `10MiB`. Where a setting is a whole number, `5,000` and `5.000` are 5000; within braces, leave the
comma out. In a header, proxy, gate or webhook, `${NAME}` is read from the environment.

A wave is one measurement, so `run` refuses to resume it if a setting marked *fixed* has changed, and shows the
difference. The others may change at any time. Those marked *recorded* go into the manifest, with each change. The
[seed list](seed-lists.md) is pinned by its fingerprint.
"""

_TABLES = """\
All of these are in [`query`, `export` and the API](querying.md). Most are folders of Parquet files in a
[finished wave](waves.md). `seed_paths`, `robots` and `ranks` are [worked out](querying.md#one-row-per-seed) from those
when they are read. `changes` and `panel` belong to a [comparison](comparing.md). Times are in UTC.
"""

_COMMANDS = """\
Results go to standard output; progress and errors to standard error. Working state is in `.crawl-pipeline/` beside the
study file, and `DAGSTER_HOME` overrides the Dagster instance in it. A wave's name is 1 to 64 letters, digits, `.`, `_`
or `-`, starting with a letter or digit.

| Exit status | Meaning |
|---|---|
| 0 | Done. |
| 1 | The wave is unfinished, reached nothing at all (its files are still written), or fails `verify`. |
| 2 | Bad input. Nothing was fetched. |
| 130 | Interrupted. The same command resumes. |
"""


def pages() -> dict[str, str]:
    made = {"settings": _settings(), "tables": _tables(), "commands": _commands()}
    return {
        f"{name}.md": "\n".join([f"# {name.title()}", "", _MADE, "", *lines]).strip() + "\n"
        for name, lines in made.items()
    }


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _settings() -> Iterator[str]:
    yield _SETTINGS
    yield from _section(StudySettings, "")


def _section(model: type[BaseModel], prefix: str) -> Iterator[str]:
    inner = {}
    yield from (_row("Key", "Default", "In a wave", "Meaning"), "|---|---|---|---|")
    for name, field in model.model_fields.items():
        key = prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                inner[key] = kind
        if field.description:
            default = "required" if field.is_required() else f"`{json.dumps(field.default).strip(chr(34))}`"
            yield _row(f"`{key}`", default, _change(key), field.description)
    yield ""
    for key, kind in inner.items():
        yield from (f"## {key}", "", *_section(kind, f"{key}."))


def _change(key: str) -> str:
    if key in OPERATING:
        return "recorded"
    return "" if key in UNRECORDED or key.partition(".")[0] in UNRECORDED else "fixed"


def _tables() -> Iterator[str]:
    yield _TABLES
    for table in BUILT_IN.values():
        yield from (f"## {table.name}", "", table.row, "", _row("Column", "Type", "Meaning"), "|---|---|---|")
        for column in table.columns:
            kind = "Datetime" if column.type.is_temporal() else str(column.type)
            yield _row(f"`{column.name}`", kind, column.meaning)
        yield ""


def _commands() -> Iterator[str]:
    yield _COMMANDS
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        usage = f"crawl-pipeline {name}"
        context = command.context_class(command, info_name=usage, terminal_width=110, help_option_names=[])
        yield from (f"## {name}", "", "```text", command.get_help(context), "```", "")


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / name).write_text(text)
