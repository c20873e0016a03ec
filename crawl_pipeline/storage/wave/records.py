"""The records that begin and end a wave, and finding a study's waves."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from crawl_pipeline.errors import BadInput
from crawl_pipeline.outcomes import Reason, State
from crawl_pipeline.storage.formats import Versioned, load
from crawl_pipeline.storage.store.base import Store, StoredFile
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Setup, Stage, Summary, Tried
from crawl_pipeline.storage.wave.removals import Removal, RemovalKind
from crawl_pipeline.study.settings import TextMethod


class Stratum(msgspec.Struct):
    """The entries whose ranks lie between two powers of ten, in a list that was sampled by rank."""

    power: int | None  #: of the ten that the ranks go up to; None for entries without a rank
    listed: int
    drawn: int


class PinnedList(msgspec.Struct):
    """A seed list as it was read once. Its copy is under `layout.pinned_list(fingerprint)`."""

    fingerprint: str  #: of the parsed entries
    rows: int
    source: str
    source_sha256: str
    selection: dict[str, Any]  #: the settings that chose the entries
    described: str
    pinned_at: datetime
    strata: list[Stratum] | None = None  #: empty unless it was sampled by rank. Release 1.0 kept none.


class StudyRecord(Versioned):
    """What holds for every wave of a study."""

    shards: int
    seeds: PinnedList


class ShardSeeds(msgspec.Struct):
    key: str
    counts: dict[str, int]  #: by state, before any request


class WaveStart(Versioned):
    """Written once, by `seed_list`. It fixes what the wave measures."""

    wave: str
    started_at: datetime
    seeds: PinnedList
    shuffle_seed: int
    shards: list[ShardSeeds]
    settings: dict[str, Any]
    settings_fingerprint: str
    summary: Summary


class ListedFile(msgspec.Struct):
    path: str  #: relative to the wave's folder
    size: int
    sha256: str

    @classmethod
    def of(cls, path: str, stored: StoredFile) -> "ListedFile":
        return cls(path, stored.size, stored.sha256)


class Manifest(Versioned):
    """Written last. A wave that has one is finished."""

    study: str
    wave: str
    started_at: datetime
    finished_at: datetime
    closed: bool  #: finished by `close`, with URLs left untried
    seeds: PinnedList
    shuffle_seed: int
    settings: dict[str, Any]
    settings_fingerprint: str
    environment: dict[str, str]  #: of the first worker that fetched
    setups: list[Setup]  #: every distinct environment and set of operating settings, in order of first use
    worker_seconds: float  #: the time that workers held a shard or the wave, added up
    counts: dict[str, int]  #: all URLs, by state
    stages: dict[str, dict[str, Summary]]  #: by stage, then by part
    files: list[ListedFile]
    # As in the shards' last `Progress`, added up. Release 1.0 kept none of these.
    attempts: dict[str, int] = {}
    challenges: int = 0
    tried: Tried | None = None
    removals: list[Removal] = []  #: those that have changed its files
    first_files: list[ListedFile] = []  #: `files` as they were before the first of those

    @property
    def files_as_published(self) -> list[ListedFile]:
        return self.first_files or self.files

    @property
    def pruned(self) -> Removal | None:
        """The removal that took its archive, if one has."""
        own = (each for each in self.removals if each.subject == self.wave)
        return next((each for each in own if each.kind in (RemovalKind.PRUNE, RemovalKind.BUNDLE)), None)

    def paths(self, folder: str) -> list[str]:
        return [file.path for file in self.files if file.path.startswith(f"{folder}/")]

    @property
    def has_pages(self) -> bool:
        return bool(self.paths("pages"))

    @property
    def extractors(self) -> list[str]:
        """What found the text in `pages`. There are several if the software changed between two shards."""
        return sorted({shard.get("extractor", "the block rules of release 1.0") for shard in self._extracted_shards})

    @property
    def text_method(self) -> TextMethod:
        """The setting that reads a body as most like `pages` as can be. Without that table, it is the cheaper one."""
        return "precise" if any(shard.get("text") == "precise" for shard in self._extracted_shards) else "fast"

    @property
    def _extracted_shards(self) -> list[Summary]:
        return [shard for shard in self.stages.get(Stage.PAGES, {}).values() if shard.get("pages")]

    @property
    def attrition(self) -> Summary:
        """The counts of `attrition.json`."""
        return self.stages[Stage.ATTRITION_REPORT][layout.WHOLE_WAVE]

    @property
    def is_empty(self) -> bool:
        """Whether it reached nothing at all. To leave alone what is not due is no failure."""
        reasons = self.attrition["by_reason"].keys() - {Reason.DUPLICATE, Reason.INVALID_URL}
        return not self.counts[State.DONE] and reasons != {Reason.NOT_DUE}

    def start(self) -> WaveStart:
        """Returns how the wave began, less its shards' seeds, which went when it was published."""
        shards = [ShardSeeds("", {}) for _ in self.stages[Stage.WARC_FILES]]
        return WaveStart(
            self.wave,
            self.started_at,
            self.seeds,
            self.shuffle_seed,
            shards,
            self.settings,
            self.settings_fingerprint,
            {},
        )


