"""Turns for hosts, sites and addresses, shared by all shards and processes.

Times are seconds by any clock of the caller's, who says what it shows `now`. A gate keeps its own.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence

import msgspec


class TurnRequest(msgspec.Struct):
    """Asks for the right to send one request to a host, counted against its site and address too."""

    host: str
    site: str
    address: str | None
    #: Seconds after which the turn expires if it is never given back.
    hold: float
    #: The rest that the host is owed if the turn expires or is reclaimed.
    delay: float


class Refusal(msgspec.Struct):
    """With `busy`, someone holds the host or a cap is full: ask again soon. Otherwise it must rest `until`."""

    until: float
    busy: bool


#: A host, the time before which it must not be asked, and whether this gate's turn for it ends.
Rest = tuple[str, float, bool]


def whole_address(address: str) -> str:
    """Returns the name under which a pause holds for every host that is asked at this address."""
    return f"@{address}"


class Gate(ABC):
    """One worker's way to the shared turns, for one thread at a time.

    `holder` is the stable name of the study, wave and shard. A cap of 0 is no cap.
    """

    def __init__(self, holder: str, per_site: int, per_address: int) -> None:
        self._holder = holder
        self._per_site = per_site
        self._per_address = per_address
        # Tells this gate's turns from those of a predecessor or successor with the same holder.
        self._token = secrets.randbits(63)
        self._held: dict[str, TurnRequest] = {}
        # Requests, by identity, whose turn expired and went to another request of this same gate.
        self._overtaken: dict[int, TurnRequest] = {}

    def trade(
        self,
        returned: Sequence[tuple[TurnRequest, float]],
        pauses: Sequence[tuple[str, float]],
        requests: Sequence[TurnRequest],
        now: float,
    ) -> list[Refusal | None]:
        """Gives back turns, pauses hosts, and then decides each request in order, all in one transaction.

        Each turn and pause comes with the time before which its host must not be asked; a rest is never shortened.
        None grants a request its host, site and address together. A host that rests is refused as resting even if busy.
        """
        if not (returned or pauses or requests):
            return []
        rests = [(request.host, until, id(request) not in self._overtaken) for request, until in returned]
        rests += [(host, until, False) for host, until in pauses]
        answers = self._trade(rests, requests, now)
        for request, _ in returned:
            if self._overtaken.pop(id(request), None) is None:
                self._held.pop(request.host, None)
        for request, refusal in zip(requests, answers, strict=True):
            if refusal is None:
                if (earlier := self._held.get(request.host)) is not None:
                    self._overtaken[id(earlier)] = earlier
                    self._overtaken.pop(id(request), None)
                self._held[request.host] = request
        return answers

    @abstractmethod
    def _trade(self, rests: Sequence[Rest], requests: Sequence[TurnRequest], now: float) -> list[Refusal | None]: ...

    @abstractmethod
    def reclaim(self) -> None:
        """Frees the turns left by a dead predecessor with the same holder, and leaves each host its delay."""

    @abstractmethod
    def close(self) -> None:
        """Lets go of the connection. Turns that were not given back expire."""
