"""Adoption as it is stored and shown: the share of seeds that have something. `figures/adoption.py` works it out."""

from typing import Literal

import msgspec


class Share(msgspec.Struct, frozen=True):
    """The seeds that have something, among those of which that is known. The counts are never weighted."""

    count: int
    denominator: int
    share: float | None  #: None if the denominator is 0
    interval: tuple[float, float]  #: at 95%


class RankShare(msgspec.Struct, frozen=True):
    """The share among the seeds from one rank to another, inclusive."""

    first: int
    last: int
    adoption: Share


class Adoption(msgspec.Struct, frozen=True):
    overall: Share
    by_rank: list[RankShare]  #: empty for a list without ranks
    unknown: int  #: the seeds that are not in the denominator
    #: `strata`: the shares of a sample by rank stand for its list. `missing`: they should, but the weights are lost.
    weights: Literal["none", "strata", "missing"]

    @property
    def weighting(self) -> str:
        """Says in a sentence how the shares are weighted, if there is anything to say."""
        return _WEIGHTING[self.weights]


_WEIGHTING = {
    "none": "",
    "strata": "The sample was drawn by rank, so shares are weighted back to the list, and intervals allow for that. "
    "Counts are not weighted.",
    "missing": "The sample was drawn by rank, but the sizes of its strata are not known, so shares are of the sample.",
}


class PathAdoption(msgspec.Struct, frozen=True):
    """One of the study's `paths`, with one row for each seed."""

    present: Adoption
    results: dict[str, int]  #: the seeds by each `result` of `seed_paths`, zeros included
