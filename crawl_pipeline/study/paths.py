"""The entries of a study's `paths`."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, field_validator, model_serializer, model_validator

from crawl_pipeline.study.values import Section

_AT_SITE = " at site"


class FurtherPath(Section):
    """A path to ask of every seed, and where."""

    path: str = Field(description="Such as `/ads.txt`.")
    at: Literal["origin", "site"] = Field(
        "origin", description="`origin`: where the seed ended. `site`: the registered domain of that."
    )

    @property
    def name(self) -> str:
        """What reports call it. A path holds no spaces, so no two entries have the same name."""
        return self.path + _AT_SITE * (self.at == "site")

    @classmethod
    def named(cls, name: str) -> "FurtherPath":
        return cls(path=name.removesuffix(_AT_SITE), at="site" if name.endswith(_AT_SITE) else "origin")

    @model_validator(mode="before")
    @classmethod
    def _text_is_the_path(cls, value: object) -> object:
        return value if isinstance(value, dict | FurtherPath) else {"path": value}

    @field_validator("path")
    @classmethod
    def _stays_on_the_origin(cls, path: str) -> str:
        if not re.fullmatch(r"/(?![/\\])[^\s#]{0,1000}", path):
            raise ValueError(f"{path[:60]!r} must start with one '/' and hold no spaces, like /ads.txt")
        return path

    @model_serializer
    def _as_release_1_0_recorded_it(self) -> str | dict[str, str]:
        return self.path if self.at == "origin" else {"path": self.path, "at": self.at}


def recorded_paths(settings: Mapping[str, Any]) -> list[FurtherPath]:
    """Reads the `paths` of a wave's recorded settings."""
    return [FurtherPath.model_validate(entry) for entry in settings["paths"]]
