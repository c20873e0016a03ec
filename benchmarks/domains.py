"""The domains of a made-up top list: how each behaves, and so what a crawl must say of it."""

import random
from collections.abc import Iterator
from enum import StrEnum, auto
from typing import NamedTuple

#: Every packet to this network is dropped.
FILTERED = "127.200.0.0/16"
_DEAD_ADDRESS = "127.200.255.1"
_SHARED_ADDRESSES = [f"127.100.0.{number}" for number in range(1, 6)]
PARKING_URL = "https://parking.test/for-sale"


class Kind(StrEnum):
    LIVE = auto()
    MOVES_TO_WWW = auto()
    PARKED = auto()
    GONE = auto()
    DROPS_SYNS = auto()
    ON_DEAD_ADDRESS = auto()
    HANGS_AT_ROBOTS = auto()
    HANGS_AT_PAGE = auto()


class Domain(NamedTuple):
    """A registered domain. It and its `www.` have the same address, and behave alike on ports 80 and 443."""

    name: str
    kind: Kind
    address: str | None
    seconds: float  #: that each of its answers takes

    @property
    def hosts(self) -> tuple[str, str]:
        return self.name, f"www.{self.name}"

    @property
    def truth(self) -> tuple[str, str | None, str | None]:
        """The `reason`, `variant` and `final_url` of its outcome."""
        home = f"https://{self.name}/"
        ends_at = {Kind.LIVE: home, Kind.MOVES_TO_WWW: f"https://www.{self.name}/", Kind.PARKED: PARKING_URL}
        if self.kind in ends_at:
            return "ok", home, ends_at[self.kind]
        return "nxdomain" if self.kind == Kind.GONE else "timeout", None, None


#: Where the parked domains lead. It is served, and is on no list.
PARKING = Domain("parking.test", Kind.LIVE, "127.100.1.1", 1.1)


def top_list(count: int, *, parked: int, on_dead_address: int) -> list[Domain]:
    """Returns a list with the web's usual troubles. It is the same every time."""
    chance = random.Random(1)
    troubles = {
        Kind.GONE: round(count * 0.08),
        Kind.DROPS_SYNS: round(count * 0.03),
        Kind.HANGS_AT_ROBOTS: round(count * 0.01),
        Kind.HANGS_AT_PAGE: round(count * 0.01),
        Kind.PARKED: parked,
        Kind.ON_DEAD_ADDRESS: on_dead_address,
    }
    live = list(_live_kinds(count - sum(troubles.values())))
    kinds = live + [kind for kind, many in troubles.items() for _ in range(many)]
    addresses = [
        _SHARED_ADDRESSES[n % len(_SHARED_ADDRESSES)] if n < count // 5 else _address(kind, n)
        for n, kind in enumerate(kinds)
    ]
    ranked = chance.sample(list(zip(kinds, addresses, strict=True)), count)
    return [
        Domain(f"site{rank}.test", kind, address, round(chance.uniform(0.2, 2), 3))
        for rank, (kind, address) in enumerate(ranked, 1)
    ]


def live_list(count: int) -> list[Domain]:
    """Returns a list on which every domain has an address of its own, and answers at once."""
    return [Domain(f"site{n + 1}.test", kind, _address(kind, n), 0) for n, kind in enumerate(_live_kinds(count))]


def _live_kinds(count: int) -> Iterator[Kind]:
    return (Kind.MOVES_TO_WWW if n % 2 else Kind.LIVE for n in range(count))


def _address(kind: Kind, number: int) -> str | None:
    special = {Kind.GONE: None, Kind.ON_DEAD_ADDRESS: _DEAD_ADDRESS}
    network = 200 if kind == Kind.DROPS_SYNS else 10 + number // 62_500
    return special.get(kind, f"127.{network}.{number // 250 % 250}.{1 + number % 250}")
