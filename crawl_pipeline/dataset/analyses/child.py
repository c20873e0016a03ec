"""The process in which an analysis runs. It is given captures in batches, and answers with their rows."""

import inspect
import os
import pickle
import socket
import sys
import time
import typing
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from crawl_pipeline.archive.capture import Capture
from crawl_pipeline.dataset.analyses.columns import ColumnType, ColumnTypes, Disagreement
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
    columns: dict[str, ColumnType]  #: of everything so far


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
    sys.path.insert(0, str(code.path.parent))  # as for a script
    sys.addaudithook(_keep_off_the_network)
    function, columns = code.load(), ColumnTypes()
    try:
        with suppress(ValueError):  # not every callable has a signature
            inspect.signature(function).bind("capture")
    except TypeError:
        raise BadInput(f"{code.setting}: {code.function} must take one argument, the capture.") from None
    try:
        with suppress(NameError, TypeError):  # its annotations are only a help
            columns.add_model(typing.get_type_hints(function).get("return"))
    except Disagreement as disagreement:
        raise BadInput(f"{code.setting}: {disagreement}.") from None
    parent.send(ChildAnswer([], columns.types))
    while True:
        batch: Batch = parent.recv()
        done, answered_at = [], time.monotonic()
        batch.captures.reverse()
        while batch.captures:  # each is let go of, with the body that it has unpacked
            done.append(_analyse(code, function, batch.captures.pop(), columns))
            if batch.one_by_one or not batch.captures or time.monotonic() > answered_at + _ANSWER_SECONDS:
                parent.send(ChildAnswer(done, columns.types))
                done, answered_at = [], time.monotonic()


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