def read_start(store: Store, wave: str) -> WaveStart | None:
    return load(store, layout.wave_start(wave), WaveStart)


def read_manifest(store: Store, wave: str) -> Manifest | None:
    return load(store, layout.manifest(wave), Manifest)


def finished_waves(store: Store) -> list[Manifest]:
    """Returns the manifests of the finished waves, oldest first."""
    return _manifests_in(store, layout.WAVES)


def finished_pilots(store: Store) -> list[Manifest]:
    return _manifests_in(store, layout.PILOTS)


def _manifests_in(store: Store, folder: str) -> list[Manifest]:
    manifests = (read_manifest(store, wave) for wave in store.folders(folder))
    return sorted((manifest for manifest in manifests if manifest), key=lambda manifest: manifest.started_at)


def unfinished_waves(store: Store) -> list[str]:
    begun = (wave for wave in store.folders(layout.WORK) if store.get(layout.manifest(wave)) is None)
    return [wave for wave in begun if store.get(layout.wave_start(wave)) or any(store.list(layout.commands(wave)))]


def unfinished_pilots(store: Store) -> list[str]:
    begun = (pilot for pilot in store.folders(layout.PILOT_WORK) if store.get(layout.wave_start(pilot)))
    return [pilot for pilot in begun if store.get(layout.manifest(pilot)) is None]


def unfinished_wave(store: Store, how_to_choose: str = "Choose one with --wave.") -> str | None:
    """Returns the wave that is meant when none is named, if one is unfinished."""
    unfinished = unfinished_waves(store)
    if len(unfinished) > 1:
        raise BadInput(f"Several waves are unfinished: {', '.join(unfinished)}. {how_to_choose}")
    return unfinished[0] if unfinished else None


def wave_named_by(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H-%M-%SZ}"


def finished_wave(store: Store, wave: str | None) -> Manifest:
    """Returns the named wave, or else the latest. The error says which waves there are."""
    if wave is not None and (manifest := read_manifest(store, wave)):
        return manifest
    finished, unfinished = finished_waves(store), unfinished_waves(store)
    if wave is None and finished:
        return finished[-1]
    if wave in unfinished or (wave is None and unfinished):
        raise BadInput(f"Wave {wave or unfinished[0]} is not finished. `run` resumes it; `close` ends it as it stands.")
    if not finished and not unfinished:
        raise BadInput(f"There is no wave in {store.location()} yet. `run` starts one.")
    known = ", ".join([*(manifest.wave for manifest in finished[-20:]), *unfinished])
    raise BadInput(f"There is no wave {wave} in {store.location()}. Its waves are: {known}.")
