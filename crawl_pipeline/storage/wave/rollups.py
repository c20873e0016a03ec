"""Files that sum up a study's earlier waves, so that each wave need only add those that have finished since.

A rollup is derived, and any may be deleted at any time. It is stored as one gzip stream, whose CRC vouches for it:
a line that says which waves it covers, and then the file.
"""

import logging
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from gzip import BadGzipFile, GzipFile
from pathlib import Path
from typing import Any

import msgspec
from isal.igzip import IGzipFile
from isal.igzip_lib import IsalError

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.store.base import CHUNK, Missing
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.catalogue import Catalogue, KnownWave

#: The newest, and one for a wave that began earlier and is still at work.
_KEPT = 2
#: Raise it when a rollup's contents change, so that those of other releases are passed over.
_VERSION = 1
_UNREADABLE: tuple[Any, ...] = (Missing, BadGzipFile, EOFError, IsalError, msgspec.DecodeError, UnicodeDecodeError)

log = logging.getLogger(__name__)


class _Header(msgspec.Struct):
    version: int
    waves: list[KnownWave]
    points_into: list[str]  #: the waves whose records a later one may be led to rely on


@dataclass(frozen=True)
class Arrears:
    """What a rollup lacks. Each list is in the order in which its waves began."""

    waves: list[KnownWave]  #: all that it is to cover
    to_add: list[KnownWave]
    to_drop: list[KnownWave]  #: deleted since, and older than every wave that stays

    @classmethod
    def between(cls, covered: Sequence[KnownWave], waves: list[KnownWave]) -> "Arrears | None":
        """Returns None if a rollup cannot be brought up to date, since it kept only the latest of what it saw."""
        to_add, to_drop = sorted({*waves} - {*covered}), sorted({*covered} - {*waves})
        uncovers_older = bool(waves and to_drop and to_drop[-1].started_at >= waves[0].started_at)
        # Revisits of a wave that was absent were left out, and count again once it has been put back.
        is_put_back = any(wave.finished_at <= covered[-1].started_at for wave in to_add)
        return None if uncovers_older or is_put_back else cls(waves, to_add, to_drop)

    def __bool__(self) -> bool:
        return bool(self.to_add or self.to_drop)


class Rollup:
    """One named rollup of the waves that were finished at a `moment`. Processes may race to store it."""

    def __init__(self, catalogue: Catalogue, name: str, moment: datetime) -> None:
        self._catalogue, self._store, self._moment = catalogue, catalogue.store, moment
        self._folder = f"{layout.HISTORY}/{name}"

    def fetch(self, target: Path) -> Arrears:
        """Copies the newest stored file that can be brought up to date. Without one, `target` does not exist."""
        for key in reversed(self._keys()):
            with suppress(*_UNREADABLE), self._store.open(key) as stored, _gzip(stored, "rb") as file:
                header = msgspec.json.decode(file.readline(), type=_Header)
                if header.version == _VERSION and (arrears := self._arrears(header)) is not None:
                    with target.open("wb") as copy:
                        shutil.copyfileobj(file, copy, CHUNK)
                    return arrears
        target.unlink(missing_ok=True)
        self._catalogue.confirm(wave.name for wave in self._catalogue.finished_by(self._moment))
        waves = self._catalogue.finished_by(self._moment)
        return Arrears(waves, to_add=waves, to_drop=[])

    def keep(self, source: Path, waves: list[KnownWave], points_into: Iterable[str] = ()) -> None:
        """Stores a file that covers `waves`, and removes old ones. A failure costs only the next wave's time."""
        key = f"{self._folder}/{self._moment.astimezone(UTC):%Y-%m-%dT%H-%M-%S.%fZ}.gz"
        try:
            self._store.drop_unfinished(self._folder)
            with self._store.writer(key) as writer, _gzip(writer, "wb") as file, source.open("rb") as rows:
                file.write(msgspec.json.encode(_Header(_VERSION, waves, sorted(points_into))) + b"\n")
                shutil.copyfileobj(rows, file, CHUNK)
            self._store.delete(self._keys()[:-_KEPT])
        except OwnFault as fault:
            log.warning("The summary of earlier waves was not stored, so the next wave will read more. %s", fault)

    def _keys(self) -> list[str]:
        return [key for key, _ in self._store.list(self._folder)]

    def _arrears(self, header: _Header) -> Arrears | None:
        new = {*self._catalogue.finished_by(self._moment)} - {*header.waves}
        self._catalogue.confirm([*header.points_into, *(wave.name for wave in new)])
        return Arrears.between(header.waves, self._catalogue.finished_by(self._moment)) if header.waves else None


def _gzip(stream: object, mode: str) -> GzipFile:
    return IGzipFile("", mode, 1, stream)  # type: ignore[no-untyped-call]
