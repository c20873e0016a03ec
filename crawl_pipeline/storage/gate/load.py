"""What the shards of one machine tell each other of the line, resolver and processor that they share.

Each keeps one small file. Nothing depends on it but speed, so a file that cannot be read or written is passed over.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from crawl_pipeline.policy.strain import MEMORY_SECONDS, Limit, LookupLimit

_SILENT_SECONDS = 20


class ShardLoad(msgspec.Struct):
    """One shard's latest word. Times are by the monotonic clock, which a machine's processes share."""

    at: float
    is_fetching: bool = True
    in_flight: int = 0
    looking_up: int = 0  #: requests that wait for a name, and will then need a slot
    bytes_per_second: float = 0
    names_per_second: float = 0  #: that the resolver answered
    peak: tuple[float, float] = (0, 0)  #: of the line
    #: The machine's limits as it knows them, on requests in flight and on names a second.
    requests: Limit | None = None
    lookups: LookupLimit | None = None
    line_troubled_at: float = 0
    outage_since: float | None = None


class LoadBoard:
    """The files of a machine's shards, as the shard with the name `holder` sees them."""

    def __init__(self, folder: Path, holder: str) -> None:
        self._folder, self._file = folder, folder / f"{hashlib.sha256(holder.encode()).hexdigest()[:16]}.json"
        #: The latest word of every shard that has worked here lately, this one included.
        self.recent: list[ShardLoad] = []
        #: Of those, the other shards that are fetching now, and how many of them come before this one.
        self.others: list[ShardLoad] = []
        self.place = 0
        #: This shard's own latest word. Any thread may read it.
        self.own: ShardLoad | None = None

    def read(self, now: float) -> None:
        loads: dict[Path, ShardLoad] = {}
        for file in self._folder.glob("*.json"):
            with suppress(OSError, msgspec.DecodeError):
                load = msgspec.json.decode(file.read_bytes(), type=ShardLoad)
                if abs(now - load.at) < MEMORY_SECONDS:
                    loads[file] = load
                else:
                    file.unlink()
        fetching = {file: load for file, load in loads.items() if load.is_fetching and now - load.at < _SILENT_SECONDS}
        fetching.pop(self._file, None)
        self.recent, self.others = list(loads.values()), list(fetching.values())
        self.place = sum(file < self._file for file in fetching)

    def write(self, load: ShardLoad) -> None:
        self.own = load
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            (draft := self._file.with_suffix(".draft")).write_bytes(msgspec.json.encode(load))
            draft.replace(self._file)
