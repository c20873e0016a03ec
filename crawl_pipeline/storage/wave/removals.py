"""The record of what `forget`, `prune` and `delete` have taken from a study. It outlasts every wave."""

from datetime import datetime
from enum import StrEnum, auto

import msgspec

from crawl_pipeline.storage.formats import Versioned, load
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave import layout


class RemovalKind(StrEnum):
    FORGET = auto()
    PRUNE = auto()
    DELETE = auto()
    BUNDLE = auto()  #: only in a bundle's manifests. Its subject is the wave if that lost its archive, and else empty.


class Removal(msgspec.Struct):
    """One use of one of the commands. A manifest has those that changed its wave, with that wave's counts."""

    kind: RemovalKind
    subject: str  #: the site that was forgotten, or the wave that was pruned or deleted
    at: datetime
    urls: int = 0  #: outcomes that were marked as forgotten
    handed_on: int = 0  #: records that other waves were given, because their revisits need them
    finished: bool = True  #: `forget` goes wave by wave, and may be cut off between two

    def is_repeated_by(self, later: "Removal") -> bool:
        """Says whether `later` takes its place in the log. A wave's name may be used again, but a site is one."""
        return self.kind == later.kind == RemovalKind.FORGET and self.subject == later.subject

    def in_words(self, wave: str | None = None) -> str:
        """Says what was done to the study, or to one of its waves."""
        day = f"on {self.at:%Y-%m-%d}"
        if not self.finished:
            return f"Forgetting {self.subject} was begun {day} and is not finished. Repeat `crawl-pipeline forget`."
        if self.kind == RemovalKind.BUNDLE:
            lacking = "its archive, the words of its pages" if self.subject else "credentials"
            return f"This is a bundle's copy, made {day} without {lacking} and the values of cookies."
        if self.kind == RemovalKind.FORGET:
            kept = f"The outcomes that it touched ({self.urls:,}) are marked `forgotten`, and still count."
            return f"The content of {self.subject} was removed {day}. {kept}"
        done = "pruned" if self.kind == RemovalKind.PRUNE else "deleted"
        if wave not in (None, self.subject):
            taken = f"Records that this wave took over: {self.handed_on:,}."
            moved = "The originals of this wave's revisits are now in another wave."
            return f"Wave {self.subject} was {done} {day}. {taken if self.handed_on else moved}"
        left = " It has its tables, and no archive." if self.kind == RemovalKind.PRUNE else ""
        return f"Wave {self.subject} was {done} {day}.{left}"


class RemovalLog(Versioned):
    removals: list[Removal]  #: oldest first


def read_removals(store: Store) -> list[Removal]:
    log = load(store, layout.REMOVALS, RemovalLog)
    return log.removals if log else []


def removal_notes(store: Store, wave: str, own: list[Removal]) -> list[str]:
    """Words a wave's `own` removals, and then those that have changed the rest of its study."""
    said = {(removal.kind, removal.subject) for removal in own}
    others = (each for each in read_removals(store) if (each.kind, each.subject) not in said or not each.finished)
    return [*(removal.in_words(wave) for removal in own), *(f"Elsewhere: {each.in_words()}" for each in others)]


def forgotten_sites(store: Store) -> set[str]:
    return {removal.subject for removal in read_removals(store) if removal.kind == RemovalKind.FORGET}


def deleted_waves(store: Store) -> dict[str, datetime]:
    """Says when each name was last deleted. A new wave may have taken it since."""
    return {removal.subject: removal.at for removal in read_removals(store) if removal.kind == RemovalKind.DELETE}
