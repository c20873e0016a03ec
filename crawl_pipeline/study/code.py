"""A user's own code: the settings that name it, its fingerprint, and loading it."""

import hashlib
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from crawl_pipeline.errors import BadInput

MAX_CODE_BYTES = 10_000_000


def _check_reference(reference: str) -> str:
    if not re.fullmatch(r".{1,1000}\.py:\w+", reference):
        raise ValueError(f"write the file and the function in it, like detect.py:libraries; got {reference[:60]!r}")
    return reference


def _check_names(analyses: object) -> object:
    if not isinstance(analyses, dict | None):
        raise ValueError("give each a name for its table, like {libraries: detect.py:libraries}")
    for name in analyses or {}:
        if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
            raise ValueError(
                f"{str(name)[:70]!r} cannot name a table: "
                "use up to 64 lower-case letters, digits or '_', starting with a letter"
            )
    return analyses or {}


Reference = Annotated[str, AfterValidator(_check_reference)]
Analyses = Annotated[dict[str, Reference], Field(max_length=50), BeforeValidator(_check_names)]


@dataclass(frozen=True)
class UserCode:
    """A function of the user's, with its file as that was read once. What runs is what was fingerprinted."""

    setting: str  #: the one that names it
    path: Path
    function: str
    source: bytes = field(repr=False)

    @classmethod
    def read(cls, setting: str, reference: str, folder: Path) -> "UserCode":
        file, _, function = reference.rpartition(":")
        path = (folder / file).absolute()
        try:
            with path.open("rb") as opened:
                source = opened.read(MAX_CODE_BYTES + 1)
        except (OSError, ValueError) as error:
            raise BadInput(f"{setting}: cannot load {file}: {type(error).__name__}: {error}") from None
        if len(source) > MAX_CODE_BYTES:
            raise BadInput(f"{setting}: {file} is larger than {MAX_CODE_BYTES // 10**6} MB.")
        return cls(setting, path, function, source)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source).hexdigest()

    def beside(self, path: str) -> "UserCode":
        """Reads another of the user's files, by its path from this one's folder."""
        return UserCode.read(self.setting, f"{path}:", self.path.parent.resolve())

    def load(self) -> Callable[..., Any]:
        """Runs the file in this process, and returns the function."""
        module = ModuleType(f"_user_code_{self.sha256[:12]}")
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module  # where dataclasses and pydantic look for its names
        try:
            exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise BadInput(f"{self.setting}: cannot load {self.path.name}: {self.explain(error)}") from None
        function: Callable[..., Any] | None = getattr(module, self.function, None)
        if not callable(function):
            raise BadInput(f"{self.setting}: {self.path.name} has no function named {self.function}.")
        return function

    def explain(self, error: BaseException) -> str:
        """Words an exception, with the last line of this file that it passed through."""
        where, trace = "", error.__traceback__
        while trace:
            if trace.tb_frame.f_code.co_filename == str(self.path):
                where = f" ({self.path.name}, line {trace.tb_lineno})"
            trace = trace.tb_next
        return f"{type(error).__name__}: {str(error)[:1000]}{where}".encode(errors="replace").decode()
