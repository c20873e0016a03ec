"""The kinds of value in a study file: durations, sizes, paths and secrets."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    ValidationInfo,
    field_validator,
)

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_BYTES = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3, "B": 1, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_QUANTITY = re.compile(r"\s*(\d{1,15}(?:\.\d+)?(?:e-\d+)?|\.\d+)\s*([A-Za-z]+)\s*")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
#: A whole number with its thousands set apart, as in 5,000, 5.000 or 5 000.
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,.'\u2019\s])[0-9]{3}(?:\1[0-9]{3})*")
LONGEST_DURATION = 366 * 86400


class Section(BaseModel):
    """A group of settings. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)

    @field_validator("*", mode="before")
    @classmethod
    def _a_count_may_have_grouped_digits(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str) and (grouped := _GROUPED.fullmatch(value)):
            is_count = cls.model_fields[str(info.field_name)].annotation in (int, int | None)
            return value.replace(grouped[1], "") if is_count else value
        return value


def written(default: str, **options: Any) -> Any:
    """Returns a field whose default is spelt as a user would write it."""
    return Field(default, **options)


def _quantity(value: object, units: dict[str, float], example: str) -> float:
    if value in (0, "0") and value is not False:
        return 0
    match = _QUANTITY.fullmatch(str(value))
    by_lower_case = {unit.lower(): size for unit, size in units.items()}
    if not match or match[2].lower() not in by_lower_case:
        raise ValueError(f"write a number and a unit, such as {example}; got {str(value)[:40]!r}")
    return float(match[1]) * by_lower_case[match[2].lower()]


def parse_duration(value: object) -> float:
    seconds = _quantity(value, _SECONDS, "0.4s, 10m or 6h")
    if seconds > LONGEST_DURATION:
        raise ValueError("the longest duration is 366d")
    return seconds


def parse_size(value: object) -> int:
    return round(_quantity(value, dict(_BYTES), "500kB or 10MB"))


def write_duration(seconds: float) -> str:
    """Spells a duration exactly, in the largest unit that allows it."""
    unit = next((unit for unit in "dhm" if seconds and seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:.10g}{unit}"


def write_size(size: int) -> str:
    """Spells a size exactly, in the largest unit that allows it."""
    unit = max((unit for unit, factor in _BYTES.items() if (size or 1) % factor == 0), key=_BYTES.__getitem__)
    return f"{size // _BYTES[unit]}{unit}"


def beside_study(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    try:
        return folder / path.expanduser()
    except RuntimeError:  # no user has that name, so as in a shell the ~ is part of the file's
        return folder / path


def _from_environment(value: object) -> str:
    def lookup(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ValueError(f"the environment variable {match[1]} is not set")
        return os.environ[match[1]]

    if not isinstance(value, str | int | float) or isinstance(value, bool):
        raise ValueError("must be text; put it in quotes")
    return _VARIABLE.sub(lookup, str(value))


Duration = Annotated[float, BeforeValidator(parse_duration), PlainSerializer(write_duration)]
Size = Annotated[int, BeforeValidator(parse_size), PlainSerializer(write_size)]
StudyPath = Annotated[Path, AfterValidator(beside_study)]
#: Text in which `${NAME}` is read from the environment, and which is never printed.
Secret = Annotated[SecretStr, BeforeValidator(_from_environment)]
