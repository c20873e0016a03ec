"""Which waves of a study are finished, without reading every manifest each time."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime

import msgspec

from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.storage.formats import Versioned, decode_checked, encode_checked, fingerprint
from crawl_pipeline.storage.store.base import MANIFEST, Store
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import Manifest, read_manifest

#: The folders that hold what a wave fetched. Adding `pages` to it leaves them as they are.
_CRAWLED = ("warc/", "outcomes/", "index/", "headers/")

log = logging.getLogger(__name__)


class KnownWave(msgspec.Struct, frozen=True, array_like=True, order=True):
    """A finished wave. One that has been crawled again under its name, or has had files rewritten, is not equal."""

    started_at: datetime
    name: str
    finished_at: datetime
    has_archive: bool
    contents: str  #: a digest of the list of its crawl's files

    @classmethod
    def of(cls, manifest: Manifest) -> "KnownWave":
        contents = fingerprint([file for file in manifest.files if file.path.startswith(_CRAWLED)])[:16]
        return cls(manifest.started_at, manifest.wave, manifest.finished_at, bool(manifest.paths("warc")), contents)


class _StoredCatalogue(Versioned):
    waves: dict[str, tuple[str | None, KnownWave]]  #: by folder, with the stamp that its manifest had when it was read


class Catalogue:
    """The finished waves: a stored list, brought up to date from one listing and the manifests that it lacks.

    S3's listing shows only that a wave's folder is there. Whoever relies on an old wave's files must `confirm` it.
    """

    def __init__(self, store: Store) -> None:
        self.store, self._stored = store, _load(store)
        self._stamps = store.stamps(layout.WAVES, MANIFEST)
        self._waves = {name: entry for name, entry in self._stored.items() if self._stamps.get(name, "") == entry[0]}
        self._unconfirmed = {name for name, (stamp, _) in self._waves.items() if stamp is None}
        for name in sorted(self._stamps.keys() - self._waves.keys()):
            self._read(name)

    def finished_by(self, moment: datetime) -> list[KnownWave]:
        """Lists the waves that were finished at a moment, in the order in which they began."""
        return sorted(wave for _, wave in self._waves.values() if wave.finished_at <= moment)

    def newest_first(self, began_before: datetime | None = None) -> Iterator[Manifest]:
        """Yields the waves' manifests, and reads only as many as are taken."""
        for wave in sorted((wave for _, wave in self._waves.values()), reverse=True):
            if (not began_before or wave.started_at < began_before) and (manifest := self._read(wave.name)):
                yield manifest

    def confirm(self, names: Iterable[str]) -> None:
        """Reads the manifests of those of the waves that the listing could not vouch for."""
        for name in self._unconfirmed.intersection(names):
            self._read(name)

    def save(self) -> None:
        """Stores the list if it has changed. A rival's may replace it, since every reader brings it up to date."""
        if self._waves != self._stored:
            try:
                self.store.drop_unfinished(layout.HISTORY)
                self.store.put(layout.CATALOGUE, encode_checked(_StoredCatalogue(self._waves)))
            except OwnFault as fault:
                log.info("The list of finished waves was not stored, and will be made again. %s", fault)
            self._stored = dict(self._waves)

    def _read(self, name: str) -> Manifest | None:
        self._unconfirmed.discard(name)
        self._waves.pop(name, None)
        if manifest := read_manifest(self.store, name):
            self._waves[name] = self._stamps[name], KnownWave.of(manifest)
        return manifest


def _load(store: Store) -> dict[str, tuple[str | None, KnownWave]]:
    if data := store.get(layout.CATALOGUE):
        with suppress(OwnFault, BadInput):  # damaged, or from a later release
            return decode_checked(data, _StoredCatalogue, layout.CATALOGUE).waves
    return {}
