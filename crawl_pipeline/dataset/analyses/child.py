"""The process in which an analysis runs. It is given captures in batches, and answers with their rows."""

import inspect
import os
import pickle
import socket
import sys
import sysconfig
import time
import typing
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from crawl_pipeline.archive.capture import Capture
from crawl_pipeline.dataset.analyses.columns import ColumnTypes, Disagreement
from crawl_pipeline.errors import BadInput
from crawl_pipeline.processes import die_with
from crawl_pipeline.study.code import UserCode

#: Of the rows of one capture, pickled.
MAX_ROW_BYTES = 100_000_000
#: An answer goes out this often, so that silence means one slow capture.
_ANSWER_SECONDS = 0.1
_LOOKUPS = frozenset({"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo"})
_SENDING = frozenset({"socket.connect", "socket.sendto", "socket.sendmsg"})


class Batch(NamedTuple):
    captures: list[Capture]
    one_by_one: bool  #: answer after each, so that a death names its cause


class Analysed(NamedTuple):
    """What became of one capture."""

    url_id: int
    row_count: int
    rows: bytes  #: pickled
    error: str | None = None


class ChildAnswer(NamedTuple):
    """The next captures of the batch, in order. The first answer of all has none, and says that the code has loaded."""

    analysed: list[Analysed]
    columns: ColumnTypes  #: of everything so far
    imported: list[Path]  #: the user's files, since the answer before


def serve(descriptor: int, parent_id: int) -> None:
    die_with(parent_id)
    with suppress(EOFError, ConnectionError), Connection(descriptor) as parent:
        os.set_inheritable(descriptor, False)
        code: UserCode = parent.recv()
        try:
            _work(code, parent)
        except BadInput as refusal:
            parent.send(refusal)


def _work(code: UserCode, parent: "Connection[Any, Any]") -> None:
    folders = [code.path.parent.resolve(), Path.cwd()]
    sys.path[:0] = map(str, folders)
    sys.addaudithook(_keep_off_the_network)
    columns, imports = ColumnTypes(), _Imports(folders)
    function = code.load()
    _inspect(code, function, columns)
    parent.send(ChildAnswer([], columns, imports.new()))
    while True:
        batch: Batch = parent.recv()
        done, answered_at = [], time.monotonic()
        batch.captures.reverse()
        while batch.captures:  # each is let go of, with the body that it has unpacked
            done.append(_analyse(code, function, batch.captures.pop(), columns))
            if batch.one_by_one or not batch.captures or time.monotonic() > answered_at + _ANSWER_SECONDS:
                parent.send(ChildAnswer(done, columns, imports.new()))
                done, answered_at = [], time.monotonic()


def _inspect(code: UserCode, function: Callable[..., object], columns: ColumnTypes) -> None:
    """Refuses a function that no capture could be given to, and takes the columns that its annotation declares."""
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise BadInput(f"{code.setting}: {code.function} must be a plain function, without `async`.")
    try:
        signature = inspect.signature(function)
        signature.bind("capture")
    except (TypeError, ValueError):
        raise BadInput(f"{code.setting}: {code.function} must take one argument, the capture.") from None
    # The capture's own annotation may name what is imported only for type checkers.
    returns = SimpleNamespace(__annotations__={"return": signature.return_annotation})
    try:
        with suppress(NameError, TypeError):  # it is only a help
            columns.declare(typing.get_type_hints(returns, vars(inspect.getmodule(function)))["return"])
    except Disagreement as disagreement:
        raise BadInput(f"{code.setting}: {disagreement}.") from None


class _Imports:
    """Finds the user's other files among the modules that have been imported."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders, self._known = folders, set(sys.modules)

    def new(self) -> list[Path]:
        names, self._known = sys.modules.keys() - self._known, set(sys.modules)
        theirs = (name for name in names if name.partition(".")[0] != "crawl_pipeline")
        files = (Path(getattr(sys.modules.get(name), "__file__", None) or "") for name in theirs)
        return [file for file in files if file.suffix == ".py" and self._is_theirs(file)]

    def _is_theirs(self, file: Path) -> bool:
        is_installed = "site-packages" in file.parts or file.is_relative_to(sysconfig.get_path("stdlib"))
        return not is_installed and any(map(file.is_relative_to, self._folders))


def _analyse(code: UserCode, function: Callable[[Capture], object], capture: Capture, columns: ColumnTypes) -> Analysed:
    url_id, url = capture.url_id, capture.url
    try:
        rows = columns.rows_of(function(capture), url_id)
        if len(pickled := pickle.dumps(rows)) > MAX_ROW_BYTES:
            raise ValueError(f"its rows for one capture take more than {MAX_ROW_BYTES // 10**6} MB")
    except Disagreement as disagreement:
        raise BadInput(f"{code.setting}: {disagreement}. It was met at {url[:200]}") from None
    except BaseException as error:
        return Analysed(url_id, 0, b"", code.explain(error))
    return Analysed(url_id, len(rows), pickled)


def _keep_off_the_network(event: str, arguments: tuple[Any, ...]) -> None:
    """Keeps a result from depending on the day when it was made. It guards against mistakes, and is no sandbox."""
    if event in _LOOKUPS or (event in _SENDING and arguments[0].family != socket.AF_UNIX):
        raise PermissionError("an analysis reads only the archive, and may not use the network")
