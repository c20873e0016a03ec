"""What a wave is held against: the study's last wave, or else published crawls."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime

import msgspec

from crawl_pipeline.outcomes import Reason, State, state_of
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.wave.catalogue import Catalogue
from crawl_pipeline.storage.wave.heads import Stage, Tried
from crawl_pipeline.storage.wave.records import Manifest, finished_pilots
from crawl_pipeline.study import StudySettings


class Baseline(msgspec.Struct):
    """The share of the seeds tried that is expected to be reached."""

    low: float
    high: float
    source: str


_PUBLISHED = Baseline(0.88, 0.94, "published top-million crawls")


def last_wave(store: Store, before: datetime | None = None, *, complete: bool = False) -> Manifest | None:
    """Returns the latest finished wave that reached anything and, if it must be `complete`, was not closed."""
    waves = Catalogue(store).newest_first(before)
    return next((wave for wave in waves if wave.counts[State.DONE] and not (complete and wave.closed)), None)


def telling_pilots(store: Store) -> list[Manifest]:
    """Returns the pilots that reached anything: the latest first, but those that were cut short last."""
    pilots = [pilot for pilot in reversed(finished_pilots(store)) if pilot.counts[State.DONE]]
    return sorted(pilots, key=lambda pilot: pilot.closed)


def baseline_for(study: StudySettings, last: Manifest | None) -> Baseline | None:
    if last and (share := tried_in(last).success) is not None:
        return Baseline(share, share, f"wave {last.wave}")
    return _PUBLISHED if study.mode == "list" else None


def tried_in(wave: Manifest) -> Tried:
    """Counts what a finished wave tried. For one of release 1.0, that is told from the reasons."""
    if wave.tried:
        return wave.tried
    seeds, others = (tried_only(wave.attrition[counts]).total() for counts in ("by_reason", "discovered"))
    return Tried(seeds + others, seeds, wave.attrition["reached"])


def first_attempts(wave: Manifest) -> Counter[str]:
    """Counts how the attempts of a wave's first pass ended."""
    return sum((tried_only(shard["by_reason"]) for shard in wave.stages[Stage.FIRST_PASS].values()), Counter[str]())


def tried_only(by_reason: Mapping[str, int]) -> Counter[str]:
    return Counter({r: n for r, n in by_reason.items() if state_of(r) != State.SKIPPED and r != Reason.INVALID_URL})
