"""What a report says of the changes since the wave before. `dataset/compare/` works it out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class ChangedSite(NamedTuple):
    rank: int | None
    site: str
    url: str
    reason: str | None  #: in the wave that did not reach it


class ChangesSince(NamedTuple):
    """Distinct URLs, counted as `compare` counts them."""

    wave: str
    #: By `change`. It lacks `changed` and `unchanged` if the bodies were not compared.
    counts: Mapping[str, int]
    reached_in_both: int
    not_compared: Mapping[str, int]  #: by cause, in words
    top: Mapping[str, Sequence[ChangedSite]]  #: by `change`
    differences: Mapping[str, Sequence[str]]  #: by kind, the settings and conditions that are not the same
