"""Reads a study file, with errors that name the key and the fix."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from crawl_pipeline.errors import BadInput
from crawl_pipeline.study.settings import FOCUS_CODE, NAME, NAME_RULE, StudySettings
from crawl_pipeline.study.text_files import NOT_UTF8, UNDECODED, read_text

MAX_STUDY_BYTES = 4_000_000
_EXAMPLES = {"name": "top-sites", "contact": "https://example.org/our-crawl", "seeds": "top-1m.csv"}
_UNQUOTED_CRON = re.compile(r"\b(?:schedule|cron) *:\s+([*@](?:[\w*/ -]|,(?! )){0,100})")
_FIXED_FOR_PILOTS, _DEEPEST_KEY = ("name", "store", "shards"), 2
#: The key that a section's value stands for when it is written alone.
_SHORTHANDS = {"seeds": "source", "sample": "size", "schedule": "cron"}


def load_study(path: str | Path) -> StudySettings:
    return study_from(_read_yaml(Path(path)), Path(path))


def load_for_pilot(path: Path, changes: Mapping[str, Any]) -> StudySettings:
    """Returns the study with some settings changed. Their keys may be dotted, or nested as in the file."""
    settings = _read_yaml(path)
    study_from(settings, path)  # so that the file's own errors are not blamed on the changes
    for key, value in changes.items():
        if (first := str(key).partition(".")[0]) in _FIXED_FOR_PILOTS:
            raise BadInput(f"A pilot cannot change `{first}`: it has one shard, and belongs to its study and store.")
        settings = _merged(settings, _nested(str(key), value))
    return study_from(settings, path, called="The pilot's settings")


def setting_from(assignment: str) -> tuple[str, Any]:
    """Reads `KEY=VALUE`, whose value is written as in a study file."""
    key, has_value, value = assignment.partition("=")
    if not has_value or not key.strip():
        raise BadInput(f"{assignment[:80]!r} is not a setting. Write KEY=VALUE, such as fetch.timeout=10s.")
    try:
        return key.strip(), yaml.load(value, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError):
        raise BadInput(f"The value of {key[:80]} is not valid YAML. Write it as in a study file.") from None


def _nested(key: str, value: Any) -> dict[str, Any]:
    first, *inner = key.split(".", _DEEPEST_KEY)
    for name in reversed(inner):
        value = {name: value}
    return {first: value}


def _with_dotted_keys(written: dict[Any, Any], file: Path) -> dict[str, Any]:
    """Reads keys such as `fetch.timeout`, as a wave's manifest has them."""
    settings = {key: value for key, value in written.items() if "." not in str(key)}
    for key in (key for key in written if "." in str(key) and key != FOCUS_CODE):
        section, _, name = str(key).partition(".")
        if isinstance(written.get(section), dict) and name in written[section]:
            raise BadInput(f"{file} sets {key} twice: by that name, and under {section}. Keep one.")
        settings = _merged(settings, _nested(str(key), written[key]))
    return settings


def _merged(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(settings)
    for key, value in changes.items():
        if isinstance(value, dict) and (old := merged.get(key)) is not None:
            value = _merged(old if isinstance(old, dict) else {_SHORTHANDS.get(key, key): old}, value)
        merged[key] = value
    return {key: value for key, value in merged.items() if value is not None}


def study_from(settings: dict[str, Any], path: Path, called: str | None = None) -> StudySettings:
    """Returns the study that a file at `path` with these settings would describe."""
    file = path.parent.resolve() / path.name
    try:
        return StudySettings.model_validate(settings, context={"file": file, "folder": file.parent})
    except ValidationError as error:
        problems = "".join(f"\n  {_explain(problem)}" for problem in error.errors()[:20])
        raise BadInput(f"{called or path} cannot be used:{problems}") from None


def check_wave_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise BadInput(f"{name[:80]!r} cannot name a wave: use {NAME_RULE}.")
    return name


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key (YAML lets the last win), aliases (they multiply without limit) and undecoded bytes."""

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        if UNDECODED.search(text := super().construct_scalar(node)):
            raise UnicodeError(f"line {node.start_mark.line + 1} {NOT_UTF8}")
        return text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if node.flow_style and re.match(r"[0-9]", str(key.value)) and value.value == "":
                problem = f"within braces, the comma before {key.value[:20]} ends the value. Write 5000 or 1.5"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice; keep one", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return {key: value for key, value in super().construct_mapping(node, deep).items() if value is not None}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="put a value that starts with * in quotes", problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    def resolve(self, kind: type[yaml.Node], value: str | None, implicit: Any) -> Any:
        """Leaves a number like 5.000 as text, since only its setting can tell whether it is five or five thousand."""
        is_ambiguous = value and re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", value)
        return self.DEFAULT_SCALAR_TAG if is_ambiguous else super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]


def _read_yaml(file: Path) -> dict[str, Any]:
    try:
        text, _, has_more = read_text(file, MAX_STUDY_BYTES)
    except OSError as error:
        raise BadInput(f"Cannot read the study file {file}: {error.strerror}. {_instead_of(file)}") from None
    if has_more:
        raise BadInput(f"{file} is larger than 4 MB, so it is not a study file. A seed list goes under `seeds:`.")
    try:
        settings = yaml.load(text, _Loader)
    except UnicodeError as error:
        raise BadInput(f"{file}, {error}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadInput(f"{file}{line} is not valid YAML: {error.problem}.{_hint(error, text)}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise BadInput(f"{file} is not YAML text: {str(error).splitlines()[0]}.{_hint(error, text)}") from None
    if not isinstance(settings, dict):
        raise BadInput(f"{file} is not a study: it needs the keys name, contact and seeds. `init` writes one.")
    return _with_dotted_keys(settings, file)


def _instead_of(file: Path) -> str:
    meant = (other for other in (Path(f"{file}.yaml"), file / "study.yaml") if os.access(other, os.R_OK))
    return next((f"Did you mean {other}?" for other in meant), "`init` writes a new one.")


def _hint(error: Exception, text: str) -> str:
    if (mark := getattr(error, "problem_mark", None)) and text.startswith("\t", mark.index):
        return " Indent with spaces, not tabs."
    if mark and (cron := _UNQUOTED_CRON.search(text)) and cron.start(1) <= mark.index <= cron.end(1):
        return f' Put the schedule in quotes: "{cron[1].strip()}".'
    if text.lstrip().startswith("```"):
        return " Remove the lines of ``` that were copied with it."
    for number, line in enumerate(text.splitlines(), 1):
        if "\N{NO-BREAK SPACE}" in line:
            return f" Line {number} has a no-break space; type a plain one."
        if UNDECODED.search(line.partition("#")[0]):
            return f" Line {number} {NOT_UTF8}."
    return ""


def setting_keys(section: type[BaseModel] = StudySettings, prefix: str = "") -> list[str]:
    """Returns every dotted key that a study file may hold."""
    keys = []
    for name, field in section.model_fields.items():
        keys.append(prefix + name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                keys += setting_keys(kind, f"{prefix}{name}.")
    return keys


def _explain(problem: ErrorDetails) -> str:
    key = ".".join(str(part)[:60] for part in problem["loc"])
    match problem["type"]:
        case "extra_forbidden" | "invalid_key":
            return f"{key}: unknown key. Did you mean {_nearest(key)}?"
        case "missing":
            return f"{key}: required" + (f". Add a line like `{key}: {_EXAMPLES[key]}`." if key in _EXAMPLES else ".")
        case "model_type":
            return f"{key}: this holds further keys, such as {_nearest(key + '.x')}."
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should", 1)
    return f"{key}: {message}." if key else f"{message}."


def _nearest(key: str) -> str:
    """Returns the known key that is spelt most alike, in the same section if that is close, else in any."""
    import difflib  # Only a faulty study needs it.

    section, _, name = key.lower().rpartition(".")

    def likeness(known: str) -> float:
        known_section, _, known_name = known.rpartition(".")
        return difflib.SequenceMatcher(None, name, known_name).ratio() + 0.3 * (section == known_section)

    return max(setting_keys(), key=likeness)
